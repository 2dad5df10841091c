//! Functions of numbers.

use std::f64::consts::PI;

use super::entry::{Entry, Outcome, known, native};
use crate::expr::arguments::Arguments;
use crate::expr::arithmetic::{checked_decimal, checked_int};
use crate::expr::{Arithmetic, Kind, Scratch, math};
use crate::value::fault::Fault;
use crate::value::{Datum, decimal};

pub(super) const FUNCTIONS: &[Entry] = &[
    known("abs", "x", "the size of a number"),
    known("sign", "x", "-1, 0 or 1"),
    known("round", "x[, places]", "the nearest number with so many places"),
    known("trunc", "x[, places]", "the number without its later places"),
    known("floor", "x", "the whole number at or below"),
    known("ceil", "x", "the whole number at or above").or(&["ceiling"]),
    known(
        "divide",
        "x, y",
        "the quotient as a decimal, with at least 16 significant digits; a float if either is one",
    ),
    native("div", "x, y", "the quotient of ints or decimals, without its fraction", Kind::Number, div),
    known("mod", "x, y", "the remainder, with the sign of `x`"),
    native("gcd", "x, y", "the greatest common divisor of two ints", Kind::INT, gcd),
    native("lcm", "x, y", "their least common multiple", Kind::INT, lcm),
    native(
        "width_bucket",
        "x, low, high, count",
        "which of `count` equal runs from `low` to `high` holds `x`: 0 before them, and `count + 1` after",
        Kind::INT,
        width_bucket,
    ),
    known("sqrt", "x", "the square root. This and those below give floats"),
    native("cbrt", "x", "the cube root", Kind::FLOAT, |arguments, _| of_float(arguments, libm::cbrt)),
    known("power", "x, y", "`x` to the power `y`").or(&["pow"]),
    known("exp", "x", "e to the power `x`"),
    known("ln", "x", "the natural logarithm"),
    known("log10", "x", "the logarithm to base 10"),
    native(
        "log",
        "base[, x]",
        "the logarithm of `x` to a base. With one argument it is `log10`",
        Kind::FLOAT,
        log,
    ),
    native("pi", "", "π", Kind::FLOAT, |_, _| Ok(Datum::Float(PI))),
    native("radians", "x", "degrees as radians", Kind::FLOAT, |arguments, _| {
        of_float(arguments, f64::to_radians)
    }),
    native("degrees", "x", "radians as degrees", Kind::FLOAT, |arguments, _| {
        of_float(arguments, f64::to_degrees)
    }),
    native("sin", "x", "the sine of radians", Kind::FLOAT, |arguments, _| of_float(arguments, libm::sin)),
    native("cos", "x", "the cosine", Kind::FLOAT, |arguments, _| of_float(arguments, libm::cos)),
    native("tan", "x", "the tangent", Kind::FLOAT, |arguments, _| of_float(arguments, libm::tan)),
    native("cot", "x", "the cotangent", Kind::FLOAT, |arguments, _| {
        of_float(arguments, |x| 1.0 / libm::tan(x))
    }),
    native("asin", "x", "the inverse sine", Kind::FLOAT, |arguments, _| of_float(arguments, libm::asin)),
    native("acos", "x", "the inverse cosine", Kind::FLOAT, |arguments, _| of_float(arguments, libm::acos)),
    native("atan", "x", "the inverse tangent", Kind::FLOAT, |arguments, _| of_float(arguments, libm::atan)),
    native("atan2", "y, x", "the angle of the point `(x, y)`", Kind::FLOAT, atan2),
    native("sinh", "x", "the hyperbolic sine", Kind::FLOAT, |arguments, _| of_float(arguments, libm::sinh)),
    native("cosh", "x", "the hyperbolic cosine", Kind::FLOAT, |arguments, _| of_float(arguments, libm::cosh)),
    native("tanh", "x", "the hyperbolic tangent", Kind::FLOAT, |arguments, _| {
        of_float(arguments, libm::tanh)
    }),
];

/// A number outside the function's domain is an error.
fn of_float(arguments: Arguments<'_, '_>, function: fn(f64) -> f64) -> Outcome<'static> {
    let input = arguments.float(0)?;
    match function(input) {
        result if result.is_nan() && !input.is_nan() => {
            Err(Fault::invalid(format!("`{}` has no value for {input}", arguments.name)))
        }
        result => Ok(Datum::Float(result)),
    }
}

fn atan2<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    Ok(Datum::Float(libm::atan2(arguments.float(0)?, arguments.float(1)?)))
}

fn log<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    if arguments.values.len() == 1 {
        return math::logarithm(arguments, libm::log10);
    }
    let of =
        |at: usize| math::logarithm(Arguments { values: &arguments.values[at..], ..arguments }, libm::log2);
    let Datum::Float(rough) = Arithmetic::Divide.apply(of(1)?, of(0)?)? else {
        unreachable!("both are floats")
    };
    // The quotient of two logarithms can just miss a whole power.
    let is_whole = libm::pow(arguments.float(0)?, rough.round()) == arguments.float(1)?;
    Ok(Datum::Float(if is_whole { rough.round() } else { rough }))
}

fn div<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    match (arguments.values, arguments.exact(0)?, arguments.exact(1)?) {
        ([left @ Datum::Int(_), right @ Datum::Int(_)], ..) => Arithmetic::Quotient.apply(*left, *right),
        (_, _, divisor) if divisor.units() == 0 => Err(Fault::division_by_zero()),
        (_, dividend, divisor) => checked_decimal(decimal::divide_to_whole(dividend, divisor)),
    }
}

fn common_divisor(left: i64, right: i64) -> i128 {
    let mut pair = [left, right].map(i64::unsigned_abs);
    while pair[1] != 0 {
        pair = [pair[1], pair[0] % pair[1]];
    }
    pair[0].into()
}

fn gcd<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    checked_int(common_divisor(arguments.int(0)?, arguments.int(1)?).try_into().ok())
}

fn lcm<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    let (left, right) = (arguments.int(0)?, arguments.int(1)?);
    let product = (i128::from(left) * i128::from(right)).abs();
    checked_int((product / common_divisor(left, right).max(1)).try_into().ok())
}

fn width_bucket<'a>(arguments: Arguments<'a, '_>, _: &'a Scratch) -> Outcome<'a> {
    use Arithmetic::{Divide, MultiplyToFit, SubtractToFit};
    let &[x, low, high, _] = arguments.values else { unreachable!("it takes four") };
    let count = arguments.int(3)?;
    if count < 1 || low == high {
        return Err(Fault::invalid("`width_bucket` needs a count of 1 or more, and two ends that differ"));
    }
    // Ints and decimals are rounded only in the last step, so one on an edge is in the run that starts there.
    let runs = MultiplyToFit.apply(SubtractToFit.apply(x, low)?, Datum::Decimal(count.into()))?;
    match Divide.apply(runs, SubtractToFit.apply(high, low)?)?.as_float() {
        Some(..0.0) => Ok(Datum::Int(0)),
        Some(before @ 0.0..) => checked_int((before as i64).min(count).checked_add(1)),
        _ => Err(Fault::invalid("`width_bucket` cannot place NaN")),
    }
}
