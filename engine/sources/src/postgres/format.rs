//! Turns the text that PostgreSQL prints into values.

use std::iter::Peekable;
use std::str::Chars;

use tallyflow::{Date, Decimal, Timestamp, Type, Value};

pub(super) const BOOL: u32 = 16;
pub(super) const INTS: [u32; 3] = [20, 21, 23];
pub(super) const TEXTS: [u32; 2] = [25, 1043];
const JSONS: [u32; 2] = [114, 3802];
const FLOAT4: u32 = 700;
pub(super) const FLOAT8: u32 = 701;
pub(super) const DATE: u32 = 1082;
pub(super) const TIMESTAMPS: [u32; 2] = [1114, 1184];
pub(super) const NUMERIC: u32 = 1700;

/// A type's OID, and its modifier, such as a `numeric`'s precision and scale.
pub(super) type TypeId = (u32, i32);

/// How a column's text is read.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Format {
    /// [`Type::Any`] stands for a `numeric` of any scale.
    Scalar(Type),
    Array {
        item: Box<Format>,
        delimiter: char,
    },
}

impl Format {
    /// Returns the format of a type that is neither a domain nor an array.
    pub fn scalar(id: TypeId) -> Format {
        Format::Scalar(match id {
            (BOOL, _) => Type::Bool,
            (oid, _) if INTS.contains(&oid) => Type::Int,
            (FLOAT4 | FLOAT8, _) => Type::Float,
            // Once 4 is subtracted, the modifier's high half is the precision and its low half the scale.
            (NUMERIC, modifier @ 4..) if (modifier - 4) & 0xffff <= 38 => Type::Decimal((modifier - 4) as u8),
            (NUMERIC, _) => Type::Any,
            (DATE, _) => Type::Date,
            (oid, _) if TIMESTAMPS.contains(&oid) => Type::Timestamp,
            (oid, _) if JSONS.contains(&oid) => Type::Json,
            _ => Type::Text,
        })
    }

    pub fn ty(&self) -> Type {
        match self {
            Format::Scalar(ty) => *ty,
            Format::Array { .. } => Type::Json,
        }
    }

    /// Reads a cell. What the type cannot hold, such as the date `infinity`, stays text.
    pub fn read(&self, cell: Option<&str>) -> Value {
        let Some(text) = cell else { return Value::Null };
        let value = match self {
            Format::Scalar(ty) => read_scalar(text, *ty),
            Format::Array { item, delimiter } => {
                // Bounds other than from 1 come first, as in `[0:1]={a,b}`.
                let mut characters = text[text.find('{').unwrap_or(0)..].chars().peekable();
                read_array(&mut characters, item, *delimiter)
            }
        };
        value.unwrap_or_else(|| text.into())
    }
}

fn read_scalar(text: &str, ty: Type) -> Option<Value> {
    let is_not_finite = || matches!(text, "NaN" | "Infinity" | "-Infinity");
    match ty {
        Type::Bool => Some((text == "t").into()),
        Type::Int => text.parse::<i64>().ok().map(Value::from),
        Type::Float => text.parse::<f64>().ok().map(Value::from),
        Type::Decimal(_) | Type::Any if is_not_finite() => text.parse::<f64>().ok().map(Value::from),
        Type::Decimal(_) | Type::Any => Decimal::parse(text).map(Value::from),
        Type::Date => Date::parse(text).map(Value::from),
        Type::Timestamp => Timestamp::parse(text).map(Value::from),
        Type::Json => Value::from_json(text).ok(),
        _ => None,
    }
}

/// Reads `{1,NULL,"a \"b\""}`. Each further dimension is another pair of braces.
fn read_array(characters: &mut Peekable<Chars<'_>>, item: &Format, delimiter: char) -> Option<Value> {
    characters.next_if_eq(&'{')?;
    let mut items = Vec::new();
    while characters.next_if_eq(&'}').is_none() {
        let mut text = String::new();
        if characters.peek()? == &'{' {
            items.push(read_array(characters, item, delimiter)?);
        } else if characters.next_if_eq(&'"').is_some() {
            loop {
                match characters.next()? {
                    '"' => break,
                    '\\' => text.push(characters.next()?),
                    character => text.push(character),
                }
            }
            items.push(item.read(Some(&text)));
        } else {
            while let Some(character) = characters.next_if(|next| *next != delimiter && *next != '}') {
                text.push(character);
            }
            items.push(if text == "NULL" { Value::Null } else { item.read(Some(&text)) });
        }
        characters.next_if_eq(&delimiter);
    }
    Some(Value::from_iter(items))
}
