//! Whether an engine with threads of its own is keeping up, which can be asked without waiting for it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

/// How an engine is doing at this instant. [`Engine::health`](crate::Engine::health) gives it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Health {
    /// For how long it has been at the one transaction, call or slice that it is doing. It is zero if it is idle.
    pub busy_for: Duration,
    /// How many transactions and other calls wait for it.
    pub queue_depth: usize,
    /// Whether no more can.
    pub is_queue_full: bool,
    /// Whether it is refusing rows for want of memory.
    pub is_memory_full: bool,
    /// Whether it has stopped, and refuses everything.
    pub is_stopped: bool,
}

/// What the coordinator's thread tells the others of itself.
pub(super) struct Pulse {
    started: Instant,
    /// In microseconds from that, or 0 while it is idle.
    busy_since: AtomicU64,
    pub is_memory_full: AtomicBool,
    pub is_stopped: AtomicBool,
}

impl Pulse {
    pub fn new() -> Pulse {
        let started = Instant::now();
        Pulse {
            started,
            busy_since: AtomicU64::new(0),
            is_memory_full: false.into(),
            is_stopped: false.into(),
        }
    }

    /// Notes that some work begins, and returns the time.
    #[inline]
    pub fn begin(&self) -> Instant {
        let now = Instant::now();
        self.busy_since.store(1 + (now - self.started).as_micros() as u64, Ordering::Relaxed);
        now
    }

    #[inline]
    pub fn rest(&self) {
        self.busy_since.store(0, Ordering::Relaxed);
    }

    pub fn health(&self, queue_depth: usize, is_queue_full: bool) -> Health {
        let busy_for = match self.busy_since.load(Ordering::Relaxed) {
            0 => Duration::ZERO,
            since => self.started.elapsed().saturating_sub(Duration::from_micros(since)),
        };
        Health {
            busy_for,
            queue_depth,
            is_queue_full,
            is_memory_full: self.is_memory_full.load(Ordering::Relaxed),
            is_stopped: self.is_stopped.load(Ordering::Relaxed),
        }
    }
}
