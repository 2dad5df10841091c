//! One copy of a view's rows on one worker: a plain set, or an index. A new one is filled in slices from another.

use std::cell::RefCell;
use std::rc::Rc;

use tallyflow_operators::ops::operator::{Edit, HeapSize, Keyed, Persist, Scan};
use tallyflow_operators::state::edit::growth_in_bytes;
use tallyflow_operators::state::index::{Index, IndexSpec};
use tallyflow_operators::state::ledger::Ledger;
use tallyflow_operators::state::row_set::RowSet;
use tallyflow_operators::state::sorter::Sorter;
use tallyflow_operators::state::valve::Valve;
use tallyflow_operators::value::SortKey;

use super::garbage::Garbage;

pub(super) struct RowCopy {
    rows: CopiedRows,
    /// On the rows that it is being filled from, until it has had them all.
    valve: Option<Valve>,
    /// Those rows wait in this, if they have an order, until they have all come.
    sorter: Option<Sorter>,
    /// One that is not is dropped once nothing needs it.
    pub is_wanted: bool,
    pub long_row_bytes: usize,
}

pub(super) type SavedCopy = Rc<RefCell<dyn Persist>>;

enum CopiedRows {
    /// Rows are distinct, because each has its identity in it.
    Plain(Rc<RefCell<RowSet>>),
    Index(Rc<RefCell<Index>>),
}

impl RowCopy {
    /// A plain set of the rows of a `source`, or of none.
    pub fn plain(source: Option<Rc<dyn Scan>>) -> RowCopy {
        let rows = CopiedRows::Plain(Rc::default());
        RowCopy { rows, valve: source.map(Valve::new), sorter: None, is_wanted: true, long_row_bytes: 0 }
    }

    /// An index of them, likewise.
    pub fn indexed(spec: IndexSpec, source: Option<Rc<dyn Scan>>) -> RowCopy {
        let is_sorted = source.is_some() && !spec.order.is_empty();
        let sorter = is_sorted.then(|| Sorter::new([&spec.keys[..], &spec.order].concat()));
        let rows = CopiedRows::Index(Rc::new(RefCell::new(Index::new(spec))));
        RowCopy { rows, sorter, ..RowCopy::plain(source) }
    }

    /// Takes in a tick's edits.
    #[inline]
    pub fn follow(&mut self, edits: &[Edit]) {
        match &self.valve {
            Some(valve) => self.take(valve.filter(edits)),
            None if self.sorter.is_some() => self.take(edits.to_vec()),
            None => self.apply(edits),
        }
    }

    /// Takes edits that have come through its valve.
    fn take(&mut self, mut edits: Vec<Edit>) {
        if let Some(sorter) = &mut self.sorter {
            edits = edits.into_iter().filter_map(|edit| sorter.sift(edit)).collect();
        }
        self.apply(&edits);
    }

    #[inline]
    fn apply(&mut self, edits: &[Edit]) {
        self.long_row_bytes = self.long_row_bytes.strict_add_signed(growth_in_bytes(edits));
        match &self.rows {
            CopiedRows::Plain(rows) => rows.borrow_mut().apply(edits),
            CopiedRows::Index(index) => index.borrow_mut().apply(edits),
        }
    }

    /// Takes about `limit` more rows, if it is not complete.
    pub fn fill(&mut self, limit: usize) {
        if let Some(valve) = &self.valve {
            let mut edits = Vec::new();
            valve.open_further(limit, &mut |row| edits.push(Edit::add(row)));
            self.valve.take_if(|valve| valve.is_open());
            self.take(edits);
        } else if let Some(sorter) = &mut self.sorter {
            let edits = sorter.release(limit);
            self.sorter.take_if(|sorter| sorter.is_open());
            self.apply(&edits);
        }
    }

    pub fn is_complete(&self) -> bool {
        self.valve.is_none() && self.sorter.is_none()
    }

    pub fn index(&self) -> Option<&RefCell<Index>> {
        if let CopiedRows::Index(index) = &self.rows { Some(index) } else { None }
    }

    pub fn is_index_by(&self, slots: &[SortKey]) -> bool {
        self.index().is_some_and(|index| index.borrow().is_keyed_by(slots))
    }

    pub fn scannable(&self) -> Rc<dyn Scan> {
        match &self.rows {
            CopiedRows::Plain(rows) => rows.clone(),
            CopiedRows::Index(index) => index.clone(),
        }
    }

    pub fn savable(&self) -> SavedCopy {
        match &self.rows {
            CopiedRows::Plain(rows) => rows.clone(),
            CopiedRows::Index(index) => index.clone(),
        }
    }

    /// Whether any valve or checkpoint has its cursor in these rows.
    pub fn is_being_scanned(&self) -> bool {
        let holders = match &self.rows {
            CopiedRows::Plain(rows) => Rc::strong_count(rows),
            CopiedRows::Index(index) => Rc::strong_count(index),
        };
        holders > 1
    }

    pub fn discard(self, garbage: &mut Garbage, ledger: &Ledger) {
        let bytes = self.bytes();
        let debris = match self.rows {
            CopiedRows::Plain(rows) => rows.borrow_mut().crumble(),
            CopiedRows::Index(index) => index.borrow_mut().crumble(),
        };
        let sorted = self.sorter.map(|mut sorter| sorter.crumble());
        garbage.add(Box::new(debris.chain(sorted.into_iter().flatten())), bytes, ledger);
    }

    /// Apart from those of its long rows.
    pub fn bytes(&self) -> usize {
        let bytes = match &self.rows {
            CopiedRows::Plain(rows) => rows.borrow().heap_size(),
            CopiedRows::Index(index) => index.borrow().heap_size(),
        };
        bytes - self.long_row_bytes + self.sorter.heap_size()
    }
}
