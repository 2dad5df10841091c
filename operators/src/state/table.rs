//! One worker's share of a dataset: turns writes into the edits that they cause.
//!
//! State: every row, in a hash table. A keyed row starts with its key, and a bag's with its arrival.
//! Cost: O(1) for a write, and at most one edit for each identity that a transaction touches.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use serde::{Deserialize, Serialize};

use crate::state::edit::Edit;
use crate::state::memory::{STRIDE, is_sparse};
use crate::state::read::Scan;
use crate::value::{Datum, Datums, KeyBuf, Packed, Row, RowBuf};

/// A checked change to a dataset.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Write {
    /// Adds this row, or replaces the one with its key.
    Insert(Row),
    /// The key, and then positions and their new values in turn.
    Patch(Row),
    /// Removes the row with this key. In a bag, the oldest row that equals this one after its arrival.
    Delete(Row),
}

impl Write {
    /// The row that it carries.
    #[inline]
    pub fn row(&self) -> &Row {
        let (Write::Insert(row) | Write::Patch(row) | Write::Delete(row)) = self;
        row
    }
}

/// What a transaction does to one worker's share of a dataset.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Writes {
    /// Whether every row goes first.
    pub clears: bool,
    /// In order.
    pub list: Vec<Write>,
}

impl From<Vec<Write>> for Writes {
    fn from(list: Vec<Write>) -> Self {
        Writes { clears: false, list }
    }
}

/// What makes two rows of a dataset the same row, to a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Addressing {
    /// Their first so many columns are equal.
    Key(usize),
    /// All their columns after the arrival are equal.
    Bag,
}

impl Addressing {
    /// The values by which a row is found.
    #[inline]
    pub fn address(self, row: &Row) -> Packed<'_> {
        match self {
            Addressing::Key(len) => row.datums().split_at(len).0,
            Addressing::Bag => row.datums().split_at(1).1,
        }
    }

    #[inline]
    fn same(self, left: &Row, right: &Row) -> bool {
        let (left, right) = (self.address(left), self.address(right));
        left.as_bytes() == right.as_bytes() || left.eq(right)
    }
}

/// Hashes rows by their address, so that `1` and `1.0` meet.
struct Hasher {
    addressing: Addressing,
    state: RandomState,
    keys: std::cell::RefCell<KeyBuf>,
}

impl Hasher {
    #[inline]
    fn hash(&self, row: &Row) -> u64 {
        self.state.hash_one(self.keys.borrow_mut().encode(self.addressing.address(row)))
    }
}

/// Holds one worker's rows of a dataset, and finds each by its address.
pub struct Table {
    hasher: Hasher,
    /// A row for each address: in a bag, the oldest of those that are equal.
    rows: HashTable<Row>,
    /// The younger equals of a bag's rows, oldest first. None is empty.
    duplicates: HashTable<VecDeque<Row>>,
    len: usize,
    packer: RowBuf,
}

impl Table {
    /// An empty table.
    pub fn new(addressing: Addressing) -> Self {
        let hasher = Hasher { addressing, state: RandomState::default(), keys: Default::default() };
        Table {
            hasher,
            rows: HashTable::new(),
            duplicates: HashTable::new(),
            len: 0,
            packer: RowBuf::default(),
        }
    }

    /// How many rows it has.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no rows.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Applies a transaction's writes in order, and returns their net effect.
    pub fn apply(&mut self, writes: impl Into<Writes>) -> Vec<Edit> {
        self.apply_seeing(writes.into(), |_| {})
    }

    /// As [`Table::apply`], and shows each row as it is written, even if a later write undoes that.
    #[inline]
    pub fn apply_seeing(
        &mut self,
        Writes { clears, list: writes }: Writes,
        mut see: impl FnMut(&Row),
    ) -> Vec<Edit> {
        // Each row that a bag gains is a new one, so only a delete could meet an earlier write.
        let are_distinct = self.hasher.addressing == Addressing::Bag
            && writes.iter().all(|write| matches!(write, Write::Insert(_)));
        let mut net = NetEdits::for_writes(writes.len(), are_distinct);
        if clears {
            self.clear(&mut net);
        }
        // A first load would otherwise hash every row again each time that the table doubled.
        if self.rows.is_empty() {
            self.rows.reserve(writes.len(), |_| unreachable!("there is no row to hash"));
        }
        let mut writes = writes.into_iter();
        let mut hashes = [0; STRIDE];
        while writes.len() > 0 {
            let hashes = &mut hashes[..writes.len().min(STRIDE)];
            for (hash, write) in hashes.iter_mut().zip(writes.as_slice()) {
                *hash = self.hasher.hash(write.row());
            }
            // Touches the rows of the whole stride before changing any, so that the cache misses overlap.
            for hash in &*hashes {
                let held = self.rows.find(*hash, |_| true).map(|row| row.datums().as_bytes());
                std::hint::black_box(held.map(|bytes| (bytes.first().copied(), bytes.last().copied())));
            }
            for (hash, write) in hashes.iter().zip(&mut writes) {
                let (identity, len, edit) = match self.hasher.addressing {
                    Addressing::Key(len) => (*hash, len, self.write_keyed(*hash, len, write)),
                    Addressing::Bag => {
                        // A bag's row is found by its values, but its identity is its first column, the arrival.
                        let edit = self.write_bag(*hash, write);
                        let arrival = edit.sides().next().map(|(row, _)| self.hasher.state.hash_one(row));
                        (arrival.unwrap_or(0), 1, edit)
                    }
                };
                if let Some(row) = &edit.new {
                    see(row);
                }
                if are_distinct {
                    net.edits.push(edit);
                } else {
                    net.record(identity, len, edit);
                }
            }
        }
        let edits = net.finish();
        self.len += edits.iter().filter(|edit| edit.new.is_some()).count();
        self.len -= edits.iter().filter(|edit| edit.old.is_some()).count();
        self.compact();
        edits
    }

    fn clear(&mut self, net: &mut NetEdits) {
        for row in self.rows.drain().chain(self.duplicates.drain().flatten()) {
            match self.hasher.addressing {
                Addressing::Key(len) => net.record(self.hasher.hash(&row), len, Edit::remove(row)),
                Addressing::Bag => net.edits.push(Edit::remove(row)),
            }
        }
    }

    /// The row that a delete would remove.
    pub fn find(&self, address: &Row) -> Option<&Row> {
        self.rows.find(self.hasher.hash(address), |held| self.hasher.addressing.same(held, address))
    }

    #[inline]
    fn write_keyed(&mut self, hash: u64, key_len: usize, write: Write) -> Edit {
        let same = |held: &Row| Addressing::Key(key_len).same(held, write.row());
        match (self.rows.find_entry(hash, same), write) {
            (Ok(mut held), Write::Insert(row)) => replace(held.get_mut(), row),
            (Ok(mut held), Write::Patch(patch)) => {
                let patched = patched(held.get(), &patch, key_len, &mut self.packer);
                replace(held.get_mut(), patched)
            }
            (Ok(held), Write::Delete(_)) => Edit::remove(held.remove().0),
            (Err(_), Write::Insert(row)) => {
                self.rows.insert_unique(hash, row.clone(), |row| self.hasher.hash(row));
                Edit::add(row)
            }
            (Err(_), _) => Edit { old: None, new: None },
        }
    }

    fn write_bag(&mut self, hash: u64, write: Write) -> Edit {
        let same = |held: &Row| Addressing::Bag.same(held, write.row());
        let oldest = self.rows.find_entry(hash, same);
        let duplicates = self.duplicates.entry(
            hash,
            |duplicates| same(&duplicates[0]),
            |duplicates| self.hasher.hash(&duplicates[0]),
        );
        match (oldest, write) {
            (Ok(_), Write::Insert(row)) => {
                duplicates.or_insert_with(VecDeque::new).into_mut().push_back(row.clone());
                Edit::add(row)
            }
            (Err(_), Write::Insert(row)) => {
                self.rows.insert_unique(hash, row.clone(), |row| self.hasher.hash(row));
                Edit::add(row)
            }
            // The oldest goes, and the next oldest, if there is one, takes its place.
            (Ok(mut oldest), _) => Edit::remove(match duplicates {
                Entry::Vacant(_) => oldest.remove().0,
                Entry::Occupied(mut duplicates) => {
                    let next = duplicates.get_mut().pop_front().expect("no list of duplicates is empty");
                    if duplicates.get().is_empty() {
                        duplicates.remove();
                    }
                    std::mem::replace(oldest.get_mut(), next)
                }
            }),
            (Err(_), _) => Edit { old: None, new: None },
        }
    }

    fn compact(&mut self) {
        if is_sparse(self.rows.len(), self.rows.num_buckets()) {
            self.rows.shrink_to_fit(|row| self.hasher.hash(row));
        }
        if is_sparse(self.duplicates.len(), self.duplicates.num_buckets()) {
            self.duplicates.shrink_to_fit(|duplicates| self.hasher.hash(&duplicates[0]));
        }
    }

    /// The bytes that it holds.
    pub fn bytes(&self) -> usize {
        let duplicates: usize =
            self.duplicates.iter().map(|duplicates| duplicates.capacity() * size_of::<Row>()).sum();
        self.rows.allocation_size()
            + self.duplicates.allocation_size()
            + duplicates
            + self.iter().map(Row::heap_size).sum::<usize>()
    }

    fn iter(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().chain(self.duplicates.iter().flatten())
    }
}

impl Scan for Table {
    fn scan(&mut self, visit: &mut dyn FnMut(Row)) {
        self.iter().cloned().for_each(visit);
    }
}

#[inline]
fn replace(held: &mut Row, row: Row) -> Edit {
    Edit { old: Some(std::mem::replace(held, row.clone())), new: Some(row) }
}

/// The row with the values of a [`Write::Patch`] in their positions.
fn patched(row: &Row, patch: &Row, key_len: usize, packer: &mut RowBuf) -> Row {
    let mut columns: Datums<'_> = row.datums().collect();
    let mut changes = patch.datums().skip(key_len);
    while let Some(Datum::Int(position)) = changes.next() {
        columns.resize(columns.len().max(position as usize + 1), Datum::Null);
        columns[position as usize] = changes.next().unwrap_or(Datum::Null);
    }
    packer.pack(columns)
}

/// A transaction's edits, merged by identity.
struct NetEdits {
    edits: Vec<Edit>,
    /// The hash and the position of each edit that has a row.
    index: HashTable<(u64, usize)>,
}

impl NetEdits {
    fn for_writes(count: usize, are_distinct: bool) -> Self {
        NetEdits {
            edits: Vec::with_capacity(count),
            index: HashTable::with_capacity(if are_distinct { 0 } else { count }),
        }
    }

    /// Merges in an edit whose identity is its first `len` columns.
    #[inline]
    fn record(&mut self, hash: u64, len: usize, edit: Edit) {
        let Some(row) = edit.old.as_ref().or(edit.new.as_ref()) else { return };
        // An identity that came and went has no row to be known by, and rightly starts afresh.
        let is_same_row = |(held, _): (&Row, i64)| Addressing::Key(len).same(held, row);
        let same = |(other, at): &(u64, usize)| {
            *other == hash && self.edits[*at].sides().next().is_some_and(is_same_row)
        };
        match self.index.entry(hash, same, |(hash, _)| *hash) {
            Entry::Occupied(earlier) => self.edits[earlier.get().1].new = edit.new,
            Entry::Vacant(vacant) => {
                vacant.insert((hash, self.edits.len()));
                self.edits.push(edit);
            }
        }
    }

    fn finish(mut self) -> Vec<Edit> {
        self.edits.retain(|edit| edit.old != edit.new);
        self.edits
    }
}
