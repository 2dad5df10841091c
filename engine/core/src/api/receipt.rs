//! The answer to a transaction that was sent without waiting.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use crate::api::refusals::{Refusals, Ticket};
use crate::data::{Dropped, Result, Transaction};
use crate::runtime::{Committed, Coordinator};
use crate::worker::Halt;

/// What becomes of a transaction that was [sent](crate::Engine::send): its version, or its refusal. Wait for it, or
/// await it.
///
/// Dropping it takes nothing back. A refusal that nobody has seen is reported by
/// [`Engine::flush`](crate::Engine::flush).
pub struct Receipt(Arc<Oneshot>);

/// The engine's end of a receipt. If it is dropped unanswered, the engine has stopped.
// Public only so that the sealed `Host` trait may name it; the module is not.
pub struct Promise(Arc<Oneshot>);

/// What a receipt and its promise share.
struct Oneshot {
    state: Mutex<ReceiptState>,
    answered: Condvar,
    refusals: Refusals,
    ticket: Ticket,
}

#[derive(Default)]
struct ReceiptState {
    is_answered: bool,
    /// The answer, from when it is given until the host takes it.
    answer: Option<Result<u64>>,
    dropped: Dropped,
    waker: Option<Waker>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Oneshot {
    fn wait(&self) -> MutexGuard<'_, ReceiptState> {
        let state = self.answered.wait_while(lock(&self.state), |state| !state.is_answered);
        state.unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the host its answer, if there is one yet.
    fn take(&self, state: &mut ReceiptState) -> Option<Result<u64>> {
        let answer = state.answer.take()?;
        if answer.is_err() {
            self.refusals.tell(&self.ticket);
        }
        Some(answer)
    }
}

impl Promise {
    /// Commits the transaction that it is for.
    pub(crate) fn commit(&self, engine: &mut Coordinator, transaction: Transaction) -> Result<Committed> {
        self.0.refusals.commit_sent(engine, transaction, &self.0.ticket)
    }

    pub(crate) fn keep(self, answer: Result<Committed>) {
        self.answer(|| answer);
    }

    /// Ends a promise whose transaction was never taken, and whose receipt nobody has.
    pub(crate) fn withdraw(self) {
        lock(&self.0.state).is_answered = true;
    }

    /// Gives the answer and wakes whoever waits for it, unless one has been given.
    fn answer(&self, answer: impl FnOnce() -> Result<Committed>) {
        let mut state = lock(&self.0.state);
        if state.is_answered {
            return;
        }
        state.is_answered = true;
        let answer = answer();
        state.dropped = answer.as_ref().map(|committed| committed.dropped).unwrap_or_default();
        state.answer = Some(answer.map(|committed| committed.version));
        let waker = state.waker.take();
        drop(state);
        // Notifying is a system call, and most receipts have been dropped.
        if Arc::strong_count(&self.0) > 1 {
            self.0.answered.notify_all();
        }
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        self.answer(|| Err(Halt::error()));
    }
}

impl Drop for Oneshot {
    fn drop(&mut self) {
        if let Some(Err(refusal)) = lock(&self.state).answer.take() {
            self.refusals.keep_unread(refusal, std::mem::take(&mut self.ticket));
        }
    }
}

impl Receipt {
    pub(crate) fn new(refusals: &Refusals, transaction: &Transaction) -> (Promise, Receipt) {
        let oneshot = Arc::new(Oneshot {
            state: Mutex::default(),
            answered: Condvar::new(),
            refusals: refusals.clone(),
            ticket: refusals.ticket(transaction),
        });
        (Promise(Arc::clone(&oneshot)), Receipt(oneshot))
    }

    /// Waits until the transaction is applied or refused, and returns what [`commit`](crate::Engine::commit) would
    /// have.
    pub fn wait(self) -> Result<u64> {
        self.0.take(&mut self.0.wait()).expect("a receipt is not waited for once it has been awaited")
    }

    /// Waits likewise, and returns how many of the transaction's rows were dropped for their times.
    /// In asynchronous code, await `&mut receipt` first.
    pub fn dropped(&self) -> Dropped {
        self.0.wait().dropped
    }
}

impl Future for Receipt {
    type Output = Result<u64>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<u64>> {
        let mut state = lock(&self.0.state);
        if let Some(answer) = self.0.take(&mut state) {
            return Poll::Ready(answer);
        }
        state.waker = Some(context.waker().clone());
        Poll::Pending
    }
}

impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receipt").finish_non_exhaustive()
    }
}
