//! Reads and subscriptions, and the groups of lazy views that they ask for.

use super::install::Revision;
use super::{Coordinator, Occasion, Work};
use crate::data::{Code, Error, Result, Snapshot};
use crate::publish::Subscription;
use crate::publish::{Match, PageRequest, Subscribing};

impl Coordinator {
    pub(crate) fn read(&mut self, name: &str, matching: &Match, window: PageRequest) -> Result<Snapshot> {
        let at = self.prepare(name, matching, window)?;
        let plan = &self.catalog.views[at].plan;
        let group = matching.group(plan);
        let max_groups = plan.lazy.map_or(0, |lazy| lazy.max_groups);
        // A group that an earlier read left behind is still up to date.
        if let Some(group) = &group
            && self.catalog.views[at].demand.refresh(group)
        {
            return self.catalog.views[at].read(matching, window, self.version, &mut self.workers);
        }
        // Subscribers hear nothing of this. If the read succeeds there is nothing to tell, and if not it is undone.
        self.catalog.ask(at, |view| view.ask(matching, 1));
        self.meet_demand(Occasion::Read)?;
        let snapshot = self.catalog.views[at].read(matching, window, self.version, &mut self.workers);
        self.catalog.ask(at, |view| match group {
            Some(group) if snapshot.is_ok() => {
                view.demand.keep(group);
                view.demand.trim(max_groups);
            }
            _ => view.ask(matching, -1),
        });
        self.meet_demand(Occasion::Read)?;
        snapshot
    }

    pub(crate) fn subscribe(&mut self, name: &str, subscribing: Subscribing) -> Result<Subscription> {
        let at = self.prepare(name, &subscribing.matching, subscribing.window)?;
        self.catalog.views[at].require_subscribable(&subscribing, self.version)?;
        let view = &mut self.catalog.views[at];
        view.coming_page = view.too_much_to_defer(&subscribing.matching, subscribing.window);
        if view.coming_page.is_some() {
            let outcome = self.replan(at, "to store its ranks");
            // An engine that has stopped has no views.
            if let Some((_, view)) = self.catalog.views.get_index_mut(at) {
                view.coming_page = None;
            }
            outcome?;
        }
        self.catalog.ask(at, |view| view.expect(&subscribing.matching, subscribing.window));
        self.meet_demand(Occasion::Aside)?;
        self.catalog.views[at].subscribe(subscribing, &self.outbox, self.version, &mut self.workers)
    }

    pub(crate) fn evict(&mut self, name: &str, matching: &Match) -> Result<()> {
        let at = self.prepare(name, matching, PageRequest::WHOLE)?;
        let plan = &self.catalog.views[at].plan;
        match matching.group(plan) {
            Some(group) => self.catalog.ask(at, |view| view.demand.evict(&group)),
            None if plan.lazy.is_none() || matching.0.is_empty() => {
                self.catalog.ask(at, |view| view.demand.trim(0))
            }
            None => {
                let message =
                    format!("to evict from `{name}`, match every key of its `aggregate`, or nothing at all");
                return Err(Error::new(Code::InvalidParameter, message));
            }
        }
        self.meet_demand(Occasion::Aside)
    }

    /// Finds a view, and has it store the columns of a match.
    fn prepare(&mut self, name: &str, matching: &Match, window: PageRequest) -> Result<usize> {
        let at = self.catalog.find_view(name)?;
        if self.catalog.views[at].prepare_for(matching, window)? {
            // A view that defers ranks reads no stream, so even a one-off run has kept its rows.
            if !self.catalog.views[at].plan.defers_ranks {
                self.require_unsealed()?;
            }
            self.replan(at, "to match a deferred cell")?;
        }
        let possible = matching.require_possible(&self.catalog.views[at].plan.shape);
        possible.map_err(|error| error.about(format_args!("view `{name}`")))?;
        Ok(at)
    }

    /// Builds a view again, for a `purpose` that takes storing something which it has deferred.
    fn replan(&mut self, at: usize, purpose: &str) -> Result<()> {
        let view = &self.catalog.views[at];
        let revision =
            Revision::replanning(&view.definition, &self.catalog, &self.language).map_err(|error| {
                error.about(format_args!("view `{}` must be built again {purpose}", view.name))
            })?;
        self.advance(Work { revision, ..Work::default() })
    }
}
