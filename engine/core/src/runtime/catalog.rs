//! The installed datasets and views, and which reads which.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};

use super::dataset::Dataset;
use super::producers::Producers;
use super::readers::Readers;
use super::suspension::Suspension;
use super::view::{Upstream, View};
use crate::compile::Planning;
use crate::connector::Provenance;
use crate::data::error::quoted_list;
use crate::data::{CLOCK, Code, Error, Name, Result, Stale};
use crate::front::document::{Definition, Pipeline};
use crate::logical::Timeline;
use crate::physical::Plan;
use crate::publish::{Lineage, Match};
use crate::worker::{ViewId, Workers};

#[derive(Default)]
pub(super) struct Catalog {
    pub datasets: IndexMap<Name, Dataset, RandomState>,
    pub views: IndexMap<Name, View, RandomState>,
    /// The producers of each dataset that has a clock.
    pub producers: IndexMap<Name, Producers, RandomState>,
    /// Where the rows came from, for each dataset that has a source.
    pub provenances: BTreeMap<Name, Provenance>,
    /// The datasets that may differ from their sources.
    pub stale: BTreeMap<Name, Stale>,
    pub planning: Planning,
    /// The most rows that a read may go through in one tick.
    pub most_at_once: usize,
    /// The views that read each dataset or view that has any.
    pub readers: HashMap<Name, Readers, RandomState>,
    /// The lazy views whose demand may have changed since the last tick.
    pub asked: Vec<Name>,
    /// The views that are to store their joins' rows once the present transaction is done.
    pub wasteful: IndexSet<Name, RandomState>,
    /// The views for which something that reads have left behind may have cost more than it is worth.
    pub costly: IndexSet<Name, RandomState>,
    pub suspended: IndexSet<Name, RandomState>,
    /// The views that read a stream, and all the views and datasets under them.
    pub pinned: HashSet<Name, RandomState>,
    /// The views in which a failing row has halted a reservoir.
    pub halted: IndexSet<Name, RandomState>,
    /// The views that the workers have yet to drop.
    pub dropped_views: Vec<ViewId>,
    /// The names of the final views.
    pub finals: IndexSet<Name, RandomState>,
    /// The final views that were built between two versions, and hold their rows for the next.
    pub held_back: Vec<Name>,
}

/// How a new view comes to have its rows.
pub(super) enum Arrival {
    /// Within its first tick.
    AtOnce,
    /// It has them, from slices that took this long.
    Drafted(Duration),
    /// It did not fit.
    Suspended(Suspension),
}

impl Catalog {
    pub fn find_view(&self, name: &str) -> Result<usize> {
        if self.datasets.contains_key(name) {
            return Err(Error::new(
                Code::UnknownView,
                format!("`{name}` is a dataset; to see its rows, make a view with `from: {name}`"),
            ));
        }
        let known = self.lasting_views().map(|(name, _)| &**name);
        self.views.get_index_of(name).ok_or_else(|| Error::unknown(Code::UnknownView, "view", name, known))
    }

    /// All but the clock.
    pub fn listed_datasets(&self) -> impl Iterator<Item = (&Name, &Dataset)> + Clone {
        self.datasets.iter().filter(|(name, _)| &***name != CLOCK)
    }

    /// Those that are not [transient](Definition::is_transient).
    pub fn lasting_views(&self) -> impl Iterator<Item = (&Name, &View)> {
        self.views.iter().filter(|(_, view)| !view.definition.is_transient)
    }

    /// The view that reads a dataset, if there is just one.
    pub fn sole_reader(&self, dataset: &str) -> Option<&View> {
        let readers = self.readers.get(dataset).filter(|readers| readers.len() == 1)?;
        self.views.get(readers.all().next()?)
    }

    /// Gives a new dataset the producers that it is declared to wait for.
    pub fn start_producers(&mut self, name: &Name, dataset: &Dataset) {
        self.producers.swap_remove(name);
        let Some(clock) = &dataset.schema.clock else { return };
        self.producers.entry(name.clone()).or_default().expect_all(clock, Duration::ZERO);
    }

    /// Gives a dataset another declaration, under which its producers carry on.
    pub fn redeclare(&mut self, name: Name, dataset: Dataset, now: Duration) {
        match &dataset.schema.clock {
            Some(clock) => self.producers.entry(name.clone()).or_default().expect_all(clock, now),
            None => _ = self.producers.swap_remove(&name),
        }
        self.datasets.insert(name, dataset);
    }

    /// The dataset whose `time.late` names this bag, if there is any.
    pub fn late_source(&self, bag: &str) -> Option<&Name> {
        self.producers.keys().find(|name| self.datasets[*name].schema.late() == Some(bag))
    }

    /// The final views that wait for a dataset's watermark.
    pub fn finals_waiting_for<'c>(&'c self, dataset: &'c str) -> impl Iterator<Item = &'c Name> {
        let waits = |timeline: &Timeline| timeline.waits_for(dataset);
        self.finals.iter().filter(move |name| self.views[*name].plan.timeline.as_ref().is_some_and(waits))
    }

    /// Those of a pipeline's views that are not installed in the same form.
    pub fn news_in(&self, pipeline: &Pipeline) -> Vec<Arc<Definition>> {
        let is_news = |view: &&Arc<Definition>| {
            self.views.get(&*view.name.value).is_none_or(|old| old.definition.text != view.text)
        };
        pipeline.views.iter().filter(is_news).cloned().collect()
    }

    /// The names of all the datasets and views that a view reads, itself or through other views.
    pub fn under<'c>(&'c self, view: &'c Definition) -> HashSet<&'c str, RandomState> {
        let mut under = HashSet::default();
        let mut pending = Vec::from_iter(view.inputs().into_iter().map(|input| &*input.value));
        while let Some(name) = pending.pop() {
            if under.insert(name)
                && let Some(below) = self.views.get(name)
            {
                pending.extend(below.inputs.iter().map(|input| &**input));
            }
        }
        under
    }

    /// The rows of the datasets among those.
    pub fn rows_under(&self, view: &Definition) -> usize {
        self.under(view)
            .into_iter()
            .filter_map(|name| self.datasets.get(name))
            .map(|dataset| dataset.rows)
            .sum()
    }

    /// Whether a view has too many rows under it to go through in one tick, and could be built again instead.
    pub fn needs_slices(&self, view: &Definition) -> bool {
        self.rows_under(view) > self.most_at_once && !self.pinned.contains(&*view.name.value)
    }

    fn datasets_read_by<'c>(&'c self, view: &'c Definition) -> impl Iterator<Item = &'c Dataset> {
        view.inputs().into_iter().filter_map(|input| self.datasets.get(&*input.value))
    }

    /// Whether a view has read rows that are gone, so that it cannot be built again from nothing.
    pub fn has_lost_rows(&self, view: &View) -> bool {
        let mut sources = view.plan.reservoirs.iter().flat_map(|reservoir| &reservoir.sources);
        sources.any(|source| self.datasets[&source.dataset].may_have_lost_rows())
            || self.looked_up_on_arrival(view).next().is_some()
            || self.datasets_read_by(&view.definition).any(|dataset| dataset.read_once.is_some())
    }

    /// The datasets of which a view has rows with the matches that those had as they arrived, and may not have now.
    pub fn looked_up_on_arrival<'c>(&'c self, view: &'c View) -> impl Iterator<Item = &'c Name> {
        let reservoirs = view.plan.reservoirs.iter().filter(|reservoir| !reservoir.lookups.is_empty());
        let datasets = reservoirs.flat_map(|reservoir| &reservoir.sources).map(|source| &source.dataset);
        datasets.filter(|name| self.datasets[*name].progress.arrivals > 0)
    }

    /// Whether a dataset has rows, or any does that is under a view.
    #[inline]
    pub fn has_data(&self, name: &str) -> bool {
        match self.datasets.get(name) {
            Some(dataset) => dataset.has_data(),
            None => self.views.get(name).is_some_and(|view| view.has_data),
        }
    }

    pub fn is_suspended(&self, name: &str) -> bool {
        self.suspended.contains(name)
    }

    /// What a view must be suspended with, if it reads one that is.
    pub fn suspension_under(&self, view: &Definition) -> Option<Suspension> {
        let mut inputs = view.inputs().into_iter().filter_map(|input| self.views.get(&*input.value));
        inputs.find_map(|input| input.suspension.as_ref().map(Suspension::inherited))
    }

    fn pin_if_over_stream(&mut self, name: &Name) {
        let view = &self.views[name];
        if !view.plan.reservoirs.is_empty() {
            let under = Vec::from_iter(self.under(&view.definition).into_iter().map(Name::from));
            self.pinned.extend(under.into_iter().chain([name.clone()]));
        }
    }

    /// Works out again what is pinned, now that a view has gone that may have been.
    fn unpin(&mut self, gone: &Name) {
        if self.pinned.contains(gone) {
            let pinned = std::mem::take(&mut self.pinned);
            for name in Vec::from_iter(pinned.into_iter().filter(|name| self.views.contains_key(name))) {
                self.pin_if_over_stream(&name);
            }
        }
    }

    /// Adds a view or replaces it. Unless it has been drafted or its dataflow is the same, it is to be built in the next
    /// tick. Its inputs must be in place.
    pub fn put_view(
        &mut self,
        definition: Arc<Definition>,
        plan: Plan,
        arrival: Arrival,
        workers: &mut Workers,
    ) -> Result<Name> {
        let lineage = self.lineage(&definition);
        if let Some(old) = self.views.get_mut(&*definition.name.value)
            && old.plan.fingerprint == plan.fingerprint
            && matches!(arrival, Arrival::AtOnce)
        {
            // The views that read it know it by that fingerprint, and would not be filled again if it were built anew.
            old.lineage = lineage;
            old.replan(definition, plan);
            return Ok(old.name.clone());
        }

        let old = self.views.get(&*definition.name.value);
        let suspension = match &arrival {
            Arrival::Drafted(_) => None,
            Arrival::Suspended(suspension) => Some(suspension.clone()),
            Arrival::AtOnce => self
                .suspension_under(&definition)
                .or_else(|| old.filter(|old| old.definition.text == definition.text)?.suspension.clone()),
        };
        self.dropped_views.extend(old.filter(|old| old.suspension.is_none()).map(View::id));
        let input_views = definition.inputs().into_iter().filter_map(|input| self.views.get(&*input.value));
        let depth = input_views.map(|input| input.depth + 1).max().unwrap_or(0);
        let mut view = View::new(lineage, definition, plan, depth);
        let name = view.name.clone();
        if let Arrival::Drafted(time) = arrival {
            view.was_drafted = true;
            view.build_time = time;
        }
        view.suspension = suspension;
        let is_suspended = view.suspension.is_some();
        let inputs = view.inputs.clone();
        let dataflow = Arc::clone(&view.plan.dataflow);
        // The views that read the one that it replaces need all its groups too.
        if self.readers.contains_key(&name) {
            view.ask(&Match::default(), 1);
        }
        if let Some(old) = self.views.get_mut(&name) {
            view.succeed(old, workers)?;
        }
        if let Some(old) = self.views.insert(name.clone(), view) {
            self.unlink(&old);
        }
        if is_suspended {
            self.suspended.insert(name.clone());
        }
        self.pin_if_over_stream(&name);
        if lineage.is_final {
            self.finals.insert(name.clone());
        }
        for input in inputs {
            let readers = self.readers.entry(input.clone()).or_default();
            readers.add(&name, dataflow.routes(&input));
            if readers.len() == 1 {
                self.ask_all_of(&input, 1);
            }
        }
        Ok(name)
    }

    /// Notes that an input has gained its first reader (`diff` 1) or lost its last (-1). If the input is a lazy view,
    /// it must have all its groups for as long as another reads it.
    fn ask_all_of(&mut self, input: &str, diff: i64) {
        if let Some(at) = self.views.get_index_of(input) {
            self.ask(at, |view| view.ask(&Match::default(), diff));
            // If it was built to have them all, that is given up in time as if a read had wanted it.
            if diff < 0 && self.views[at].plan.has_all_groups {
                self.views[at].want_all_groups(false);
                self.costly.insert(self.views[at].name.clone());
            }
        }
    }

    /// Applies a `change` to a view, and has the next tick run that view if the demand for its groups has changed.
    pub fn ask<T>(&mut self, view: usize, change: impl FnOnce(&mut View) -> T) -> T {
        let view = &mut self.views[view];
        let outcome = change(view);
        if view.demand.has_news() {
            self.asked.push(view.name.clone());
        }
        outcome
    }

    pub fn remove_view(&mut self, name: &str) -> Result<Name> {
        let at = self.find_view(name)?;
        self.require_unread("view", name)?;
        let (name, view) = self.views.shift_remove_index(at).expect("it was just found");
        self.unlink(&view);
        self.dropped_views.extend(view.suspension.is_none().then(|| view.id()));
        Ok(name)
    }

    pub fn remove_dataset(&mut self, name: &str) -> Result<Name> {
        let unknown = || {
            Error::unknown(
                Code::UnknownDataset,
                "dataset",
                name,
                self.listed_datasets().map(|(name, _)| &**name),
            )
        };
        let at = self.datasets.get_index_of(name).ok_or_else(unknown)?;
        self.require_unread("dataset", name)?;
        if let Some(stream) = self.late_source(name) {
            let message =
                format!("dataset `{name}` takes the late rows of `{stream}`, which must be dropped first");
            return Err(Error::new(Code::InUse, message));
        }
        self.producers.swap_remove(name);
        Ok(self.datasets.shift_remove_index(at).expect("it was just found").0)
    }

    fn require_unread(&self, noun: &str, name: &str) -> Result<()> {
        let Some(readers) = self.readers.get(name) else { return Ok(()) };
        let mut readers = Vec::from_iter(readers.all());
        readers.sort_by_key(|reader| self.views.get_index_of(*reader));
        let message = format!(
            "{noun} `{name}` is read by {}, which must be dropped first",
            quoted_list(&readers, "and")
        );
        Err(Error::new(Code::InUse, message))
    }

    /// A checksum of all the definitions that a view's rows follow from. A final view's rows go on whatever those
    /// become, so it has a random number, which it keeps for as long as it is there and is final.
    fn lineage(&self, view: &Definition) -> Lineage {
        if view.is_final {
            let old = self.views.get(&*view.name.value).map(|old| old.lineage).filter(|old| old.is_final);
            return old.unwrap_or_else(|| Lineage { checksum: super::random() as u32, is_final: true });
        }
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(view.name.value.as_bytes());
        checksum.update(view.text.as_bytes());
        for input in view.named_inputs().into_iter().map(|input| &*input.value) {
            match self.datasets.get(input) {
                Some(dataset) => checksum.update(dataset.declaration.as_deref().unwrap_or("").as_bytes()),
                None => checksum.update(&self.views[input].lineage.checksum.to_le_bytes()),
            }
        }
        Lineage { checksum: checksum.finalize(), is_final: false }
    }

    /// Takes a view out of its inputs' lists of readers.
    fn unlink(&mut self, view: &View) {
        self.finals.swap_remove(&view.name);
        self.suspended.swap_remove(&view.name);
        self.halted.swap_remove(&view.name);
        self.unpin(&view.name);
        for input in &view.inputs {
            let readers = self.readers.get_mut(input).expect("a view is among its inputs' readers");
            readers.remove(&view.name, view.plan.dataflow.routes(input));
            if readers.len() == 0 {
                self.readers.remove(input);
                self.ask_all_of(input, -1);
            }
        }
    }

    /// Removes the undeclared datasets that were never written and that nothing names, and returns their names.
    /// Those that are `created` count as undeclared, and a build may have some that it `reads`.
    pub fn remove_unused_datasets(&mut self, created: &[Name], reads: impl Fn(&str) -> bool) -> Vec<Name> {
        let streams = self.producers.keys().map(|name| &self.datasets[name]);
        let late_bags = Vec::from_iter(streams.filter_map(|stream| stream.schema.late()).map(Name::from));
        let unused = |name: &Name, dataset: &mut Dataset| {
            (dataset.declaration.is_none() || created.contains(name))
                && dataset.progress.arrivals == 0
                && !self.readers.contains_key(name)
                && !late_bags.contains(name)
                && !reads(name)
        };
        let unused = Vec::from_iter(self.datasets.extract_if(.., unused).map(|(name, _)| name));
        self.producers.retain(|name, _| !unused.contains(name));
        unused
    }

    /// The positions of `views` and of every view that depends on them or on `datasets`, each after its inputs.
    pub fn downstream(&self, datasets: &[Name], views: &[Name]) -> Vec<usize> {
        let readers = |name: &Name| self.readers.get(name).into_iter().flat_map(Readers::all);
        let position = |name: &Name| self.views.get_index_of(name);
        let mut found: Vec<usize> =
            datasets.iter().flat_map(readers).chain(views).filter_map(position).collect();
        let mut seen = HashSet::<usize, RandomState>::default();
        // A breadth-first search, in which `found` is also the queue.
        let mut next = 0;
        while let Some(&at) = found.get(next) {
            let mut readers = readers(&self.views[at].name).peekable();
            if readers.peek().is_some() && seen.insert(at) {
                found.extend(readers.filter_map(position));
            }
            next += 1;
        }
        found.sort_unstable_by_key(|at| (self.views[*at].depth, *at));
        found.dedup();
        found
    }

    /// What a view needs to know of what it reads, once that is up to date.
    pub fn upstream_of(&self, view: usize) -> Upstream {
        let view = &self.views[view];
        let has_data = |name: &Name| self.has_data(name);
        let has_all_data = |name: &Name| match self.views.get(name) {
            Some(below) => below.has_all_data,
            None => has_data(name),
        };
        let mut upstream = Upstream::default();
        // The clock's row says nothing of the columns that a view will have.
        let tables = || view.inputs.iter().filter(|name| &***name != CLOCK);
        upstream.has_data = tables().any(has_data);
        upstream.has_all_data = tables().all(has_all_data);
        // An unknown name is an error only once an input that could have had it has rows.
        let unresolved = view.plan.unresolved.iter().filter(|name| name.under.iter().any(has_data));
        upstream.unresolved = unresolved.map(|name| name.error.clone()).collect();
        for below in view.inputs.iter().filter_map(|name| self.views.get(name)) {
            below.pass_on(&mut upstream);
        }
        if !self.stale.is_empty() {
            upstream.stale.extend(view.inputs.iter().filter_map(|name| self.stale.get(name)).cloned());
            upstream.stale.sort_by(|one, other| one.dataset.cmp(&other.dataset));
            upstream.stale.dedup();
        }
        upstream
    }
}
