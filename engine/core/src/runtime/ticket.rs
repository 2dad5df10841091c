//! What an install's caller shares with the coordinator while its views are being built.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use crate::data::Result;

/// The coordinator has one copy, and the caller the other. It takes the caller's going as a wish to cancel.
#[derive(Clone, Default)]
pub(crate) struct Ticket(Arc<State>);

#[derive(Default)]
struct State {
    outcome: OnceLock<Result<()>>,
    /// The bits of a float.
    progress: AtomicU64,
    is_detached: AtomicBool,
}

impl Ticket {
    pub fn outcome(&self) -> Option<Result<()>> {
        self.0.outcome.get().cloned()
    }

    pub fn progress(&self) -> f64 {
        f64::from_bits(self.0.progress.load(Ordering::Relaxed))
    }

    /// Has the build go on when the caller's copy has gone.
    pub fn detach(&self) {
        self.0.is_detached.store(true, Ordering::SeqCst);
    }

    pub(super) fn is_detached(&self) -> bool {
        self.0.is_detached.load(Ordering::SeqCst)
    }

    pub(super) fn is_abandoned(&self) -> bool {
        Arc::strong_count(&self.0) == 1 && !self.is_detached()
    }

    pub(super) fn set_progress(&self, progress: f64) {
        self.0.progress.store(progress.to_bits(), Ordering::Relaxed);
    }

    pub(super) fn finish(&self, outcome: Result<()>) {
        if outcome.is_ok() {
            self.set_progress(1.0);
        }
        _ = self.0.outcome.set(outcome);
    }
}
