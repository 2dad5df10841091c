//! Packs any serde value as one change of a transaction.

use std::borrow::Cow;
use std::fmt;

use serde::ser::{self, Serialize, Serializer};
use tallyflow_operators::value::json::{self, Reader};
use tallyflow_operators::value::{Datum, convert};

use super::draft::{Draft, Header, Op};
use super::memory::SHORT_JSON;
use crate::data::limits::LARGEST_ROW;
use crate::data::{Code, Decimal, Error, Result, Type};

/// The structs by which `serde_json` passes JSON text through a serializer.
const JSON_TEXT: [&str; 2] = ["$serde_json::private::RawValue", "$serde_json::private::Number"];

/// How many of the latest headers a change may share.
const RECENT: usize = 8;

impl Draft {
    pub(super) fn push(&mut self, op: Op, dataset: &str, row: &impl Serialize) {
        if self.error.is_some() {
            return;
        }
        if let Err(error) = self.try_push(op, dataset, |packer| row.serialize(packer)) {
            self.refuse_change(error);
        }
    }

    /// Adds the row that a reader has come to. Only a mistake in its syntax is returned, and any other waits for the commit.
    pub(super) fn push_json(&mut self, op: Op, dataset: &str, reader: &mut Reader<'_>) -> Result<(), String> {
        let rest = reader.rest();
        let (short, _) = rest.split_at(rest.floor_char_boundary(SHORT_JSON));
        let mut attempt = Reader::new(short);
        let (cells, spelt) = (self.cells.as_bytes().len(), self.spelt.len());
        if self.error.is_none() && self.try_push(op, dataset, |packer| packer.json(&mut attempt)).is_ok() {
            *reader = Reader::new(&rest[short.len() - attempt.rest().len()..]);
            return Ok(());
        }
        // It is wrong, or else long, and then its memory must be reserved before it is packed.
        self.cells.truncate(cells);
        self.spelt.truncate(spelt);
        self.push(op, dataset, &reader.raw_value()?);
        Ok(())
    }

    #[inline]
    fn try_push(
        &mut self,
        op: Op,
        dataset: &str,
        fill: impl FnOnce(&mut Packer<'_>) -> Packing,
    ) -> Result<()> {
        self.make_room_for_change()?;
        let (header, depth) = pack(self, op, dataset, fill)?;
        self.end_change(header, depth)
    }
}

/// Has `fill` append a row's values to the draft's cells, and returns its header and how deeply it nests.
#[inline]
fn pack(
    draft: &mut Draft,
    op: Op,
    dataset: &str,
    fill: impl FnOnce(&mut Packer<'_>) -> Packing,
) -> Result<(usize, usize)> {
    let alike = |header: &Header| header.op == op && header.dataset == dataset;
    let previous = draft.changes.last().map(|change| change.header);
    let recent = (0..draft.headers.len()).rev().take(RECENT);
    // A change mostly has the columns of a recent one. While its names match that guess, none is copied.
    let guess = previous.into_iter().chain(recent.clone()).find(|at| alike(&draft.headers[*at]));
    let start = draft.cells.as_bytes().len();
    let mut packer =
        Packer { draft, guess, names: ColumnNames::None, start, depth: 0, deepest: 0, reading: None };
    fill(&mut packer).map_err(|Unfit(error)| error)?;

    let depth = packer.deepest.saturating_sub(1);
    let names = std::mem::replace(&mut packer.names, ColumnNames::None);
    let columns = match (names, guess.zip(packer.guessed())) {
        (ColumnNames::None, _) => None,
        (ColumnNames::Own(names), _) => Some(names),
        (ColumnNames::AsGuessed(count), Some((header, names))) if names.len() == count => {
            return Ok((header, depth));
        }
        (ColumnNames::AsGuessed(count), guessed) => {
            Some(guessed.map_or(Vec::new(), |(_, names)| names[..count].to_vec()))
        }
    };
    let known =
        recent.into_iter().find(|at| alike(&draft.headers[*at]) && draft.headers[*at].columns == columns);
    if let Some(header) = known {
        return Ok((header, depth));
    }
    Ok((draft.add_header(Header { op, dataset: dataset.into(), columns }), depth))
}

/// The names of a change's columns so far.
enum ColumnNames {
    /// It is not a struct or a map.
    None,
    /// They are the first so many of the guessed header's, so nothing has been copied.
    AsGuessed(usize),
    Own(Vec<Cow<'static, str>>),
}

/// What the next string really is.
#[derive(Clone, Copy)]
enum StringMeaning {
    JsonText,
    Decimal,
    Typed(Type),
}

/// The serializer that packs one change's values into a draft, and notes the names of its columns.
struct Packer<'a> {
    draft: &'a mut Draft,
    /// The header that the change probably has.
    guess: Option<usize>,
    names: ColumnNames,
    /// Where this change's cells start.
    start: usize,
    /// 0 outside the row, 1 in its cells, and more within lists and objects.
    depth: usize,
    deepest: usize,
    reading: Option<StringMeaning>,
}

/// Why a value cannot be packed, as the error type that serde needs.
#[derive(Debug)]
struct Unfit(Error);

type Packing<T = ()> = Result<T, Unfit>;

impl Packer<'_> {
    #[inline]
    fn guessed(&self) -> Option<&[Cow<'static, str>]> {
        self.draft.headers[self.guess?].columns.as_deref()
    }

    #[inline]
    fn len(&self) -> usize {
        self.draft.cells.as_bytes().len()
    }

    /// Notes the name of the row's next column.
    #[inline(always)]
    fn column(&mut self, name: &str, owned: impl FnOnce() -> Cow<'static, str>) {
        if let ColumnNames::AsGuessed(count) = self.names
            && let Some(guessed) = self.guessed().unwrap_or_default().get(count)
            && (std::ptr::eq(&**guessed, name) || guessed == name)
        {
            self.names = ColumnNames::AsGuessed(count + 1);
        } else {
            self.unguessed_column(owned());
        }
    }

    #[cold]
    fn unguessed_column(&mut self, name: Cow<'static, str>) {
        if let ColumnNames::AsGuessed(count) = self.names {
            self.names = ColumnNames::Own(self.guessed().unwrap_or_default()[..count].to_vec());
        }
        if let ColumnNames::Own(names) = &mut self.names {
            names.push(name);
        }
    }

    #[inline(always)]
    fn push(&mut self, datum: Datum<'_>) -> Packing {
        self.draft.cells.push(datum);
        Ok(())
    }

    /// Refuses a row that could not be packed at all. The engine's own limit is checked at the commit.
    #[inline]
    fn admit(&self, more: usize) -> Packing {
        let fits = self.len() - self.start + more <= LARGEST_ROW;
        if fits {
            Ok(())
        } else {
            Err(Unfit(Error::new(Code::Limit, "the row is past the limit `row_bytes`")))
        }
    }

    fn wide_integer(&mut self, int: impl TryInto<i128> + fmt::Display + Copy) -> Packing {
        let decimal = int.try_into().ok().and_then(|units| Decimal::new(units, 0));
        let decimal = decimal.ok_or_else(|| unfit(format!("the number {int} is too large")))?;
        self.push(decimal.units().try_into().map_or(Datum::Decimal(decimal), Datum::Int))
    }

    /// Packs JSON text. An object that is the whole row gives a column for each of its entries.
    fn json_text(&mut self, text: &str) -> Packing {
        let _scratch = self.draft.reserve_to_pack(text).map_err(Unfit)?;
        self.json(&mut Reader::new(text))
    }

    fn json(&mut self, reader: &mut Reader<'_>) -> Packing {
        if self.depth > 0 || !reader.eat("{") {
            return self.json_value(reader, self.depth.max(1));
        }
        self.names = ColumnNames::AsGuessed(0);
        let mut is_first = true;
        while reader.has_item("}", &mut is_first).map_err(unfit)? {
            let name = reader.name().map_err(unfit)?;
            self.column(&name, || name.to_string().into());
            self.json_value(reader, 1)
                .map_err(|Unfit(error)| Unfit(error.about(format!("column `{name}`"))))?;
        }
        Ok(())
    }

    fn json_value(&mut self, reader: &mut Reader<'_>, depth: usize) -> Packing {
        if depth == 1
            && let Some(number) = reader.number()
        {
            return match number.parse() {
                Ok(int) => self.push(Datum::Int(int)),
                // Whether it is a float or a decimal depends on its column, which is not known yet.
                Err(_) => {
                    self.draft.spelt.push(self.len());
                    self.push(Datum::Text(number))
                }
            };
        }
        let reached = reader.pack_value(&mut self.draft.cells, depth).map_err(unfit)?;
        self.deepest = self.deepest.max(reached);
        Ok(())
    }
}

fn unfit(message: String) -> Unfit {
    let code = if message == json::too_deep() { Code::Limit } else { Code::InvalidChange };
    Unfit(Error::new(code, message))
}

/// A list, an object or the row itself, being filled.
struct Compound<'p, 'a> {
    packer: &'p mut Packer<'a>,
    start: usize,
    form: CompoundForm,
    /// Where the object `{variant: …}` around it starts, if it is an enum's data.
    variant: Option<usize>,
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
        Ok(Compound { start: packer.len(), packer, form, variant: None })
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

    #[inline]
    fn close(self) -> Packing {
        let Compound { packer, start, form, variant } = self;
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
            Some(start) => Compound { packer, start, form: CompoundForm::Object, variant: None }.close(),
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
        value.serialize(&mut *self.packer)
    }

    fn end(self) -> Packing {
        self.close()
    }
}

impl ser::Error for Unfit {
    fn custom<T: fmt::Display>(message: T) -> Self {
        unfit(message.to_string())
    }
}

impl fmt::Display for Unfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Unfit {}
