//! Comparisons in expressions. Unlike a sort, they refuse to order values of different kinds.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use crate::value::fault::{Cause, Fault};
use crate::value::{Datum, Timestamp};

/// A comparison operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    /// The one that is false where this is true, and true where this is false.
    pub fn negated(self) -> Comparison {
        use Comparison::*;
        [NotEqual, Equal, GreaterOrEqual, Greater, LessOrEqual, Less][self as usize]
    }

    /// Whether it holds; unknown if either side is null.
    #[inline(always)]
    pub(super) fn test(self, left: Datum<'_>, right: Datum<'_>) -> Result<Option<bool>, Fault> {
        let ordering = match (left, right) {
            (Datum::Null, _) | (_, Datum::Null) => return Ok(None),
            _ if left.rank() == right.rank() => left.cmp(&right),
            // Values that have no order are unequal.
            _ if matches!(self, Comparison::Equal | Comparison::NotEqual) => {
                try_order(left, right).unwrap_or(Ordering::Less)
            }
            _ => order(left, right)?,
        };
        Ok(Some(match self {
            Comparison::Equal => ordering.is_eq(),
            Comparison::NotEqual => ordering.is_ne(),
            Comparison::Less => ordering.is_lt(),
            Comparison::LessOrEqual => ordering.is_le(),
            Comparison::Greater => ordering.is_gt(),
            Comparison::GreaterOrEqual => ordering.is_ge(),
        }))
    }
}

/// Whether two values are equal. Null equals null.
#[inline]
pub(super) fn equal(left: Datum<'_>, right: Datum<'_>) -> bool {
    try_order(left, right) == Some(Ordering::Equal)
}

#[inline]
pub(super) fn order(left: Datum<'_>, right: Datum<'_>) -> Result<Ordering, Fault> {
    try_order(left, right).ok_or_else(|| {
        Fault::new(Cause::WrongType, format!("cannot compare {} with {}", left.describe(), right.describe()))
    })
}

/// The order of two values, if they are of one kind. Text beside a time is read as a time.
#[inline]
fn try_order(left: Datum<'_>, right: Datum<'_>) -> Option<Ordering> {
    match (left, right) {
        _ if left.rank() == right.rank() => Some(left.cmp(&right)),
        (Datum::Text(text), time) => Some(time.as_instant()?.cmp(&Timestamp::parse(text)?).reverse()),
        (time, Datum::Text(text)) => Some(time.as_instant()?.cmp(&Timestamp::parse(text)?)),
        // A list and an object differ in rank, but both are JSON.
        _ => (left.type_of() == right.type_of()).then(|| left.cmp(&right)),
    }
}
