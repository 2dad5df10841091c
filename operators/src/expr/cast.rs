//! `cast`: unlike a declared column, it may round a number or cut a timestamp to its date.

use super::Scratch;
use crate::value::digits::{Digits, Rounding};
use crate::value::fault::{Cause, Fault};
use crate::value::{Datum, RowBuf, Timestamp, Type, convert, json};

pub(super) fn cast<'a>(datum: Datum<'a>, to: Type, scratch: &'a Scratch) -> Result<Datum<'a>, Fault> {
    let refuse = |cause| Fault::new(cause, format!("cannot cast {} to {to}", datum.describe()));
    let rounded = |digits: Digits| {
        let number = match to {
            Type::Decimal(scale) => digits.to_decimal(scale, Rounding::Nearest).map(Datum::Decimal),
            _ => digits.to_int(Rounding::Nearest).map(Datum::Int),
        };
        number.ok_or_else(|| Fault::overflow(&format!("the type {to}")))
    };
    // `None` means that the type can be cast, but not this value of it.
    let result = match (datum, to) {
        _ if datum.type_of() == to => Some(datum),
        (_, Type::Text) => Some(scratch.text(&datum.to_string())?),
        (Datum::Text(text), Type::Json) => {
            let mut packed = RowBuf::default();
            // Only a list or an object has the type `json`.
            let is_nested = json::pack(text, &mut packed).is_ok_and(|depth| depth > 0);
            if is_nested { Some(scratch.value(&packed.finish())?) } else { None }
        }
        (Datum::Text(text), Type::Decimal(_)) => Digits::parse(text.trim()).map(rounded).transpose()?,
        (Datum::Text(text), _) => parse(text.trim(), to),
        (Datum::Bool(truth), Type::Int) => Some(Datum::Int(truth.into())),
        (Datum::Int(int), Type::Bool) => Some(Datum::Bool(int != 0)),
        (Datum::Date(date), Type::Timestamp) => Some(Datum::Timestamp(date.midnight())),
        (Datum::Timestamp(instant), Type::Date) => Some(Datum::Date(instant.date())),
        (_, Type::Float) if datum.is_number() => datum.as_float().map(Datum::Float),
        (Datum::Float(float), Type::Int) => Digits::of_float_to_round(float, 0).map(rounded).transpose()?,
        (Datum::Float(float), Type::Decimal(scale)) => {
            Digits::of_float_to_round(float, scale.into()).map(rounded).transpose()?
        }
        (_, Type::Int | Type::Decimal(_)) if datum.is_number() => {
            datum.as_digits().map(rounded).transpose()?
        }
        _ => return Err(refuse(Cause::WrongType)),
    };
    result.ok_or_else(|| refuse(Cause::InvalidValue))
}

fn parse(text: &str, to: Type) -> Option<Datum<'static>> {
    match to {
        Type::Bool => match text.to_ascii_lowercase().as_str() {
            "true" | "t" | "yes" | "y" | "on" | "1" => Some(Datum::Bool(true)),
            "false" | "f" | "no" | "n" | "off" | "0" => Some(Datum::Bool(false)),
            _ => None,
        },
        Type::Float => text.parse().ok().map(Datum::Float),
        Type::Date => Timestamp::parse(text).map(|instant| Datum::Date(instant.date())),
        _ => convert::parse(text, to),
    }
}
