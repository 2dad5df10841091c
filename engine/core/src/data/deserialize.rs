//! Conversions that can be refused: rows and values to serde types, and JSON text to a value.

use serde::de::value::{Error as DeError, MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, Error as _, IntoDeserializer, MapAccess, SeqAccess, Visitor,
};
use serde::forward_to_deserialize_any;
use tallyflow_operators::value::{Datum, RowBuf, RowReader, convert, json};

use crate::data::{Code, Decimal, Error, Json, Result, Row, Type, Value};

impl Row {
    /// Converts it to a serde type: a struct or a map by the columns' names, or a tuple by their order.
    #[inline]
    pub fn deserialize<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        T::deserialize(RowDeserializer {
            cells: Cells { row: self, values: self.reader(), next: 0 },
            current: ("", CellDeserializer::new(Datum::Null)),
        })
        .map_err(refusal::<T>)
    }
}

impl Json {
    /// Converts it to any serde type.
    pub fn deserialize<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        T::deserialize(CellDeserializer::new(self.datum())).map_err(refusal::<T>)
    }
}

impl Value {
    /// The value that some JSON spells, with its numbers typed as in an undeclared column.
    pub fn from_json(text: &str) -> Result<Value> {
        let mut row = RowBuf::default();
        json::pack(text, &mut row).map_err(|cause| Error::new(Code::Syntax, cause))?;
        Ok(Value::owning(row.finish().get(0)))
    }
}

fn refusal<T>(error: DeError) -> Error {
    Error::new(Code::WrongType, format!("cannot read a `{}`: {error}", std::any::type_name::<T>()))
}

/// A row's cells, each with its name. It also gives them as a tuple's.
struct Cells<'a> {
    row: &'a Row,
    values: RowReader<'a>,
    next: usize,
}

impl<'a> Iterator for Cells<'a> {
    type Item = (&'a str, CellDeserializer<'a>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let (layout, at) = (self.row.layout(), self.next);
        let column = layout.columns.get(at)?;
        self.next += 1;
        let value = self.values.get(layout.slots[at]);
        Some((&column.name, CellDeserializer { value, epoch_places: layout.epoch_places[at] }))
    }
}

impl<'de> SeqAccess<'de> for Cells<'de> {
    type Error = DeError;

    #[inline(always)]
    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, DeError> {
        match self.next() {
            Some((_, cell)) => seed.deserialize(cell).map(Some),
            None => Ok(None),
        }
    }
}

/// A row, as a map, a tuple or an enum.
struct RowDeserializer<'a> {
    cells: Cells<'a>,
    current: (&'a str, CellDeserializer<'a>),
}

impl<'de> MapAccess<'de> for RowDeserializer<'de> {
    type Error = DeError;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, DeError> {
        let Some(cell) = self.cells.next() else { return Ok(None) };
        self.current = cell;
        seed.deserialize(KeyDeserializer(cell.0)).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, DeError> {
        let (name, cell) = self.current;
        seed.deserialize(cell).map_err(|error| DeError::custom(format!("column `{name}`: {error}")))
    }
}

impl<'de> Deserializer<'de> for RowDeserializer<'de> {
    type Error = DeError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        visitor.visit_map(self)
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, DeError> {
        let value = visitor.visit_seq(&mut self.cells)?;
        let (taken, columns) = (self.cells.next, self.cells.row.columns().len());
        if taken < columns {
            let noun = if taken == 1 { "element" } else { "elements" };
            return Err(DeError::invalid_length(columns, &&*format!("{taken} {noun} in sequence")));
        }
        Ok(value)
    }

    #[inline]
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

    /// An enum is written as one column, named after its variant. The columns of the other variants are null.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &[&str],
        visitor: V,
    ) -> Result<V::Value, DeError> {
        let mut filled = self.cells.filter(|(name, cell)| variants.contains(name) && !cell.value.is_null());
        let first = filled.next();
        let second = filled.next();
        let (Some(variant), None) = (first, second) else {
            return Err(DeError::custom(
                "exactly one column that is named after a variant must have a value",
            ));
        };
        visitor.visit_enum(MapAccessDeserializer::new(MapDeserializer::new(std::iter::once(variant))))
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit
        unit_struct map struct identifier ignored_any
    }
}

/// One value. A number converts to any Rust type that holds it exactly, and to the nearest float.
#[derive(Clone, Copy)]
struct CellDeserializer<'a> {
    value: Datum<'a>,
    /// If its column takes a timestamp as a count since 1970, the unit in which it is given back as one.
    epoch_places: Option<u8>,
}

impl<'de> IntoDeserializer<'de, DeError> for CellDeserializer<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> CellDeserializer<'de> {
    fn new(value: Datum<'de>) -> Self {
        CellDeserializer { value, epoch_places: None }
    }

    /// Its value, with a timestamp that has a unit as a count of those.
    fn number(self) -> Datum<'de> {
        let (Datum::Timestamp(instant), Some(places)) = (self.value, self.epoch_places) else {
            return self.value;
        };
        let millionths = i128::from(instant.micros()) * 10i128.pow(places.into());
        Decimal::new(millionths, 6).map_or(self.value, Datum::Decimal)
    }

    #[inline(always)]
    fn integer<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        match self.value {
            Datum::Int(int) => visitor.visit_i64(int),
            _ => self.converted_to_integer(visitor),
        }
    }

    #[cold]
    fn converted_to_integer<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        let number = self.number();
        let whole = if number.is_number() { convert::losslessly(number, Type::Decimal(0)) } else { None };
        let Some(whole) = whole.and_then(Datum::as_decimal).map(|whole| whole.units()) else {
            return self.deserialize_any(visitor);
        };
        match (i64::try_from(whole), u64::try_from(whole)) {
            (Ok(int), _) => visitor.visit_i64(int),
            (_, Ok(int)) => visitor.visit_u64(int),
            _ => visitor.visit_i128(whole),
        }
    }

    #[inline(always)]
    fn float<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        match self.value {
            Datum::Float(float) => visitor.visit_f64(float),
            _ => self.converted_to_float(visitor),
        }
    }

    #[cold]
    fn converted_to_float<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        match self.number().as_float() {
            Some(float) => visitor.visit_f64(float),
            None => self.deserialize_any(visitor),
        }
    }

    fn text<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        match self.value {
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
) -> impl Iterator<Item = (KeyDeserializer<'de>, CellDeserializer<'de>)> {
    object.entries().map(|(name, value)| (KeyDeserializer(name), CellDeserializer::new(value)))
}

impl<'de> Deserializer<'de> for CellDeserializer<'de> {
    type Error = DeError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        match self.value {
            Datum::Null => visitor.visit_unit(),
            Datum::Bool(truth) => visitor.visit_bool(truth),
            Datum::Int(int) => visitor.visit_i64(int),
            Datum::Float(float) => visitor.visit_f64(float),
            // serde has no decimal. A float will do if it prints the same number; otherwise only text is exact.
            Datum::Decimal(_) => match convert::losslessly(self.value, Type::Float) {
                Some(Datum::Float(float)) => visitor.visit_f64(float),
                _ => self.text(visitor),
            },
            Datum::Text(text) => visitor.visit_borrowed_str(text),
            Datum::Date(date) => date.with_text(|text| visitor.visit_str(text)),
            Datum::Timestamp(_) | Datum::Interval(_) => visitor.visit_string(self.value.to_string()),
            Datum::List(items) => {
                SeqDeserializer::new(items.map(CellDeserializer::new)).deserialize_any(visitor)
            }
            Datum::Object(object) => MapDeserializer::new(entries(object)).deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &str,
        visitor: V,
    ) -> Result<V::Value, DeError> {
        match self.value {
            _ if name != json::DECIMAL => visitor.visit_newtype_struct(self),
            Datum::Decimal(decimal) => visitor.visit_bytes(&json::decimal_bytes(decimal)),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, DeError> {
        match self.value {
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

/// The name of a column or of an object's entry. A map's key of any other type was written as this text.
#[derive(Clone, Copy)]
struct KeyDeserializer<'a>(&'a str);

impl<'de> IntoDeserializer<'de, DeError> for KeyDeserializer<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> KeyDeserializer<'de> {
    /// The value of a type that it spells, or else the text.
    fn parsed(self, ty: Type) -> CellDeserializer<'de> {
        CellDeserializer::new(convert::parse(self.0, ty).unwrap_or(Datum::Text(self.0)))
    }

    fn integer<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        self.parsed(Type::Decimal(0)).integer(visitor)
    }

    fn float<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        self.parsed(Type::Float).float(visitor)
    }
}

impl<'de> Deserializer<'de> for KeyDeserializer<'de> {
    type Error = DeError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        visitor.visit_borrowed_str(self.0)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        self.parsed(Type::Bool).deserialize_any(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DeError> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, DeError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, DeError> {
        visitor.visit_enum(self.0.into_deserializer())
    }

    forward!(integer: deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128);
    forward!(integer: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128);
    forward!(float: deserialize_f32 deserialize_f64);

    forward_to_deserialize_any! {
        char str string bytes byte_buf unit unit_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}
