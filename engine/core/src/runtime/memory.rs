//! Keeps the engine within `memory_bytes`: suspends the views that pass it, and builds those again when they may fit.
//!
//! Rows come first, since they may be the only copy. So does the state of a *pinned* view, which reads a stream or lies
//! under one that does. Everything else can be built again, and gives way.

use tallyflow_operators::ops::operator::Site;

use super::Coordinator;
use super::builds::{Build, DraftState, Purpose};
use super::suspension::Suspension;
use crate::data::{Name, Result};
use crate::worker::ViewId;

impl Coordinator {
    /// Frees something that no installed view needs: a read's index, or else the largest draft. Returns whether it has.
    pub(super) fn shed_something(&mut self) -> Result<bool> {
        if self.free_garbage()? || self.shed_indexes()? {
            return Ok(true);
        }
        let Some(largest) = self.largest_of(self.builds.started().collect())? else { return Ok(false) };
        self.give_up_draft(largest, None)?;
        Ok(true)
    }

    /// Has the workers free at once all that they have dropped, and returns whether that was anything.
    pub(super) fn free_garbage(&mut self) -> Result<bool> {
        let before = self.workers.memory();
        if self.workers.has_garbage() {
            self.workers.free_all()?;
        }
        Ok(self.workers.memory() < before)
    }

    /// Whether the engine is past its limit, even with all freed that has been dropped.
    pub(super) fn stays_past_limit(&mut self) -> Result<bool> {
        if self.is_past_limit() {
            self.free_garbage()?;
        }
        Ok(self.is_past_limit())
    }

    /// Whether a draft must be given up. A view takes more while it is filled than afterwards, and one that ran within
    /// the limit must open again within it. So an engine that is opening borrows the room that writes would use.
    pub(super) fn is_too_full_to_build(&mut self) -> Result<bool> {
        let limit = self.workers.ledger().limit();
        let most = if self.is_opening { limit.saturating_add(limit / 4) } else { limit };
        Ok(self.stays_past_limit()? && self.workers.memory() > most)
    }

    /// The view or draft that holds the most, unless that is too little to be worth freeing.
    fn largest_of(&mut self, views: Vec<ViewId>) -> Result<Option<ViewId>> {
        if views.is_empty() {
            return Ok(None);
        }
        let held = self.workers.count(Vec::new(), views.clone())?.each;
        let least = self.workers.ledger().limit() as u64 / 64;
        let largest = views.into_iter().zip(held).max_by_key(|(_, held)| held.bytes);
        Ok(largest.filter(|(_, held)| held.bytes > least).map(|(id, _)| id))
    }

    #[inline]
    pub(super) fn is_past_limit(&self) -> bool {
        self.workers.memory() > self.workers.ledger().limit()
    }

    fn room(&self) -> usize {
        self.workers.ledger().limit().saturating_sub(self.workers.memory())
    }

    /// Brings the engine back within its limit after a tick, as far as that can be done.
    #[cold]
    pub(super) fn shrink_to_limit(&mut self) -> Result<()> {
        while self.is_past_limit() {
            if self.shed_something()? {
                continue;
            }
            let views = self
                .catalog
                .views
                .values()
                .filter(|view| view.suspension.is_none() && !self.is_pinned(&view.name));
            let Some(largest) = self.largest_of(views.map(|view| view.id()).collect())? else { break };
            let site = self.largest_site(largest)?;
            let at =
                self.catalog.views.values().position(|view| view.id() == largest).expect("it is a view's");
            self.suspend(at, site)?;
            self.note_too_large(at);
        }
        Ok(())
    }

    /// Notes that a view which has just been suspended would not fit even if it were built again in slices.
    pub(super) fn note_too_large(&mut self, at: usize) {
        let (room, rows) = (self.room(), self.catalog.rows_under(&self.catalog.views[at].definition));
        let view = &mut self.catalog.views[at];
        view.suspension =
            view.suspension.take().map(|suspension| suspension.found_too_large(room, rows, view.build_time));
    }

    /// While the journal is read, a stream's rows are still on disk, so even its views may be suspended.
    #[inline]
    pub(super) fn is_pinned(&self, view: &Name) -> bool {
        !self.catalog.pinned.is_empty() && !self.is_opening && self.catalog.pinned.contains(view)
    }

    fn largest_site(&mut self, view: ViewId) -> Result<Site> {
        let sites = self.workers.measure(view)?.into_iter().enumerate();
        Ok(sites.max_by_key(|(_, measure)| measure.bytes).map_or(0, |(site, _)| site))
    }

    /// Suspends a view for what it holds at a site, and with it those that read it.
    fn suspend(&mut self, at: usize, site: Site) -> Result<()> {
        let name = self.catalog.views[at].name.clone();
        for above in self.catalog.downstream(&[], &[name]) {
            self.follow_suspended(above, (above == at).then_some(site))?;
        }
        self.drop_suspended()
    }

    /// Suspends a view that was `stopped_at` a site, or else reads one that is suspended, unless it is so already. Its
    /// subscribers are told of anything new.
    pub(super) fn follow_suspended(&mut self, at: usize, stopped_at: Option<Site>) -> Result<()> {
        let view = &self.catalog.views[at];
        if view.suspension.is_none() {
            let own = || {
                Suspension::new(
                    &view.name,
                    &view.plan,
                    stopped_at.unwrap_or(0),
                    self.workers.ledger().limit(),
                )
            };
            let suspension = self.catalog.suspension_under(&view.definition).unwrap_or_else(own);
            self.catalog.dropped_views.push(view.id());
            self.catalog.suspended.insert(view.name.clone());
            self.catalog.views[at].suspension = Some(suspension);
        }
        let upstream = self.catalog.upstream_of(at);
        let view = &mut self.catalog.views[at];
        if let Some(error) = view.follow_suspended(upstream, self.version, &mut self.workers)? {
            self.warnings.tell(&format!("view `{}` is suspended: {error}", view.name));
        }
        Ok(())
    }

    /// Has the workers drop the views that have just been suspended, and the drafts that read those.
    pub(super) fn drop_suspended(&mut self) -> Result<()> {
        let dropped = std::mem::take(&mut self.catalog.dropped_views);
        self.drop_views(dropped)?;
        self.update_drafts()?;
        self.workers.free_all()
    }

    /// Drops a draft that takes too much memory, at a site or at its largest. Its view is to be suspended.
    pub(super) fn give_up_draft(&mut self, id: ViewId, stopped_at: Option<Site>) -> Result<()> {
        let site = match stopped_at {
            Some(site) => site,
            None => self.largest_site(id)?,
        };
        match stopped_at {
            Some(_) => self.reset_drafts(self.first_unfilled_draft(id))?,
            None => self.drop_views(vec![id])?,
        }
        self.workers.free_all()?;
        let mut planned = self.builds.pending.values().flat_map(|build| &build.revision.views);
        let (view, plan) = planned.find(|(_, plan)| plan.fingerprint == id).expect("a build has planned it");
        let draft = &self.builds.drafts[&id];
        let suspension = Suspension::new(&draft.name, plan, site, self.workers.ledger().limit());
        let suspension = suspension.found_too_large(self.room(), self.catalog.rows_under(view), draft.time);
        self.builds.drafts[&id].state = DraftState::Unfit(Box::new(suspension));
        self.update_drafts()
    }

    fn is_reviving(&self) -> bool {
        let revives =
            |build: &Build| matches!(&build.purpose, Purpose::Again(view) if self.catalog.is_suspended(view));
        self.builds.pending.values().any(revives)
    }

    /// Whether a suspended view is being built again, or is only waiting for its turn.
    pub(super) fn is_being_revived(&self, at: usize) -> bool {
        let view = &self.catalog.views[at];
        self.builds.drafts.values().any(|draft| draft.name == view.name)
            || self.workers.has_garbage()
            || (self.is_reviving() && view.suspension.as_ref().is_some_and(Suspension::is_untried))
    }

    /// Starts to build again a suspended view that might fit now, and whose inputs are not suspended. They go one at a
    /// time, so as not to take each other's room.
    pub(super) fn revive_views(&mut self) -> Result<()> {
        for name in Vec::from_iter(self.catalog.suspended.iter().cloned()) {
            // The room that it would have is known once everything has been freed.
            if self.is_reviving() || self.workers.has_garbage() {
                break;
            }
            let view = &self.catalog.views[&name];
            let Some(suspension) = &view.suspension else { continue };
            let has_inputs = self.catalog.suspension_under(&view.definition).is_none();
            if !has_inputs || self.catalog.has_lost_rows(view) {
                continue;
            }
            if suspension.might_fit(self.room(), self.catalog.rows_under(&view.definition)) {
                let room = self.room();
                self.catalog.views[&name].suspension.as_mut().expect("it is suspended").try_again(room);
                if !self.build_again(&name)? {
                    self.note_too_large(self.catalog.find_view(&name)?);
                }
            } else if let Some(next) = suspension.next_try() {
                self.review_at(next);
            }
        }
        Ok(())
    }
}
