//! Scans that go a slice at a time, while the state changes in between.
//!
//! Every row has a [`Place`], which depends on the row alone and never on what else is there. A scan goes through the
//! places in order, so it sees once each row that stays, and anyone can tell whether a change lies behind it.

use std::cell::RefCell;

use crate::state::hash::KeyHash;
use crate::value::{Key, Row};

/// Where a row comes in a scan.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub(crate) hash: KeyHash,
    /// For state in which a key can have many rows: the key, and the row's position among those.
    pub(crate) key: Key,
    pub(crate) position: Key,
}

impl Place {
    /// The place of all the rows with this hash, in state that has one row for each key.
    pub(crate) fn of_hash(hash: KeyHash) -> Place {
        Place { hash, ..Place::default() }
    }

    /// The place of one of a key's rows.
    pub(crate) fn within(key: Key, position: Key) -> Place {
        Place { hash: KeyHash::of(&key), key, position }
    }

    /// The place of a row in state that is a single tree.
    pub(crate) fn at(position: Key) -> Place {
        Place { position, ..Place::default() }
    }
}

/// How far a scan has got. The default is its start.
#[derive(Clone, Debug)]
pub struct Cursor {
    /// The first place that it has yet to pass, if there is one.
    pub(crate) next: Option<Place>,
    /// The hash before which it ends, unless it goes on to the last.
    pub(crate) end: Option<KeyHash>,
}

impl Default for Cursor {
    fn default() -> Self {
        Cursor { next: Some(Place::default()), end: None }
    }
}

impl Cursor {
    /// Whether it has passed every place.
    pub fn is_done(&self) -> bool {
        self.next.is_none()
    }

    /// Whether it has passed any.
    pub(crate) fn has_begun(&self) -> bool {
        self.next != Some(Place::default())
    }

    /// Moves it on to a hash, or with none past the last.
    pub(crate) fn move_to(&mut self, hash: Option<KeyHash>) {
        self.next = hash.filter(|hash| self.end.is_none_or(|end| *hash < end)).map(Place::of_hash);
    }

    /// Moves it past every place.
    pub fn finish(&mut self) {
        self.next = None;
    }

    /// Whether it has passed this one.
    pub fn has_passed(&self, place: &Place) -> bool {
        self.next.as_ref().is_none_or(|next| place < next)
    }
}

/// What a slice made of one key's rows.
pub(crate) struct Stop {
    /// How many it went through.
    pub visited: usize,
    /// The position from which the next slice must go on, unless there are no more.
    pub next: Option<Key>,
}

/// Rows that can be read between ticks.
pub trait Scan {
    /// Visits the rows from the cursor on, and moves it past them. It goes through about `limit` rows, which must not
    /// be 0, and may find that none of those is to be given out.
    fn scan(&self, cursor: &mut Cursor, limit: usize, visit: &mut dyn FnMut(Row));

    /// Where a scan comes to a row that is there, or has been, or will be.
    fn place(&self, row: &Row) -> Place;
}

impl<T: Scan> Scan for RefCell<T> {
    fn scan(&self, cursor: &mut Cursor, limit: usize, visit: &mut dyn FnMut(Row)) {
        self.borrow().scan(cursor, limit, visit);
    }

    fn place(&self, row: &Row) -> Place {
        self.borrow().place(row)
    }
}
