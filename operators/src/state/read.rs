//! Reading state by key.

use smallvec::SmallVec;

use crate::state::hash::KeyHash;
use crate::state::memory::STRIDE;
use crate::state::row_set::RowSet;
use crate::state::tree::Tree;
use crate::value::{Key, Row, SortKey};

/// Rows that can be found by the values of some of their columns.
pub trait Keyed {
    /// Whether these are the columns, in this order.
    fn is_keyed_by(&self, columns: &[SortKey]) -> bool;

    /// Brings the rows of a few keys into the processor's cache, given their hashes, since they are about to be read.
    fn warm(&self, _hashes: &[KeyHash]) {}

    /// The rows that have this key.
    fn rows(&self, key: &Key) -> Rows<'_>;
}

impl dyn Keyed + '_ {
    /// As [`Keyed::warm`], given the keys.
    pub(crate) fn warm_keys<'k>(&self, keys: impl Iterator<Item = &'k Key>) {
        self.warm(&SmallVec::<[_; 2 * STRIDE]>::from_iter(keys.map(KeyHash::of)));
    }
}

/// The rows of one key.
pub enum Rows<'a> {
    /// None, or one.
    AtMostOne(Option<Row>),
    /// Any number, in no order.
    Unordered(&'a RowSet),
    /// Any number, by their positions.
    Ordered(&'a Tree<(Key, Row)>),
    /// Any number, which have been gathered from elsewhere.
    Gathered(Vec<Row>),
}

impl Rows<'_> {
    /// How many there are, in O(1).
    #[inline]
    pub fn count(&self) -> usize {
        match self {
            Rows::AtMostOne(row) => usize::from(row.is_some()),
            Rows::Unordered(rows) => rows.len(),
            Rows::Ordered(rows) => rows.len(),
            Rows::Gathered(rows) => rows.len(),
        }
    }

    /// Visits each, from the last if they have an order, until `visit` gives something.
    #[inline]
    pub fn find_map<T>(&self, mut visit: impl FnMut(&Row) -> Option<T>) -> Option<T> {
        match self {
            Rows::AtMostOne(row) => row.as_ref().and_then(visit),
            Rows::Unordered(rows) => rows.iter().find_map(visit),
            Rows::Ordered(rows) => rows.before(rows.len()).find_map(|(_, row)| visit(row)),
            Rows::Gathered(rows) => rows.iter().find_map(visit),
        }
    }

    /// Visits them all.
    #[inline]
    pub fn for_each(&self, mut visit: impl FnMut(&Row)) {
        self.find_map::<()>(|row| {
            visit(row);
            None
        });
    }
}
