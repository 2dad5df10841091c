//! Keeps every row of a stream that comes this far, so that whatever reads them can be built again.
//!
//! State: every row.
//! Cost: O(1) for a row.

use crate::ops::operator::{Debris, Edit, HeapSize, Measure, Operator, Persist, Scan, Site};
use crate::state::edit::move_edits;
use crate::state::row_set::RowSet;

/// Stores its input, and passes it on.
pub struct Keep {
    rows: RowSet,
    site: Site,
}

impl Keep {
    /// The operator for one worker, whose state is attributed to `site`.
    pub fn new(site: Site) -> Self {
        Keep { rows: RowSet::default(), site }
    }
}

impl Operator for Keep {
    fn absorb(&mut self, _port: usize, edits: &mut Vec<Edit>, out: &mut Vec<Edit>) {
        self.rows.apply(edits);
        move_edits(edits, out);
    }

    fn crumble(&mut self) -> Option<Debris> {
        Some(self.rows.crumble())
    }

    fn measure(&self, sites: &mut [Measure]) {
        sites[self.site].bytes += self.rows.heap_size() as u64;
    }

    fn output(&self) -> Option<&dyn Scan> {
        Some(&self.rows)
    }

    fn state(&mut self) -> Option<&mut dyn Persist> {
        Some(&mut self.rows)
    }
}
