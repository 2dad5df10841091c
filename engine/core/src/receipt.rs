//! The answer to a transaction that was sent without waiting.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use crate::worker::Halt;
use crate::{Error, Result};

/// What becomes of a transaction that was [sent](crate::Engine::send): its version, or its refusal. Wait for it, or await it.
///
/// Dropping it takes nothing back. A refusal that nobody has seen is reported by [`Engine::flush`](crate::Engine::flush).
pub struct Receipt(Arc<Slot>);

/// The engine's end of a receipt. If it is dropped unanswered, the engine has stopped.
// Public only so that the sealed `Host` trait may name it; the module is not.
pub struct Promise(Arc<Slot>);

/// The first refusal whose receipt was dropped unread.
#[derive(Clone, Default)]
pub(crate) struct Unheard(Arc<Mutex<Option<Error>>>);

struct Slot {
    state: Mutex<State>,
    answered: Condvar,
    unheard: Unheard,
}

#[derive(Default)]
struct State {
    is_answered: bool,
    /// Until it is taken.
    answer: Option<Result<u64>>,
    waker: Option<Waker>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Unheard {
    pub fn receipt(&self) -> (Promise, Receipt) {
        let slot =
            Arc::new(Slot { state: Mutex::default(), answered: Condvar::new(), unheard: self.clone() });
        (Promise(Arc::clone(&slot)), Receipt(slot))
    }

    pub fn take(&self) -> Option<Error> {
        lock(&self.0).take()
    }
}

impl Promise {
    pub(crate) fn keep(self, answer: Result<u64>) {
        self.answer(|| answer);
    }

    /// Ends a promise whose transaction was never taken, and whose receipt nobody has.
    pub(crate) fn withdraw(self) {
        lock(&self.0.state).is_answered = true;
    }

    fn answer(&self, answer: impl FnOnce() -> Result<u64>) {
        let mut state = lock(&self.0.state);
        if std::mem::replace(&mut state.is_answered, true) {
            return;
        }
        state.answer = Some(answer());
        let waker = state.waker.take();
        drop(state);
        // Notifying is a system call, and most receipts have been dropped.
        if Arc::strong_count(&self.0) > 1 {
            self.0.answered.notify_all();
        }
        waker.into_iter().for_each(Waker::wake);
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        self.answer(|| Err(Halt::error()));
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Some(Err(refusal)) = lock(&self.state).answer.take() {
            lock(&self.unheard.0).get_or_insert(refusal);
        }
    }
}

impl Receipt {
    /// Waits until the transaction is applied or refused, and returns what [`commit`](crate::Engine::commit) would have.
    pub fn wait(self) -> Result<u64> {
        let state = self.0.answered.wait_while(lock(&self.0.state), |state| !state.is_answered);
        state
            .unwrap_or_else(PoisonError::into_inner)
            .answer
            .take()
            .expect("a receipt is not waited for once it has been awaited")
    }
}

impl Future for Receipt {
    type Output = Result<u64>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<u64>> {
        let mut state = lock(&self.0.state);
        state.answer.take().map_or_else(
            || {
                state.waker = Some(context.waker().clone());
                Poll::Pending
            },
            Poll::Ready,
        )
    }
}

impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receipt").finish_non_exhaustive()
    }
}
