//! Serves a view's reads and its subscribers.

use std::sync::Arc;

use super::View;
use crate::data::{Code, Error, Result, Snapshot};
use crate::publish::{Gathered, Match, Outbox, PageRequest, Subscribing, Subscription, Unsorted};
use crate::worker::Workers;

impl View {
    pub fn read(
        &mut self,
        matching: &Match,
        window: PageRequest,
        version: u64,
        workers: &mut Workers,
    ) -> Result<Snapshot> {
        if let Some(errors) = &self.errors {
            let errors = errors.clone();
            let (_, moment) = self.moment(version, workers);
            let stale = moment.stale_for(window);
            return Err(Error::view_failed(&self.name, errors, stale));
        }
        if self.outflow.is_some() && window.limit > 0 {
            let message = format!(
                "view `{}` has `emit: final`, so it keeps no rows to read; subscribe to it",
                self.name
            );
            return Err(Error::new(Code::NotFinal, message));
        }
        let selection = matching.selection(&self.plan.shape);
        let (_, mut moment) = self.moment(version, workers);
        let rows = moment.read(&selection, window)?;
        let stale = moment.stale_for(window);
        let columns = self.plan.output.layout.columns.clone();
        let errors = self.tolerated(0..usize::MAX, workers)?;
        Ok(Snapshot { version, columns, rows, errors, stale })
    }

    /// The rows of a large read, for its caller to finish.
    pub fn gathered(&mut self, rows: Unsorted, window: PageRequest, version: u64) -> Gathered {
        Gathered {
            version,
            tick: self.last_tick,
            finisher: self.finisher.lend(rows.len().saturating_sub(window.offset).min(window.limit)),
            rows,
            window,
        }
    }

    /// Whether a new subscriber would need a page that no other has.
    pub fn needs_new_page(&self, asked: &Subscribing) -> bool {
        self.finisher.needs_page(asked.window)
            && self.keeps_rows()
            && !self.publishers.has(&asked.matching, asked.window, &self.plan.shape)
    }

    /// Whether a new subscriber would be sent a snapshot, and no page would be kept of that.
    pub fn sends_plain_snapshot(&self, asked: &Subscribing, version: u64) -> bool {
        let is_plain = !self.finisher.needs_page(asked.window) && self.keeps_rows() && self.has_all_rows();
        is_plain && self.errors.is_none() && !self.publishers.can_resume(asked, &self.plan.shape, version)
    }

    /// Refuses a subscription that asks for what this kind of view cannot give.
    pub fn require_subscribable(
        &self,
        Subscribing { window, after, .. }: &Subscribing,
        version: u64,
    ) -> Result<()> {
        let outcome = match (&self.outflow, after) {
            (None, Some(_)) => Err(Error::new(
                Code::NotFinal,
                "only a view with `emit: final` can be resumed; this one gives a snapshot",
            )),
            (Some(_), _) if !window.is_whole() => {
                Err(Error::new(Code::NotFinal, "a view with `emit: final` has no rows to take a page of"))
            }
            (Some(outflow), Some(after)) => outflow.history.require(*after, version),
            _ => Ok(()),
        };
        outcome.map_err(|error| error.about(format_args!("view `{}`", self.name)))
    }

    /// Asks for the groups that a new subscriber needs, unless it will share a publisher that has them.
    pub fn expect(&mut self, matching: &Match, window: PageRequest) {
        if !self.publishers.has(matching, window, &self.plan.shape) {
            self.ask(matching, 1);
        }
    }

    pub fn subscribe(
        &mut self,
        asked: Subscribing,
        outbox: &Outbox,
        version: u64,
        workers: &mut Workers,
    ) -> Result<Subscription> {
        let (sender, subscription) =
            outbox.open(self.name.clone(), asked.matching.clone(), asked.buffer, self.outflow.is_some());
        let shape = Arc::clone(&self.plan.shape);
        let (publishers, outflow, mut moment) = self.parts(version, workers);
        if let Some(outflow) = outflow {
            outflow.history.replay(&asked, &sender, &moment, &outbox.log.borrow(), &shape);
        }
        publishers.subscribe(asked, sender, &shape, outbox, &mut moment)?;
        Ok(subscription)
    }

    /// Ends the parked subscriptions whose pages have cost too much.
    pub fn drop_wasted_publishers(&mut self) {
        for matching in std::mem::take(&mut self.publishers.wasted) {
            self.drop_subscribers(&matching);
        }
    }

    /// Forgets the subscribers with this match who have gone.
    pub fn drop_subscribers(&mut self, matching: &Match) {
        for ended in self.publishers.prune(matching, &self.plan.shape) {
            self.ask(&ended, -1);
        }
    }
}
