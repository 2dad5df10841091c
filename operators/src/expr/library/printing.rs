//! Values as PostgreSQL writes them.

use super::entry::Outcome;
use crate::expr::Scratch;
use crate::value::Datum;

pub(super) fn as_text<'a>(value: Datum<'a>, scratch: &'a Scratch) -> Outcome<'a> {
    match value {
        Datum::Null | Datum::Text(_) => Ok(value),
        Datum::Timestamp(instant) => scratch.text(&instant.to_string().replace('T', " ").replace('Z', "+00")),
        Datum::Float(float) if float.is_finite() => scratch.text(&float_text(float)),
        Datum::List(_) | Datum::Object(_) => scratch.text(&json_text(value)),
        _ => scratch.text(&value.to_string()),
    }
}

fn float_text(float: f64) -> String {
    let scientific = format!("{float:e}");
    let (digits, exponent) = scientific.split_once('e').expect("it has an exponent");
    match exponent.parse::<i32>().expect("that is a number") {
        -4..15 => float.to_string(),
        exponent => format!("{digits}e{exponent:+03}"),
    }
}

/// With a space after each comma and colon, and shorter names first.
fn json_text(value: Datum<'_>) -> String {
    match value {
        Datum::List(items) => format!("[{}]", Vec::from_iter(items.map(json_text)).join(", ")),
        Datum::Object(entries) => {
            let mut entries = Vec::from_iter(entries.entries());
            entries.sort_by_key(|(name, _)| name.len());
            let entry = |(name, value)| format!("{}: {}", json_text(Datum::Text(name)), json_text(value));
            format!("{{{}}}", Vec::from_iter(entries.into_iter().map(entry)).join(", "))
        }
        _ => serde_json::to_string(&value).expect("every value has a form in JSON"),
    }
}
