//! Plans: what a view computes, as plain data with every name resolved to a position.
//!
//! A plan's [`Dataflow`] goes to the workers, which render it. The rest stays with the coordinator,
//! which uses it to name rows, errors and statistics.

mod aggregate;
mod as_of;
mod comparisons;
mod explain;
mod finality;
mod flow;
mod join;
mod keyed;
mod order;
mod shape;
mod sheet;
mod sort;
mod stages;
mod timeline;
mod union;
mod window;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tallyflow_operators::ops::cells::CellsSpec;
use tallyflow_operators::ops::flatten::FlattenSpec;
use tallyflow_operators::ops::gate::GateSpec;
use tallyflow_operators::ops::join::JoinSpec;
use tallyflow_operators::ops::map::MapSpec;
use tallyflow_operators::ops::operator::Site;
use tallyflow_operators::ops::reduce::ReduceSpec;
use tallyflow_operators::ops::take::TakeSpec;
use tallyflow_operators::ops::window::WindowSpec;
use tallyflow_operators::state::index::IndexSpec;
use tallyflow_operators::value::SortKey;

pub(crate) use comparisons::{never_equal, spelt};
pub(crate) use order::dependency_order;
pub(crate) use shape::{Binding, Finish, Shape, Slot, Traits};
#[cfg(feature = "durable")]
pub(crate) use timeline::{RightSide, back};
pub(crate) use timeline::{Time, Timeline};

use crate::data::Name;
use crate::data::{Code, EvalError, Result};
use crate::front::document::Definition;
use crate::front::language::Language;

/// A position in [`Dataflow::nodes`].
pub(crate) type NodeId = usize;

/// The site of a view's input, and of work that belongs to no stage.
pub(crate) const INPUT: Site = 0;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Dataflow {
    /// Each reads only nodes before it.
    pub nodes: Vec<Node>,
    /// The node that gives the view's rows.
    pub rows: NodeId,
    /// The node that gives each set of scalars, as one row. A sheet adds to a set, and an aggregate ends it.
    pub scalars: Vec<NodeId>,
    /// The total order of the rows.
    pub order: Vec<SortKey>,
    /// How many sites there are.
    pub sites: usize,
    /// Whether each row is given out once, and not kept.
    pub is_final: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Node {
    pub inputs: Vec<NodeId>,
    pub op: NodeOp,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum NodeOp {
    Input(Inlet),
    Index(IndexSpec),
    /// Reads two nodes that have their rows by key.
    Join(JoinSpec),
    /// Reads an index, the rows that ask for keys, and perhaps those that ask for all.
    Gate(GateSpec),
    Flatten(FlattenSpec),
    Union(Site),
    Map(MapSpec),
    Reduce(ReduceSpec),
    Take(TakeSpec),
    Window(WindowSpec),
    /// Reads rows, and then scalars if it needs any.
    Cells(CellsSpec),
    /// Gives every worker a copy of a row, which makes it a row of scalars.
    Broadcast,
    /// The four that wait for their last input, a frontier. This one has the slot of the time.
    WatermarkBuffer(Slot, Site),
    /// With which of the keys is the bucket.
    TumblingAggregate(ReduceSpec, usize),
    StreamWindow(WindowSpec),
    StreamAsOfJoin(JoinSpec),
}

/// What a worker feeds to a dataflow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Inlet {
    /// The rows of a dataset or a view.
    Rows(Name),
    /// One set of a view's scalars.
    Scalars(Name, usize),
    /// The changes to an index, and whether a new dataflow needs the rows that it already has.
    Index(SharedIndex, bool),
    /// A row for each read or subscriber that asks for one group, with that group's key.
    Keys,
    /// A row for each that asks for all the groups.
    Everything,
    /// The frontier of one of a final view's barriers.
    Frontier(usize),
}

/// An index of a dataset or a view, which all the views that need it share.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SharedIndex {
    /// What the workers call it. It is the same for the same source and keys.
    pub name: Name,
    pub source: Name,
    pub spec: IndexSpec,
    /// The key's columns, for people.
    pub columns: Vec<String>,
}

impl Dataflow {
    pub fn shared_indexes(&self) -> impl Iterator<Item = &SharedIndex> {
        self.nodes.iter().filter_map(|node| {
            if let NodeOp::Input(Inlet::Index(index, _)) = &node.op { Some(index) } else { None }
        })
    }
}

/// A view whose groups are folded only on demand.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lazy {
    /// How many slots at the start of the view's identity are a group's key.
    pub keys: usize,
    /// The most groups that reads may keep.
    pub max_groups: usize,
}

/// A name that an open input lacks or repeats, or a comparison of types that are never equal. It is an error while any of the inputs `under` it has data.
#[derive(Debug, PartialEq)]
pub(crate) struct Unresolved {
    pub error: EvalError,
    pub under: Vec<Name>,
}

#[derive(Debug)]
pub(crate) struct Plan {
    pub dataflow: Arc<Dataflow>,
    /// The rows as the dataflow gives them, for views built on this one.
    pub shape: Shape,
    pub output: Arc<Finish>,
    pub sites: Vec<SiteInfo>,
    /// Each stage's op, and the site at which its rows leave it.
    pub stages: Vec<(&'static str, Site)>,
    pub unresolved: Vec<Unresolved>,
    pub lazy: Option<Lazy>,
    /// If it is final.
    pub timeline: Option<Timeline>,
    /// For each node, what it does, in words.
    notes: Vec<String>,
}

/// What a [`Site`] is.
#[derive(Clone, Debug, Default)]
pub(crate) struct SiteInfo {
    /// Counting from 1; 0 for [`INPUT`].
    pub stage: usize,
    /// Which of the stage's phases it is in. The reduces of a sheet's level are a phase of their own.
    pub phase: usize,
    pub op: &'static str,
    pub formula: Option<String>,
    /// If its stage keeps groups.
    pub regime: Option<String>,
    /// How to show the rows that fail here, if they mean anything to a reader.
    pub input: Option<Arc<Finish>>,
    /// Whether a failure here only leaves a null or leaves its row out, and does not fail the view.
    pub tolerated: bool,
    /// Whether a failure here never goes, because the rows only ever come.
    pub is_lasting: bool,
    /// Whether a failure here stops no row, and leaves a null that later phases may trip over.
    pub stands_in: bool,
}

impl SiteInfo {
    /// An error here, in no particular row.
    pub fn error(&self, code: Code, message: &str) -> EvalError {
        let SiteInfo { stage, op, ref formula, .. } = *self;
        EvalError {
            code,
            view: None,
            stage,
            op,
            formula: formula.clone(),
            message: message.into(),
            row: None,
        }
    }
}

impl Plan {
    /// Plans a view, given the shape of whatever it reads. The columns that reads have `matched` are not deferred.
    pub fn new(
        view: &Definition,
        matched: &[String],
        shape_of: &dyn Fn(&str) -> Shape,
        language: &Language,
    ) -> Result<Plan> {
        finality::require_kept_rows(view, shape_of)?;
        let mut flow = flow::Flow::new(view, shape_of, language);
        if view.is_final {
            flow.start_timeline(&view.from)?;
        }
        for (at, stage) in view.stages.iter().enumerate() {
            flow.stage(stage, &view.stages[at + 1..])?;
        }
        flow.make_real(&Vec::from_iter(matched.iter().map(String::as_str)));
        Ok(flow.finish())
    }
}
