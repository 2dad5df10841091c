//! Rows by key, and in order within each key: what joins, lazy folds and keyed reads look rows up in.
//!
//! State: every row. Ticks do not overlap, so it needs no history: whatever reads it as a tick settles
//! has that tick's edits too, and so knows what it held before.
//! Cost: O(1) to find a key, and O(log rows of that key) for a change, which it passes on.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use indexmap::map::RawEntryApiV1;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::state::edit::Edit;
use crate::state::measure::Site;
use crate::state::memory::{STRIDE, is_sparse};
use crate::state::read::{Keyed, Rows, Scan};
use crate::state::tree::Tree;
use crate::value::{Key, KeyBuf, Row, SortKey};

/// The plan of an [`Index`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IndexSpec {
    /// The columns of the key, each ascending. Null is a value like any other.
    pub keys: Vec<SortKey>,
    /// A total order of the rows.
    pub order: Vec<SortKey>,
    /// The site that its state is attributed to.
    pub site: Site,
}

/// Holds rows by key, and in order within each key. Every row of a key must come to the same worker.
pub struct Index {
    spec: IndexSpec,
    /// A hash table doubles once keys have come and gone for long enough. In this one, only the small part does.
    groups: IndexMap<Key, Tree<(Key, Row)>, RandomState>,
    len: usize,
    keys: KeyBuf,
}

impl Index {
    /// An index of no rows.
    pub fn new(spec: IndexSpec) -> Self {
        Index { spec, groups: IndexMap::default(), len: 0, keys: KeyBuf::default() }
    }

    /// Adds (`diff` 1) or removes (-1) a row.
    pub fn update(&mut self, row: &Row, diff: i64) {
        let key = self.keys.position(row, &self.spec.keys);
        self.update_group(key, row, diff);
    }

    /// Applies edits, a stride at a time.
    pub(crate) fn apply(&mut self, edits: &[Edit]) {
        let mut keys = Vec::new();
        for stride in edits.chunks(STRIDE) {
            let sides = || stride.iter().flat_map(Edit::sides);
            keys.extend(sides().map(|(row, _)| self.keys.position(row, &self.spec.keys)));
            self.warm(&mut keys.iter());
            for (key, (row, diff)) in keys.drain(..).zip(sides()) {
                self.update_group(key, row, diff);
            }
        }
    }

    /// The site that its state is attributed to.
    pub(crate) fn site(&self) -> Site {
        self.spec.site
    }

    /// How many rows it has.
    pub(crate) fn row_count(&self) -> usize {
        self.len
    }

    fn update_group(&mut self, key: Key, row: &Row, diff: i64) {
        let position = self.keys.position(row, &self.spec.order);
        self.len = self.len.strict_add_signed(diff as isize);
        if diff > 0 {
            self.groups.entry(key).or_default().insert((position, row.clone()));
            return;
        }
        let Some(group) = self.groups.get_mut(&key) else { return };
        let removed = group.remove(&position);
        if removed.is_some() && group.is_empty() {
            self.groups.swap_remove(&key);
            if is_sparse(self.groups.len(), self.groups.capacity()) {
                self.groups.shrink_to_fit();
            }
        }
    }

    /// A row's position among those of its key.
    pub(crate) fn position(&self, row: &Row, keys: &mut KeyBuf) -> Key {
        keys.position(row, &self.spec.order)
    }

    /// The rows that have a key, by their positions.
    pub fn group(&self, key: &Key) -> Option<&Tree<(Key, Row)>> {
        self.groups.get(key)
    }

    /// Every key that has rows.
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.groups.keys()
    }

    /// Every row, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = &Row> {
        self.groups.values().flat_map(Tree::iter).map(|(_, row)| row)
    }

    /// The bytes that it holds.
    pub fn bytes(&self) -> usize {
        let groups = self.groups.iter().map(|(key, rows)| key.heap_size() + rows.deep_size());
        self.groups.capacity() * size_of::<(u64, usize, Key, Tree<(Key, Row)>)>() + groups.sum::<usize>()
    }
}

/// Brings the groups of some keys into the processor's cache. Finding one waits for memory three times, so each
/// of those steps is taken for all the keys in a loop of its own, in which the waits overlap.
pub(crate) fn warm_groups<'a, G>(
    groups: &IndexMap<Key, G, RandomState>,
    keys: impl Iterator<Item = &'a Key>,
    rows: impl Fn(&G) -> &Tree<(Key, Row)>,
) {
    let hashes = SmallVec::<[_; 2 * STRIDE]>::from_iter(keys.map(|key| groups.hasher().hash_one(key)));
    // First the table's slots. Any entry with the hash will do, since comparing keys would wait for the entry.
    let found = hashes.iter().filter_map(|hash| groups.raw_entry_v1().from_hash(*hash, |_| true));
    let found = SmallVec::<[_; 2 * STRIDE]>::from_iter(found);
    // Then the entries, and last the root of each entry's tree.
    std::hint::black_box(found.iter().map(|(key, group)| key.heap_size() + rows(group).len()).sum::<usize>());
    for (_, group) in &found {
        rows(group).warm(Key::heap_size);
    }
}

impl Tree<(Key, Row)> {
    /// The bytes of its nodes and of the rows in them.
    pub(crate) fn deep_size(&self) -> usize {
        self.heap_size()
            + self.iter().map(|(position, row)| position.heap_size() + row.heap_size()).sum::<usize>()
    }
}

impl Scan for Index {
    fn scan(&mut self, visit: &mut dyn FnMut(Row)) {
        self.iter().cloned().for_each(visit);
    }
}

impl Keyed for Index {
    fn is_keyed_by(&self, columns: &[SortKey]) -> bool {
        self.spec.keys == columns
    }

    fn warm(&self, keys: &mut dyn Iterator<Item = &Key>) {
        warm_groups(&self.groups, keys, |rows| rows);
    }

    fn rows(&self, key: &Key) -> Rows<'_> {
        self.group(key).map_or(Rows::AtMostOne(None), Rows::Ordered)
    }
}
