//! The hash that says where a key's state lies: on which worker, and in which partition.
//!
//! That much is XXH3, and so the same in every build and on every machine. Anyone could work out keys that it sends to
//! one place, so a key's slot within its partition also depends on a seed that each process draws for itself.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use foldhash::fast::RandomState;
use twox_hash::XxHash3_64;

use crate::value::{Key, Row};

/// How many of a [`KeyHash`]'s bits, from the top, are the same in every process. They tell apart the partitions of
/// hundreds of millions of keys, and past that the other bits do.
const STABLE_BITS: u32 = 16;

static SEEDED: LazyLock<RandomState> = LazyLock::new(RandomState::default);

/// Places a key within one worker's state. Scans go in its order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KeyHash(pub(crate) u32);

impl KeyHash {
    /// The hash of an encoded key.
    #[inline]
    pub fn of_bytes(bytes: &[u8]) -> KeyHash {
        let stable = XxHash3_64::oneshot(bytes) >> (u64::BITS - STABLE_BITS);
        let seeded = SEEDED.hash_one(bytes) as u16;
        KeyHash((stable as u32) << (u32::BITS - STABLE_BITS) | u32::from(seeded))
    }

    /// The hash of a key.
    #[inline]
    pub fn of(key: &Key) -> KeyHash {
        KeyHash::of_bytes(key.as_bytes())
    }

    /// The hash of a row as it is packed, for state in which a whole row is its own key.
    #[inline]
    pub fn of_row(row: &Row) -> KeyHash {
        KeyHash::of_bytes(row.datums().as_bytes())
    }

    /// The number that its first `bits` bits make.
    #[inline]
    pub(crate) fn prefix(self, bits: u32) -> usize {
        (u64::from(self.0) >> (u32::BITS - bits)) as usize
    }

    /// The least hash whose first `bits` bits make this number, if any does.
    pub(crate) fn first_with(prefix: usize, bits: u32) -> Option<KeyHash> {
        u32::try_from((prefix as u64) << (u32::BITS - bits)).ok().map(KeyHash)
    }

    /// The next greater hash.
    pub(crate) fn successor(self) -> Option<KeyHash> {
        self.0.checked_add(1).map(KeyHash)
    }

    /// The same hash for a hash table, which reads both the low bits and the high ones.
    #[inline]
    pub(super) fn spread(self) -> u64 {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let product = u64::from(self.0).wrapping_mul(ODD);
        product ^ (product >> 32)
    }

    /// A key that sorts as the hash does.
    pub(super) fn to_key(self) -> Key {
        Key::new(&self.0.to_be_bytes())
    }

    /// The hash that [`KeyHash::to_key`] made a key of. The empty key stands for the least.
    pub(super) fn from_key(key: &Key) -> KeyHash {
        KeyHash(key.as_bytes().first_chunk().map_or(0, |bytes| u32::from_be_bytes(*bytes)))
    }
}

/// The number that picks the worker for an encoded key. It shares no bits with those that pick the partition.
#[inline]
pub fn shard_of(key: &[u8]) -> u64 {
    u64::from(XxHash3_64::oneshot(key) as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// XXH3's specification gives 0x2d06800538d394c2 for no bytes.
    #[test]
    fn a_key_has_the_same_worker_and_partition_in_every_build() {
        assert_eq!(shard_of(b""), 0x38d3_94c2);
        assert_eq!(KeyHash::of_bytes(b"").prefix(STABLE_BITS), 0x2d06);
    }
}
