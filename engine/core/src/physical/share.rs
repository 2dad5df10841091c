//! Cuts a view's nodes into segments, each named by its fingerprint. The workers run one copy of each segment, so views
//! with equal subtrees share them, and a replaced view keeps the state of those that it still has.
//!
//! A segment ends at a node that keeps its rows, since whatever reads it later must be filled from there. Its
//! fingerprint covers the segments that it reads, and not its sites, which each view maps to its own.
//!
//! ```text
//! north: sales ─ map ─ reduce ─ filter          sales ─ map ─ reduce ─┬─ filter
//! top:   sales ─ map ─ reduce ─ take      =>                          └─ take
//! ```

use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::IndexSet;
use tallyflow_operators::ops::failing::FailingSpec;
use tallyflow_operators::ops::operator::Site;

use super::dataflow::{Part, Segment, fingerprint};
use super::node::{Fingerprint, Inlet, Node, NodeId, NodeOp};

/// The nodes of a whole view.
pub(super) struct Graph<'a> {
    pub nodes: &'a [Node],
    /// The nodes that the view gives out.
    pub ends: Vec<NodeId>,
    /// Whether all its nodes must stay in its tail.
    pub is_final: bool,
    /// Whether all but its reservoirs must.
    pub is_private: bool,
    /// The nodes whose reader, when it is new, need not be fed the rows that they have already.
    pub read_only_by_key: &'a BTreeSet<NodeId>,
    /// For each site, how to keep the rows that fail there.
    pub failing: &'a [FailingSpec],
}

/// A graph's parts, its tail, and where its ends are in that.
pub(super) fn cut(graph: &Graph<'_>) -> (Vec<Part>, Part, Vec<NodeId>) {
    let mut cutter = Cutter { graph, cuts: Vec::new(), counted: BTreeSet::new() };
    let readers = readers(graph);
    let mut is_private = Vec::<bool>::new();
    let mut parts = Vec::new();
    for (at, node) in graph.nodes.iter().enumerate() {
        let is_own =
            graph.is_private || node.op.is_private() || node.inputs.iter().any(|input| is_private[*input]);
        is_private.push(graph.is_final || (is_own && node.reservoir().is_none()));
        cutter.cuts.push(None);
        if is_private[at] || !node.op.keeps_rows() {
            continue;
        }
        let members = cutter.members(&[at]);
        let is_read_outside =
            |member: &NodeId| readers[*member].iter().any(|reader| !members.contains(reader));
        let mut inner = members.iter().filter(|member| **member != at && !cutter.is_inlet(**member));
        if !inner.any(is_read_outside) {
            let (part, _) = cutter.part(&members, &[]);
            cutter.cuts[at] = Some(part.id);
            parts.push(part);
        }
    }
    let members = cutter.members(&graph.ends);
    let (tail, ends) = cutter.part(&members, &graph.ends);
    (parts, tail, ends)
}

/// The nodes that read each. The view itself counts as one past them all.
fn readers(graph: &Graph<'_>) -> Vec<Vec<NodeId>> {
    let mut readers = vec![Vec::new(); graph.nodes.len()];
    for (at, node) in graph.nodes.iter().enumerate() {
        for input in &node.inputs {
            readers[*input].push(at);
        }
    }
    for end in &graph.ends {
        readers[*end].push(graph.nodes.len());
    }
    readers
}

struct Cutter<'a> {
    graph: &'a Graph<'a>,
    /// For each node so far that ends a segment, that segment's fingerprint.
    cuts: Vec<Option<Fingerprint>>,
    /// The inputs whose edits some segment counts already. Each segment that reads an input has a copy of it.
    counted: BTreeSet<NodeId>,
}

impl Cutter<'_> {
    /// Whether a node's rows come into a segment from outside.
    fn is_inlet(&self, at: NodeId) -> bool {
        self.cuts[at].is_some() || matches!(self.graph.nodes[at].op, NodeOp::Input(..))
    }

    /// The nodes that lead to these, as far back as the inlets.
    fn members(&self, ends: &[NodeId]) -> BTreeSet<NodeId> {
        let mut members = BTreeSet::new();
        let mut pending = ends.to_vec();
        while let Some(at) = pending.pop() {
            if members.insert(at) && !self.is_inlet(at) {
                pending.extend(&self.graph.nodes[at].inputs);
            }
        }
        members
    }

    /// Some nodes as a segment, and where `ends` are in it.
    fn part(&mut self, members: &BTreeSet<NodeId>, ends: &[NodeId]) -> (Part, Vec<NodeId>) {
        let members = Vec::from_iter(members.iter().copied());
        let renumbered = |at: &NodeId| members.binary_search(at).expect("it is a member");
        let mut sites = IndexSet::<Site>::new();
        let mut nodes = Vec::new();
        for &at in &members {
            let mut node = match (self.cuts[at], &self.graph.nodes[at]) {
                (Some(id), _) => {
                    let filled = !self.graph.read_only_by_key.contains(&at);
                    Node::new(NodeOp::Input(Inlet::Segment { id, filled }, None), [])
                }
                (None, node) => Node { inputs: node.inputs.iter().map(renumbered).collect(), ..node.clone() },
            };
            if let NodeOp::Input(_, site) = &mut node.op {
                let is_first_copy = self.counted.insert(at);
                if !is_first_copy {
                    *site = None;
                }
            }
            for site in node.sites_mut() {
                *site = sites.insert_full(*site).0;
            }
            nodes.push(node);
        }
        let failing = sites.iter().map(|site| self.graph.failing[*site].clone()).collect();
        let segment = Segment { nodes, sites: sites.len(), is_index: false, failing };
        let part = Part {
            id: fingerprint(&segment),
            segment: Arc::new(segment),
            sites: sites.into_iter().collect(),
        };
        (part, ends.iter().map(renumbered).collect())
    }
}
