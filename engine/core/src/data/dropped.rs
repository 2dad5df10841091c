//! The rows of a transaction that were dropped for their times.

use serde::Serialize;

/// How many of a transaction's rows were dropped for their times, by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Dropped {
    /// Those that were behind the watermark.
    pub late: u64,
    /// Those that had no time.
    pub untimed: u64,
    /// Those that were further ahead than `maxAhead`.
    pub ahead: u64,
}

impl Dropped {
    /// How many there are in all.
    pub fn total(&self) -> u64 {
        self.late + self.untimed + self.ahead
    }

    pub(crate) fn add(&mut self, more: Dropped) {
        self.late += more.late;
        self.untimed += more.untimed;
        self.ahead += more.ahead;
    }
}
