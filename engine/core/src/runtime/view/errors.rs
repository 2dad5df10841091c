//! Lists a view's errors, and those of the views under it.

use std::ops::Range;

use tallyflow_operators::ops::operator::Site;

use super::View;
use crate::data::{Error, EvalError, Limits, Result, ViewErrors};
use crate::runtime::failures::{ErrorList, ErrorSource};
use crate::worker::Workers;

impl View {
    pub fn error_count(&self) -> u64 {
        self.errors.as_ref().map_or(0, ViewErrors::count)
    }

    /// Whether any row fails in it, even if that is tolerated or hidden.
    pub fn has_failing_rows(&self) -> bool {
        self.failures.values().chain(self.blanks.values()).any(|failures| failures.count() > 0)
    }

    /// Whether it is lazy, and rows fail in any of the groups that are in demand.
    #[inline]
    pub fn has_failing_groups(&self) -> bool {
        if !self.is_lazy() || !self.has_failing_rows() {
            return false;
        }
        let lazy_sites = self
            .plan
            .sites
            .iter()
            .filter(|site| site.regime.as_deref().is_some_and(|regime| regime.starts_with("lazy")));
        let first = (lazy_sites.map(|site| site.stage).min().unwrap_or(0), 0);
        self.failures
            .range(first..)
            .chain(self.blanks.range(first..))
            .any(|(_, failures)| failures.count() > 0)
    }

    /// Returns its own errors, and whether the list was cut short.
    ///
    /// The list stops at an unresolved name, at a stage that holds too many rows, or at a failure that leaves a
    /// stand-in null. The errors of later stages might only follow from those.
    pub(super) fn own_errors(
        &self,
        unresolved: Vec<EvalError>,
        held: &[(Site, usize)],
        limits: &Limits,
        workers: &mut Workers,
    ) -> Result<(Option<ViewErrors>, bool)> {
        let overfull = held.iter().filter(|(_, rows)| *rows > limits.stage_rows);
        let overfull = overfull.map(|(site, _)| &self.plan.sites[*site]);
        // These errors end the list.
        let mut last = unresolved;
        if let Some(site) = overfull.min_by_key(|site| site.stage) {
            let error = Error::limit("the number of rows that it holds", "stage_rows", limits.stage_rows);
            last.push(site.error(error.code(), error.message()));
        }
        let mut list = ErrorList::default();
        let end = last.iter().map(|error| error.stage).min();
        for (_, failures) in self.failures.range(..(end.unwrap_or(usize::MAX), 0)) {
            let first = list.add_failures(failures, &mut self.error_source(workers))?;
            if first.is_some_and(|site| self.plan.sites[site].stands_in) {
                return Ok((list.finish(), true));
            }
        }
        let count = last.len() as u64;
        list.add(last, count);
        Ok((list.finish(), end.is_some()))
    }

    fn error_source<'a>(&'a self, workers: &'a mut Workers) -> ErrorSource<'a> {
        ErrorSource { plan: &self.plan, scalars: &self.scalars, workers }
    }

    /// Its own errors and those of the views under it, each of which says what view it is from.
    pub(super) fn all_errors(&self) -> Option<ViewErrors> {
        let mut list = ErrorList::default();
        for (name, errors) in &self.failed {
            let view = (*name != self.name).then(|| name.to_string());
            let shown = errors.first.iter().map(|error| EvalError { view: view.clone(), ..error.clone() });
            list.add(shown, errors.count);
        }
        list.finish()
    }

    /// The errors in these stages that only leave a null, or leave a row out.
    pub(super) fn tolerated(&self, stages: Range<usize>, workers: &mut Workers) -> Result<ViewErrors> {
        let mut list = ErrorList::default();
        for (_, blanks) in self.blanks.range((stages.start, 0)..(stages.end, 0)) {
            list.add_failures(blanks, &mut self.error_source(workers))?;
        }
        Ok(list.finish().unwrap_or_default())
    }
}
