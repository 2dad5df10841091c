//! The outcome of a commit.

use crate::data::Dropped;

/// What became of a transaction that was accepted.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Committed {
    pub version: u64,
    pub dropped: Dropped,
}
