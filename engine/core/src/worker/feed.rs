//! Feeds a dataflow a tick's edits, or if it is new, all the rows of what it reads.

use std::borrow::Cow;

use tallyflow_operators::ops::operator::{Edit, Tick};
use tallyflow_operators::state::table::Write;

use super::protocol::ViewWork;
use super::render::Flow;
use super::shard::{OpenTick, Shard, Tables};
use crate::data::Result;
use crate::physical::Inlet;

/// Edits go in so many at a time, so that they are still in the cache when the last operator has them.
pub(super) const CHUNK: usize = 1024;

impl Shard {
    /// Whether a dataflow has anything to do in this tick. Every worker must come to the same answer.
    pub(super) fn is_woken(&self, flow: &Flow) -> bool {
        let OpenTick { changes, segments, .. } = &self.tick;
        // A worker that is alone can also tell when something that has run gave nothing.
        let is_news = |edits: &Vec<Edit>| !edits.is_empty() || self.worker.peers() > 1;
        flow.is_new
            || flow.inputs.iter().any(|input| match &input.inlet {
                Inlet::Dataset(name, _) | Inlet::Scalars(name, ..) => changes.contains_key(name),
                Inlet::View(name, _) => changes.get(name).is_some_and(|changes| is_news(&changes.edits)),
                Inlet::Segment { id, .. } => segments.get(id).is_some_and(is_news),
                Inlet::Keys | Inlet::Everything | Inlet::Frontier(_) => true,
            })
    }

    /// Gives each of a dataflow's inputs its edits, on behalf of the view with this `work`.
    pub(super) fn feed(&mut self, flow: &mut Flow, work: &ViewWork, tick: Tick) -> Result<()> {
        for input in &mut flow.inputs {
            let everything = if flow.is_new { self.everything_for(&input.inlet) } else { None };
            let (edits, passing) = match everything {
                Some(everything) => (Cow::Owned(everything), &[][..]),
                None => {
                    let is_first_worker = self.worker.index() == 0;
                    news_for(&input.inlet, work, is_first_worker, &self.tick, &self.tables)
                }
            };
            flow.segments[input.segment].count_in(input.node, edits.len() + passing.len());

            let as_edits =
                |writes: &[Write]| writes.iter().map(|write| Edit::add(write.row().clone())).collect();
            let chunks = edits.chunks(CHUNK).map(<[Edit]>::to_vec).chain(passing.chunks(CHUNK).map(as_edits));
            input.handle.advance_to(tick);
            for (at, mut chunk) in chunks.enumerate() {
                if at > 0 {
                    self.halt.check()?;
                    self.worker.step();
                }
                input.handle.send_batch(&mut chunk);
            }
            input.handle.advance_to(tick + 1);
        }
        Ok(())
    }

    /// What fills an inlet of a new dataflow, unless the tick's own edits do.
    fn everything_for(&mut self, inlet: &Inlet) -> Option<Vec<Edit>> {
        match inlet {
            Inlet::Dataset(name, _) => {
                let table = self.table(name);
                (!table.is_all_new).then(|| table.rows(Edit::add))
            }
            Inlet::View(name, _) => Some(self.views[name].store.rows().into_iter().map(Edit::add).collect()),
            Inlet::Scalars(name, _, set) => Some(vec![Edit::add(self.views[name].scalars[*set].clone())]),
            Inlet::Segment { id, filled: true } => Some(self.segments[id].running.everything()),
            Inlet::Segment { filled: false, .. } => Some(Vec::new()),
            Inlet::Keys | Inlet::Everything | Inlet::Frontier(_) => None,
        }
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
        Inlet::View(name, _) => edits_of(name).into(),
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
