//! Rows, packed as bytes.
//!
//! Each value is a tag and then its little-endian payload. A value has one packing, and a row
//! leaves out its trailing nulls, so identical rows have equal bytes and a row need not be rewritten
//! when its dataset gains a column.
//!
//! A durable engine stores these bytes, so a change to them is a new version of its format.

use std::fmt;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::bytes::Bytes;
use super::{Date, Datum, Decimal, SortKey, Timestamp, Type};

const NULL: u8 = 0;
const FALSE: u8 = 1;
const TRUE: u8 = 2;
const INT8: u8 = 3;
const INT16: u8 = 4;
const INT32: u8 = 5;
const INT64: u8 = 6;
const FLOAT: u8 = 7;
// A decimal is its scale and then its units.
const DECIMAL32: u8 = 8;
const DECIMAL64: u8 = 9;
const DECIMAL128: u8 = 10;
const DATE: u8 = 11;
const TIMESTAMP: u8 = 12;
// These three are a 32-bit length and then that many bytes.
const TEXT: u8 = 13;
const LIST: u8 = 14;
const OBJECT: u8 = 15;
/// This tag and those above it are text, with the length in the low seven bits.
const SHORT_TEXT: u8 = 128;

/// A row's values, unpacked so that expressions can reach them by position.
pub type Datums<'a> = SmallVec<[Datum<'a>; 16]>;

/// An immutable row. Equality and order are those of its bytes, not of the comparator.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Row(Bytes<30>);

impl Row {
    /// Packs the values. Use a [`RowBuf`] to pack many rows.
    pub fn pack<'a>(datums: impl IntoIterator<Item = Datum<'a>>) -> Self {
        RowBuf::default().pack(datums)
    }

    /// A row from the bytes of another's [values](Row::datums). Reading one made of any others may panic.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Row(Bytes::new(bytes))
    }

    /// The values, up to the last that is not null.
    #[inline]
    pub fn datums(&self) -> Packed<'_> {
        Packed(self.0.as_slice())
    }

    /// The value at a position; null past the end.
    #[inline]
    pub fn get(&self, position: usize) -> Datum<'_> {
        self.datums().split_at(position).1.next_or_null()
    }

    /// The time at a position, in microseconds, if there is one.
    #[inline]
    pub fn time(&self, position: usize) -> Option<i64> {
        self.get(position).as_time().map(Timestamp::micros)
    }

    /// Whether any of these columns is null.
    pub fn has_null(&self, columns: &[SortKey]) -> bool {
        columns.iter().any(|key| self.get(key.column).is_null())
    }

    /// Appends the first `width` values to `datums`.
    #[inline]
    pub fn unpack_into<'a>(&'a self, width: usize, datums: &mut Datums<'a>) {
        let mut packed = self.datums();
        for _ in 0..width {
            datums.push(packed.next_or_null());
        }
    }

    /// Appends the first values, with a null in place of each that is not wanted.
    #[inline]
    pub fn unpack_some<'a>(&'a self, wanted: &[bool], datums: &mut Datums<'a>) {
        let mut packed = self.datums();
        for is_wanted in wanted {
            datums.push(if *is_wanted {
                packed.next_or_null()
            } else {
                packed.skip_value();
                Datum::Null
            });
        }
    }

    /// Overwrites `slots` with the first values.
    pub fn unpack_over<'a>(&'a self, slots: &mut [Datum<'a>]) {
        let mut packed = self.datums();
        for slot in slots {
            *slot = packed.next_or_null();
        }
    }

    /// The bytes held outside the value itself.
    pub fn heap_size(&self) -> usize {
        self.0.heap_size()
    }
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.datums().fmt(f)
    }
}

/// A run of packed values, and an iterator over them.
#[derive(Clone, Copy)]
pub struct Packed<'a>(&'a [u8]);

impl<'a> Packed<'a> {
    /// Views bytes that a [`RowBuf`] wrote. Iterating over any others may panic.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Packed(bytes)
    }

    /// The bytes of the values not yet read.
    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// The next value; null past the end.
    // This is inlined into every loop over a row. Were a datum returned through memory, copying it
    // on would stall on the narrow stores that had just built it.
    #[inline(always)]
    pub fn next_or_null(&mut self) -> Datum<'a> {
        match self.0.split_off_first() {
            Some(tag) => self.value(*tag),
            None => Datum::Null,
        }
    }

    /// The first `count` values, and the rest.
    #[inline]
    pub fn split_at(self, count: usize) -> (Packed<'a>, Packed<'a>) {
        let mut rest = self;
        for _ in 0..count {
            rest.skip_value();
        }
        (Packed(&self.0[..self.0.len() - rest.0.len()]), rest)
    }

    /// The values up to the last that is not null, if each is null or has its type, and none of the first `required` is null.
    /// It reads only their tags.
    #[inline]
    pub fn as_row_of(self, types: &[Type], required: usize) -> Option<Packed<'a>> {
        let (mut rest, mut end) = (self, 0);
        for (at, ty) in types.iter().enumerate() {
            let fits = match (rest.0, ty) {
                ([NULL, ..], _) => at >= required,
                (_, Type::Any) | ([FALSE | TRUE, ..], Type::Bool) | ([INT8..=INT64, ..], Type::Int) => true,
                ([FLOAT, ..], Type::Float)
                | ([DATE, ..], Type::Date)
                | ([TIMESTAMP, ..], Type::Timestamp) => true,
                ([TEXT | SHORT_TEXT..=u8::MAX, ..], Type::Text) | ([LIST | OBJECT, ..], Type::Json) => true,
                ([DECIMAL32..=DECIMAL128, scale, ..], Type::Decimal(wanted)) => scale == wanted,
                _ => false,
            };
            let is_null = *rest.0.first().filter(|_| fits)? == NULL;
            rest.skip_value();
            if !is_null {
                end = self.0.len() - rest.0.len();
            }
        }
        Some(Packed(&self.0[..end]))
    }

    #[inline(always)]
    fn skip_value(&mut self) {
        /// The length of the payload of each tag below `TEXT`.
        const LENGTHS: [u8; TEXT as usize] = [0, 0, 0, 1, 2, 4, 8, 8, 5, 9, 17, 4, 8];
        match self.0.split_off_first().copied() {
            Some(tag @ ..TEXT) => self.slice(LENGTHS[usize::from(tag)].into()),
            Some(tag @ SHORT_TEXT..) => self.slice(usize::from(tag - SHORT_TEXT)),
            Some(_) => self.sized(),
            None => &[],
        };
    }

    /// The names and values of an object.
    pub fn entries(mut self) -> impl Iterator<Item = (&'a str, Datum<'a>)> {
        std::iter::from_fn(move || match (self.next()?, self.next()?) {
            (Datum::Text(name), value) => Some((name, value)),
            _ => None,
        })
    }

    #[inline]
    fn fixed<const N: usize>(&mut self) -> [u8; N] {
        let (head, rest) = self.0.split_first_chunk().expect("a packed value is whole");
        self.0 = rest;
        *head
    }

    #[inline]
    fn slice(&mut self, len: usize) -> &'a [u8] {
        self.0.split_off(..len).expect("a packed value is whole")
    }

    fn sized(&mut self) -> &'a [u8] {
        let len = u32::from_le_bytes(self.fixed());
        self.slice(len as usize)
    }

    #[inline]
    fn decimal<const N: usize>(&mut self, units: impl Fn([u8; N]) -> i128) -> Datum<'a> {
        let [scale] = self.fixed();
        Datum::Decimal(Decimal::new(units(self.fixed()), scale).expect("a packed decimal is in range"))
    }

    #[inline(always)]
    fn value(&mut self, tag: u8) -> Datum<'a> {
        let text = |bytes| Datum::Text(str::from_utf8(bytes).expect("packed text is UTF-8"));
        match tag {
            NULL => Datum::Null,
            FALSE => Datum::Bool(false),
            TRUE => Datum::Bool(true),
            INT8 => Datum::Int(i8::from_le_bytes(self.fixed()).into()),
            INT16 => Datum::Int(i16::from_le_bytes(self.fixed()).into()),
            INT32 => Datum::Int(i32::from_le_bytes(self.fixed()).into()),
            INT64 => Datum::Int(i64::from_le_bytes(self.fixed())),
            FLOAT => Datum::Float(f64::from_le_bytes(self.fixed())),
            DECIMAL32 => self.decimal(|bytes| i32::from_le_bytes(bytes).into()),
            DECIMAL64 => self.decimal(|bytes| i64::from_le_bytes(bytes).into()),
            DECIMAL128 => self.decimal(i128::from_le_bytes),
            DATE => Datum::Date(Date(i32::from_le_bytes(self.fixed()))),
            TIMESTAMP => Datum::Timestamp(Timestamp(i64::from_le_bytes(self.fixed()))),
            TEXT => text(self.sized()),
            LIST => Datum::List(Packed(self.sized())),
            OBJECT => Datum::Object(Packed(self.sized())),
            tag => text(self.slice(usize::from(tag - SHORT_TEXT))),
        }
    }
}

impl<'a> Iterator for Packed<'a> {
    type Item = Datum<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Datum<'a>> {
        let tag = *self.0.split_off_first()?;
        Some(self.value(tag))
    }
}

impl fmt::Debug for Packed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(*self).finish()
    }
}

/// A buffer that packs values, reused from row to row.
#[derive(Clone, Debug, Default)]
pub struct RowBuf {
    bytes: Vec<u8>,
    /// Where the last value that is not null ends.
    end: usize,
}

impl RowBuf {
    /// Packs the values as a row.
    #[inline]
    pub fn pack<'a>(&mut self, datums: impl IntoIterator<Item = Datum<'a>>) -> Row {
        for datum in datums {
            self.push(datum);
        }
        self.finish()
    }

    /// Appends the first `width` values of a row.
    #[inline]
    pub fn push_row(&mut self, row: &Row, width: usize) {
        let mut packed = row.datums();
        for _ in 0..width {
            self.push(packed.next_or_null());
        }
    }

    /// A row with the value at one position replaced.
    pub fn replaced(&mut self, row: &Row, position: usize, value: Datum<'_>) -> Row {
        self.push_row(row, position);
        self.push(value);
        let (_, rest) = row.datums().split_at(position + 1);
        self.extend(rest);
        self.finish()
    }

    /// Appends values of which the last is not null, as they are.
    #[inline]
    pub fn extend(&mut self, values: Packed<'_>) {
        if !values.0.is_empty() {
            self.bytes.extend_from_slice(values.0);
            self.end = self.bytes.len();
        }
    }

    /// Takes the values pushed so far as a row.
    #[inline]
    pub fn finish(&mut self) -> Row {
        let row = Row(Bytes::new(&self.bytes[..self.end]));
        self.truncate(0);
        row
    }

    /// Everything pushed so far, trailing nulls included.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Forgets the values pushed since the buffer had this length.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.bytes.truncate(len);
        self.end = self.end.min(len);
    }

    /// Appends a value. Text, lists and objects must be under 4 GiB.
    #[inline(always)]
    pub fn push(&mut self, datum: Datum<'_>) {
        match datum {
            Datum::Null => return self.bytes.push(NULL),
            Datum::Bool(truth) => self.bytes.push(if truth { TRUE } else { FALSE }),
            Datum::Int(int) => self.push_int(int),
            // NaN has many bit patterns, and which one arithmetic gives depends on the processor.
            Datum::Float(float) if float.is_nan() => self.tagged(FLOAT, &f64::NAN.to_le_bytes()),
            Datum::Float(float) => self.tagged(FLOAT, &float.to_le_bytes()),
            Datum::Decimal(decimal) => self.push_decimal(decimal),
            Datum::Date(date) => self.tagged(DATE, &date.0.to_le_bytes()),
            Datum::Timestamp(instant) => self.tagged(TIMESTAMP, &instant.0.to_le_bytes()),
            Datum::Text(text) if text.len() < 128 => {
                self.tagged(SHORT_TEXT + text.len() as u8, text.as_bytes())
            }
            Datum::Text(text) => self.push_sized(TEXT, text.as_bytes()),
            Datum::List(items) => self.push_sized(LIST, items.0),
            Datum::Object(entries) => self.push_sized(OBJECT, entries.0),
        }
        self.end = self.bytes.len();
    }

    /// Turns the values pushed since the buffer had length `start` into one list.
    pub fn wrap_list(&mut self, start: usize) {
        let items = self.bytes.split_off(start);
        self.push(Datum::List(Packed(&items)));
    }

    /// Turns the names and values pushed since the buffer had length `start` into one object.
    /// Fails with a name that was given twice.
    pub fn wrap_object(&mut self, start: usize) -> Result<(), String> {
        let given = self.bytes.split_off(start);
        let mut entries: Vec<_> = Packed(&given).entries().collect();
        entries.sort_by_key(|(name, _)| *name);
        if let Some(pair) = entries.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(pair[0].0.into());
        }
        self.tagged(OBJECT, &length_of(&given));
        for (name, value) in entries {
            self.push(Datum::Text(name));
            self.push(value);
        }
        self.end = self.bytes.len();
        Ok(())
    }

    #[inline(always)]
    fn tagged(&mut self, tag: u8, payload: &[u8]) {
        self.bytes.push(tag);
        self.bytes.extend_from_slice(payload);
    }

    #[inline(always)]
    fn push_int(&mut self, int: i64) {
        if let Ok(small) = i8::try_from(int) {
            self.tagged(INT8, &small.to_le_bytes());
        } else if let Ok(small) = i16::try_from(int) {
            self.tagged(INT16, &small.to_le_bytes());
        } else if let Ok(small) = i32::try_from(int) {
            self.tagged(INT32, &small.to_le_bytes());
        } else {
            self.tagged(INT64, &int.to_le_bytes());
        }
    }

    fn push_decimal(&mut self, decimal: Decimal) {
        let units = decimal.units();
        let (tag, len) = if i32::try_from(units).is_ok() {
            (DECIMAL32, 4)
        } else if i64::try_from(units).is_ok() {
            (DECIMAL64, 8)
        } else {
            (DECIMAL128, 16)
        };
        self.tagged(tag, &[decimal.scale()]);
        self.bytes.extend_from_slice(&units.to_le_bytes()[..len]);
    }

    fn push_sized(&mut self, tag: u8, payload: &[u8]) {
        self.tagged(tag, &length_of(payload));
        self.bytes.extend_from_slice(payload);
    }
}

fn length_of(payload: &[u8]) -> [u8; 4] {
    u32::try_from(payload.len()).expect("the row limit keeps values under 4 GiB").to_le_bytes()
}
