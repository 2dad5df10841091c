//! One worker's datasets and dataflows, and how it carries out a command.
//!
//! Each view is a dataflow of its own, fed by the worker with the edits of its input. So a tick
//! wakes only the views that it concerns, however many others there are.

use std::collections::HashMap;
use std::rc::Rc;

use foldhash::fast::RandomState;
use tallyflow_operators::operator::{Context, Edit, Failures, Measure, Scan, Settings, Tick};
use tallyflow_operators::table::Table;
use tallyflow_operators::value::Row;
use timely::worker::Worker;

use super::protocol::{Command, Reply, Report};
use super::render::{Changes, Rendered, render};
use super::store::Store;
use super::{Halt, Step, ViewReport, ViewWork};
use crate::Result;
use crate::plan::{Dataflow, INPUT, Name};

/// Edits go in so many at a time, so that they are still in the cache when the last operator has them.
const CHUNK: usize = 1024;

pub(super) struct Shard {
    pub worker: Worker,
    halt: Halt,
    settings: Settings,
    tables: HashMap<Name, Table, RandomState>,
    views: HashMap<Name, View, RandomState>,
    /// What has changed so far in this tick.
    changes: HashMap<Name, Changes, RandomState>,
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
        let (tables, views, changes) = Default::default();
        Shard { worker, halt, settings, tables, views, changes }
    }

    pub fn execute(&mut self, command: Command) -> Result<Reply> {
        Ok(match command {
            Command::Step(step) => Reply::Step(self.step(step)?),
            Command::Read(name, range) => Reply::Read(self.view(&name).store.read(&range)),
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

    fn view(&mut self, name: &str) -> &mut View {
        self.views.get_mut(name).expect("the coordinator names only installed views")
    }

    fn step(&mut self, step: Step) -> Result<Report> {
        let rebuilt = step.views.iter().filter(|view| view.build.is_some()).map(|view| &view.name);
        step.dropped.iter().chain(rebuilt).try_for_each(|name| self.forget(name))?;

        let mut report = Report::default();
        for work in step.tables {
            if let Some(addressing) = work.create {
                self.tables.insert(work.name.clone(), Table::new(addressing));
            }
            let table = self.tables.get_mut(&work.name).expect("the coordinator names only created datasets");
            let edits = table.apply(work.writes);
            report.table_rows.push(table.len());
            self.changes.insert(work.name, Changes { edits, scalars: Vec::new() });
        }

        for wave in step.views.chunk_by(|left, right| left.depth == right.depth) {
            wave.iter().try_for_each(|work| self.feed(work, step.tick))?;
            for work in wave {
                let frontier = Rc::clone(&self.view(&work.name).dataflow.frontier);
                self.wait(|_| (frontier.get() > step.tick).then_some(()))?;
                report.views.push(self.collect(work));
            }
        }
        for (work, report) in step.views.iter().zip(&mut report.views) {
            if let Some(changes) = self.changes.remove(&work.name).filter(|_| work.watched) {
                report.edits = changes.edits;
            }
        }
        self.changes.clear();
        Ok(report)
    }

    /// Closes a view's inputs and lets its dataflow run out, which frees its state on every worker.
    fn forget(&mut self, name: &str) -> Result<()> {
        self.tables.remove(name);
        let Some(id) = self.views.remove(name).map(|view| view.dataflow.id) else { return Ok(()) };
        self.wait(|shard| (!shard.worker.installed_dataflows().contains(&id)).then_some(()))
    }

    fn build(&mut self, name: &Name, plan: &Dataflow, tick: Tick) {
        let context = Context::new(self.settings.clone());
        let mut dataflow = render(&mut self.worker, plan, tick, &context);
        let store = Store::new(dataflow.last.take(), plan.order.clone());
        let view = View {
            dataflow,
            failures: context.failures,
            sites: plan.sites,
            store,
            scalars: vec![Row::default(); plan.scalars.len()],
            rows_in: 0,
        };
        self.views.insert(name.clone(), view);
    }

    /// All that a dataset or a view has, as if it had just arrived.
    fn everything_in(&mut self, name: &str, scalars_only: bool) -> Changes {
        if let Some(table) = self.tables.get_mut(name) {
            let mut edits = Vec::with_capacity(table.len());
            table.scan(&mut |row| edits.push(Edit::add(row)));
            return Changes { edits, scalars: Vec::new() };
        }
        let view = self.view(name);
        let rows = if scalars_only { Vec::new() } else { view.store.rows() };
        Changes {
            edits: rows.into_iter().map(Edit::add).collect(),
            scalars: view.scalars.iter().cloned().enumerate().collect(),
        }
    }

    fn feed(&mut self, work: &ViewWork, tick: Tick) -> Result<()> {
        if let Some(plan) = &work.build {
            self.build(&work.name, plan, tick);
        }
        let mut inputs = std::mem::take(&mut self.view(&work.name).dataflow.inputs);
        let mut rows_in = 0;
        for input in &mut inputs {
            input.handle.advance_to(tick);
            let filling =
                work.build.is_some().then(|| self.everything_in(&input.source, input.scalar_set.is_some()));
            match filling.as_ref().or_else(|| self.changes.get(&input.source)) {
                Some(changes) if input.scalar_set.is_some() => {
                    let wanted = changes.scalars.iter().filter(|(set, _)| Some(*set) == input.scalar_set);
                    wanted.for_each(|(_, scalars)| input.handle.send(Edit::add(scalars.clone())));
                }
                Some(changes) => {
                    for (at, chunk) in changes.edits.chunks(CHUNK).enumerate() {
                        if at > 0 {
                            self.halt.check()?;
                            self.worker.step();
                        }
                        input.handle.send_batch(&mut chunk.to_vec());
                    }
                    rows_in += changes.edits.len() as u64;
                }
                None => {}
            }
            input.handle.advance_to(tick + 1);
        }
        let view = self.view(&work.name);
        view.dataflow.inputs = inputs;
        view.rows_in += rows_in;
        Ok(())
    }

    /// Stores what a view's dataflow gave in this tick, and keeps it for the views built on it.
    fn collect(&mut self, work: &ViewWork) -> ViewReport {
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
        if work.build.is_none() {
            self.changes.insert(work.name.clone(), changes);
        }
        report
    }

    fn measure(&mut self, name: &str) -> Vec<Measure> {
        if let Some(table) = self.tables.get(name) {
            return vec![Measure { bytes: table.bytes() as u64, ..Measure::default() }];
        }
        let view = self.view(name);
        let mut sites = vec![Measure::default(); view.sites];
        view.dataflow.operators.iter().for_each(|operator| operator.borrow().measure(&mut sites));
        sites[INPUT] = Measure { rows_out: view.rows_in, bytes: view.store.bytes(), ..Measure::default() };
        sites
    }
}
