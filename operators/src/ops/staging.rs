//! Holds back the rows of a new operator until they have all come, and then hands them on in slices.
//!
//! A window would otherwise get its rows in the order of their hashes, and rank a partition anew for each slice. Cells
//! would likewise be evaluated anew each time that a slice moved their totals.
//!
//! State: the rows that it has yet to hand on.
//! Cost: that of sorting them.

use crate::ops::operator::{Debris, Edit, HeapSize, Measure, Operator, Site};
use crate::state::edit::move_edits;
use crate::state::sorter::Sorter;
use crate::value::SortKey;

/// Its first input is the rows. Its second is those that it has [released](Staging::release), which it passes on.
pub struct Staging {
    sorter: Sorter,
    site: Site,
}

impl Staging {
    /// The operator for one worker, which hands on its rows in an order, if it is given one.
    pub fn new(order: Vec<SortKey>, site: Site) -> Self {
        Staging { sorter: Sorter::new(order), site }
    }

    /// Takes out about `limit` more rows, between two ticks. They must come back on its second input in the next.
    pub fn release(&mut self, limit: usize) -> Vec<Edit> {
        self.sorter.release(limit)
    }

    /// Whether it holds nothing back any more.
    pub fn is_open(&self) -> bool {
        self.sorter.is_open()
    }
}

impl Operator for Staging {
    fn absorb(&mut self, port: usize, edits: &mut Vec<Edit>, out: &mut Vec<Edit>) {
        if port > 0 || self.is_open() {
            move_edits(edits, out);
        } else {
            out.extend(edits.drain(..).filter_map(|edit| self.sorter.sift(edit)));
        }
    }

    fn crumble(&mut self) -> Option<Debris> {
        Some(self.sorter.crumble())
    }

    fn measure(&self, sites: &mut [Measure]) {
        sites[self.site].bytes += self.sorter.heap_size() as u64;
    }
}
