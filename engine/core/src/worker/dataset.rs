//! One worker's share of a dataset.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use foldhash::fast::RandomState;
use smallvec::SmallVec;
use tallyflow_operators::ops::operator::{Edit, HeapSize};
use tallyflow_operators::ops::table::SharedTable;
use tallyflow_operators::state::expiry::{Cutoff, Expiry};
use tallyflow_operators::state::ledger::{Entry, Ledger};
use tallyflow_operators::state::table::{Addressing, Table, Write, Writes};
use tallyflow_operators::state::tracker::SharedTracker;
use tallyflow_operators::value::{Key, KeyBuf, Row};

use super::scans::Scans;
use super::{Keeping, TableReport};
use crate::logical::{Route, Slot};

/// The positions of the tick's edits, or of its passing rows, that have each key in one slot, before or after.
type Grouped = HashMap<Key, SmallVec<[usize; 2]>, RandomState>;

pub(super) struct DatasetShard {
    /// It stays empty if the rows only pass through.
    pub table: SharedTable,
    keeps_rows: bool,
    expiry: Expiry,
    /// The rows that are passing through in this tick. They become edits a few at a time, since a load may have millions.
    pub passing: Vec<Write>,
    /// Whether this tick has brought all that it has, so that a new view can take that in the order in which it came.
    pub is_all_new: bool,
    /// For each slot by which this tick finds its views.
    grouped: Vec<(Slot, Grouped)>,
    pub scans: Scans,
    pub tracker: SharedTracker,
    entry: Entry,
    keys: KeyBuf,
}

impl DatasetShard {
    /// A dataset with no rows. One that takes the place of an `old` one keeps its table, which running joins may read.
    pub fn new(keeping: Keeping, old: Option<DatasetShard>, ledger: &Ledger) -> Self {
        let empty =
            || Table::new(if let Keeping::By(addressing) = keeping { addressing } else { Addressing::Bag });
        let table = old.map_or_else(|| Rc::new(RefCell::new(empty())), |old| old.table);
        table.replace(empty());
        DatasetShard {
            table,
            keeps_rows: matches!(keeping, Keeping::By(_)),
            expiry: Expiry::default(),
            passing: Vec::new(),
            is_all_new: false,
            grouped: Vec::new(),
            scans: Scans::default(),
            tracker: SharedTracker::default(),
            entry: ledger.entry(),
            keys: KeyBuf::default(),
        }
    }

    /// Makes it ready to load about so many rows, which the next tick takes account of.
    pub fn prepare_for(&mut self, rows: usize) {
        self.table.borrow_mut().prepare_for(rows);
        self.expiry = Expiry::default();
    }

    /// Applies writes, and deletes some of the rows that have expired, if any can. It groups the changes by each slot of `routed`.
    pub fn apply(
        &mut self,
        writes: Writes,
        mut cutoff: Option<Cutoff>,
        routed: &[Slot],
    ) -> (Vec<Edit>, TableReport) {
        self.is_all_new = self.table.borrow().is_empty();
        if cutoff.is_none() && self.expiry.is_started() {
            self.expiry = Expiry::default();
        }
        let edits = match &mut cutoff {
            _ if !self.keeps_rows => {
                self.passing = writes.list;
                Vec::new()
            }
            Some(cutoff) => self.expiry.apply(&mut self.table.borrow_mut(), writes, cutoff),
            None => self.table.borrow_mut().apply(writes),
        };
        let bytes = self.bytes();
        self.entry.set(bytes);
        self.scans.follow(&edits);
        self.tracker.borrow_mut().follow(&*self.table.borrow(), 0, &edits);
        let mut report = TableReport {
            rows: self.table.borrow().len(),
            bytes,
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
        let edit = |at: usize| {
            if self.keeps_rows { edits[at].clone() } else { Edit::add(self.passing[at].row().clone()) }
        };
        Some(positions.into_iter().map(edit).collect())
    }

    pub fn end_tick(&mut self) {
        self.passing = Vec::new();
        self.is_all_new = false;
        self.grouped.clear();
    }

    pub fn find(&self, address: &Row) -> Option<Row> {
        self.table.borrow().find(address).cloned()
    }

    pub fn bytes(&self) -> usize {
        self.table.borrow().heap_size() + self.expiry.heap_size()
    }
}
