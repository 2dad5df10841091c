//! When the rows of a final view are due, and how much of its input it would need to be built again.
//!
//! Such a view has *barriers*: nodes that hold rows until a time is final. Frontiers pass forwards through them, from the
//! watermarks. What has been sent passes backwards, as the earliest time that each must still get right. For per-minute
//! totals with a five-minute moving average, at a watermark of 9:30:20:
//!
//! ```text
//!             input from   since   until
//! aggregate   9:25         9:25    9:30
//! window      9:25         9:30    9:30
//! ```
//!
//! Times are in microseconds. `i64::MIN` is before them all, and `i64::MAX` after.

use tallyflow_operators::expr::TimeBucket;
use tallyflow_operators::ops::watermark_buffer::Frontier;

use crate::data::Name;

/// The time of a dataset that has a watermark, put into each of these buckets in turn.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Time {
    pub dataset: Name,
    pub buckets: Vec<TimeBucket>,
}

#[derive(Clone, Debug)]
pub(crate) struct Timeline {
    /// Each comes after those that feed it, and the last gives the view's rows.
    pub barriers: Vec<Barrier>,
    /// How the time of the last follows from that of its rows.
    pub grain: Vec<Shift>,
}

#[derive(Clone, Debug)]
pub(crate) struct Barrier {
    /// It waits for the slowest.
    pub feeds: Vec<Feed>,
}

/// A way by which rows come to a barrier.
#[derive(Clone, Debug)]
pub(crate) struct Feed {
    pub upstream: Upstream,
    /// From the frontier there to the barrier's own.
    pub forward: Vec<Shift>,
    /// From the earliest time that the barrier must get right to the earliest that it then needs from there.
    pub backward: Vec<Shift>,
}

#[derive(Clone, Debug)]
pub(crate) enum Upstream {
    Watermark(Name),
    Barrier(usize),
}

/// Takes a bound on one time to a bound on another: if the one is at least this, the other is at least that.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Shift {
    Bucket(TimeBucket),
    By(i64),
    Unbounded,
}

fn shifted(time: i64, shifts: &[Shift]) -> i64 {
    shifts.iter().fold(time, |time, shift| match shift {
        Shift::Unbounded => i64::MIN,
        _ if time == i64::MIN || time == i64::MAX => time,
        Shift::Bucket(buckets) => buckets.earliest_from(time),
        Shift::By(micros) => time.saturating_add(*micros),
    })
}

impl Timeline {
    /// The datasets whose watermarks a barrier waits for, with repeats.
    pub fn datasets_under(&self, barrier: usize) -> Vec<&Name> {
        let under = self.barriers[barrier].feeds.iter().flat_map(|feed| match &feed.upstream {
            Upstream::Watermark(dataset) => vec![dataset],
            Upstream::Barrier(earlier) => self.datasets_under(*earlier),
        });
        under.collect()
    }

    pub fn waits_for(&self, dataset: &str) -> bool {
        let mut feeds = self.barriers.iter().flat_map(|barrier| &barrier.feeds);
        feeds.any(|feed| matches!(&feed.upstream, Upstream::Watermark(name) if **name == *dataset))
    }

    /// The time before which rows count as sent, in a view that replaces one that had got to `sent`. A bucket of a new size
    /// that lies across that point has rows in it that nobody has heard of.
    pub fn taking_over(&self, old: &Timeline, sent: i64) -> i64 {
        match self.datasets_under(0)[0] == old.datasets_under(0)[0] {
            true if self.grain == old.grain => sent,
            true => shifted(sent, &self.grain),
            false => i64::MIN,
        }
    }

    /// The earliest time that each barrier must get right, if the rows before `sent` have been sent.
    pub fn starts(&self, sent: i64) -> Vec<i64> {
        let mut starts = vec![sent; self.barriers.len()];
        for (at, barrier) in self.barriers.iter().enumerate().rev() {
            for feed in &barrier.feeds {
                if let Upstream::Barrier(earlier) = feed.upstream {
                    starts[earlier] = shifted(starts[at], &feed.backward);
                }
            }
        }
        starts
    }

    /// The time of the earliest of a dataset's rows that it would need to carry on from `sent`.
    #[cfg(feature = "durable")]
    pub fn earliest_needed(&self, dataset: &Name, sent: i64) -> i64 {
        let mut earliest = i64::MAX;
        for (barrier, start) in self.barriers.iter().zip(self.starts(sent)) {
            for feed in &barrier.feeds {
                if matches!(&feed.upstream, Upstream::Watermark(name) if name == dataset) {
                    earliest = earliest.min(shifted(start, &feed.backward));
                }
            }
        }
        earliest
    }

    /// The frontier of each barrier, given its start and each dataset's watermark.
    pub fn frontiers(&self, starts: &[i64], watermark: impl Fn(&Name) -> i64) -> Vec<Frontier> {
        let mut frontiers = Vec::<Frontier>::new();
        for (barrier, &since) in self.barriers.iter().zip(starts) {
            let reached = barrier.feeds.iter().map(|feed| match &feed.upstream {
                Upstream::Watermark(dataset) => shifted(watermark(dataset), &feed.forward),
                Upstream::Barrier(earlier) => shifted(frontiers[*earlier].until, &feed.forward),
            });
            frontiers.push(Frontier { since, until: reached.min().expect("a barrier has a feed") });
        }
        frontiers
    }
}
