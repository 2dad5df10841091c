//! The rows that fail now at one site, on one worker, in the order in which they are shown.
//!
//! State: every such row, or if none ever goes, only those that can be shown.
//! Cost: O(log rows) for one that comes or goes.

use std::cell::RefCell;

use serde::{Deserialize, Serialize};

use crate::ops::map::failed_values;
use crate::ops::operator::{Cursor, HeapSize, Place, Scan};
use crate::state::tree::Tree;
use crate::value::fault::Fault;
use crate::value::{Datum, Key, KeyBuf, Row, SortKey};

/// The plan of a [`FailingRows`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FailingSpec {
    /// If a Map reports the rows, how many of its input's columns come ahead of the appended ones in `order`.
    pub map_width: Option<usize>,
    /// The order in which they are shown.
    pub order: Vec<SortKey>,
    /// If no row ever stops failing, how many can be shown. The rest are only counted.
    pub most_kept: Option<usize>,
    /// Whether a row that fails [halts](crate::ops::backlog) the dataflow.
    pub halts: bool,
}

/// Holds each failing row with its fault. A row has its identity in it, so none occurs twice.
pub struct FailingRows {
    spec: FailingSpec,
    rows: Tree<((Key, Row), Fault)>,
    unkept: usize,
    keys: RefCell<KeyBuf>,
}

impl FailingRows {
    /// No rows.
    pub fn new(spec: FailingSpec) -> Self {
        FailingRows { spec, rows: Tree::default(), unkept: 0, keys: RefCell::default() }
    }

    /// How many rows fail.
    pub fn count(&self) -> usize {
        self.rows.len() + self.unkept
    }

    /// How many of those it holds.
    pub fn kept(&self) -> usize {
        self.rows.len()
    }

    /// Notes that a row has come to fail.
    pub fn insert(&mut self, row: Row, fault: Fault) {
        let position = self.position(&row);
        self.rows.insert(((position, row), fault));
        if self.spec.most_kept.is_some_and(|most| self.rows.len() > most)
            && let Some((last, _)) = self.rows.last()
        {
            self.rows.remove(&last.clone());
            self.unkept += 1;
        }
    }

    /// Counts some more, of which nothing else is known.
    pub fn count_more(&mut self, rows: usize) {
        self.unkept += rows;
    }

    /// Notes that one no longer fails.
    pub fn remove(&mut self, row: Row) {
        let position = self.position(&row);
        self.rows.remove(&(position, row));
    }

    /// Each row with its position and its fault, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&Key, &Row, &Fault)> {
        self.rows.iter().map(|((position, row), fault)| (position, row, fault))
    }

    fn position(&self, row: &Row) -> Key {
        let mut values = match self.spec.map_width {
            // A failure that another plan has saved has lost its row.
            Some(width) if *row != Row::default() => failed_values(row, width),
            _ => row.datums().collect(),
        };
        let width = self.spec.order.iter().map(|key| key.column + 1).max().unwrap_or(0);
        values.resize(width, Datum::Null);
        self.keys.borrow_mut().position_of(&values, &self.spec.order)
    }
}

impl HeapSize for FailingRows {
    fn heap_size(&self) -> usize {
        self.rows.heap_size()
    }
}

fn place_of((position, row): &(Key, Row)) -> Place {
    Place { key: position.clone(), ..Place::at(Key::new(row.datums().as_bytes())) }
}

impl Scan for FailingRows {
    fn scan(&self, cursor: &mut Cursor, limit: usize, visit: &mut dyn FnMut(Row)) {
        let first = self.rows.rank(|failing| cursor.has_passed(&place_of(failing)));
        let end = first.saturating_add(limit).min(self.rows.len());
        self.rows.range(first..end).for_each(|((_, row), _)| visit(row.clone()));
        cursor.next = self.rows.get(end).map(|(failing, _)| place_of(failing));
    }

    fn place(&self, row: &Row) -> Place {
        place_of(&(self.position(row), row.clone()))
    }
}
