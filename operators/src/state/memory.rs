//! The rules for memory that all state follows: when to prefetch it, and when to give it back.

/// How many changes have their state fetched together, in a loop of its own, so that the cache misses overlap.
pub(crate) const STRIDE: usize = 32;

/// Whether a collection has so much spare room that it should give some back.
#[inline]
pub fn is_sparse(len: usize, capacity: usize) -> bool {
    capacity > 4 * len + 16
}
