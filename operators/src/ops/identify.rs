//! Gives rows another identity, so that an edit is again the change of one row.
//!
//! State: none between ticks.
//! Cost: O(1) for an edit.

use crate::ops::operator::{Edit, Measure, Operator, Tick};
use crate::ops::pair::pair_up;
use crate::value::{KeyBuf, SortKey};

/// Splits each edit that leads from one identity to another, and pairs the halves anew. Every edit of an identity must
/// come to the same worker.
pub struct Identify {
    identity: Vec<SortKey>,
    waiting: Vec<Edit>,
    keys: KeyBuf,
}

impl Identify {
    /// The operator for one worker, given columns in which no two rows agree.
    pub fn new(identity: Vec<SortKey>) -> Self {
        Identify { identity, waiting: Vec::new(), keys: KeyBuf::default() }
    }
}

impl Operator for Identify {
    fn absorb(&mut self, _port: usize, edits: &mut Vec<Edit>, _out: &mut Vec<Edit>) {
        for Edit { old, new } in edits.drain(..) {
            self.waiting.extend(old.map(|old| Edit { old: Some(old), new: None }));
            self.waiting.extend(new.map(|new| Edit { old: None, new: Some(new) }));
        }
    }

    fn settle(&mut self, _tick: Tick, out: &mut Vec<Edit>) {
        *out = std::mem::take(&mut self.waiting);
        pair_up(out, &self.identity, &mut self.keys);
    }

    fn bytes_to_settle(&self) -> usize {
        4 * size_of::<Edit>()
    }

    fn measure(&self, _sites: &mut [Measure]) {}
}
