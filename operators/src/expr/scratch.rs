//! The arena for values that are made while a row is evaluated.

use bumpalo::Bump;

use crate::value::fault::Fault;
use crate::value::{Datum, Packed, Row, RowBuf};

/// Room for the text and JSON that expressions make. Clear it between rows.
#[derive(Debug)]
pub struct Scratch {
    arena: Bump,
    row_bytes: usize,
}

impl Scratch {
    /// Room in which no one value may be longer than `row_bytes`.
    pub fn new(row_bytes: usize) -> Self {
        Scratch { arena: Bump::new(), row_bytes }
    }

    /// More room, which can be cleared apart from this.
    pub(crate) fn with_same_limit(&self) -> Scratch {
        Scratch::new(self.row_bytes)
    }

    /// Frees the values made so far.
    #[inline]
    pub fn clear(&mut self) {
        self.arena.reset();
    }

    /// About how many bytes it has taken.
    pub(super) fn bytes(&self) -> usize {
        self.arena.allocated_bytes()
    }

    /// Fails if a value of this length would be too long. Call it before building one that can grow.
    pub(crate) fn admit(&self, len: usize) -> Result<(), Fault> {
        Fault::unless_within(len, self.row_bytes)
    }

    /// Keeps text.
    pub fn text(&self, text: &str) -> Result<Datum<'_>, Fault> {
        self.admit(text.len())?;
        Ok(Datum::Text(self.arena.alloc_str(text)))
    }

    /// Keeps a list of values.
    pub(crate) fn list<'v>(&self, items: impl IntoIterator<Item = Datum<'v>>) -> Result<Datum<'_>, Fault> {
        let mut list = RowBuf::default();
        for item in items {
            list.push(item);
            self.admit(list.as_bytes().len())?;
        }
        Ok(self.packed_list(&list))
    }

    /// Keeps the values that have been pushed as a list, however long.
    pub(crate) fn packed_list(&self, list: &RowBuf) -> Datum<'_> {
        Datum::List(Packed::new(self.arena.alloc_slice_copy(list.as_bytes())))
    }

    /// Keeps the one value of a row.
    pub fn value(&self, row: &Row) -> Result<Datum<'_>, Fault> {
        let bytes = row.datums().as_bytes();
        self.admit(bytes.len())?;
        Ok(Packed::new(self.arena.alloc_slice_copy(bytes)).next_or_null())
    }
}
