//! Checks that a dataset's rows fit another declaration, and converts those that need it.
//!
//! The rows are looked at only if a column changes its type, goes, or becomes the one by which they expire.

use tallyflow_operators::state::table::{Write, Writes};
use tallyflow_operators::value::{Datum, Datums, Row, RowBuf};

use super::check::{Batch, as_declared, time_of};
use super::dataset::Dataset;
use super::{Coordinator, wall_clock};
use crate::data::abridge::abridged;
use crate::data::{Code, Error, Name, Result, Type};
use crate::front::document::{ColumnType, Declaration, Pipeline};
use crate::logical::Slot;

/// What a declaration does to a dataset that keeps its rows.
pub(super) struct Redeclaration {
    pub name: Name,
    pub dataset: Dataset,
    /// Whether it converts any row, or may have some expire.
    pub changes_rows: bool,
    checks: Vec<(String, Slot, Check)>,
}

/// What the values of one column must be.
enum Check {
    OfType(ColumnType),
    Null,
    NotNull,
    Times,
}

impl Coordinator {
    /// Those of a pipeline's declarations that differ from a dataset that is in use. It refuses any that its rows do not fit.
    pub(super) fn redeclarations(&mut self, pipeline: &Pipeline) -> Result<Vec<Redeclaration>> {
        let mut all = Vec::new();
        for declaration in &pipeline.datasets {
            if self
                .catalog
                .datasets
                .get(declaration.name())
                .is_some_and(|old| old.is_redeclared_by(&declaration.schema))
            {
                let about = |error: Error| {
                    error.about(format_args!("dataset `{}`", declaration.name())).at(&declaration.name.span)
                };
                all.push(self.redeclaration(declaration).map_err(about)?);
            }
        }
        Ok(all)
    }

    fn redeclaration(&mut self, declaration: &Declaration) -> Result<Redeclaration> {
        let name = Name::from(declaration.name());
        let old = &self.catalog.datasets[&name];
        if let Some(key) = old.schema.fixed_difference(&declaration.schema) {
            let has = if old.has_data() { "rows" } else { "been advanced" };
            return Err(Error::new(
                Code::InUse,
                format!("it has {has}, so its {key} cannot be declared differently; use another name"),
            ));
        }
        let dataset = old.redeclared(declaration, &self.language)?;
        let checks = checks_for(old, &dataset)?;
        let changes_rows = dataset.schema.expires_after().is_some() && dataset.cutoff_differs_from(old);
        let mut redeclaration = Redeclaration { name, dataset, changes_rows, checks };
        if !redeclaration.checks.is_empty() {
            self.check_rows(&mut redeclaration)?;
        }
        Ok(redeclaration)
    }

    /// Refuses it for the first row that does not fit. Otherwise it notes whether any must be converted, and their time.
    fn check_rows(&mut self, change: &mut Redeclaration) -> Result<()> {
        let mut packer = RowBuf::default();
        let mut first_misfit = None::<(Row, Error)>;
        let (mut misfits, mut converts, mut greatest) = (0, false, i64::MIN);
        let most_ahead = change.dataset.schema.clock.as_ref().and_then(|clock| clock.max_ahead);
        let credible = most_ahead.map_or(i64::MAX, |most| wall_clock().saturating_add(most));
        self.for_each_row(&change.name, |row| match change.converted(&row, &mut packer) {
            Ok(converted) => {
                converts |= converted != row;
                let time = change.dataset.time_slot().and_then(|slot| converted.time(slot));
                greatest = time.filter(|time| *time <= credible).map_or(greatest, |time| time.max(greatest));
            }
            Err(error) => {
                misfits += 1;
                if first_misfit.as_ref().is_none_or(|(first, _)| row.datums().lt(first.datums())) {
                    first_misfit = Some((row, error));
                }
            }
        })?;
        if let Some((row, error)) = first_misfit {
            let others =
                if misfits > 1 { format!(", the first of {misfits} that do not fit") } else { String::new() };
            return Err(
                error.about(format_args!("{}{others}", describe(&row, &self.catalog.datasets[&change.name])))
            );
        }
        if change.checks.iter().any(|(.., check)| matches!(check, Check::Times)) {
            change.dataset.progress.greatest = greatest;
        }
        change.dataset.generation += u64::from(converts);
        change.changes_rows |= converts;
        Ok(())
    }

    /// The batch that takes a dataset to its new form. If any row is converted, it writes them all again.
    pub(super) fn batch_for(&mut self, change: &Redeclaration) -> Result<Batch> {
        let (name, dataset) = (&change.name, &change.dataset);
        if dataset.generation == self.catalog.datasets[name].generation {
            return Ok(Batch::empty(name.clone(), dataset.progress));
        }
        let mut packer = RowBuf::default();
        let mut rows = Vec::with_capacity(dataset.rows);
        self.for_each_row(name, |row| rows.extend(change.converted(&row, &mut packer)))?;
        // Equal rows of a bag must come in order of arrival.
        if dataset.schema.key.is_empty() {
            rows.sort_unstable_by(|one, other| one.get(0).cmp(&other.get(0)));
        }
        let writes = Writes { clears: true, list: rows.into_iter().map(Write::Insert).collect() };
        Ok(Batch::routed(name.clone(), dataset.progress, writes, dataset.addressing(), self.workers.size()))
    }
}

impl Redeclaration {
    /// A row under the new declaration.
    fn converted(&self, row: &Row, packer: &mut RowBuf) -> Result<Row> {
        let mut values = Datums::new();
        row.unpack_into(self.dataset.width, &mut values);
        for (name, slot, check) in &self.checks {
            let is_key = *slot < self.dataset.schema.key.len();
            values[*slot] = check
                .apply(values[*slot], is_key)
                .map_err(|error| error.about(format_args!("column `{name}`")))?;
        }
        Ok(packer.pack(values))
    }
}

impl Check {
    fn apply<'a>(&self, value: Datum<'a>, is_key: bool) -> Result<Datum<'a>> {
        match self {
            Check::NotNull if value.is_null() => {
                Err(Error::new(Code::InvalidChange, "it is null, but would be required"))
            }
            Check::NotNull => Ok(value),
            _ if value.is_null() => Ok(value),
            Check::OfType(column) => match as_declared(value, *column)? {
                converted if is_key && converted != value => Err(Error::new(
                    Code::WrongType,
                    format!("{} would be another key as {}", value.describe(), column.ty),
                )),
                converted => Ok(converted),
            },
            Check::Null => {
                let message = format!(
                    "it has {}, but the dataset would be closed without that column",
                    value.describe()
                );
                Err(Error::new(Code::UnknownColumn, message))
            }
            Check::Times => time_of(value).map(|_| value),
        }
    }
}

/// What the stored rows must be checked for. A stream has none to check, and so is refused whatever they might not fit.
fn checks_for(old: &Dataset, new: &Dataset) -> Result<Vec<(String, Slot, Check)>> {
    let mut checks = Vec::new();
    for (name, was) in &old.columns {
        let check = match new.columns.get(name).map(|column| column.declared) {
            None => Check::Null,
            Some(declared) if declared.kind() == was.declared.kind() || !declared.has_type() => continue,
            Some(declared) if old.has_passed_rows() && is_wider(declared.ty, was.declared.ty) => continue,
            Some(declared) => Check::OfType(declared),
        };
        if old.has_passed_rows() {
            let limit =
                if let Check::Null = check { "cannot be removed" } else { "can only be given a wider type" };
            let message = format!(
                "it has `keepRows: false` and has had rows, so its column `{name}` {limit}; use another name"
            );
            return Err(Error::new(Code::InUse, message));
        }
        checks.push((name.clone(), was.slot, check));
    }
    for (name, column) in new.columns.iter().filter(|(_, column)| column.declared.is_required) {
        if !old.columns.get(name).is_some_and(|was| was.declared.is_required) {
            checks.push((name.clone(), column.slot, Check::NotNull));
        }
    }
    if let Some((clock, slot)) =
        new.schema.clock.as_ref().zip(new.time_slot()).filter(|_| new.time_slot() != old.time_slot())
    {
        checks.push((clock.field.clone(), slot, Check::Times));
    }
    Ok(checks)
}

/// Whether a type has a value equal to each of another's.
fn is_wider(new: Type, old: Type) -> bool {
    match (old, new) {
        (Type::Decimal(old), Type::Decimal(new)) => new > old,
        (Type::Int, Type::Decimal(_))
        | (Type::Int | Type::Decimal(_), Type::Float)
        | (Type::Date, Type::Timestamp) => true,
        _ => false,
    }
}

/// A row by its key, or if it has none, by its values.
fn describe(row: &Row, dataset: &Dataset) -> String {
    let is_shown =
        |(name, _): &(&String, _)| dataset.schema.key.is_empty() || dataset.schema.key.contains(name);
    let values = dataset
        .columns
        .iter()
        .filter(is_shown)
        .map(|(name, column)| format!("{name}: {}", row.get(column.slot)));
    format!("the row {{{}}}", abridged(&Vec::from_iter(values).join(", "), 200))
}
