//! Values to and from JSON, with every digit kept.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, Visitor};
use serde::ser::{self, Serialize, Serializer};
use serde_json::value::RawValue;

use super::digits::Digits;
use super::{Date, Datum, Decimal, Interval, Timestamp};

pub use super::json_reader::{DEEPEST, Reader, number_by_spelling, pack, repeated_name, too_deep};

/// The newtype name that wraps a decimal. Formats ignore these names; transactions keep the type by them.
pub const DECIMAL: &str = "$tallyflow::Decimal";
/// The newtype name that wraps the text of NaN or an infinity.
pub const FLOAT: &str = "$tallyflow::Float";
/// The newtype name that wraps the text of a date.
pub const DATE: &str = "$tallyflow::Date";
/// The newtype name that wraps the text of a timestamp.
pub const TIMESTAMP: &str = "$tallyflow::Timestamp";
/// Likewise for an interval.
pub const INTERVAL: &str = "$tallyflow::Interval";

impl Serialize for Datum<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Datum::Null => serializer.serialize_unit(),
            Datum::Bool(truth) => serializer.serialize_bool(truth),
            Datum::Int(int) => serializer.serialize_i64(int),
            Datum::Float(float) if float.is_finite() => serializer.serialize_f64(float),
            Datum::Float(_) => serializer.serialize_newtype_struct(FLOAT, &self.to_string()),
            Datum::Decimal(decimal) => decimal.serialize(serializer),
            Datum::Text(text) => serializer.serialize_str(text),
            Datum::Date(date) => date.serialize(serializer),
            Datum::Timestamp(instant) => instant.serialize(serializer),
            Datum::Interval(interval) => interval.serialize(serializer),
            Datum::List(items) => serializer.collect_seq(items),
            Datum::Object(entries) => serializer.collect_map(entries.entries()),
        }
    }
}

/// With `serde_json`, a number with all its digits. In a format that is not for people, 17 bytes: its units, little-endian, and its scale.
impl Serialize for Decimal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        /// The serializer is asked what it is for only once it has seen the name.
        struct Named(Decimal);
        impl Serialize for Named {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                if serializer.is_human_readable() {
                    RawValue::from_string(self.0.to_string())
                        .map_err(ser::Error::custom)?
                        .serialize(serializer)
                } else {
                    serializer.serialize_bytes(&decimal_bytes(self.0))
                }
            }
        }
        serializer.serialize_newtype_struct(DECIMAL, &Named(*self))
    }
}

/// A decimal's units, little-endian, and then its scale.
#[inline]
pub fn decimal_bytes(decimal: Decimal) -> [u8; 17] {
    let mut bytes = [decimal.scale(); 17];
    bytes[..16].copy_from_slice(&decimal.units().to_le_bytes());
    bytes
}

/// The decimal that has these [bytes](decimal_bytes), if any has.
#[inline]
pub fn decimal_of(bytes: &[u8]) -> Option<Decimal> {
    let (units, &[scale]) = bytes.split_first_chunk()? else { return None };
    Decimal::new(i128::from_le_bytes(*units), scale)
}

impl Serialize for Date {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.with_text(|text| serializer.serialize_newtype_struct(DATE, text))
    }
}

impl Serialize for Interval {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_newtype_struct(INTERVAL, &self.to_string())
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_newtype_struct(TIMESTAMP, &self.to_string())
    }
}

/// Reads a value from its text, from a number by way of its text, or from its bytes.
struct Parsing<T> {
    expected: &'static str,
    from_text: fn(&str) -> Option<T>,
    from_bytes: fn(&[u8]) -> Option<T>,
}

impl<'de, T> Visitor<'de> for Parsing<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.expected)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        (self.from_text)(text).ok_or_else(|| E::invalid_value(de::Unexpected::Str(text), &self))
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<T, E> {
        (self.from_bytes)(bytes).ok_or_else(|| E::invalid_value(de::Unexpected::Bytes(bytes), &self))
    }

    fn visit_i64<E: de::Error>(self, int: i64) -> Result<T, E> {
        self.visit_str(&int.to_string())
    }

    fn visit_u64<E: de::Error>(self, int: u64) -> Result<T, E> {
        self.visit_str(&int.to_string())
    }

    fn visit_f64<E: de::Error>(self, float: f64) -> Result<T, E> {
        match Digits::of_float(float) {
            Some(_) => self.visit_str(&float.to_string()),
            None => Err(E::invalid_value(de::Unexpected::Float(float), &self)),
        }
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<T, D::Error> {
        if inner.is_human_readable() { inner.deserialize_any(self) } else { inner.deserialize_bytes(self) }
    }
}

impl<'de> Deserialize<'de> for Decimal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let expected = "a decimal of up to 38 digits";
        let visitor = Parsing { expected, from_text: Decimal::parse, from_bytes: decimal_of };
        deserializer.deserialize_newtype_struct(DECIMAL, visitor)
    }
}

impl<'de> Deserialize<'de> for Date {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let expected = "a date such as 2026-03-01";
        deserializer.deserialize_str(Parsing { expected, from_text: Date::parse, from_bytes: |_| None })
    }
}

impl<'de> Deserialize<'de> for Interval {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let expected = "an interval such as 2 days";
        let from_text = |text: &str| Interval::parse(text).ok();
        deserializer.deserialize_str(Parsing { expected, from_text, from_bytes: |_| None })
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let expected = "a timestamp such as 2026-03-01T09:30:00Z";
        deserializer.deserialize_str(Parsing { expected, from_text: Timestamp::parse, from_bytes: |_| None })
    }
}
