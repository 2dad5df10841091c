//! Reads rows and values as serde types.

use serde::de::value::{Error as DeError, MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, Error as _, IntoDeserializer, MapAccess, Visitor,
};
use serde::forward_to_deserialize_any;
use tallyflow_operators::value::{Datum, convert, json};

use crate::{Code, Error, Result, Row, Type};

pub(crate) fn row<'a, T: Deserialize<'a>>(row: &'a Row) -> Result<T> {
    T::deserialize(Columns { cells: row.cells(), current: ("", Datum::Null) }).map_err(refusal::<T>)
}

pub(crate) fn datum<'a, T: Deserialize<'a>>(datum: Datum<'a>) -> Result<T> {
    T::deserialize(Cell(datum)).map_err(refusal::<T>)
}

fn refusal<T>(error: DeError) -> Error {
    Error::new(Code::WrongType, format!("cannot read a `{}`: {error}", std::any::type_name::<T>()))
}

/// A row, as a map or as a tuple.
struct Columns<'a, I> {
    cells: I,
    current: (&'a str, Datum<'a>),
}

impl<'de, I: Iterator<Item = (&'de str, Datum<'de>)>> MapAccess<'de> for Columns<'de, I> {
    type Error = DeError;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, DeError> {
        let Some(cell) = self.cells.next() else { return Ok(None) };
        self.current = cell;
        seed.deserialize(Cell(Datum::Text(cell.0))).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, DeError> {
        let (name, datum) = self.current;
        seed.deserialize(Cell(datum)).map_err(|error| DeError::custom(format!("column `{name}`: {error}")))
    }
}

impl<'de, I: Iterator<Item = (&'de str, Datum<'de>)>> Deserializer<'de> for Columns<'de, I> {
    type Error = DeError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        visitor.visit_map(self)
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        SeqDeserializer::new(self.cells.map(|(_, datum)| Cell(datum))).deserialize_any(visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, DeError> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, DeError> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, DeError> {
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct map struct enum identifier ignored_any
    }
}

/// One value. A number converts to any Rust type that holds it exactly, and to the nearest float.
#[derive(Clone, Copy)]
struct Cell<'a>(Datum<'a>);

impl<'de> IntoDeserializer<'de, DeError> for Cell<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Cell<'de> {
    #[inline]
    fn integer<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        if let Datum::Int(int) = self.0 {
            return visitor.visit_i64(int);
        }
        let whole = self.0.is_number().then(|| convert::losslessly(self.0, Type::Decimal(0))).flatten();
        let Some(whole) = whole.and_then(Datum::as_decimal).map(|whole| whole.units()) else {
            return self.deserialize_any(visitor);
        };
        match (i64::try_from(whole), u64::try_from(whole)) {
            (Ok(int), _) => visitor.visit_i64(int),
            (_, Ok(int)) => visitor.visit_u64(int),
            _ => visitor.visit_i128(whole),
        }
    }

    #[inline]
    fn float<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        match self.0.as_float() {
            Some(float) => visitor.visit_f64(float),
            None => self.deserialize_any(visitor),
        }
    }

    fn text<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        match self.0 {
            Datum::Decimal(decimal) => visitor.visit_string(decimal.to_string()),
            _ => self.deserialize_any(visitor),
        }
    }
}

macro_rules! forward {
    ($target:ident: $($method:ident)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
            self.$target(visitor)
        }
    )*};
}

fn entries<'de>(
    object: tallyflow_operators::value::Packed<'de>,
) -> impl Iterator<Item = (Cell<'de>, Cell<'de>)> {
    object.entries().map(|(name, value)| (Cell(Datum::Text(name)), Cell(value)))
}

impl<'de> Deserializer<'de> for Cell<'de> {
    type Error = DeError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        match self.0 {
            Datum::Null => visitor.visit_unit(),
            Datum::Bool(truth) => visitor.visit_bool(truth),
            Datum::Int(int) => visitor.visit_i64(int),
            Datum::Float(float) => visitor.visit_f64(float),
            // serde has no decimal. A float will do if it prints the same number; otherwise only text is exact.
            Datum::Decimal(_) => match convert::losslessly(self.0, Type::Float) {
                Some(Datum::Float(float)) => visitor.visit_f64(float),
                _ => self.text(visitor),
            },
            Datum::Text(text) => visitor.visit_borrowed_str(text),
            Datum::Date(_) | Datum::Timestamp(_) => visitor.visit_string(self.0.to_string()),
            Datum::List(items) => SeqDeserializer::new(items.map(Cell)).deserialize_any(visitor),
            Datum::Object(object) => MapDeserializer::new(entries(object)).deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &str,
        visitor: V,
    ) -> Result<V::Value, DeError> {
        match self.0 {
            _ if name != json::DECIMAL => visitor.visit_newtype_struct(self),
            Datum::Decimal(decimal) => visitor.visit_bytes(&json::decimal_bytes(decimal)),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, DeError> {
        match self.0 {
            Datum::Text(variant) => visitor.visit_enum(variant.into_deserializer()),
            Datum::Object(object) => {
                visitor.visit_enum(MapAccessDeserializer::new(MapDeserializer::new(entries(object))))
            }
            _ => self.deserialize_any(visitor),
        }
    }

    forward!(integer: deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128);
    forward!(integer: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128);
    forward!(float: deserialize_f32 deserialize_f64);
    forward!(text: deserialize_str deserialize_string);

    forward_to_deserialize_any! {
        bool char bytes byte_buf unit unit_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}
