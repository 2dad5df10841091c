//! Fills the indexes that reads need, and gives up what reads have left behind once it is not worth keeping.

use std::time::{Duration, Instant};

use super::Coordinator;
use super::tasks::{LEASE, Task};
use super::view::IndexState;
use crate::data::{Name, Result};

impl Coordinator {
    /// Does a slice of a view's indexes, and returns whether they are as they should be.
    pub(super) fn index_slice(&mut self, name: &Name) -> Result<bool> {
        let Some(view) = self.catalog.views.get(name).filter(|view| view.suspension.is_none()) else {
            return Ok(true);
        };
        let rows = self.slice_rows(view.indexes.pace);
        let start = Instant::now();
        let report = self.workers.index(view.id(), view.indexes.wanted(), rows)?;
        let time = start.elapsed();

        let is_past_limit = self.stays_past_limit()?;
        let view = &mut self.catalog.views[name];
        if report.is_done {
            view.indexes.end_filling(IndexState::Ready);
            return Ok(true);
        }
        view.indexes.pace.follow(time);
        view.indexes.unasked += time;
        if is_past_limit {
            view.indexes.end_filling(IndexState::Unfit);
        } else if self.has_thread && view.indexes.unasked > LEASE {
            view.give_up_indexes(|index| index.state == IndexState::Filling);
        }
        Ok(false)
    }

    /// Has the workers drop every index that no subscriber needs, and returns whether that has freed anything.
    pub(super) fn shed_indexes(&mut self) -> Result<bool> {
        let before = self.workers.memory();
        for view in self.catalog.views.values_mut().filter(|view| view.suspension.is_none()) {
            if view.give_up_indexes(|index| index.state != IndexState::Unfit) {
                self.workers.index(view.id(), view.indexes.wanted(), 1)?;
                self.tasks.add(Task::Index(view.name.clone()));
            }
        }
        self.free_garbage()?;
        Ok(self.workers.memory() < before)
    }

    /// Has [`Coordinator::review`] look at every view by a time.
    pub(super) fn review_at(&mut self, time: Instant) {
        self.next_review = Some(self.next_review.map_or(time, |next| next.min(time)));
    }

    /// Has it do so once something that was last used at a time is idle.
    pub(super) fn review_when_idle(&mut self, last_use: Instant) {
        if let Some(time) = last_use.checked_add(self.idle_time()) {
            self.review_at(time);
        }
    }

    /// It is never so short that a read could lose what it has just waited for.
    fn idle_time(&self) -> Duration {
        Duration::from_secs(self.language.limits.idle_seconds.max(1) as u64)
    }

    /// Gives up what has become costly, and if it is time, what has become idle.
    pub(super) fn review(&mut self) -> Result<()> {
        while let Some(name) = self.catalog.costly.pop() {
            self.review_view(&name, None)?;
            self.review_when_idle(Instant::now());
        }
        let now = Instant::now();
        if self.next_review.take_if(|next| *next <= now).is_none() {
            return Ok(());
        }
        for name in Vec::from_iter(self.catalog.views.keys().cloned()) {
            self.review_view(&name, now.checked_sub(self.idle_time()))?;
            if let Some(last_use) = self.catalog.views[&name].oldest_use() {
                // Each review looks at every view, so they are kept apart.
                self.review_when_idle(last_use + self.idle_time() / 8);
            }
        }
        Ok(())
    }

    fn review_view(&mut self, name: &Name, idle_before: Option<Instant>) -> Result<()> {
        let Some(at) = self.catalog.views.get_index_of(name) else { return Ok(()) };
        self.catalog.ask(at, |view| {
            view.drop_wasted_publishers();
            view.demand.trim_read_before(idle_before);
            // A group that nobody is reading must not fail the view for its subscribers.
            if view.has_failing_groups() {
                view.demand.trim(0);
            }
        });

        let view = &mut self.catalog.views[at];
        let (effort, rows) = (view.effort, view.rows);
        if view
            .give_up_indexes(|index| index.is_costly(effort, rows) || Some(index.last_use.at) <= idle_before)
        {
            self.tasks.add(Task::Index(name.clone()));
        }
        let can_give_up = view.suspension.is_none() && self.builds.again(name).is_none() && !self.is_sealed;
        if can_give_up && view.give_up_stored(idle_before).is_some() {
            self.build_again(name)?;
        }
        Ok(())
    }
}
