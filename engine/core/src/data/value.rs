//! Owned values, for hosts.

use std::cmp::Ordering;
use std::fmt;

use serde::{Serialize, Serializer};
use tallyflow_operators::value::{self as packed, Datum};

use crate::data::{Date, Decimal, Interval, Timestamp};

/// One cell's value.
///
/// Values compare as the engine compares them in sorts and groups: numbers by value whatever their
/// type, with NaN above the rest; a date as its midnight; and across types bool, number, text,
/// time, json, interval, null.
///
/// ```
/// use tallyflow::Value;
/// assert_eq!(Value::Int(1), Value::Float(1.0));
/// assert!(Value::from("10") > Value::Int(99));
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Value {
    /// A missing value.
    #[default]
    Null,
    /// True or false.
    Bool(bool),
    /// A 64-bit integer.
    Int(i64),
    /// An IEEE double.
    Float(f64),
    /// An exact decimal.
    Decimal(Decimal),
    /// Text.
    Text(String),
    /// A day.
    Date(Date),
    /// An instant.
    Timestamp(Timestamp),
    /// A list or an object.
    Json(Json),
    /// A length of time.
    Interval(Interval),
}

/// A list or an object. It prints as JSON, with an object's names in order.
#[derive(Clone, Debug)]
pub struct Json(packed::Row);

impl Json {
    pub(super) fn datum(&self) -> Datum<'_> {
        self.0.get(0)
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.get(0).fmt(f)
    }
}

impl Value {
    /// Any number, as the nearest float.
    pub fn as_f64(&self) -> Option<f64> {
        self.datum().as_float()
    }

    pub(crate) fn owning(datum: Datum<'_>) -> Value {
        match datum {
            Datum::Null => Value::Null,
            Datum::Bool(truth) => Value::Bool(truth),
            Datum::Int(int) => Value::Int(int),
            Datum::Float(float) => Value::Float(float),
            Datum::Decimal(decimal) => Value::Decimal(decimal),
            Datum::Text(text) => Value::Text(text.into()),
            Datum::Date(date) => Value::Date(date),
            Datum::Timestamp(instant) => Value::Timestamp(instant),
            Datum::Interval(length) => Value::Interval(length),
            Datum::List(_) | Datum::Object(_) => Value::Json(Json(packed::Row::pack([datum]))),
        }
    }

    #[inline]
    pub(crate) fn datum(&self) -> Datum<'_> {
        match self {
            Value::Null => Datum::Null,
            Value::Bool(truth) => Datum::Bool(*truth),
            Value::Int(int) => Datum::Int(*int),
            Value::Float(float) => Datum::Float(*float),
            Value::Decimal(decimal) => Datum::Decimal(*decimal),
            Value::Text(text) => Datum::Text(text),
            Value::Date(date) => Datum::Date(*date),
            Value::Timestamp(instant) => Datum::Timestamp(*instant),
            Value::Interval(length) => Datum::Interval(*length),
            Value::Json(json) => json.0.get(0),
        }
    }
}

macro_rules! from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Value {
            fn from(source: $source) -> Value {
                Value::$variant(source.into())
            }
        }
    )*};
}

from!(bool => Bool, i32 => Int, i64 => Int, f64 => Float, &str => Text, String => Text);
from!(Decimal => Decimal, Date => Date, Timestamp => Timestamp, Interval => Interval);

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(source: Option<T>) -> Value {
        source.map_or(Value::Null, Into::into)
    }
}

/// A list of the values, each of which keeps its type.
impl FromIterator<Value> for Value {
    fn from_iter<I: IntoIterator<Item = Value>>(items: I) -> Value {
        let mut list = packed::RowBuf::default();
        for item in items {
            list.push(item.datum());
        }
        list.wrap_list(0);
        Value::Json(Json(list.finish()))
    }
}

impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        self.datum().cmp(&other.datum())
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Value {}

/// The value as `cast(x as text)` gives it.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.datum().to_string())
    }
}

/// In a [`Transaction`](crate::Transaction), a value keeps its type.
impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.datum().serialize(serializer)
    }
}
