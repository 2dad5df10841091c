//! Stops a dataflow in the middle of a tick, before it takes more memory than there is.
//!
//! Counting state after every operator would slow a small change. So the guard only adds up the traffic, and *looks*
//! each time that enough has passed: it has the state counted, and works out the next operators' allowance from the
//! room that is left. A dataflow that has been stopped discards its input, and must be dropped once the tick is over.

use std::cell::Cell;

use crate::state::ledger::{Entry, Ledger};

/// About the most state that one edit leaves in one operator, apart from long rows.
const STATE_OF_AN_EDIT: usize = 256;

/// Watches all the circuits of one dataflow on one worker.
pub struct Guard {
    ledger: Ledger,
    /// Enters the state of the dataflow's operators in the ledger, and returns its bytes.
    count: Box<dyn Fn() -> usize>,
    /// How much traffic passes between two looks, and how much has passed since the last.
    period: usize,
    traffic: Cell<usize>,
    /// The bytes of the edits that wait for their operators to settle.
    waiting: Cell<usize>,
    in_flight: Entry,
    /// The bytes of its state when it first looked in the open tick, if it has.
    at_first_look: Cell<Option<usize>>,
    allowance: Cell<usize>,
    is_exempt: Cell<bool>,
    stopped_at: Cell<Option<usize>>,
}

impl Guard {
    /// The guard of a dataflow that has so many operators, whose state `count` enters in the ledger.
    pub fn new(ledger: &Ledger, operators: usize, count: impl Fn() -> usize + 'static) -> Guard {
        Guard {
            ledger: ledger.clone(),
            count: Box::new(count),
            period: 4 * ledger.grain() * operators,
            traffic: Cell::new(0),
            waiting: Cell::new(0),
            in_flight: ledger.entry(),
            at_first_look: Cell::new(None),
            allowance: Cell::new(0),
            is_exempt: Cell::new(false),
            stopped_at: Cell::new(None),
        }
    }

    /// Gets ready for a tick. In one that it `is_exempt` from, it counts but never stops the dataflow for its memory.
    #[inline]
    pub fn begin_tick(&self, is_exempt: bool) {
        self.is_exempt.set(is_exempt);
        self.grant();
    }

    /// Counts the state that a tick has left, unless that was small.
    #[inline]
    pub fn end_tick(&self) {
        self.waiting.set(0);
        if self.at_first_look.take().is_some() {
            self.in_flight.set(0);
            (self.count)();
        }
    }

    /// The label of the operator at which the dataflow was stopped, if it has been.
    #[inline]
    pub fn stopped_at(&self) -> Option<usize> {
        self.stopped_at.get()
    }

    /// Stops the dataflow, at the operator with this label.
    pub fn stop(&self, label: usize) {
        self.stopped_at.set(self.stopped_at().or(Some(label)));
    }

    /// The bytes that the next operator may make.
    #[inline]
    pub(super) fn allowance(&self) -> usize {
        self.allowance.get()
    }

    /// Notes that edits of so many bytes have come to wait (or with a negative number, have settled).
    #[inline]
    pub(super) fn note_waiting(&self, bytes: isize) {
        self.waiting.set(self.waiting.get().saturating_add_signed(bytes));
    }

    /// Notes that the operator with this label has taken and given so many edits, and made so many bytes.
    #[inline]
    pub(super) fn note_traffic(&self, label: usize, edits: usize, made: usize) {
        self.traffic.set(self.traffic.get() + edits * STATE_OF_AN_EDIT + made);
        if self.traffic.get() > self.period {
            self.look(label, made);
        }
    }

    #[cold]
    fn look(&self, label: usize, made: usize) {
        self.traffic.set(0);
        let state = (self.count)();
        let at_first = self.at_first_look.get().unwrap_or(state);
        self.at_first_look.set(Some(at_first));
        let in_flight = self.waiting.get() + made;
        self.in_flight.set(in_flight);

        // When another dataflow has taken all the room, this one may still make a small change.
        let is_to_blame = state.saturating_sub(at_first) + in_flight > self.least_allowance();
        if is_to_blame && self.ledger.total() > self.ledger.ceiling() && !self.is_exempt.get() {
            self.stop(label);
        }
        self.grant();
    }

    /// What an operator makes is in memory along with what the next makes of it, so each may have half the room.
    #[inline]
    fn grant(&self) {
        let room = self.ledger.ceiling().saturating_sub(self.ledger.total());
        let allowance = (room / 2).max(self.least_allowance());
        self.allowance.set(if self.is_exempt.get() { usize::MAX } else { allowance });
    }

    fn least_allowance(&self) -> usize {
        self.ledger.limit() / 64
    }
}
