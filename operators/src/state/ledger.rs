//! The running total of the bytes that one process holds, and each holder's part of it.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// What a process's workers hold between them, and may hold. Its clones share the total.
#[derive(Clone, Debug)]
pub struct Ledger {
    total: Arc<AtomicUsize>,
    limit: usize,
}

impl Ledger {
    /// One with nothing in it, for state of at most `limit` bytes between ticks.
    pub fn new(limit: usize) -> Ledger {
        Ledger { total: Arc::default(), limit }
    }

    /// The sum of all its entries.
    #[inline]
    pub fn total(&self) -> usize {
        self.total.load(Ordering::Relaxed)
    }

    /// The most that it may be between ticks.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// The most that it may be within one.
    pub fn ceiling(&self) -> usize {
        self.limit.saturating_add(self.limit / 3)
    }

    /// So few bytes that an entry may be out by them.
    pub(crate) fn grain(&self) -> usize {
        (self.limit / 4_096).min(4_096)
    }

    /// A new entry of no bytes.
    pub fn entry(&self) -> Entry {
        Entry { ledger: self.clone(), grain: self.grain(), bytes: Cell::new(0) }
    }
}

/// One holder's bytes in a [`Ledger`]. Dropping it takes them out.
#[derive(Debug)]
pub struct Entry {
    ledger: Ledger,
    grain: usize,
    bytes: Cell<usize>,
}

impl Entry {
    /// Says how many it holds now. Workers share the total, so a small change is left out of that.
    #[inline]
    pub fn set(&self, bytes: usize) {
        if bytes.abs_diff(self.bytes.get()) > self.grain {
            let growth = bytes.wrapping_sub(self.bytes.replace(bytes));
            self.ledger.total.fetch_add(growth, Ordering::Relaxed);
        }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.ledger.total.fetch_sub(self.bytes.get(), Ordering::Relaxed);
    }
}
