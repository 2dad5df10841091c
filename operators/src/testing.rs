//! Shorthand for this crate's tests.

use crate::value::{Datum, Decimal, Row, RowBuf, json};

pub fn decimal(text: &str) -> Datum<'static> {
    Datum::Decimal(Decimal::parse(text).unwrap())
}

/// A row of the one value that `text` spells.
pub fn json(text: &str) -> Row {
    let mut row = RowBuf::default();
    json::pack(text, &mut row).unwrap();
    row.finish()
}
