//! The byte format of packed values, and what can be done with them without decoding any.
//!
//! Each value is a tag and then its little-endian payload. A durable engine stores these bytes, so a
//! change to them is a new version of its format.

use super::Type;

pub(super) const NULL: u8 = 0;
pub(super) const FALSE: u8 = 1;
pub(super) const TRUE: u8 = 2;
// Each int has twice the bytes of the one before it.
pub(super) const INT8: u8 = 3;
pub(super) const INT16: u8 = 4;
pub(super) const INT32: u8 = 5;
pub(super) const INT64: u8 = 6;
pub(super) const FLOAT: u8 = 7;
// A decimal is its scale and then its units.
pub(super) const DECIMAL32: u8 = 8;
pub(super) const DECIMAL64: u8 = 9;
pub(super) const DECIMAL128: u8 = 10;
pub(super) const DATE: u8 = 11;
pub(super) const TIMESTAMP: u8 = 12;
// These three are a 32-bit length and then that many bytes.
pub(super) const TEXT: u8 = 13;
pub(super) const LIST: u8 = 14;
pub(super) const OBJECT: u8 = 15;
/// A length as those have, which is always 16, and then months, days and microseconds.
pub(super) const INTERVAL: u8 = 16;
/// This tag and those above it are text, with the length in the low seven bits.
pub(super) const SHORT_TEXT: u8 = 128;

/// The length of the payload of each tag below `TEXT`.
const LENGTHS: [u8; TEXT as usize] = [0, 0, 0, 1, 2, 4, 8, 8, 5, 9, 17, 4, 8];

/// A run of packed values, and an iterator over them.
///
/// The values are whole, and their text is UTF-8, which is relied on as they are read. Bytes from outside the process
/// are [checked](Packed::checked) once, as they come in.
#[derive(Clone, Copy)]
pub struct Packed<'a>(pub(super) &'a [u8]);

impl<'a> Packed<'a> {
    /// Views a copy of another's bytes.
    #[inline]
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Packed(bytes)
    }

    /// Views any bytes, if they are whole values whose text is UTF-8.
    pub fn checked(bytes: &'a [u8]) -> Option<Self> {
        // Each list that is being looked into has the rest of the values around it here.
        let mut outer = Vec::new();
        let mut rest = bytes;
        loop {
            let Some(&tag) = rest.split_off_first() else {
                let Some(around) = outer.pop() else { return Some(Packed(bytes)) };
                rest = around;
                continue;
            };
            let len = match tag {
                ..TEXT => LENGTHS[usize::from(tag)].into(),
                TEXT | LIST | OBJECT => u32::from_le_bytes(*rest.split_off(..4)?.first_chunk()?) as usize,
                SHORT_TEXT.. => usize::from(tag - SHORT_TEXT),
                INTERVAL if rest.split_off(..4)? == 16u32.to_le_bytes() => 16,
                _ => return None,
            };
            let payload = rest.split_off(..len)?;
            match tag {
                TEXT | SHORT_TEXT.. if !payload.is_ascii() => _ = str::from_utf8(payload).ok()?,
                LIST | OBJECT => outer.push(std::mem::replace(&mut rest, payload)),
                _ => {}
            }
        }
    }

    /// The bytes of the values not yet read.
    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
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
        let mut rest = self;
        // Where the last value that is not null ends.
        let mut end = 0;
        for (at, ty) in types.iter().enumerate() {
            let fits = match (rest.0, ty) {
                ([NULL, ..], _) => at >= required,
                (_, Type::Any) | ([FALSE | TRUE, ..], Type::Bool) | ([INT8..=INT64, ..], Type::Int) => true,
                ([FLOAT, ..], Type::Float)
                | ([DATE, ..], Type::Date)
                | ([TIMESTAMP, ..], Type::Timestamp) => true,
                ([TEXT | SHORT_TEXT..=u8::MAX, ..], Type::Text) | ([LIST | OBJECT, ..], Type::Json) => true,
                ([INTERVAL, ..], Type::Interval) => true,
                ([DECIMAL32..=DECIMAL128, scale, ..], Type::Decimal(wanted)) => scale == wanted,
                _ => false,
            };
            if !fits {
                return None;
            }
            let is_null = *rest.0.first()? == NULL;
            rest.skip_value();
            if !is_null {
                end = self.0.len() - rest.0.len();
            }
        }
        Some(Packed(&self.0[..end]))
    }

    #[inline(always)]
    pub(super) fn skip_value(&mut self) {
        match self.0.split_off_first().copied() {
            Some(tag @ ..TEXT) => self.slice(LENGTHS[usize::from(tag)].into()),
            Some(tag @ SHORT_TEXT..) => self.slice(usize::from(tag - SHORT_TEXT)),
            Some(_) => self.sized(),
            None => &[],
        };
    }

    /// Takes the next `N` bytes.
    #[inline]
    pub(super) fn fixed<const N: usize>(&mut self) -> [u8; N] {
        let (head, rest) = self.0.split_first_chunk().expect("a packed value is whole");
        self.0 = rest;
        *head
    }

    #[inline]
    pub(super) fn slice(&mut self, len: usize) -> &'a [u8] {
        self.0.split_off(..len).expect("a packed value is whole")
    }

    /// Takes so many bytes of text. Checking them again made a filter and a count over 170 bytes of Russian take a third longer.
    #[inline(always)]
    #[expect(unsafe_code, reason = "the gain is measured")]
    pub(super) fn text(&mut self, len: usize) -> &'a str {
        let bytes = self.slice(len);
        debug_assert!(str::from_utf8(bytes).is_ok());
        // SAFETY: these bytes follow the tag of a text. So `RowBuf::push` copied them from a `str`, or else
        // `Packed::checked` has found them to be UTF-8. Packed bytes are cut only between values, and never changed.
        unsafe { str::from_utf8_unchecked(bytes) }
    }

    /// Takes a 32-bit length, and then that many bytes.
    pub(super) fn sized(&mut self) -> &'a [u8] {
        let len = u32::from_le_bytes(self.fixed());
        self.slice(len as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::json;

    #[test]
    fn bytes_from_outside_are_refused_unless_their_values_are_whole_and_their_text_is_utf8() {
        let row = json(&format!(r#"[1.5, {{"é": ["{}", null]}}, 70000]"#, "ü".repeat(100)));
        let bytes = row.datums().as_bytes();
        assert!(Packed::checked(bytes).is_some());
        assert!((1..bytes.len()).all(|len| Packed::checked(&bytes[..len]).is_none()));
        for lead in (0..bytes.len() - 1).filter(|at| matches!(bytes[*at..], [0xc3, 0xa9 | 0xbc, ..])) {
            let mut damaged = bytes.to_vec();
            damaged[lead + 1] = b'x';
            assert!(Packed::checked(&damaged).is_none(), "{lead}");
        }
        assert!(Packed::checked(&[OBJECT + 1]).is_none());
    }
}
