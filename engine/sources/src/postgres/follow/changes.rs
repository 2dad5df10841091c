//! Changes to followed tables, as changes to datasets.

use std::collections::BTreeMap;
use std::sync::Arc;

use tallyflow::source::Feed;
use tallyflow::{Budget, Code, Reservation, Transaction, Value};

use super::pgoutput::{Cell, Change, Tuple};
use crate::postgres::catalog::Column;
use crate::postgres::error::{Error, Result};
use crate::typed::Entries;

/// How one table's tuples become a dataset's rows.
#[derive(Default)]
pub(super) struct Layout {
    pub dataset: String,
    pub key: Vec<String>,
    pub takes_inserts_only: bool,
    pub columns: Vec<Column>,
    /// The index of each of those columns in a tuple.
    pub cells: Vec<usize>,
}

/// A value for each column of a layout, or `None` for a large one that is as it was.
type Row = Vec<Option<Value>>;

/// A change to one dataset's rows.
enum Edit {
    Insert(Row),
    /// The new row of an update that keeps its key.
    Update(Row),
    /// The old row and the new, of an update in a bag or one that changes the key.
    Replace(Row, Row),
    Delete(Row),
    Clear,
}

/// Edits in the order of the server's log, each with the layout of its dataset.
#[derive(Default)]
pub(super) struct Changes {
    edits: Vec<(Arc<Layout>, Edit)>,
    /// Their memory, in a part for each list that has been appended.
    reservations: Vec<Reservation>,
}

/// A change that its dataset does not take.
pub(super) struct Refusal {
    pub dataset: String,
    pub cause: String,
}

impl Layout {
    fn row(&self, tuple: &Tuple<'_>) -> Result<Row> {
        let value = |(cell, column): (&usize, &Column)| match tuple.get(*cell) {
            Some(Cell::Sent(text)) => Ok(Some(column.format.read(*text))),
            Some(Cell::Unchanged) => Ok(None),
            None => Err(Error::garbled()),
        };
        self.cells.iter().zip(&self.columns).map(value).collect()
    }

    fn key_of(&self, row: &Row) -> Vec<Value> {
        let value = |name: &String| {
            let index = self.columns.iter().position(|column| column.name == *name)?;
            row[index].clone()
        };
        self.key.iter().map(|name| value(name).unwrap_or_default()).collect()
    }

    /// Pairs each value that was sent with its column's name.
    fn named<'a>(&'a self, row: &'a Row) -> impl Iterator<Item = (&'a String, &'a Value)> + Clone {
        self.columns.iter().zip(row).filter_map(|(column, value)| Some((&column.name, value.as_ref()?)))
    }

    fn delete(&self, transaction: Transaction, old: &Row) -> Transaction {
        let identity = self.named(old).filter(|(name, _)| self.key.is_empty() || self.key.contains(name));
        transaction.delete(&self.dataset, Entries(identity))
    }

    fn apply(&self, transaction: Transaction, edit: &Edit) -> Transaction {
        let dataset = &self.dataset;
        match edit {
            // A bag that is given no old row refuses the update, as it should.
            Edit::Update(new) if new.contains(&None) || self.key.is_empty() => {
                transaction.update(dataset, Entries(self.named(new)))
            }
            Edit::Insert(new) | Edit::Update(new) => transaction.insert(dataset, Entries(self.named(new))),
            Edit::Replace(old, new) => {
                self.delete(transaction, old).insert(dataset, Entries(self.named(new)))
            }
            Edit::Delete(old) => self.delete(transaction, old),
            Edit::Clear => transaction.clear(dataset),
        }
    }

    /// Says why the dataset would refuse an edit, if it would.
    fn check(&self, edit: &Edit, feed: &Feed<'_>) -> Result<Option<String>> {
        match feed.check(self.apply(Transaction::new(), edit)) {
            Ok(()) => Ok(None),
            Err(error) if is_engine_failure(&error) => Err(error.into()),
            Err(error) => Ok(Some(crate::typed::cause(&error))),
        }
    }

    /// Fills in a row's unchanged values, from those that are known by their columns' names.
    fn fill(&self, row: &mut Row, known: impl Fn(&str) -> Option<Value>) {
        for (value, column) in row.iter_mut().zip(&self.columns).filter(|(value, _)| value.is_none()) {
            *value = known(&column.name);
        }
    }
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.edits.is_empty()
    }

    pub fn append(&mut self, mut later: Changes) {
        self.edits.append(&mut later.edits);
        self.reservations.append(&mut later.reservations);
    }

    pub fn remove(&mut self, dataset: &str) {
        self.edits.retain(|(layout, _)| layout.dataset != dataset);
    }

    pub fn clear(&mut self, dataset: &str) {
        self.edits.push((Arc::new(Layout { dataset: dataset.into(), ..Layout::default() }), Edit::Clear));
    }

    pub fn push(&mut self, layout: &Arc<Layout>, change: &Change<'_>, budget: &Budget) -> Result<()> {
        let bytes = 2 * size_of::<(Arc<Layout>, Edit)>() + row_bytes(change);
        match self.reservations.last_mut() {
            Some(reservation) => reservation.grow(bytes)?,
            None => self.reservations.push(budget.reserve(bytes)?),
        }
        let edit = match change {
            Change::Insert(new) => Edit::Insert(layout.row(new)?),
            Change::Delete(old) => Edit::Delete(layout.row(old)?),
            Change::Update(None, new) => Edit::Update(layout.row(new)?),
            Change::Update(Some(old), new) => {
                let old = layout.row(old)?;
                let mut new = layout.row(new)?;
                // A large value is never null, so a null in the old row only means that it was not sent either.
                for (value, old) in new.iter_mut().zip(&old) {
                    if value.is_none() && *old != Some(Value::Null) {
                        value.clone_from(old);
                    }
                }
                let keeps_key = !layout.key.is_empty() && layout.key_of(&old) == layout.key_of(&new);
                if keeps_key { Edit::Update(new) } else { Edit::Replace(old, new) }
            }
        };
        self.edits.push((Arc::clone(layout), edit));
        Ok(())
    }

    /// Fills in the unsent large values of each row whose key changes, from an earlier change or from the
    /// dataset.
    pub fn complete(&mut self, feed: &Feed<'_>) -> Result<()> {
        if !self.edits.iter().any(|(_, edit)| matches!(edit, Edit::Replace(_, new) if new.contains(&None))) {
            return Ok(());
        }
        // The values that these changes have so far given each row, by its dataset and key.
        let mut written = BTreeMap::<(&str, Vec<Value>), BTreeMap<String, Value>>::new();
        for (layout, edit) in &mut self.edits {
            let dataset = &*layout.dataset;
            let (old_key, is_moved, new) = match edit {
                Edit::Insert(new) | Edit::Update(new) => (layout.key_of(new), false, new),
                Edit::Replace(old, new) => (layout.key_of(old), true, new),
                Edit::Delete(_) | Edit::Clear => continue,
            };
            if let Some(earlier) = written.remove(&(dataset, old_key.clone())) {
                layout.fill(new, |name| earlier.get(name).cloned());
            }
            if is_moved
                && new.contains(&None)
                && !layout.key.is_empty()
                && !old_key.contains(&Value::Null)
                && let Some(stored) = feed.row(dataset, Entries(layout.key.iter().zip(&old_key)))?
            {
                layout.fill(new, |name| stored.get(name));
            }
            let values = layout.named(new).map(|(name, value)| (name.clone(), value.clone()));
            written.insert((dataset, layout.key_of(new)), values.collect());
        }
        Ok(())
    }

    pub fn add_to(&self, mut transaction: Transaction) -> tallyflow::Result<Transaction> {
        for (layout, edit) in &self.edits {
            transaction = layout.apply(transaction, edit);
        }
        transaction.require_within_budget()?;
        Ok(transaction)
    }

    /// Takes out the changes that their datasets would refuse. A dataset is left with the rows that it can take.
    pub fn remove_refused(&mut self, feed: &Feed<'_>) -> Result<Vec<Refusal>> {
        let mut refusals = Vec::new();
        for (layout, edit) in std::mem::take(&mut self.edits) {
            let Some(cause) = layout.check(&edit, feed)? else {
                self.edits.push((layout, edit));
                continue;
            };
            refusals.push(Refusal { dataset: layout.dataset.clone(), cause });
            // The old row has gone even if the new one is bad, and the new one has come even if the old one was.
            let parts = match edit {
                _ if layout.takes_inserts_only => Vec::new(),
                Edit::Replace(old, new) => vec![Edit::Delete(old), Edit::Insert(new)],
                Edit::Update(new) if !layout.key.is_empty() => vec![Edit::Delete(new)],
                _ => Vec::new(),
            };
            for part in parts {
                if layout.check(&part, feed)?.is_none() {
                    self.edits.push((Arc::clone(&layout), part));
                }
            }
        }
        Ok(refusals)
    }
}

/// About what a change's rows take once they are read.
fn row_bytes(change: &Change<'_>) -> usize {
    let cell_bytes = |cell: &Cell<'_>| match cell {
        Cell::Sent(Some(text)) => size_of::<Option<Value>>() + text.len(),
        _ => size_of::<Option<Value>>(),
    };
    let bytes = |tuple: &Tuple<'_>| tuple.iter().map(cell_bytes).sum::<usize>();
    match change {
        Change::Insert(row) | Change::Delete(row) | Change::Update(None, row) => bytes(row),
        Change::Update(Some(old), new) => bytes(old) + bytes(new),
    }
}

/// Whether a refusal is for the engine's own sake, and no change is at fault.
pub(super) fn is_engine_failure(error: &tallyflow::Error) -> bool {
    matches!(error.code(), Code::Storage | Code::Stopped | Code::MemoryLimit)
}
