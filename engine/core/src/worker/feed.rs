//! Feeds a dataflow a tick's edits, or if it is new, all the rows of what it reads.

use std::borrow::Cow;
use std::cell::RefCell;
use std::rc::Rc;

use tallyflow_operators::ops::circuit::copy_warm;
use tallyflow_operators::ops::inbox::Inbox;
use tallyflow_operators::ops::operator::{Cursor, Edit, Scan, Tick};
use tallyflow_operators::ops::table::RowsWithKeys;
use tallyflow_operators::ops::watermark_buffer::Frontier;
use tallyflow_operators::state::row_set::RowSet;
use tallyflow_operators::state::table::Addressing;
use tallyflow_operators::state::table::Write;
use timely::worker::Worker;

use super::halt::Halt;
use super::inflow::Intake;
use super::operators::Output;
use super::protocol::ViewWork;
use super::render::{Flow, InletHandle};
use super::shard::{OpenTick, Shard, Tables};
use crate::data::Result;
use crate::physical::{Inlet, NodeId};

/// Edits go in so many at a time, so that they are still in the cache when the last operator has them.
pub(super) const CHUNK: usize = 1024;

/// A dataflow that is filled at once scans for so many rows at a time, which is enough to take a whole partition.
const SLICE: usize = 16 * CHUNK;

/// The frontier of a barrier that is to hold all its rows.
const HOLD: Frontier = Frontier { since: i64::MIN, until: i64::MIN };

/// The rows that the valve of one node has just let through.
pub(super) struct Release {
    pub node: NodeId,
    pub edits: Vec<Edit>,
}

impl Shard {
    /// Whether a dataflow has anything to do in this tick. Every worker must come to the same answer.
    pub(super) fn is_woken(&self, flow: &Flow) -> bool {
        let OpenTick { tables, views, segments, .. } = &self.tick;
        // A worker that is alone can also tell when something that has run gave nothing.
        let is_news = |edits: &Vec<Edit>| !edits.is_empty() || self.worker.peers() > 1;
        flow.is_new
            || flow.inputs.iter().any(|input| match &input.inlet {
                Inlet::Dataset(name, _) | Inlet::Table { name, .. } => tables.contains_key(name),
                Inlet::Scalars(_, id, _) => views.contains_key(id),
                Inlet::View(_, id) => views.get(id).is_some_and(|changes| is_news(&changes.edits)),
                Inlet::Segment { id, .. } => segments.get(id).is_some_and(is_news),
                Inlet::Keys | Inlet::Everything | Inlet::Frontier(_) => true,
                Inlet::Nothing => false,
            })
    }

    /// Gives each of a dataflow's inputs its edits, on behalf of the view with this `work`. In a slice's tick, there are
    /// none but a `release`.
    pub(super) fn feed(
        &mut self,
        flow: &mut Flow,
        work: &ViewWork,
        mut release: Option<Release>,
        tick: Tick,
    ) -> Result<()> {
        flow.guard.begin_tick(flow.segments.iter().any(|segment| segment.pinned_in.get() == tick));
        for input in &mut flow.inputs {
            input.inbox.advance_to(tick);
            let segment = &flow.segments[input.segment];
            let valve = segment.valves.borrow().of_inlet(input.node);
            let intake = segment.inflow.intake(&segment.plan.nodes[input.node]);
            let reentry = segment.inflow.take_reentry(input.node);
            send(&mut input.inbox, chunks(&reentry), &mut self.worker, &self.halt)?;
            let count = if let Some(Release { mut edits, .. }) =
                release.take_if(|release| release.node == input.node)
            {
                if let Some(intake) = intake {
                    edits.retain(|edit| intake.admits(edit));
                }
                send(&mut input.inbox, chunks(&edits), &mut self.worker, &self.halt)?
            } else if flow.is_new
                && valve.is_none()
                && (!segment.is_loaded.get() || intake.is_some())
                && !self.is_filled_by_tick(&input.inlet)
            {
                self.fill(input, intake)?
            } else {
                let is_first_worker = self.worker.index() == 0;
                let (mut edits, mut passing) =
                    news_for(&input.inlet, work, is_first_worker, &self.tick, &self.tables);
                if let Some(intake) = intake {
                    if let Inlet::Dataset(name, Some(_)) = &input.inlet
                        && (intake.is_closed() || segment.context.failures.is_halted())
                    {
                        // The next definition may want the rows that this one's route leaves out.
                        edits = Cow::default();
                        passing = &self.tables[name].passing;
                    }
                    passing = intake.of_passing(passing);
                    if !edits.iter().all(|edit| intake.admits(edit)) {
                        edits.to_mut().retain(|edit| intake.admits(edit));
                    }
                }
                if let Some(valve) = valve {
                    edits = valve.filter(&*edits).into();
                }
                let as_edits =
                    |writes: &[Write]| writes.iter().map(|write| Edit::add(write.row().clone())).collect();
                let chunks = chunks(&edits).chain(passing.chunks(CHUNK).map(as_edits));
                send(&mut input.inbox, chunks, &mut self.worker, &self.halt)?
            };
            segment.count_in(input.node, count);
            input.inbox.advance_to(tick + 1);
        }
        for (node, inbox) in &mut flow.releases {
            inbox.advance_to(tick);
            if let Some(Release { edits, .. }) = release.take_if(|release| release.node == *node) {
                send(inbox, chunks(&edits), &mut self.worker, &self.halt)?;
            }
            inbox.advance_to(tick + 1);
        }
        Ok(())
    }

    /// Whether the open tick's own edits are all that an inlet of a new dataflow needs.
    fn is_filled_by_tick(&self, inlet: &Inlet) -> bool {
        match inlet {
            Inlet::Dataset(name, _) | Inlet::Table { name, filled: true } => self.tables[name].is_all_new,
            Inlet::Keys | Inlet::Everything | Inlet::Frontier(_) | Inlet::Nothing => true,
            Inlet::Table { .. } | Inlet::View(..) | Inlet::Scalars(..) | Inlet::Segment { .. } => false,
        }
    }

    /// Gives an inlet of a new dataflow all the rows that there are, and returns how many they were.
    fn fill(&mut self, input: &mut InletHandle, intake: Option<Intake>) -> Result<usize> {
        let Some(rows) = self.rows_of(&input.inlet) else { return Ok(0) };
        let mut count = 0;
        let mut cursor = Cursor::default();
        while !cursor.is_done() {
            let mut edits = Vec::new();
            rows.scan(&mut cursor, SLICE, &mut |row| edits.push(Edit::add(row)));
            edits.retain(|edit| intake.is_none_or(|intake| intake.admits(edit)));
            count += send(&mut input.inbox, chunks(&edits), &mut self.worker, &self.halt)?;
        }
        Ok(count)
    }

    /// The rows that a new reader of an inlet must be given. There are none if it finds them by key.
    pub(super) fn rows_of(&self, inlet: &Inlet) -> Option<Rc<dyn Scan>> {
        match inlet {
            Inlet::Dataset(name, Some(route))
                if route.slot == 0 && self.tables[name].table.borrow().addressing() == Addressing::Key(1) =>
            {
                Some(Rc::new(RowsWithKeys(self.tables[name].table.clone(), route.keys.clone())))
            }
            Inlet::Dataset(name, _) | Inlet::Table { name, filled: true } => {
                Some(self.tables[name].table.clone())
            }
            Inlet::View(_, id) => Some(self.views[id].store.scannable()),
            Inlet::Segment { id, filled: true } => {
                Some(Rc::new(Output(Rc::clone(self.segments[id].running.last()))))
            }
            Inlet::Scalars(_, id, set) => {
                let mut rows = RowSet::default();
                rows.apply(&[Edit::add(self.views[id].scalars[*set].clone())]);
                Some(Rc::new(RefCell::new(rows)))
            }
            _ => None,
        }
    }
}

fn chunks(edits: &[Edit]) -> impl Iterator<Item = Vec<Edit>> {
    edits.chunks(CHUNK).map(copy_warm)
}

/// Sends some edits, and lets the dataflow work on each chunk before the next. Returns how many they were.
fn send(
    inbox: &mut Inbox,
    chunks: impl Iterator<Item = Vec<Edit>>,
    worker: &mut Worker,
    halt: &Halt,
) -> Result<usize> {
    let mut count = 0;
    for chunk in chunks {
        if count > 0 {
            halt.check()?;
            worker.step();
        }
        count += chunk.len();
        inbox.send(chunk);
    }
    Ok(count)
}

/// The open tick's edits for an inlet, and the rows that pass through its dataset without being kept.
fn news_for<'t>(
    inlet: &Inlet,
    work: &'t ViewWork,
    is_first_worker: bool,
    tick: &'t OpenTick,
    tables: &'t Tables,
) -> (Cow<'t, [Edit]>, &'t [Write]) {
    let written = |name| tick.tables.get(name).map_or(&[][..], |edits| edits);
    let edits = match inlet {
        Inlet::Dataset(name, route) => {
            let table = &tables[name];
            match route.as_ref().and_then(|route| table.routed(route, written(name))) {
                Some(routed) => routed.into(),
                None => return (written(name).into(), &table.passing),
            }
        }
        Inlet::Table { name, .. } => written(name).into(),
        Inlet::View(_, id) => tick.views.get(id).map_or(&[][..], |changes| &changes.edits).into(),
        Inlet::Segment { id, .. } => tick.segments.get(id).map_or(&[][..], |edits| edits).into(),
        Inlet::Scalars(_, id, set) => {
            let moved = tick.views.get(id).into_iter().flat_map(|changes| &changes.scalars);
            moved.filter(|(moved, _)| moved == set).map(|(_, scalars)| Edit::add(scalars.clone())).collect()
        }
        // Keys go to their owners from the first worker, but every worker must know who wants everything.
        Inlet::Keys if !is_first_worker => Cow::default(),
        Inlet::Nothing => Cow::default(),
        Inlet::Keys => Cow::from(&work.asks.keys),
        Inlet::Everything => Cow::from(&work.asks.everything),
        Inlet::Frontier(barrier) => vec![work.frontiers.get(*barrier).unwrap_or(&HOLD).edit()].into(),
    };
    (edits, &[])
}
