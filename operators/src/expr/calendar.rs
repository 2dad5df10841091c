//! Functions of dates and timestamps, on the UTC clock.

use jiff::Span;
use jiff::civil::{self, Time};
use serde::{Deserialize, Serialize};

use super::arguments::Arguments;
use crate::value::fault::Fault;
use crate::value::time::{DAY, HOUR, MINUTE, SECOND, clock_at, micros_of};
use crate::value::{Date, Datum, Interval, Timestamp, Type, decimal, interval};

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
    /// The unit with this name, in the singular or the plural, or says which there are.
    pub fn named(name: &str) -> Result<Period, String> {
        Ok(Period::of(interval::unit(name)?).expect("a unit has one field"))
    }

    /// An interval's length, if that is above zero and either all months or all fixed.
    pub fn of(interval: Interval) -> Option<Period> {
        match (interval.months(), fixed_part(interval)?) {
            (months @ 1.., 0) => Some(Period::Months(months.into())),
            (0, micros @ 1..) => Some(Period::Micros(micros)),
            _ => None,
        }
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

/// The microseconds of an interval's days and time.
fn fixed_part(interval: Interval) -> Option<i64> {
    i64::from(interval.days()).checked_mul(DAY)?.checked_add(interval.micros())
}

/// The instant that is an interval later: first by its months, and then by the rest.
pub(crate) fn shifted(instant: Timestamp, interval: Interval) -> Option<Timestamp> {
    let by_months = Period::Months(interval.months().into()).after(instant, 1)?;
    Period::Micros(fixed_part(interval)?).after(by_months, 1)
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
    IsoYear,
    Decade,
    Century,
    Millennium,
    Millisecond,
    Microsecond,
}

impl Part {
    const ALL: [(&str, Part); 18] = [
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
        ("isoyear", Part::IsoYear),
        ("decade", Part::Decade),
        ("century", Part::Century),
        ("millennium", Part::Millennium),
        ("millisecond", Part::Millisecond),
        ("microsecond", Part::Microsecond),
    ];

    /// The part with this name, or says which there are.
    pub fn named(name: &str) -> Result<Part, String> {
        let singular = name.strip_suffix(['s', 'S']).unwrap_or(name);
        let found = Part::ALL.iter().find(|(known, _)| known.eq_ignore_ascii_case(singular));
        found.map(|(_, part)| *part).ok_or_else(|| {
            let parts = Part::ALL.map(|(name, _)| name).join(", ");
            format!("`{name:.40}` is not a part of a time; use {parts}")
        })
    }

    pub(super) fn name(self) -> &'static str {
        Part::ALL[self as usize].0
    }

    pub(super) fn type_of(self) -> Type {
        if matches!(self, Part::Second | Part::Epoch | Part::Millisecond) { Type::Float } else { Type::Int }
    }

    /// This part of the argument at a position, which is a time or an interval.
    pub(super) fn of(self, arguments: Arguments<'_, '_>, at: usize) -> Result<Datum<'static>, Fault> {
        match arguments.values[at] {
            Datum::Interval(interval) => self.of_interval(interval),
            _ => Ok(self.of_time(arguments.time(at)?)),
        }
    }

    fn of_interval(self, interval: Interval) -> Result<Datum<'static>, Fault> {
        let months = i64::from(interval.months());
        let micros = interval.micros();
        Ok(Datum::Int(match self {
            Part::Millennium => months / 12_000,
            Part::Century => months / 1_200,
            Part::Decade => months / 120,
            Part::Year => months / 12,
            Part::Quarter => months % 12 / 3 + 1,
            Part::Month => months % 12,
            Part::Day => interval.days().into(),
            Part::Hour => micros / HOUR,
            Part::Minute => micros % HOUR / MINUTE,
            Part::Second => return Ok(in_units(micros % MINUTE, SECOND)),
            Part::Millisecond => return Ok(in_units(micros % MINUTE, 1_000)),
            Part::Microsecond => micros % MINUTE,
            Part::Epoch => {
                // A whole year counts as 365.25 days, and not as twelve months of 30.
                let beyond_months = i128::from(months / 12) * i128::from(5 * DAY + 6 * HOUR);
                return Ok(Datum::Float((interval::length(interval) + beyond_months) as f64 / SECOND as f64));
            }
            _ => return Err(Fault::invalid(format!("an interval has no `{}`", self.name()))),
        }))
    }

    fn of_time(self, instant: Timestamp) -> Datum<'static> {
        let clock = clock_at(instant);
        let into_minute = instant.micros().rem_euclid(MINUTE);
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
            Part::IsoYear => clock.date().iso_week_date().year().into(),
            Part::Decade => (clock.year() / 10).into(),
            Part::Century => ((clock.year() + 99) / 100).into(),
            Part::Millennium => ((clock.year() + 999) / 1_000).into(),
            Part::Microsecond => into_minute,
            Part::Millisecond => return in_units(into_minute, 1_000),
            Part::Second => return in_units(into_minute, SECOND),
            Part::Epoch => return in_units(instant.micros(), SECOND),
        })
    }
}

fn in_units(micros: i64, unit: i64) -> Datum<'static> {
    Datum::Float(decimal::divide(micros.into(), unit.into()))
}

pub(super) fn extract(arguments: Arguments<'_, '_>) -> Result<Datum<'static>, Fault> {
    let part = Part::named(arguments.text(0)?).map_err(Fault::invalid)?;
    part.of(arguments, 1)
}

pub(super) fn checked_time(instant: Option<Timestamp>) -> Result<Datum<'static>, Fault> {
    instant.map(Datum::Timestamp).ok_or_else(|| Fault::overflow("the years 0 to 9999"))
}

pub(super) fn calendar_date(year: i64, month: i64, day: i64) -> Result<Date, Fault> {
    let found = || {
        let date =
            civil::Date::new(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?).ok()?;
        Timestamp::from_micros(micros_of(date.into())).map(Timestamp::date)
    };
    found().ok_or_else(|| Fault::invalid(format!("there is no date {year:04}-{month:02}-{day:02}")))
}
