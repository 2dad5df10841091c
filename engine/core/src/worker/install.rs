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
use super::protocol::ViewId;
use super::render::{Flow, render};
use super::segment::{Filling, Running};
use super::shard::{Home, Registered, Shard, ViewShard};
use super::store::ViewRows;
use crate::data::Result;
use crate::physical::{Dataflow, Fingerprint, Part};

impl Shard {
    /// Forgets the views that are `dropped`, and wires up those that are `built` in a tick. No row moves until that is fed.
    ///
    /// Returns the segments that have gained or lost a reader, for [`Shard::gather`] at the end of the tick.
    pub(super) fn install(
        &mut self,
        dropped: &[ViewId],
        built: &[(ViewId, &Arc<Dataflow>)],
        tick: Tick,
    ) -> Result<Vec<Fingerprint>> {
        let mut released = Vec::new();
        for id in dropped {
            if let Some(mut view) = self.views.remove(id) {
                released.extend(view.plan.parts.iter().map(|part| (part.id, *id)));
                self.close(view.flow.take())?;
                view.tail().discard(&mut self.garbage, &self.ledger);
                self.garbage.append(&mut view.store.discard());
            }
        }

        let mut changed = Vec::new();
        for (view, plan) in built {
            for part in &plan.parts {
                self.acquire(part, *view, Filling::AtOnce);
                changed.push(part.id);
            }
        }
        for (id, view) in released {
            self.release(id, view)?;
            changed.push(id);
        }

        let mut deprived = IndexSet::new();
        for (view, plan) in built {
            for part in &plan.parts {
                deprived.extend(self.house(part.id, *view, tick));
            }
        }
        for view in deprived {
            self.rewire(view)?;
        }
        for (view, plan) in built {
            self.add_view(*view, plan, Filling::AtOnce);
            self.wire(*view, Some(tick));
        }
        Ok(changed)
    }

    /// Moves each of these segments that has a dataflow of its own, and one reader that is filled, into that reader's.
    pub(super) fn gather(&mut self, segments: Vec<Fingerprint>) -> Result<()> {
        let mut readers = IndexSet::new();
        for id in segments {
            if let Some(segment) = self.segments.get_mut(&id)
                && matches!(segment.home, Home::Own(_))
                && let Some(reader) = segment.sole_reader()
                && self.views[&reader].tail().valves_left() == 0
            {
                let old = std::mem::replace(&mut segment.home, Home::View(reader));
                self.vacate(old)?;
                readers.insert(reader);
            }
        }
        for reader in readers {
            self.rewire(reader)?;
        }
        Ok(())
    }

    fn start(&self, part: &Part, filling: Filling) -> Rc<Running> {
        let sources = Sources {
            segment: &|id| Rc::clone(self.segments[&id].running.last()),
            table: &|name| Rc::clone(&self.tables[name].table),
            rows: &|inlet| self.rows_of(inlet),
        };
        Rc::new(Running::new(
            part,
            filling,
            self.worker.index() == 0,
            self.settings.clone(),
            &sources,
            &self.ledger,
        ))
    }

    pub(super) fn acquire(&mut self, part: &Part, view: ViewId, filling: Filling) {
        if !self.segments.contains_key(&part.id) {
            let running = self.start(part, filling);
            self.segments.insert(part.id, Registered { running, uses: HashMap::default(), home: Home::New });
        }
        *self.segment(part.id).uses.entry(view).or_default() += 1;
    }

    fn release(&mut self, id: Fingerprint, view: ViewId) -> Result<()> {
        let uses = &mut self.segment(id).uses;
        let count = uses.get_mut(&view).expect("it acquired the segment");
        *count -= 1;
        if *count == 0 {
            uses.remove(&view);
        }
        if uses.is_empty() {
            let segment = self.segments.remove(&id).expect("it was there just now");
            self.vacate(segment.home)?;
            segment.running.discard(&mut self.garbage, &self.ledger);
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
    fn house(&mut self, id: Fingerprint, view: ViewId, tick: Tick) -> Option<ViewId> {
        let segment = self.segment(id);
        match segment.home {
            // A reservoir may start with rows that it has inherited, and so its reader must be filled from it.
            Home::New if segment.sole_reader().is_some() && segment.running.plan.reservoir().is_none() => {
                segment.home = Home::View(view)
            }
            Home::New => self.house_apart(id, Some(tick)),
            Home::Own(_) | Home::View(_) => return self.move_out(id),
        }
        None
    }

    /// Moves a segment from a view's dataflow to its own, if it is in one. Returns that view, which must be rewired.
    pub(super) fn move_out(&mut self, id: Fingerprint) -> Option<ViewId> {
        let Home::View(view) = self.segment(id).home else { return None };
        self.house_apart(id, None);
        Some(view)
    }

    pub(super) fn house_apart(&mut self, id: Fingerprint, first_tick: Option<Tick>) {
        let running = Rc::clone(&self.segment(id).running);
        let last = running.plan.nodes.len() - 1;
        let flow = render(&mut self.worker, vec![running], &[last], first_tick, &self.ledger);
        self.segment(id).home = Home::Own(flow);
    }

    /// Adds a view that has acquired its parts, and as yet has no dataflow.
    pub(super) fn add_view(&mut self, id: ViewId, plan: &Arc<Dataflow>, filling: Filling) {
        let apart = Vec::from_iter(plan.parts.iter().map(|part| part.id));
        let mut parts = Vec::from_iter(apart.iter().map(|id| Rc::clone(&self.segments[id].running)));
        let tail = self.start(&plan.tail, filling);
        let store = ViewRows::new(tail.operator(plan.rows).cloned(), plan, &self.ledger);
        parts.push(tail);
        let scalars = vec![Row::default(); plan.scalars.len()];
        self.views.insert(id, ViewShard { plan: Arc::clone(plan), parts, flow: None, apart, store, scalars });
    }

    /// Gives a view another dataflow, after some of its parts have moved, unless it is itself being dropped.
    pub(super) fn rewire(&mut self, id: ViewId) -> Result<()> {
        if let Some(view) = self.views.get_mut(&id) {
            let old = view.flow.take();
            self.close(old)?;
            self.wire(id, None);
        }
        Ok(())
    }

    /// Gives a view a dataflow for its tail, and for its parts that have none of their own.
    pub(super) fn wire(&mut self, id: ViewId, first_tick: Option<Tick>) {
        let view = self.views.get_mut(&id).expect("it has been added");
        let (tail, parts) = view.parts.split_last().expect("a view has a tail");
        let (apart, within): (Vec<_>, Vec<_>) =
            parts.iter().partition(|part| matches!(self.segments[&part.id].home, Home::Own(_)));
        view.apart = apart.iter().map(|part| part.id).collect();
        let ends = Vec::from_iter([view.plan.rows].into_iter().chain(view.plan.scalars.iter().copied()));
        let segments = within.into_iter().chain([tail]).cloned().collect();
        view.flow = Some(render(&mut self.worker, segments, &ends, first_tick, &self.ledger));
    }

    /// Closes a dataflow's inputs and lets it run out on every worker, after which it holds no operator.
    fn close(&mut self, flow: Option<Flow>) -> Result<()> {
        let Some(flow) = flow else { return Ok(()) };
        let frontier = Rc::downgrade(&flow.frontier);
        drop(flow);
        self.wait(|_| (frontier.strong_count() == 0).then_some(()))
    }
}
