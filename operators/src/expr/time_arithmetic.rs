//! `+ - * /` where an operand is a time or an interval.

use serde::{Deserialize, Serialize};

use super::arguments::Arguments;
use super::calendar::{checked_time, shifted};
use crate::value::fault::{Cause, Fault};
use crate::value::time::DAY;
use crate::value::{Date, Datum, Interval, Timestamp, interval};

/// An operator on times and intervals. Text is read as whichever of those it spells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TimeOp {
    /// Adds an interval to a time, in either order. It gives a timestamp, whatever is known of its operands.
    Later,
    /// Takes an interval from a time, likewise.
    Earlier,
    /// Also adds days to a date, and intervals to each other.
    Add,
    /// Also gives the days between dates, and the interval between times.
    Subtract,
    /// Multiplies an interval by a number, in either order.
    Multiply,
    /// Divides an interval by a number.
    Divide,
}

impl TimeOp {
    pub(super) fn symbol(self) -> &'static str {
        ["+", "-", "+", "-", "*", "/"][self as usize]
    }

    pub(super) fn apply(self, left: Datum<'_>, right: Datum<'_>) -> Result<Datum<'static>, Fault> {
        use Datum::{Date, Int, Interval};
        use TimeOp::*;
        let values = [read(left), read(right)];
        let operands = Arguments { name: self.symbol(), values: &values };
        match (self, values) {
            (Add, [Interval(left), Interval(right)]) => checked_interval(interval::add(left, right)),
            (Subtract, [Interval(left), Interval(right)]) => {
                checked_interval(interval::negate(right).and_then(|right| interval::add(left, right)))
            }
            (Later | Add, [_, Interval(length)]) => checked_time(shifted(operands.time(0)?, length)),
            (Later | Add, [Interval(length), _]) => checked_time(shifted(operands.time(1)?, length)),
            (Earlier | Subtract, [_, Interval(length)]) => {
                let time = operands.time(0)?;
                checked_time(interval::negate(length).and_then(|length| shifted(time, length)))
            }
            (Add, [Date(date), Int(days)] | [Int(days), Date(date)]) => days_after(date, days),
            (Subtract, [Date(date), Int(days)]) => days_after(date, days.saturating_neg()),
            (Subtract, [Date(end), Date(start)]) => Ok(Int((end.days() - start.days()).into())),
            (Subtract, [end, start]) if end.as_instant().and(start.as_instant()).is_some() => {
                Ok(Interval(between(operands.time(1)?, operands.time(0)?)))
            }
            (Multiply, [Interval(length), factor] | [factor, Interval(length)]) if factor.is_number() => {
                let factor = factor.as_float().unwrap_or_default();
                checked_interval(interval::scaled(length, |field| field * factor))
            }
            (Divide, [Interval(length), _]) => match operands.float(1)? {
                0.0 => Err(Fault::division_by_zero()),
                divisor => checked_interval(interval::scaled(length, |field| field / divisor)),
            },
            _ => {
                let message =
                    format!("`{}` cannot take {} and {}", self.symbol(), left.describe(), right.describe());
                Err(Fault::new(Cause::WrongType, message))
            }
        }
    }
}

fn read(value: Datum<'_>) -> Datum<'_> {
    let Datum::Text(text) = value else { return value };
    let time = Date::parse(text).map(Datum::Date).or_else(|| Timestamp::parse(text).map(Datum::Timestamp));
    time.or_else(|| Interval::parse(text).ok().map(Datum::Interval)).unwrap_or(value)
}

fn days_after(date: Date, days: i64) -> Result<Datum<'static>, Fault> {
    let days = days.saturating_add(date.days().into());
    let date = days.try_into().ok().and_then(Date::from_days);
    date.map(Datum::Date).ok_or_else(|| Fault::overflow("the years 0 to 9999"))
}

/// In days and time, with no months.
fn between(start: Timestamp, end: Timestamp) -> Interval {
    let micros = end.micros() - start.micros();
    Interval::new(0, (micros / DAY) as i32, micros % DAY)
}

pub(super) fn checked_interval(interval: Option<Interval>) -> Result<Datum<'static>, Fault> {
    interval.map(Datum::Interval).ok_or_else(|| Fault::overflow("an interval"))
}
