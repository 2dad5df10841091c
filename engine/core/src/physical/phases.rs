//! Places a Reduce on the workers, in two phases wherever one worker would otherwise fold too many of the rows.

use tallyflow_operators::ops::reduce::{Aggregate, OnFault, Phase, ReduceSpec};

use super::node::{NodeId, NodeOp};
use super::planner::Planner;
use crate::logical::ascending;

impl Planner<'_> {
    /// Adds a Reduce of a node's rows, and whatever must come between the two.
    pub(super) fn reduce_rows(&mut self, rows: NodeId, spec: ReduceSpec, note: String) -> NodeId {
        if !self.is_parallel {
            return self.node(NodeOp::Reduce(spec), [rows], note);
        }
        // Neither kind of first phase can fail, or has typed columns.
        let first = ReduceSpec { budget: None, on_fault: OnFault::Append, ..spec.clone() };
        if spec.can_be_combined() {
            let how = "to the worker that has the key, with the rows of a hot key summed up first";
            let rows = self.node(NodeOp::Combine(first), [rows], how.into());
            return self.node(NodeOp::Reduce(spec), [rows], note);
        }
        if !spec.keys.is_empty() || !spec.can_be_split() {
            let rows = self.exchanged(rows, &ascending(&spec.keys));
            return self.node(NodeOp::Reduce(spec), [rows], note);
        }

        // A row that leaves may have been the least, so each worker keeps its own rows' values.
        let first = ReduceSpec { phase: Phase::First, site: self.site_beside(spec.site), ..first };
        let partials = self.node(NodeOp::Reduce(first), [rows], format!("{note}, on each worker"));
        let partials = self.exchanged(partials, &[]);
        let aggregates = of_partials(&spec.aggregates);
        let second = ReduceSpec { phase: Phase::Second(0), aggregates, only_grows: false, ..spec };
        self.node(NodeOp::Reduce(second), [partials], note)
    }
}

/// Some aggregates as a second phase has them: each with the number of the first that has the same input.
pub(super) fn of_partials(aggregates: &[Aggregate]) -> Vec<Aggregate> {
    let renumbered = |aggregate: &Aggregate| Aggregate {
        column: aggregate.column.and(aggregates.iter().position(|first| first.column == aggregate.column)),
        ..aggregate.clone()
    };
    aggregates.iter().map(renumbered).collect()
}
