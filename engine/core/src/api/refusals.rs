//! Refusals of transactions that were sent without waiting, and that the host has yet to be given.
//!
//! A producer's position must not pass a transaction that was refused. So from that refusal until the host is given
//! it, the producer is *blocked*: all that it sends is refused too. What was sent is numbered, since a transaction
//! that was sent before the host knew may still be in the queue afterwards.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::data::{Code, Error, Result, Transaction, Value};
use crate::runtime::{Committed, Coordinator};

/// What all the handles to one engine share.
#[derive(Clone, Default)]
pub(crate) struct Refusals(Arc<RefusalsInner>);

#[derive(Default)]
struct RefusalsInner {
    next_number: AtomicU64,
    state: Mutex<Untold>,
}

#[derive(Default)]
struct Untold {
    /// The first refusal whose receipt was dropped unread.
    unread: Option<(Error, Ticket)>,
    blocked: HashMap<String, Block>,
}

struct Block {
    /// The number of the transaction that was refused, and why it was.
    number: u64,
    refusal: Error,
    /// The first number that was given out after the host had been told.
    told_at: Option<u64>,
}

/// A transaction's place among those that were sent, and its positions. One that has no position needs no place.
#[derive(Clone, Default)]
pub(crate) struct Ticket {
    number: u64,
    positions: Vec<(String, Value)>,
}

impl Refusals {
    pub fn ticket(&self, transaction: &Transaction) -> Ticket {
        match &transaction.draft().positions[..] {
            [] => Ticket::default(),
            positions => Ticket {
                number: self.0.next_number.fetch_add(1, Ordering::Relaxed),
                positions: positions.into(),
            },
        }
    }

    /// Commits a transaction whose sender is not waiting. If it is refused, its producers are blocked.
    pub fn commit_sent(
        &self,
        engine: &mut Coordinator,
        transaction: Transaction,
        ticket: &Ticket,
    ) -> Result<Committed> {
        let outcome = match self.require_unblocked(ticket) {
            Ok(()) => engine.commit(transaction),
            Err(refusal) => Err(refusal),
        };
        let Err(mut refusal) = outcome else { return outcome };
        for (producer, position) in ticket.positions.iter().rev() {
            refusal = refusal.about(format_args!("producer `{producer}` at position {position:.100}"));
        }
        let mut state = self.state();
        for (producer, _) in &ticket.positions {
            let block = || Block { number: ticket.number, refusal: refusal.clone(), told_at: None };
            state.blocked.entry(producer.clone()).or_insert_with(block);
        }
        Err(refusal)
    }

    /// Refuses a transaction if any of its producers is blocked. One that was sent after the host was told lifts
    /// the block.
    pub fn require_unblocked(&self, ticket: &Ticket) -> Result<()> {
        let mut outcome = Ok(());
        for (producer, _) in &ticket.positions {
            let mut state = self.state();
            match state.blocked.get(producer) {
                Some(block) if block.told_at.is_some_and(|told_at| told_at <= ticket.number) => {
                    state.blocked.remove(producer);
                }
                Some(block) => {
                    let message = format!("it was sent after one that was refused ({})", block.refusal);
                    outcome = Err(Error::new(Code::ProducerBlocked, message));
                }
                None => {}
            }
        }
        outcome
    }

    /// Notes that the host has been given a transaction's refusal, and so that of any that blocked it.
    pub fn tell(&self, ticket: &Ticket) {
        for (producer, _) in &ticket.positions {
            if let Some(block) = self.state().blocked.get_mut(producer)
                && block.number <= ticket.number
            {
                block.told_at.get_or_insert(self.0.next_number.load(Ordering::Relaxed));
            }
        }
    }

    /// Keeps a refusal whose receipt was dropped unread, unless there is an earlier one.
    pub fn keep_unread(&self, refusal: Error, ticket: Ticket) {
        self.state().unread.get_or_insert((refusal, ticket));
    }

    pub fn take_unread(&self) -> Option<Error> {
        let (refusal, ticket) = self.state().unread.take()?;
        self.tell(&ticket);
        Some(refusal)
    }

    fn state(&self) -> MutexGuard<'_, Untold> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
