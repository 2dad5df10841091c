//! The nodes of a dataflow, as plain data. Each is one input, one exchange or one operator.

use serde::{Deserialize, Serialize};
use tallyflow_operators::ops::cells::CellsSpec;
use tallyflow_operators::ops::flatten::FlattenSpec;
use tallyflow_operators::ops::gate::GateSpec;
use tallyflow_operators::ops::join::{JoinSpec, Side, Within};
use tallyflow_operators::ops::map::MapSpec;
use tallyflow_operators::ops::operator::Site;
use tallyflow_operators::ops::recursion::RecursionSpec;
use tallyflow_operators::ops::reduce::{OnFault, ReduceSpec, Sessions};
use tallyflow_operators::ops::take::{self, TakeSpec};
use tallyflow_operators::ops::threshold::ThresholdSpec;
use tallyflow_operators::ops::window::WindowSpec;
use tallyflow_operators::state::index::IndexSpec;
use tallyflow_operators::value::SortKey;

use crate::data::Name;
use crate::logical::{Entry, ReservoirId, Route, Slot};

/// A position in a list of nodes.
pub(crate) type NodeId = usize;

/// A hash of all that decides what a part of a plan computes and keeps. It is stable only within one build.
pub(crate) type Fingerprint = u128;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Node {
    /// Each comes before it.
    pub inputs: Vec<NodeId>,
    pub op: NodeOp,
    /// If it keeps the very rows of its first input, and what gave those out counts their bytes, the site of its state.
    pub borrows_at: Option<Site>,
    pub role: Option<Role>,
    /// If it is an input, the [generation](crate::logical::Shape::generation) of its rows.
    pub generation: u64,
}

/// What a node is to a [reservoir](crate::logical::Reservoir).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Role {
    /// Its rows have their arrivals in a dataset, in this slot.
    Source {
        number: usize,
        dataset: Name,
        arrival: Slot,
    },
    Keeper {
        reservoir: ReservoirId,
        number: usize,
    },
}

impl Node {
    pub fn new(op: NodeOp, inputs: impl IntoIterator<Item = NodeId>) -> Node {
        Node { inputs: inputs.into_iter().collect(), op, borrows_at: None, role: None, generation: 0 }
    }

    /// The reservoir of which it is a keeper, if it is one.
    pub fn reservoir(&self) -> Option<ReservoirId> {
        if let Some(Role::Keeper { reservoir, .. }) = self.role { Some(reservoir) } else { None }
    }

    /// The site to name if it takes too much memory.
    pub fn site(&self) -> Option<Site> {
        self.op.clone().sites_mut().pop().copied()
    }

    /// The nodes whose edits it is given.
    pub fn fed_by(&self) -> &[NodeId] {
        match self.op {
            NodeOp::Fetch { .. } => &self.inputs[..1],
            _ => &self.inputs,
        }
    }

    /// Every site in it, to renumber.
    pub fn sites_mut(&mut self) -> impl Iterator<Item = &mut Site> {
        self.op.sites_mut().into_iter().chain(&mut self.borrows_at)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum NodeOp {
    /// With the site at which the edits that come in are counted, if they are.
    Input(Inlet, Option<Site>),
    /// Moves each row to the worker that owns its values in these slots, or to the first if there are none.
    Exchange(Vec<Slot>),
    /// An exchange ahead of this Reduce, which also gives that a second input: the partials of its hot groups.
    Combine(ReduceSpec),
    /// Gives every worker a copy of each row.
    Broadcast,
    /// Makes one edit of the halves that have this identity.
    Pair(Vec<SortKey>),
    /// Likewise, when an edit may lead from one such identity to another.
    Identify(Vec<SortKey>),
    Index(IndexSpec),
    /// Indexes the table that it reads, by the addresses of its rows.
    TableIndex(IndexSpec),
    /// Reads two nodes that have their rows by key.
    Join(JoinSpec),
    /// Reads the left rows, and a node that has the right ones by key. Unless the first has its rows by key too, a third
    /// gives those that the next four kinds of node recall.
    LookupJoin(JoinSpec),
    /// Reads the left rows, and a table.
    ArrivalLookup(JoinSpec),
    ChangedPartners(Side),
    /// Reads rows that have keys in the slots `asked`. Its source is only read by key, and is not fed. Nor is its
    /// second input, which is the node by which the same rows come to the join.
    Fetch {
        source: Inlet,
        asked: Vec<SortKey>,
        site: Site,
    },
    Remap(MapSpec),
    Rejoin(JoinSpec),
    /// Reads an index, the rows that ask for keys, and perhaps those that ask for all.
    Gate(GateSpec),
    Flatten(FlattenSpec),
    Union(Site),
    Map(MapSpec),
    Reduce(ReduceSpec),
    Take(TakeSpec, take::Role),
    Window(WindowSpec),
    /// Reads rows, and then scalars if it needs any.
    Cells(CellsSpec),
    /// Reads rows, and then scalars.
    Threshold(ThresholdSpec),
    /// Reads the rows to start from, and then the right side of each of its joins.
    Recursion(RecursionSpec),
    /// Stores every row of a stream, given the slots of its identity.
    Keep(Vec<Slot>, Site),
    /// Reads the rows after some steps that can fail, those at this entry to them, and on many workers the alarms.
    Backlog(Entry, Site),
    Alarm,
    /// Holds rows until the watermark passes the time in this slot. Like those below, its last input is a frontier.
    WatermarkBuffer(Slot, Site),
    /// With which of the keys is the bucket.
    TumblingAggregate(ReduceSpec, usize),
    SessionAggregate(ReduceSpec, Sessions),
    /// These two have the slot of the time.
    StreamTake(TakeSpec, Slot),
    StreamWindow(WindowSpec, Slot),
    StreamAsOfJoin(JoinSpec),
    StreamJoin(JoinSpec, Within),
}

/// What a worker feeds to a dataflow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Inlet {
    /// The rows of a dataset, of which only those on a route matter if there is one.
    Dataset(Name, Option<Route>),
    /// The rows of a dataset, whose table is also read by key. It is `filled` as a segment is.
    Table { name: Name, filled: bool },
    /// The rows of a view, for as long as its plan has this fingerprint.
    View(Name, Fingerprint),
    /// One set of a view's scalars, likewise.
    Scalars(Name, Fingerprint, usize),
    /// The rows of a segment. A new dataflow is fed those that are there already only if it is to be `filled`.
    Segment { id: Fingerprint, filled: bool },
    /// A row for each read or subscriber that asks for one group, with that group's key.
    Keys,
    /// A row for each that asks for all the groups.
    Everything,
    /// Never any rows.
    Nothing,
    /// The frontier of one of a final view's barriers.
    Frontier(usize),
}

impl NodeOp {
    /// Whether its operator keeps all its rows, and can give them again to fill a new dataflow.
    pub fn keeps_rows(&self) -> bool {
        match self {
            NodeOp::Index(_)
            | NodeOp::Keep(..)
            | NodeOp::Reduce(_)
            | NodeOp::Take(..)
            | NodeOp::Window(_)
            | NodeOp::Threshold(_) => true,
            NodeOp::Cells(spec) => !spec.only_grows,
            _ => false,
        }
    }

    /// Whether it moves rows between workers.
    pub fn is_exchange(&self) -> bool {
        matches!(self, NodeOp::Exchange(_) | NodeOp::Combine(_) | NodeOp::Broadcast)
    }

    /// Whether it holds rows until a watermark passes them.
    pub fn is_barrier(&self) -> bool {
        use NodeOp::*;
        matches!(
            self,
            WatermarkBuffer(..)
                | TumblingAggregate(..)
                | SessionAggregate(..)
                | StreamTake(..)
                | StreamWindow(..)
                | StreamAsOfJoin(_)
                | StreamJoin(..)
        )
    }

    /// The site of its state, if that has every row of its first input as it came.
    pub fn holds_input_at(&self) -> Option<Site> {
        match self {
            NodeOp::Index(spec) => Some(spec.site),
            NodeOp::Threshold(spec) => Some(spec.site),
            NodeOp::Window(spec) if spec.columns.is_empty() => Some(spec.site),
            NodeOp::Take(spec, _) if !spec.only_grows => Some(spec.site),
            NodeOp::Cells(spec) if !spec.only_grows => Some(spec.site),
            _ => None,
        }
    }

    /// Whether its rows or its state belong to one view: to its readers, to what it has sent, or to its budget.
    pub fn is_private(&self) -> bool {
        match self {
            NodeOp::Input(inlet, _) => matches!(inlet, Inlet::Keys | Inlet::Everything | Inlet::Frontier(_)),
            NodeOp::Reduce(spec) => spec.budget.is_some(),
            _ => false,
        }
    }

    fn sites_mut(&mut self) -> Vec<&mut Site> {
        match self {
            NodeOp::Exchange(_)
            | NodeOp::Broadcast
            | NodeOp::Pair(_)
            | NodeOp::Identify(_)
            | NodeOp::ChangedPartners(_)
            | NodeOp::Alarm => Vec::new(),
            NodeOp::Input(_, site) => site.iter_mut().collect(),
            NodeOp::Union(site)
            | NodeOp::Fetch { site, .. }
            | NodeOp::WatermarkBuffer(_, site)
            | NodeOp::Keep(_, site)
            | NodeOp::Backlog(_, site) => vec![site],
            NodeOp::Index(spec) | NodeOp::TableIndex(spec) => vec![&mut spec.site],
            NodeOp::Join(spec)
            | NodeOp::LookupJoin(spec)
            | NodeOp::Rejoin(spec)
            | NodeOp::ArrivalLookup(spec)
            | NodeOp::StreamJoin(spec, _)
            | NodeOp::StreamAsOfJoin(spec) => vec![&mut spec.site],
            NodeOp::Recursion(spec) => {
                spec.stages.iter_mut().map(|stage| &mut stage.site).chain([&mut spec.site]).collect()
            }
            NodeOp::Gate(spec) => vec![&mut spec.site],
            NodeOp::Take(spec, _) | NodeOp::StreamTake(spec, _) => vec![&mut spec.site],
            NodeOp::Threshold(spec) => vec![&mut spec.site],
            NodeOp::Map(spec) | NodeOp::Remap(spec) => {
                spec.steps.iter_mut().map(|step| &mut step.site).collect()
            }
            NodeOp::Flatten(spec) => {
                spec.then.steps.iter_mut().map(|step| &mut step.site).chain([&mut spec.site]).collect()
            }
            NodeOp::Window(spec) | NodeOp::StreamWindow(spec, _) => {
                let columns = spec.columns.iter_mut().chain(&mut spec.deferred);
                columns.map(|column| &mut column.site).chain([&mut spec.site]).collect()
            }
            NodeOp::Cells(spec) => {
                spec.formulas.iter_mut().map(|formula| &mut formula.site).chain([&mut spec.site]).collect()
            }
            NodeOp::Reduce(spec)
            | NodeOp::Combine(spec)
            | NodeOp::SessionAggregate(spec, _)
            | NodeOp::TumblingAggregate(spec, _) => {
                let mut sites = vec![&mut spec.site];
                sites.extend(spec.budget.iter_mut().map(|budget| &mut budget.site));
                if let OnFault::Report(of_aggregates) | OnFault::Blank(of_aggregates) = &mut spec.on_fault {
                    sites.extend(of_aggregates);
                }
                sites
            }
        }
    }
}
