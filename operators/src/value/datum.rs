//! One borrowed value, and the one comparator.

use std::cmp::Ordering;
use std::fmt;

use super::digits::{Digits, Rounding};
use super::packed::{
    DATE, DECIMAL32, DECIMAL64, DECIMAL128, FALSE, FLOAT, INT8, INT16, INT32, INT64, INTERVAL, LIST, NULL,
    OBJECT, Packed, SHORT_TEXT, TEXT, TIMESTAMP, TRUE,
};
use super::round::EXACT_FLOAT_LIMIT;
use super::{Date, Decimal, Interval, Timestamp, Type};

/// A value, borrowed from a row or an arena.
///
/// `Ord` and `Eq` are the one comparator: numbers by value whatever their type, a date as its
/// midnight, and across types bool, number, text, time, list, object, interval, null.
#[derive(Clone, Copy, Debug)]
// A whole word for the tag starts every payload on a word, which makes copies cheaper.
#[repr(u64)]
#[expect(missing_docs, reason = "the variants are the types")]
pub enum Datum<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Decimal(Decimal),
    Text(&'a str),
    Date(Date),
    Timestamp(Timestamp),
    List(Packed<'a>),
    /// Names and values in turn, sorted by name.
    Object(Packed<'a>),
    Interval(Interval),
}

impl Datum<'_> {
    /// Whether this is the missing value.
    #[inline]
    pub fn is_null(self) -> bool {
        matches!(self, Datum::Null)
    }

    /// Whether this is an int, a float or a decimal.
    #[inline]
    pub fn is_number(self) -> bool {
        matches!(self, Datum::Int(_) | Datum::Float(_) | Datum::Decimal(_))
    }

    /// The value's type; `Any` for null.
    pub fn type_of(self) -> Type {
        match self {
            Datum::Null => Type::Any,
            Datum::Bool(_) => Type::Bool,
            Datum::Int(_) => Type::Int,
            Datum::Float(_) => Type::Float,
            Datum::Decimal(decimal) => Type::Decimal(decimal.scale()),
            Datum::Text(_) => Type::Text,
            Datum::Date(_) => Type::Date,
            Datum::Timestamp(_) => Type::Timestamp,
            Datum::Interval(_) => Type::Interval,
            Datum::List(_) | Datum::Object(_) => Type::Json,
        }
    }

    /// An int or a decimal, as a decimal.
    #[inline]
    pub fn as_decimal(self) -> Option<Decimal> {
        match self {
            Datum::Int(int) => Some(int.into()),
            Datum::Decimal(decimal) => Some(decimal),
            _ => None,
        }
    }

    /// Any number, as the nearest float.
    #[inline]
    pub fn as_float(self) -> Option<f64> {
        match self {
            Datum::Int(int) => Some(int as f64),
            Datum::Float(float) => Some(float),
            Datum::Decimal(decimal) => Some(decimal.to_f64()),
            _ => None,
        }
    }

    /// Any finite number, as digits. A float is the shortest decimal that prints it.
    pub fn as_digits(self) -> Option<Digits> {
        match self {
            Datum::Float(float) => Digits::of_float(float),
            other => other.as_decimal().map(Digits::from),
        }
    }

    /// A number as the decimal that prints it, if there is one.
    pub fn as_printed(self) -> Option<Decimal> {
        let digits = self.as_digits()?;
        digits.to_decimal(digits.exponent.min(0).unsigned_abs().try_into().ok()?, Rounding::Exact)
    }

    /// A date or a timestamp, as an instant.
    #[inline]
    pub fn as_instant(self) -> Option<Timestamp> {
        match self {
            Datum::Date(date) => Some(date.midnight()),
            Datum::Timestamp(instant) => Some(instant),
            _ => None,
        }
    }

    /// A date, a timestamp or ISO text, as an instant.
    #[inline]
    pub fn as_time(self) -> Option<Timestamp> {
        if let Datum::Text(text) = self { Timestamp::parse(text) } else { self.as_instant() }
    }

    /// Whether the two are the same in form as well as in value, so that nothing can tell them apart.
    #[inline(always)]
    pub fn is_identical(self, other: Datum<'_>) -> bool {
        match (self, other) {
            (Datum::Int(left), Datum::Int(right)) => left == right,
            (Datum::Float(left), Datum::Float(right)) => left.to_bits() == right.to_bits(),
            (Datum::List(left), Datum::List(right)) | (Datum::Object(left), Datum::Object(right)) => {
                left.as_bytes() == right.as_bytes()
            }
            (Datum::Interval(left), Datum::Interval(right)) => {
                left == right && left.months() == right.months() && left.days() == right.days()
            }
            _ => self.type_of() == other.type_of() && self == other,
        }
    }

    /// The place of the value's kind in the order across types.
    #[inline]
    pub fn rank(self) -> u8 {
        match self {
            Datum::Bool(_) => 0,
            Datum::Int(_) | Datum::Float(_) | Datum::Decimal(_) => 1,
            Datum::Text(_) => 2,
            Datum::Date(_) | Datum::Timestamp(_) => 3,
            Datum::List(_) => 4,
            Datum::Object(_) => 5,
            Datum::Interval(_) => 6,
            Datum::Null => 7,
        }
    }

    /// The type and the start of the value, for a message: `the text "n/a"`.
    pub fn describe(self) -> String {
        const LONGEST: usize = 60;
        let full = self.to_string();
        let mut shown: String = full.chars().take(LONGEST).collect();
        if shown.len() < full.len() {
            shown.push('…');
        }
        match self {
            Datum::Null => "null".into(),
            Datum::Text(_) => format!("the text {shown:?}"),
            Datum::Decimal(_) => format!("the decimal {shown}"),
            _ => format!("the {} {shown}", self.type_of()),
        }
    }
}

impl From<bool> for Datum<'_> {
    #[inline]
    fn from(truth: bool) -> Self {
        Datum::Bool(truth)
    }
}

/// The value as `cast(x as text)` gives it.
impl fmt::Display for Datum<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Datum::Null => f.write_str("null"),
            Datum::Bool(truth) => write!(f, "{truth}"),
            Datum::Int(int) => write!(f, "{int}"),
            Datum::Float(f64::INFINITY) => f.write_str("Infinity"),
            Datum::Float(f64::NEG_INFINITY) => f.write_str("-Infinity"),
            Datum::Float(float) => f.write_str(zmij::Buffer::new().format(float)),
            Datum::Decimal(decimal) => write!(f, "{decimal}"),
            Datum::Text(text) => f.write_str(text),
            Datum::Date(date) => write!(f, "{date}"),
            Datum::Timestamp(instant) => write!(f, "{instant}"),
            Datum::Interval(interval) => write!(f, "{interval}"),
            Datum::List(_) | Datum::Object(_) => {
                f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
            }
        }
    }
}

impl Ord for Datum<'_> {
    #[inline(always)]
    fn cmp(&self, other: &Self) -> Ordering {
        match (*self, *other) {
            (Datum::Int(left), Datum::Int(right)) => left.cmp(&right),
            (Datum::Float(left), Datum::Float(right)) => compare_floats(left, right),
            (Datum::Text(left), Datum::Text(right)) => left.cmp(right),
            (Datum::Date(left), Datum::Date(right)) => left.cmp(&right),
            (Datum::Timestamp(left), Datum::Timestamp(right)) => left.cmp(&right),
            (left, right) => compare_others(left, right),
        }
    }
}

fn compare_others(left: Datum<'_>, right: Datum<'_>) -> Ordering {
    match (left, right) {
        _ if left.rank() != right.rank() => left.rank().cmp(&right.rank()),
        (Datum::Bool(left), Datum::Bool(right)) => left.cmp(&right),
        (Datum::Decimal(left), Datum::Decimal(right)) => left.cmp(&right),
        (Datum::Date(left), Datum::Timestamp(right)) => left.midnight().cmp(&right),
        (Datum::List(left), Datum::List(right)) | (Datum::Object(left), Datum::Object(right)) => {
            left.cmp(right)
        }
        (Datum::Interval(left), Datum::Interval(right)) => left.cmp(&right),
        (exact, Datum::Float(float)) => compare_with_float(exact, float),
        (Datum::Float(float), exact) => compare_with_float(exact, float).reverse(),
        _ if left.is_number() => left.as_decimal().cmp(&right.as_decimal()),
        _ => left.as_instant().cmp(&right.as_instant()),
    }
}

/// NaN is above every number and equal to itself, and the two zeros are equal.
#[inline]
fn compare_floats(left: f64, right: f64) -> Ordering {
    left.partial_cmp(&right).unwrap_or_else(|| left.is_nan().cmp(&right.is_nan()))
}

fn compare_with_float(exact: Datum<'_>, float: f64) -> Ordering {
    match exact {
        Datum::Int(int) if int.unsigned_abs() <= EXACT_FLOAT_LIMIT => compare_floats(int as f64, float),
        _ if float.is_finite() => exact.as_digits().cmp(&Digits::of_float(float)),
        _ => compare_floats(0.0, float),
    }
}

impl PartialOrd for Datum<'_> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Datum<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Datum<'_> {}

// A list holds packed values and packed values decode to datums, so the decoding is here, with `Datum`.
impl<'a> Packed<'a> {
    /// The next value; null past the end.
    // This is inlined into every loop over a row. Were a datum returned through memory, copying it
    // on would stall on the narrow stores that had just built it.
    #[inline(always)]
    pub fn next_or_null(&mut self) -> Datum<'a> {
        match self.0.split_off_first() {
            Some(tag) => self.value(*tag),
            None => Datum::Null,
        }
    }

    /// The names and values of an object.
    pub fn entries(mut self) -> impl Iterator<Item = (&'a str, Datum<'a>)> {
        std::iter::from_fn(move || match (self.next()?, self.next()?) {
            (Datum::Text(name), value) => Some((name, value)),
            _ => None,
        })
    }

    #[inline(always)]
    fn decimal<const N: usize>(&mut self, units: impl Fn([u8; N]) -> i128) -> Datum<'a> {
        let [scale] = self.fixed();
        Datum::Decimal(Decimal::new(units(self.fixed()), scale).expect("a packed decimal is in range"))
    }

    #[cold]
    fn interval(&mut self) -> Interval {
        let mut fields = Packed(self.sized());
        let months = i32::from_le_bytes(fields.fixed());
        let days = i32::from_le_bytes(fields.fixed());
        Interval::new(months, days, i64::from_le_bytes(fields.fixed()))
    }

    #[inline(always)]
    fn value(&mut self, tag: u8) -> Datum<'a> {
        match tag {
            NULL => Datum::Null,
            FALSE => Datum::Bool(false),
            TRUE => Datum::Bool(true),
            INT8 => Datum::Int(i8::from_le_bytes(self.fixed()).into()),
            INT16 => Datum::Int(i16::from_le_bytes(self.fixed()).into()),
            INT32 => Datum::Int(i32::from_le_bytes(self.fixed()).into()),
            INT64 => Datum::Int(i64::from_le_bytes(self.fixed())),
            FLOAT => Datum::Float(f64::from_le_bytes(self.fixed())),
            DECIMAL32 => self.decimal(|bytes| i32::from_le_bytes(bytes).into()),
            DECIMAL64 => self.decimal(|bytes| i64::from_le_bytes(bytes).into()),
            DECIMAL128 => self.decimal(i128::from_le_bytes),
            DATE => Datum::Date(Date(i32::from_le_bytes(self.fixed()))),
            TIMESTAMP => Datum::Timestamp(Timestamp(i64::from_le_bytes(self.fixed()))),
            TEXT => {
                let len = u32::from_le_bytes(self.fixed());
                Datum::Text(self.text(len as usize))
            }
            INTERVAL => Datum::Interval(self.interval()),
            LIST => Datum::List(Packed(self.sized())),
            OBJECT => Datum::Object(Packed(self.sized())),
            tag => Datum::Text(self.text(usize::from(tag - SHORT_TEXT))),
        }
    }
}

impl<'a> Iterator for Packed<'a> {
    type Item = Datum<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Datum<'a>> {
        let tag = *self.0.split_off_first()?;
        Some(self.value(tag))
    }
}

impl fmt::Debug for Packed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(*self).finish()
    }
}
