//! Spells values and lists as YAML.

use crate::data::Value;
pub(super) use crate::front::document::fields::quoted;

/// A value as YAML spells it.
pub(super) fn literal(value: Value) -> String {
    match value {
        Value::Text(_) | Value::Date(_) | Value::Timestamp(_) | Value::Interval(_) => {
            quoted(&value.to_string())
        }
        Value::Float(float) if float.is_nan() => ".nan".into(),
        Value::Float(float) => format!("{float:e}").replace("inf", ".inf"),
        other => other.to_string(),
    }
}

pub(super) fn names<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    format!("[{}]", joined(names.into_iter().map(quoted)))
}

pub(super) fn joined(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}
