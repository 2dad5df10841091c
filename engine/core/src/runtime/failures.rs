//! How many rows fail in one view now, and the errors that show the first of them. The workers keep the rows.

use std::collections::BTreeMap;

use tallyflow_operators::ops::operator::{Failure, Site};
use tallyflow_operators::value::Row;

use crate::data::{Code, EvalError, Result, ViewErrors};
use crate::physical::Plan;
use crate::worker::Workers;

/// How many rows fail at each site of one phase of a stage.
#[derive(Default)]
pub(super) struct StageFailures(BTreeMap<Site, u64>);

impl StageFailures {
    pub fn add(&mut self, site: Site, growth: i64) {
        let count = self.0.entry(site).or_default();
        *count = count.strict_add_signed(growth);
    }

    pub fn count(&self) -> u64 {
        self.0.values().sum()
    }
}

/// What it takes to show a view's errors.
pub(super) struct ErrorSource<'a> {
    pub plan: &'a Plan,
    /// The row of each of the view's sets, for the deferred cells of the rows that are shown.
    pub scalars: &'a [Row],
    pub workers: &'a mut Workers,
}

impl ErrorSource<'_> {
    fn errors(&mut self, failures: &[Failure]) -> Result<Vec<EvalError>> {
        let ErrorSource { plan, scalars, workers } = self;
        // The columns that only an error shows were left in their datasets, and are fetched all at once.
        let mut rows = Vec::new();
        let mut addresses = Vec::new();
        for at_site in failures.chunk_by(|left, right| left.site == right.site) {
            let Some(shown) = &plan.error_rows[at_site[0].site] else { continue };
            let mut in_slots = Vec::from_iter(
                at_site
                    .iter()
                    .filter(|failure| has_row(plan, failure))
                    .map(|failure| shown.in_slots(&failure.row)),
            );
            workers.fill(plan.fingerprint, &shown.rankings, &mut in_slots)?;
            for row in &in_slots {
                addresses.extend(
                    shown.fetches.iter().map(|fetch| (fetch.dataset.clone(), shown.address(fetch, row))),
                );
            }
            rows.extend(in_slots);
        }
        let fetched = workers.find(addresses)?;

        let mut unused = &fetched[..];
        let mut rows = rows.iter();
        let mut errors = Vec::new();
        for failure @ Failure { site, fault, .. } in failures {
            let mut error = plan.sites[*site].error(Code::of(fault.cause()), fault.message());
            if let Some(shown) = plan.error_rows[*site].as_ref().filter(|_| has_row(plan, failure)) {
                let own = unused.split_off(..shown.fetches.len()).expect("each address has an answer");
                let row = rows.next().expect("each failure that is shown has a row");
                error.row = Some(shown.show(row, &plan.columns, scalars, own));
            }
            errors.push(error);
        }
        Ok(errors)
    }
}

/// Whether a failure still has its row, as it does unless another plan has handed it down.
fn has_row(plan: &Plan, failure: &Failure) -> bool {
    failure.row != Row::default() || !plan.sites[failure.site].is_lasting
}

/// Gathers a view's errors: all are counted, and the first hundred kept.
#[derive(Default)]
pub(super) struct ErrorList {
    first: Vec<EvalError>,
    count: u64,
}

impl ErrorList {
    pub fn add(&mut self, errors: impl IntoIterator<Item = EvalError>, count: u64) {
        self.first.extend(errors.into_iter().take(ViewErrors::SHOWN - self.first.len()));
        self.count += count;
    }

    /// Adds the failures of a phase, and returns the site of the first, if there are any.
    pub fn add_failures(
        &mut self,
        stage: &StageFailures,
        source: &mut ErrorSource<'_>,
    ) -> Result<Option<Site>> {
        if stage.count() == 0 {
            return Ok(None);
        }
        let room = ViewErrors::SHOWN - self.first.len();
        let failures = source.workers.failures(
            source.plan.fingerprint,
            stage.0.keys().copied().collect(),
            room.max(1),
        )?;
        self.add(source.errors(&failures)?, stage.count());
        Ok(failures.first().map(|failure| failure.site))
    }

    pub fn finish(self) -> Option<ViewErrors> {
        (self.count > 0).then(|| ViewErrors { first: self.first.into(), count: self.count })
    }
}
