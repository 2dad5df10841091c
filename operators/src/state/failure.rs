//! The rows that fail, which come and go as other rows do.

use std::cell::RefCell;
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
pub struct Failures(Rc<RefCell<Vec<(Failure, i64)>>>);

impl Failures {
    /// Notes that a failure came or went.
    #[cold]
    pub fn record(&self, site: Site, row: Row, fault: Fault, diff: i64) {
        allowance::spend(2 * size_of::<(Failure, i64)>() + fault.heap_size());
        self.0.borrow_mut().push((Failure { site, row, fault }, diff));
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
        self.0.borrow().capacity() * size_of::<(Failure, i64)>()
    }

    /// Takes what has been noted.
    pub fn take(&self) -> Vec<(Failure, i64)> {
        self.0.take()
    }
}
