//! Conversions that lose nothing: what a declared column makes of the values it is given.

use super::digits::{Digits, MAX_DIGITS, Rounding};
use super::{Date, Datum, Interval, Timestamp, Type};

/// The value as one of type `to`, or `None` if it is not one or something would be lost.
#[inline]
pub fn losslessly(datum: Datum<'_>, to: Type) -> Option<Datum<'_>> {
    match (datum, to) {
        (Datum::Null, _) | (_, Type::Any) => Some(datum),
        _ if datum.type_of() == to => Some(datum),
        (Datum::Text(text), _) => parse(text, to),
        (_, Type::Date | Type::Timestamp) => time(datum.as_instant()?, to),
        (_, Type::Float) => {
            let float = Datum::Float(datum.as_float()?);
            (float == datum).then_some(float)
        }
        _ => exact_number(datum.as_digits()?, to),
    }
}

/// The value of type `to` that `text` spells.
pub fn parse(text: &str, to: Type) -> Option<Datum<'static>> {
    match to {
        Type::Bool => text.parse().ok().map(Datum::Bool),
        Type::Date if let Some(date) = Date::parse(text) => Some(Datum::Date(date)),
        Type::Date | Type::Timestamp => time(Timestamp::parse(text)?, to),
        Type::Interval => Interval::parse(text).ok().map(Datum::Interval),
        Type::Float => parse_float(text).map(Datum::Float),
        _ => exact_number(Digits::parse(text)?, to),
    }
}

/// As [`parse`], but a number or a time that the type cannot hold is still read as one, with all its digits.
pub fn in_family(text: &str, ty: Type) -> Option<Datum<'static>> {
    parse(text, ty).or_else(|| match ty {
        Type::Date => parse(text, Type::Timestamp),
        Type::Int | Type::Decimal(_) | Type::Float => {
            let digits_after_point = -Digits::parse(text)?.exponent.min(0);
            let places = u8::try_from(digits_after_point).unwrap_or(u8::MAX).min(MAX_DIGITS);
            parse(text, Type::Decimal(places)).or_else(|| parse(text, Type::Float))
        }
        _ => None,
    })
}

/// Whether text is digits that would lose something as a number, as `007` and `+4420` would.
pub fn is_code(text: &str) -> bool {
    let [b'0' | b'+', rest @ ..] = text.as_bytes() else { return false };
    !rest.is_empty() && rest.iter().all(u8::is_ascii_digit)
}

/// The instant that a count since 1970 names, in units of `10^-places` seconds. Finer digits are cut.
pub fn from_epoch(count: Digits, places: u8) -> Option<Datum<'static>> {
    let micros = count.shifted(6 - i32::from(places), Rounding::Floor)?;
    Timestamp::from_micros(micros.try_into().ok()?).map(Datum::Timestamp)
}

fn time(instant: Timestamp, to: Type) -> Option<Datum<'static>> {
    match to {
        Type::Date => (instant.date().midnight() == instant).then_some(Datum::Date(instant.date())),
        _ => Some(Datum::Timestamp(instant)),
    }
}

fn exact_number(digits: Digits, to: Type) -> Option<Datum<'static>> {
    match to {
        Type::Int => digits.to_int(Rounding::Exact).map(Datum::Int),
        Type::Decimal(scale) => digits.to_decimal(scale, Rounding::Exact).map(Datum::Decimal),
        _ => None,
    }
}

/// A number with a point or an exponent means the nearest float, unless that is zero. A whole number must be exact.
fn parse_float(text: &str) -> Option<f64> {
    let float: f64 = text.parse().ok()?;
    let kept = if !float.is_finite() {
        matches!(text, "NaN" | "Infinity" | "-Infinity")
    } else {
        (float != 0.0 && text.contains(['.', 'e', 'E'])) || Digits::parse(text) == Digits::of_float(float)
    };
    kept.then_some(float)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::decimal;

    fn converted(datum: Datum<'_>, to: Type) -> Option<String> {
        losslessly(datum, to).map(|datum| datum.to_string())
    }

    #[test]
    fn a_column_takes_what_it_can_hold_exactly() {
        let accepted = [
            (Datum::Text("12.5"), Type::Decimal(2), "12.50"),
            (Datum::Float(0.1), Type::Decimal(3), "0.100"),
            (Datum::Float(3.0), Type::Int, "3"),
            (Datum::Text("1e3"), Type::Int, "1000"),
            (Datum::Int(3), Type::Float, "3.0"),
            (decimal("0.10"), Type::Float, "0.1"),
            (Datum::Text("-Infinity"), Type::Float, "-Infinity"),
            (Datum::Text("2026-03-01"), Type::Timestamp, "2026-03-01T00:00:00Z"),
            (
                Datum::Text("2026-03-01 10:30:00.1234567+01:00"),
                Type::Timestamp,
                "2026-03-01T09:30:00.123456Z",
            ),
            (Datum::Text("1969-12-31T23:59:59.9999999Z"), Type::Timestamp, "1969-12-31T23:59:59.999999Z"),
            (Datum::Text("9999-12-31T23:59:59Z"), Type::Timestamp, "9999-12-31T23:59:59Z"),
            (Datum::Text("0000-01-01"), Type::Date, "0000-01-01"),
        ];
        for (datum, to, expected) in accepted {
            assert_eq!(converted(datum, to).as_deref(), Some(expected));
        }
    }

    #[test]
    fn a_column_refuses_what_it_would_change() {
        let refused = [
            (Datum::Float(1.5), Type::Int),
            (Datum::Float(f64::NAN), Type::Int),
            (Datum::Float(1e19), Type::Int),
            (Datum::Text("12.505"), Type::Decimal(2)),
            (Datum::Text("1e36"), Type::Decimal(2)),
            (Datum::Text("1e2147483647"), Type::Decimal(2)),
            (Datum::Text(""), Type::Int),
            (Datum::Int((1 << 53) + 1), Type::Float),
            (Datum::Text("9007199254740993"), Type::Float),
            (Datum::Text("1e999"), Type::Float),
            (Datum::Text("1e-400"), Type::Float),
            (Datum::Int(12), Type::Text),
            (Datum::Int(1), Type::Bool),
            (Datum::Int(1), Type::Timestamp),
            (Datum::Text("2026-02-30"), Type::Date),
            (Datum::Text("2026-03-01T09:30:00Z"), Type::Date),
            (Datum::Text("2026-03-01T09:30:00[Europe/Paris]"), Type::Timestamp),
            (Datum::Text("[1]"), Type::Json),
        ];
        for (datum, to) in refused {
            assert_eq!(converted(datum, to), None, "{datum:?} as {to}");
        }
    }
}
