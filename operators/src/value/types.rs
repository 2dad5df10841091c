//! The types that a column can be declared with.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::digits::MAX_DIGITS;

/// The type of a column. It prints and serialises as a document spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
    /// A length of time.
    Interval,
}

impl Type {
    /// Reads a type as a document spells it, such as `int` or `decimal(2)`.
    pub fn parse(text: &str) -> Option<Type> {
        Type::printed_as(text).filter(|ty| !matches!(ty, Type::Decimal(scale) if *scale > MAX_DIGITS))
    }

    fn printed_as(text: &str) -> Option<Type> {
        use Type::*;
        if let Some(scale) = text.strip_prefix("decimal(").and_then(|rest| rest.strip_suffix(')')) {
            return scale.trim().parse().ok().map(Decimal);
        }
        [Any, Bool, Int, Float, Text, Date, Timestamp, Json, Interval]
            .into_iter()
            .find(|ty| ty.to_string() == text)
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
            Type::Interval => "interval",
        })
    }
}

impl Serialize for Type {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Type {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        Type::printed_as(&text).ok_or_else(|| de::Error::invalid_value(de::Unexpected::Str(&text), &"a type"))
    }
}
