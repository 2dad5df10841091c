//! When the rows of a final view are due, and how much of its input it would need to be built again.
//!
//! Such a view has *barriers*: nodes that hold rows until a time is final. Frontiers pass forwards through
//! them, from the watermarks. What has been sent passes backwards, as the earliest time that each must
//! still get right. For per-minute totals with a five-minute moving average, at a watermark of 9:30:20:
//!
//! ```text
//!              input from   since   until
//! aggregate    9:25         9:25    9:30
//! window       9:25         9:30    9:30
//! ```
//!
//! Times are in microseconds. `i64::MIN` is before them all, and `i64::MAX` after.

use tallyflow_operators::expr::TimeBucket;
use tallyflow_operators::ops::watermark_buffer::Frontier;

use crate::data::Name;

/// The time of a dataset that has a watermark, put into each of these buckets in turn.
#[derive(Clone, Debug)]
pub(crate) struct Time {
    pub dataset: Name,
    pub buckets: Vec<TimeBucket>,
}

#[derive(Clone, Debug)]
pub(crate) struct Timeline {
    /// The dataset whose watermark the rows wait for.
    pub dataset: Name,
    /// In the order in which rows meet them. There is at least one.
    pub barriers: Vec<Barrier>,
}

#[derive(Clone, Debug)]
pub(crate) struct Barrier {
    pub time: Time,
    /// How far behind a row its value is drawn from; `i64::MAX` if no time bounds that.
    pub lookback: i64,
    /// If it is a lookup, the time of its right side.
    pub right: Option<Time>,
}

impl Time {
    /// The least value that it has in any row whose own time is this or later.
    fn earliest_from(&self, micros: i64) -> i64 {
        self.earliest_given(&[], micros)
    }

    /// Likewise for rows whose time is this or later even after some `earlier` buckets.
    fn earliest_given(&self, earlier: &[TimeBucket], micros: i64) -> i64 {
        let rest = self.buckets.strip_prefix(earlier).unwrap_or(&self.buckets);
        rest.iter().fold(micros, |micros, buckets| buckets.earliest_from(micros))
    }
}

/// A time less a duration, where the longest duration reaches back for ever.
pub(crate) fn back(time: i64, duration: i64) -> i64 {
    if duration == i64::MAX { i64::MIN } else { time.saturating_sub(duration) }
}

impl Timeline {
    /// Whether its rows wait for a dataset's watermark, in a lookup or otherwise.
    pub fn waits_for(&self, dataset: &str) -> bool {
        let mut looked_up = self.barriers.iter().filter_map(|barrier| barrier.right.as_ref());
        *self.dataset == *dataset || looked_up.any(|right| *right.dataset == *dataset)
    }

    /// The time before which rows count as sent, in a view that replaces one that had got to `sent`.
    /// A bucket of a new size that lies across that point has rows in it that nobody has heard of.
    pub fn taking_over(&self, old: &Timeline, sent: i64) -> i64 {
        let [ours, theirs] = [self, old].map(|timeline| &timeline.barriers[timeline.barriers.len() - 1].time);
        match self.dataset == old.dataset {
            true if ours.buckets == theirs.buckets => sent,
            true => ours.earliest_from(sent),
            false => i64::MIN,
        }
    }

    /// The earliest time that each barrier must get right, if the rows before `sent` have been sent.
    pub fn starts(&self, sent: i64) -> Vec<i64> {
        let mut needed = None;
        let mut starts = Vec::new();
        for barrier in self.barriers.iter().rev() {
            let since = needed.map_or(sent, |needed| barrier.time.earliest_from(needed));
            needed = Some(back(since, barrier.lookback));
            starts.push(since);
        }
        starts.reverse();
        starts
    }

    /// The frontier of each barrier, given its start and each dataset's watermark.
    pub fn frontiers(&self, starts: &[i64], watermark: impl Fn(&Name) -> i64) -> Vec<Frontier> {
        let mut until = watermark(&self.dataset);
        let mut earlier: &[TimeBucket] = &[];
        let mut frontiers = Vec::new();
        for (Barrier { time, right, .. }, &since) in self.barriers.iter().zip(starts) {
            let theirs = right.as_ref().map(|right| right.earliest_from(watermark(&right.dataset)));
            until = time.earliest_given(earlier, until).min(theirs.unwrap_or(i64::MAX));
            earlier = &time.buckets;
            frontiers.push(Frontier { since, until });
        }
        frontiers
    }
}
