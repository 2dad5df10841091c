//! One partition's rows, and the record of those that a tick touches.

use std::cell::RefCell;
use std::vec::Drain;

use super::WindowColumn;
use super::slider::Slider;
use super::summary::Memo;
use crate::ops::operator::{Edit, Failures, HeapSize, STRIDE, Site};
use crate::state::tree::Tree;
use crate::value::fault::Fault;
use crate::value::{Datum, Datums, Key, Row, RowBuf, allowance};

/// Rows by position. A subtree's memo has the summary of its rows for each column that has asked.
pub(super) type Rows = Tree<(Key, Stored), RefCell<Vec<Memo>>>;

/// A column's value in one row, packed as a row of one value, or why it has none.
pub(super) type Cell = Result<Row, Fault>;

#[derive(Default)]
pub(super) struct Partition {
    pub rows: Rows,
    pub sliders: Vec<Slider>,
    /// That of all the values which deferred sums take.
    pub magnitude: u128,
    /// Whether its deferred expressions were evaluated for their faults in its last tick.
    pub is_hazardous: bool,
}

/// A row with the window's columns filled in.
#[derive(Clone, PartialEq)]
pub(super) struct Stored {
    pub row: Row,
    /// The columns that fail, by site.
    faults: Box<[(Site, Fault)]>,
}

/// A change to the row at one position of a partition.
pub(super) enum Change {
    Insert(Key, Row),
    /// An edit that leaves the row where it is.
    Replace(Key, Row),
    Remove(Key),
}

/// A row that the tick has changed. A list of these is in order.
pub(super) struct Touch {
    /// Its rank now, or if it has gone, that of the row after it.
    pub rank: usize,
    pub is_there: bool,
    /// What it was before the tick.
    pub old: Option<Stored>,
}

/// Finds rows by rank, in O(1) when each is near the last.
#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    rows: &'a Rows,
    first: usize,
    leaf: &'a [(Key, Stored)],
}

impl<'a> Reader<'a> {
    pub fn new(rows: &'a Rows) -> Self {
        Reader { rows, first: 0, leaf: &[] }
    }

    #[inline]
    pub fn entry(&mut self, rank: usize) -> &'a (Key, Stored) {
        if !(self.first..self.first + self.leaf.len()).contains(&rank) {
            (self.first, self.leaf) = self.rows.leaf_at(rank);
        }
        &self.leaf[rank - self.first]
    }

    #[inline]
    pub fn row(&mut self, rank: usize) -> &'a Row {
        &self.entry(rank).1.row
    }
}

impl Change {
    pub fn position(&self) -> &Key {
        let (Change::Insert(position, _) | Change::Replace(position, _) | Change::Remove(position)) = self;
        position
    }
}

impl Stored {
    pub fn faultless(row: Row) -> Stored {
        Stored { row, faults: Box::default() }
    }

    /// Whether a column has this value already, or this fault.
    pub fn has(&self, column: &WindowColumn, cell: &Cell) -> bool {
        let fault = self.faults.iter().find(|(site, _)| *site == column.site).map(|(_, fault)| fault);
        fault == cell.as_ref().err() && value_of(cell).is_identical(self.row.get(column.slot))
    }

    /// This row, with a new value or a new fault in one column.
    fn with(&self, column: &WindowColumn, cell: Cell, packer: &mut RowBuf) -> Stored {
        let row = packer.replaced(&self.row, column.slot, value_of(&cell));
        let others = self.faults.iter().filter(|(site, _)| *site != column.site).cloned();
        let own = cell.err().map(|fault| (column.site, fault));
        Stored { row, faults: others.chain(own).collect() }
    }

    /// Reports (`diff` 1) or withdraws (-1) the faults of its columns.
    #[inline]
    fn report_faults(&self, failures: &Failures, diff: i64) {
        for (site, fault) in &self.faults {
            failures.record(*site, self.row.clone(), fault.clone(), diff);
        }
    }

    /// A new form of the input row, with the cells of this one.
    fn carried_to(&self, input: &Row, columns: &[WindowColumn], packer: &mut RowBuf) -> Stored {
        if columns.is_empty() {
            return Stored { row: input.clone(), faults: self.faults.clone() };
        }
        let mut values: Datums<'_> = input.datums().collect();
        let mut cells = self.row.reader();
        for WindowColumn { slot, .. } in columns {
            values.resize(values.len().max(slot + 1), Datum::Null);
            values[*slot] = cells.get(*slot);
        }
        Stored { row: packer.pack(values), faults: self.faults.clone() }
    }
}

impl HeapSize for Stored {
    #[inline]
    fn heap_size(&self) -> usize {
        self.row.heap_size() + self.faults.heap_size()
    }
}

fn value_of(cell: &Cell) -> Datum<'_> {
    cell.as_ref().map_or(Datum::Null, |value| value.get(0))
}

impl Partition {
    /// Applies changes that come in order, so that none moves the rank of an earlier one.
    ///
    /// If the window has a `reach`, it stops after some, where the next is too far off to touch the same rows. Those are
    /// then still in the processor's cache when the columns come to them.
    pub fn apply(
        &mut self,
        changes: &mut Drain<'_, Change>,
        reach: Option<usize>,
        columns: &[WindowColumn],
        packer: &mut RowBuf,
    ) -> Vec<Touch> {
        let mut touched = Vec::<Touch>::with_capacity(if reach.is_some() {
            changes.len().min(STRIDE)
        } else {
            changes.len()
        });
        loop {
            if touched.len().is_multiple_of(STRIDE)
                && let (Some(reach), Some(last), Some(next)) =
                    (reach, touched.last(), changes.as_slice().first())
                && let Some((beyond, _)) =
                    self.rows.get(reach.saturating_mul(2).saturating_add(last.rank + 1))
                && beyond < next.position()
            {
                return touched;
            }
            if touched.len().is_multiple_of(STRIDE) && changes.len() > 1 {
                let stride = changes.as_slice().iter().take(STRIDE);
                Rows::warm_paths(stride.map(|change| (&self.rows, change.position())));
            }
            let Some(change) = changes.next() else { return touched };
            let touch = match change {
                Change::Insert(position, row) => {
                    let rank = self.rows.insert((position, Stored::faultless(row)));
                    Touch { rank, is_there: true, old: None }
                }
                Change::Replace(position, row) => {
                    let rank = self.rows.rank(|other| *other < position);
                    let old = self.rows.update_leaf(rank, |leaf, at| {
                        leaf.update(at, |(_, stored)| {
                            let new = stored.carried_to(&row, columns, packer);
                            std::mem::replace(stored, new)
                        })
                    });
                    Touch { rank, is_there: true, old: Some(old) }
                }
                Change::Remove(position) => {
                    let (rank, (_, old)) = self.rows.remove(&position).expect("a row that leaves was there");
                    Touch { rank, is_there: false, old: Some(old) }
                }
            };
            touched.push(touch);
        }
    }

    /// Writes a column's new cells, which come in order of rank, and adds their rows to those touched.
    pub fn write(
        &mut self,
        column: &WindowColumn,
        cells: Vec<(usize, Cell)>,
        touched: &mut Vec<Touch>,
        packer: &mut RowBuf,
    ) {
        // The rows that were touched before this column are `touched[..known]`, and `next` walks along them.
        let known = touched.len();
        let mut next = 0;
        let mut cells = cells.into_iter().peekable();
        while let Some(&(first, _)) = cells.peek()
            && !allowance::is_spent()
        {
            // One descent of the tree serves all the cells in a leaf.
            self.rows.update_leaf(first, |leaf, at| {
                let start = first - at;
                while let Some((rank, cell)) = cells.next_if(|(rank, _)| *rank < start + leaf.items().len()) {
                    let old = leaf.update(rank - start, |(_, stored)| {
                        std::mem::replace(stored, stored.with(column, cell, packer))
                    });
                    let place = (rank, true);
                    next += touched[next..known].iter().take_while(|touch| touch.place() < place).count();
                    // A row that has been touched already has its form from before the tick.
                    let is_touched = touched[next..known].first().is_some_and(|touch| touch.place() == place);
                    if !is_touched {
                        touched.push(Touch { rank, is_there: true, old: Some(old) });
                    }
                }
            });
        }
        if touched.len() > known {
            // The stable sort finds the two runs and only merges them.
            touched.sort_by_key(Touch::place);
        }
    }

    /// Gives out the change to each touched row, and to its errors.
    pub fn emit(&self, touched: Vec<Touch>, failures: &Failures, out: &mut Vec<Edit>) {
        let mut reader = Reader::new(&self.rows);
        out.reserve(touched.len());
        for Touch { rank, is_there, old } in touched {
            let new = if is_there { Some(&reader.entry(rank).1) } else { None };
            if let Some(old) = &old {
                old.report_faults(failures, -1);
            }
            if let Some(new) = new {
                new.report_faults(failures, 1);
            }
            let old_row = old.map(|old| old.row);
            let new_row = new.map(|new| new.row.clone());
            out.extend(Edit::between(old_row, new_row));
        }
    }
}

impl HeapSize for Partition {
    fn heap_size(&self) -> usize {
        self.rows.heap_size() + self.sliders.iter().map(Slider::heap_size).sum::<usize>()
    }
}

impl Touch {
    /// What puts touches in order. A row that has gone comes before the row that now has its rank.
    fn place(&self) -> (usize, bool) {
        (self.rank, self.is_there)
    }
}
