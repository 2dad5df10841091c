//! Rows by key: what joins, lazy folds and keyed reads look rows up in.
//!
//! State: every row. Ticks do not overlap, so it needs no history: whatever reads it as a tick settles
//! has that tick's edits too, and so knows what it held before.
//! Cost: O(1) to find a key, and O(1) for a change, or O(log rows of its key) if those have an order.

use std::hint::black_box;

use serde::{Deserialize, Serialize};

use crate::state::debris::Debris;
use crate::state::edit::Edit;
use crate::state::hash::KeyHash;
use crate::state::measure::Site;
use crate::state::memory::{HeapSize, STRIDE};
use crate::state::partitioned::KeyMap;
use crate::state::persist::{Persist, Piece, Refusal};
use crate::state::read::{Keyed, Rows};
use crate::state::row_set::RowSet;
use crate::state::scan::{Cursor, Place, Scan};
use crate::state::tree::Tree;
use crate::value::{Key, KeyBuf, Row, SortKey};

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

    /// Applies edits, a stride at a time.
    pub fn apply(&mut self, edits: &[Edit]) {
        let mut keys = Vec::new();
        for stride in edits.chunks(STRIDE) {
            let sides = || stride.iter().flat_map(Edit::sides);
            for (row, _) in sides() {
                let key = self.keys.position(row, &self.spec.keys);
                keys.push((KeyHash::of(&key), key));
            }
            self.groups.warm(keys.iter().map(|(hash, _)| *hash));
            for ((hash, key), (row, diff)) in keys.drain(..).zip(sides()) {
                if diff > 0 { self.insert(hash, &key, row) } else { self.remove(hash, &key, row) }
            }
        }
    }

    fn insert(&mut self, hash: KeyHash, key: &Key, row: &Row) {
        self.len += 1;
        match &mut self.groups {
            Groups::Unordered(groups) => {
                let spot = groups.find_or_insert(hash, key, RowSet::default);
                groups.update(spot, |(_, rows)| rows.insert(row.clone()));
            }
            Groups::Ordered(groups) => {
                let position = self.keys.position(row, &self.spec.order);
                let spot = groups.find_or_insert(hash, key, Tree::default);
                groups.update(spot, |(_, rows)| rows.insert((position, row.clone())));
            }
        }
    }

    fn remove(&mut self, hash: KeyHash, key: &Key, row: &Row) {
        const ABSENT: &str = "a row that leaves was there";
        self.len -= 1;
        match &mut self.groups {
            Groups::Unordered(groups) => {
                let spot = groups.find_key(hash, key).expect(ABSENT);
                groups.update(spot, |(_, rows)| rows.remove(row));
                if groups[spot].1.is_empty() {
                    groups.remove(spot);
                }
            }
            Groups::Ordered(groups) => {
                let position = self.keys.position(row, &self.spec.order);
                let spot = groups.find_key(hash, key).expect(ABSENT);
                groups.update(spot, |(_, rows)| rows.remove(&position));
                if groups[spot].1.is_empty() {
                    groups.remove(spot);
                }
            }
        }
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

impl Groups {
    /// Brings the groups of some keys into the processor's cache, and then the first of each one's rows.
    fn warm(&self, hashes: impl Iterator<Item = KeyHash> + Clone) {
        match self {
            Groups::Unordered(groups) => {
                let guesses = groups.guess(hashes);
                let found = || guesses.iter().filter_map(|guess| groups.peek(*guess));
                black_box(found().map(|(key, rows)| key.heap_size() + rows.len()).sum::<usize>());
                black_box(found().flat_map(|(_, rows)| rows.listed()).map(Row::heap_size).sum::<usize>());
            }
            Groups::Ordered(groups) => {
                let guesses = groups.guess(hashes);
                let found = || guesses.iter().filter_map(|guess| groups.peek(*guess));
                black_box(found().map(|(key, rows)| key.heap_size() + rows.len()).sum::<usize>());
                found().for_each(|(_, rows)| rows.warm());
            }
        }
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

    fn scan_body(
        &self,
        cursor: &mut Cursor,
        limit: usize,
        visit: &mut dyn FnMut(Row),
    ) -> Result<(), Refusal> {
        self.scan(cursor, limit, visit);
        Ok(())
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
        self.groups.warm(hashes.iter().copied());
    }

    fn rows(&self, key: &Key) -> Rows<'_> {
        let rows = match &self.groups {
            Groups::Unordered(groups) => groups.value(key).map(Rows::Unordered),
            Groups::Ordered(groups) => groups.value(key).map(Rows::Ordered),
        };
        rows.unwrap_or(Rows::AtMostOne(None))
    }
}
