//! What the coordinator does around every job of the host's.

use std::time::Instant;

use super::catalog::Catalog;
use super::tasks::Task;
use super::{Coordinator, Occasion, Work};
use crate::data::Result;

impl Coordinator {
    /// Runs a job for the host, having first dropped the subscribers who have gone.
    ///
    /// While the coordinator [owes a sync](Coordinator::owes_sync), the outcome must be kept from the host.
    #[inline]
    pub(crate) fn serve<T>(&mut self, job: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut unwanted = Vec::new();
        while let Ok((view, matching)) = self.outbox.departures.try_recv() {
            if let Some(at) = self.catalog.views.get_index_of(&view) {
                self.catalog.ask(at, |view| view.drop_subscribers(&matching));
                unwanted.extend(self.catalog.views[at].definition.is_transient.then_some(view));
            }
        }
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        if let Err(error) = self.workers.halt().check() {
            return Err(self.fail(error));
        }
        for view in unwanted {
            self.drop_if_unwanted(&view)?;
        }
        self.meet_demand(Occasion::Aside)?;
        let outcome = job(self);
        if self.may_have_chores() {
            // If this fails the engine has stopped, which the next job is told.
            if let Err(error) = self.do_chores() {
                self.fail(error);
            }
        }
        outcome
    }

    #[inline]
    fn may_have_chores(&self) -> bool {
        let Catalog { wasteful, costly, suspended, .. } = &self.catalog;
        let has_none =
            wasteful.is_empty() && costly.is_empty() && suspended.is_empty() && self.next_review.is_none();
        (!has_none || self.workers.has_garbage()) && self.failure.is_none()
    }

    /// Starts the builds that the last job, or the time that has passed, has made worth while.
    fn do_chores(&mut self) -> Result<()> {
        self.store_wasteful_joins()?;
        self.review()?;
        self.revive_views()?;
        if self.workers.has_garbage() {
            self.tasks.add(Task::Free);
        }
        // One that has failed is tried again even if nothing is written.
        if !self.owes_sync() {
            self.compact();
        }
        self.meet_demand(Occasion::Aside)
    }

    /// When there may be something to do, even if no job comes.
    pub(crate) fn next_alarm(&self) -> Option<Instant> {
        self.next_look().into_iter().chain(self.next_review.filter(|_| self.failure.is_none())).min()
    }

    /// Runs a tick if the demand for any lazy view has changed.
    #[inline]
    pub(super) fn meet_demand(&mut self, occasion: Occasion) -> Result<()> {
        if self.catalog.asked.is_empty() {
            Ok(())
        } else {
            self.advance(Work { occasion, ..Work::default() })
        }
    }
}
