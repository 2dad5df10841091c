//! Dates and timestamps, from the year 0 to 9999, on the UTC clock.

use std::fmt;

use jiff::SignedDuration;
use jiff::civil::{self, DateTime};
use jiff::fmt::temporal::Pieces;

/// Microseconds in a second.
pub const SECOND: i64 = 1_000_000;
/// Microseconds in a day.
pub const DAY: i64 = 86_400 * SECOND;

const EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);
/// 0000-01-01 and 9999-12-31, in days since the epoch.
const DAYS: std::ops::RangeInclusive<i64> = -719_528..=2_932_896;

/// A day of the calendar. It prints as `2026-03-01`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Date(pub(super) i32);

/// An instant, in microseconds. It prints as `2026-03-01T09:30:00Z`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub(super) i64);

impl Date {
    /// The date this many days after 1970-01-01, if its year is from 0 to 9999.
    pub fn from_days(days: i32) -> Option<Self> {
        DAYS.contains(&days.into()).then_some(Date(days))
    }

    /// Reads a date written as `2026-03-01`.
    pub fn parse(text: &str) -> Option<Self> {
        (text.len() == 10).then(|| Timestamp::parse(text))?.map(Timestamp::date)
    }

    /// Days since 1970-01-01.
    pub fn days(self) -> i32 {
        self.0
    }

    /// The start of the day in UTC.
    #[inline]
    pub fn midnight(self) -> Timestamp {
        Timestamp(i64::from(self.0) * DAY)
    }
}

impl Timestamp {
    /// The instant this many microseconds after 1970-01-01 UTC, if its year is from 0 to 9999.
    pub fn from_micros(micros: i64) -> Option<Self> {
        DAYS.contains(&micros.div_euclid(DAY)).then_some(Timestamp(micros))
    }

    /// Reads ISO 8601 text. With no offset it is UTC, a date is its midnight, and finer digits are cut.
    pub fn parse(text: &str) -> Option<Self> {
        // ISO also allows `20260301`, which is far more often a number that came as text.
        if text.as_bytes().get(4) != Some(&b'-') {
            return None;
        }
        let pieces = Pieces::parse(text).ok()?;
        let offset = match pieces.to_numeric_offset() {
            Some(offset) => i64::from(offset.seconds()) * SECOND,
            None if pieces.time_zone_annotation().is_some() => return None,
            None => 0,
        };
        let clock = pieces.date().to_datetime(pieces.time().unwrap_or(civil::Time::midnight()));
        Timestamp::from_micros(micros_of(clock) - offset)
    }

    /// Microseconds since 1970-01-01 UTC.
    #[inline]
    pub fn micros(self) -> i64 {
        self.0
    }

    /// The day that holds this instant in UTC.
    pub fn date(self) -> Date {
        Date(self.0.div_euclid(DAY) as i32)
    }
}

/// What the UTC clock shows at an instant.
pub fn clock_at(instant: Timestamp) -> DateTime {
    EPOCH.saturating_add(SignedDuration::from_micros(instant.0))
}

/// The instant at which the UTC clock shows `clock`, in microseconds.
pub fn micros_of(clock: DateTime) -> i64 {
    clock.duration_since(EPOCH).as_nanos().div_euclid(1_000) as i64
}

impl fmt::Display for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", clock_at(self.midnight()).date())
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}Z", clock_at(*self))
    }
}

impl fmt::Debug for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
