//! The valves by which a new segment is filled on one worker, in the order in which they are opened.
//!
//! Any order gives the same rows, but not for the same work. Scalars come before the cells that read them, and a join's
//! right side before its left, so that no row is given out twice. Rows that have been staged come last.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use tallyflow_operators::ops::staging::Staging;
use tallyflow_operators::state::valve::Valve;

use super::operators::Sources;
use crate::physical::{Inlet, Node, NodeId, NodeOp};

/// Those that some worker has yet to open fully. Every worker has the same ones.
#[derive(Default)]
pub(super) struct Valves(VecDeque<(NodeId, Closure)>);

/// What holds back the rows of one node.
#[derive(Clone)]
pub(super) enum Closure {
    /// It is an input, whose rows stay in their source.
    Inlet(Rc<Valve>),
    /// It is an operator, whose first input waits ahead of it.
    Staged(Rc<RefCell<Staging>>),
    /// The segment has no rows to be given, and takes a slice only to start.
    Nothing,
}

impl Valves {
    pub fn closed(nodes: &[Node], sources: &Sources<'_>) -> Valves {
        let gives_scalars = |input: &NodeId| nodes.iter().any(|node| scalars_of(node) == Some(*input));
        let (scalars, others): (Vec<_>, Vec<_>) = (0..nodes.len()).rev().partition(gives_scalars);

        let mut valves = VecDeque::new();
        for at in scalars.into_iter().chain(others) {
            if let NodeOp::Input(inlet, _) = &nodes[at].op
                && !matches!(inlet, Inlet::Scalars(..))
                && let Some(rows) = (sources.rows)(inlet)
            {
                valves.push_back((at, Closure::Inlet(Rc::new(Valve::new(rows)))));
            }
        }
        for (at, node) in nodes.iter().enumerate() {
            if let Some(staging) = staging_for(node, nodes) {
                valves.push_back((at, Closure::Staged(Rc::new(RefCell::new(staging)))));
            }
        }
        if valves.is_empty() {
            valves.push_back((0, Closure::Nothing));
        }
        Valves(valves)
    }

    /// Opens all but those of some inlets. If there are none, it leaves one that holds nothing back.
    pub fn open_all_but(&mut self, stays: impl Fn(NodeId) -> bool) {
        self.0.retain(|(node, closure)| matches!(closure, Closure::Inlet(_)) && stays(*node));
        if self.0.is_empty() {
            self.0.push_back((0, Closure::Nothing));
        }
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn first(&self) -> Option<(NodeId, Closure)> {
        self.0.front().cloned()
    }

    pub fn pop(&mut self) {
        self.0.pop_front();
    }

    #[inline]
    pub fn of_inlet(&self, input: NodeId) -> Option<Rc<Valve>> {
        self.0.iter().find_map(|(node, closure)| match closure {
            Closure::Inlet(valve) if *node == input => Some(Rc::clone(valve)),
            _ => None,
        })
    }

    /// Each staging, with the node that it is ahead of.
    pub fn stagings(&self) -> impl Iterator<Item = (NodeId, &Rc<RefCell<Staging>>)> {
        self.0.iter().filter_map(|(node, closure)| match closure {
            Closure::Staged(staging) => Some((*node, staging)),
            _ => None,
        })
    }
}

/// The node that gives another its scalars, if it reads any.
fn scalars_of(node: &Node) -> Option<NodeId> {
    node.inputs.get(1).copied().filter(|_| matches!(node.op, NodeOp::Cells(_) | NodeOp::Threshold(_)))
}

/// How to stage a node's rows, if it would otherwise go over those that it has for each slice, or fill its trees at random.
fn staging_for(node: &Node, nodes: &[Node]) -> Option<Staging> {
    match &node.op {
        NodeOp::Window(spec) => Some(Staging::new([&spec.partition[..], &spec.order].concat(), spec.site)),
        NodeOp::Cells(spec) => {
            let totals_come_with_rows = !matches!(nodes[scalars_of(node)?].op, NodeOp::Input(..));
            let mut stored = spec.formulas.iter().filter(|formula| formula.hazard.is_none());
            let reads_totals = stored.any(|formula| formula.expr.scalars().next().is_some());
            (totals_come_with_rows && reads_totals).then(|| Staging::new(Vec::new(), spec.site))
        }
        _ => None,
    }
}
