//! The two ways to read state: by key, and by a scan.

use crate::state::tree::Tree;
use crate::value::{Key, Row, SortKey};

/// Rows that can be found by the values of some of their columns.
pub trait Keyed {
    /// Whether these are the columns, in this order.
    fn is_keyed_by(&self, columns: &[SortKey]) -> bool;

    /// Brings the rows of a few keys into the processor's cache, since they are about to be read.
    fn warm(&self, _keys: &mut dyn Iterator<Item = &Key>) {}

    /// The rows that have this key.
    fn rows(&self, key: &Key) -> Rows<'_>;
}

/// The rows of one key.
#[derive(Clone, Copy)]
pub enum Rows<'a> {
    /// None, or one.
    AtMostOne(Option<&'a Row>),
    /// Any number, by their positions.
    Ordered(&'a Tree<(Key, Row)>),
}

impl<'a> Rows<'a> {
    /// How many there are, in O(1).
    #[inline]
    pub fn count(self) -> usize {
        match self {
            Rows::AtMostOne(row) => usize::from(row.is_some()),
            Rows::Ordered(rows) => rows.len(),
        }
    }

    /// Each, from the last to the first.
    #[inline]
    pub fn backwards(self) -> impl Iterator<Item = &'a Row> {
        let (one, many) = match self {
            Rows::AtMostOne(row) => (row, None),
            Rows::Ordered(rows) => (None, Some(rows)),
        };
        one.into_iter().chain(many.into_iter().flat_map(|rows| rows.before(rows.len())).map(|(_, row)| row))
    }
}

/// Rows that can be read between ticks.
pub trait Scan {
    /// Visits every row, in no particular order.
    fn scan(&mut self, visit: &mut dyn FnMut(Row));
}
