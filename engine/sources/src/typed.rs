//! What the sources whose values have types of their own have in common.

#![allow(dead_code, reason = "each feature uses only some of these")]

use serde::{Serialize, Serializer};
use tallyflow::{Decimal, Value};

/// Names and their values, as a row.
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

/// Bytes as text, the way PostgreSQL writes them.
pub(crate) fn binary(bytes: &[u8]) -> Value {
    format!("\\x{}", hex(bytes)).into()
}

/// A time of day as text, likewise.
pub(crate) fn clock(micros: i64) -> Value {
    let (seconds, fraction) = (micros / 1_000_000, format!(".{:06}", micros % 1_000_000));
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    format!("{:02}:{:02}:{:02}{fraction}", seconds / 3_600, seconds / 60 % 60, seconds % 60).into()
}

/// The float that prints as a 32-bit one does, so that `0.1` stays `0.1`.
pub(crate) fn single(float: f32) -> Value {
    Value::Float(float.to_string().parse().unwrap_or(float.into()))
}

/// A decimal whose units are in two's complement, with the highest byte first.
pub(crate) fn decimal(bytes: &[u8], scale: i64) -> Option<Value> {
    let sign = i128::from(*bytes.first()? as i8 >> 7);
    let units =
        bytes.iter().try_fold(sign, |units, byte| Some(units.checked_mul(256)? | i128::from(*byte)))?;
    let units = units.checked_mul(10i128.checked_pow(scale.min(0).unsigned_abs().try_into().ok()?)?)?;
    Decimal::new(units, scale.max(0).try_into().ok()?).map(Value::Decimal)
}

/// A refusal without the number of its change, which means nothing to the user of a source.
pub(crate) fn cause(refusal: &tallyflow::Error) -> String {
    let message = refusal.to_string();
    message
        .strip_prefix("change ")
        .and_then(|rest| rest.split_once(": "))
        .map_or(&*message, |(_, cause)| cause)
        .into()
}
