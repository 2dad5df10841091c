//! Deletes the rows of a table as they fall behind the greatest time that it has seen.
//!
//! State: every row that has a time, in order of that.
//! Cost: O(log rows) for a change. One call deletes at most a batch of rows, so that however many
//! expire at once, the edits take bounded memory.

use std::collections::HashMap;

use foldhash::fast::RandomState;
use serde::{Deserialize, Serialize};

use crate::state::edit::Edit;
use crate::state::memory::HeapSize;
use crate::state::scan::{Cursor, Scan};
use crate::state::table::{Table, Write, Writes};
use crate::state::tree::{Item, Tree};
use crate::value::Row;

const BATCH: usize = 16_384;

/// Which rows have expired. Times are in microseconds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cutoff {
    /// The position of a row's time.
    pub column: usize,
    /// How far behind the greatest time a row may be.
    pub after: i64,
    /// The greatest time so far, which the writes may raise.
    pub greatest: i64,
    /// The latest time that they may raise it to. A row with a later one is kept, but not believed.
    pub credible: i64,
    /// Whether a row that is written stays until the next call, however old it is, so that views see it.
    pub spares_new_rows: bool,
}

/// One worker's rows of one table, by time.
#[derive(Default)]
pub struct Expiry {
    rows: Tree<Timed>,
    /// The position of their time, once it has any.
    column: Option<usize>,
}

/// A row and its time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Timed(i64, Row);

impl Item for Timed {
    type Key = Timed;

    fn key(&self) -> &Timed {
        self
    }
}

impl HeapSize for Timed {
    /// The table has the same row, and counts it.
    fn heap_size(&self) -> usize {
        0
    }
}

impl Expiry {
    /// Applies writes to the table, deletes a batch of its expired rows, and returns the net effect.
    pub fn apply(&mut self, table: &mut Table, writes: Writes, cutoff: &mut Cutoff) -> Vec<Edit> {
        let Cutoff { column, after, ref mut greatest, credible, spares_new_rows } = *cutoff;
        if self.column != Some(column) {
            self.start(table, column);
        }
        let mut edits = table.apply_seeing(writes, |row| {
            if let Some(time) = row.time(column).filter(|time| *time <= credible) {
                *greatest = time.max(*greatest);
            }
        });
        self.follow(&edits, column);

        let mut before = greatest.saturating_sub(after);
        if spares_new_rows {
            before = edits.iter().filter_map(|edit| edit.new.as_ref()?.time(column)).fold(before, i64::min);
        }
        let expired = self.rows.iter().take_while(|Timed(time, _)| *time < before).take(BATCH);
        let deletes = Vec::from_iter(expired.map(|Timed(_, row)| Write::Delete(row.clone())));
        let removals = table.apply(deletes);
        self.follow(&removals, column);

        // A row that came too late has an edit already, and an identity may have only one.
        let is_late = |row: &Row| row.time(column).is_some_and(|time| time < before);
        let mut late = HashMap::<Row, usize, RandomState>::default();
        for (at, edit) in edits.iter().enumerate() {
            if let Some(row) = &edit.new
                && is_late(row)
            {
                late.insert(row.clone(), at);
            }
        }
        for removal in removals {
            match removal.old.as_ref().and_then(|row| late.get(row)) {
                Some(at) => edits[*at].new = None,
                None => edits.push(removal),
            }
        }
        edits.retain(|edit| edit.old != edit.new);
        edits
    }

    /// Takes up the rows that a table had before they expired by this column.
    fn start(&mut self, table: &Table, column: usize) {
        let mut rows = Vec::new();
        table.scan(&mut Cursor::default(), usize::MAX, &mut |row| {
            rows.extend(row.time(column).map(|time| Timed(time, row)))
        });
        rows.sort_unstable();
        *self = Expiry { rows: Tree::from_sorted(rows), column: Some(column) };
    }

    /// Whether it has been following a table.
    pub fn is_started(&self) -> bool {
        self.column.is_some()
    }

    fn follow(&mut self, edits: &[Edit], column: usize) {
        for (row, diff) in edits.iter().flat_map(Edit::sides) {
            let Some(time) = row.time(column) else { continue };
            let entry = Timed(time, row.clone());
            if diff > 0 {
                self.rows.insert(entry);
            } else {
                self.rows.remove(&entry);
            }
        }
    }

    /// The earliest time that a row has.
    pub fn earliest(&self) -> Option<i64> {
        self.rows.get(0).map(|Timed(time, _)| *time)
    }
}

impl HeapSize for Expiry {
    fn heap_size(&self) -> usize {
        self.rows.heap_size()
    }
}
