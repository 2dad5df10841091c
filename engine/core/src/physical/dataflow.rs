//! What the workers are given of a view: its nodes, in segments that other views may share.

use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tallyflow_operators::ops::failing::FailingSpec;
use tallyflow_operators::ops::operator::Site;
use tallyflow_operators::value::SortKey;

use super::node::{Fingerprint, Inlet, Node, NodeId, NodeOp};
use crate::data::Name;
use crate::logical::{Reservoir, ReservoirId, Route, Slot};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Dataflow {
    /// The parts that could be shared, each after those that it reads.
    pub parts: Vec<Part>,
    /// The rest, which is the view's own.
    pub tail: Part,
    /// The nodes of the tail that give the view's rows, and each set of its scalars as one row.
    pub rows: NodeId,
    pub scalars: Vec<NodeId>,
    /// The total order of the rows.
    pub order: Vec<SortKey>,
    pub identity: Vec<Slot>,
    /// Whether the bytes of the rows are counted by something that the view's store shares them with.
    pub borrows_rows: bool,
    /// The windows whose deferred cells its rows show, by their [rankings](super::Ranking).
    pub rankings: Vec<Site>,
    /// How many sites the view has.
    pub sites: usize,
    /// Whether each row is given out once, and not kept.
    pub is_final: bool,
}

/// One view's use of a segment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Part {
    pub id: Fingerprint,
    pub segment: Arc<Segment>,
    /// The view's site for each of the segment's own.
    pub sites: Vec<Site>,
}

/// Nodes that say nothing of any one view. Unless it is a tail, its last node keeps its rows, and is all that others read.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub nodes: Vec<Node>,
    pub sites: usize,
    /// Whether it only indexes a dataset or a view. Its bytes are then no view's own.
    pub is_index: bool,
    /// For each site, how to keep the rows that fail there.
    pub failing: Vec<FailingSpec>,
}

/// An index of a dataset or a view, as the statistics name it.
#[derive(Clone, Debug)]
pub(crate) struct SharedIndex {
    pub id: Fingerprint,
    pub source: Name,
    pub columns: Vec<String>,
}

impl Segment {
    /// Whether every host's accumulator in it has a way to be saved.
    #[cfg(feature = "durable")]
    pub fn can_be_saved(&self) -> bool {
        self.nodes.iter().all(|node| match &node.op {
            NodeOp::Reduce(spec) | NodeOp::TumblingAggregate(spec, _) | NodeOp::SessionAggregate(spec, _) => {
                spec.aggregates.iter().all(|aggregate| aggregate.function.can_be_saved())
            }
            _ => true,
        })
    }

    /// The reservoir that it is, if it is one.
    pub fn reservoir(&self) -> Option<ReservoirId> {
        self.nodes.iter().find_map(Node::reservoir)
    }
}

impl Dataflow {
    /// The part that is a reservoir.
    pub fn reservoir(&self, reservoir: &Reservoir) -> &Part {
        let keeps = |part: &&Part| {
            part.segment.reservoir().is_some() && part.sites.contains(&reservoir.keepers[0].site)
        };
        // That of a final view is its tail.
        self.parts.iter().find(keeps).unwrap_or(&self.tail)
    }

    pub fn all_parts(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().chain([&self.tail])
    }

    /// Whether it has a window, a join or cells, which hold all of a tick's edits until it settles.
    pub fn waits_to_settle(&self) -> bool {
        let mut nodes = self.all_parts().flat_map(|part| &part.segment.nodes);
        nodes.any(|node| {
            matches!(
                node.op,
                NodeOp::Window(_)
                    | NodeOp::Join(_)
                    | NodeOp::LookupJoin(_)
                    | NodeOp::Cells(_)
                    | NodeOp::Recursion(_)
            )
        })
    }

    pub fn reads(&self, dataset: &str) -> bool {
        self.all_parts().flat_map(|part| &part.segment.nodes).any(|node| match &node.op {
            NodeOp::Input(Inlet::Dataset(name, _) | Inlet::Table { name, .. }, _) => **name == *dataset,
            _ => false,
        })
    }

    /// The routes by which it reads a dataset, unless it also reads all of that.
    pub fn routes(&self, dataset: &str) -> Option<Vec<&Route>> {
        let mut routes = Vec::new();
        for node in self.all_parts().flat_map(|part| &part.segment.nodes) {
            match &node.op {
                NodeOp::Input(Inlet::Dataset(name, route), _) if **name == *dataset => {
                    routes.push(route.as_ref()?)
                }
                NodeOp::Input(Inlet::Table { name, .. }, _) if **name == *dataset => return None,
                _ => {}
            }
        }
        (!routes.is_empty()).then_some(routes)
    }
}

pub(super) fn fingerprint(value: &impl Serialize) -> Fingerprint {
    let bytes = bincode::serialize(value).expect("a plan is plain data");
    let [high, low] = [0, 1].map(|half| {
        let mut hasher = DefaultHasher::new();
        hasher.write_u8(half);
        hasher.write(&bytes);
        Fingerprint::from(hasher.finish())
    });
    high << 64 | low
}
