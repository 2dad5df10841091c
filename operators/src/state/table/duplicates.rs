//! The rows of a bag that are equal but for their arrivals.

use std::collections::VecDeque;

use crate::state::memory::{HeapSize, is_sparse};
use crate::value::Row;

/// The younger equals of one of a bag's rows, oldest first.
#[derive(Default)]
pub(super) struct Duplicates {
    pub rows: VecDeque<Row>,
    /// The bytes that the rows hold outside themselves.
    row_bytes: usize,
}

impl Duplicates {
    pub(super) fn push(&mut self, row: Row) {
        self.row_bytes += row.heap_size();
        self.rows.push_back(row);
    }

    pub(super) fn pop(&mut self) -> Row {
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
