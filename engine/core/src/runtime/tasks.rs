//! The long jobs that are under way, and the bell by which their callers hear that one has finished.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::data::Name;

/// How long slices are spent on a read's behalf after it last asked. One that still waits asks more often than this.
/// In an engine with no thread of its own, whoever has them done is waiting.
pub(super) const LEASE: Duration = Duration::from_millis(500);

/// A job that is done in slices between transactions.
#[derive(Clone, PartialEq)]
pub(super) enum Task {
    /// The build with this number.
    Build(u64),
    /// The indexes of this view.
    Index(Name),
    /// The large read with this number.
    Gather(u64),
    /// Freeing what has been dropped.
    Free,
    #[cfg(feature = "durable")]
    Checkpoint,
}

/// They take turns.
#[derive(Default)]
pub(super) struct Tasks {
    pub queue: VecDeque<Task>,
    /// How many numbers have been given out.
    numbers: u64,
    bell: Arc<Bell>,
}

#[derive(Default)]
struct Bell {
    rings: Mutex<u64>,
    rung: Condvar,
}

impl Tasks {
    /// A number that nothing else has had.
    pub fn number(&mut self) -> u64 {
        self.numbers += 1;
        self.numbers
    }

    /// Adds a task, unless it is there.
    pub fn add(&mut self, task: Task) {
        if !self.queue.contains(&task) {
            self.queue.push_back(task);
        }
    }

    /// Has every caller who waits try again.
    pub fn ring(&self) {
        *self.bell.rings.lock().unwrap_or_else(PoisonError::into_inner) += 1;
        self.bell.rung.notify_all();
    }

    pub fn wakeup(&self) -> Wakeup {
        let rings = *self.bell.rings.lock().unwrap_or_else(PoisonError::into_inner);
        Wakeup { bell: Arc::clone(&self.bell), rings }
    }
}

/// Tells a caller when it is worth trying again.
// Public only so that the sealed `Host` trait may name it; the module is not.
pub struct Wakeup {
    bell: Arc<Bell>,
    /// How many times that had rung when this was made.
    rings: u64,
}

impl Wakeup {
    /// The longest that a caller waits before it asks again.
    pub(crate) const PATIENCE: Duration = Duration::from_millis(100);

    /// Waits for at most `timeout` until some task has finished, and returns whether one has.
    pub(crate) fn wait(&self, timeout: Duration) -> bool {
        let rings = self.bell.rings.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = self.bell.rung.wait_timeout_while(rings, timeout, |rings| *rings == self.rings);
        *waited.unwrap_or_else(PoisonError::into_inner).0 != self.rings
    }
}
