//! Carries out the coordinator's commands on one worker.
//!
//! Each view is a dataflow of its own, fed by the worker with the edits of its inputs. So a tick wakes only the views
//! that it concerns, however many others there are. A segment that views share runs before the first of them.

use std::rc::Rc;
use std::time::Duration;

use smallvec::SmallVec;
use tallyflow_operators::ops::circuit::drop_cold;
use tallyflow_operators::ops::operator::{Failure, Site, Tick};
use tallyflow_operators::value::Key;

use super::dataset::DatasetShard;
use super::feed::CHUNK;
use super::laps::Laps;
use super::protocol::{Command, Reply, Report, SliceReport, TickWork, ViewId, ViewReport, ViewWork};
use super::render::{Changes, Flow};
use super::shard::{Home, Shard};
use crate::data::Result;
use crate::physical::{Fingerprint, Inlet};

impl Shard {
    pub fn execute(&mut self, command: Command) -> Result<Reply> {
        Ok(match command {
            Command::Tick(step) => Reply::Tick(self.step(step)?),
            Command::Draft(id, plan, indexes) => Reply::Valves(self.draft(id, &plan, &indexes)?),
            Command::Slice(id, tick, limit) => Reply::Slice(self.slice(id, tick, limit)?),
            Command::NextValve(id) => Reply::Valves(self.next_valve(id)?),
            Command::Index(id, indexes, limit) => {
                let store = &mut self.views.get_mut(&id).expect("it is installed").store;
                let is_done = store.keep_indexes(&indexes, limit);
                self.garbage.append(&mut store.garbage);
                Reply::Slice(self.slice_report(is_done))
            }
            Command::Free(limit) => {
                self.garbage.clear(limit);
                Reply::Slice(self.slice_report(self.garbage.is_empty()))
            }
            Command::Read(id, selection, range) => Reply::Read(self.view(id).store.read(&selection, &range)),
            Command::Len(id, selection) => Reply::Len(self.view(id).store.count(&selection)),
            Command::Gather(id, number, selection, limit) => {
                Reply::Scanned(self.view(id).store.gather(number, &selection, limit))
            }
            Command::Find(addresses) => {
                Reply::Found(addresses.iter().map(|(name, address)| self.table(name).find(address)).collect())
            }
            Command::Fill(id, window, places) => Reply::Found(self.view(id).window(window).fill(&places)),
            Command::Dump(name, number, limit) => {
                let dataset = self.table(&name);
                Reply::Scanned(dataset.scans.next(number, dataset.table.clone(), limit))
            }
            Command::Failures(id, sites, count) => Reply::Failures(self.failures(id, &sites, count)),
            Command::Measure(id) => Reply::Measure(self.measure(id)),
            Command::Count(datasets, views) => Reply::Count(self.holdings(&datasets, &views)),
            Command::Saving(command) => self.execute_saving(command),
            Command::MeasureSegment(id) => Reply::Measure(self.segment(id).running.measure()),
        })
    }

    pub(super) fn slice_report(&self, is_done: bool) -> SliceReport {
        SliceReport {
            is_done,
            memory: self.ledger.total(),
            has_garbage: !self.garbage.is_empty(),
            ..SliceReport::default()
        }
    }

    fn failures(&mut self, id: ViewId, sites: &[Site], count: usize) -> Vec<(Key, Failure)> {
        let view = self.view(id);
        let parts = view.plan.all_parts().zip(&view.parts);
        parts.flat_map(|(part, running)| running.failures.borrow().first(&part.sites, sites, count)).collect()
    }

    fn step(&mut self, step: TickWork) -> Result<Report> {
        for dataset in step.dropped_tables.iter().filter_map(|name| self.tables.remove(name)) {
            let bytes = dataset.bytes();
            self.garbage.add(dataset.table.borrow_mut().crumble(), bytes, &self.ledger);
        }
        for work in &step.tables {
            if let Some(keeping) = work.create {
                let old = self.tables.remove(&work.name);
                self.tables.insert(work.name.clone(), DatasetShard::new(keeping, old, &self.ledger));
            }
        }
        let mut changed_segments = Vec::new();
        if !step.dropped_views.is_empty() || step.views.iter().any(|work| work.build.is_some()) {
            let built =
                Vec::from_iter(step.views.iter().filter_map(|work| Some((work.id, work.build.as_ref()?))));
            changed_segments = self.install(&step.dropped_views, &built, step.tick)?;
        }

        for start in step.views.iter().flat_map(|work| &work.starts) {
            self.start_reservoir(start)?;
        }

        let mut report = Report::default();
        for work in step.tables {
            let (edits, table) = self.table(&work.name).apply(work.writes, work.cutoff, &work.routed);
            report.tables.push(table);
            self.tick.tables.insert(work.name, edits);
        }
        if !step.is_first_half {
            report.views = self.run_views(&step.views, step.tick)?;
            self.end_tick();
        }
        if !changed_segments.is_empty() {
            self.gather(changed_segments)?;
        }
        report.memory = self.ledger.total();
        report.has_garbage = !self.garbage.is_empty();
        Ok(report)
    }

    fn run_views(&mut self, views: &[ViewWork], tick: Tick) -> Result<Vec<ViewReport>> {
        for work in views.iter().filter(|work| work.is_pinned) {
            for part in &self.views[&work.id].parts {
                part.pinned_in.set(tick);
            }
        }
        self.laps = Laps::start();
        let mut reports = Vec::with_capacity(views.len());
        let mut started = SmallVec::<[_; 4]>::new();
        for wave in views.chunk_by(|left, right| left.depth == right.depth) {
            for work in wave {
                let is_woken = self.start_view(work, tick)?;
                // A view that is alone in its wave needs only the one lap.
                let feeding = if wave.len() > 1 { self.laps.lap() } else { Duration::ZERO };
                started.push((is_woken, feeding));
            }
            for (work, (is_woken, feeding)) in wave.iter().zip(started.drain(..)) {
                let finished = self.finish_view(work, is_woken, tick)?;
                reports.push(ViewReport { time: feeding + self.laps.lap(), ..finished });
            }
        }
        for (work, report) in views.iter().zip(&mut reports) {
            if let Some(changes) = self.tick.views.remove(&work.id).filter(|_| work.watched) {
                report.edits = changes.edits;
            }
        }
        Ok(reports)
    }

    pub(super) fn end_tick(&mut self) {
        for (name, edits) in self.tick.tables.drain() {
            drop_cold(edits);
            if let Some(table) = self.tables.get_mut(&name) {
                table.end_tick();
            }
        }
        self.tick.segments.clear();
        for segment in self.tick.failing.drain(..) {
            segment.failures.borrow_mut().end_tick();
        }
        self.tick.has_stopped = false;
        // A map that one large tick has grown would take as long to clear after every small one.
        self.tick.views.shrink_to(CHUNK / 16);
        self.tick.segments.shrink_to(CHUNK / 16);
    }

    /// Brings a view's shared segments up to date, and feeds its own dataflow. Returns whether that has anything to do.
    fn start_view(&mut self, work: &ViewWork, tick: Tick) -> Result<bool> {
        let view = self.view(work.id);
        let apart = std::mem::take(&mut view.apart);
        let mut flow = view.flow.take();
        for id in &apart {
            self.run_segment(*id, work, tick)?;
        }
        let mut is_woken = false;
        if let Some(flow) = &mut flow {
            self.stop_if_source_has(flow);
            is_woken = self.is_woken(flow);
            if is_woken {
                self.feed(flow, work, None, tick)?;
            }
        }
        let view = self.view(work.id);
        view.apart = apart;
        view.flow = flow;
        Ok(is_woken)
    }

    /// Runs a segment's own dataflow, unless it is dormant, or another view has had it run in this tick.
    fn run_segment(&mut self, id: Fingerprint, work: &ViewWork, tick: Tick) -> Result<()> {
        let Home::Own(flow) = &self.segments[&id].home else { return Ok(()) };
        if self.tick.segments.contains_key(&id) {
            return Ok(());
        }
        self.stop_if_source_has(flow);
        if !self.is_woken(flow) {
            return Ok(());
        }
        let Home::Own(mut flow) = std::mem::replace(&mut self.segment(id).home, Home::New) else {
            unreachable!("it was there just now")
        };
        let was_new = flow.is_new;
        self.feed(&mut flow, work, None, tick)?;
        let changes = self.finish(&mut flow, tick)?;
        self.segment(id).home = Home::Own(flow);
        // Whatever reads a segment that was just filled is new too, and is filled from its rows.
        self.tick.segments.insert(id, if was_new { Vec::new() } else { changes.edits });
        Ok(())
    }

    /// Stops a dataflow that would otherwise read the state of one that has been stopped on this worker.
    #[inline]
    fn stop_if_source_has(&self, flow: &Flow) {
        if !self.tick.has_stopped {
            return;
        }
        let has_stopped = |inlet: &Inlet| match inlet {
            Inlet::Segment { id, .. } => self.segments[id].running.stopped.get().is_some(),
            Inlet::View(_, id) | Inlet::Scalars(_, id, _) => self.views[id].stopped_at().is_some(),
            _ => false,
        };
        if flow.segments.iter().flat_map(|segment| segment.inlets()).any(has_stopped) {
            flow.guard.stop(0);
            flow.note_stop();
        }
    }

    /// Waits for a dataflow to finish the tick that it has been fed, and takes what it gave.
    pub(super) fn finish(&mut self, flow: &mut Flow, tick: Tick) -> Result<Changes> {
        self.wait(|_| (flow.frontier.get() > tick).then_some(()))?;
        flow.is_new = false;
        let changes = flow.changes.take();
        if flow.note_stop() {
            // An operator also gives up when the engine is stopping.
            self.halt.check()?;
            self.tick.has_stopped = true;
            return Ok(Changes::default());
        }
        for segment in &flow.segments {
            if segment.take_failures() {
                self.tick.failing.push(Rc::clone(segment));
            }
        }
        flow.guard.end_tick();
        Ok(changes)
    }

    /// Stores what a view's dataflow gave, if it was woken, and keeps that for the views built on it.
    fn finish_view(&mut self, work: &ViewWork, is_woken: bool, tick: Tick) -> Result<ViewReport> {
        let mut flow = self.view(work.id).flow.take();
        let changes = match &mut flow {
            Some(flow) if is_woken => self.finish(flow, tick)?,
            _ => Changes::default(),
        };
        let has_stopped = self.tick.has_stopped;
        let view = self.views.get_mut(&work.id).expect("it has just been fed");
        view.flow = flow;
        view.store(&changes);
        if !view.store.garbage.is_empty() {
            self.garbage.append(&mut view.store.garbage);
        }

        let mut report =
            ViewReport { rows: view.store.len(), edited: changes.edits.len(), ..ViewReport::default() };
        report.stopped_at = if has_stopped { view.stopped_at() } else { None };
        report.scalars = if work.is_new {
            view.scalars.iter().cloned().enumerate().collect()
        } else {
            changes.scalars.clone()
        };
        for (part, running) in view.plan.all_parts().zip(&view.parts) {
            if !part.segment.is_index {
                running.failures.borrow().report(&part.sites, work.is_new, &mut report.failures);
                running.report_rows(&part.sites, &mut report);
                running.report_backlogs(&mut report);
            }
        }
        for (ranking, window) in view.plan.rankings.iter().enumerate().filter(|_| work.watched) {
            report.shifts.extend(view.window(*window).shifts(tick).map(|shifts| (ranking, shifts.clone())));
        }
        // Whatever reads a view that was just built is being built too, from its store.
        if is_woken && (work.build.is_none() || !view.store.keeps_rows()) {
            self.tick.views.insert(work.id, changes);
        }
        Ok(report)
    }
}
