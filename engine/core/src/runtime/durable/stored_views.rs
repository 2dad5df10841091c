//! The views that a journal has, and the building of them as the engine is opened.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;

use super::savable::parts_of;
use crate::data::row::Layout;
use crate::data::{CLOCK, Error, Limits, Name, Result};
use crate::front::document::{Definition, Pipeline, map_key};
use crate::logical::{Origin, Past, ReservoirId};
use crate::physical::Plan;
use crate::publish::{History, Sending};
use crate::runtime::Coordinator;
use crate::runtime::backlogs::owner_of;
use crate::runtime::builds::Purpose;
use crate::runtime::checkpointing::Stored;
use crate::runtime::install::Revision;
use crate::runtime::tasks::Task;
use crate::runtime::ticket::Ticket;
use crate::runtime::view::Handover;
use crate::storage::manifest::SavedName;
use crate::storage::record::{Record, StoredLayout};
use crate::worker::{Loading, ReservoirStart};

#[derive(Default)]
pub(super) struct StoredViews {
    views: IndexMap<Name, StoredView>,
    /// For each reservoir, the last arrivals that its saved state has.
    pub starts: HashMap<ReservoirId, Vec<(Name, i64)>>,
}

#[derive(Default)]
struct StoredView {
    definition: String,
    /// Whether it has been defined since the checkpoint.
    is_new: bool,
    /// Format 1 has none.
    reservoirs: Vec<(ReservoirId, Option<usize>, Origin)>,
    sent: Option<i64>,
    lineage: Option<u32>,
    layout: Arc<Layout>,
    history: History,
}

/// The view of which a record tells, if it tells only of one.
pub(super) fn view_of<'r>(record: &Record<'r>) -> Option<&'r str> {
    match record {
        Record::Lineage { view, .. }
        | Record::Layout { view, .. }
        | Record::Sent { view, .. }
        | Record::Frontier { view, .. }
        | Record::Reservoirs { view, .. } => Some(view),
        _ => None,
    }
}

impl StoredViews {
    pub fn define(&mut self, name: &str, definition: &str, is_final: bool, is_new: bool) {
        let view = self.views.entry(name.into()).or_default();
        // A final view carries on from what it has sent, whatever its new definition is.
        let kept = if is_final { std::mem::take(view) } else { StoredView::default() };
        *view = StoredView { definition: definition.into(), is_new, reservoirs: Vec::new(), ..kept };
    }

    pub fn remove(&mut self, name: &str) {
        self.views.shift_remove(name);
    }

    /// Takes a record that tells of a view, unless there is no such view.
    pub fn take(&mut self, name: &str, record: Record<'_>, limits: &Limits) -> Option<()> {
        let view = self.views.get_mut(name)?;
        match record {
            Record::Lineage { checksum, .. } => view.lineage = Some(checksum),
            Record::Layout { layout, .. } => view.layout = Arc::new(layout.into()),
            Record::Sent { version, rows, .. } => {
                let rows = rows.into_iter().map(|row| row.row()).collect();
                view.history.push(Sending { version, layout: Arc::clone(&view.layout), rows }, limits);
            }
            Record::Frontier { sent, forgotten, .. } => {
                view.sent = Some(sent);
                view.history.forget(forgotten);
            }
            Record::Reservoirs { reservoirs, .. } => view.reservoirs = reservoirs,
            _ => unreachable!("no other record tells only of a view"),
        }
        Some(())
    }

    /// Plans them all. `unusable` is the error for one whose definition cannot be read.
    pub fn plan(&self, engine: &Coordinator, unusable: impl Fn(&str, &Error) -> Error) -> Result<Revision> {
        let mut definitions = Vec::new();
        let mut pasts = HashMap::new();
        for (name, view) in &self.views {
            let document = format!("views: {{{}: {}}}", map_key(name), view.definition);
            let pipeline = Pipeline::from_yaml_with(&document, &Limits::loosest())
                .map_err(|error| unusable(name, &error))?;
            let mut definition = Definition::clone(&pipeline.views[0]);
            // One that was stored with no clock calls a `now` of the host's.
            definition.clock.take_if(|_| !engine.catalog.datasets.contains_key(CLOCK));
            definitions.push(Arc::new(definition));
            if !view.reservoirs.is_empty() {
                pasts.insert(
                    name.clone(),
                    Past::Stored(view.reservoirs.iter().map(|(id, boundary, _)| (*id, *boundary)).collect()),
                );
            }
        }
        Revision::restoring(&definitions, &pasts, &engine.catalog, &engine.language)
    }

    /// Forgets the caches that are of no use, given the datasets that are not as the checkpoint has them. Returns the
    /// views that have some state to be loaded or to be replayed, with all those under them.
    pub fn choose_early(
        &self,
        engine: &Coordinator,
        revision: &Revision,
        mut moved_on: HashSet<String>,
        states: &mut HashMap<SavedName, Stored>,
    ) -> HashSet<String> {
        let mut usable = HashSet::new();
        let mut early = HashSet::new();
        for (view, plan) in &revision.views {
            let name = &view.name.value;
            let is_as_saved =
                |id| states.get(&SavedName::Reservoir(id)).is_some_and(|stored| stored.is_in_checkpoint);
            // What a final view holds also depends on what it has sent.
            let has_moved_on = (view.is_final && self.views[&**name].is_new)
                || !plan.reservoirs.iter().all(|reservoir| is_as_saved(reservoir.id));
            let has_cache = engine.note_cache(view, plan, &mut moved_on) && !has_moved_on;
            if has_moved_on {
                moved_on.insert(name.clone());
            }
            let caches = parts_of(plan)
                .map(|(_, part)| part.name)
                .filter(|name| has_cache && states.contains_key(name));
            let caches = Vec::from_iter(caches);
            if !caches.is_empty() || !plan.reservoirs.is_empty() {
                early.insert(name.clone());
            }
            usable.extend(caches);
        }
        states.retain(|name, _| !name.is_cache() || usable.contains(name));
        for (view, _) in revision.views.iter().rev() {
            if early.contains(&view.name.value) {
                early.extend(view.inputs().into_iter().map(|input| input.value.clone()));
            }
        }
        early
    }

    /// Builds or loads some of them.
    pub fn build(&mut self, engine: &mut Coordinator, views: Vec<(Arc<Definition>, Plan)>) -> Result<()> {
        let written = Vec::from_iter(views.iter().map(|(view, _)| Arc::clone(view)));
        let names = Vec::from_iter(written.iter().map(|view| Name::from(&*view.name.value)));
        let handovers = names
            .iter()
            .zip(&views)
            .map(|(name, (_, plan))| (name.clone(), self.handover(name, plan, engine)));
        let revision = Revision {
            handovers: handovers.filter(|(_, handover)| !handover.origins.is_empty()).collect(),
            views,
            ..Revision::default()
        };
        let ticket = Ticket::default();
        let number = engine.start_build(
            Purpose::Install { written, created: Vec::new(), ticket: ticket.clone() },
            revision,
        )?;
        engine.finish_task(&Task::Build(number))?;
        ticket.outcome().expect("the build has ended")?;
        for name in names {
            self.resume(engine, &name);
        }
        Ok(())
    }

    fn handover(&self, name: &Name, plan: &Plan, engine: &Coordinator) -> Handover {
        let mut handover = Handover::default();
        for (at, reservoir) in plan.reservoirs.iter().enumerate() {
            let stored = self.views[name].reservoirs.get(at).map(|(.., origin)| origin.clone());
            let mut origin = stored.unwrap_or_else(|| Origin {
                floors: vec![i64::MIN; reservoir.keepers.len()],
                ..Origin::default()
            });
            // One that has not been saved is filled from the rows that have yet to expire.
            if !reservoir.can_be_saved && !reservoir.sources[0].is_stream {
                let whole_from = engine.catalog.datasets[&reservoir.sources[0].dataset].whole_from();
                origin.floors.iter_mut().for_each(|floor| *floor = whole_from.max(*floor));
            }
            let after = self.starts.get(&reservoir.id).cloned().unwrap_or_default();
            let start =
                ReservoirStart { owner: owner_of(plan, reservoir), after, inherited: Loading::default() };
            handover.origins.push(origin);
            handover.starts.push((reservoir.id, Arc::new(start)));
        }
        handover
    }

    /// Has a view that has just been built carry on from what it had sent.
    fn resume(&mut self, engine: &mut Coordinator, name: &Name) {
        let StoredView { sent, lineage, mut history, .. } = std::mem::take(&mut self.views[name]);
        let view = &mut engine.catalog.views[name];
        view.lineage.checksum = lineage.unwrap_or(view.lineage.checksum);

        // A stored layout has no intrinsic orders, so the view's own takes its place if that is the same.
        let layout = &view.plan.output.layout;
        let stored = StoredLayout::from(&**layout);
        let sendings = history.sendings.make_contiguous();
        let runs = sendings.chunk_by_mut(|one, next| Arc::ptr_eq(&one.layout, &next.layout));
        for run in runs.filter(|run| StoredLayout::from(&*run[0].layout) == stored) {
            for sending in run {
                sending.layout = Arc::clone(layout);
            }
        }
        if let Some((outflow, sent)) = view.outflow.as_mut().zip(sent) {
            outflow.resume(sent, history);
        }
    }
}
