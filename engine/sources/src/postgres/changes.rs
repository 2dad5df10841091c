//! The changes of one of the server's transactions, as changes to datasets.

use std::collections::BTreeMap;
use std::sync::Arc;

use tallyflow::source::{Feed, Request};
use tallyflow::{Code, Transaction, Value};

use super::catalog::{self, Column};
use super::error::{Error, Result};
use super::pgoutput::Tuple;
use crate::typed::Entries;

/// A dataset, and the table that it follows.
#[derive(Clone)]
pub(super) struct Mirror {
    pub dataset: String,
    pub oid: u32,
    /// Those that replication sends.
    pub columns: Vec<Column>,
    pub key: Vec<String>,
}

/// `None` for a value that is as it was.
type Row = Vec<Option<Value>>;

enum Edit {
    Insert(Row),
    /// The old row is there if its key may have changed, and always in a bag.
    Update(Option<Row>, Row),
    Delete(Row),
    Clear,
}

/// Each with its table as that was at the time.
#[derive(Default)]
pub(super) struct Changes(Vec<(Arc<Mirror>, Edit)>);

impl Mirror {
    /// Goes over to the columns that the server now sends.
    pub fn adopt(&mut self, sent: &[(String, (u32, i32))]) {
        let base = |declared| {
            self.columns.iter().find(|known| known.declared == declared).map_or(declared, |known| known.base)
        };
        self.columns = sent
            .iter()
            .map(|(name, declared)| Column::new(name.clone(), *declared, base(*declared)))
            .collect();
    }

    fn row(&self, tuple: &Tuple<'_>) -> Result<Row> {
        if tuple.cells.len() != self.columns.len() {
            return Err(Error::garbled());
        }
        let cells = tuple.cells.iter().zip(&self.columns);
        let is_sent = |cell: &Option<&str>| cell.is_some() || !tuple.is_key;
        Ok(cells
            .map(|(cell, column)| cell.filter(is_sent).map(|cell| catalog::value(cell, column.ty)))
            .collect())
    }

    fn key_of(&self, row: &Row) -> Vec<Value> {
        let value = |name: &String| row[self.columns.iter().position(|column| column.name == *name)?].clone();
        self.key.iter().map(|name| value(name).unwrap_or_default()).collect()
    }

    fn named<'a>(&'a self, row: &'a Row) -> impl serde::Serialize {
        Entries(
            self.columns.iter().zip(row).filter_map(|(column, value)| Some((&column.name, value.as_ref()?))),
        )
    }

    fn delete(&self, transaction: Transaction, old: &Row) -> Transaction {
        let names = self.columns.iter().map(|column| &column.name);
        let identity = names.zip(old).filter(|(name, _)| self.key.is_empty() || self.key.contains(name));
        transaction.delete(&self.dataset, Entries(identity))
    }

    fn apply(&self, transaction: Transaction, edit: &Edit) -> Transaction {
        match edit {
            Edit::Insert(new) => transaction.insert(&self.dataset, self.named(new)),
            Edit::Update(Some(old), new) => {
                self.delete(transaction, old).insert(&self.dataset, self.named(new))
            }
            Edit::Update(None, new) if new.contains(&None) => {
                transaction.update(&self.dataset, self.named(new))
            }
            Edit::Update(None, new) => transaction.insert(&self.dataset, self.named(new)),
            Edit::Delete(old) => self.delete(transaction, old),
            Edit::Clear => transaction.clear(&self.dataset),
        }
    }
}

fn fill(row: &mut Row, from: &Row) {
    row.iter_mut()
        .zip(from)
        .filter(|(value, _)| value.is_none())
        .for_each(|(value, known)| value.clone_from(known));
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn clear(&mut self, mirror: &Arc<Mirror>) {
        self.0.push((Arc::clone(mirror), Edit::Clear));
    }

    pub fn push(
        &mut self,
        mirror: &Arc<Mirror>,
        is_insert: bool,
        old: Option<&Tuple<'_>>,
        new: Option<&Tuple<'_>>,
    ) -> Result<()> {
        let [old, new] = [old, new].map(|tuple| tuple.map(|tuple| mirror.row(tuple)).transpose());
        let edit = match (old?, new?) {
            (None, Some(new)) if is_insert => Edit::Insert(new),
            (Some(old), Some(mut new)) => {
                fill(&mut new, &old);
                let has_moved = mirror.key.is_empty() || mirror.key_of(&old) != mirror.key_of(&new);
                Edit::Update(has_moved.then_some(old), new)
            }
            // A bag that is given no old row cannot take the update, and says so.
            (None, Some(new)) if mirror.key.is_empty() => Edit::Update(None, vec![None; new.len()]),
            (None, Some(new)) => Edit::Update(None, new),
            (Some(old), None) => Edit::Delete(old),
            (None, None) => return Err(Error::garbled()),
        };
        self.0.push((Arc::clone(mirror), edit));
        Ok(())
    }

    /// A row whose key changes must bring its large values along, from this transaction or from the dataset.
    fn complete(&mut self, feed: &Feed<'_>) -> Result<()> {
        if !self.0.iter().any(|(_, edit)| matches!(edit, Edit::Update(Some(_), new) if new.contains(&None))) {
            return Ok(());
        }
        let mut written = BTreeMap::<(&str, Vec<Value>), Row>::new();
        for (mirror, edit) in &mut self.0 {
            let (old, new) = match edit {
                Edit::Insert(new) | Edit::Update(None, new) => (None, new),
                Edit::Update(Some(old), new) => (Some(mirror.key_of(old)), new),
                Edit::Delete(_) | Edit::Clear => continue,
            };
            let key = mirror.key_of(new);
            written
                .remove(&(&*mirror.dataset, old.clone().unwrap_or_else(|| key.clone())))
                .iter()
                .for_each(|earlier| fill(new, earlier));
            if let Some(old) = old.filter(|_| new.contains(&None))
                && let Some(stored) = feed.row(&mirror.dataset, Entries(mirror.key.iter().zip(&old)))?
            {
                fill(new, &mirror.columns.iter().map(|column| stored.get(&column.name)).collect());
            }
            written.insert((&*mirror.dataset, key), new.clone());
        }
        Ok(())
    }

    /// Commits them as one version, after the transaction that `start` gives. `place` names them in a message.
    pub fn commit(
        mut self,
        start: impl Fn() -> Transaction,
        place: &str,
        request: &Request,
        feed: &Feed<'_>,
    ) -> Result<()> {
        self.complete(feed)?;
        let all =
            |changes: &Changes| changes.0.iter().fold(start(), |all, (mirror, edit)| mirror.apply(all, edit));
        match feed.commit(all(&self)) {
            Err(error) if !matches!(error.code(), Code::Storage | Code::Stopped) => {}
            outcome => return Ok(outcome.map(drop)?),
        }
        let mut good = Changes::default();
        for (mirror, edit) in self.0 {
            match feed.check(mirror.apply(Transaction::new(), &edit)) {
                Ok(()) => good.0.push((mirror, edit)),
                Err(refusal) => {
                    let (dataset, cause) = (&mirror.dataset, crate::typed::cause(&refusal));
                    request.bad_record(
                        dataset,
                        format_args!(
                            "a change to `{dataset}` in the transaction that ends at {place}: {cause}"
                        ),
                    )?;
                }
            }
        }
        Ok(feed.commit(all(&good)).map(drop)?)
    }
}
