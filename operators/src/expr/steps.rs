//! Equal steps along numbers or times, and which of them lie between two values.

use serde::{Deserialize, Serialize};

use super::arguments::Arguments;
use super::calendar::checked_time;
use super::{Arithmetic, Kind, Period, Scratch};
use crate::value::fault::{Cause, Fault};
use crate::value::time::{DAY, clock_at};
use crate::value::{Datum, Row, Timestamp, Type};

/// The size of a step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    /// The one value of this row, an int or a decimal above zero.
    Number(Row),
    /// A length of the clock or of the calendar.
    Time(Period),
}

impl Step {
    /// The kind of the steps that lie among values of a kind.
    pub fn kind(&self, values: Kind) -> Kind {
        let places =
            |size: &Row| if let Kind::Of(Type::Decimal(places)) = Kind::of(size.get(0)) { places } else { 0 };
        match (self, values) {
            (_, Kind::Null) | (Step::Time(_), Kind::TIMESTAMP) | (Step::Number(_), Kind::Of(Type::Float)) => {
                values
            }
            (Step::Time(period), Kind::DATE) if period.longest() % DAY == 0 => values,
            (Step::Time(_), _) => Kind::ANY,
            (Step::Number(size), Kind::INT) if matches!(size.get(0), Datum::Int(_)) => values,
            (Step::Number(size), Kind::Of(Type::Decimal(own))) if places(size) <= own => values,
            (Step::Number(_), _) => Kind::Number,
        }
    }

    /// A value from which the steps are the same as from this one. Where it can be, it is the same for each of them, so
    /// that a new least value need change no later row.
    pub(super) fn origin<'a>(&self, arguments: Arguments<'a, '_>) -> Result<Datum<'a>, Fault> {
        match self {
            Step::Number(size) => {
                let size = size.get(0);
                let rest = Arithmetic::Remainder.apply(exact(arguments, 0)?, size)?;
                if rest < Datum::Int(0) { Arithmetic::Add.apply(rest, size) } else { Ok(rest) }
            }
            Step::Time(Period::Micros(size)) => {
                checked_time(Timestamp::from_micros(arguments.time(0)?.micros().rem_euclid(*size)))
            }
            Step::Time(Period::Months(_)) => Ok(Datum::Timestamp(arguments.time(0)?)),
        }
    }

    /// Given an origin and two values, a list of the steps between those two. They have the second one's type.
    pub(super) fn between<'a>(
        &self,
        arguments: Arguments<'a, '_>,
        scratch: &'a Scratch,
    ) -> Result<Datum<'a>, Fault> {
        let (low, high) = (arguments.values[1], arguments.values[2]);
        let steps = match self {
            Step::Number(size) => numbers_between(size.get(0), arguments, scratch),
            Step::Time(period) => times_between(*period, arguments, scratch),
        };
        steps.map_err(|fault| match fault.cause() {
            Cause::Limit => Fault::new(
                Cause::Limit,
                format!("there are too many steps from {low} to {high}: {}", fault.message()),
            ),
            _ => fault,
        })
    }
}

/// A number as an int or a decimal. A float is the decimal that prints it.
fn exact<'a>(arguments: Arguments<'a, '_>, at: usize) -> Result<Datum<'a>, Fault> {
    match arguments.values[at] {
        number @ (Datum::Int(_) | Datum::Decimal(_)) => Ok(number),
        other => other
            .as_printed()
            .map(Datum::Decimal)
            .ok_or_else(|| arguments.wrong(at, "a number that a decimal can hold")),
    }
}

fn numbers_between<'a>(
    size: Datum<'_>,
    arguments: Arguments<'a, '_>,
    scratch: &'a Scratch,
) -> Result<Datum<'a>, Fault> {
    let (low, high) = (exact(arguments, 1)?, exact(arguments, 2)?);
    let mut past_step =
        Arithmetic::Remainder.apply(Arithmetic::Subtract.apply(low, arguments.values[0])?, size)?;
    if past_step < Datum::Int(0) {
        past_step = Arithmetic::Add.apply(past_step, size)?;
    }
    let mut step = Arithmetic::Subtract.apply(low, past_step)?;
    let are_floats = matches!(arguments.values[2], Datum::Float(_));
    scratch.list(std::iter::from_fn(|| {
        step = Arithmetic::Add.apply(step, size).ok().filter(|next| *next < high)?;
        if are_floats { step.as_float().map(Datum::Float) } else { Some(step) }
    }))
}

fn times_between<'a>(
    period: Period,
    arguments: Arguments<'a, '_>,
    scratch: &'a Scratch,
) -> Result<Datum<'a>, Fault> {
    let (origin, low, high) = (arguments.time(0)?, arguments.time(1)?, arguments.time(2)?);
    let first = match period {
        Period::Micros(size) => (low.micros() - origin.micros()).div_euclid(size),
        Period::Months(size) => {
            let month = |time| i64::from(clock_at(time).year()) * 12 + i64::from(clock_at(time).month());
            (month(low) - month(origin)).div_euclid(size)
        }
    };
    let steps = (first..).map_while(|count| period.after(origin, count).filter(|step| *step < high));
    let are_dates = arguments.date(2).is_some() && period.longest() % DAY == 0 && origin.micros() % DAY == 0;
    let typed = |step: Timestamp| if are_dates { Datum::Date(step.date()) } else { Datum::Timestamp(step) };
    scratch.list(steps.filter(|step| *step > low).map(typed))
}
