//! One worker's share of a dataset: turns writes into the edits that they cause.
//!
//! State: every row, by its address. A keyed row starts with its key, and a bag's with its arrival.
//! Cost: O(1) for a write, and at most one edit for each identity that a transaction touches.

use std::cell::RefCell;
use std::collections::VecDeque;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use serde::{Deserialize, Serialize};

use crate::state::edit::Edit;
use crate::state::hash::KeyHash;
use crate::state::memory::{HeapSize, STRIDE, is_sparse};
use crate::state::partitioned::{Guess, Guesses, Partitioned};
use crate::state::scan::{Cursor, Place, Scan, Stop};
use crate::value::{Datum, Datums, Key, KeyBuf, Packed, Row, RowBuf};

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
        match self {
            Addressing::Key(len) => {
                let (mut left, mut right) = (left.datums(), right.datums());
                (0..len).all(|_| left.next_or_null() == right.next_or_null())
            }
            Addressing::Bag => {
                let (left, right) = (self.address(left), self.address(right));
                left.as_bytes() == right.as_bytes() || left.eq(right)
            }
        }
    }
}

/// Encodes and hashes rows' addresses, so that `1` and `1.0` meet.
struct Addresses {
    addressing: Addressing,
    keys: RefCell<KeyBuf>,
}

impl Addresses {
    fn new(addressing: Addressing) -> Self {
        Addresses { addressing, keys: RefCell::default() }
    }

    #[inline]
    fn hash(&self, row: &Row) -> KeyHash {
        KeyHash::of_bytes(self.keys.borrow_mut().encode(self.addressing.address(row)))
    }

    fn key(&self, row: &Row) -> Key {
        Key::new(self.keys.borrow_mut().encode(self.addressing.address(row)))
    }

    #[inline]
    fn has_key(&self, row: &Row, key: &Key) -> bool {
        self.keys.borrow_mut().encode(self.addressing.address(row)) == key.as_bytes()
    }

    /// The key of a bag's row's arrival, which orders it among its equals.
    fn arrival(&self, row: &Row) -> Key {
        Key::new(self.keys.borrow_mut().encode([row.get(0)]))
    }
}

/// The younger equals of one of a bag's rows, oldest first.
#[derive(Default)]
struct Duplicates {
    rows: VecDeque<Row>,
    /// The bytes that the rows hold outside themselves.
    row_bytes: usize,
}

impl Duplicates {
    fn push(&mut self, row: Row) {
        self.row_bytes += row.heap_size();
        self.rows.push_back(row);
    }

    fn pop(&mut self) -> Row {
        let row = self.rows.pop_front().expect("no list of duplicates is empty");
        self.row_bytes -= row.heap_size();
        if is_sparse(self.rows.len(), self.rows.capacity()) {
            self.rows.shrink_to_fit();
        }
        row
    }
}

impl HeapSize for Duplicates {
    fn heap_size(&self) -> usize {
        self.rows.capacity() * size_of::<Row>() + self.row_bytes
    }
}

/// Holds one worker's rows of a dataset, and finds each by its address.
pub struct Table {
    addresses: Addresses,
    /// A row for each address: in a bag, the oldest of those that are equal.
    rows: Partitioned<Row>,
    /// None is empty.
    duplicates: Partitioned<Duplicates>,
    len: usize,
    packer: RowBuf,
}

impl Table {
    /// An empty table.
    pub fn new(addressing: Addressing) -> Self {
        Table {
            addresses: Addresses::new(addressing),
            rows: Partitioned::default(),
            duplicates: Partitioned::default(),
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
        let only_adds = self.addresses.addressing == Addressing::Bag
            && writes.iter().all(|write| matches!(write, Write::Insert(_)));
        let are_distinct = only_adds || (writes.len() == 1 && !clears);
        let mut net = NetEdits::for_writes(writes.len(), are_distinct);
        if clears {
            self.clear(&mut net);
        }
        let is_first_load = self.rows.is_empty();
        self.rows.prepare_for(writes.len());
        let mut writes = writes.into_iter();
        let mut hashes = [KeyHash::default(); STRIDE];
        while writes.len() > 0 {
            let hashes = &mut hashes[..writes.len().min(STRIDE)];
            for (hash, write) in hashes.iter_mut().zip(writes.as_slice()) {
                *hash = self.addresses.hash(write.row());
            }
            let guesses = self.warm(hashes.iter().copied());
            for ((hash, guess), write) in hashes.iter().zip(&guesses).zip(&mut writes) {
                let (identity, len, edit) = match self.addresses.addressing {
                    Addressing::Key(len) => (*hash, len, self.write_keyed(*hash, *guess, len, write)),
                    Addressing::Bag => {
                        // A bag's row is found by its values, but its identity is its first column, the arrival.
                        let edit = self.write_bag(*hash, write);
                        let row = edit.sides().next().filter(|_| !are_distinct);
                        (row.map(|(row, _)| KeyHash::of_row(row)).unwrap_or_default(), 1, edit)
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
        if is_first_load {
            self.rows.compact();
        }
        edits
    }

    /// Brings the rows with some hashes into the processor's cache, in a loop whose misses overlap.
    #[inline]
    pub(crate) fn warm(&self, hashes: impl Iterator<Item = KeyHash> + Clone) -> Guesses {
        let guesses = self.rows.guess(hashes);
        for row in guesses.iter().filter_map(|guess| self.rows.peek(*guess)) {
            let bytes = row.datums().as_bytes();
            std::hint::black_box((bytes.first().copied(), bytes.last().copied()));
        }
        guesses
    }

    fn clear(&mut self, net: &mut NetEdits) {
        for row in self.rows.drain().chain(self.duplicates.drain().flat_map(|duplicates| duplicates.rows)) {
            match self.addresses.addressing {
                Addressing::Key(len) => net.record(self.addresses.hash(&row), len, Edit::remove(row)),
                Addressing::Bag => net.edits.push(Edit::remove(row)),
            }
        }
    }

    /// The row that a delete would remove.
    pub fn find(&self, address: &Row) -> Option<&Row> {
        self.rows.get(self.addresses.hash(address), |held| self.addresses.addressing.same(held, address))
    }

    /// What makes two of its rows the same.
    pub fn addressing(&self) -> Addressing {
        self.addresses.addressing
    }

    /// The row whose address has this key.
    #[inline]
    pub(crate) fn by_key(&self, key: &Key) -> Option<&Row> {
        self.rows.get(KeyHash::of(key), |held| self.addresses.has_key(held, key))
    }

    /// The hash of a row's address.
    #[inline]
    pub(crate) fn hash_of(&self, row: &Row) -> KeyHash {
        self.addresses.hash(row)
    }

    /// Every row whose address has this hash.
    pub(crate) fn with_hash(&self, hash: KeyHash) -> impl Iterator<Item = &Row> {
        let younger = self.duplicates.with_hash(hash).flat_map(|duplicates| &duplicates.rows);
        self.rows.with_hash(hash).chain(younger)
    }

    #[inline]
    fn write_keyed(&mut self, hash: KeyHash, guess: Guess, key_len: usize, write: Write) -> Edit {
        let same = |held: &Row| Addressing::Key(key_len).same(held, write.row());
        let spot = self.rows.confirm(guess, same).or_else(|| self.rows.find(hash, same));
        match (spot, write) {
            (Some(spot), Write::Insert(row)) => self.rows.update(spot, |held| replace(held, row)),
            (Some(spot), Write::Patch(patch)) => {
                let patched = patched(&self.rows[spot], &patch, key_len, &mut self.packer);
                self.rows.update(spot, |held| replace(held, patched))
            }
            (Some(spot), Write::Delete(_)) => Edit::remove(self.rows.remove(spot)),
            (None, Write::Insert(row)) => {
                self.rows.insert(hash, row.clone());
                Edit::add(row)
            }
            (None, _) => Edit { old: None, new: None },
        }
    }

    fn write_bag(&mut self, hash: KeyHash, write: Write) -> Edit {
        let same = |held: &Row| Addressing::Bag.same(held, write.row());
        let oldest = self.rows.find(hash, same);
        let younger = oldest.and_then(|_| self.duplicates.find(hash, |duplicates| same(&duplicates.rows[0])));
        match (oldest, write) {
            (Some(_), Write::Insert(row)) => {
                let younger = younger.unwrap_or_else(|| self.duplicates.insert(hash, Duplicates::default()));
                self.duplicates.update(younger, |duplicates| duplicates.push(row.clone()));
                Edit::add(row)
            }
            (None, Write::Insert(row)) => {
                self.rows.insert(hash, row.clone());
                Edit::add(row)
            }
            // The oldest goes, and the next oldest, if there is one, takes its place.
            (Some(oldest), _) => Edit::remove(match younger {
                None => self.rows.remove(oldest),
                Some(younger) => {
                    let next = self.duplicates.update(younger, Duplicates::pop);
                    if self.duplicates[younger].rows.is_empty() {
                        self.duplicates.remove(younger);
                    }
                    self.rows.update(oldest, |held| std::mem::replace(held, next))
                }
            }),
            (None, _) => Edit { old: None, new: None },
        }
    }

    /// Visits at most `limit` of a bag's rows that equal the `oldest`, from an arrival on.
    fn scan_equals(&self, oldest: &Row, start: &Key, limit: usize, visit: &mut dyn FnMut(Row)) -> Stop {
        let is_equal = |duplicates: &Duplicates| Addressing::Bag.same(&duplicates.rows[0], oldest);
        let none = VecDeque::new();
        let younger = self.duplicates.get(self.addresses.hash(oldest), is_equal);
        let younger = younger.map_or(&none, |duplicates| &duplicates.rows);

        let is_passed = |row: &Row| self.addresses.arrival(row) < *start;
        let first = Some(oldest).filter(|oldest| !is_passed(oldest));
        let mut ahead = first.into_iter().chain(younger.range(younger.partition_point(is_passed)..));
        let mut visited = 0;
        for row in ahead.by_ref().take(limit) {
            visit(row.clone());
            visited += 1;
        }
        Stop { visited, next: ahead.next().map(|row| self.addresses.arrival(row)) }
    }
}

impl HeapSize for Table {
    fn heap_size(&self) -> usize {
        self.rows.heap_size() + self.duplicates.heap_size()
    }
}

/// A bag's equal rows come oldest first.
impl Scan for Table {
    fn scan(&mut self, cursor: &mut Cursor, limit: usize, visit: &mut dyn FnMut(Row)) {
        match self.addresses.addressing {
            Addressing::Key(_) => self.rows.scan_entries(cursor, limit, |row| visit(row.clone())),
            Addressing::Bag => self.rows.scan_groups(
                cursor,
                limit,
                |oldest| self.addresses.key(oldest),
                |oldest, start, limit| self.scan_equals(oldest, start, limit, visit),
            ),
        }
    }

    fn place(&mut self, row: &Row) -> Place {
        match self.addresses.addressing {
            Addressing::Key(_) => Place::of_hash(self.addresses.hash(row)),
            Addressing::Bag => Place::within(self.addresses.key(row), self.addresses.arrival(row)),
        }
    }
}

#[inline]
fn replace(held: &mut Row, row: Row) -> Edit {
    // An equal row gives no edit, so a long one stays, and goes on sharing its bytes with whatever else has it.
    let row = if row.heap_size() > 0 && row == *held { held.clone() } else { row };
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
    index: HashTable<(KeyHash, usize)>,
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
    fn record(&mut self, hash: KeyHash, len: usize, edit: Edit) {
        let Some(row) = edit.old.as_ref().or(edit.new.as_ref()) else { return };
        // An identity that came and went has no row to be known by, and rightly starts afresh.
        let is_same_row = |(held, _): (&Row, i64)| Addressing::Key(len).same(held, row);
        let same = |(other, at): &(KeyHash, usize)| {
            *other == hash && self.edits[*at].sides().next().is_some_and(is_same_row)
        };
        match self.index.entry(hash.spread(), same, |(hash, _)| hash.spread()) {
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
