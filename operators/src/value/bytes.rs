//! An immutable byte string that is cheap to clone: short ones are inline, long ones shared.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::de::Visitor;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::allowance;
use super::prefetch::prefetch_bytes;

/// Up to `INLINE` bytes are held in place. Comparing them needs that to be from 16 to 32.
#[derive(Clone)]
pub(super) enum Bytes<const INLINE: usize> {
    Inline { len: u8, data: [u8; INLINE] },
    Shared(Arc<[u8]>),
}

impl<const INLINE: usize> Bytes<INLINE> {
    #[inline]
    pub fn new(bytes: &[u8]) -> Self {
        if bytes.len() > INLINE {
            return Bytes::long(bytes);
        }
        let mut data = [0; INLINE];
        data[..bytes.len()].copy_from_slice(bytes);
        Bytes::Inline { len: bytes.len() as u8, data }
    }

    /// The bytes of a buffer, which is then fit only to be cleared. It is padded with zeros, since a copy of fixed length
    /// needs no call.
    #[inline]
    pub fn from_buffer(buffer: &mut Vec<u8>) -> Self {
        let len = buffer.len();
        if len > INLINE {
            return Bytes::long(buffer);
        }
        if buffer.capacity() < len + INLINE {
            // A new buffer costs less than growing this one, and will do for every later string that is short.
            return Bytes::new(&std::mem::replace(buffer, Vec::with_capacity(2 * INLINE)));
        }
        buffer.extend_from_slice(&[0; INLINE]);
        Bytes::Inline { len: len as u8, data: *buffer.first_chunk().expect("it has just been padded") }
    }

    /// The first `len` bytes of a little-endian number, whose others must be zero.
    #[inline]
    pub fn from_word(word: u128, len: usize) -> Self {
        let mut data = [0; INLINE];
        data[..16].copy_from_slice(&word.to_le_bytes());
        Bytes::Inline { len: len as u8, data }
    }

    /// Starts to fetch whatever it holds outside itself, with the counts that lie ahead of that.
    #[inline]
    pub fn prefetch(&self) {
        const COUNTS: usize = 2 * size_of::<usize>();
        if let Bytes::Shared(bytes) = self {
            prefetch_bytes(bytes.as_ptr().wrapping_sub(COUNTS), COUNTS + bytes.len());
        }
    }

    fn long(bytes: &[u8]) -> Self {
        allowance::spend(bytes.len());
        Bytes::Shared(bytes.into())
    }

    #[inline]
    pub fn as_slice(&self) -> &[u8] {
        match self {
            Bytes::Inline { len, data } => &data[..usize::from(*len)],
            Bytes::Shared(bytes) => bytes,
        }
    }

    /// The bytes held outside the value itself, counted in full even if they are shared.
    #[inline]
    pub fn heap_size(&self) -> usize {
        match self {
            Bytes::Inline { .. } => 0,
            Bytes::Shared(bytes) => 2 * size_of::<usize>() + bytes.len().next_multiple_of(8),
        }
    }
}

impl<const INLINE: usize> Default for Bytes<INLINE> {
    fn default() -> Self {
        Bytes::new(&[])
    }
}

impl<const INLINE: usize> PartialEq for Bytes<INLINE> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            // The padding is zero, so the whole arrays can be compared, which needs no call.
            (Bytes::Inline { len, data }, Bytes::Inline { len: other_len, data: other_data }) => {
                len == other_len && data == other_data
            }
            _ => self.as_slice() == other.as_slice(),
        }
    }
}

impl<const INLINE: usize> Eq for Bytes<INLINE> {}

impl<const INLINE: usize> Ord for Bytes<INLINE> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let (Bytes::Inline { len, data }, Bytes::Inline { len: other_len, data: other_data }) = (self, other)
        else {
            return self.as_slice().cmp(other.as_slice());
        };
        // Two overlapping numbers cover the zero-padded array, and comparing those needs no call.
        let number = |bytes: Option<&[u8; 16]>| bytes.map_or(0, |bytes| u128::from_be_bytes(*bytes));
        let by_front = number(data.first_chunk()).cmp(&number(other_data.first_chunk()));
        by_front.then_with(|| {
            // The length tells trailing zeros from padding.
            let back = (number(data.last_chunk()), len);
            let other_back = (number(other_data.last_chunk()), other_len);
            back.cmp(&other_back)
        })
    }
}

impl<const INLINE: usize> PartialOrd for Bytes<INLINE> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<const INLINE: usize> Hash for Bytes<INLINE> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_slice().hash(state);
    }
}

impl<const INLINE: usize> fmt::Debug for Bytes<INLINE> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:02x?}", self.as_slice())
    }
}

impl<const INLINE: usize> Serialize for Bytes<INLINE> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.as_slice())
    }
}

impl<'de, const INLINE: usize> Deserialize<'de> for Bytes<INLINE> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(BytesVisitor)
    }
}

/// Takes the bytes all at once, where serde would read a slice a byte at a time.
struct BytesVisitor<const INLINE: usize>;

impl<const INLINE: usize> Visitor<'_> for BytesVisitor<INLINE> {
    type Value = Bytes<INLINE>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("bytes")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self::Value, E> {
        Ok(Bytes::new(bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compare<const INLINE: usize>(left: &[u8], right: &[u8]) -> (Ordering, bool) {
        let [left, right] = [left, right].map(Bytes::<INLINE>::new);
        (left.cmp(&right), left == right)
    }

    #[test]
    fn bytes_compare_as_their_slices_do_inline_or_not() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut slices: Vec<Vec<u8>> = Vec::new();
        for len in (0..40).cycle().take(200) {
            slices.push((0..len).map(|_| if rng.u8(..20) == 0 { rng.u8(..) } else { 0 }).collect());
        }
        for (left, right) in slices.iter().flat_map(|left| slices.iter().map(move |right| (left, right))) {
            assert_eq!(compare::<22>(left, right), (left.cmp(right), left == right));
            assert_eq!(compare::<30>(left, right), (left.cmp(right), left == right));
        }
    }
}
