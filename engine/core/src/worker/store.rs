//! One worker's share of a view's rows, for reads and for filling the views built on it.
//!
//! If the view's last operator keeps its output anyway, as a Reduce does in its arrangement, reads
//! use that one copy. The rows are indexed only once somebody asks for a page of them, or a match.

use std::collections::HashSet;

use foldhash::fast::RandomState;
use tallyflow_operators::ops::circuit::SharedOperator;
use tallyflow_operators::ops::operator::{Edit, Keyed, is_sparse};
use tallyflow_operators::state::index::{Index, IndexSpec};
use tallyflow_operators::state::tree::Tree;
use tallyflow_operators::value::{Key, KeyBuf, Row, SortKey};

use super::{Range, Selection};
use crate::logical::INPUT;
use crate::physical::Dataflow;

pub(super) struct ViewRows {
    holder: RowHolder,
    /// One for each set of slots that has been selected by.
    indexes: Vec<Index>,
    order: Vec<SortKey>,
}

enum RowHolder {
    Operator(SharedOperator),
    /// Rows are distinct, because each has its identity in it.
    Unordered(HashSet<Row, RandomState>),
    /// Any of the indexes.
    Index,
    /// The view is final.
    Nobody,
}

impl ViewRows {
    pub fn new(last: Option<SharedOperator>, plan: &Dataflow) -> Self {
        let holder = match last.filter(|operator| operator.borrow_mut().output().is_some()) {
            _ if plan.is_final => RowHolder::Nobody,
            Some(keeper) => RowHolder::Operator(keeper),
            None => RowHolder::Unordered(HashSet::default()),
        };
        ViewRows { holder, indexes: Vec::new(), order: plan.order.clone() }
    }

    pub fn keeps_rows(&self) -> bool {
        !matches!(self.holder, RowHolder::Nobody)
    }

    /// The operator that keeps the rows, if one does.
    fn keeper(&self) -> Option<&SharedOperator> {
        if let RowHolder::Operator(operator) = &self.holder { Some(operator) } else { None }
    }

    pub fn apply(&mut self, edits: &[Edit]) {
        let sides = || edits.iter().flat_map(Edit::sides);
        for index in &mut self.indexes {
            for (row, diff) in sides() {
                index.update(row, diff);
            }
        }
        if let RowHolder::Unordered(rows) = &mut self.holder {
            for (row, diff) in sides() {
                if diff > 0 {
                    rows.insert(row.clone());
                } else {
                    rows.remove(row);
                }
            }
            if is_sparse(rows.len(), rows.capacity()) {
                rows.shrink_to_fit();
            }
        }
    }

    /// Every row, in no particular order.
    pub fn rows(&self) -> Vec<Row> {
        match &self.holder {
            RowHolder::Operator(operator) => {
                let mut rows = Vec::new();
                if let Some(output) = operator.borrow_mut().output() {
                    output.scan(&mut |row| rows.push(row));
                }
                rows
            }
            RowHolder::Unordered(rows) => rows.iter().cloned().collect(),
            RowHolder::Index => self.indexes[0].iter().cloned().collect(),
            RowHolder::Nobody => Vec::new(),
        }
    }

    /// The selected rows that are in a range, in order, with their positions.
    pub fn read(&mut self, Selection { slots, key }: &Selection, range: &Range) -> Vec<(Key, Row)> {
        if let Some(index) = self.indexes.iter().find(|index| index.is_keyed_by(slots)) {
            return index.group(key).map_or_else(Vec::new, |rows| within(rows, range));
        }
        if let Some(rows) = self.keeper().and_then(|keeper| {
            let keeper = keeper.borrow();
            let keyed = keeper.keyed().filter(|keyed| keyed.is_keyed_by(slots))?;
            Some(keyed.rows(key).backwards().cloned().collect())
        }) {
            return within(&Tree::from_sorted(self.sorted(rows)), range);
        }
        let rows = self.sorted(self.rows());
        if !self.keeps_rows() || (slots.is_empty() && matches!(range, Range::All)) {
            return rows;
        }
        let mut index = Index::new(IndexSpec { keys: slots.clone(), order: self.order.clone(), site: INPUT });
        for (_, row) in &rows {
            index.update(row, 1);
        }
        let read = index.group(key).map_or_else(Vec::new, |rows| within(rows, range));
        self.indexes.push(index);
        if matches!(self.holder, RowHolder::Unordered(_)) {
            self.holder = RowHolder::Index;
        }
        read
    }

    fn sorted(&self, rows: Vec<Row>) -> Vec<(Key, Row)> {
        let mut keys = KeyBuf::default();
        let mut rows: Vec<_> = rows.into_iter().map(|row| (keys.position(&row, &self.order), row)).collect();
        rows.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        rows
    }

    pub fn bytes(&self) -> u64 {
        let held = match &self.holder {
            RowHolder::Unordered(rows) => {
                rows.capacity() * size_of::<Row>() + rows.iter().map(Row::heap_size).sum::<usize>()
            }
            RowHolder::Operator(_) | RowHolder::Index | RowHolder::Nobody => 0,
        };
        (held + self.indexes.iter().map(Index::bytes).sum::<usize>()) as u64
    }
}

fn within(rows: &Tree<(Key, Row)>, range: &Range) -> Vec<(Key, Row)> {
    let ranks = match range {
        Range::All => 0..rows.len(),
        Range::From(start, count) => {
            let first = rows.rank(|position| position < start);
            first..first.saturating_add(*count).min(rows.len())
        }
        Range::Before(end, count) => {
            let end = rows.rank(|position| position < end);
            end.saturating_sub(*count)..end
        }
    };
    rows.range(ranks).cloned().collect()
}
