//! Carries out the coordinator's commands on one worker.
//!
//! Each view is a dataflow of its own, fed by the worker with the edits of its inputs. So a tick wakes only the views
//! that it concerns, however many others there are. A segment that views share runs before the first of them.

use std::rc::Rc;

use tallyflow_operators::ops::operator::{Measure, Tick};
use tallyflow_operators::value::Row;

use super::dataset::DatasetShard;
use super::feed::CHUNK;
use super::protocol::{Command, Reply, Report, TickWork, ViewReport, ViewWork};
use super::render::{Changes, Flow};
use super::shard::{Home, Shard};
use crate::data::{Name, Result};
use crate::logical::INPUT;
use crate::physical::Fingerprint;

impl Shard {
    pub fn execute(&mut self, command: Command) -> Result<Reply> {
        Ok(match command {
            Command::Tick(step) => Reply::Tick(self.step(step)?),
            Command::Read(name, selection, range) => {
                Reply::Read(self.view(&name).store.read(&selection, &range))
            }
            Command::Find(addresses) => {
                Reply::Found(addresses.iter().map(|(name, address)| self.table(name).find(address)).collect())
            }
            Command::Dump(name) => Reply::Rows(self.dump(name)),
            Command::Measure(name) => Reply::Measure(self.measure(&name)),
            Command::MeasureSegment(id) => Reply::Measure(self.segment(id).running.measure()),
        })
    }

    fn dump(&mut self, dataset: Option<Name>) -> Vec<Row> {
        let mut rest = std::mem::take(&mut self.undumped);
        if let Some(name) = dataset {
            rest = self.table(&name).rows(|row| row).into_iter();
        }
        let rows = rest.by_ref().take(16 * CHUNK).collect();
        if rest.len() > 0 {
            self.undumped = rest;
        }
        rows
    }

    fn step(&mut self, step: TickWork) -> Result<Report> {
        let installs = !step.dropped.is_empty() || step.views.iter().any(|work| work.build.is_some());
        let changed_segments = if installs { Some(self.install(&step)?) } else { None };
        let mut report = Report::default();
        for work in step.tables {
            if let Some(keeping) = work.create {
                self.tables.insert(work.name.clone(), DatasetShard::new(keeping));
            }
            let (edits, table) = self.table(&work.name).apply(work.writes, work.cutoff, &work.routed);
            report.tables.push(table);
            self.tick.changes.insert(work.name, Changes { edits, scalars: Vec::new() });
        }
        if step.is_first_half {
            return Ok(report);
        }

        let mut are_woken = Vec::new();
        for wave in step.views.chunk_by(|left, right| left.depth == right.depth) {
            for work in wave {
                are_woken.push(self.start_view(work, step.tick)?);
            }
            for (work, is_woken) in wave.iter().zip(are_woken.drain(..)) {
                report.views.push(self.finish_view(work, is_woken, step.tick)?);
            }
        }
        for (work, report) in step.views.iter().zip(&mut report.views) {
            if let Some(changes) = self.tick.changes.remove(&work.name).filter(|_| work.watched) {
                report.edits = changes.edits;
            }
        }
        self.end_tick();
        if let Some(segments) = changed_segments {
            self.gather(segments)?;
        }
        Ok(report)
    }

    fn end_tick(&mut self) {
        for (name, _) in self.tick.changes.drain() {
            if let Some(table) = self.tables.get_mut(&name) {
                table.end_tick();
            }
        }
        self.tick.segments.clear();
        for segment in self.tick.failing.drain(..) {
            segment.end_tick();
        }
        // A map that one large tick has grown would take as long to clear after every small one.
        self.tick.changes.shrink_to(CHUNK / 16);
        self.tick.segments.shrink_to(CHUNK / 16);
    }

    /// Brings a view's shared segments up to date, and feeds its own dataflow. Returns whether that has anything to do.
    fn start_view(&mut self, work: &ViewWork, tick: Tick) -> Result<bool> {
        let view = self.view(&work.name);
        let apart = std::mem::take(&mut view.apart);
        let mut flow = view.flow.take().expect("a view has a dataflow between ticks");
        for id in &apart {
            self.run_segment(*id, work, tick)?;
        }
        let is_woken = self.is_woken(&flow);
        if is_woken {
            self.feed(&mut flow, work, tick)?;
        }
        let view = self.view(&work.name);
        view.apart = apart;
        view.flow = Some(flow);
        Ok(is_woken)
    }

    /// Runs a segment's own dataflow, unless another view has had it run in this tick.
    fn run_segment(&mut self, id: Fingerprint, work: &ViewWork, tick: Tick) -> Result<()> {
        let Home::Own(flow) = &self.segments[&id].home else {
            unreachable!("a part that is apart has a dataflow")
        };
        if self.tick.segments.contains_key(&id) || !self.is_woken(flow) {
            return Ok(());
        }
        let Home::Own(mut flow) = std::mem::replace(&mut self.segment(id).home, Home::New) else {
            unreachable!("it was there just now")
        };
        let was_new = flow.is_new;
        self.feed(&mut flow, work, tick)?;
        let changes = self.finish(&mut flow, tick)?;
        self.segment(id).home = Home::Own(flow);
        // Whatever reads a segment that was just filled is new too, and is filled from its rows.
        self.tick.segments.insert(id, if was_new { Vec::new() } else { changes.edits });
        Ok(())
    }

    /// Waits for a dataflow to finish the tick that it has been fed, and takes what it gave.
    fn finish(&mut self, flow: &mut Flow, tick: Tick) -> Result<Changes> {
        self.wait(|_| (flow.frontier.get() > tick).then_some(()))?;
        flow.is_new = false;
        for segment in &flow.segments {
            if segment.take_failures() {
                self.tick.failing.push(Rc::clone(segment));
            }
        }
        Ok(flow.changes.take())
    }

    /// Stores what a view's dataflow gave, if it was woken, and keeps that for the views built on it.
    fn finish_view(&mut self, work: &ViewWork, is_woken: bool, tick: Tick) -> Result<ViewReport> {
        let mut flow = self.view(&work.name).flow.take().expect("it has just been fed");
        let changes = if is_woken { self.finish(&mut flow, tick)? } else { Changes::default() };
        let view = self.view(&work.name);
        view.flow = Some(flow);
        view.store.apply(&changes.edits);
        for (set, scalars) in &changes.scalars {
            view.scalars[*set] = scalars.clone();
        }

        let is_new = work.build.is_some();
        let mut report = ViewReport { scalars: changes.scalars.clone(), ..ViewReport::default() };
        for (part, running) in view.plan.all_parts().zip(&view.parts) {
            if !part.segment.is_index {
                running.report_failures(&part.sites, is_new, &mut report.failures);
                running.report_held(&part.sites, &mut report.held);
            }
        }
        // Whatever reads a view that was just built is being built too, from its store.
        if is_woken && (!is_new || !view.store.keeps_rows()) {
            self.tick.changes.insert(work.name.clone(), changes);
        }
        Ok(report)
    }

    fn measure(&mut self, name: &str) -> Vec<Measure> {
        if let Some(table) = self.tables.get(name) {
            return vec![Measure { bytes: table.bytes() as u64, ..Measure::default() }];
        }
        let view = self.view(name);
        let mut sites = vec![Measure::default(); view.plan.sites];
        for (part, running) in
            view.plan.all_parts().zip(&view.parts).filter(|(part, _)| !part.segment.is_index)
        {
            for (site, measure) in part.sites.iter().zip(running.measure()) {
                sites[*site] += measure;
            }
        }
        sites[INPUT].bytes += view.store.bytes();
        sites
    }
}
