//! The values by which a table finds a row.

use std::cell::RefCell;

use serde::{Deserialize, Serialize};

use super::write::Write;
use crate::state::edit::Edit;
use crate::state::hash::KeyHash;
use crate::value::{Key, KeyBuf, Packed, Row};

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

    /// The writes that repeat some edits of a table.
    pub(super) fn writes_for(self, edits: Vec<Edit>) -> Vec<Write> {
        let delete = |row: Row| match self {
            Addressing::Key(_) => Write::Delete(Row::pack(self.address(&row))),
            Addressing::Bag => Write::Delete(row),
        };
        // A row of a bag is never changed, and a keyed one that is inserted replaces its old form.
        edits
            .into_iter()
            .filter_map(|edit| edit.new.map(Write::Insert).or_else(|| edit.old.map(delete)))
            .collect()
    }

    #[inline]
    pub(super) fn same(self, left: &Row, right: &Row) -> bool {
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
pub(super) struct Addresses {
    pub addressing: Addressing,
    keys: RefCell<KeyBuf>,
}

impl Addresses {
    pub(super) fn new(addressing: Addressing) -> Self {
        Addresses { addressing, keys: RefCell::default() }
    }

    #[inline]
    pub(super) fn hash(&self, row: &Row) -> KeyHash {
        KeyHash::of(&self.key(row))
    }

    #[inline]
    pub(super) fn key(&self, row: &Row) -> Key {
        let mut keys = self.keys.borrow_mut();
        match self.addressing {
            Addressing::Key(len) => {
                let mut values = row.datums();
                keys.key((0..len).map(move |_| values.next_or_null()))
            }
            Addressing::Bag => keys.key(self.addressing.address(row)),
        }
    }

    #[inline]
    pub(super) fn has_key(&self, row: &Row, key: &Key) -> bool {
        self.key(row) == *key
    }

    /// The key of a bag's row's arrival, which orders it among its equals.
    pub(super) fn arrival(&self, row: &Row) -> Key {
        Key::new(self.keys.borrow_mut().encode([row.get(0)]))
    }
}
