//! One worker's share of a dataset: turns writes into the edits that they cause.
//!
//! State: every row, by its address. A keyed row starts with its key, and a bag's with its arrival.
//! Cost: O(1) for a write, and at most one edit for each identity that a transaction touches.

mod addressing;
mod duplicates;
mod net_edits;
mod write;

use std::collections::VecDeque;

use smallvec::SmallVec;

use self::addressing::Addresses;
pub use self::addressing::Addressing;
use self::duplicates::Duplicates;
use self::net_edits::NetEdits;
pub use self::write::{Write, Writes};
use crate::state::debris::Debris;
use crate::state::edit::Edit;
use crate::state::hash::{KeyHash, shard_of};
use crate::state::memory::{HeapSize, STRIDE};
use crate::state::partitioned::{Guess, Lookahead, Partitioned};
use crate::state::persist::{Persist, Piece, Refusal, Section};
use crate::state::scan::{Cursor, Place, Scan, Stop};
use crate::value::{Datum, Datums, Key, KeyBuf, Row, RowBuf};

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

    /// Makes an empty table ready to load about so many rows. Those of a bag may all be equal, and so get no room.
    pub fn prepare_for(&mut self, rows: usize) {
        if self.addresses.addressing != Addressing::Bag {
            self.rows.prepare_for(rows);
        }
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
        let mut net = NetEdits::for_writes(writes.len());
        if clears {
            self.clear(&mut net);
        }
        let is_first_load = self.rows.is_empty();
        self.rows.prepare_for(writes.len());
        let mut hashes = SmallVec::<[KeyHash; STRIDE]>::with_capacity(writes.len());
        for (at, write) in writes.iter().enumerate() {
            if let Some(ahead) = writes.get(at + STRIDE / 2) {
                ahead.row().prefetch();
            }
            hashes.push(self.addresses.hash(write.row()));
        }
        let mut lookahead = Lookahead::new(&hashes, &self.rows, Row::prefetch);
        for write in writes {
            let (hash, guess) = lookahead.next(&self.rows, Row::prefetch);
            let (identity, len, edit) = match self.addresses.addressing {
                Addressing::Key(len) => (hash, len, self.write_keyed(hash, guess, len, write)),
                Addressing::Bag => {
                    // A bag's row is found by its values, but its identity is its first column, the arrival.
                    let edit = self.write_bag(hash, write);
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
    pub(crate) fn warm(&self, hashes: impl Iterator<Item = KeyHash> + Clone) {
        for row in self.rows.guess(hashes).iter().filter_map(|guess| self.rows.peek(*guess)) {
            row.prefetch();
        }
    }

    fn clear(&mut self, net: &mut NetEdits) {
        for row in self.rows.drain().chain(self.duplicates.drain().flat_map(|duplicates| duplicates.rows)) {
            match self.addresses.addressing {
                Addressing::Key(len) => net.record(self.addresses.hash(&row), len, Edit::remove(row)),
                Addressing::Bag => net.edits.push(Edit::remove(row)),
            }
        }
    }

    /// Takes all its rows, after which it must only be dropped.
    pub fn crumble(&mut self) -> Debris {
        let duplicates = self.duplicates.crumble_each(|duplicates| duplicates.rows.into_iter().map(|_| 1));
        Box::new(self.rows.crumble().chain(duplicates))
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

    /// Visits every row with the hash of its address.
    pub(crate) fn for_each_with_hash(&self, mut visit: impl FnMut(KeyHash, &Row)) {
        for (hash, row) in self.rows.iter_with_hashes() {
            visit(hash, row);
        }
        for (hash, duplicates) in self.duplicates.iter_with_hashes() {
            duplicates.rows.iter().for_each(|row| visit(hash, row));
        }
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
    fn scan(&self, cursor: &mut Cursor, limit: usize, visit: &mut dyn FnMut(Row)) {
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

    fn place(&self, row: &Row) -> Place {
        match self.addresses.addressing {
            Addressing::Key(_) => Place::of_hash(self.addresses.hash(row)),
            Addressing::Bag => Place::within(self.addresses.key(row), self.addresses.arrival(row)),
        }
    }
}

impl Persist for Table {
    fn body_len(&self) -> Option<usize> {
        Some(self.len)
    }

    fn body(&self) -> Option<&dyn Scan> {
        Some(self)
    }

    fn place_of_change(&self, _port: usize, row: &Row, _keys: &mut KeyBuf) -> Option<Place> {
        Some(self.place(row))
    }

    fn load(&mut self, piece: Piece) -> Result<(), Refusal> {
        if piece.section != Section::Body {
            self.apply(self.addresses.addressing.writes_for(piece.edits));
            return Ok(());
        }
        for row in piece.into_rows() {
            let hash = self.addresses.hash(&row);
            match self.addresses.addressing {
                // A body has no key twice.
                Addressing::Key(_) => _ = self.rows.insert(hash, row),
                Addressing::Bag => _ = self.write_bag(hash, Write::Insert(row)),
            }
            self.len += 1;
        }
        Ok(())
    }

    fn shard_of_saved(&self, _section: Section, row: &Row, keys: &mut KeyBuf) -> Option<u64> {
        Some(shard_of(keys.encode(self.addresses.addressing.address(row))))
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
