//! Values to and from JSON, with every digit kept.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, Deserialize, Deserializer, Visitor};
use serde::ser::{self, Serialize, Serializer};
use serde_json::value::RawValue;

use super::digits::Digits;
use super::{Date, Datum, Decimal, Interval, RowBuf, Timestamp};

/// The deepest nesting that can be handled at all, whatever the limit is set to.
pub const DEEPEST: usize = 256;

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

/// Packs the value that JSON text spells, and returns how deeply it nests.
pub fn pack(text: &str, into: &mut RowBuf) -> Result<usize, String> {
    let valid: &RawValue = serde_json::from_str(text).map_err(|error| error.to_string())?;
    Reader::new(valid.get()).pack_value(into, 0)
}

/// The number that JSON spells so: an int, a decimal past 64 bits, or a float if it has a point or an exponent.
pub fn number_by_spelling(text: &str) -> Result<Datum<'static>, String> {
    let number = if text.contains(['.', 'e', 'E']) {
        text.parse().ok().filter(|float: &f64| float.is_finite()).map(Datum::Float)
    } else {
        text.parse().ok().map(Datum::Int).or_else(|| Decimal::parse(text).map(Datum::Decimal))
    };
    number.ok_or_else(|| format!("the number {text:.60} is too large"))
}

/// Walks JSON text that is already known to be valid. `serde_json` would turn numbers into floats.
pub struct Reader<'a>(&'a str);

impl<'a> Reader<'a> {
    /// Starts on the text of a `RawValue`.
    pub fn new(valid: &'a str) -> Self {
        Reader(valid)
    }

    /// Passes over separators, and then over `token` if it is next.
    pub fn eat(&mut self, token: &str) -> bool {
        self.skip_separators();
        let Some(rest) = self.0.strip_prefix(token) else { return false };
        self.0 = rest;
        true
    }

    /// Takes the next value if it is a number, as it is spelt.
    pub fn number(&mut self) -> Option<&'a str> {
        self.skip_separators();
        if !self.0.starts_with(|first: char| first == '-' || first.is_ascii_digit()) {
            return None;
        }
        let is_in_number = |byte: &u8| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E');
        let len = self.0.bytes().take_while(is_in_number).count();
        Some(self.take(len))
    }

    /// Takes the next value, which must be a string.
    pub fn string(&mut self) -> Result<Cow<'a, str>, String> {
        self.skip_separators();
        // Finds the closing quote, stepping over whatever follows a backslash.
        let mut end = 1;
        let mut escaped = false;
        while let Some(&byte) = self.0.as_bytes().get(end).filter(|byte| **byte != b'"') {
            escaped |= byte == b'\\';
            end += if byte == b'\\' { 2 } else { 1 };
        }
        let quoted = self.take(end + 1);
        if escaped {
            serde_json::from_str(quoted)
                .map(Cow::Owned)
                .map_err(|_| "a `\\u` escape is half of a pair".into())
        } else {
            Ok(Cow::Borrowed(&quoted[1..end]))
        }
    }

    /// Packs the next value, which lies inside `depth` others, and returns the greatest depth reached.
    pub fn pack_value(&mut self, into: &mut RowBuf, depth: usize) -> Result<usize, String> {
        if depth > DEEPEST {
            return Err(too_deep());
        }
        let start = into.as_bytes().len();
        let mut deepest = depth + 1;
        if self.eat("[") {
            while !self.eat("]") {
                deepest = deepest.max(self.pack_value(into, depth + 1)?);
            }
            into.wrap_list(start);
        } else if self.eat("{") {
            while !self.eat("}") {
                into.push(Datum::Text(&self.string()?));
                deepest = deepest.max(self.pack_value(into, depth + 1)?);
            }
            into.wrap_object(start).map_err(|name| repeated_name(&name))?;
        } else {
            self.pack_scalar(into)?;
            return Ok(depth);
        }
        Ok(deepest)
    }

    fn pack_scalar(&mut self, into: &mut RowBuf) -> Result<(), String> {
        match self.number() {
            Some(number) => into.push(number_by_spelling(number)?),
            None if self.eat("null") => into.push(Datum::Null),
            None if self.eat("true") => into.push(Datum::Bool(true)),
            None if self.eat("false") => into.push(Datum::Bool(false)),
            None => into.push(Datum::Text(&self.string()?)),
        }
        Ok(())
    }

    #[inline]
    fn skip_separators(&mut self) {
        self.0 = self.0.trim_start_matches([' ', '\t', '\r', '\n', ',', ':']);
    }

    fn take(&mut self, len: usize) -> &'a str {
        let (taken, rest) = self.0.split_at(len);
        self.0 = rest;
        taken
    }
}

/// The message for nesting past [`DEEPEST`].
pub fn too_deep() -> String {
    format!("a value is nested more than {DEEPEST} deep, past the limit `json_depth`")
}

/// The message for an object with two entries of one name.
pub fn repeated_name(name: &str) -> String {
    format!("`{name}` is given twice in one object")
}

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
        serializer.serialize_newtype_struct(DATE, &self.to_string())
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
