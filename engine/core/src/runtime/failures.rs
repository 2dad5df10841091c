//! The rows that fail in one view now, in the order in which they are shown.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use tallyflow_operators::ops::operator::{Failure, Site};
use tallyflow_operators::value::{Key, KeyBuf, Row};

use crate::data::{Code, EvalError, ViewErrors};
use crate::plan::SiteInfo;
use crate::publish::Finisher;

/// The failures of one phase of a stage, by the position of the failing row.
#[derive(Default)]
pub(super) struct StageFailures {
    kept: BTreeMap<(Key, Failure), i64>,
    /// How many more there are. Those that never go are only counted once enough are there to show.
    unshown: u64,
}

impl StageFailures {
    /// Notes that a failure came (`diff` 1) or went (-1). Within a tick they may do so in any order.
    pub fn update(&mut self, failure: Failure, diff: i64, site: &SiteInfo) {
        let order = site.input.as_ref().map_or(&[][..], |input| &input.order);
        match self.kept.entry((KeyBuf::default().position(&failure.row, order), failure)) {
            Entry::Vacant(vacant) => _ = vacant.insert(diff),
            Entry::Occupied(held) if held.get() + diff == 0 => _ = held.remove(),
            Entry::Occupied(mut held) => *held.get_mut() += diff,
        }
        if site.is_lasting && self.kept.len() > ViewErrors::SHOWN {
            self.kept.pop_last();
            self.unshown += 1;
        }
    }

    /// A failure has its row's identity in it, so none occurs twice.
    pub fn count(&self) -> u64 {
        self.kept.len() as u64 + self.unshown
    }

    pub fn sites(&self) -> impl Iterator<Item = Site> {
        self.kept.keys().map(|(_, failure)| failure.site)
    }

    /// `scalars` has the row of each of the view's sets, for the deferred cells of the failing rows.
    pub fn errors(&self, sites: &[SiteInfo], scalars: &[Row]) -> impl Iterator<Item = EvalError> {
        self.kept.keys().map(|(_, Failure { site, row, fault })| {
            let row = sites[*site].input.as_ref().map(|input| Finisher::new(input, scalars).finish(row));
            EvalError { row, ..sites[*site].error(Code::of(fault.cause()), fault.message()) }
        })
    }
}

/// Gathers a view's errors: all are counted, and the first hundred kept.
#[derive(Default)]
pub(super) struct Tally {
    first: Vec<EvalError>,
    count: u64,
}

impl Tally {
    pub fn add(&mut self, errors: impl IntoIterator<Item = EvalError>, count: u64) {
        self.first.extend(errors.into_iter().take(ViewErrors::SHOWN - self.first.len()));
        self.count += count;
    }

    pub fn finish(self) -> Option<ViewErrors> {
        (self.count > 0).then(|| ViewErrors { first: self.first.into(), count: self.count })
    }
}
