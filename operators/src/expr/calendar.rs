//! Functions of dates and timestamps, on the UTC clock.

use jiff::Span;
use jiff::civil::{self, Time};
use serde::{Deserialize, Serialize};

use super::arguments::Arguments;
use crate::value::digits::{Digits, Rounding};
use crate::value::fault::Fault;
use crate::value::time::{DAY, SECOND, clock_at, micros_of};
use crate::value::{Datum, Decimal, Timestamp, Type, decimal};

const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const WEEK: i64 = 7 * DAY;
pub(super) const FIRST_MONDAY: i64 = 4 * DAY;

/// A length of the calendar or of the clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Period {
    /// Whole months, whose length varies.
    Months(i64),
    /// A fixed length.
    Micros(i64),
}

impl Period {
    const UNITS: [(&[&str], Period); 10] = [
        (&["year", "y"], Period::Months(12)),
        (&["quarter"], Period::Months(3)),
        (&["month", "mon", "mo"], Period::Months(1)),
        (&["week", "w"], Period::Micros(WEEK)),
        (&["day", "d"], Period::Micros(DAY)),
        (&["hour", "h"], Period::Micros(HOUR)),
        (&["minute", "min", "m"], Period::Micros(MINUTE)),
        (&["second", "sec", "s"], Period::Micros(SECOND)),
        (&["millisecond", "ms"], Period::Micros(1_000)),
        (&["microsecond", "us"], Period::Micros(1)),
    ];

    /// The unit with this name, in the singular or the plural, or says which there are.
    pub fn named(name: &str) -> Result<Period, String> {
        let find =
            |name: &str| Period::UNITS.iter().find(|(names, _)| names.contains(&name)).map(|unit| unit.1);
        if name == "M" {
            return Err("`M` could be months or minutes; write `mo` or `m`".into());
        }
        let name = name.to_ascii_lowercase();
        find(&name).or_else(|| find(name.strip_suffix('s')?)).ok_or_else(|| {
            let units = Period::UNITS.map(|(names, _)| names[0]).join(", ");
            format!("`{name:.40}` is not a unit of time; use {units}")
        })
    }

    /// The start of the period that holds an instant, if fixed ones are counted from `origin` and months from 1970.
    pub(super) fn start(self, instant: Timestamp, origin: i64) -> Option<Timestamp> {
        Timestamp::from_micros(match self {
            Period::Micros(length) => {
                let into_period = (instant.micros() - origin).rem_euclid(length);
                instant.micros().checked_sub(into_period)?
            }
            Period::Months(length) => {
                let clock = clock_at(instant);
                let months = i64::from(clock.year() - 1970) * 12 + i64::from(clock.month() - 1);
                let months = months.checked_sub(months.rem_euclid(length))?;
                let year = (1970 + months.div_euclid(12)).try_into().ok()?;
                let date = civil::Date::new(year, months.rem_euclid(12) as i8 + 1, 1).ok()?;
                micros_of(date.to_datetime(Time::midnight()))
            }
        })
    }

    /// The most microseconds that it can span.
    pub fn longest(self) -> i64 {
        match self {
            Period::Months(months) => months.saturating_mul(31 * DAY),
            Period::Micros(micros) => micros,
        }
    }

    /// The instant so many periods later. A day that the new month lacks becomes its last.
    pub fn after(self, instant: Timestamp, times: i64) -> Option<Timestamp> {
        Timestamp::from_micros(match self {
            Period::Months(0) => instant.micros(),
            Period::Months(months) => {
                let span = Span::new().try_months(months.checked_mul(times)?).ok()?;
                micros_of(clock_at(instant).checked_add(span).ok()?)
            }
            Period::Micros(micros) => instant.micros().checked_add(micros.checked_mul(times)?)?,
        })
    }
}

/// A number of months and then a fixed length, either of which may be negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interval {
    months: i64,
    micros: i64,
}

impl Interval {
    /// Reads counts and their units, such as `1 month -2 days`, `1.5 hours` or `1h30m`.
    pub fn parse(text: &str) -> Result<Interval, String> {
        let malformed = || {
            format!(
                "`{:.60}` is not an interval; write one like '2 days' or '1h30m', with whole months",
                text.trim()
            )
        };
        let mut interval = Interval::default();
        let mut rest = text.trim();
        loop {
            let unit_start = rest.find(char::is_alphabetic).ok_or_else(malformed)?;
            let (count, after) = rest.split_at(unit_start);
            let unit_len = after.find(|next: char| !next.is_alphabetic()).unwrap_or(after.len());
            let (unit, after) = after.split_at(unit_len);
            let count = Decimal::parse(count.trim()).ok_or_else(malformed)?;
            let (total, length) = match Period::named(unit)? {
                Period::Months(length) => (&mut interval.months, length),
                Period::Micros(length) => (&mut interval.micros, length),
            };
            // A count may have a fraction, so long as it comes to whole months or whole microseconds.
            let added = decimal::multiply(count, length.into())
                .and_then(|sum| Digits::from(sum).to_int(Rounding::Exact));
            *total = added.and_then(|added| total.checked_add(added)).ok_or_else(malformed)?;
            rest = after;
            if rest.is_empty() {
                return Ok(interval);
            }
        }
    }

    /// The same length in the other direction.
    pub fn reversed(self) -> Interval {
        Interval { months: self.months.saturating_neg(), micros: self.micros.saturating_neg() }
    }

    /// Its length, if that is above zero and either all months or all fixed.
    pub fn period(self) -> Option<Period> {
        match (self.months, self.micros) {
            (1.., 0) => Some(Period::Months(self.months)),
            (0, 1..) => Some(Period::Micros(self.micros)),
            _ => None,
        }
    }

    pub(super) fn after(self, instant: Timestamp) -> Result<Datum<'static>, Fault> {
        let by_months = Period::Months(self.months).after(instant, 1);
        checked_time(by_months.and_then(|instant| Period::Micros(self.micros).after(instant, 1)))
    }
}

/// A field of a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "they are PostgreSQL's")]
pub enum Part {
    Year,
    Quarter,
    Month,
    Week,
    Day,
    Dow,
    IsoDow,
    Doy,
    Hour,
    Minute,
    Second,
    Epoch,
}

impl Part {
    const ALL: [(&str, Part); 12] = [
        ("year", Part::Year),
        ("quarter", Part::Quarter),
        ("month", Part::Month),
        ("week", Part::Week),
        ("day", Part::Day),
        ("dow", Part::Dow),
        ("isodow", Part::IsoDow),
        ("doy", Part::Doy),
        ("hour", Part::Hour),
        ("minute", Part::Minute),
        ("second", Part::Second),
        ("epoch", Part::Epoch),
    ];

    /// The part with this name, or says which there are.
    pub fn named(name: &str) -> Result<Part, String> {
        let found = Part::ALL.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|(_, part)| *part).ok_or_else(|| {
            let parts = Part::ALL.map(|(name, _)| name).join(", ");
            format!("`{name:.40}` is not a part of a time; use {parts}")
        })
    }

    pub(super) fn name(self) -> &'static str {
        Part::ALL[self as usize].0
    }

    pub(super) fn type_of(self) -> Type {
        if matches!(self, Part::Second | Part::Epoch) { Type::Float } else { Type::Int }
    }

    pub(super) fn of(self, instant: Timestamp) -> Datum<'static> {
        let seconds = |micros: i64| Datum::Float(decimal::divide(micros.into(), SECOND.into()));
        let clock = clock_at(instant);
        Datum::Int(match self {
            Part::Year => clock.year().into(),
            Part::Quarter => ((clock.month() + 2) / 3).into(),
            Part::Month => clock.month().into(),
            Part::Week => clock.date().iso_week_date().week().into(),
            Part::Day => clock.day().into(),
            Part::Dow => clock.weekday().to_sunday_zero_offset().into(),
            Part::IsoDow => clock.weekday().to_monday_one_offset().into(),
            Part::Doy => clock.day_of_year().into(),
            Part::Hour => clock.hour().into(),
            Part::Minute => clock.minute().into(),
            Part::Second => return seconds(instant.micros().rem_euclid(MINUTE)),
            Part::Epoch => return seconds(instant.micros()),
        })
    }
}

pub(super) fn date_trunc(arguments: Arguments<'_, '_>) -> Result<Datum<'static>, Fault> {
    let period = Period::named(arguments.text(0)?).map_err(Fault::invalid)?;
    checked_time(period.start(arguments.time(1)?, FIRST_MONDAY))
}

pub(super) fn extract(arguments: Arguments<'_, '_>) -> Result<Datum<'static>, Fault> {
    let part = Part::named(arguments.text(0)?).map_err(Fault::invalid)?;
    Ok(part.of(arguments.time(1)?))
}

pub(super) fn checked_time(instant: Option<Timestamp>) -> Result<Datum<'static>, Fault> {
    instant.map(Datum::Timestamp).ok_or_else(|| Fault::overflow("the years 0 to 9999"))
}
