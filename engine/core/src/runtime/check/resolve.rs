//! Looks up the dataset and the columns that a change names, once for all the changes that share its header.

use std::borrow::Cow;

use smallvec::SmallVec;
use tallyflow_operators::value::json;

use super::batch::BatchBuilder;
use super::plain::PlainForm;
use super::time::Judge;
use super::{Checker, Resolved};
use crate::data::transaction::{Header, Op};
use crate::data::{CLOCK, Code, Error, Result};
use crate::front::document::ColumnType;
use crate::runtime::dataset::DatasetColumn;

impl Checker<'_> {
    /// The position of a dataset in `targets`, to which it is added if need be.
    pub(super) fn target(&mut self, name: &str) -> Result<usize> {
        if let Some(at) = self.targets.iter().position(|target| **target.name == *name) {
            return Ok(at);
        }
        let Some((name, dataset)) = self.catalog.datasets.get_key_value(name).filter(|_| name != CLOCK)
        else {
            if self.catalog.views.contains_key(name) {
                let message = format!("`{name}` is a view, and only a dataset can be changed");
                return Err(Error::new(Code::UnknownDataset, message));
            }
            let known = self.catalog.listed_datasets().map(|(name, _)| &**name);
            return Err(Error::unknown(Code::UnknownDataset, "dataset", name, known));
        };
        // Most transactions have one target, so only the first is given its room ahead.
        let room = if self.targets.is_empty() { self.draft.changes.len().div_ceil(self.workers) } else { 0 };
        let writes = (0..self.workers).map(|_| Vec::with_capacity(room).into()).collect();
        let judge = dataset.schema.clock.as_ref().map(|clock| {
            Box::new(Judge::new(clock, self.draft, &self.catalog.producers[name], dataset.progress.watermark))
        });
        self.targets.push(BatchBuilder {
            name,
            dataset: Cow::Borrowed(dataset),
            progress: dataset.progress,
            judge,
            writes,
        });
        Ok(self.targets.len() - 1)
    }

    /// Looks up a header's dataset and columns. An insert or an update adds those that an open dataset lacks.
    pub(super) fn resolve(&mut self, header: &Header) -> Result<Resolved> {
        let refuse = |message: String| Err(Error::new(Code::InvalidChange, message));
        let target = self.target(&header.dataset)?;
        self.require_right_to_write(&header.dataset)?;
        let BatchBuilder { name, dataset, .. } = &mut self.targets[target];
        let is_bag = dataset.schema.key.is_empty();
        if header.op != Op::Insert {
            let verb = if header.op == Op::Update { "update" } else { "delete from" };
            dataset.require_changeable(name, verb)?;
        }
        let columns = match (&header.columns, header.op) {
            (_, Op::Update) if is_bag => {
                return refuse(format!(
                    "cannot update `{name}`, which has no key; delete the row and insert another"
                ));
            }
            (Some(columns), _) => Cow::Borrowed(&columns[..]),
            (None, Op::Delete) if !is_bag => {
                dataset.schema.key.iter().map(|key| key.clone().into()).collect()
            }
            (None, _) => return refuse(format!("a row of `{name}` must be a struct, a map or an object")),
        };

        let mut fields = Vec::with_capacity(columns.len());
        // Which slots the header has named so far.
        let mut taken = SmallVec::<[bool; 32]>::new();
        for column in columns.iter() {
            let field = match dataset.columns.get(&**column) {
                Some(field) => Some(*field),
                None if dataset.schema.closed => {
                    let known = dataset.columns.keys().map(String::as_str);
                    let error = Error::unknown(Code::UnknownColumn, "column", column, known);
                    return Err(error.about(format_args!("`{name}` is closed")));
                }
                None if header.op == Op::Delete => dataset.key_slot(column).map(|slot| DatasetColumn {
                    slot,
                    declared: ColumnType::ANY,
                    inferred: None,
                }),
                None if dataset.columns.len() >= self.limits.columns => {
                    let what = format!("the number of columns in `{name}`");
                    return Err(Error::limit(&what, "columns", self.limits.columns));
                }
                None => {
                    self.resolved.clear();
                    Some(dataset.to_mut().add_column(column, ColumnType::ANY))
                }
            };
            taken.resize(dataset.width, false);
            if let Some(field) = field {
                if taken[field.slot] {
                    return refuse(json::repeated_name(column));
                }
                taken[field.slot] = true;
            }
            fields.push(field);
        }
        let plain = if header.op == Op::Insert { PlainForm::of(&fields, dataset) } else { None };
        let mut required = if header.op == Op::Delete { Vec::new() } else { dataset.required_slots() };
        required.retain(|key| header.op == Op::Insert || taken.get(key.column) == Some(&true));
        Ok(Resolved { target, fields, author: dataset.author_slot(), plain, required })
    }
}
