//! Functions of numbers. The transcendental ones come from `libm`, so every machine gives the same bits.

use super::arguments::Arguments;
use super::arithmetic::{checked_decimal, checked_int};
use crate::value::decimal;
use crate::value::digits::{Digits, MAX_DIGITS, Rounding};
use crate::value::fault::Fault;
use crate::value::{Datum, Decimal};

type Number = Result<Datum<'static>, Fault>;

pub(super) fn negate(arguments: Arguments<'_, '_>) -> Number {
    match arguments.values[0] {
        Datum::Int(int) => checked_int(int.checked_neg()),
        Datum::Decimal(exact) => Ok(Datum::Decimal(decimal::negate(exact))),
        _ => Ok(Datum::Float(-arguments.float(0)?)),
    }
}

pub(super) fn abs(arguments: Arguments<'_, '_>) -> Number {
    match arguments.values[0] {
        Datum::Int(int) => checked_int(int.checked_abs()),
        Datum::Decimal(exact) => checked_decimal(Decimal::new(exact.units().abs(), exact.scale())),
        _ => Ok(Datum::Float(arguments.float(0)?.abs())),
    }
}

pub(super) fn sign(arguments: Arguments<'_, '_>) -> Number {
    Ok(match arguments.values[0] {
        Datum::Int(int) => Datum::Int(int.signum()),
        Datum::Decimal(exact) => Datum::Decimal((exact.units().signum() as i64).into()),
        Datum::Float(0.0) => Datum::Float(0.0),
        _ => Datum::Float(arguments.float(0)?.signum()),
    })
}

pub(super) fn floor(arguments: Arguments<'_, '_>) -> Number {
    match arguments.values[0] {
        Datum::Float(float) => Ok(Datum::Float(float.floor())),
        _ => round_to(arguments, 0, Rounding::Floor),
    }
}

pub(super) fn ceil(arguments: Arguments<'_, '_>) -> Number {
    match arguments.values[0] {
        Datum::Float(float) => Ok(Datum::Float(float.ceil())),
        _ => round_to(arguments, 0, Rounding::Ceiling),
    }
}

pub(super) fn round(arguments: Arguments<'_, '_>) -> Number {
    let places = arguments.optional(1, Arguments::int)?.unwrap_or(0);
    round_to(arguments, places, Rounding::Nearest)
}

pub(super) fn trunc(arguments: Arguments<'_, '_>) -> Number {
    let places = arguments.optional(1, Arguments::int)?.unwrap_or(0);
    let is_negative = arguments.float(0)? < 0.0;
    match arguments.values[0] {
        Datum::Float(float) if places == 0 => Ok(Datum::Float(float.trunc())),
        _ => round_to(arguments, places, if is_negative { Rounding::Ceiling } else { Rounding::Floor }),
    }
}

/// The scale of a decimal that was rounded to `places`.
pub(super) fn rounded_scale(places: i64) -> u8 {
    places.clamp(0, MAX_DIGITS.into()) as u8
}

/// Rounds decimal digits, so that `round(2.675, 2)` is 2.68 although that float is just under 2.675.
fn round_to(arguments: Arguments<'_, '_>, places: i64, rounding: Rounding) -> Number {
    const BEYOND_ANY_FLOAT: i64 = 400;
    let near_places = places.clamp(-BEYOND_ANY_FLOAT, BEYOND_ANY_FLOAT) as i32;
    let rounded = |digits: Digits| digits.rounded(near_places, rounding);
    match arguments.values[0] {
        Datum::Int(int) => checked_int(rounded(Decimal::from(int).into()).to_int(Rounding::Exact)),
        Datum::Decimal(exact) => {
            checked_decimal(rounded(exact.into()).to_decimal(rounded_scale(places), Rounding::Exact))
        }
        _ => {
            let float = arguments.float(0)?;
            let digits = Digits::of_float_to_round(float, near_places);
            Ok(Datum::Float(digits.map_or(float, |digits| rounded(digits).to_float())))
        }
    }
}

pub(super) fn sqrt(arguments: Arguments<'_, '_>) -> Number {
    match arguments.float(0)? {
        ..0.0 => Err(Fault::invalid("cannot take the square root of a negative number")),
        float => Ok(Datum::Float(float.sqrt())),
    }
}

pub(super) fn logarithm(arguments: Arguments<'_, '_>, of: fn(f64) -> f64) -> Number {
    match arguments.float(0)? {
        ..=0.0 => Err(Fault::invalid("cannot take the logarithm of zero or a negative number")),
        float => Ok(Datum::Float(of(float))),
    }
}

pub(super) fn power(arguments: Arguments<'_, '_>) -> Number {
    match (arguments.float(0)?, arguments.float(1)?) {
        (0.0, ..0.0) => Err(Fault::division_by_zero()),
        (..0.0, exponent) if exponent.fract().abs() > 0.0 => {
            Err(Fault::invalid("cannot raise a negative number to a power that is not whole"))
        }
        (base, exponent) => Ok(Datum::Float(libm::pow(base, exponent))),
    }
}
