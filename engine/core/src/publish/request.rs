//! What a read or a subscription asks for.

use super::{Id, Match};

/// The part of the matching rows that a read or a subscription asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PageRequest {
    pub offset: usize,
    /// `usize::MAX` for no limit.
    pub limit: usize,
    /// Whether a row that only moves is a change.
    pub positions: bool,
    /// Whether its events have ids, and are kept for a while.
    pub is_resumable: bool,
    /// Whether its reader may see nothing but the rows that match.
    pub is_confined: bool,
}

impl PageRequest {
    pub const WHOLE: PageRequest = PageRequest {
        offset: 0,
        limit: usize::MAX,
        positions: false,
        is_resumable: false,
        is_confined: false,
    };

    pub fn is_whole(self) -> bool {
        self.offset == 0 && self.limit == usize::MAX
    }
}

/// What a subscriber asks for.
#[derive(Clone)]
pub(crate) struct Subscribing {
    pub matching: Match,
    pub window: PageRequest,
    /// How many events may wait for it.
    pub buffer: usize,
    /// The last version of a final view that it has handled.
    pub after: Option<u64>,
    /// The last event of any view that it has handled.
    pub last: Option<Id>,
    /// Whether its snapshot is left empty, since the rows have been [gathered](super::Gathered).
    pub is_gathered: bool,
    /// Whether it must be read between two ticks, however large it is.
    pub is_hurried: bool,
}
