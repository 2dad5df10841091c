//! Fills a *draft*, which is a view that is built in slices between transactions.
//!
//! Its segments take turns, each in a dataflow of its own. One is dormant until all before it are filled, and then its
//! valves are opened one after another. So an operator's output is not needed until that operator has all its rows,
//! and nothing is worked out twice. Meanwhile transactions reach whatever has been filled so far.

use std::rc::Rc;
use std::sync::Arc;

use indexmap::IndexSet;
use tallyflow_operators::ops::operator::{Edit, Tick};
use tallyflow_operators::value::SortKey;

use super::feed::Release;
use super::protocol::{SliceReport, ViewId, ViewWork};
use super::render::{Changes, Flow};
use super::segment::{Filling, Running};
use super::shard::{Home, Shard};
use super::valves::Closure;
use crate::data::Result;
use crate::physical::Dataflow;

impl Shard {
    /// Starts a draft with some indexes, and returns how many valves it has to open.
    pub(super) fn draft(
        &mut self,
        id: ViewId,
        plan: &Arc<Dataflow>,
        indexes: &[Vec<SortKey>],
    ) -> Result<usize> {
        let mut deprived = IndexSet::new();
        for part in &plan.parts {
            self.acquire(part, id, Filling::InSlices);
            deprived.extend(self.move_out(part.id));
        }
        for view in deprived {
            self.rewire(view)?;
        }
        self.add_view(id, plan, Filling::InSlices);
        self.view(id).store.keep_indexes(indexes, 1);
        Ok(self.valves_left(id))
    }

    fn valves_left(&self, id: ViewId) -> usize {
        self.views[&id].parts.iter().map(|part| part.valves_left()).sum()
    }

    /// The first of a draft's parts that is not filled.
    fn being_filled(&self, id: ViewId) -> Rc<Running> {
        let mut parts = self.views[&id].parts.iter();
        Rc::clone(parts.find(|part| part.valves_left() > 0).expect("the draft is not filled"))
    }

    /// Lets about `limit` more rows through a draft's first valve, in a tick that has nothing else.
    pub(super) fn slice(&mut self, id: ViewId, tick: Tick, limit: usize) -> Result<SliceReport> {
        let running = self.being_filled(id);
        let is_tail = Rc::ptr_eq(&running, self.views[&id].tail());
        if running.is_dormant.take() {
            if is_tail { self.wire(id, Some(tick)) } else { self.house_apart(running.id, Some(tick)) }
        }

        let (release, is_done) = open_further(&running, limit);
        let rows = release.as_ref().map_or(0, |release| release.edits.len());
        let changes = if is_tail {
            let mut flow = self.view(id).flow.take().expect("it has been wired");
            let changes = self.run_slice(&mut flow, release, tick)?;
            self.view(id).flow = Some(flow);
            self.view(id).store(&changes);
            changes
        } else {
            let Home::Own(mut flow) = std::mem::replace(&mut self.segment(running.id).home, Home::New) else {
                unreachable!("a segment is filled in a dataflow of its own")
            };
            let changes = self.run_slice(&mut flow, release, tick)?;
            self.segment(running.id).home = Home::Own(flow);
            changes
        };
        self.end_tick();
        running.enter_bytes();
        Ok(SliceReport {
            rows,
            rewritten: changes.edits.iter().filter(|edit| edit.old.is_some()).count(),
            stopped_at: self.views[&id].stopped_at(),
            ..self.slice_report(is_done)
        })
    }

    fn run_slice(&mut self, flow: &mut Flow, release: Option<Release>, tick: Tick) -> Result<Changes> {
        self.feed(flow, &ViewWork::default(), release, tick)?;
        self.finish(flow, tick)
    }

    /// Forgets the valve that the last slice opened on every worker, and returns how many are left.
    pub(super) fn next_valve(&mut self, id: ViewId) -> Result<usize> {
        self.being_filled(id).valves.borrow_mut().pop();
        let left = self.valves_left(id);
        if left == 0 {
            self.gather(self.views[&id].apart.clone())?;
        }
        Ok(left)
    }
}

/// About `limit` more rows from a segment's first valve, if it has one, and whether that is then open.
fn open_further(running: &Running, limit: usize) -> (Option<Release>, bool) {
    match running.valves.borrow().first() {
        Some((node, Closure::Inlet(valve))) => {
            let mut edits = Vec::new();
            valve.open_further(limit, &mut |row| edits.push(Edit::add(row)));
            (Some(Release { node, edits }), valve.is_open())
        }
        Some((node, Closure::Staged(staging))) => {
            let edits = staging.borrow_mut().release(limit);
            (Some(Release { node, edits }), staging.borrow().is_open())
        }
        _ => (None, true),
    }
}
