//! A rewrite of the journal that is under way.

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::pace::Pace;
use crate::data::Name;
use crate::storage::scribe::Scribe;

pub(super) struct Rewrite {
    pub scribe: Scribe,
    /// The number of its scans.
    pub number: u64,
    /// The datasets that it has begun to copy.
    pub datasets: IndexMap<Name, Copied, RandomState>,
    pub pace: Pace,
    pub cut: Option<Cut>,
}

#[derive(Default)]
pub(super) struct Copied {
    pub is_done: bool,
    /// How many rows have been written, and about how many bytes they take.
    pub rows: usize,
    pub bytes: u64,
}

/// The draft has all that the engine had at one version, and is catching up on the journal since.
pub(super) struct Cut {
    /// The length of the journal up to which it has.
    pub copied: u64,
    /// Why the rewrite was due, which holds again if it fails.
    pub had_dropped_data: bool,
    pub had_lost_reader: bool,
}
