//! How much memory a draft takes, and how one that has a budget stays within it.
//!
//! A list that doubled by itself could take twice the budget before anyone looked. So ahead of each change the lists
//! are given room by the reservation, and after it whatever else has grown is counted.

use super::draft::{Draft, Entry, Header};
use crate::data::{Budget, Code, Reservation, Result};

/// JSON text of up to this length is packed without a look at what that may take.
pub(super) const SHORT_JSON: usize = 1 << 16;
/// What packing takes for each item of a list, and for each entry of an object, besides copies of their text.
const ITEM_BYTES: usize = 32;
const ENTRY_BYTES: usize = 96;

impl Header {
    /// About what it takes, with its share of a list's spare capacity and the allocator's overhead for each name.
    fn bytes(&self) -> usize {
        const NAME_BYTES: usize = 56;
        let names = self.columns.iter().flatten().map(|name| NAME_BYTES + name.len());
        2 * size_of::<Header>() + NAME_BYTES + self.dataset.len() + names.sum::<usize>()
    }
}

impl Draft {
    /// The bytes that its changes take, without spare capacity. It costs O(1).
    pub(crate) fn bytes(&self) -> usize {
        let lists = size_of_val(&self.changes[..]) + size_of_val(&self.spelt[..]);
        self.cells.as_bytes().len() + lists + self.other_bytes
    }

    #[inline]
    fn allocated_bytes(&self) -> usize {
        let lists = self.changes.capacity() * size_of::<Entry>() + self.spelt.capacity() * size_of::<usize>();
        self.cells.capacity() + lists + self.other_bytes
    }

    pub(super) fn budget(&self) -> Option<&Budget> {
        self.charge.0.as_ref().map(Reservation::budget)
    }

    /// Fails if it has outgrown its budget.
    #[inline]
    pub fn require_within_budget(&self) -> Result<()> {
        match &self.error {
            Some(error) if error.code() == Code::MemoryLimit => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// Adds a header, and returns its position.
    pub(super) fn add_header(&mut self, header: Header) -> usize {
        self.other_bytes += header.bytes();
        self.headers.push(header);
        self.headers.len() - 1
    }

    /// Makes room for one more change, which is taken to be about as long as the last.
    #[inline]
    pub(super) fn make_room_for_change(&mut self) -> Result<()> {
        if self.charge.0.is_none() || self.changes.is_empty() {
            return Ok(());
        }
        let length = self.cells.as_bytes().len();
        let last = length - self.start_of(self.changes.len() - 1);
        self.make_room(1, last + length / 32, self.spelt.len() / 32)
    }

    /// Makes room for so many more changes, bytes of cells and spelt numbers, if it has a budget.
    #[inline]
    pub(super) fn make_room(&mut self, changes: usize, cell_bytes: usize, spelt: usize) -> Result<()> {
        let Some(reservation) = &mut self.charge.0 else { return Ok(()) };
        reservation.make_room(&mut self.changes, changes)?;
        reservation.make_room(&mut self.spelt, spelt)?;
        let spare = self.cells.capacity() - self.cells.as_bytes().len();
        if spare < cell_bytes {
            let added = reservation.grow_list(self.cells.capacity(), cell_bytes - spare, 1)?;
            self.cells.reserve_exact(spare + added);
        }
        Ok(())
    }

    /// Brings its reservation, if it has one, up to what it has allocated.
    #[inline]
    pub(super) fn settle(&mut self) -> Result<()> {
        let bytes = self.allocated_bytes();
        match &mut self.charge.0 {
            Some(reservation) if reservation.bytes() != bytes => reservation.resize(bytes),
            _ => Ok(()),
        }
    }

    /// Reserves what it may take to pack a long piece of JSON, which is far more than its text if its values are short.
    pub(super) fn reserve_to_pack(&self, json: &str) -> Result<Option<Reservation>> {
        let Some(budget) = self.budget().filter(|_| json.len() > SHORT_JSON) else { return Ok(None) };
        let mut bytes = 2 * json.len();
        let mut is_in_string = false;
        let mut text = json.bytes();
        while let Some(byte) = text.next() {
            match byte {
                b'\\' => _ = text.next(),
                b'"' => is_in_string = !is_in_string,
                b',' if !is_in_string => bytes += ITEM_BYTES,
                b':' if !is_in_string => bytes += ENTRY_BYTES,
                _ => {}
            }
        }
        budget.reserve(bytes).map(Some)
    }
}
