//! The memory that input may take on its way to an engine.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::data::{Error, Limits, Result};

/// The least that a budget has, however low `memory_bytes` is.
const LEAST: usize = 4 << 20;
/// Only a reservation that is no larger may use the last sixteenth, so that large input leaves room for a delete.
const SMALL: usize = 1 << 16;

/// Memory for files, bodies and the transactions that are made from them: half of
/// [`memory_bytes`](Limits::memory_bytes), and at least 4 MiB. Its clones all draw on the same bytes.
///
/// An engine [has one](crate::Engine::budget), which its sources use. Nobody waits for it: what does not fit is refused.
///
/// ```
/// use tallyflow::{Budget, Code, Limits};
///
/// let mut limits = Limits::default();
/// limits.memory_bytes = 100_000_000;
/// let budget = Budget::new(&limits);
/// let first = budget.reserve(30_000_000)?;
/// assert_eq!(budget.reserve(30_000_000).unwrap_err().code(), Code::MemoryLimit);
/// drop(first);
/// assert!(budget.reserve(30_000_000).is_ok());
/// # Ok::<(), tallyflow::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Budget(Arc<Pool>);

#[derive(Debug)]
struct Pool {
    memory_bytes: usize,
    size: usize,
    reserved: AtomicUsize,
}

/// Some bytes of a [`Budget`], which go back to it when this is dropped.
#[derive(Debug)]
#[must_use = "its bytes go back when it is dropped"]
pub struct Reservation {
    budget: Budget,
    bytes: usize,
}

impl Budget {
    /// A budget of which nothing is reserved.
    pub fn new(limits: &Limits) -> Budget {
        let memory_bytes = limits.memory_bytes;
        Budget(Arc::new(Pool {
            memory_bytes,
            size: LEAST.max(memory_bytes / 2),
            reserved: AtomicUsize::new(0),
        }))
    }

    /// How many bytes it has in all.
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// How many of them are reserved now.
    pub fn reserved(&self) -> usize {
        self.0.reserved.load(Ordering::Relaxed)
    }

    /// Reserves so many bytes, or refuses with [`Code::MemoryLimit`](crate::Code::MemoryLimit).
    pub fn reserve(&self, bytes: usize) -> Result<Reservation> {
        let mut reservation = self.empty_reservation();
        reservation.grow(bytes)?;
        Ok(reservation)
    }

    /// A reservation that has yet to grow.
    pub fn empty_reservation(&self) -> Reservation {
        Reservation { budget: self.clone(), bytes: 0 }
    }

    /// How much may be reserved in all, once a reservation has grown to so many bytes.
    fn ceiling(&self, bytes: usize) -> usize {
        if bytes <= SMALL { self.size() } else { self.size() - self.size() / 16 }
    }
}

/// One for the default limits.
impl Default for Budget {
    fn default() -> Self {
        Budget::new(&Limits::default())
    }
}

impl Reservation {
    /// Reserves so many bytes more. A refusal leaves it as it was.
    pub fn grow(&mut self, more: usize) -> Result<()> {
        let pool = &self.budget.0;
        let ceiling = self.budget.ceiling(self.bytes.saturating_add(more));
        let add = |reserved: usize| reserved.checked_add(more).filter(|total| *total <= ceiling);
        if more > 0 && pool.reserved.try_update(Ordering::Relaxed, Ordering::Relaxed, add).is_err() {
            let what =
                format!("reading it would take more than the {} bytes that all input has, and so", pool.size);
            return Err(Error::memory(what, pool.memory_bytes));
        }
        self.bytes += more;
        Ok(())
    }

    /// Grows or shrinks to so many bytes.
    pub fn resize(&mut self, bytes: usize) -> Result<()> {
        if bytes >= self.bytes {
            return self.grow(bytes - self.bytes);
        }
        self.budget.0.reserved.fetch_sub(self.bytes - bytes, Ordering::Relaxed);
        self.bytes = bytes;
        Ok(())
    }

    /// Gives a list the capacity for so many more items, and grows by what that adds.
    #[inline]
    pub fn make_room<T>(&mut self, list: &mut Vec<T>, items: usize) -> Result<()> {
        let spare = list.capacity() - list.len();
        if spare < items {
            let added = self.grow_list(list.capacity(), items - spare, size_of::<T>())?;
            list.reserve_exact(spare + added);
        }
        Ok(())
    }

    /// Grows by at least the items that a list is `lacking`, and returns by how many.
    ///
    /// The list doubles while there is plenty left. After that it takes an eighth of what is left, so that spare
    /// capacity is not the reason for a refusal.
    #[cold]
    pub(crate) fn grow_list(&mut self, capacity: usize, lacking: usize, item_bytes: usize) -> Result<usize> {
        let left = self.budget.ceiling(usize::MAX).saturating_sub(self.budget.reserved());
        let items = capacity.min(left / 8 / item_bytes.max(1)).max(lacking);
        self.grow(items.saturating_mul(item_bytes))?;
        Ok(items)
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn budget(&self) -> &Budget {
        &self.budget
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.0.reserved.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
