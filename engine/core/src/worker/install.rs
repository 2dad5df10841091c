//! Builds and drops views on one worker, and decides which dataflow runs each segment.
//!
//! A view's segments run in its own dataflow, since each dataflow that a tick wakes has a cost. One that a second view
//! reads, or that a new definition finds already filled, moves to a dataflow of its own, with its operators as they are.
//! It moves back when it has only one reader again, and that has been filled.
//! Every worker does the same things in the same order, since each dataflow is one across them all.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexSet;
use tallyflow_operators::ops::operator::Tick;
use tallyflow_operators::value::Row;

use super::operators::Sources;
use super::protocol::TickWork;
use super::render::{Flow, render};
use super::segment::Running;
use super::shard::{Home, Registered, Shard, ViewShard};
use super::store::ViewRows;
use crate::data::{Name, Result};
use crate::physical::{Dataflow, Fingerprint, Part};

impl Shard {
    /// Forgets what a step drops or replaces, and wires up what it builds. No row moves until that is fed.
    ///
    /// Returns the segments that have gained or lost a reader, for [`Shard::gather`] at the end of the tick.
    pub(super) fn install(&mut self, step: &TickWork) -> Result<Vec<Fingerprint>> {
        let built =
            Vec::from_iter(step.views.iter().filter_map(|work| Some((&work.name, work.build.as_ref()?))));
        let mut released = Vec::new();
        for name in step.dropped.iter().chain(built.iter().map(|(name, _)| *name)) {
            self.tables.remove(name);
            if let Some(view) = self.views.remove(name) {
                released.extend(view.plan.parts.iter().map(|part| (part.id, name)));
                self.close(view.flow)?;
            }
        }
        let mut changed = Vec::new();
        for (name, plan) in &built {
            for part in &plan.parts {
                self.acquire(part, name);
                changed.push(part.id);
            }
        }
        for (id, name) in released {
            self.release(id, name)?;
            changed.push(id);
        }

        let mut deprived = IndexSet::new();
        for (name, plan) in &built {
            for part in &plan.parts {
                deprived.extend(self.house(part, name, step.tick));
            }
        }
        for name in deprived {
            self.rewire(&name)?;
        }
        for (name, plan) in built {
            self.build(name, plan, step.tick);
        }
        Ok(changed)
    }

    /// Moves each of these segments that has one reader, and a dataflow of its own, into that reader's dataflow.
    pub(super) fn gather(&mut self, segments: Vec<Fingerprint>) -> Result<()> {
        let mut readers = IndexSet::new();
        for id in segments {
            if let Some(segment) = self.segments.get_mut(&id)
                && matches!(segment.home, Home::Own(_))
                && let Some(reader) = segment.sole_reader().cloned()
            {
                let old = std::mem::replace(&mut segment.home, Home::View(reader.clone()));
                self.vacate(old)?;
                readers.insert(reader);
            }
        }
        for reader in readers {
            self.rewire(&reader)?;
        }
        Ok(())
    }

    fn start(&self, part: &Part) -> Rc<Running> {
        let sources = Sources {
            segment: &|id| Rc::clone(self.segments[&id].running.last()),
            table: &|name| Rc::clone(&self.tables[name].table),
        };
        Rc::new(Running::new(part, self.worker.index() == 0, &self.settings, &sources))
    }

    fn acquire(&mut self, part: &Part, view: &Name) {
        if !self.segments.contains_key(&part.id) {
            let running = self.start(part);
            self.segments.insert(part.id, Registered { running, uses: HashMap::default(), home: Home::New });
        }
        *self.segment(part.id).uses.entry(view.clone()).or_default() += 1;
    }

    fn release(&mut self, id: Fingerprint, view: &Name) -> Result<()> {
        let uses = &mut self.segment(id).uses;
        let count = uses.get_mut(view).expect("it acquired the segment");
        *count -= 1;
        if *count == 0 {
            uses.remove(view);
        }
        if uses.is_empty() {
            let segment = self.segments.remove(&id).expect("it was there just now");
            self.vacate(segment.home)?;
        }
        Ok(())
    }

    /// Closes the dataflow that a segment has had to itself, if it has had one.
    fn vacate(&mut self, home: Home) -> Result<()> {
        match home {
            Home::Own(flow) => self.close(Some(flow)),
            Home::New | Home::View(_) => Ok(()),
        }
    }

    /// Gives a part of a new view a dataflow to run in. Returns the view whose dataflow has had it so far, if any has.
    fn house(&mut self, part: &Part, view: &Name, tick: Tick) -> Option<Name> {
        let segment = self.segment(part.id);
        let (first_tick, deprived) = match &segment.home {
            Home::Own(_) => return None,
            Home::New if segment.sole_reader().is_some() => {
                segment.home = Home::View(view.clone());
                return None;
            }
            Home::New => (Some(tick), None),
            Home::View(name) => (None, Some(name.clone())),
        };
        let running = Rc::clone(&segment.running);
        let flow = render(&mut self.worker, vec![running], &[part.segment.nodes.len() - 1], first_tick);
        self.segment(part.id).home = Home::Own(flow);
        deprived
    }

    fn build(&mut self, name: &Name, plan: &Arc<Dataflow>, tick: Tick) {
        let mut parts =
            Vec::from_iter(plan.parts.iter().map(|part| Rc::clone(&self.segments[&part.id].running)));
        let tail = self.start(&plan.tail);
        let store = ViewRows::new(tail.operator(plan.rows).cloned(), plan);
        parts.push(tail);
        let scalars = vec![Row::default(); plan.scalars.len()];
        let view = ViewShard { plan: Arc::clone(plan), parts, flow: None, apart: Vec::new(), store, scalars };
        self.views.insert(name.clone(), view);
        self.wire(name, Some(tick));
    }

    /// Gives a view another dataflow, after some of its parts have moved, unless it is itself being replaced.
    fn rewire(&mut self, name: &Name) -> Result<()> {
        if let Some(view) = self.views.get_mut(name) {
            let old = view.flow.take();
            self.close(old)?;
            self.wire(name, None);
        }
        Ok(())
    }

    /// Gives a view a dataflow for its tail, and for its parts that have none of their own.
    fn wire(&mut self, name: &Name, first_tick: Option<Tick>) {
        let view = self.views.get_mut(name).expect("it has been built");
        let (tail, parts) = view.parts.split_last().expect("a view has a tail");
        let (apart, within): (Vec<_>, Vec<_>) =
            parts.iter().partition(|part| matches!(self.segments[&part.id].home, Home::Own(_)));
        view.apart = apart.iter().map(|part| part.id).collect();
        let ends = Vec::from_iter([view.plan.rows].into_iter().chain(view.plan.scalars.iter().copied()));
        let segments = within.into_iter().chain([tail]).cloned().collect();
        view.flow = Some(render(&mut self.worker, segments, &ends, first_tick));
    }

    /// Closes a dataflow's inputs and lets it run out on every worker, after which it holds no operator.
    fn close(&mut self, flow: Option<Flow>) -> Result<()> {
        let Some(flow) = flow else { return Ok(()) };
        let frontier = Rc::downgrade(&flow.frontier);
        drop(flow);
        self.wait(|_| (frontier.strong_count() == 0).then_some(()))
    }
}
