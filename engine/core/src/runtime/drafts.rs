//! Keeps the workers' drafts in step with what the builds need, as those come and go and the catalog changes.

use std::collections::HashSet;
use std::sync::Arc;

use super::Coordinator;
use super::builds::{Draft, DraftState, Purpose};
use super::install::Revision;
use crate::data::{Code, Error, Name, Result};
use crate::front::document::Definition;
use crate::worker::ViewId;

impl Coordinator {
    /// Plans every build again, over the catalog as it now is. Drafts whose plans are the same carry on.
    pub(super) fn replan_builds(&mut self) {
        for number in Vec::from_iter(self.builds.pending.keys().copied()) {
            self.replan_build(number);
        }
    }

    pub(super) fn replan_build(&mut self, number: u64) {
        let build = &self.builds.pending[&number];
        let revision = match &build.purpose {
            _ if build.failure.is_some() => return,
            // Nothing else happens while the engine opens, and its views are not held to the limits on new ones.
            Purpose::Install { .. } if self.is_opening => return,
            Purpose::Install { written, .. } => self.plan_install(written, number),
            Purpose::Again(name) | Purpose::Read(name, _) => self.plan_again(name),
        };
        let build = self.builds.pending.get_mut(&number).expect("it was there just now");
        match revision {
            Ok(revision) => build.revision = revision,
            Err(error) => build.fail(error),
        }
    }

    fn plan_install(&self, written: &[Arc<Definition>], number: u64) -> Result<Revision> {
        let awaited = self.builds.awaited_by(written, number);
        let known = HashSet::<&str>::from_iter(written.iter().chain(&awaited).map(|view| &*view.name.value));
        let is_there = |name: &str| {
            known.contains(name)
                || self.catalog.views.contains_key(name)
                || self.catalog.datasets.contains_key(name)
        };
        let mut inputs = written.iter().chain(&awaited).flat_map(|view| view.inputs());
        if let Some(gone) = inputs.find(|input| !is_there(&input.value)) {
            let message = format!("it reads `{}`, whose own install did not finish", gone.value);
            return Err(Error::new(Code::Cancelled, message));
        }
        Revision::writing(Vec::new(), written, &awaited, &self.catalog, &self.language)
    }

    pub(super) fn plan_again(&self, name: &str) -> Result<Revision> {
        let view = &self.catalog.views[self.catalog.find_view(name)?];
        Revision::replanning(&view.definition, &self.catalog, &self.language)
    }

    /// Drops the drafts that no build needs any more, and starts those that one does.
    pub(super) fn update_drafts(&mut self) -> Result<()> {
        self.list_drafts()?;
        self.start_drafts()
    }

    /// Works out which drafts each build needs, and drops the others.
    pub(super) fn list_drafts(&mut self) -> Result<()> {
        let Coordinator { builds, catalog, .. } = self;
        let mut old = std::mem::take(&mut builds.drafts);
        for build in builds.pending.values_mut() {
            build.drafts.clear();
            build.undrafted.clear();
            build.finished = 0;
            // The views that are to be suspended. Those that read them are too, and need no draft.
            let mut unbuilt = HashSet::new();
            let mut planned = HashSet::new();
            for (view, plan) in &build.revision.views {
                let (name, id) = (&*view.name.value, plan.fingerprint);
                let is_unbuilt = |input: &str| {
                    unbuilt.contains(input) || (!planned.contains(input) && catalog.is_suspended(input))
                };
                let has_unbuilt_input = view.inputs().iter().any(|input| is_unbuilt(&input.value));
                planned.insert(name);
                if has_unbuilt_input {
                    unbuilt.insert(name);
                } else if catalog.must_move_state(name, plan)
                    || view
                        .inputs()
                        .iter()
                        .any(|input| build.undrafted.iter().any(|name| **name == *input.value))
                {
                    build.undrafted.push(name.into());
                } else if !catalog.views.get(name).is_some_and(|old| old.runs(id)) {
                    let new = || Draft::new(Name::from(name), catalog.rows_under(view));
                    let draft =
                        builds.drafts.entry(id).or_insert_with(|| old.swap_remove(&id).unwrap_or_else(new));
                    if let DraftState::Unfit(_) = draft.state {
                        unbuilt.insert(name);
                    }
                    build.drafts.push(id);
                }
            }
        }
        self.drop_views(old.into_iter().filter(|(_, draft)| draft.is_started()).map(|(id, _)| id).collect())
    }

    /// Gives the workers the drafts that they lack.
    pub(super) fn start_drafts(&mut self) -> Result<()> {
        let Coordinator { builds, catalog, workers, .. } = self;
        for (view, plan) in builds.pending.values().flat_map(|build| &build.revision.views) {
            if let Some(draft) = builds.drafts.get_mut(&plan.fingerprint)
                && matches!(draft.state, DraftState::Planned)
            {
                // The subscribers who are to move to it need their indexes at the swap.
                let old = catalog.views.get(&*view.name.value);
                let indexes = old.map(|old| old.subscribers_indexes(&plan.shape)).unwrap_or_default();
                draft.valves = workers.draft(plan.fingerprint, &plan.dataflow, &indexes)?;
                draft.valves_left = draft.valves;
                draft.rows_passed = 0;
                draft.has_begun = false;
                draft.state = DraftState::Started;
            }
        }
        Ok(())
    }

    /// Has the workers drop the draft at a position and all after it, which may read it, so that they start again.
    pub(super) fn reset_drafts(&mut self, first: usize) -> Result<()> {
        let mut dropped = Vec::new();
        for (id, draft) in self.builds.drafts.iter_mut().skip(first).filter(|(_, draft)| draft.is_started()) {
            draft.state = DraftState::Planned;
            draft.pace = draft.pace.afresh();
            dropped.push(*id);
        }
        self.drop_views(dropped)
    }

    /// Whether any of these views, which are to be built at once, has a part that a draft may have half filled.
    pub(super) fn shares_with_drafts(&self, views: &[Name]) -> bool {
        let planned = self.builds.pending.values().flat_map(|build| &build.revision.views);
        let drafted = planned
            .filter(|(_, plan)| self.builds.drafts.get(&plan.fingerprint).is_some_and(Draft::is_started));
        let parts =
            HashSet::<_>::from_iter(drafted.flat_map(|(_, plan)| &plan.dataflow.parts).map(|part| part.id));
        let built = views.iter().map(|name| &self.catalog.views[name]).filter(|view| view.must_be_built());
        built.flat_map(|view| &view.plan.dataflow.parts).any(|part| parts.contains(&part.id))
    }

    /// Has the workers drop some views or drafts, apart from any tick.
    pub(super) fn drop_views(&mut self, views: Vec<ViewId>) -> Result<()> {
        if views.is_empty() {
            return Ok(());
        }
        self.forget_gatherings(&views);
        self.workers.drop_views(views)
    }
}
