//! Rows by key: what joins, lazy folds and keyed reads look rows up in.
//!
//! State: every row. Ticks do not overlap, so it needs no history: whatever reads it as a tick settles
//! has that tick's edits too, and so knows what it held before.
//! Cost: O(1) to find a key, and O(1) for a change, or O(log rows of its key) if those have an order.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::state::debris::Debris;
use crate::state::edit::{Edit, growth};
use crate::state::hash::KeyHash;
use crate::state::measure::Site;
use crate::state::memory::HeapSize;
use crate::state::partitioned::{KeyMap, Lookahead};
use crate::state::persist::{Persist, Piece, Refusal};
use crate::state::read::{Keyed, Rows};
use crate::state::row_set::RowSet;
use crate::state::scan::{Cursor, Place, Scan};
use crate::state::tree::Tree;
use crate::value::{Key, KeyBuf, Row, SortKey, prefetch};

/// The plan of an [`Index`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IndexSpec {
    /// The columns of the key, each ascending. Null is a value like any other.
    pub keys: Vec<SortKey>,
    /// A total order of each key's rows, or none if no reader needs one.
    pub order: Vec<SortKey>,
    /// The site that its state is attributed to.
    pub site: Site,
}

/// Holds rows by key. Every row of a key must come to the same worker.
pub struct Index {
    spec: IndexSpec,
    groups: Groups,
    len: usize,
    keys: KeyBuf,
}

/// No group is empty.
enum Groups {
    Unordered(KeyMap<RowSet>),
    Ordered(KeyMap<Tree<(Key, Row)>>),
}

impl Index {
    /// An index of no rows.
    pub fn new(spec: IndexSpec) -> Self {
        let groups = match spec.order[..] {
            [] => Groups::Unordered(KeyMap::default()),
            _ => Groups::Ordered(KeyMap::default()),
        };
        Index { spec, groups, len: 0, keys: KeyBuf::default() }
    }

    /// Applies edits.
    pub fn apply(&mut self, edits: &[Edit]) {
        let Index { spec, groups, keys: encoder, .. } = self;
        let mut changes = SmallVec::<[Change<'_>; 2]>::with_capacity(2 * edits.len());
        let mut hashes = SmallVec::<[KeyHash; 2]>::with_capacity(2 * edits.len());
        for edit in edits {
            let from = edit.old.as_ref().map(|row| encoder.position(row, &spec.keys));
            let to = edit.new.as_ref().map(|row| encoder.position(row, &spec.keys));
            let mut push = |key: Key, old, new| {
                hashes.push(KeyHash::of(&key));
                changes.push(Change { key, old, new });
            };
            let stays = from == to;
            if let Some(from) = from.filter(|_| !stays) {
                push(from, edit.old.as_ref(), None);
            }
            if let Some(to) = to {
                push(to, edit.old.as_ref().filter(|_| stays), edit.new.as_ref());
            }
        }
        match groups {
            Groups::Unordered(groups) => apply_changes(groups, &changes, &hashes, &spec.order, encoder),
            Groups::Ordered(groups) => apply_changes(groups, &changes, &hashes, &spec.order, encoder),
        }
        self.len = self.len.strict_add_signed(growth(edits));
    }

    /// Takes all its rows, after which it must only be dropped.
    pub fn crumble(&mut self) -> Debris {
        match &mut self.groups {
            Groups::Unordered(groups) => groups.crumble_each(|(_, mut rows)| rows.crumble()),
            Groups::Ordered(groups) => groups.crumble_each(|(_, rows)| rows.crumble()),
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

    /// A row's position among those of its key.
    pub(crate) fn position(&self, row: &Row, keys: &mut KeyBuf) -> Key {
        keys.position(row, &self.spec.order)
    }

    fn place_with(&self, row: &Row, keys: &mut KeyBuf) -> Place {
        let position = match self.groups {
            Groups::Unordered(_) => RowSet::position(row),
            Groups::Ordered(_) => keys.position(row, &self.spec.order),
        };
        Place::within(keys.position(row, &self.spec.keys), position)
    }

    /// Visits every key that has rows.
    pub(crate) fn for_each_key(&self, visit: impl FnMut(&Key)) {
        match &self.groups {
            Groups::Unordered(groups) => groups.iter().map(|(key, _)| key).for_each(visit),
            Groups::Ordered(groups) => groups.iter().map(|(key, _)| key).for_each(visit),
        }
    }
}

/// The part of an edit that falls to one key.
struct Change<'a> {
    key: Key,
    old: Option<&'a Row>,
    new: Option<&'a Row>,
}

/// The rows of one key, in either form.
trait Group: Default + HeapSize {
    fn change(&mut self, change: &Change<'_>, order: &[SortKey], keys: &mut KeyBuf);

    fn is_empty(&self) -> bool;

    /// Starts to fetch the first of what it points to.
    fn prefetch(&self);
}

impl Group for RowSet {
    #[inline]
    fn change(&mut self, change: &Change<'_>, _: &[SortKey], _: &mut KeyBuf) {
        self.replace(change.old, change.new);
    }

    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    fn prefetch(&self) {
        prefetch(self.listed());
    }
}

impl Group for Tree<(Key, Row)> {
    #[inline]
    fn change(&mut self, change: &Change<'_>, order: &[SortKey], keys: &mut KeyBuf) {
        if let Some(old) = change.old {
            self.remove(&keys.position(old, order)).expect("a row that leaves was there");
        }
        if let Some(new) = change.new {
            self.insert((keys.position(new, order), new.clone()));
        }
    }

    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    fn prefetch(&self) {
        self.warm();
    }
}

fn apply_changes<G: Group>(
    groups: &mut KeyMap<G>,
    changes: &[Change<'_>],
    hashes: &[KeyHash],
    order: &[SortKey],
    keys: &mut KeyBuf,
) {
    let fetch_rows = |(_, rows): &(Key, G)| rows.prefetch();
    let mut lookahead = Lookahead::new(hashes, groups, fetch_rows);
    for change in changes {
        let (hash, guess) = lookahead.next(groups, fetch_rows);
        let found = groups.find_guessed((hash, guess), &change.key);
        let spot = found.unwrap_or_else(|| groups.insert(hash, (change.key.clone(), G::default())));
        groups.update(spot, |(_, rows)| rows.change(change, order, keys));
        if groups[spot].1.is_empty() {
            groups.remove(spot);
        }
    }
}

/// Starts to fetch the groups of some keys, and then the first of each one's rows.
fn warm<G: Group>(groups: &KeyMap<G>, hashes: &[KeyHash]) {
    for (_, rows) in groups.guess(hashes.iter().copied()).iter().filter_map(|guess| groups.peek(*guess)) {
        rows.prefetch();
    }
}

impl HeapSize for Index {
    fn heap_size(&self) -> usize {
        match &self.groups {
            Groups::Unordered(groups) => groups.heap_size(),
            Groups::Ordered(groups) => groups.heap_size(),
        }
    }
}

impl Scan for Index {
    fn scan(&self, cursor: &mut Cursor, limit: usize, visit: &mut dyn FnMut(Row)) {
        match &self.groups {
            Groups::Unordered(groups) => {
                groups.scan_keys(cursor, limit, |rows, start, limit| rows.scan_from(start, limit, visit));
            }
            Groups::Ordered(groups) => groups.scan_keys(cursor, limit, |rows, start, limit| {
                rows.scan_from(start, 0..rows.len(), limit, |row| visit(row.clone()))
            }),
        }
    }

    fn place(&self, row: &Row) -> Place {
        self.place_with(row, &mut KeyBuf::default())
    }
}

impl Persist for Index {
    fn body_len(&self) -> Option<usize> {
        Some(self.len)
    }

    fn body(&self) -> Option<&dyn Scan> {
        Some(self)
    }

    fn place_of_change(&self, _port: usize, row: &Row, keys: &mut KeyBuf) -> Option<Place> {
        Some(self.place_with(row, keys))
    }

    fn load(&mut self, piece: Piece) -> Result<(), Refusal> {
        self.apply(&piece.edits);
        Ok(())
    }
}

impl Keyed for Index {
    fn is_keyed_by(&self, columns: &[SortKey]) -> bool {
        self.spec.keys == columns
    }

    fn warm(&self, hashes: &[KeyHash]) {
        match &self.groups {
            Groups::Unordered(groups) => warm(groups, hashes),
            Groups::Ordered(groups) => warm(groups, hashes),
        }
    }

    fn rows(&self, key: &Key) -> Rows<'_> {
        let rows = match &self.groups {
            Groups::Unordered(groups) => groups.value(key).map(Rows::Unordered),
            Groups::Ordered(groups) => groups.value(key).map(Rows::Ordered),
        };
        rows.unwrap_or(Rows::AtMostOne(None))
    }
}
