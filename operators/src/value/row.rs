//! Rows, packed as bytes.
//!
//! A value has one packing, and a row leaves out its trailing nulls. So identical rows have equal bytes,
//! and a row need not be rewritten when its dataset gains a column.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Deserializer, Serialize};
use smallvec::SmallVec;

use super::bytes::Bytes;
use super::packed::{
    DATE, DECIMAL32, DECIMAL64, DECIMAL128, FALSE, FLOAT, INT8, INTERVAL, LIST, NULL, OBJECT, Packed,
    SHORT_TEXT, TEXT, TIMESTAMP, TRUE,
};
use super::{Datum, Decimal, Interval, RowReader, SortKey, Timestamp};

/// A row's values, unpacked so that expressions can reach them by position.
pub type Datums<'a> = SmallVec<[Datum<'a>; 16]>;

/// An immutable row. Equality and order are those of its bytes, not of the comparator.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Row(Bytes<30>);

impl Row {
    /// Packs the values. Use a [`RowBuf`] to pack many rows.
    pub fn pack<'a>(datums: impl IntoIterator<Item = Datum<'a>>) -> Self {
        RowBuf::default().pack(datums)
    }

    /// A row of values of which the last is not null, as they are.
    #[inline]
    pub fn of(values: Packed<'_>) -> Self {
        Row(Bytes::new(values.0))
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

    /// For reading more than one value.
    #[inline]
    pub fn reader(&self) -> RowReader<'_> {
        RowReader::new(self.datums())
    }

    /// The time at a position, in microseconds, if there is one.
    #[inline]
    pub fn time(&self, position: usize) -> Option<i64> {
        self.get(position).as_time().map(Timestamp::micros)
    }

    /// Whether any of these columns is null.
    pub fn has_null(&self, columns: &[SortKey]) -> bool {
        let mut reader = self.reader();
        columns.iter().any(|key| reader.get(key.column).is_null())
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
            if *is_wanted {
                datums.push(packed.next_or_null());
            } else {
                packed.skip_value();
                datums.push(Datum::Null);
            }
        }
    }

    /// Overwrites just those of `slots` that are wanted.
    #[inline]
    pub fn unpack_some_over<'a>(&'a self, wanted: &[bool], slots: &mut [Datum<'a>]) {
        let mut packed = self.datums();
        for (is_wanted, slot) in wanted.iter().zip(slots) {
            if *is_wanted { *slot = packed.next_or_null() } else { packed.skip_value() }
        }
    }

    /// Starts to bring a long row into the processor's cache.
    #[inline]
    pub fn prefetch(&self) {
        self.0.prefetch();
    }

    /// The bytes held outside the value itself.
    #[inline]
    pub fn heap_size(&self) -> usize {
        self.0.heap_size()
    }
}

impl<'de> Deserialize<'de> for Row {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = Bytes::deserialize(deserializer)?;
        match Packed::checked(bytes.as_slice()) {
            Some(_) => Ok(Row(bytes)),
            None => Err(serde::de::Error::custom("a row is not as it was packed")),
        }
    }
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.datums().fmt(f)
    }
}

/// A buffer that packs values, reused from row to row.
#[derive(Clone, Debug, Default)]
pub struct RowBuf {
    bytes: Vec<u8>,
    /// Where the last value that is not null ends.
    end: usize,
}

/// Where the items of a list that is being packed start.
pub(crate) struct ListStart(usize);

impl RowBuf {
    /// Packs the values as a row.
    #[inline]
    pub fn pack<'a>(&mut self, datums: impl IntoIterator<Item = Datum<'a>>) -> Row {
        for datum in datums {
            self.push(datum);
        }
        self.finish()
    }

    /// Appends the first `width` values of a row, without decoding them.
    #[inline]
    pub fn push_row(&mut self, row: &Row, width: usize) {
        self.push_next(&mut row.datums(), width);
    }

    /// Appends a row's values at some ascending positions, without decoding them.
    #[inline]
    pub fn push_columns(&mut self, row: &Row, positions: &[usize]) {
        let mut rest = row.datums();
        let mut next = 0;
        for run in positions.chunk_by(|left, right| left + 1 == *right) {
            rest = rest.split_at(run[0] - next).1;
            self.push_next(&mut rest, run.len());
            next = run[0] + run.len();
        }
    }

    /// Appends some whole values in another order, given as runs of their positions. They are then only to be read
    /// as its [`values`](RowBuf::values).
    #[inline]
    pub fn push_rearranged(&mut self, values: Packed<'_>, runs: &[Range<usize>]) {
        let mut starts = SmallVec::<[usize; 32]>::new();
        let mut rest = values;
        while !rest.0.is_empty() {
            starts.push(values.0.len() - rest.0.len());
            rest.skip_value();
        }
        starts.push(values.0.len());
        for run in runs {
            self.bytes.extend_from_slice(&values.0[starts[run.start]..starts[run.end]]);
        }
    }

    /// Moves so many values from the front of a run. Those past its end are null.
    #[inline]
    fn push_next(&mut self, values: &mut Packed<'_>, count: usize) {
        let all = values.0;
        let start = self.bytes.len();
        let mut nulls_past_end = 0;
        for _ in 0..count {
            let tag = values.0.first().copied();
            values.skip_value();
            match tag {
                None => nulls_past_end += 1,
                Some(NULL) => {}
                Some(_) => self.end = start + all.len() - values.0.len(),
            }
        }
        self.bytes.extend_from_slice(&all[..all.len() - values.0.len()]);
        if nulls_past_end > 0 {
            self.bytes.resize(self.bytes.len() + nulls_past_end, NULL);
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
        self.bytes.truncate(self.end);
        let row = Row(Bytes::from_buffer(&mut self.bytes));
        self.truncate(0);
        row
    }

    /// Everything pushed so far, trailing nulls included.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The same, as values.
    #[inline]
    pub fn values(&self) -> Packed<'_> {
        Packed(&self.bytes)
    }

    /// The values that were pushed between two lengths that it has had.
    #[inline]
    pub fn values_in(&self, lengths: Range<usize>) -> Packed<'_> {
        Packed(&self.bytes[lengths])
    }

    /// How many bytes it can hold without growing.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    /// Makes room for just so many more bytes.
    pub fn reserve_exact(&mut self, bytes: usize) {
        self.bytes.reserve_exact(bytes);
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
            // A null leaves `end` where it is, so that `finish` drops trailing ones.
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
            Datum::Interval(interval) => self.push_interval(interval),
            Datum::List(items) => self.push_sized(LIST, items.0),
            Datum::Object(entries) => self.push_sized(OBJECT, entries.0),
        }
        self.end = self.bytes.len();
    }

    /// Starts a list of the values that are pushed from now on.
    #[inline]
    pub(crate) fn start_list(&mut self) -> ListStart {
        self.tagged(LIST, &length_of(&[]));
        ListStart(self.bytes.len())
    }

    /// Ends that list.
    #[inline]
    pub(crate) fn end_list(&mut self, ListStart(start): ListStart) {
        let length = length_of(&self.bytes[start..]);
        self.bytes[start - length.len()..start].copy_from_slice(&length);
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
        // Ints of mixed sizes would defeat a branch, so all eight bytes are written and some are taken back.
        let magnitude = int ^ (int >> 63);
        let size =
            u8::from(magnitude >= 1 << 7) + u8::from(magnitude >= 1 << 15) + u8::from(magnitude >= 1 << 31);
        let mut packed = [INT8 + size; 9];
        packed[1..].copy_from_slice(&int.to_le_bytes());
        let end = self.bytes.len() + 1 + (1 << size);
        self.bytes.extend_from_slice(&packed);
        self.bytes.truncate(end);
    }

    #[inline]
    fn push_decimal(&mut self, decimal: Decimal) {
        let units = decimal.units();
        let (tag, len) = if i32::try_from(units).is_ok() {
            (DECIMAL32, 4)
        } else if i64::try_from(units).is_ok() {
            (DECIMAL64, 8)
        } else {
            (DECIMAL128, 16)
        };
        let mut packed = [tag; 18];
        packed[1] = decimal.scale();
        packed[2..].copy_from_slice(&units.to_le_bytes());
        let end = self.bytes.len() + 2 + len;
        self.bytes.extend_from_slice(&packed);
        self.bytes.truncate(end);
    }

    #[cold]
    fn push_interval(&mut self, interval: Interval) {
        let calendar = [interval.months().to_le_bytes(), interval.days().to_le_bytes()];
        self.push_sized(INTERVAL, &[calendar.as_flattened(), &interval.micros().to_le_bytes()].concat());
    }

    fn push_sized(&mut self, tag: u8, payload: &[u8]) {
        self.tagged(tag, &length_of(payload));
        self.bytes.extend_from_slice(payload);
    }
}

fn length_of(payload: &[u8]) -> [u8; 4] {
    u32::try_from(payload.len()).expect("the row limit keeps values under 4 GiB").to_le_bytes()
}
