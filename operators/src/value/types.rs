//! The types that a column can be declared with.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::decimal::MAX_DIGITS;

/// The type of a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Type {
    /// Not fixed by the pipeline: each value has its own type.
    Any,
    /// True or false.
    Bool,
    /// A 64-bit integer.
    Int,
    /// An IEEE double.
    Float,
    /// 38 digits, this many of them after the point.
    Decimal(u8),
    /// UTF-8 text.
    Text,
    /// A day of the calendar.
    Date,
    /// An instant, in microseconds.
    Timestamp,
    /// A list or an object.
    Json,
}

impl Type {
    /// Reads a type as a document spells it, such as `int` or `decimal(2)`.
    pub fn parse(text: &str) -> Option<Type> {
        use Type::*;
        if let Some(scale) = text.strip_prefix("decimal(").and_then(|rest| rest.strip_suffix(')')) {
            return scale.trim().parse().ok().filter(|scale| *scale <= MAX_DIGITS).map(Decimal);
        }
        [Any, Bool, Int, Float, Text, Date, Timestamp, Json].into_iter().find(|ty| ty.to_string() == text)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Type::Any => "any",
            Type::Bool => "bool",
            Type::Int => "int",
            Type::Float => "float",
            Type::Decimal(scale) => return write!(f, "decimal({scale})"),
            Type::Text => "text",
            Type::Date => "date",
            Type::Timestamp => "timestamp",
            Type::Json => "json",
        })
    }
}
