//! Dates and timestamps, from the year 0 to 9999, on the UTC clock.

use std::fmt;

use jiff::SignedDuration;
use jiff::civil::{self, DateTime};
use jiff::fmt::temporal::Pieces;

/// Microseconds in a second.
pub const SECOND: i64 = 1_000_000;
/// Microseconds in a minute.
pub const MINUTE: i64 = 60 * SECOND;
/// Microseconds in an hour.
pub const HOUR: i64 = 60 * MINUTE;
/// Microseconds in a day.
pub const DAY: i64 = 86_400 * SECOND;

const EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);
/// 0000-01-01 and 9999-12-31, in days since the epoch.
const DAYS: std::ops::RangeInclusive<i64> = -719_528..=2_932_896;

/// The names of the months, in English.
pub const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];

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
    #[inline]
    pub fn parse(text: &str) -> Option<Self> {
        let [y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1] = *text.as_bytes() else { return None };
        let [century, year, month, day] = [[y0, y1], [y2, y3], [m0, m1], [d0, d1]].map(two_digits);
        let year = century? * 100 + year?;
        let month = month?;
        let day = day?;
        // Refuses a day that the month lacks.
        civil::Date::new(year as i16, month as i8, day as i8).ok()?;
        // Years that start in March end with their leap day, and 400 are added to keep them above zero.
        let (year, month) = if month > 2 { (year + 400, month - 3) } else { (year + 399, month + 9) };
        let days_before_year = year * 365 + year / 4 - year / 100 + year / 400;
        // From March on, every five months have 153 days: 31, 30, 31, 30, 31.
        let days_before_month = (153 * month + 2) / 5;
        /// What the same count gives for 1970-01-01.
        const EPOCH_DAY: i32 = 865_566;
        Some(Date(days_before_year + days_before_month + day - EPOCH_DAY))
    }

    /// Lends its text, which is never on the heap.
    #[inline]
    pub fn with_text<T>(self, read: impl FnOnce(&str) -> T) -> T {
        let date = EPOCH.date().saturating_add(SignedDuration::from_hours(24 * i64::from(self.0)));
        let pairs = [date.year() / 100, date.year() % 100, date.month().into(), date.day().into()];
        let [[y0, y1], [y2, y3], [m0, m1], [d0, d1]] =
            pairs.map(|pair| [b'0' + pair as u8 / 10, b'0' + pair as u8 % 10]);
        read(str::from_utf8(&[y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1]).expect("digits are ASCII"))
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
    /// The last instant of the year 9999.
    pub(crate) const MAX: Timestamp = Timestamp((*DAYS.end() + 1) * DAY - 1);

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
        Timestamp::parse_usual(text).or_else(|| Timestamp::parse_any(text))
    }

    /// The quick way, for a date and perhaps whole seconds in UTC.
    #[inline]
    fn parse_usual(text: &str) -> Option<Self> {
        let (date, clock) = text.split_at_checked(10)?;
        // A `Z` may follow a time of day, but not a bare date.
        let clock = clock.strip_suffix('Z').filter(|clock| !clock.is_empty()).unwrap_or(clock);
        let [hour, minute, second] = match *clock.as_bytes() {
            [] => [Some(0); 3],
            [b'T' | b' ', h0, h1, b':', m0, m1, b':', s0, s1] => {
                [[h0, h1], [m0, m1], [s0, s1]].map(two_digits)
            }
            _ => return None,
        };
        let hour = hour.filter(|hour| *hour < 24)?;
        let minute = minute.filter(|minute| *minute < 60)?;
        let second = second.filter(|second| *second < 60)?;
        let since_midnight = i64::from(3_600 * hour + 60 * minute + second) * SECOND;
        Some(Timestamp(Date::parse(date)?.midnight().0 + since_midnight))
    }

    fn parse_any(text: &str) -> Option<Self> {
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

#[inline]
fn two_digits(digits: [u8; 2]) -> Option<i32> {
    let [tens, ones] = digits.map(|digit| i32::from(digit.wrapping_sub(b'0')));
    (tens < 10 && ones < 10).then_some(10 * tens + ones)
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
        self.with_text(|text| f.write_str(text))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_way_to_parse_agrees_with_the_general_one() {
        let (mut rng, mut valid) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let year = if rng.bool() { rng.u16(..10_000) } else { 100 * rng.u16(..100) };
            let date = format!(
                "{year:04}-{:02}-{:02}",
                rng.u8(..14),
                rng.choice([0, 1, 15, 28, 29, 30, 31, 32]).unwrap()
            );
            let clock = format!("T{:02}:{:02}:{:02}", rng.u8(..25), rng.u8(..61), rng.u8(..60));
            for text in
                [date.clone(), format!("{date}Z"), format!("{date}{clock}"), format!("{date}{clock}Z")]
            {
                assert_eq!(Timestamp::parse_usual(&text), Timestamp::parse_any(&text), "{text}");
                valid += usize::from(Timestamp::parse(&text).is_some());
            }
        }
        assert!(valid > 20_000);
    }
}
