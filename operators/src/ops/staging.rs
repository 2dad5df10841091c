//! Holds back the rows of a new operator until they have all come, and then hands them on in slices.
//!
//! A window would otherwise get its rows in the order of their hashes, and rank a partition anew for each slice. Cells
//! would likewise be evaluated anew each time that a slice moved their totals.
//!
//! State: the rows that it has yet to hand on.
//! Cost: that of an [`Index`], twice for each row.

use std::cell::RefCell;
use std::rc::Rc;

use crate::ops::operator::{Debris, Edit, HeapSize, Measure, Operator};
use crate::state::edit::move_edits;
use crate::state::index::{Index, IndexSpec};
use crate::state::valve::Valve;
use crate::value::Row;

/// Its first input is the rows. Its second is those that it has [released](Staging::release), which it passes on.
pub struct Staging {
    held: Rc<RefCell<Index>>,
    valve: Valve,
}

impl Staging {
    /// The operator for one worker. It hands on each key's rows together, and in their order.
    pub fn new(spec: IndexSpec) -> Self {
        let held = Rc::new(RefCell::new(Index::new(spec)));
        Staging { valve: Valve::new(held.clone()), held }
    }

    /// Takes out about `limit` more rows, between two ticks. They must come back on its second input in the next.
    pub fn release(&self, limit: usize) -> Vec<Edit> {
        let mut rows = Vec::new();
        self.valve.open_further(limit, &mut |row| rows.push(Edit::remove(row)));
        self.held.borrow_mut().apply(&rows);
        rows.into_iter().map(|removal| Edit { old: None, new: removal.old }).collect()
    }

    /// Whether it holds nothing back any more.
    pub fn is_open(&self) -> bool {
        self.valve.is_open()
    }
}

impl Operator for Staging {
    fn absorb(&mut self, port: usize, edits: &mut Vec<Edit>, out: &mut Vec<Edit>) {
        if port > 0 || self.is_open() {
            return move_edits(edits, out);
        }
        let mut held_back = Vec::with_capacity(edits.len());
        let is_passed = |row: &mut Row| self.valve.admits(row);
        for mut edit in edits.drain(..) {
            out.extend(Edit::between(edit.old.take_if(is_passed), edit.new.take_if(is_passed)));
            held_back.push(edit);
        }
        self.held.borrow_mut().apply(&held_back);
    }

    fn crumble(&mut self) -> Option<Debris> {
        Some(self.held.borrow_mut().crumble())
    }

    fn measure(&self, sites: &mut [Measure]) {
        let held = self.held.borrow();
        sites[held.site()].bytes += held.heap_size() as u64;
    }
}
