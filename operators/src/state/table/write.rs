//! What a transaction asks of a table.

use serde::{Deserialize, Serialize};

use crate::value::Row;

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
