//! How far a dataset has got: its arrivals, its time, and the rows that it has dropped for theirs.

use crate::pipeline::{Clock, Timing};

/// Times are in microseconds. `i64::MIN` is before them all, and `i64::MAX` after.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Progress {
    /// How many rows have been inserted, ever.
    pub arrivals: i64,
    pub greatest: i64,
    pub watermark: i64,
    /// The rows that were dropped for being behind the watermark, for having no time, and for being too far ahead.
    pub late: u64,
    pub untimed: u64,
    pub ahead: u64,
}

impl Progress {
    pub const START: Progress =
        Progress { arrivals: 0, greatest: i64::MIN, watermark: i64::MIN, late: 0, untimed: 0, ahead: 0 };

    /// Whether to take a row, going by where things stood `before` its transaction. One that is dropped is counted.
    #[inline]
    pub fn admits(&mut self, clock: &Clock, before: &Progress, time: Option<i64>) -> bool {
        let is_ahead = |time: i64| {
            before.greatest > i64::MIN
                && clock.max_ahead.is_some_and(|most| time > before.greatest.saturating_add(most))
        };
        let count = match time {
            None if matches!(clock.timing, Timing::Watermark { .. }) => &mut self.untimed,
            Some(time) if time < before.watermark => &mut self.late,
            Some(time) if is_ahead(time) => &mut self.ahead,
            _ => return true,
        };
        *count += 1;
        false
    }

    /// Follows a row that has been taken.
    #[inline]
    pub fn see(&mut self, clock: &Clock, time: i64) {
        self.greatest = self.greatest.max(time);
        if let Timing::Watermark { lateness } = clock.timing {
            self.watermark = self.watermark.max(time.saturating_sub(lateness));
        }
    }

    /// Follows an `advance`. Its time counts as seen, or after a long silence every row would be too far ahead.
    pub fn advance(&mut self, clock: &Clock, to: i64) {
        self.greatest = self.greatest.max(to);
        if let Timing::Watermark { .. } = clock.timing {
            self.watermark = self.watermark.max(to);
        }
    }
}
