//! Keys: values encoded so that the order of the bytes is the order of the comparator.
//!
//! Values that compare equal have the same key whatever their form, so a key cannot be decoded. No
//! value's encoding is a prefix of another's, so keys concatenate, and inverting one reverses it.
//!
//! A number is a tag for its sign and size, and then its magnitude, inverted if it is negative:
//!
//! ```text
//! 1 up to 2^64     the whole part in as few big-endian bytes as hold it, then the fraction's digits
//! smaller, larger  the place of the first digit, then all the digits
//! ```
//!
//! So 1.5 is `22 01 33 00`: the tag of a positive number whose whole part takes one byte, that byte, the
//! digits `50` plus one, and the end. And -1.5 is `1e fe cc ff`.

use std::borrow::Borrow;
use std::fmt;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::bytes::Bytes;
use super::digits::{Digits, power_of_ten};
use super::round::EXACT_FLOAT_LIMIT;
use super::{Datum, Packed, Row, SortKey, interval};

/// Ends text, digits, a list or an object, and so sorts before any more of them.
const END: u8 = 0;
const FALSE: u8 = 0x01;
const TRUE: u8 = 0x02;
/// Other numbers are this tag plus or minus their size.
const ZERO: u8 = 0x20;
const NAN: u8 = 0x2f;
const TEXT: u8 = 0x30;
const TIME: u8 = 0x31;
const LIST: u8 = 0x32;
const OBJECT: u8 = 0x33;
const INTERVAL: u8 = 0x34;
/// Above every other tag, inverted or not.
const NULL: u8 = 0xff;

/// Sizes of number. Between the first two lie the whole parts of one to eight bytes.
const TINY: u8 = 1;
const HUGE: u8 = 10;
const INFINITE: u8 = 11;

/// Values as bytes that compare as the values do.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key(Bytes<22>);

impl Key {
    /// A key from the bytes that a [`KeyBuf`] wrote.
    #[inline]
    pub fn new(bytes: &[u8]) -> Self {
        Key(Bytes::new(bytes))
    }

    /// Its bytes.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_slice()
    }

    /// The least key above this one.
    pub fn successor(&self) -> Key {
        Key::new(&[self.0.as_slice(), &[0]].concat())
    }

    /// Whether it starts with `prefix`.
    #[inline]
    pub fn starts_with(&self, prefix: &Key) -> bool {
        self.0.as_slice().starts_with(prefix.0.as_slice())
    }

    /// Whether it comes no later than the last key that starts with `prefix`.
    #[inline]
    pub fn is_up_to(&self, prefix: &Key) -> bool {
        self < prefix || self.starts_with(prefix)
    }

    /// The bytes held outside the value itself.
    #[inline]
    pub fn heap_size(&self) -> usize {
        self.0.heap_size()
    }
}

impl Borrow<[u8]> for Key {
    #[inline]
    fn borrow(&self) -> &[u8] {
        self.0.as_slice()
    }
}

/// Hexadecimal, which sorts as the key does.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_slice().iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// A key of ints and times that has at most 16 bytes. It is put together in registers, and not a byte at a time in memory.
#[derive(Default)]
struct ShortKey {
    /// Its first byte is the most significant.
    bytes: u128,
    len: u32,
}

impl ShortKey {
    /// Appends a value just as a [`KeyBuf`] would, or returns false if it cannot.
    #[inline(always)]
    fn push(&mut self, datum: Datum<'_>, descending: bool) -> bool {
        let time = |micros: i64| (u128::from(TIME) << 64 | u128::from((micros ^ i64::MIN) as u64), 9);
        let (mut bytes, len) = match datum {
            Datum::Int(0) => (ZERO.into(), 1),
            Datum::Int(int @ 1..) => {
                let used = 8 - int.leading_zeros() / 8;
                let tag = u128::from(ZERO + TINY + used as u8);
                ((tag << (8 * used) | int as u128) << 8 | u128::from(END), used + 2)
            }
            Datum::Date(date) => time(date.midnight().micros()),
            Datum::Timestamp(instant) => time(instant.micros()),
            _ => return false,
        };
        if descending {
            bytes ^= (1 << (8 * len)) - 1;
        }
        self.len += len;
        if self.len > 16 {
            return false;
        }
        self.bytes |= bytes << (128 - 8 * self.len);
        true
    }

    #[inline(always)]
    fn finish(self) -> Key {
        Key(Bytes::from_word(self.bytes.swap_bytes(), self.len as usize))
    }
}

/// A buffer that encodes keys, reused from key to key.
#[derive(Debug, Default)]
pub struct KeyBuf(Vec<u8>);

impl KeyBuf {
    /// The key of some values, each ascending.
    #[inline]
    pub fn encode<'a>(&mut self, datums: impl IntoIterator<Item = Datum<'a>>) -> &[u8] {
        self.0.clear();
        for datum in datums {
            self.push(datum);
        }
        &self.0
    }

    /// A row's place in an order.
    #[inline]
    pub fn position(&mut self, row: &Row, order: &[SortKey]) -> Key {
        let mut reader = row.reader();
        let mut short = ShortKey::default();
        if order.iter().all(|key| short.push(reader.get(key.column), key.descending)) {
            return short.finish();
        }
        self.long_position(row, order)
    }

    fn long_position(&mut self, row: &Row, order: &[SortKey]) -> Key {
        let mut reader = row.reader();
        self.ordered(order, |column| reader.get(column))
    }

    /// The key of some values, each ascending, as [`KeyBuf::encode`] gives its bytes.
    #[inline]
    pub fn key<'a>(&mut self, datums: impl Iterator<Item = Datum<'a>> + Clone) -> Key {
        let mut short = ShortKey::default();
        for datum in datums.clone() {
            if !short.push(datum, false) {
                self.encode(datums);
                return Key(Bytes::from_buffer(&mut self.0));
            }
        }
        short.finish()
    }

    /// An unpacked row's place in an order.
    pub fn position_of(&mut self, datums: &[Datum<'_>], order: &[SortKey]) -> Key {
        self.ordered(order, |column| datums[column])
    }

    #[inline]
    fn ordered<'a>(&mut self, order: &[SortKey], mut value: impl FnMut(usize) -> Datum<'a>) -> Key {
        self.0.clear();
        for key in order {
            let start = self.0.len();
            let datum = value(key.column);
            self.push(datum);
            // Inverted, the tag of a null is below every other.
            let is_reversed = if datum.is_null() { key.nulls_first } else { key.descending };
            if is_reversed {
                self.invert_from(start);
            }
        }
        Key(Bytes::from_buffer(&mut self.0))
    }

    /// The place of a number, which need not fit any type, in the order of one column.
    pub fn position_of_number(&mut self, number: Digits, descending: bool) -> Key {
        self.single_column(descending, |keys| keys.push_digits(number))
    }

    /// The place of an instant, in microseconds, in the order of one column.
    pub fn position_of_time(&mut self, micros: i64, descending: bool) -> Key {
        self.single_column(descending, |keys| keys.push_time(micros))
    }

    fn single_column(&mut self, descending: bool, push: impl FnOnce(&mut Self)) -> Key {
        self.0.clear();
        push(self);
        if descending {
            self.invert_from(0);
        }
        Key::new(&self.0)
    }

    #[inline]
    fn push(&mut self, datum: Datum<'_>) {
        match datum {
            Datum::Int(int) => self.push_int(int),
            Datum::Text(text) => {
                self.0.push(TEXT);
                // UTF-8 never uses the byte 0xff, so adding one frees zero to end the text.
                self.0.extend(text.bytes().map(|byte| byte + 1));
                self.0.push(END);
            }
            other => self.push_other(other),
        }
    }

    fn push_other(&mut self, datum: Datum<'_>) {
        match datum {
            Datum::Null => self.0.push(NULL),
            Datum::Bool(truth) => self.0.push(if truth { TRUE } else { FALSE }),
            Datum::Date(date) => self.push_time(date.midnight().micros()),
            Datum::Timestamp(instant) => self.push_time(instant.micros()),
            Datum::Interval(length) => {
                self.0.push(INTERVAL);
                self.0.extend_from_slice(&(interval::length(length) ^ i128::MIN).to_be_bytes());
            }
            Datum::List(items) => self.push_nested(LIST, items),
            Datum::Object(entries) => self.push_nested(OBJECT, entries),
            Datum::Float(float) if float.is_nan() => self.0.push(NAN),
            Datum::Float(float) if float.fract() == 0.0 && float.abs() <= EXACT_FLOAT_LIMIT as f64 => {
                self.push_int(float as i64);
            }
            number => match number.as_digits() {
                Some(digits) => self.push_digits(digits),
                None => self.push_number(number < Datum::Int(0), INFINITE, |_| {}),
            },
        }
    }

    fn push_time(&mut self, micros: i64) {
        self.0.push(TIME);
        // With the sign bit flipped, signed numbers sort as their bytes do.
        self.0.extend_from_slice(&(micros ^ i64::MIN).to_be_bytes());
    }

    fn push_nested(&mut self, tag: u8, items: Packed<'_>) {
        self.0.push(tag);
        items.for_each(|item| self.push(item));
        self.0.push(END);
    }

    #[inline]
    fn push_int(&mut self, int: i64) {
        match int {
            0 => self.0.push(ZERO),
            _ => self.push_ordinary(int < 0, int.unsigned_abs(), 0, 0),
        }
    }

    fn push_digits(&mut self, digits: Digits) {
        if digits.significand == 0 {
            return self.0.push(ZERO);
        }
        let places = digits.exponent.min(0).unsigned_abs();
        let unit = power_of_ten(places).unwrap_or(u128::MAX);
        // The whole part, or `None` if it needs more than 64 bits.
        let whole = power_of_ten(digits.exponent.max(0) as u32)
            .and_then(|zeros| (digits.significand / unit).checked_mul(zeros))
            .and_then(|whole| u64::try_from(whole).ok());
        match whole {
            Some(whole @ 1..) => {
                self.push_ordinary(digits.negative, whole, digits.significand % unit, places)
            }
            _ => {
                let size = if whole.is_some() { TINY } else { HUGE };
                self.push_number(digits.negative, size, |bytes| {
                    let place = (digits.exponent + digits.count()) as i16;
                    bytes.extend_from_slice(&(place ^ i16::MIN).to_be_bytes());
                    push_digit_pairs(bytes, digits.significand, digits.count() as u32);
                });
            }
        }
    }

    /// Writes a number from 1 up to 2^64 in magnitude, whose `fraction` has `places` digits.
    #[inline]
    fn push_ordinary(&mut self, negative: bool, whole: u64, fraction: u128, places: u32) {
        let unused = whole.leading_zeros() / 8;
        self.push_number(negative, TINY + (8 - unused) as u8, |bytes| {
            // Writing all eight bytes and taking some back is faster than a copy of varying length.
            bytes.extend_from_slice(&(whole << (8 * unused)).to_be_bytes());
            bytes.truncate(bytes.len() - unused as usize);
            match places {
                0 => bytes.push(END),
                _ => push_digit_pairs(bytes, fraction, places),
            }
        });
    }

    #[inline]
    fn push_number(&mut self, negative: bool, size: u8, magnitude: impl FnOnce(&mut Vec<u8>)) {
        self.0.push(if negative { ZERO - size } else { ZERO + size });
        let start = self.0.len();
        magnitude(&mut self.0);
        if negative {
            self.invert_from(start);
        }
    }

    fn invert_from(&mut self, start: usize) {
        self.0[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
}

/// Writes the last `count` digits of `number`, two to a byte and counting from one, and then the end.
fn push_digit_pairs(bytes: &mut Vec<u8>, number: u128, count: u32) {
    let mut rest = if count.is_multiple_of(2) { number } else { number * 10 };
    let mut pairs = SmallVec::<[u8; 20]>::new();
    for _ in 0..count.div_ceil(2) {
        pairs.push((rest % 100) as u8 + 1);
        rest /= 100;
    }
    bytes.extend(pairs.into_iter().rev());
    bytes.push(END);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{decimal, json};
    use crate::value::{Date, Decimal, Timestamp};

    /// Each inner list holds equal values, and the lists ascend.
    fn ladder() -> Vec<Vec<Row>> {
        let one = |datum: Datum<'_>| Row::pack([datum]);
        let float = |float| one(Datum::Float(float));
        let int = |int| one(Datum::Int(int));
        let exact = |text| one(decimal(text));
        let time = |text| one(Datum::Timestamp(Timestamp::parse(text).unwrap()));
        vec![
            vec![one(false.into())],
            vec![one(true.into())],
            vec![float(f64::NEG_INFINITY)],
            vec![float(-1e300)],
            vec![int(i64::MIN)],
            vec![float(-1.5), exact("-1.50")],
            vec![int(-1)],
            vec![float(-5e-324)],
            vec![int(0), float(-0.0), exact("0.00")],
            vec![float(0.1), exact("0.1")],
            vec![exact("0.10000000000000000555")],
            vec![int(1), float(1.0), exact("1.00")],
            vec![exact("1.005")],
            vec![exact("1.05")],
            vec![int(256)],
            vec![int(1 << 53), float(9007199254740992.0)],
            vec![int((1 << 53) + 1)],
            vec![exact("18446744073709551615.5")],
            vec![exact("18446744073709551616")],
            vec![float(1e23), exact("100000000000000000000000")],
            vec![float(f64::INFINITY)],
            vec![float(f64::NAN), float(-f64::NAN)],
            vec![one(Datum::Text(""))],
            vec![one(Datum::Text("\0"))],
            vec![one(Datum::Text("B"))],
            vec![one(Datum::Text("a"))],
            vec![time("1969-12-31T23:59:59.999999Z")],
            vec![time("2026-03-01T01:00:00+01:00"), one(Datum::Date(Date::parse("2026-03-01").unwrap()))],
            vec![json("[]")],
            vec![json("[1]"), json("[1.0]")],
            vec![json("[1, null]")],
            vec![json("[2]")],
            vec![json(r#"{"a": 1, "b": 2}"#), json(r#"{"b": 2, "a": 1}"#)],
            vec![one(Datum::Null)],
        ]
    }

    fn key(row: &Row, descending: bool) -> Key {
        KeyBuf::default().position(row, &[SortKey { descending, ..SortKey::ascending(0) }])
    }

    #[test]
    fn keys_and_the_comparator_agree_on_the_order_with_nulls_last_both_ways() {
        let rungs = ladder().into_iter().enumerate();
        let rows: Vec<_> = rungs.flat_map(|(at, rows)| rows.into_iter().map(move |row| (at, row))).collect();
        for (left_rung, left) in &rows {
            for (right_rung, right) in &rows {
                let expected = left_rung.cmp(right_rung);
                assert_eq!(left.get(0).cmp(&right.get(0)), expected, "{left:?} {right:?}");
                assert_eq!(key(left, false).cmp(&key(right, false)), expected, "{left:?} {right:?}");
                let has_null = left.get(0).is_null() || right.get(0).is_null();
                let reversed = if has_null { expected } else { expected.reverse() };
                assert_eq!(key(left, true).cmp(&key(right, true)), reversed, "{left:?} {right:?}");
            }
        }
    }

    #[test]
    fn keys_of_random_numbers_compare_as_the_numbers_do() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut rows = Vec::new();
        for _ in 0..3_000 {
            let exact = Decimal::new(rng.i128(..) >> rng.u32(2..128), rng.u8(0..=38)).unwrap();
            let numbers = [
                Datum::Decimal(exact),
                Datum::Float(exact.to_f64()),
                Datum::Float(f64::from_bits(rng.u64(..))),
                Datum::Int(rng.i64(..) >> rng.u32(0..64)),
            ];
            rows.extend(numbers.map(|number| Row::pack([number])));
        }
        rows.sort_by_cached_key(|row| key(row, false));
        for pair in rows.windows(2) {
            assert_eq!(pair[0].get(0).cmp(&pair[1].get(0)), key(&pair[0], false).cmp(&key(&pair[1], false)));
        }
    }

    #[test]
    fn a_short_key_has_the_bytes_that_a_long_one_would() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut keys = KeyBuf::default();
        for _ in 0..5_000 {
            let values = Vec::from_iter((0..rng.usize(..4)).map(|_| match rng.u8(..6) {
                0 => Datum::Date(Date::from_days(rng.i32(-9_999..9_999)).unwrap()),
                1 => Datum::Timestamp(Timestamp::from_micros(rng.i64(-1 << 50..1 << 50)).unwrap()),
                2 => rng.choice([Datum::Null, Datum::Int(-1), Datum::Text("a")]).unwrap(),
                _ => Datum::Int(rng.i64(0..) >> rng.u32(..64)),
            }));
            let order = Vec::from_iter(
                (0..values.len())
                    .map(|column| SortKey { descending: rng.bool(), ..SortKey::ascending(column) }),
            );
            assert_eq!(
                keys.position(&Row::pack(values.iter().copied()), &order),
                keys.position_of(&values, &order)
            );
            assert_eq!(keys.key(values.iter().copied()), Key::new(keys.encode(values)));
        }
    }
}
