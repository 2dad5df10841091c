//! The only way to change a tree's items, so that their bytes stay counted.

use crate::state::memory::HeapSize;

/// A leaf that is being changed. It keeps count of its items' bytes.
pub struct Leaf<'a, T> {
    items: &'a mut Vec<T>,
    bytes: &'a mut usize,
}

impl<'a, T: HeapSize> Leaf<'a, T> {
    pub(super) fn new(items: &'a mut Vec<T>, bytes: &'a mut usize) -> Self {
        Leaf { items, bytes }
    }

    /// Its items.
    pub fn items(&self) -> &[T] {
        self.items
    }

    /// Has `change` alter an item, but not its key.
    #[inline]
    pub fn update<R>(&mut self, at: usize, change: impl FnOnce(&mut T) -> R) -> R {
        let item = &mut self.items[at];
        *self.bytes -= item.heap_size();
        let outcome = change(item);
        *self.bytes += item.heap_size();
        outcome
    }

    #[inline]
    pub(super) fn insert(&mut self, at: usize, item: T, most_growth: usize) {
        // It grows in small steps, where doubling would leave much of it unused.
        if self.items.len() == self.items.capacity() {
            *self.bytes -= self.items.capacity() * size_of::<T>();
            self.items.reserve_exact((self.items.len() / 2).clamp(1, most_growth));
            *self.bytes += self.items.capacity() * size_of::<T>();
        }
        *self.bytes += item.heap_size();
        self.items.insert(at, item);
    }

    #[inline]
    pub(super) fn remove(&mut self, at: usize) -> T {
        let item = self.items.remove(at);
        *self.bytes -= item.heap_size();
        self.compact();
        item
    }

    /// Moves its first so many items to the end of a list.
    pub(super) fn take_first(&mut self, count: usize, taken: &mut Vec<T>) {
        *self.bytes -= self.items[..count].iter().map(T::heap_size).sum::<usize>();
        taken.extend(self.items.drain(..count));
        self.compact();
    }

    #[inline]
    fn compact(&mut self) {
        let len = self.items.len();
        if self.items.capacity() > 3 * len {
            *self.bytes -= self.items.capacity() * size_of::<T>();
            self.items.shrink_to(len + len / 2);
            *self.bytes += self.items.capacity() * size_of::<T>();
        }
    }
}
