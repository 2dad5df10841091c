//! The workers: each holds a share of every dataset and runs a share of every view's dataflow.

mod channel;
mod dataset;
mod halt;
mod protocol;
mod render;
mod shard;
mod store;
mod workers;

pub(crate) use halt::Halt;
pub(crate) use protocol::{
    Asks, Keeping, Range, Selection, Step, TableReport, TableWork, ViewReport, ViewWork,
};
pub(crate) use workers::Workers;
