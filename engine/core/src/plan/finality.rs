//! Plans what is particular to `emit: final`: refuses the stages whose rows could change for ever, and places the barriers.

use tallyflow_operators::ops::window::{Source, WindowSpec};
use tallyflow_operators::value::SortKey;

use super::flow::Flow;
use super::timeline::{Barrier, RightSide};
use super::{Inlet, NodeId, NodeOp, Shape, Slot, Time, Timeline};
use crate::data::{Code, Error, Result};
use crate::front::document::{Action, Definition, Stage, Text};

/// Refuses a view that reads a final one.
pub(super) fn require_kept_rows(view: &Definition, shape_of: &dyn Fn(&str) -> Shape) -> Result<()> {
    match view.inputs().into_iter().find(|input| shape_of(&input.value).is_final) {
        Some(Text { value, span }) => {
            let message = format!(
                "`{value}` has `emit: final`, so it keeps no rows for a view to read; repeat its stages here"
            );
            Err(Error::new(Code::NotFinal, message).at(span))
        }
        None => Ok(()),
    }
}

impl Flow<'_> {
    pub(super) fn is_final(&self) -> bool {
        self.timeline.is_some()
    }

    pub(super) fn start_timeline(&mut self, from: &Text) -> Result<()> {
        let timed = (0..self.shape.width()).filter_map(|slot| Some((slot, self.time_in(slot)?)));
        let Some((slot, time)) = timed.min_by_key(|(_, time)| time.buckets.len()) else {
            let message = format!(
                "a view with `emit: final` must read a dataset that has `time`, and `{}` has none",
                from.value
            );
            return Err(Error::new(Code::NotFinal, message).at(&from.span));
        };
        self.shape.awaited = Some(slot);
        self.timeline = Some(Timeline { dataset: time.dataset, barriers: Vec::new() });
        Ok(())
    }

    /// The time that a slot has, if a watermark says when it is final.
    pub(super) fn time_in(&self, slot: Slot) -> Option<Time> {
        self.shape.traits[slot].time.clone().filter(|_| self.shape.only_grows)
    }

    /// Refuses the current stage, which a final view can have only as `predicate` says.
    pub(super) fn not_final(&self, predicate: &str) -> Error {
        Error::new(Code::NotFinal, format!("in a view with `emit: final`, `{}` {predicate}", self.current.op))
            .at(&self.span)
    }

    pub(super) fn require_final_form(&self, stage: &Stage) -> Result<()> {
        use Action::*;
        let predicate = match &stage.action {
            _ if !self.is_final() => return Ok(()),
            Filter(_) | Project(_) | Rename(_) | Drop(_) | Compute { .. } | Bucket(_) | Flatten(_) => {
                return Ok(());
            }
            Delegated | Assert { .. } | GroupBy(_) | Aggregate { .. } | Window(_) => return Ok(()),
            Join(join) if join.as_of.is_some() => return Ok(()),
            Sheet(sheet) if !sheet.has_reduces() => return Ok(()),
            Join(join) if join.is_lookup => "needs `asOf`, or a later row could change its match",
            Sheet(_) => "can have no `reduce`, which every later row would change",
            Join(_)
            | Related(_)
            | Union(_)
            | Distinct(_)
            | Sort(_)
            | Limit(_)
            | Skip(_)
            | TopPerGroup { .. } => {
                "cannot be used; such a view may have stages that work row by row, an `aggregate` by a `timeBucket`, \
                 windows that look back in time, and a `lookup` with `asOf`"
            }
        };
        Err(self.not_final(predicate))
    }

    /// Adds a barrier on the time in a slot, and returns the node that gives its frontier.
    pub(super) fn barrier(&mut self, slot: Slot, lookback: i64, right: Option<RightSide>) -> NodeId {
        let time = self.time_in(slot).expect("a barrier's slot has been checked");
        let watermarks = [&time].into_iter().chain(right.iter().map(|right| &right.time));
        let watermarks = Vec::from_iter(watermarks.map(|time| format!("`{}`", time.dataset)));
        let note = format!(
            "of {}, from the watermark of {}",
            self.shape.describe_slot(slot),
            watermarks.join(" and of ")
        );
        let barriers = &mut self.timeline.as_mut().expect("only a final view has barriers").barriers;
        barriers.push(Barrier { time, lookback, right });
        let inlet = Inlet::Frontier(barriers.len() - 1);
        self.shape.awaited = None;
        self.node(NodeOp::Input(inlet), [], note)
    }

    /// Ends a final view that has no other barrier with one that only waits.
    pub(super) fn hold(&mut self) {
        if let Some(slot) = self.shape.awaited {
            let (frontier, site) = (self.barrier(slot, 0, None), self.site(None));
            self.rows = self.node(
                NodeOp::WatermarkBuffer(slot, site),
                [self.rows, frontier],
                "until each row is final".into(),
            );
        }
    }

    /// Which of an aggregate's keys closes its groups: the shortest bucket of the time.
    pub(super) fn closing_key(&self, keys: &[SortKey]) -> Result<usize> {
        let length = |key: &SortKey| Some(self.time_in(key.column)?.buckets.last()?.length());
        let buckets = keys.iter().zip(0..).filter_map(|(key, at)| Some((length(key)?, at)));
        let shortest = buckets.min().map(|(_, at)| at);
        shortest.ok_or_else(|| {
            self.not_final(
                "needs a `timeBucket` of the time among its keys, or no group would ever be complete",
            )
        })
    }

    /// Refuses a window that is not in order of the time, or whose functions see too far.
    pub(super) fn require_trailing(&self, spec: &WindowSpec, function: &Text) -> Result<()> {
        if spec.order[..spec.peers]
            .first()
            .is_none_or(|key| key.descending || self.time_in(key.column).is_none())
        {
            return Err(self.not_final("needs the time, ascending and with no `tz`, first in its `orderBy`"));
        }
        match lookback(spec) {
            Some(_) => Ok(()),
            None => Err(self.not_final(&format!(
                "must look back a bounded way and not ahead, which this `{}` does not; give it a `frame` with a size for `preceding`, if it takes one",
                function.value
            ))),
        }
    }

    /// Adds a window as a barrier.
    pub(super) fn trail(&mut self, spec: WindowSpec, note: String) {
        let frontier =
            self.barrier(spec.order[0].column, lookback(&spec).expect("it has been checked"), None);
        self.rows = self.node(NodeOp::StreamWindow(spec), [self.rows, frontier], note);
    }
}

/// How far behind a row its cells are drawn from, if each function is bounded. One that reads another adds to its reach.
fn lookback(spec: &WindowSpec) -> Option<i64> {
    let mut reaches = Vec::<(Slot, i64)>::new();
    for column in &spec.columns {
        let own = match &column.source {
            Source::Row(_) => 0,
            Source::Partition(function, _) => {
                function.lookback().map(|back| if back.rows > 0 { i64::MAX } else { back.micros })?
            }
        };
        let inputs = column.source.inputs();
        let read = reaches.iter().filter(|(slot, _)| inputs.contains(slot)).map(|(_, reach)| *reach).max();
        reaches.push((column.slot, own.saturating_add(read.unwrap_or(0))));
    }
    Some(reaches.into_iter().map(|(_, reach)| reach).max().unwrap_or(0))
}
