//! The value that a column makes of a cell.
//!
//! A declared type converts a value or refuses it. An inferred type converts it likewise, and widens where a
//! declared one would refuse.

use tallyflow_operators::expr::Kind;
use tallyflow_operators::value::digits::{Digits, Rounding};
use tallyflow_operators::value::{Datum, Timestamp, convert, json};

use crate::data::transaction::Cell;
use crate::data::{Code, Decimal, Error, Inferred, Result, Spread, Type};
use crate::front::document::ColumnType;
use crate::logical::spelt;
use crate::runtime::dataset::DatasetColumn;

/// A number with more places than this is a measurement, and is not worth giving a whole column that scale.
const MOST_PLACES: i32 = 6;

/// A value, and what its column's inferred type must become for that to hold it.
pub(super) type Fitted<'a> = (Datum<'a>, Option<Inferred>);

/// The value of a cell that has its column's type, or is a whole count of its column's unit of time.
#[inline(always)]
pub(super) fn usual<'a>(cell: Cell<'a>, field: &DatasetColumn) -> Option<Datum<'a>> {
    match (cell, field.declared.epoch_places) {
        (Cell::Typed(datum), _) if datum.type_of() == field.usual_type() => Some(datum),
        (Cell::Typed(Datum::Int(count)), Some(places @ ..=6)) if field.declared.ty == Type::Timestamp => {
            let micros = count.checked_mul(10i64.pow((6 - places).into()))?;
            Timestamp::from_micros(micros).map(Datum::Timestamp)
        }
        _ => None,
    }
}

#[inline]
pub(super) fn fit<'a>(cell: Cell<'a>, field: &DatasetColumn) -> Result<Fitted<'a>> {
    match (cell, field.inferred) {
        (Cell::Typed(datum), _) if datum.type_of() == field.usual_type() => Ok((datum, None)),
        _ if field.declared.has_type() => Ok((declared(cell, field.declared)?, None)),
        (_, Some(column)) => inferred(cell, column),
        (_, None) => Ok((as_given(cell)?, None)),
    }
}

/// As [`fit`], for a cell of the load that gave the column its type. One that is not of that type is meant to
/// stay as it is.
pub(super) fn keep<'a>(cell: Cell<'a>, field: &DatasetColumn) -> Result<Fitted<'a>> {
    match (cell, field.inferred) {
        (Cell::Typed(datum), Some(column)) if !datum.is_null() && datum.type_of() != column.ty => {
            Ok((datum, Some(spread_to(datum, column))))
        }
        _ => fit(cell, field),
    }
}

#[inline]
fn as_given(cell: Cell<'_>) -> Result<Datum<'_>> {
    match cell {
        Cell::Typed(datum) => Ok(datum),
        Cell::Spelt(number) => {
            json::number_by_spelling(number).map_err(|message| Error::new(Code::Overflow, message))
        }
    }
}

#[inline]
fn convert(cell: Cell<'_>, to: Type) -> Option<Datum<'_>> {
    match cell {
        Cell::Typed(datum) => convert::losslessly(datum, to),
        Cell::Spelt(number) => convert::parse(number, to),
    }
}

fn digits(cell: Cell<'_>) -> Option<Digits> {
    match cell {
        Cell::Spelt(number) | Cell::Typed(Datum::Text(number)) => Digits::parse(number),
        Cell::Typed(datum) => datum.as_digits(),
    }
}

/// A stored value as one of a type that its column is declared with later.
pub(crate) fn as_declared(value: Datum<'_>, column: ColumnType) -> Result<Datum<'_>> {
    declared(Cell::Typed(value), column)
}

/// The cell as a value of a declared type, unless that would lose something.
pub(super) fn declared(cell: Cell<'_>, column: ColumnType) -> Result<Datum<'_>> {
    let from_epoch = || convert::from_epoch(digits(cell)?, column.epoch_places?);
    let converted =
        if column.is_numeric { as_numeric(cell) } else { convert(cell, column.ty).or_else(from_epoch) };
    let is_no_list = |value: &Datum<'_>| column.elements.is_some() && matches!(value, Datum::Object(_));
    converted.filter(|value| !is_no_list(value)).ok_or_else(|| {
        let wanted = column.elements.map_or_else(|| spelt(column.kind()), |ty| format!("list({ty})"));
        let value = match cell {
            Cell::Typed(datum) => datum.describe(),
            Cell::Spelt(number) => format!("the number {number:.60}"),
        };
        Error::new(Code::WrongType, format!("{value} does not fit the type {wanted}"))
    })
}

/// A number as a decimal with the places that it has.
fn as_numeric(cell: Cell<'_>) -> Option<Datum<'_>> {
    match cell {
        Cell::Typed(Datum::Null) => Some(Datum::Null),
        Cell::Typed(number @ (Datum::Int(_) | Datum::Decimal(_))) => number.as_decimal().map(Datum::Decimal),
        Cell::Spelt(text) | Cell::Typed(Datum::Text(text)) if let Some(number) = Decimal::parse(text) => {
            Some(Datum::Decimal(number))
        }
        _ => convert(cell, Type::parse(&format!("decimal({})", -digits(cell)?.exponent.min(0)))?),
    }
}

/// The cell as a value of an inferred type if it can be, or else of a wider one, or else as it was given.
///
/// In a column of ints, `"7"` becomes 7, `1.50` makes the type `decimal(2)`, and `"007"` stays text.
fn inferred(cell: Cell<'_>, column: Inferred) -> Result<Fitted<'_>> {
    let stays_text = matches!(cell, Cell::Typed(Datum::Text(text)) if would_lose_digits(text, column.ty));
    if column.ty == Type::Any || stays_text {
        let datum = as_given(cell)?;
        return Ok((datum, Some(spread_to(datum, column))));
    }
    if column.spread == Spread::Numbers
        && let Some(number) = number_as_given(cell)
    {
        return Ok((number, None));
    }
    if let Some(datum) = convert(cell, column.ty) {
        return Ok((datum, None));
    }
    if let Some(ty) = wider(cell, column.ty)
        && let Some(datum) = convert(cell, ty)
    {
        return Ok((datum, Some(Inferred { ty, ..column })));
    }
    // Among numbers, text that spells one is still a number.
    let datum = match cell {
        Cell::Typed(text @ Datum::Text(spelling)) => convert::in_family(spelling, column.ty).unwrap_or(text),
        _ => as_given(cell)?,
    };
    Ok((datum, Some(spread_to(datum, column))))
}

/// Whether text would lose something as a number of an inferred type: a code's leading zeros, or digits past the 38th.
fn would_lose_digits(text: &str, ty: Type) -> bool {
    let is_exact = matches!(ty, Type::Int | Type::Decimal(_));
    let has_too_many =
        || Digits::parse(text).is_some() && !text.contains(['e', 'E']) && Decimal::parse(text).is_none();
    convert::is_code(text) || (is_exact && has_too_many())
}

/// A number with its own type and scale.
fn number_as_given(cell: Cell<'_>) -> Option<Datum<'_>> {
    match cell {
        Cell::Spelt(number) | Cell::Typed(Datum::Text(number)) => Decimal::parse(number).map(Datum::Decimal),
        Cell::Typed(value) => value.is_number().then_some(value),
    }
}

/// A column's inferred type, once it also holds a value that is not of that type.
fn spread_to(value: Datum<'_>, column: Inferred) -> Inferred {
    let has_only_numbers =
        column.spread < Spread::Mixed && Kind::Of(column.ty).is_number() && value.is_number();
    Inferred { spread: if has_only_numbers { Spread::Numbers } else { Spread::Mixed }, ..column }
}

/// The least type that holds a cell and all the values of `ty`, if there is one.
fn wider(cell: Cell<'_>, ty: Type) -> Option<Type> {
    let scale = match ty {
        Type::Date => return Some(Type::Timestamp),
        Type::Int => 0,
        Type::Decimal(scale) => scale,
        _ => return None,
    };
    let places = match cell {
        Cell::Typed(Datum::Decimal(decimal)) => decimal.scale(),
        _ => {
            let number = digits(cell)?;
            // A number with more places than that widens nothing.
            number.shifted(MOST_PLACES, Rounding::Exact)?;
            // `1.50` is to keep both its places.
            let written = match cell {
                Cell::Spelt(text) | Cell::Typed(Datum::Text(text)) => {
                    text.split_once('.').map_or(0, |(_, fraction)| fraction.len())
                }
                Cell::Typed(_) => 0,
            };
            let written = written.min(MOST_PLACES as usize) as i32;
            let needed = -number.exponent;
            needed.max(written) as u8
        }
    };
    Some(Type::Decimal(scale.max(places)))
}

/// The microseconds of a value in a dataset's time column, unless it is null.
#[inline]
pub(crate) fn time_of(value: Datum<'_>) -> Result<Option<i64>> {
    match value.as_time() {
        None if !value.is_null() => {
            Err(Error::new(Code::WrongType, format!("{} is not a time", value.describe())))
        }
        time => Ok(time.map(Timestamp::micros)),
    }
}
