//! Feeds a dataflow a tick's edits, or if it is new, all the rows of what it reads.

use std::borrow::Cow;

use tallyflow_operators::ops::operator::{Cursor, Edit, Tick};
use tallyflow_operators::state::table::Write;
use tallyflow_operators::value::Row;
use timely::worker::Worker;

use super::halt::Halt;
use super::protocol::ViewWork;
use super::render::{Flow, InletHandle};
use super::shard::{OpenTick, Shard, Tables};
use crate::data::Result;
use crate::physical::Inlet;

/// Edits go in so many at a time, so that they are still in the cache when the last operator has them.
pub(super) const CHUNK: usize = 1024;

/// A table or a store is scanned for so many rows at a time, which is enough to take a whole partition.
pub(super) const SLICE: usize = 16 * CHUNK;

impl Shard {
    /// Whether a dataflow has anything to do in this tick. Every worker must come to the same answer.
    pub(super) fn is_woken(&self, flow: &Flow) -> bool {
        let OpenTick { changes, segments, .. } = &self.tick;
        // A worker that is alone can also tell when something that has run gave nothing.
        let is_news = |edits: &Vec<Edit>| !edits.is_empty() || self.worker.peers() > 1;
        flow.is_new
            || flow.inputs.iter().any(|input| match &input.inlet {
                Inlet::Dataset(name, _) | Inlet::Table { name, .. } | Inlet::Scalars(name, ..) => {
                    changes.contains_key(name)
                }
                Inlet::View(name, _) => changes.get(name).is_some_and(|changes| is_news(&changes.edits)),
                Inlet::Segment { id, .. } => segments.get(id).is_some_and(is_news),
                Inlet::Keys | Inlet::Everything | Inlet::Frontier(_) => true,
            })
    }

    /// Gives each of a dataflow's inputs its edits, on behalf of the view with this `work`.
    pub(super) fn feed(&mut self, flow: &mut Flow, work: &ViewWork, tick: Tick) -> Result<()> {
        for input in &mut flow.inputs {
            input.handle.advance_to(tick);
            let count = if flow.is_new && !self.is_filled_by_tick(&input.inlet) {
                self.fill(input)?
            } else {
                let is_first_worker = self.worker.index() == 0;
                let (edits, passing) =
                    news_for(&input.inlet, work, is_first_worker, &self.tick, &self.tables);
                let as_edits =
                    |writes: &[Write]| writes.iter().map(|write| Edit::add(write.row().clone())).collect();
                let chunks =
                    edits.chunks(CHUNK).map(<[Edit]>::to_vec).chain(passing.chunks(CHUNK).map(as_edits));
                input.send(chunks, &mut self.worker, &self.halt)?;
                edits.len() + passing.len()
            };
            flow.segments[input.segment].count_in(input.node, count);
            input.handle.advance_to(tick + 1);
        }
        Ok(())
    }

    /// Whether the open tick's own edits are all that an inlet of a new dataflow needs.
    fn is_filled_by_tick(&self, inlet: &Inlet) -> bool {
        match inlet {
            Inlet::Dataset(name, _) | Inlet::Table { name, filled: true } => self.tables[name].is_all_new,
            Inlet::Keys | Inlet::Everything | Inlet::Frontier(_) => true,
            Inlet::Table { .. } | Inlet::View(..) | Inlet::Scalars(..) | Inlet::Segment { .. } => false,
        }
    }

    /// Gives an inlet of a new dataflow the rows that there are, a slice at a time, and returns how many they were.
    fn fill(&mut self, input: &mut InletHandle) -> Result<usize> {
        let mut count = 0;
        let mut cursor = Cursor::default();
        while !cursor.is_done() {
            let mut edits = Vec::new();
            self.scan(&input.inlet, &mut cursor, &mut |row| edits.push(Edit::add(row)));
            count += edits.len();
            input.send(edits.chunks(CHUNK).map(<[Edit]>::to_vec), &mut self.worker, &self.halt)?;
        }
        Ok(count)
    }

    fn scan(&mut self, inlet: &Inlet, cursor: &mut Cursor, visit: &mut dyn FnMut(Row)) {
        match inlet {
            Inlet::Dataset(name, _) | Inlet::Table { name, filled: true } => {
                self.tables[name].scan(cursor, SLICE, visit)
            }
            Inlet::View(name, _) => self.view(name).store.scan(cursor, SLICE, visit),
            Inlet::Segment { id, filled: true } => self.segments[id].running.scan(cursor, SLICE, visit),
            Inlet::Scalars(name, _, set) => {
                visit(self.views[name].scalars[*set].clone());
                cursor.finish();
            }
            // Its reader finds the rows by key.
            _ => cursor.finish(),
        }
    }
}

impl InletHandle {
    /// Sends some edits, and lets the dataflow work on each chunk before the next.
    fn send(
        &mut self,
        chunks: impl Iterator<Item = Vec<Edit>>,
        worker: &mut Worker,
        halt: &Halt,
    ) -> Result<()> {
        for (at, mut chunk) in chunks.enumerate() {
            if at > 0 {
                halt.check()?;
                worker.step();
            }
            self.handle.send_batch(&mut chunk);
        }
        Ok(())
    }
}

/// The open tick's edits for an inlet, and the rows that pass through its dataset without being kept.
fn news_for<'t>(
    inlet: &Inlet,
    work: &'t ViewWork,
    is_first_worker: bool,
    tick: &'t OpenTick,
    tables: &'t Tables,
) -> (Cow<'t, [Edit]>, &'t [Write]) {
    let edits_of = |name| tick.changes.get(name).map_or(&[][..], |changes| &changes.edits);
    let edits = match inlet {
        Inlet::Dataset(name, route) => {
            let table = &tables[name];
            match route.as_ref().and_then(|route| table.routed(route, edits_of(name))) {
                Some(routed) => routed.into(),
                None => return (edits_of(name).into(), &table.passing),
            }
        }
        Inlet::View(name, _) | Inlet::Table { name, .. } => edits_of(name).into(),
        Inlet::Segment { id, .. } => tick.segments.get(id).map_or(&[][..], |edits| edits).into(),
        Inlet::Scalars(name, _, set) => {
            let moved = tick.changes.get(name).into_iter().flat_map(|changes| &changes.scalars);
            moved.filter(|(moved, _)| moved == set).map(|(_, scalars)| Edit::add(scalars.clone())).collect()
        }
        // Keys go to their owners from the first worker, but every worker must know who wants everything.
        Inlet::Keys if !is_first_worker => Cow::default(),
        Inlet::Keys => Cow::from(&work.asks.keys),
        Inlet::Everything => Cow::from(&work.asks.everything),
        Inlet::Frontier(barrier) => vec![work.frontiers[*barrier].edit()].into(),
    };
    (edits, &[])
}
