//! The state that a partition keeps between ticks for an aggregate that slides.

use std::ops::Range;

use crate::ops::operator::HeapSize;
use crate::ops::reduce::{Tallier, Tally};
use crate::state::tree::follow;
use crate::value::Row;

/// The state of the column at `slot`, over the rows of these ranks.
pub(super) struct Slider {
    pub slot: usize,
    pub ranks: Range<usize>,
    pub tally: Tally,
}

impl Slider {
    pub fn heap_size(&self) -> usize {
        size_of::<Slider>() + self.tally.heap_size()
    }

    /// If it is the slider of the column at `slot`, has it follow the removal of the partition's first row.
    pub fn shed(&mut self, slot: usize, first: &Row, tallier: &mut Tallier) {
        if self.slot == slot {
            if self.ranks.contains(&0) {
                tallier.fold(&mut self.tally, first, -1);
            }
            follow(&mut self.ranks, 0, -1);
        }
    }
}
