//! Tells the workers to give up: the engine is going, one of them has panicked or been lost, or a run is cancelled.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread::{self, Thread};

use crossbeam_channel::{Receiver, Sender};

use crate::data::{Code, Error, Result};

/// A signal to stop, which all its clones share. Once raised, it stays raised.
#[derive(Clone, Debug)]
pub(crate) struct Halt(Arc<HaltState>);

#[derive(Debug)]
struct HaltState {
    is_raised: Arc<AtomicBool>,
    cause: OnceLock<Error>,
    /// The workers' threads, which sleep by parking and so must be unparked.
    sleepers: Mutex<Vec<Thread>>,
    /// Wakes an idle coordinator, which waits on channels instead.
    bell: (Sender<()>, Receiver<()>),
}

impl Default for Halt {
    fn default() -> Self {
        Halt(Arc::new(HaltState {
            is_raised: Arc::default(),
            cause: OnceLock::new(),
            sleepers: Mutex::default(),
            bell: crossbeam_channel::bounded(1),
        }))
    }
}

impl Halt {
    pub fn raise(&self) {
        self.0.is_raised.store(true, Ordering::SeqCst);
        for sleeper in self.0.sleepers.lock().unwrap_or_else(PoisonError::into_inner).iter() {
            sleeper.unpark();
        }
        _ = self.0.bell.0.try_send(());
    }

    /// What is true once it has been raised, for operators to look at.
    pub fn flag(&self) -> Arc<AtomicBool> {
        Arc::clone(&self.0.is_raised)
    }

    /// Records why it is about to be raised. Only the first cause is kept.
    pub fn blame(&self, cause: Error) {
        _ = self.0.cause.set(cause);
    }

    pub fn cause(&self) -> Option<Error> {
        self.0.cause.get().cloned()
    }

    /// A channel that gets a message when the halt is raised.
    pub fn bell(&self) -> &Receiver<()> {
        &self.0.bell.1
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.0.is_raised.load(Ordering::SeqCst) {
            Err(self.cause().unwrap_or_else(Halt::error))
        } else {
            Ok(())
        }
    }

    pub fn error() -> Error {
        Error::new(Code::Stopped, "the engine has stopped")
    }

    /// Runs a worker's thread, which is woken by a halt, and raises one however it ends.
    pub fn guard(&self, work: impl FnOnce()) {
        struct Raise<'a>(&'a Halt);
        impl Drop for Raise<'_> {
            fn drop(&mut self) {
                if thread::panicking() {
                    let message = "the engine has stopped, since a worker panicked";
                    self.0.blame(Error::new(Code::Stopped, message));
                }
                self.0.raise();
            }
        }
        self.0.sleepers.lock().unwrap_or_else(PoisonError::into_inner).push(thread::current());
        let _raise = Raise(self);
        work();
    }
}
