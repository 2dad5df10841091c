//! The rows that fail, which come and go as other rows do.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use crate::state::measure::Site;
use crate::state::memory::HeapSize;
use crate::value::fault::Fault;
use crate::value::{Row, allowance};

/// An evaluation error in one row.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Failure {
    /// Where it happened.
    pub site: Site,
    /// The row as the operator had it there.
    pub row: Row,
    /// What went wrong.
    pub fault: Fault,
}

impl HeapSize for Failure {
    fn heap_size(&self) -> usize {
        self.row.heap_size() + self.fault.heap_size()
    }
}

/// The failures that came (1) and went (-1) in one dataflow on one worker, since they were last taken.
#[derive(Clone, Debug, Default)]
pub struct Failures(Rc<Outbox>);

#[derive(Debug, Default)]
struct Outbox {
    changes: RefCell<Vec<(Failure, i64)>>,
    /// For each site, whether a failure there [halts](crate::ops::backlog) the dataflow.
    halting: Vec<bool>,
    is_halted: Cell<bool>,
}

impl Failures {
    /// None yet, given for each site whether a failure there halts the dataflow.
    pub fn halting_at(halting: Vec<bool>) -> Failures {
        Failures(Rc::new(Outbox { halting, ..Outbox::default() }))
    }

    /// Whether a failure at this site halts the dataflow.
    pub(crate) fn halts_at(&self, site: Site) -> bool {
        self.0.halting.get(site) == Some(&true)
    }

    /// Halts the dataflow, for good.
    pub fn halt(&self) {
        self.0.is_halted.set(true);
    }

    /// Whether it has been halted.
    #[inline]
    pub fn is_halted(&self) -> bool {
        self.0.is_halted.get()
    }

    /// Notes that a failure came or went.
    #[cold]
    pub fn record(&self, site: Site, row: Row, fault: Fault, diff: i64) {
        allowance::spend(2 * size_of::<(Failure, i64)>() + fault.heap_size());
        if self.halts_at(site) {
            self.halt();
        }
        self.0.changes.borrow_mut().push((Failure { site, row, fault }, diff));
    }

    /// Takes the net effect of what has been noted, with each failure at most once, and those that went first.
    pub fn take_net(&self) -> Vec<(Failure, i64)> {
        let mut changes = self.take();
        changes.sort_unstable();
        changes.dedup_by(|(failure, diff), (first, sum)| {
            let is_same = failure == first;
            if is_same {
                *sum += *diff;
            }
            is_same
        });
        changes.retain(|(_, diff)| *diff != 0);
        changes.sort_by_key(|(_, diff)| *diff);
        changes
    }

    /// About the bytes of what has been noted, apart from long rows.
    pub fn bytes(&self) -> usize {
        self.0.changes.borrow().capacity() * size_of::<(Failure, i64)>()
    }

    /// Takes what has been noted.
    pub fn take(&self) -> Vec<(Failure, i64)> {
        self.0.changes.take()
    }
}
