//! The type of a column of text, inferred from all its cells.

use tallyflow::{Date, Decimal, Timestamp, Type, Value};

/// A number with more places than this was computed, not counted, so it is a float.
const MOST_PLACES: u8 = 6;

/// Whether a cell of a column that is not text says that it has no value.
pub(crate) fn is_missing(cell: &str) -> bool {
    cell.is_empty() || ["NA", "N/A", "NaN", "null"].iter().any(|marker| cell.eq_ignore_ascii_case(marker))
}

/// What a column's cells so far have in common.
#[derive(Clone, Copy, Default)]
pub(crate) struct Inference {
    ty: Option<Type>,
    /// The most digits before the point, which with the scale must fit a decimal.
    whole_digits: usize,
    /// Whether there is a whole number that a float would change.
    has_long_integer: bool,
}

impl Inference {
    pub fn see(&mut self, cell: &str) {
        let cell = cell.trim();
        if self.ty == Some(Type::Text) || is_missing(cell) {
            return;
        }
        let seen = type_of(cell);
        self.whole_digits = self
            .whole_digits
            .max(cell.trim_start_matches('-').bytes().take_while(u8::is_ascii_digit).count());
        self.has_long_integer |= matches!(seen, Type::Int | Type::Decimal(0))
            && self.whole_digits > f64::DIGITS as usize
            && value(cell, Type::Float) != value(cell, seen);
        self.ty = Some(self.ty.map_or(seen, |known| widest(known, seen)));
    }

    /// `None` if no cell had a value.
    pub fn finish(self) -> Option<Type> {
        self.ty.map(|ty| match ty {
            Type::Decimal(scale) if self.whole_digits + usize::from(scale) > 38 => Type::Text,
            Type::Float if self.has_long_integer => Type::Text,
            ty => ty,
        })
    }
}

fn widest(one: Type, other: Type) -> Type {
    use Type::*;
    match (one, other) {
        _ if one == other => one,
        (Decimal(one), Decimal(other)) => Decimal(one.max(other)),
        (Int, wider @ (Decimal(_) | Float)) | (wider @ (Decimal(_) | Float), Int) => wider,
        (Decimal(_), Float) | (Float, Decimal(_)) => Float,
        (Date, Timestamp) | (Timestamp, Date) => Timestamp,
        _ => Text,
    }
}

fn type_of(cell: &str) -> Type {
    let unsigned = cell.strip_prefix('-').unwrap_or(cell);
    // `007` and `+4420` are codes, which would lose something as numbers.
    let is_code = matches!(unsigned.as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..]);
    let is_number = !is_code && unsigned.starts_with(|first: char| first.is_ascii_digit() || first == '.');
    match cell {
        _ if is_number && cell.parse::<i64>().is_ok() => Type::Int,
        _ if is_number && cell.parse().is_ok_and(f64::is_finite) => match unsigned.split_once('.') {
            _ if cell.contains(['e', 'E']) => Type::Float,
            Some((_, places)) if places.len() > MOST_PLACES.into() => Type::Float,
            point => Type::Decimal(point.map_or(0, |(_, places)| places.len() as u8)),
        },
        "Infinity" | "-Infinity" => Type::Float,
        _ if boolean(cell).is_some() => Type::Bool,
        _ if Date::parse(cell).is_some() => Type::Date,
        _ if Timestamp::parse(cell).is_some() => Type::Timestamp,
        _ => Type::Text,
    }
}

pub(crate) fn boolean(cell: &str) -> Option<bool> {
    [false, true].into_iter().find(|truth| cell.eq_ignore_ascii_case(if *truth { "true" } else { "false" }))
}

/// A cell's value as the type that was inferred from it and the rest of its column.
pub(crate) fn value(cell: &str, ty: Type) -> Option<Value> {
    match ty {
        Type::Bool => boolean(cell).map(Value::Bool),
        Type::Int => cell.parse().ok().map(Value::Int),
        Type::Float => cell.parse().ok().map(Value::Float),
        Type::Decimal(scale) => {
            let written = Decimal::parse(cell)?;
            Decimal::new(written.units() * 10i128.pow((scale - written.scale()).into()), scale)
                .map(Value::Decimal)
        }
        Type::Date => Date::parse(cell).map(Value::Date),
        Type::Timestamp => Timestamp::parse(cell).map(Value::Timestamp),
        _ => None,
    }
}
