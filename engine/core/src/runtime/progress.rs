//! How far a dataset has got: its arrivals, its time, and the rows that it has dropped for theirs.

use crate::data::Dropped;

/// Times are in microseconds. `i64::MIN` is before them all, and `i64::MAX` after.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Progress {
    /// How many rows have been inserted, ever.
    pub arrivals: i64,
    /// The greatest time that has been believed.
    pub greatest: i64,
    /// If it has a watermark, the greatest time of any row that it has taken.
    pub latest: i64,
    pub watermark: i64,
    pub dropped: Dropped,
}

impl Progress {
    pub const START: Progress = Progress {
        arrivals: 0,
        greatest: i64::MIN,
        latest: i64::MIN,
        watermark: i64::MIN,
        dropped: Dropped { late: 0, untimed: 0, ahead: 0 },
    };
}
