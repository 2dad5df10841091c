//! Carries out the coordinator's commands on one worker.
//!
//! Each view is a dataflow of its own, fed by the worker with the edits of its inputs. So a tick wakes only the views
//! that it concerns, however many others there are. A segment that views share runs before the first of them.

use std::rc::Rc;
use std::time::Duration;

use smallvec::SmallVec;
use tallyflow_operators::ops::operator::{Cursor, Failure, Site, Tick};
use tallyflow_operators::value::{Key, Row};

use super::dataset::DatasetShard;
use super::feed::{CHUNK, SLICE};
use super::laps::Laps;
use super::protocol::{Command, Reply, Report, TickWork, ViewReport, ViewWork};
use super::render::{Changes, Flow};
use super::shard::{Home, Shard};
use crate::data::{Name, Result};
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
            Command::Fill(name, window, places) => {
                Reply::Found(self.view(&name).window(window).fill(&places))
            }
            Command::Dump(name) => Reply::Rows(self.dump(name)),
            Command::Failures(name, sites, count) => Reply::Failures(self.failures(&name, &sites, count)),
            Command::Measure(name) => Reply::Measure(self.measure(&name)),
            Command::Count(names) => Reply::Count(self.holdings(&names)),
            Command::MeasureSegment(id) => Reply::Measure(self.segment(id).running.measure()),
        })
    }

    /// The next slice of a dataset's rows, which is empty only once they have all been given.
    fn dump(&mut self, dataset: Option<Name>) -> Vec<Row> {
        if let Some(name) = dataset {
            self.dump = Some((name, Cursor::default()));
        }
        let mut rows = Vec::new();
        if let Some((name, cursor)) = &mut self.dump {
            while rows.is_empty() && !cursor.is_done() {
                self.tables[name].scan(cursor, SLICE, &mut |row| rows.push(row));
            }
        }
        rows
    }

    fn failures(&mut self, name: &str, sites: &[Site], count: usize) -> Vec<(Key, Failure)> {
        let view = self.view(name);
        let parts = view.plan.all_parts().zip(&view.parts);
        parts.flat_map(|(part, running)| running.failures.borrow().first(&part.sites, sites, count)).collect()
    }

    fn step(&mut self, step: TickWork) -> Result<Report> {
        for work in &step.tables {
            if let Some(keeping) = work.create {
                let old = self.tables.remove(&work.name);
                self.tables.insert(work.name.clone(), DatasetShard::new(keeping, old));
            }
        }
        let installs = !step.dropped.is_empty() || step.views.iter().any(|work| work.build.is_some());
        let changed_segments = if installs { Some(self.install(&step)?) } else { None };
        let mut report = Report::default();
        for work in step.tables {
            let (edits, table) = self.table(&work.name).apply(work.writes, work.cutoff, &work.routed);
            report.tables.push(table);
            self.tick.changes.insert(work.name, Changes { edits, scalars: Vec::new() });
        }
        if step.is_first_half {
            return Ok(report);
        }

        self.laps = Laps::start();
        let mut started = SmallVec::<[_; 4]>::new();
        for wave in step.views.chunk_by(|left, right| left.depth == right.depth) {
            for work in wave {
                let is_woken = self.start_view(work, step.tick)?;
                // A view that is alone in its wave needs only the one lap.
                let feeding = if wave.len() > 1 { self.laps.lap() } else { Duration::ZERO };
                started.push((is_woken, feeding));
            }
            for (work, (is_woken, feeding)) in wave.iter().zip(started.drain(..)) {
                let finished = self.finish_view(work, is_woken, step.tick)?;
                report.views.push(ViewReport { time: feeding + self.laps.lap(), ..finished });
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
            segment.failures.borrow_mut().end_tick();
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
                running.failures.borrow().report(&part.sites, is_new, &mut report.failures);
                running.report_rows(&part.sites, &mut report);
            }
        }
        for (ranking, window) in view.plan.rankings.iter().enumerate().filter(|_| work.watched) {
            report.shifts.extend(view.window(*window).shifts(tick).map(|shifts| (ranking, shifts.clone())));
        }
        // Whatever reads a view that was just built is being built too, from its store.
        if is_woken && (!is_new || !view.store.keeps_rows()) {
            self.tick.changes.insert(work.name.clone(), changes);
        }
        Ok(report)
    }
}
