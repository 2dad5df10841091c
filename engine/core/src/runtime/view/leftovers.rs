//! What reads have had a view keep for their sake, and whether that is still worth it.
//!
//! Each thing is given up once it has been unused for a while, or once keeping it up to date since its last use has cost
//! more than making it again would. So at worst it costs twice what it would have with foresight.

use std::time::{Duration, Instant};

use tallyflow_operators::value::SortKey;

use crate::runtime::pace::Pace;

/// So few edits, or so little time, are not worth giving anything up for.
const FEWEST_EDITS: usize = 4_096;
const LEAST_TIME: Duration = Duration::from_millis(100);

/// All the work that a view has done, since it was built.
#[derive(Clone, Copy, Default)]
pub(crate) struct Effort {
    /// How many of its rows have changed.
    pub edits: usize,
    pub time: Duration,
}

/// When something was last used, and how much work its view had done by then.
#[derive(Clone, Copy)]
pub(crate) struct LastUse {
    pub at: Instant,
    effort: Effort,
}

impl LastUse {
    pub fn now(effort: Effort) -> LastUse {
        LastUse { at: Instant::now(), effort }
    }

    /// Whether more rows have changed since than the view has.
    fn has_cost_a_pass(&self, now: Effort, rows: usize) -> bool {
        now.edits - self.effort.edits > rows.max(FEWEST_EDITS)
    }
}

/// The indexes that pages and matches have needed.
#[derive(Default)]
pub(crate) struct Indexes {
    pub list: Vec<ReadIndex>,
    pub pace: Pace,
    /// How long their slices have taken since a read last asked for one that is not ready.
    pub unasked: Duration,
}

pub(crate) struct ReadIndex {
    pub slots: Vec<SortKey>,
    pub state: IndexState,
    pub last_use: LastUse,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum IndexState {
    Filling,
    Ready,
    /// There was no room for it, so reads go through all the rows.
    Unfit,
}

impl Indexes {
    /// The slots of those that the workers should have.
    pub fn wanted(&self) -> Vec<Vec<SortKey>> {
        let wanted = self.list.iter().filter(|index| index.state != IndexState::Unfit);
        wanted.map(|index| index.slots.clone()).collect()
    }

    /// Gives those that are being filled another state.
    pub fn end_filling(&mut self, state: IndexState) {
        for index in self.list.iter_mut().filter(|index| index.state == IndexState::Filling) {
            index.state = state;
        }
        self.pace = Pace::default();
    }
}

impl ReadIndex {
    pub fn is_costly(&self, now: Effort, rows: usize) -> bool {
        self.state != IndexState::Filling && self.last_use.has_cost_a_pass(now, rows)
    }
}

/// What a view stores, or is being built again to store, that it would otherwise defer.
#[derive(Clone)]
pub(crate) struct StoredCells {
    /// The columns that have been matched.
    pub columns: Vec<String>,
    /// The most rows on the page of a subscriber who is waiting for the view's ranks to be stored.
    pub coming_page: Option<usize>,
    /// Whether a lazy view has been wanted whole.
    pub has_all_groups: bool,
    pub last_use: LastUse,
}

impl StoredCells {
    /// A write may evaluate every cell and change none, so the time counts too.
    pub fn is_costly(&self, now: Effort, rows: usize, build_time: Duration) -> bool {
        self.last_use.has_cost_a_pass(now, rows)
            || now.time - self.last_use.effort.time > build_time.max(LEAST_TIME)
    }
}
