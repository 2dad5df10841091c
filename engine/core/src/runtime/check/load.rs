//! What a load says of its dataset's columns: their names, their types and their orders.

use super::Checker;
use super::survey::ColumnSurvey;
use crate::data::transaction::Origin;
use crate::data::{Inferred, Result, Spread, Type};
use crate::front::document::ColumnType;

impl Checker<'_> {
    /// Checks a load and its rows.
    pub(super) fn load(&mut self, load: &Origin, surveys: &[ColumnSurvey]) -> Result<()> {
        let target = self.target(&load.dataset).map_err(|error| error.about(&load.name))?;
        self.take_columns(target, load, surveys);
        self.resolved.clear();
        if load.is_strict && !self.targets[target].dataset.schema.key.is_empty() {
            self.loaded.reserve(load.lines.len());
        }
        self.changes(load.first..self.draft.end_of(load), load.is_strict)?;
        self.loaded = Default::default();
        self.typed_by_load.clear();
        self.as_text.clear();
        self.resolved.clear();
        Ok(())
    }

    /// Adds the load's columns to its dataset, and gives an inferred type to those that have no type yet.
    fn take_columns(&mut self, target: usize, load: &Origin, surveys: &[ColumnSurvey]) {
        let target = &mut self.targets[target];
        let is_cleared = target.writes.iter().all(|writes| writes.clears);
        let has_written = target.writes.iter().any(|writes| !writes.list.is_empty());
        let dataset = target.dataset.to_mut();
        // Rows that replace all the others bring their own columns, as they would to a new dataset.
        if is_cleared && !has_written {
            dataset.forget_undeclared_columns();
        }
        // A stream's state has its values as they were, so only a declaration may change their types.
        if dataset.has_passed_rows() {
            return;
        }
        for (name, ty) in &load.columns {
            let is_new = !dataset.columns.contains_key(name);
            if is_new {
                // A row that has a column too many is refused, and says where it is.
                if dataset.schema.closed || dataset.columns.len() >= self.limits.columns {
                    continue;
                }
                dataset.add_column(name, ColumnType::ANY);
            }
            let field = dataset.columns[name];
            if field.declared.has_type() {
                continue;
            }
            let mut given = match *ty {
                Type::Any if load.numbers.contains(name) => {
                    Inferred { ty: Type::Decimal(0), spread: Spread::Numbers }
                }
                Type::Any => continue,
                ty => Inferred { ty, spread: Spread::None },
            };
            if !is_cleared && let Some(survey) = surveys.iter().find(|survey| survey.slot == field.slot) {
                given = survey.outcome();
            }
            // No survey has seen what this same transaction wrote earlier.
            if has_written && !is_new {
                given.spread = Spread::Mixed;
            }
            let given = dataset.lasting(given);
            // A type that was inferred earlier stays.
            let inferred = dataset.columns[name].inferred.get_or_insert(given).ty;
            if inferred == *ty || *ty == Type::Any {
                self.typed_by_load.push(field.slot);
            } else if inferred == Type::Text && *ty != Type::Json {
                self.as_text.push(field.slot);
            }
        }
        self.typed_by_load.sort_unstable();
        for (name, labels) in load.orders.iter().filter(|(name, _)| dataset.columns.contains_key(name)) {
            dataset.labels.insert(name.clone(), labels.clone());
        }
    }
}
