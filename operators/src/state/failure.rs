//! The rows that fail, which come and go as other rows do.

use std::cell::RefCell;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use crate::state::measure::Site;
use crate::value::Row;
use crate::value::fault::Fault;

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

/// The failures that came (1) and went (-1) in one dataflow on one worker, since they were last taken.
#[derive(Clone, Debug, Default)]
pub struct Failures(Rc<RefCell<Vec<(Failure, i64)>>>);

impl Failures {
    /// Notes that a failure came or went.
    #[cold]
    pub fn record(&self, site: Site, row: Row, fault: Fault, diff: i64) {
        self.0.borrow_mut().push((Failure { site, row, fault }, diff));
    }

    /// Takes what has been noted.
    pub fn take(&self) -> Vec<(Failure, i64)> {
        self.0.take()
    }
}
