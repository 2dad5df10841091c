//! Scans stored rows for the [surveys](ColumnSurvey) that a load needs.

use tallyflow_operators::value::Row;

use super::Coordinator;
use super::check::ColumnSurvey;
use crate::data::transaction::Draft;
use crate::data::{Name, Result, Type};

/// Rows are fetched so many at a time, since they may not fit in one process.
const SLICE: usize = 16_384;

impl Coordinator {
    /// Looks at each column that has stored rows and no type, and that one of a transaction's loads would give one.
    pub(super) fn survey_loads(&mut self, draft: &Draft) -> Result<Vec<(Name, Vec<ColumnSurvey>)>> {
        let mut all = Vec::<(Name, Vec<ColumnSurvey>)>::new();
        for load in &draft.loads {
            let Some((name, dataset)) = self.catalog.datasets.get_key_value(&*load.dataset) else { continue };
            if dataset.rows == 0 || all.iter().any(|(surveyed, _)| surveyed == name) {
                continue;
            }
            let mut surveys = Vec::new();
            for (column, ty) in &load.columns {
                let Some(field) = dataset.columns.get(column) else { continue };
                let is_untyped = !field.declared.has_type() && field.inferred.is_none();
                if is_untyped && *ty != Type::Any {
                    surveys.push(ColumnSurvey::new(field.slot, *ty));
                }
            }
            let name = name.clone();
            self.survey(&name, &mut surveys)?;
            all.push((name, surveys));
        }
        Ok(all)
    }

    /// Shows every stored row of a dataset to each of the surveys.
    pub(super) fn survey(&mut self, dataset: &Name, surveys: &mut [ColumnSurvey]) -> Result<()> {
        if surveys.is_empty() {
            return Ok(());
        }
        self.for_each_row(dataset, |row| {
            for survey in surveys.iter_mut() {
                survey.see(row.get(survey.slot));
            }
        })
    }

    /// Visits every stored row of a dataset, with no write in between.
    pub(super) fn for_each_row(&mut self, dataset: &Name, mut visit: impl FnMut(Row)) -> Result<()> {
        let number = self.tasks.number();
        loop {
            let scanned = self.workers.dump(dataset, number, Some(SLICE))?;
            scanned.rows.into_iter().for_each(&mut visit);
            if scanned.is_done {
                return self.workers.dump(dataset, number, None).map(drop);
            }
        }
    }
}
