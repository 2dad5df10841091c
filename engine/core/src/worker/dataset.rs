//! One worker's share of a dataset.

use std::collections::HashMap;

use foldhash::fast::RandomState;
use smallvec::SmallVec;
use tallyflow_operators::ops::operator::{Edit, Scan};
use tallyflow_operators::state::expiry::{Cutoff, Expiry};
use tallyflow_operators::state::table::{Table, Write, Writes};
use tallyflow_operators::value::{Key, KeyBuf, Row};

use super::{Keeping, TableReport};
use crate::logical::{Route, Slot};

/// The positions of the tick's edits, or of its passing rows, that have each key in one slot, before or after.
type Grouped = HashMap<Key, SmallVec<[usize; 2]>, RandomState>;

pub(super) struct DatasetShard {
    /// `None` if its rows only pass through.
    table: Option<Table>,
    expiry: Expiry,
    /// The rows that are passing through in this tick. They become edits a few at a time, since a load may have millions.
    pub passing: Vec<Write>,
    /// Whether this tick has brought all that it has, so that a new view can take that in the order in which it came.
    pub is_all_new: bool,
    /// For each slot by which this tick finds its views.
    grouped: Vec<(Slot, Grouped)>,
    keys: KeyBuf,
}

impl DatasetShard {
    pub fn new(keeping: Keeping) -> Self {
        DatasetShard {
            table: if let Keeping::By(addressing) = keeping { Some(Table::new(addressing)) } else { None },
            expiry: Expiry::default(),
            passing: Vec::new(),
            is_all_new: false,
            grouped: Vec::new(),
            keys: KeyBuf::default(),
        }
    }

    /// Applies writes, and deletes some of the rows that have expired, if any can. It groups the changes by each slot of `routed`.
    pub fn apply(
        &mut self,
        writes: Writes,
        mut cutoff: Option<Cutoff>,
        routed: &[Slot],
    ) -> (Vec<Edit>, TableReport) {
        self.is_all_new = self.table.as_ref().is_none_or(Table::is_empty);
        let edits = match (&mut self.table, &mut cutoff) {
            (Some(table), Some(cutoff)) => self.expiry.apply(table, writes, cutoff),
            (Some(table), None) => table.apply(writes),
            (None, _) => {
                self.passing = writes.list;
                Vec::new()
            }
        };
        let mut report = TableReport {
            rows: self.table.as_ref().map_or(0, Table::len),
            greatest: cutoff.map_or(i64::MIN, |cutoff| cutoff.greatest),
            earliest: self.expiry.earliest().unwrap_or(i64::MAX),
            touched: Vec::new(),
        };
        for &slot in routed {
            let grouped = self.group_by(slot, &edits);
            report.touched.extend(grouped.keys().map(|key| (slot, key.clone())));
            self.grouped.push((slot, grouped));
        }
        (edits, report)
    }

    fn group_by(&mut self, slot: Slot, edits: &[Edit]) -> Grouped {
        let edited =
            edits.iter().enumerate().flat_map(|(at, edit)| edit.sides().map(move |(row, _)| (at, row)));
        let mut grouped = Grouped::default();
        for (at, row) in edited.chain(self.passing.iter().map(Write::row).enumerate()) {
            grouped.entry(Key::new(self.keys.encode([row.get(slot)]))).or_default().push(at);
        }
        grouped
    }

    /// Those of the tick's `edits` that are on a route, if the tick has grouped them by its slot.
    pub fn routed(&self, route: &Route, edits: &[Edit]) -> Option<Vec<Edit>> {
        let (_, grouped) = self.grouped.iter().find(|(slot, _)| *slot == route.slot)?;
        let mut positions =
            Vec::from_iter(route.keys.iter().filter_map(|key| grouped.get(key)).flatten().copied());
        positions.sort_unstable();
        positions.dedup();
        let edit = |at: usize| match self.table {
            Some(_) => edits[at].clone(),
            None => Edit::add(self.passing[at].row().clone()),
        };
        Some(positions.into_iter().map(edit).collect())
    }

    /// Every row, as whatever `make` makes of it.
    pub fn rows<T>(&mut self, make: impl Fn(Row) -> T) -> Vec<T> {
        let Some(table) = &mut self.table else { return Vec::new() };
        let mut rows = Vec::with_capacity(table.len());
        table.scan(&mut |row| rows.push(make(row)));
        rows
    }

    pub fn end_tick(&mut self) {
        self.passing = Vec::new();
        self.is_all_new = false;
        self.grouped.clear();
    }

    pub fn find(&self, address: &Row) -> Option<Row> {
        self.table.as_ref()?.find(address).cloned()
    }

    pub fn bytes(&self) -> usize {
        self.table.as_ref().map_or(0, Table::bytes) + self.expiry.bytes()
    }
}
