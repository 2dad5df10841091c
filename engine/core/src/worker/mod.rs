//! The workers: each holds a share of every dataset and runs a share of every view's dataflow.

mod channel;
mod count;
mod dataset;
mod execute;
mod failures;
mod feed;
mod halt;
mod install;
mod laps;
mod operators;
mod protocol;
mod render;
mod segment;
mod shard;
mod store;
mod workers;

pub(crate) use halt::Halt;
pub(crate) use protocol::{
    Asks, Holding, Keeping, Range, Selection, TableReport, TableWork, TickWork, ViewReport, ViewWork,
};
pub(crate) use workers::Workers;
