//! A large read that is under way.

use super::pace::Pace;
use crate::data::Name;
use crate::publish::Unsorted;
use crate::worker::{Selection, ViewId};

/// The rows that a scan of a view has given so far. Its reader takes them when the scan is done, as of that version.
pub(super) struct Gathering {
    pub view: Name,
    pub id: ViewId,
    pub selection: Selection,
    pub rows: Unsorted,
    /// About the memory that the read will take.
    pub bytes: usize,
    pub pace: Pace,
    pub is_done: bool,
}
