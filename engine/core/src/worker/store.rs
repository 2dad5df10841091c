//! One worker's share of a view's rows, for reads and for filling the views built on it.
//!
//! If the view's last operator keeps its output anyway, as a Reduce does in its arrangement, reads
//! use that one copy. The rows are put in order only once somebody asks for a page of them.

use std::collections::{BTreeMap, HashSet};

use foldhash::fast::RandomState;
use tallyflow_operators::circuit::Shared;
use tallyflow_operators::operator::{Edit, is_sparse, tree_entry_size};
use tallyflow_operators::value::{Key, KeyBuf, Row, SortKey};

use super::Range;

pub(super) struct Store {
    holder: Holder,
    order: Vec<SortKey>,
    keys: KeyBuf,
}

enum Holder {
    Operator(Shared),
    /// Rows are distinct, because each has its identity in it.
    Unordered(HashSet<Row, RandomState>),
    Ordered(BTreeMap<Key, Row>),
}

impl Store {
    pub fn new(last: Option<Shared>, order: Vec<SortKey>) -> Self {
        let keeper = last.filter(|operator| operator.borrow_mut().output().is_some());
        let holder = keeper.map_or_else(|| Holder::Unordered(HashSet::default()), Holder::Operator);
        Store { holder, order, keys: KeyBuf::default() }
    }

    pub fn apply(&mut self, edits: &[Edit]) {
        let sides = edits.iter().flat_map(Edit::sides);
        match &mut self.holder {
            Holder::Operator(_) => {}
            Holder::Unordered(rows) => {
                sides.for_each(|(row, diff)| {
                    _ = if diff > 0 { rows.insert(row.clone()) } else { rows.remove(row) }
                });
                if is_sparse(rows.len(), rows.capacity()) {
                    rows.shrink_to_fit();
                }
            }
            Holder::Ordered(rows) => sides.for_each(|(row, diff)| {
                let position = self.keys.position(row, &self.order);
                _ = if diff > 0 { rows.insert(position, row.clone()) } else { rows.remove(&position) };
            }),
        }
    }

    /// Every row, in no particular order.
    pub fn rows(&self) -> Vec<Row> {
        match &self.holder {
            Holder::Operator(operator) => {
                let mut rows = Vec::new();
                operator
                    .borrow_mut()
                    .output()
                    .into_iter()
                    .for_each(|output| output.scan(&mut |row| rows.push(row)));
                rows
            }
            Holder::Unordered(rows) => rows.iter().cloned().collect(),
            Holder::Ordered(rows) => rows.values().cloned().collect(),
        }
    }

    /// The rows in a range, in order, with their positions.
    pub fn read(&mut self, range: &Range) -> Vec<(Key, Row)> {
        let Holder::Ordered(rows) = &self.holder else {
            let mut rows: Vec<_> =
                self.rows().into_iter().map(|row| (self.keys.position(&row, &self.order), row)).collect();
            rows.sort_unstable_by(|left, right| left.0.cmp(&right.0));
            if matches!(range, Range::All) {
                return rows;
            }
            self.holder = Holder::Ordered(rows.into_iter().collect());
            return self.read(range);
        };
        let owned = |(position, row): (&Key, &Row)| (position.clone(), row.clone());
        match range {
            Range::All => rows.iter().map(owned).collect(),
            Range::From(start, count) => rows.range::<Key, _>(start..).take(*count).map(owned).collect(),
            Range::Before(end, count) => {
                let mut last: Vec<_> = rows.range::<Key, _>(..end).rev().take(*count).map(owned).collect();
                last.reverse();
                last
            }
        }
    }

    pub fn bytes(&self) -> u64 {
        match &self.holder {
            Holder::Operator(_) => 0,
            Holder::Unordered(rows) => {
                (rows.capacity() * size_of::<Row>() + rows.iter().map(Row::heap_size).sum::<usize>()) as u64
            }
            Holder::Ordered(rows) => rows.iter().map(tree_entry_size).sum(),
        }
    }
}
