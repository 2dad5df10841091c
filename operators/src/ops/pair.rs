//! Makes one edit of the remove and the add that an identity has in a tick.
//!
//! An operator that keeps rows by some other key sees a row that changes that key as two halves,
//! perhaps on two workers. This puts them together again, on the worker that owns the identity.
//!
//! State: none between ticks.
//! Cost: O(1) for an edit, and nothing in a tick that only adds or only removes.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use foldhash::fast::RandomState;

use crate::ops::operator::{Edit, Measure, Operator, Tick};
use crate::state::edit::move_edits;
use crate::value::{Key, KeyBuf, SortKey};

/// Merges each identity's remove and add into one edit. Every edit of an identity must come to the same worker.
pub struct Pair {
    identity: Vec<SortKey>,
    waiting: Vec<Edit>,
}

impl Pair {
    /// The operator for one worker, given the columns of a row's identity.
    pub fn new(identity: Vec<SortKey>) -> Self {
        Pair { identity, waiting: Vec::new() }
    }
}

impl Operator for Pair {
    fn absorb(&mut self, _port: usize, edits: &mut Vec<Edit>, _out: &mut Vec<Edit>) {
        move_edits(edits, &mut self.waiting);
    }

    fn settle(&mut self, _tick: Tick, out: &mut Vec<Edit>) {
        *out = std::mem::take(&mut self.waiting);
        pair_up(out, &self.identity, &mut KeyBuf::default());
    }

    fn bytes_to_settle(&self) -> usize {
        3 * size_of::<Edit>()
    }

    fn measure(&self, _sites: &mut [Measure]) {}
}

/// Merges the halves among edits that have at most one old row and one new row for each identity.
pub(crate) fn pair_up(edits: &mut Vec<Edit>, identity: &[SortKey], keys: &mut KeyBuf) {
    // A pair needs both an add and a remove.
    if edits.iter().all(|edit| edit.old.is_some()) || edits.iter().all(|edit| edit.new.is_some()) {
        return;
    }
    let mut halves = HashMap::<Key, usize, RandomState>::default();
    for at in 0..edits.len() {
        let ((Some(row), None) | (None, Some(row))) = (&edits[at].old, &edits[at].new) else { continue };
        match halves.entry(keys.position(row, identity)) {
            Entry::Vacant(vacant) => {
                vacant.insert(at);
            }
            Entry::Occupied(first) => {
                // This half moves into the first, and leaves an empty edit that is dropped below.
                let old = edits[at].old.take();
                let new = edits[at].new.take();
                let first = &mut edits[first.remove()];
                *first = Edit { old: first.old.take().or(old), new: first.new.take().or(new) };
            }
        }
    }
    edits.retain(|edit| edit.old != edit.new);
}
