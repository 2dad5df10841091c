//! Functions of times and intervals.

use super::entry::{Entry, Outcome, known, native};
use super::{number_format, time_format};
use crate::expr::arguments::Arguments;
use crate::expr::calendar::{FIRST_MONDAY, calendar_date, checked_time};
use crate::expr::time_arithmetic::checked_interval;
use crate::expr::{Kind, Part, Period, Scratch, TimeBucket, Zone};
use crate::value::fault::Fault;
use crate::value::time::{DAY, HOUR, MINUTE, SECOND, clock_at, micros_of};
use crate::value::{Date, Datum, Interval, Timestamp, interval};

pub(super) const FUNCTIONS: &[Entry] = &[
    known(
        "extract",
        "part, t",
        "a [part](#parts-and-units) of a time or an interval. Also `extract(part from t)`",
    ),
    native("date_part", "part, t", "the same, as a float", Kind::FLOAT, date_part),
    known("year", "t", "`extract(year from t)`"),
    known("month", "t", "`extract(month from t)`"),
    known("day", "t", "`extract(day from t)`"),
    known("hour", "t", "`extract(hour from t)`"),
    known("epoch", "t", "`extract(epoch from t)`"),
    native(
        "date_trunc",
        "unit, t[, zone]",
        "the timestamp at which the [unit](#parts-and-units) that holds a time starts, on the clock of UTC or of a zone",
        Kind::TIMESTAMP,
        date_trunc,
    ),
    native(
        "date_bin",
        "length, t, origin",
        "the start of the fixed interval that holds a time, counted from an origin",
        Kind::TIMESTAMP,
        date_bin,
    ),
    native("date", "t", "the date of a time", Kind::DATE, |arguments, _| {
        Ok(Datum::Date(arguments.time(0)?.date()))
    }),
    native("last_day", "t", "the last date of the month", Kind::DATE, last_day),
    native(
        "timezone",
        "zone, t",
        "the time that a zone's clock shows. Also [`t at time zone zone`](#zones)",
        Kind::TIMESTAMP,
        timezone,
    ),
    native(
        "age",
        "end, start",
        "the interval between two times, in years, months and days",
        Kind::INTERVAL,
        age,
    ),
    native(
        "justify_hours",
        "length",
        "the interval with each 24 hours as a day",
        Kind::INTERVAL,
        justify_hours,
    ),
    native(
        "justify_days",
        "length",
        "the interval with each 30 days as a month",
        Kind::INTERVAL,
        justify_days,
    ),
    native("make_date", "year, month, day", "that date", Kind::DATE, |arguments, _| {
        Ok(Datum::Date(date_of(arguments)?))
    }),
    native(
        "make_timestamp",
        "year, month, day, hour, minute, second",
        "that timestamp",
        Kind::TIMESTAMP,
        make_timestamp,
    ),
    native(
        "make_interval",
        "[years, months, weeks, days, hours, mins, secs]",
        "that interval. SQL can name the arguments: `days => 3`",
        Kind::INTERVAL,
        make_interval,
    ),
    native(
        "to_char",
        "x, template",
        "a time, an interval or a number as text, by a [template](#templates)",
        Kind::TEXT,
        to_char,
    ),
    native("to_date", "s, template", "the date that text spells, by a template", Kind::DATE, to_date),
    native(
        "to_timestamp",
        "x[, template]",
        "the timestamp that text spells, or that is so many seconds after 1970",
        Kind::TIMESTAMP,
        to_timestamp,
    ),
];

pub(super) fn zone(arguments: Arguments<'_, '_>, at: usize) -> Result<Zone, Fault> {
    let name = arguments.text(at)?;
    Zone::named(name).ok_or_else(|| Fault::invalid(format!("unknown time zone `{name:.60}`")))
}

fn date_part<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    let part = Part::named(arguments.text(0)?).map_err(Fault::invalid)?;
    Ok(part.of(arguments, 1)?.as_float().map_or(Datum::Null, Datum::Float))
}

fn date_trunc<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    let period = Period::named(arguments.text(0)?).map_err(Fault::invalid)?;
    let time = arguments.time(1)?;
    checked_time(match arguments.optional(2, zone)? {
        Some(zone) => TimeBucket::of_unit(period, zone).start_in_zone(time),
        None => period.start(time, FIRST_MONDAY),
    })
}

fn date_bin<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    let Some(period @ Period::Micros(_)) = Period::of(arguments.interval(0)?) else {
        return Err(Fault::invalid("`date_bin` needs a length above zero, with no months or years"));
    };
    checked_time(period.start(arguments.time(1)?, arguments.time(2)?.micros()))
}

fn last_day<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    let last = clock_at(arguments.time(0)?).last_of_month();
    Ok(Timestamp::from_micros(micros_of(last)).map_or(Datum::Null, |last| Datum::Date(last.date())))
}

fn timezone<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    checked_time(zone(arguments, 0)?.clock_at(arguments.time(1)?))
}

/// Subtracts field by field, and borrows the days of the earlier time's month.
fn age<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    let (end, start) = (arguments.time(0)?, arguments.time(1)?);
    let [later, earlier] = [end.max(start), end.min(start)];
    let [to, from] = [later, earlier].map(clock_at);
    let mut months = 12 * i32::from(to.year() - from.year()) + i32::from(to.month() - from.month());
    let mut days = i32::from(to.day() - from.day());
    let mut micros = later.micros().rem_euclid(DAY) - earlier.micros().rem_euclid(DAY);
    if micros < 0 {
        micros += DAY;
        days -= 1;
    }
    if days < 0 {
        days += i32::from(from.days_in_month());
        months -= 1;
    }
    let age = Interval::new(months, days, micros);
    checked_interval(if end < start { interval::negate(age) } else { Some(age) })
}

fn justify_hours<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    let length = arguments.interval(0)?;
    let micros = interval::length(Interval::new(0, length.days(), length.micros()));
    let days = i32::try_from(micros / i128::from(DAY)).ok();
    checked_interval(days.map(|days| Interval::new(length.months(), days, (micros % i128::from(DAY)) as i64)))
}

fn justify_days<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    let length = arguments.interval(0)?;
    let days = 30 * i64::from(length.months()) + i64::from(length.days());
    let months = i32::try_from(days / 30).ok();
    checked_interval(months.map(|months| Interval::new(months, (days % 30) as i32, length.micros())))
}

/// The date of the first three arguments.
fn date_of(arguments: Arguments<'_, '_>) -> Result<Date, Fault> {
    calendar_date(arguments.int(0)?, arguments.int(1)?, arguments.int(2)?)
}

/// The microseconds in a number of seconds.
fn micros(arguments: Arguments<'_, '_>, at: usize) -> Result<i64, Fault> {
    let seconds = arguments.float(at)?;
    let whole = (seconds as i64).checked_mul(SECOND).filter(|_| seconds.is_finite());
    let micros = whole.and_then(|whole| whole.checked_add((seconds.fract() * 1e6).round() as i64));
    micros.ok_or_else(|| Fault::overflow("a time"))
}

fn make_timestamp<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    let (hour @ 0..24, minute @ 0..60, micros @ 0..=MINUTE) =
        (arguments.int(3)?, arguments.int(4)?, micros(arguments, 5)?)
    else {
        return Err(Fault::invalid("`make_timestamp` was given a time of day that no clock shows"));
    };
    let midnight = date_of(arguments)?.midnight().micros();
    checked_time(Timestamp::from_micros(midnight + hour * HOUR + minute * MINUTE + micros))
}

fn make_interval<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    let count = |at| Ok::<_, Fault>(i128::from(arguments.optional(at, Arguments::int)?.unwrap_or(0)));
    let months = 12 * count(0)? + count(1)?;
    let days = 7 * count(2)? + count(3)?;
    let seconds = i128::from(arguments.optional(6, micros)?.unwrap_or(0));
    let micros = (60 * count(4)? + count(5)?) * i128::from(MINUTE) + seconds;
    checked_interval(match (months.try_into(), days.try_into(), micros.try_into()) {
        (Ok(months), Ok(days), Ok(micros)) => Some(Interval::new(months, days, micros)),
        _ => None,
    })
}

fn to_char<'a>(arguments: Arguments<'a, '_>, scratch: &'a Scratch) -> Outcome<'a> {
    let template = arguments.text(1)?;
    scratch.text(&match arguments.values[0] {
        number if number.is_number() => number_format::write(number, template)?,
        Datum::Interval(length) => time_format::write_interval(length, template)?,
        _ => time_format::write(arguments.time(0)?, template)?,
    })
}

fn to_date<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    Ok(Datum::Date(time_format::read(arguments.text(0)?, arguments.text(1)?)?.date()))
}

fn to_timestamp<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    match arguments.optional(1, Arguments::text)? {
        Some(template) => time_format::read(arguments.text(0)?, template).map(Datum::Timestamp),
        None => checked_time(Timestamp::from_micros(micros(arguments, 0)?)),
    }
}
