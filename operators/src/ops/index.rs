//! Runs an [`Index`] as an operator, which applies each edit and then passes it on.
//!
//! Every row of a key must come to the same worker.

use crate::ops::operator::{Debris, Edit, HeapSize, Keyed, Measure, Operator, Persist, Scan, Site};
use crate::state::edit::move_edits;
use crate::state::index::Index;

impl Operator for Index {
    fn absorb(&mut self, _port: usize, edits: &mut Vec<Edit>, out: &mut Vec<Edit>) {
        self.apply(edits);
        move_edits(edits, out);
    }

    fn crumble(&mut self) -> Option<Debris> {
        Some(Index::crumble(self))
    }

    fn measure(&self, sites: &mut [Measure]) {
        sites[self.site()].bytes += self.heap_size() as u64;
    }

    fn held(&self) -> Option<(Site, usize)> {
        Some((self.site(), self.row_count()))
    }

    fn output(&self) -> Option<&dyn Scan> {
        Some(self)
    }

    fn keyed(&self) -> Option<&dyn Keyed> {
        Some(self)
    }

    fn state(&mut self) -> Option<&mut dyn Persist> {
        Some(self)
    }

    fn as_index(&self) -> Option<&Index> {
        Some(self)
    }
}
