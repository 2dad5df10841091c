//! Lengths of time, as PostgreSQL has them: months, days and microseconds, each with its own sign.

use std::cmp::Ordering;
use std::fmt;

use super::Decimal;
use super::decimal;
use super::digits::{Digits, Rounding};
use super::time::{DAY, HOUR, MINUTE, SECOND};

/// What a month counts as, wherever it must be a number of days.
const MONTH_DAYS: i64 = 30;

/// A length of time. It prints as `1 year 2 mons 3 days 04:05:06`.
///
/// Intervals compare by their length, with 30 days to a month.
///
/// ```
/// # use tallyflow_operators::value::Interval;
/// let delay = Interval::parse("1 day 90 minutes").unwrap();
/// assert_eq!((delay.months(), delay.days(), delay.to_string()), (0, 1, "1 day 01:30:00".into()));
/// ```
#[derive(Clone, Copy, Default)]
pub struct Interval {
    months: i32,
    days: i32,
    micros: i64,
}

const UNITS: [(&[&str], Interval); 10] = [
    (&["year", "yr", "y"], Interval::new(12, 0, 0)),
    (&["quarter"], Interval::new(3, 0, 0)),
    (&["month", "mon", "mo"], Interval::new(1, 0, 0)),
    (&["week", "w"], Interval::new(0, 7, 0)),
    (&["day", "d"], Interval::new(0, 1, 0)),
    (&["hour", "hr", "h"], Interval::new(0, 0, HOUR)),
    (&["minute", "min", "m"], Interval::new(0, 0, MINUTE)),
    (&["second", "sec", "s"], Interval::new(0, 0, SECOND)),
    (&["millisecond", "ms"], Interval::new(0, 0, 1_000)),
    (&["microsecond", "us"], Interval::new(0, 0, 1)),
];

impl Interval {
    /// So many months, days and microseconds.
    pub const fn new(months: i32, days: i32, micros: i64) -> Interval {
        Interval { months, days, micros }
    }

    /// Its months, with twelve for each year.
    pub fn months(self) -> i32 {
        self.months
    }

    /// Its days, beside those months.
    pub fn days(self) -> i32 {
        self.days
    }

    /// The rest, in microseconds.
    pub fn micros(self) -> i64 {
        self.micros
    }

    /// Its whole length in microseconds, with 24 hours to a day. One with months has no fixed length.
    pub fn fixed_micros(self) -> Option<i64> {
        if self.months != 0 {
            return None;
        }
        i64::from(self.days).checked_mul(DAY)?.checked_add(self.micros)
    }

    /// Reads counts and their units, such as `1 month -2 days`, `1h30m`, `2 days 03:04:05` or `P1DT2H`. The error says
    /// what is wrong.
    pub fn parse(text: &str) -> Result<Interval, String> {
        let text = text.trim();
        let parsed = match (text.strip_prefix('P'), text.strip_suffix(" ago")) {
            (Some(iso), _) => parse_iso(iso),
            (_, Some(earlier)) => parse_counts(earlier)?.and_then(negate),
            _ => parse_counts(text)?,
        };
        parsed.ok_or_else(|| format!("`{text:.60}` is not an interval; write one like '2 days' or '1h30m'"))
    }
}

/// One of the unit with this name, in the singular or the plural, or says which there are.
pub fn unit(name: &str) -> Result<Interval, String> {
    let find = |name: &str| UNITS.iter().find(|(names, _)| names.contains(&name)).map(|(_, unit)| *unit);
    if name == "M" {
        return Err("`M` could be months or minutes; write `mo` or `m`".into());
    }
    let name = name.to_ascii_lowercase();
    find(&name).or_else(|| find(name.strip_suffix('s')?)).ok_or_else(|| {
        let units = UNITS.map(|(names, _)| names[0]).join(", ");
        format!("`{name:.40}` is not a unit of time; use {units}")
    })
}

/// Gives an error for an unknown unit, and `None` for any other mistake.
fn parse_counts(text: &str) -> Result<Option<Interval>, String> {
    let (mut rest, clock) = match text.rsplit_once(' ').unwrap_or(("", text)) {
        (counts, clock) if clock.contains(':') => (counts, parse_clock(clock)),
        _ => (text, (!text.is_empty()).then(Interval::default)),
    };
    let mut total = clock;
    while !rest.is_empty() {
        let Some(unit_start) = rest.find(char::is_alphabetic) else { return Ok(None) };
        let (count, after) = rest.split_at(unit_start);
        let unit_len = after.find(|next: char| !next.is_alphabetic()).unwrap_or(after.len());
        let Some(count) = Decimal::parse(count.trim()) else { return Ok(None) };
        let unit = unit(&after[..unit_len])?;
        total = total.and_then(|total| add(total, times(unit, count)?));
        rest = after[unit_len..].trim_start();
    }
    Ok(total)
}

/// Reads `-04:05` or `04:05:06.5`.
fn parse_clock(clock: &str) -> Option<Interval> {
    let unsigned = clock.strip_prefix(['-', '+']).unwrap_or(clock);
    let fields = Vec::from_iter(unsigned.split(':'));
    if fields.len() > 3 || unsigned.contains(['-', '+']) {
        return None;
    }
    let mut total = Interval::default();
    for (field, length) in fields.into_iter().zip([HOUR, MINUTE, SECOND]) {
        let count = Decimal::parse(field).filter(|count| length == HOUR || *count < Decimal::from(60))?;
        total = add(total, times(Interval::new(0, 0, length), count)?)?;
    }
    if clock.starts_with('-') { negate(total) } else { Some(total) }
}

/// Reads what follows the `P` of `P1Y2M3DT4H5M6S`.
fn parse_iso(text: &str) -> Option<Interval> {
    let (calendar, clock) = text.split_once('T').unwrap_or((text, ""));
    parse_counts(&(calendar.replace('M', "mo") + &clock.replace('M', "m"))).ok()?
}

/// So many of a unit. A fraction of a month is days, and one of a day is time, to the last microsecond.
fn times(unit: Interval, count: Decimal) -> Option<Interval> {
    let mut carried = Decimal::from(0);
    let mut wholes = [0; 3];
    let fields = [(unit.months.into(), MONTH_DAYS), (unit.days.into(), DAY), (unit.micros, 0)];
    for (whole, (field, in_next)) in wholes.iter_mut().zip(fields) {
        let amount = decimal::add(decimal::multiply(count, field.into())?, carried)?;
        let fraction = decimal::remainder(amount, 1.into())?;
        if in_next == 0 && fraction.units() != 0 {
            return None;
        }
        *whole = Digits::from(decimal::add(amount, decimal::negate(fraction))?).to_int(Rounding::Exact)?;
        carried = decimal::multiply(fraction, in_next.into())?;
    }
    Some(Interval::new(wholes[0].try_into().ok()?, wholes[1].try_into().ok()?, wholes[2]))
}

/// The sum, field by field, if it fits.
pub fn add(left: Interval, right: Interval) -> Option<Interval> {
    Some(Interval {
        months: left.months.checked_add(right.months)?,
        days: left.days.checked_add(right.days)?,
        micros: left.micros.checked_add(right.micros)?,
    })
}

/// The same length in the other direction, if it fits.
pub fn negate(interval: Interval) -> Option<Interval> {
    let Interval { months, days, micros } = interval;
    Some(Interval::new(months.checked_neg()?, days.checked_neg()?, micros.checked_neg()?))
}

/// Multiplies or divides each field with `apply`. What is left of a month becomes days, and of a day time.
pub fn scaled(interval: Interval, apply: impl Fn(f64) -> f64) -> Option<Interval> {
    // Rounding to millionths keeps a third of a month from being just under ten days.
    let tidy = |amount: f64| (amount * 1e6).round_ties_even() / 1e6;
    let seconds_in_a_day = (DAY / SECOND) as f64;
    let months = apply(interval.months.into());
    let days = apply(interval.days.into());
    let days_of_months = tidy(months.fract() * MONTH_DAYS as f64);
    let spare_seconds = tidy((days.fract() + days_of_months.fract()) * seconds_in_a_day);
    let whole_days = days.trunc() + days_of_months.trunc() + (spare_seconds / seconds_in_a_day).trunc();
    let micros = apply(interval.micros as f64) + spare_seconds % seconds_in_a_day * SECOND as f64;
    let fits = months.abs() <= i32::MAX.into() && whole_days.abs() <= i32::MAX.into();
    (fits && micros.abs() < i64::MAX as f64)
        .then(|| Interval::new(months as i32, whole_days as i32, micros.round_ties_even() as i64))
}

/// Its length in microseconds, by which it compares.
pub fn length(interval: Interval) -> i128 {
    let days = i64::from(interval.months) * MONTH_DAYS + i64::from(interval.days);
    i128::from(days) * i128::from(DAY) + i128::from(interval.micros)
}

impl Ord for Interval {
    fn cmp(&self, other: &Self) -> Ordering {
        length(*self).cmp(&length(*other))
    }
}

impl PartialOrd for Interval {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Interval {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Interval {}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        // A field that follows a negative one shows its own sign.
        let mut plus = "";
        for (count, unit) in [(self.months / 12, "year"), (self.months % 12, "mon"), (self.days, "day")] {
            if count != 0 {
                let sign = if count > 0 { plus } else { "" };
                parts.push(format!("{sign}{count} {unit}{}", if count == 1 { "" } else { "s" }));
                plus = if count < 0 { "+" } else { "" };
            }
        }
        if self.micros != 0 || parts.is_empty() {
            let sign = if self.micros < 0 { "-" } else { plus };
            let [hours, minutes, seconds] = [HOUR, MINUTE, SECOND].map(|unit| (self.micros / unit).abs());
            let fraction = format!(".{:06}", (self.micros % SECOND).abs());
            let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
            parts.push(format!("{sign}{hours:02}:{:02}:{:02}{fraction}", minutes % 60, seconds % 60));
        }
        f.write_str(&parts.join(" "))
    }
}

impl fmt::Debug for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
