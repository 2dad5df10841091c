//! Makes a [`Packer`] a serializer, so that any serde value can be a row.

use std::borrow::Cow;

use serde::ser::{self, Serialize, Serializer};
use tallyflow_operators::value::json;
use tallyflow_operators::value::{Datum, convert};

use super::packer::{ColumnNames, Packer, Packing, StringMeaning, Unfit, unfit};
use crate::data::{Decimal, Type};

/// The structs by which `serde_json` passes JSON text through a serializer.
const JSON_TEXT: [&str; 2] = ["$serde_json::private::RawValue", "$serde_json::private::Number"];

/// A list, an object or the row itself, being filled.
pub(super) struct Compound<'p, 'a> {
    packer: &'p mut Packer<'a>,
    start: usize,
    form: CompoundForm,
    /// Where the object `{variant: …}` around it starts, if it is an enum's data.
    variant: Option<usize>,
    /// Whether a map has given a key, and has yet to give its value.
    has_key: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum CompoundForm {
    List,
    Object,
    JsonText,
}

impl<'p, 'a> Compound<'p, 'a> {
    #[inline]
    fn open(packer: &'p mut Packer<'a>, form: CompoundForm) -> Packing<Self> {
        if form != CompoundForm::JsonText {
            if packer.depth == 0 && form == CompoundForm::Object {
                packer.names = ColumnNames::AsGuessed(0);
            }
            packer.depth += 1;
            packer.deepest = packer.deepest.max(packer.depth);
        }
        if packer.depth > json::DEEPEST + 1 {
            return Err(unfit(json::too_deep()));
        }
        Ok(Compound { start: packer.len(), packer, form, variant: None, has_key: false })
    }

    fn open_variant(packer: &'p mut Packer<'a>, variant: &'static str, form: CompoundForm) -> Packing<Self> {
        let mut outer = Compound::open(packer, CompoundForm::Object)?;
        outer.name(variant)?;
        let variant = Some(outer.start);
        Ok(Compound { variant, ..Compound::open(outer.packer, form)? })
    }

    #[inline(always)]
    fn name(&mut self, name: &'static str) -> Packing {
        match self.form {
            CompoundForm::JsonText => {
                self.packer.reading.get_or_insert(StringMeaning::JsonText);
            }
            _ if self.packer.depth == 1 => self.packer.column(name, || name.into()),
            _ => self.packer.push(Datum::Text(name))?,
        }
        Ok(())
    }

    /// Refuses a map whose keys and values do not come in turn.
    fn take_turn(&mut self, is_key: bool) -> Packing {
        if self.has_key == is_key {
            return Err(unfit("a map must give one value after each key".into()));
        }
        self.has_key = is_key;
        Ok(())
    }

    #[inline]
    fn close(self) -> Packing {
        let Compound { packer, start, form, variant, .. } = self;
        if form != CompoundForm::JsonText {
            packer.depth -= 1;
        }
        // The row itself is not wrapped: its values stay as cells.
        if packer.depth > 0 {
            packer.admit(0)?;
            match form {
                CompoundForm::List => packer.draft.cells.wrap_list(start),
                CompoundForm::Object => {
                    packer.draft.cells.wrap_object(start).map_err(|name| unfit(json::repeated_name(&name)))?
                }
                CompoundForm::JsonText => {}
            }
        }
        match variant {
            Some(start) => {
                Compound { packer, start, form: CompoundForm::Object, variant: None, has_key: false }.close()
            }
            None => Ok(()),
        }
    }
}

macro_rules! scalars {
    ($($method:ident($ty:ty) => $variant:ident,)*) => {$(
        #[inline]
        fn $method(self, value: $ty) -> Packing {
            self.push(Datum::$variant(value.into()))
        }
    )*};
}

impl<'p, 'a> Serializer for &'p mut Packer<'a> {
    type Ok = ();
    type Error = Unfit;
    type SerializeSeq = Compound<'p, 'a>;
    type SerializeTuple = Compound<'p, 'a>;
    type SerializeTupleStruct = Compound<'p, 'a>;
    type SerializeTupleVariant = Compound<'p, 'a>;
    type SerializeMap = Compound<'p, 'a>;
    type SerializeStruct = Compound<'p, 'a>;
    type SerializeStructVariant = Compound<'p, 'a>;

    scalars! {
        serialize_bool(bool) => Bool,
        serialize_i8(i8) => Int,
        serialize_i16(i16) => Int,
        serialize_i32(i32) => Int,
        serialize_i64(i64) => Int,
        serialize_u8(u8) => Int,
        serialize_u16(u16) => Int,
        serialize_u32(u32) => Int,
        serialize_f64(f64) => Float,
    }

    #[inline]
    fn serialize_u64(self, int: u64) -> Packing {
        match int.try_into() {
            Ok(int) => self.push(Datum::Int(int)),
            Err(_) => self.wide_integer(int),
        }
    }

    fn serialize_i128(self, int: i128) -> Packing {
        self.wide_integer(int)
    }

    fn serialize_u128(self, int: u128) -> Packing {
        self.wide_integer(int)
    }

    /// By its digits, so that `0.1f32` is 0.1.
    fn serialize_f32(self, float: f32) -> Packing {
        self.serialize_f64(float.to_string().parse().unwrap_or(float.into()))
    }

    fn serialize_char(self, character: char) -> Packing {
        self.serialize_str(character.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, text: &str) -> Packing {
        self.admit(text.len())?;
        let datum = match self.reading.take() {
            None => Some(Datum::Text(text)),
            Some(StringMeaning::JsonText) => return self.json_text(text),
            Some(StringMeaning::Decimal) => Decimal::parse(text).map(Datum::Decimal),
            Some(StringMeaning::Typed(ty)) => convert::parse(text, ty),
        };
        let datum = datum.ok_or_else(|| unfit(format!("`{text}` does not spell a value of its type")))?;
        self.push(datum)
    }

    #[inline]
    fn serialize_bytes(self, bytes: &[u8]) -> Packing {
        match self.reading.take().and_then(|_| json::decimal_of(bytes)) {
            Some(decimal) => self.push(Datum::Decimal(decimal)),
            None => self.collect_seq(bytes),
        }
    }

    /// A decimal can spare its digits. Any other type must give the form that people know.
    #[inline]
    fn is_human_readable(&self) -> bool {
        !matches!(self.reading, Some(StringMeaning::Decimal))
    }

    fn serialize_none(self) -> Packing {
        self.push(Datum::Null)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Packing {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Packing {
        self.push(Datum::Null)
    }

    fn serialize_unit_struct(self, _: &'static str) -> Packing {
        self.push(Datum::Null)
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Packing {
        self.push(Datum::Text(variant))
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &'static str, value: &T) -> Packing {
        self.reading = match name {
            json::DECIMAL => Some(StringMeaning::Decimal),
            json::FLOAT => Some(StringMeaning::Typed(Type::Float)),
            json::DATE => Some(StringMeaning::Typed(Type::Date)),
            json::TIMESTAMP => Some(StringMeaning::Typed(Type::Timestamp)),
            json::INTERVAL => Some(StringMeaning::Typed(Type::Interval)),
            _ => None,
        };
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Packing {
        let mut object = Compound::open(self, CompoundForm::Object)?;
        ser::SerializeStruct::serialize_field(&mut object, variant, value)?;
        object.close()
    }

    fn serialize_seq(self, _: Option<usize>) -> Packing<Compound<'p, 'a>> {
        Compound::open(self, CompoundForm::List)
    }

    fn serialize_tuple(self, _: usize) -> Packing<Compound<'p, 'a>> {
        Compound::open(self, CompoundForm::List)
    }

    fn serialize_tuple_struct(self, _: &'static str, _: usize) -> Packing<Compound<'p, 'a>> {
        Compound::open(self, CompoundForm::List)
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Packing<Compound<'p, 'a>> {
        Compound::open_variant(self, variant, CompoundForm::List)
    }

    fn serialize_map(self, _: Option<usize>) -> Packing<Compound<'p, 'a>> {
        Compound::open(self, CompoundForm::Object)
    }

    #[inline]
    fn serialize_struct(self, name: &'static str, _: usize) -> Packing<Compound<'p, 'a>> {
        Compound::open(
            self,
            if JSON_TEXT.contains(&name) { CompoundForm::JsonText } else { CompoundForm::Object },
        )
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Packing<Compound<'p, 'a>> {
        Compound::open_variant(self, variant, CompoundForm::Object)
    }
}

macro_rules! compounds {
    ($($trait:ident::$method:ident($($name:ident)?),)*) => {$(
        impl ser::$trait for Compound<'_, '_> {
            type Ok = ();
            type Error = Unfit;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? value: &T) -> Packing {
                $(self.name($name)?;)?
                value.serialize(&mut *self.packer)
            }

            #[inline]
            fn end(self) -> Packing {
                self.close()
            }
        }
    )*};
}

compounds! {
    SerializeSeq::serialize_element(),
    SerializeTuple::serialize_element(),
    SerializeTupleStruct::serialize_field(),
    SerializeTupleVariant::serialize_field(),
    SerializeStruct::serialize_field(name),
    SerializeStructVariant::serialize_field(name),
}

impl ser::SerializeMap for Compound<'_, '_> {
    type Ok = ();
    type Error = Unfit;

    /// Packs the key like any value, and then takes it back as text.
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Packing {
        self.take_turn(true)?;
        let start = self.packer.len();
        key.serialize(&mut *self.packer)?;
        let mut cells = std::mem::take(&mut self.packer.draft.cells);
        let name = match cells.values_in(start..cells.as_bytes().len()).next() {
            Some(Datum::Text(name)) => Cow::Borrowed(name),
            Some(Datum::Null | Datum::List(_) | Datum::Object(_)) | None => {
                return Err(unfit("a map's keys must be text or numbers".into()));
            }
            Some(other) => Cow::Owned(other.to_string()),
        };
        if self.packer.depth == 1 {
            self.packer.column(&name, || name.to_string().into());
            cells.truncate(start);
        } else if let Cow::Owned(name) = name {
            cells.truncate(start);
            cells.push(Datum::Text(&name));
        }
        self.packer.draft.cells = cells;
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Packing {
        self.take_turn(false)?;
        value.serialize(&mut *self.packer)
    }

    fn end(mut self) -> Packing {
        // It may end wherever a key could come.
        self.take_turn(true)?;
        self.close()
    }
}
