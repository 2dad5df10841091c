//! The physical plan: a logical one as nodes for the workers, with a slot for each column.
//!
//! This is where steps are fused, cells are deferred, and indexes, gates and exchanges are placed. A [`Plan`] has the
//! [`Dataflow`] that goes to the workers, and what the coordinator needs to name its rows, errors and statistics.

mod dataflow;
mod error_row;
mod explain;
mod fences;
mod frame;
mod joins;
mod keyed;
mod lower;
mod node;
mod output;
mod phases;
mod plan;
mod planner;
mod ranks;
mod recall;
mod recursion;
mod share;
mod sheets;
mod stateful;
mod steps;
mod subqueries;

pub(crate) use dataflow::{Dataflow, Part, Segment};
pub(crate) use lower::{Options, plan};
pub(crate) use node::{Fingerprint, Inlet, Node, NodeId, NodeOp, Role};
pub(crate) use output::{Finish, layout};
pub(crate) use plan::Plan;
pub(crate) use ranks::{Ranking, Watched};
