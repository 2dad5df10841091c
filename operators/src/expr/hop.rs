//! Hopping windows, which overlap.

use serde::{Deserialize, Serialize};

use super::arguments::Arguments;
use super::calendar::checked_time;
use super::{Scratch, TimeBucket};
use crate::value::fault::Fault;
use crate::value::{Datum, Timestamp};

/// The most windows that may hold one time.
const MOST_OVERLAPPING: i64 = 100_000;

/// Windows of one length, of which one starts with each of some buckets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hop {
    starts: TimeBucket,
    /// These two are in microseconds.
    every: i64,
    length: i64,
}

impl Hop {
    /// Windows of so many microseconds, or says what is wrong with them.
    pub fn new(length: i64, starts: TimeBucket) -> Result<Hop, String> {
        let Some(every) = starts.fixed_length().filter(|_| length > 0) else {
            return Err("a window's length and its step must be fixed durations above zero".into());
        };
        if length / every > MOST_OVERLAPPING {
            return Err(format!("at most {MOST_OVERLAPPING} windows may overlap, so make their step longer"));
        }
        Ok(Hop { starts, every, length })
    }

    /// The buckets with which the windows start.
    pub fn starts(&self) -> &TimeBucket {
        &self.starts
    }

    /// How many microseconds lie between two starts.
    pub fn every(&self) -> i64 {
        self.every
    }

    /// How many microseconds a window spans.
    pub fn length(&self) -> i64 {
        self.length
    }

    /// The longest buckets that no window starts or ends within. All the times in one have the same windows.
    pub fn panes(&self) -> TimeBucket {
        let (mut divisor, mut rest) = (self.length, self.every);
        while rest != 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        self.starts.cut_into(divisor)
    }

    /// A list of the starts of the windows that hold a time, from the earliest.
    pub(super) fn windows<'a>(
        &self,
        arguments: Arguments<'a, '_>,
        scratch: &'a Scratch,
    ) -> Result<Datum<'a>, Fault> {
        let time = arguments.time(0)?;
        let mut starts = Vec::new();
        let mut next = self.starts.start_in_zone(time).map_or(i64::MIN, Timestamp::micros);
        while next > time.micros().saturating_sub(self.length) {
            starts.push(checked_time(Timestamp::from_micros(next))?);
            next = next.saturating_sub(self.every);
        }
        scratch.list(starts.into_iter().rev())
    }
}
