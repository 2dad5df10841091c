//! What a load says of its dataset's columns: their names, their types and their orders.

use super::Checker;
use super::survey::ColumnSurvey;
use crate::data::transaction::Origin;
use crate::data::{Code, Error, Inferred, Result, Spread, Type};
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
        let outcome = self.changes(load.first..self.draft.end_of(load), load.is_strict);
        // A repeat among the rows so far comes before whatever has stopped the load.
        self.require_distinct_keys(target)?;
        outcome?;
        self.typed_by_load.clear();
        self.as_text.clear();
        self.resolved.clear();
        Ok(())
    }

    /// Refuses the first row of a load whose key an earlier one has. Files are often in order already, and then that takes
    /// one pass.
    fn require_distinct_keys(&mut self, target: usize) -> Result<()> {
        let mut loaded = std::mem::take(&mut self.loaded);
        loaded.sort_unstable();
        let repeats = loaded.array_windows().filter(|[(earlier, _), (later, _)]| earlier == later);
        let Some([(key, earlier), (_, later)]) = repeats.min_by_key(|[_, (_, later)]| *later) else {
            return Ok(());
        };

        let target = &self.targets[target];
        let writes = target.writes.iter().flat_map(|writes| &writes.list);
        let mut addresses = writes.map(|write| target.dataset.addressing().address(write.row()));
        let values =
            addresses.rfind(|address| self.keys.key(*address) == *key).expect("its row has been routed");
        let values = Vec::from_iter(values.map(|value| value.to_string())).join(", ");
        let message = format!("the key {values} was already used at {}", self.draft.place(*earlier));
        Err(Error::new(Code::DuplicateKey, message).about(self.draft.place(*later)))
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
