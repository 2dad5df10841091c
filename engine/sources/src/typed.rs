//! What the sources whose values have types of their own have in common.

#![allow(dead_code, reason = "each feature uses only some of these")]

use serde::{Serialize, Serializer};
use tallyflow::{Date, Decimal, Timestamp, Value};

pub(crate) const MICROS_IN_A_DAY: i64 = 86_400_000_000;

/// Pairs of names and values, which serialize as a row.
pub(crate) struct Entries<I>(pub I);

impl<I: Iterator<Item = (K, V)> + Clone, K: Serialize, V: Serialize> Serialize for Entries<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.clone())
    }
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    let digit = |nibble: u8| char::from(b"0123456789abcdef"[usize::from(nibble)]);
    bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]).collect()
}

/// Writes bytes as text, the way PostgreSQL does.
pub(crate) fn binary(bytes: &[u8]) -> Value {
    format!("\\x{}", hex(bytes)).into()
}

/// Writes a time of day the way PostgreSQL does. MySQL's can be negative, or longer than a day.
pub(crate) fn clock(micros: i64) -> String {
    let sign = if micros < 0 { "-" } else { "" };
    let seconds = micros.unsigned_abs() / 1_000_000;
    let fraction = format!(".{:06}", micros.unsigned_abs() % 1_000_000);
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    format!("{sign}{:02}:{:02}:{:02}{fraction}", seconds / 3_600, seconds / 60 % 60, seconds % 60)
}

/// The date so many days after 1970-01-01. One that a `date` cannot hold is text, as PostgreSQL prints it.
pub(crate) fn date(days: i32) -> Value {
    if let Some(date) = Date::from_days(days) {
        return date.into();
    }
    // Writers use the ends of the range for the infinities.
    if days.unsigned_abs() >= i32::MAX.unsigned_abs() {
        return infinity(days > 0);
    }
    let (day, era) = distant_day(days.into());
    format!("{day}{era}").into()
}

/// The instant so many microseconds after 1970-01-01. One that a `timestamp` cannot hold is text, as
/// PostgreSQL prints it.
pub(crate) fn timestamp(micros: i128) -> Value {
    // The JDBC driver's infinity, which is a little short of the greatest 64-bit integer that others use.
    const INFINITE: u128 = 9_223_372_036_825_200_000;
    if micros.unsigned_abs() >= INFINITE {
        return infinity(micros > 0);
    }
    let micros = micros as i64;
    if let Some(timestamp) = Timestamp::from_micros(micros) {
        return timestamp.into();
    }
    let (day, era) = distant_day(micros.div_euclid(MICROS_IN_A_DAY));
    format!("{day} {}+00{era}", clock(micros.rem_euclid(MICROS_IN_A_DAY))).into()
}

/// The date or the timestamp that is after all others, or before them.
pub(crate) fn infinity(is_positive: bool) -> Value {
    if is_positive { "infinity".into() } else { "-infinity".into() }
}

/// A day of any year, and its era if that is BC.
fn distant_day(days: i64) -> (String, &'static str) {
    // The calendar repeats every 400 years, so a day that a `Date` can hold has the same month and day.
    const DAYS_IN_400_YEARS: i64 = 146_097;
    let near = Date::from_days(days.rem_euclid(DAYS_IN_400_YEARS) as i32).expect("it is before 2370");
    let near = near.to_string();
    let (near_year, month_and_day) = near.split_at(4);
    let near_year: i64 = near_year.parse().expect("a date starts with its year");
    let year = near_year + 400 * days.div_euclid(DAYS_IN_400_YEARS);
    if year > 0 {
        (format!("{year:04}{month_and_day}"), "")
    } else {
        (format!("{:04}{month_and_day}", 1 - year), " BC")
    }
}

/// The float that prints as a 32-bit one does, so that `0.1` stays `0.1`.
pub(crate) fn single(float: f32) -> Value {
    Value::Float(float.to_string().parse().unwrap_or(float.into()))
}

/// A decimal whose units are in two's complement, with the highest byte first. One of over 38 digits is text.
///
/// It is `None` if there are no bytes, or the number is past what PostgreSQL's `numeric` holds.
#[cfg(any(feature = "kafka", feature = "parquet"))]
pub(crate) fn decimal(bytes: &[u8], scale: i64) -> Option<Value> {
    if bytes.is_empty() || bytes.len() > 65_536 || !(-131_072..=16_383).contains(&scale) {
        return None;
    }
    if let Some(decimal) = short_decimal(bytes, scale) {
        return Some(decimal.into());
    }
    let units = num_bigint::BigInt::from_signed_bytes_be(bytes);
    let sign = if units.sign() == num_bigint::Sign::Minus { "-" } else { "" };
    let places = scale.unsigned_abs() as usize;
    if scale <= 0 {
        return Some(format!("{units}{}", "0".repeat(places)).into());
    }
    let digits = format!("{:0>width$}", units.magnitude().to_string(), width = places + 1);
    let (whole, fraction) = digits.split_at(digits.len() - places);
    Some(format!("{sign}{whole}.{fraction}").into())
}

/// Decodes a decimal without big integers, if it fits in 38 digits.
fn short_decimal(bytes: &[u8], scale: i64) -> Option<Decimal> {
    // Starting from all ones extends the sign of a negative number.
    let is_negative = *bytes.first()? >= 0x80;
    let mut units: i128 = if is_negative { -1 } else { 0 };
    for byte in bytes {
        units = units.checked_mul(256)? | i128::from(*byte);
    }
    // A negative scale stands for zeros before the point.
    let zeros = scale.min(0).unsigned_abs().try_into().ok()?;
    let units = units.checked_mul(10i128.checked_pow(zeros)?)?;
    Decimal::new(units, scale.max(0).try_into().ok()?)
}

/// A refusal without the number of its change, which means nothing to the user of a source.
pub(crate) fn cause(refusal: &tallyflow::Error) -> String {
    let message = refusal.to_string();
    match message.strip_prefix("change ").and_then(|rest| rest.split_once(": ")) {
        Some((_number, cause)) => cause.into(),
        None => message,
    }
}
