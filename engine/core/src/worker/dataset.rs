//! One worker's share of a dataset.

use tallyflow_operators::ops::operator::{Edit, Scan};
use tallyflow_operators::state::expiry::{Cutoff, Expiry};
use tallyflow_operators::state::table::{Table, Write, Writes};
use tallyflow_operators::value::Row;

use super::{Keeping, TableReport};

pub(super) struct Dataset {
    /// `None` if its rows only pass through.
    table: Option<Table>,
    expiry: Expiry,
    /// The rows that are passing through in this tick. They become edits a few at a time, since a load may have millions.
    pub passing: Vec<Write>,
    /// Whether this tick has brought all that it has, so that a new view can take that in the order in which it came.
    pub is_all_new: bool,
}

impl Dataset {
    pub fn new(keeping: Keeping) -> Self {
        let table = if let Keeping::By(addressing) = keeping { Some(Table::new(addressing)) } else { None };
        Dataset { table, expiry: Expiry::default(), passing: Vec::new(), is_all_new: false }
    }

    /// Applies writes, and deletes some of the rows that have expired, if any can.
    pub fn apply(&mut self, writes: Writes, mut cutoff: Option<Cutoff>) -> (Vec<Edit>, TableReport) {
        self.is_all_new = self.table.as_ref().is_none_or(Table::is_empty);
        let edits = match (&mut self.table, &mut cutoff) {
            (Some(table), Some(cutoff)) => self.expiry.apply(table, writes, cutoff),
            (Some(table), None) => table.apply(writes),
            (None, _) => {
                self.passing = writes.list;
                Vec::new()
            }
        };
        let report = TableReport {
            rows: self.table.as_ref().map_or(0, Table::len),
            greatest: cutoff.map_or(i64::MIN, |cutoff| cutoff.greatest),
            earliest: self.expiry.earliest().unwrap_or(i64::MAX),
        };
        (edits, report)
    }

    /// Every row, as whatever `make` makes of it.
    pub fn rows<T>(&mut self, make: impl Fn(Row) -> T) -> Vec<T> {
        let mut rows = Vec::with_capacity(self.table.as_ref().map_or(0, Table::len));
        self.table.iter_mut().for_each(|table| table.scan(&mut |row| rows.push(make(row))));
        rows
    }

    pub fn end_tick(&mut self) {
        (self.passing, self.is_all_new) = (Vec::new(), false);
    }

    pub fn find(&self, address: &Row) -> Option<Row> {
        self.table.as_ref()?.find(address).cloned()
    }

    pub fn bytes(&self) -> usize {
        self.table.as_ref().map_or(0, Table::bytes) + self.expiry.bytes()
    }
}
