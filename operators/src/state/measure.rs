//! Counts of work and of state, by the place in a plan that caused them.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// A place in a plan, such as one formula of one stage, to which errors and work are attributed.
pub type Site = usize;

/// The work done at a site so far, and the state that it holds now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Measure {
    /// Edits that left.
    pub rows_out: u64,
    /// Formulas and computed columns evaluated.
    pub cells: u64,
    /// Rows for which a window function was evaluated.
    pub touched: u64,
    /// Rows added to or taken from a group's accumulators.
    pub folds: u64,
    /// Groups that were read back from an arrangement.
    pub loads: u64,
    /// Groups held.
    pub groups: u64,
    /// Keys in demand.
    pub slots: u64,
    /// Bytes of state.
    pub bytes: u64,
    /// Those of them that are typed columns.
    pub column_bytes: u64,
    /// Bytes of typed columns that are in a file instead.
    pub spilled_bytes: u64,
}

impl AddAssign for Measure {
    fn add_assign(&mut self, other: Measure) {
        self.rows_out += other.rows_out;
        self.cells += other.cells;
        self.touched += other.touched;
        self.folds += other.folds;
        self.loads += other.loads;
        self.groups += other.groups;
        self.slots += other.slots;
        self.bytes += other.bytes;
        self.column_bytes += other.column_bytes;
        self.spilled_bytes += other.spilled_bytes;
    }
}
