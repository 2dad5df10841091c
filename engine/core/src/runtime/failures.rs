//! The rows that fail in one view now, in the order in which they are shown.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use tallyflow_operators::ops::operator::{Failure, Site};
use tallyflow_operators::value::{Key, Row};

use crate::data::{Code, EvalError, Result, ViewErrors};
use crate::physical::Plan;
use crate::worker::Workers;

/// The failures of one phase of a stage, by the position of the failing row.
#[derive(Default)]
pub(super) struct StageFailures {
    kept: BTreeMap<(Key, Failure), i64>,
    /// How many more there are. Those that never go are only counted once enough are there to show.
    unshown: u64,
}

impl StageFailures {
    /// Notes that a failure came (`diff` 1) or went (-1). Within a tick they may do so in any order.
    pub fn update(&mut self, failure: Failure, diff: i64, plan: &Plan) {
        let is_lasting = plan.sites[failure.site].is_lasting;
        let position = plan.error_rows[failure.site].as_ref().map(|shown| shown.position(&failure.row));
        match self.kept.entry((position.unwrap_or_default(), failure)) {
            Entry::Vacant(vacant) => {
                vacant.insert(diff);
            }
            Entry::Occupied(held) if held.get() + diff == 0 => {
                held.remove();
            }
            Entry::Occupied(mut held) => *held.get_mut() += diff,
        }
        if is_lasting && self.kept.len() > ViewErrors::SHOWN {
            self.kept.pop_last();
            self.unshown += 1;
        }
    }

    /// How many rows fail. A failure has its row's identity in it, so none occurs twice.
    pub fn count(&self) -> u64 {
        self.kept.len() as u64 + self.unshown
    }

    pub fn sites(&self) -> impl Iterator<Item = Site> {
        self.kept.keys().map(|(_, failure)| failure.site)
    }

    /// Returns the first `count` failures as errors.
    ///
    /// `scalars` has the row of each of the view's sets, for the deferred cells of their rows.
    fn errors(
        &self,
        count: usize,
        plan: &Plan,
        scalars: &[Row],
        workers: &mut Workers,
    ) -> Result<Vec<EvalError>> {
        let failures = || self.kept.keys().take(count).map(|(_, failure)| failure);
        // The columns that only an error shows were left in their datasets, and are fetched all at once.
        let mut addresses = Vec::new();
        for Failure { site, row, .. } in failures() {
            let Some(shown) = &plan.error_rows[*site] else { continue };
            for fetch in &shown.fetches {
                addresses.push((fetch.dataset.clone(), shown.address(fetch, row)));
            }
        }
        let fetched = workers.find(addresses)?;

        let mut unused = &fetched[..];
        let mut errors = Vec::new();
        for Failure { site, row, fault } in failures() {
            let mut error = plan.sites[*site].error(Code::of(fault.cause()), fault.message());
            if let Some(shown) = &plan.error_rows[*site] {
                let own = unused.split_off(..shown.fetches.len()).expect("each address has an answer");
                error.row = Some(shown.show(row, &plan.columns, scalars, own));
            }
            errors.push(error);
        }
        Ok(errors)
    }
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

    pub fn add_failures(
        &mut self,
        failures: &StageFailures,
        plan: &Plan,
        scalars: &[Row],
        workers: &mut Workers,
    ) -> Result<()> {
        let errors = failures.errors(ViewErrors::SHOWN - self.first.len(), plan, scalars, workers)?;
        self.add(errors, failures.count());
        Ok(())
    }

    pub fn finish(self) -> Option<ViewErrors> {
        (self.count > 0).then(|| ViewErrors { first: self.first.into(), count: self.count })
    }
}
