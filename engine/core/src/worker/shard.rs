//! One worker's datasets and dataflows, and how it carries out a command.
//!
//! Each view is a dataflow of its own, fed by the worker with the edits of its input. So a tick
//! wakes only the views that it concerns, however many others there are.
//!
//! A shared index is a small view too, which the coordinator does not know of. It is built with the
//! first view that reads it, brought up to date as soon as its source is, and dropped with the last.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::fast::RandomState;
use tallyflow_operators::ops::operator::{Context, Edit, Failures, Measure, Settings, Tick};
use tallyflow_operators::value::Row;
use timely::worker::Worker;

use super::dataset::Dataset;
use super::protocol::{Command, Reply, Report};
use super::render::{Changes, Rendered, render};
use super::store::Store;
use super::{Asks, Halt, Step, ViewReport, ViewWork};
use crate::data::Name;
use crate::data::Result;
use crate::plan::{Dataflow, INPUT, Inlet, Node, NodeOp, SharedIndex};

/// Edits go in so many at a time, so that they are still in the cache when the last operator has them.
const CHUNK: usize = 1024;

pub(super) struct Shard {
    pub worker: Worker,
    pub halt: Halt,
    settings: Settings,
    tables: HashMap<Name, Dataset, RandomState>,
    views: HashMap<Name, View, RandomState>,
    /// The names, among those views, of the indexes of each dataset or view. No list is empty.
    indexes: HashMap<Name, Vec<Name>, RandomState>,
    /// What has changed so far in this tick.
    changes: HashMap<Name, Changes, RandomState>,
    /// The rows that a dump has yet to give.
    undumped: std::vec::IntoIter<Row>,
}

struct View {
    dataflow: Rendered,
    failures: Failures,
    sites: usize,
    store: Store,
    /// By set.
    scalars: Vec<Row>,
    rows_in: u64,
}

impl Shard {
    pub fn new(worker: Worker, settings: Settings, halt: Halt) -> Self {
        let (tables, views, indexes, changes, undumped) = Default::default();
        Shard { worker, halt, settings, tables, views, indexes, changes, undumped }
    }

    pub fn execute(&mut self, command: Command) -> Result<Reply> {
        Ok(match command {
            Command::Step(step) => Reply::Step(self.step(step)?),
            Command::Read(name, selection, range) => {
                Reply::Read(self.view(&name).store.read(&selection, &range))
            }
            Command::Find(name, address) => Reply::Rows(Vec::from_iter(self.table(&name).find(&address))),
            Command::Dump(name) => Reply::Rows(self.dump(name)),
            Command::Measure(name) => Reply::Measure(self.measure(&name)),
        })
    }

    /// Runs dataflows, and sleeps when they wait for other workers, until `ready` gives something.
    pub fn wait<T>(&mut self, mut ready: impl FnMut(&Self) -> Option<T>) -> Result<T> {
        loop {
            if let Some(result) = ready(self) {
                return Ok(result);
            }
            self.halt.check()?;
            self.worker.step_or_park(None);
        }
    }

    fn dump(&mut self, dataset: Option<Name>) -> Vec<Row> {
        let rest = std::mem::take(&mut self.undumped);
        let mut rest = dataset.map_or(rest, |name| self.table(&name).rows(|row| row).into_iter());
        let rows = rest.by_ref().take(16 * CHUNK).collect();
        if rest.len() > 0 {
            self.undumped = rest;
        }
        rows
    }

    fn table(&mut self, name: &str) -> &mut Dataset {
        self.tables.get_mut(name).expect("the coordinator names only created datasets")
    }

    fn view(&mut self, name: &str) -> &mut View {
        self.views.get_mut(name).expect("the coordinator names only installed views")
    }

    fn step(&mut self, step: Step) -> Result<Report> {
        let rebuilt = step.views.iter().filter(|view| view.build.is_some()).map(|view| &view.name);
        let forgotten = Vec::from_iter(step.dropped.iter().chain(rebuilt));
        forgotten.iter().try_for_each(|name| self.forget(name))?;
        // Only once their readers have gone, since a dataflow that is being forgotten still runs.
        for index in Vec::from_iter(forgotten.iter().filter_map(|name| self.indexes.remove(*name)).flatten())
        {
            self.forget(&index)?;
        }

        let mut report = Report::default();
        for work in step.tables {
            if let Some(keeping) = work.create {
                self.tables.insert(work.name.clone(), Dataset::new(keeping));
            }
            let (edits, table) = self.table(&work.name).apply(work.writes, work.cutoff);
            report.tables.push(table);
            self.changes.insert(work.name.clone(), Changes { edits, scalars: Vec::new() });
            self.update_indexes(&work.name, step.tick)?;
        }

        for wave in step.views.chunk_by(|left, right| left.depth == right.depth) {
            wave.iter().try_for_each(|work| self.feed(work, step.tick))?;
            for work in wave {
                report.views.push(self.collect(work, step.tick)?);
                self.update_indexes(&work.name, step.tick)?;
            }
        }
        for (work, report) in step.views.iter().zip(&mut report.views) {
            if let Some(changes) = self.changes.remove(&work.name).filter(|_| work.watched) {
                report.edits = changes.edits;
            }
        }
        for (name, _) in self.changes.drain() {
            self.tables.get_mut(&name).into_iter().for_each(Dataset::end_tick);
        }
        if !forgotten.is_empty() {
            self.forget_unread_indexes()?;
        }
        Ok(report)
    }

    fn update_indexes(&mut self, source: &str, tick: Tick) -> Result<()> {
        let has_changed = |_: &&Vec<Name>| self.changes.contains_key(source);
        let indexes = self.indexes.get(source).filter(has_changed).cloned();
        indexes.into_iter().flatten().try_for_each(|index| self.run_index(index, None, tick))
    }

    fn require_index(
        &mut self,
        SharedIndex { name, source, spec, .. }: &SharedIndex,
        tick: Tick,
    ) -> Result<()> {
        if self.views.contains_key(name) {
            return Ok(());
        }
        let rows = Node { inputs: Vec::new(), op: NodeOp::Input(Inlet::Rows(source.clone())) };
        let nodes = vec![rows, Node { inputs: vec![0], op: NodeOp::Index(spec.clone()) }];
        let plan = Dataflow {
            nodes,
            rows: 1,
            scalars: Vec::new(),
            order: spec.order.clone(),
            sites: 1,
            is_final: false,
        };
        self.indexes.entry(source.clone()).or_default().push(name.clone());
        self.run_index(name.clone(), Some(Arc::new(plan)), tick)
    }

    fn run_index(&mut self, name: Name, build: Option<Arc<Dataflow>>, tick: Tick) -> Result<()> {
        let work =
            ViewWork { name, depth: 0, build, watched: false, asks: Asks::default(), frontiers: Vec::new() };
        self.feed(&work, tick)?;
        self.collect(&work, tick).map(drop)
    }

    fn forget_unread_indexes(&mut self) -> Result<()> {
        if self.indexes.is_empty() {
            return Ok(());
        }
        let inputs = self.views.values().flat_map(|view| &view.dataflow.inputs);
        let read: HashSet<&Name> = inputs
            .filter_map(
                |(inlet, _)| if let Inlet::Index(index, _) = inlet { Some(&index.name) } else { None },
            )
            .collect();
        let mut unread = Vec::new();
        self.indexes.retain(|_, names| {
            unread.extend(names.extract_if(.., |name| !read.contains(name)));
            !names.is_empty()
        });
        // Each waits for the other workers, so all must go in the same order.
        unread.sort_unstable();
        unread.iter().try_for_each(|name| self.forget(name))
    }

    /// Closes a view's inputs and lets its dataflow run out, which frees its state on every worker.
    fn forget(&mut self, name: &str) -> Result<()> {
        self.tables.remove(name);
        let Some(id) = self.views.remove(name).map(|view| view.dataflow.id) else { return Ok(()) };
        self.wait(|shard| (!shard.worker.installed_dataflows().contains(&id)).then_some(()))
    }

    fn build(&mut self, name: &Name, plan: &Dataflow, tick: Tick) -> Result<()> {
        plan.shared_indexes().try_for_each(|index| self.require_index(index, tick))?;
        let context = Context::new(self.settings.clone());
        let shared = |index: &SharedIndex| {
            self.views[&index.name].store.keeper().cloned().expect("an index keeps its rows")
        };
        let mut dataflow = render(&mut self.worker, plan, tick, &context, &shared);
        let store = Store::new(dataflow.last.take(), plan);
        let view = View {
            dataflow,
            failures: context.failures,
            sites: plan.sites,
            store,
            scalars: vec![Row::default(); plan.scalars.len()],
            rows_in: 0,
        };
        self.views.insert(name.clone(), view);
        Ok(())
    }

    /// All that a dataset or a view has, as if it had just arrived.
    fn everything_in(&mut self, name: &str) -> Vec<Edit> {
        match self.tables.get_mut(name) {
            Some(table) => table.rows(Edit::add),
            None => self.view(name).store.rows().into_iter().map(Edit::add).collect(),
        }
    }

    fn feed(&mut self, work: &ViewWork, tick: Tick) -> Result<()> {
        if let Some(plan) = &work.build {
            self.build(&work.name, plan, tick)?;
        }
        let (is_new, mut inputs) =
            (work.build.is_some(), std::mem::take(&mut self.view(&work.name).dataflow.inputs));
        let mut rows_in = None;
        for (inlet, handle) in &mut inputs {
            let edits: Cow<'_, [Edit]> = match inlet {
                Inlet::Index(_, false) if is_new => Cow::default(),
                Inlet::Rows(name) | Inlet::Index(SharedIndex { name, .. }, _)
                    if is_new && !self.tables.get(name).is_some_and(|table| table.is_all_new) =>
                {
                    self.everything_in(name).into()
                }
                Inlet::Rows(name) | Inlet::Index(SharedIndex { name, .. }, _) => {
                    self.changes.get(name).map_or_else(Cow::default, |changes| Cow::from(&changes.edits))
                }
                Inlet::Scalars(name, set) if is_new => {
                    vec![Edit::add(self.views[name].scalars[*set].clone())].into()
                }
                Inlet::Scalars(name, set) => {
                    let moved = self.changes.get(name).into_iter().flat_map(|changes| &changes.scalars);
                    moved
                        .filter(|(moved, _)| moved == set)
                        .map(|(_, scalars)| Edit::add(scalars.clone()))
                        .collect()
                }
                // Keys go to their owners from the first worker, but every worker must know who wants everything.
                Inlet::Keys if self.worker.index() > 0 => Cow::default(),
                Inlet::Keys => Cow::from(&work.asks.keys),
                Inlet::Everything => Cow::from(&work.asks.everything),
                Inlet::Frontier(barrier) => vec![work.frontiers[*barrier].edit()].into(),
            };
            let passing = match inlet {
                Inlet::Index(_, false) if is_new => None,
                Inlet::Rows(name) | Inlet::Index(SharedIndex { name, .. }, _) => self.tables.get(name),
                _ => None,
            };
            let passing = passing.map_or(&[][..], |table| &table.passing);
            let added = passing
                .chunks(CHUNK)
                .map(|writes| writes.iter().map(|write| Edit::add(write.row().clone())).collect());
            handle.advance_to(tick);
            for (at, mut chunk) in edits.chunks(CHUNK).map(<[Edit]>::to_vec).chain(added).enumerate() {
                if at > 0 {
                    self.halt.check()?;
                    self.worker.step();
                }
                handle.send_batch(&mut chunk);
            }
            handle.advance_to(tick + 1);
            // The first input is the view's `from`.
            rows_in.get_or_insert((edits.len() + passing.len()) as u64);
        }
        let view = self.view(&work.name);
        view.dataflow.inputs = inputs;
        view.rows_in += rows_in.unwrap_or(0);
        Ok(())
    }

    /// Waits for a view's dataflow to finish a tick, stores what it gave, and keeps it for the views built on it.
    fn collect(&mut self, work: &ViewWork, tick: Tick) -> Result<ViewReport> {
        let frontier = Rc::clone(&self.view(&work.name).dataflow.frontier);
        self.wait(|_| (frontier.get() > tick).then_some(()))?;
        let view = self.view(&work.name);
        let changes = view.dataflow.outflow.take();
        view.store.apply(&changes.edits);
        changes.scalars.iter().for_each(|(set, scalars)| view.scalars[*set] = scalars.clone());
        let held = view.dataflow.operators.iter().filter_map(|operator| operator.borrow().held()).collect();
        let report = ViewReport {
            edits: Vec::new(),
            scalars: changes.scalars.clone(),
            failures: view.failures.take(),
            held,
        };
        // Whatever reads a view that was just built is being built too, from its store.
        if work.build.is_none() || !view.store.keeps_rows() {
            self.changes.insert(work.name.clone(), changes);
        }
        Ok(report)
    }

    fn measure(&mut self, name: &str) -> Vec<Measure> {
        if let Some(table) = self.tables.get(name) {
            return vec![Measure { bytes: table.bytes() as u64, ..Measure::default() }];
        }
        let view = self.view(name);
        let mut sites = vec![Measure::default(); view.sites];
        view.dataflow.operators.iter().for_each(|operator| operator.borrow().measure(&mut sites));
        sites[INPUT] += Measure { rows_out: view.rows_in, bytes: view.store.bytes(), ..Measure::default() };
        sites
    }
}
