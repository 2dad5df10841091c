//! What SQL's operators, casts and aggregates are made of. No expression calls these by name.

use super::entry::{Entry, Outcome, Run, native};
use super::json::{nesting, object_of_pairs};
use super::printing::as_text;
use super::times::zone;
use crate::expr::arguments::Arguments;
use crate::expr::arithmetic::checked_decimal;
use crate::expr::calendar::checked_time;
use crate::expr::time_arithmetic::checked_interval;
use crate::expr::{Arithmetic, Kind, Scratch, TimeOp};
use crate::value::digits::{Digits, MAX_DIGITS, Rounding};
use crate::value::fault::Fault;
use crate::value::{Datum, Decimal, Interval, RowBuf, json};

const fn internal(name: &'static str, gives: Kind, run: Run) -> Entry {
    native(name, "", "", gives, run)
}

pub(super) const FUNCTIONS: &[Entry] = &[
    internal("::text", Kind::TEXT, |arguments, scratch| as_text(arguments.values[0], scratch)),
    internal("::numeric", Kind::Number, as_numeric),
    internal("::jsonb", Kind::ANY, as_json),
    internal("::timestamp", Kind::TIMESTAMP, |arguments, _| Ok(arguments.values[0])),
    internal("at time zone", Kind::TIMESTAMP, instant_in_zone),
    internal("array", Kind::JSON, |arguments, scratch| {
        nesting(scratch.list(arguments.values.iter().copied())?)
    })
    .taking_nulls(),
    internal("::array", Kind::JSON, |arguments, _| Ok(Datum::List(arguments.list(0)?))),
    internal("[]", Kind::ANY, element),
    internal("[:]", Kind::JSON, slice),
    internal("&", Kind::INT, |arguments, _| Ok(Datum::Int(arguments.int(0)? & arguments.int(1)?))),
    internal("|", Kind::INT, |arguments, _| Ok(Datum::Int(arguments.int(0)? | arguments.int(1)?))),
    internal("#", Kind::INT, |arguments, _| Ok(Datum::Int(arguments.int(0)? ^ arguments.int(1)?))),
    internal("<<", Kind::INT, |arguments, _| {
        Ok(Datum::Int(arguments.int(0)?.wrapping_shl(arguments.int(1)? as u32)))
    }),
    internal(">>", Kind::INT, |arguments, _| {
        Ok(Datum::Int(arguments.int(0)?.wrapping_shr(arguments.int(1)? as u32)))
    }),
    internal("generate_series", Kind::JSON, series),
    internal("jsonb_each", Kind::JSON, entries),
    internal("jsonb_object_agg", Kind::JSON, object_of_tuples),
    internal("percentile_disc", Kind::ANY, percentile_disc),
    internal("mode", Kind::ANY, mode),
    internal("interval field", Kind::INT, |arguments, _| {
        let length = arguments.interval(0)?;
        Ok(Datum::Int(
            [length.months().into(), length.days().into(), length.micros()][arguments.int(1)? as usize],
        ))
    }),
    internal("interval of fields", Kind::INTERVAL, |arguments, _| {
        let (months, days) = (arguments.int(0)?.try_into().ok(), arguments.int(1)?.try_into().ok());
        let micros = arguments.int(2)?;
        checked_interval(months.zip(days).map(|(months, days)| Interval::new(months, days, micros)))
    }),
];

/// A decimal with the places that the value has. A float has those of its first 15 digits.
fn as_numeric<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    let value = arguments.values[0];
    let refuse = || Fault::invalid(format!("cannot cast {} to numeric", value.describe()));
    match value {
        Datum::Text(text) => Decimal::parse(text.trim()).map(Datum::Decimal).ok_or_else(refuse),
        Datum::Float(float) => {
            let digits = Digits::parse(&format!("{float:.14e}")).ok_or_else(refuse)?;
            let scale = (-digits.exponent).clamp(0, MAX_DIGITS.into()) as u8;
            checked_decimal(digits.to_decimal(scale, Rounding::Nearest))
        }
        _ => Ok(Datum::Decimal(arguments.exact(0)?)),
    }
}

fn as_json<'a>(arguments: Arguments<'a, '_>, scratch: &'a Scratch) -> Outcome<'a> {
    let Datum::Text(text) = arguments.values[0] else { return Ok(arguments.values[0]) };
    let mut packed = RowBuf::default();
    json::pack(text, &mut packed)
        .map_err(|cause| Fault::invalid(format!("`{text:.60}` is not JSON: {cause}")))?;
    scratch.value(&packed.finish())
}

/// The instant at which a zone's clock shows a time.
fn instant_in_zone<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    checked_time(zone(arguments, 0)?.instant_at(arguments.time(1)?))
}

/// An array's element, counted from 1.
fn element<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    let mut items = arguments.list(0)?;
    let at = usize::try_from(arguments.int(1)?.saturating_sub(1)).ok();
    Ok(at.and_then(|at| items.nth(at)).unwrap_or(Datum::Null))
}

fn slice<'a>(arguments: Arguments<'a, '_>, scratch: &'a Scratch) -> Outcome<'a> {
    let wanted = arguments.int(1)?..=arguments.int(2)?;
    scratch.list((1..).zip(arguments.list(0)?).filter(|(at, _)| wanted.contains(at)).map(|(_, item)| item))
}

fn series<'a>(arguments: Arguments<'a, '_>, scratch: &'a Scratch) -> Outcome<'a> {
    let (mut next, last, step, add) = if arguments.values[0].is_number() {
        arguments.exact(1)?;
        arguments.optional(2, Arguments::exact)?;
        let step = arguments.values.get(2).copied().unwrap_or(Datum::Int(1));
        (arguments.values[0], arguments.values[1], step, Arithmetic::Add)
    } else {
        let step = arguments.optional(2, Arguments::interval)?.unwrap_or_default();
        let [first, last] = [arguments.time(0)?, arguments.time(1)?].map(Datum::Timestamp);
        (first, last, Datum::Interval(step), Arithmetic::Time(TimeOp::Later))
    };
    let zero = if step.is_number() { Datum::Int(0) } else { Datum::Interval(Default::default()) };
    let direction = step.cmp(&zero);
    if direction.is_eq() {
        return Err(Fault::invalid("`generate_series` needs a step that is not zero"));
    }
    scratch.list(std::iter::from_fn(|| {
        let value = Some(next).filter(|value| !value.is_null() && value.cmp(&last) != direction)?;
        // A value that overflows would be past the last.
        next = add.apply(value, step).unwrap_or(Datum::Null);
        Some(value)
    }))
}

/// A list with the name and the value of each of an object's entries.
fn entries<'a>(arguments: Arguments<'a, '_>, scratch: &'a Scratch) -> Outcome<'a> {
    let Datum::Object(entries) = arguments.values[0] else { return Err(arguments.wrong(0, "an object")) };
    let pairs = entries.entries().map(|(name, value)| scratch.list([Datum::Text(name), value]));
    scratch.list(pairs.collect::<Result<Vec<_>, _>>()?)
}

/// The reverse.
fn object_of_tuples<'a>(arguments: Arguments<'a, '_>, scratch: &'a Scratch) -> Outcome<'a> {
    let mut values = Vec::new();
    for tuple in arguments.list(0)? {
        if let Datum::List(pair) = tuple {
            values.extend(pair);
        }
    }
    object_of_pairs(&values, scratch)
}

/// The first value of a sorted list that has at least a fraction of them at or before it.
fn percentile_disc<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    let values = Vec::from_iter(arguments.list(0)?);
    let fraction @ 0.0..=1.0 = arguments.float(1)? else {
        return Err(Fault::invalid("`percentile_disc` needs a number from 0 to 1"));
    };
    let place = (fraction * values.len() as f64).ceil() as usize;
    Ok(values.get(place.saturating_sub(1)).copied().unwrap_or(Datum::Null))
}

/// The first of a sorted list's most frequent values.
fn mode<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    let values = Vec::from_iter(arguments.list(0)?);
    let longest = values.chunk_by(|left, right| left == right).rev().max_by_key(|run| run.len());
    Ok(longest.map_or(Datum::Null, |run| run[0]))
}
