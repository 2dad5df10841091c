//! The rules for memory that all state follows: how to count it, when to prefetch it, and when to give it back.

use crate::value::fault::Fault;
use crate::value::{Key, Row};

/// How many changes have their state fetched together, in a loop of its own, so that the cache misses overlap.
pub(crate) const STRIDE: usize = 32;

/// Something that knows, without a scan, how many bytes it holds outside itself.
///
/// Each container adds up those of its items as they come, change and go, so the whole of any state is counted in O(1).
pub trait HeapSize {
    /// The bytes. A long row counts in full, even if it is shared.
    fn heap_size(&self) -> usize;
}

impl HeapSize for Key {
    #[inline]
    fn heap_size(&self) -> usize {
        Key::heap_size(self)
    }
}

impl HeapSize for Row {
    #[inline]
    fn heap_size(&self) -> usize {
        Row::heap_size(self)
    }
}

impl HeapSize for Fault {
    fn heap_size(&self) -> usize {
        Fault::heap_size(self)
    }
}

impl<A: HeapSize, B: HeapSize> HeapSize for (A, B) {
    #[inline]
    fn heap_size(&self) -> usize {
        self.0.heap_size() + self.1.heap_size()
    }
}

impl<T: HeapSize> HeapSize for Option<T> {
    #[inline]
    fn heap_size(&self) -> usize {
        self.as_ref().map_or(0, T::heap_size)
    }
}

impl<T: HeapSize> HeapSize for Box<T> {
    #[inline]
    fn heap_size(&self) -> usize {
        size_of::<T>() + T::heap_size(self)
    }
}

/// For the few items that a plan gives each row or group, such as one for each aggregate.
impl<T: HeapSize> HeapSize for Box<[T]> {
    #[inline]
    fn heap_size(&self) -> usize {
        self.iter().map(|item| size_of::<T>() + item.heap_size()).sum()
    }
}

macro_rules! holds_nothing {
    ($($ty:ty),*) => {$(
        impl HeapSize for $ty {
            #[inline]
            fn heap_size(&self) -> usize {
                0
            }
        }
    )*};
}

holds_nothing!((), bool, i64, u32, u64, usize);

/// Whether a collection has so much spare room that it should give some back.
#[inline]
pub fn is_sparse(len: usize, capacity: usize) -> bool {
    capacity > 4 * len + 16
}

/// Makes room for one more item. A vector that doubled would often be half unused, so this one grows by a quarter.
#[inline]
pub(crate) fn reserve_one<T>(items: &mut Vec<T>) {
    if items.len() == items.capacity() {
        items.reserve_exact((items.len() / 4).max(2));
    }
}
