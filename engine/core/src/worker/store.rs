//! One worker's share of a view's rows, for reads and for filling the views built on it.
//!
//! If the view's last operator keeps its output anyway, as a Reduce does, reads use that one copy. The rows are indexed
//! only once somebody asks for a page of them, or a match.

use tallyflow_operators::ops::circuit::SharedOperator;
use tallyflow_operators::ops::operator::{Cursor, Edit, HeapSize, Keyed, Rows, Scan};
use tallyflow_operators::state::edit::{growth, growth_in_bytes};
use tallyflow_operators::state::index::{Index, IndexSpec};
use tallyflow_operators::state::row_set::RowSet;
use tallyflow_operators::state::tree::Tree;
use tallyflow_operators::value::{Key, KeyBuf, Row, SortKey};

use super::{Range, Selection};
use crate::logical::{INPUT, Slot};
use crate::physical::Dataflow;

pub(super) struct ViewRows {
    holder: RowHolder,
    /// One for each set of slots that has been selected by.
    indexes: Vec<Index>,
    order: Vec<SortKey>,
    identity: Vec<Slot>,
    len: usize,
    /// The bytes of the long rows, which all its copies have in common, and whether something else counts them.
    row_bytes: usize,
    borrows_rows: bool,
}

enum RowHolder {
    Operator(SharedOperator),
    /// Rows are distinct, because each has its identity in it.
    Unordered(RowSet),
    /// The first of the indexes.
    Index,
    /// The view is final.
    Nobody,
}

impl ViewRows {
    pub fn new(last: Option<SharedOperator>, plan: &Dataflow) -> Self {
        let holder = match last.filter(|operator| operator.borrow_mut().output().is_some()) {
            _ if plan.is_final => RowHolder::Nobody,
            Some(keeper) => RowHolder::Operator(keeper),
            None => RowHolder::Unordered(RowSet::default()),
        };
        ViewRows {
            holder,
            indexes: Vec::new(),
            order: plan.order.clone(),
            identity: plan.identity.clone(),
            len: 0,
            row_bytes: 0,
            borrows_rows: plan.borrows_rows,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn keeps_rows(&self) -> bool {
        !matches!(self.holder, RowHolder::Nobody)
    }

    /// The operator that keeps the rows, if one does.
    fn keeper(&self) -> Option<&SharedOperator> {
        if let RowHolder::Operator(operator) = &self.holder { Some(operator) } else { None }
    }

    /// How many copies of the rows it has of its own.
    fn copies(&self) -> usize {
        self.indexes.len() + usize::from(matches!(self.holder, RowHolder::Unordered(_)))
    }

    pub fn apply(&mut self, edits: &[Edit]) {
        if self.keeps_rows() {
            self.len = self.len.strict_add_signed(growth(edits));
        }
        if self.copies() > 0 {
            self.row_bytes = self.row_bytes.strict_add_signed(growth_in_bytes(edits));
        }
        for index in &mut self.indexes {
            index.apply(edits);
        }
        if let RowHolder::Unordered(rows) = &mut self.holder {
            rows.apply(edits);
        }
    }

    /// Visits a slice of the rows.
    pub fn scan(&mut self, cursor: &mut Cursor, limit: usize, visit: &mut dyn FnMut(Row)) {
        match &mut self.holder {
            RowHolder::Operator(operator) => {
                operator.borrow_mut().output().expect("it keeps its rows").scan(cursor, limit, visit);
            }
            RowHolder::Unordered(rows) => rows.scan(cursor, limit, visit),
            RowHolder::Index => self.indexes[0].scan(cursor, limit, visit),
            RowHolder::Nobody => cursor.finish(),
        }
    }

    /// The selected rows that are in a range, in order, with their positions.
    pub fn read(&mut self, Selection { slots, key }: &Selection, range: &Range) -> Vec<(Key, Row)> {
        if let Some(index) = self.indexes.iter().find(|index| index.is_keyed_by(slots)) {
            return self.within(index.rows(key), range);
        }
        if let Some(keeper) = self.keeper()
            && let Some(keyed) = keeper.borrow().keyed().filter(|keyed| keyed.is_keyed_by(slots))
        {
            return self.within(keyed.rows(key), range);
        }
        let mut rows = Vec::new();
        self.scan(&mut Cursor::default(), usize::MAX, &mut |row| rows.push(row));
        if !self.keeps_rows() || (slots.is_empty() && matches!(range, Range::All)) {
            return self.sorted(rows);
        }
        let index = self.index(slots, rows);
        let read = self.within(index.rows(key), range);
        self.indexes.push(index);
        if matches!(self.holder, RowHolder::Unordered(_)) {
            self.holder = RowHolder::Index;
        }
        read
    }

    /// An index of all the rows.
    fn index(&mut self, slots: &[SortKey], mut rows: Vec<Row>) -> Index {
        self.row_bytes = rows.iter().map(Row::heap_size).sum();
        let is_unique = self.identity.iter().all(|slot| slots.iter().any(|key| key.column == *slot));
        let order = if is_unique { Vec::new() } else { self.order.clone() };
        // A tree is the quickest to fill in order.
        let mut keys = KeyBuf::default();
        rows.sort_by_cached_key(|row| keys.position(row, &order));
        let mut index = Index::new(IndexSpec { keys: slots.to_vec(), order, site: INPUT });
        index.extend(rows);
        index
    }

    fn sorted(&self, rows: Vec<Row>) -> Vec<(Key, Row)> {
        let mut keys = KeyBuf::default();
        let mut rows: Vec<_> = rows.into_iter().map(|row| (keys.position(&row, &self.order), row)).collect();
        rows.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        rows
    }

    /// Those of one key's rows that are in a range.
    fn within(&self, rows: Rows<'_>, range: &Range) -> Vec<(Key, Row)> {
        if let Rows::Ordered(rows) = rows {
            return in_range(rows, range);
        }
        let mut unordered = Vec::new();
        rows.for_each(|row| unordered.push(row.clone()));
        in_range(&Tree::from_sorted(self.sorted(unordered)), range)
    }

    pub fn bytes(&self) -> u64 {
        let held = if let RowHolder::Unordered(rows) = &self.holder { rows.heap_size() } else { 0 };
        let counted = held + self.indexes.iter().map(Index::heap_size).sum::<usize>();
        let repeats = self.copies().saturating_sub(usize::from(!self.borrows_rows));
        (counted - repeats * self.row_bytes) as u64
    }
}

fn in_range(rows: &Tree<(Key, Row)>, range: &Range) -> Vec<(Key, Row)> {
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
