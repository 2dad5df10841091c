//! The workers: each holds a share of every dataset and runs a share of every view's dataflow.

mod channel;
mod copy;
mod count;
mod dataset;
mod draft;
mod execute;
mod failures;
mod feed;
mod garbage;
mod halt;
mod inflow;
mod install;
mod laps;
mod loading;
mod operators;
mod protocol;
mod render;
mod saved;
mod saving;
mod scans;
mod segment;
mod shard;
mod store;
mod valves;
mod workers;

pub(crate) use halt::Halt;
pub(crate) use protocol::{
    Asks, Holding, Keeping, Range, Scanned, Selection, TableReport, TableWork, TickWork, ViewId, ViewReport,
    ViewWork,
};
pub(crate) use saved::{Loading, Member, Owner, ReservoirStart, SavedPiece, SavingCommand};
pub(crate) use workers::Workers;
#[cfg(feature = "durable")]
pub(crate) use {
    saved::{Saved, StateId},
    saving::HAS_GONE,
};
