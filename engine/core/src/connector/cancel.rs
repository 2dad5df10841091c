//! The signal by which a host stops a run or its sources.

use crate::worker::Halt;

/// Stops a [one-off run](crate::EngineBuilder::run_once) from any thread. Clones share the signal.
#[derive(Clone, Debug, Default)]
pub struct Cancel(pub(crate) Halt);

impl Cancel {
    /// A signal that has not been given.
    pub fn new() -> Self {
        Cancel::default()
    }

    /// Makes every run that was given this signal return [`Code::Cancelled`](crate::Code::Cancelled) soon.
    pub fn cancel(&self) {
        self.0.raise();
    }

    pub(crate) fn is_given(&self) -> bool {
        self.0.check().is_err()
    }
}
