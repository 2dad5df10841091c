//! Bounds the net changes that wait for all of an engine's slow subscribers together.

use tallyflow_operators::state::ledger::{Entry, Ledger};

/// About what a change takes in a backlog, along with the events that bring it there and take it away.
const BYTES_OF_A_CHANGE: usize = 400;

/// A backlog of so few changes takes a few megabytes, and is always allowed.
const FEW_CHANGES: usize = 10_000;

/// Backlogs have the room that the engine's state leaves. They are counted apart, so no write is refused for their sake.
#[derive(Clone)]
pub(super) struct Backlogs {
    state: Ledger,
    waiting: Ledger,
}

/// One subscriber's part of that room.
pub(super) struct Share {
    backlogs: Backlogs,
    entry: Entry,
}

impl Backlogs {
    pub fn beside(state: &Ledger) -> Backlogs {
        Backlogs { state: state.clone(), waiting: Ledger::new(state.limit()) }
    }

    pub fn share(&self) -> Share {
        Share { backlogs: self.clone(), entry: self.waiting.entry() }
    }
}

impl Share {
    /// Takes the room for so many changes, in place of what it had. Returns false, and has none, if there is too little.
    pub fn resize(&self, changes: usize) -> bool {
        let Backlogs { state, waiting } = &self.backlogs;
        self.entry.set(changes * BYTES_OF_A_CHANGE);
        let most = state.limit().saturating_add(state.limit() / 4);
        let fits = changes <= FEW_CHANGES || state.total() + waiting.total() <= most;
        if !fits {
            self.entry.set(0);
        }
        fits
    }
}
