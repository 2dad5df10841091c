//! Passes on the edits of all its inputs, whose rows the plan has given one layout and distinct identities.
//!
//! State: none.

use crate::ops::operator::{Edit, Measure, Operator, Site};
use crate::state::edit::move_edits;

/// Counts the edits of its inputs as it passes them on.
pub struct Union {
    site: Site,
    rows_out: u64,
}

impl Union {
    /// The operator for one worker, whose work is attributed to `site`.
    pub fn new(site: Site) -> Self {
        Union { site, rows_out: 0 }
    }
}

impl Operator for Union {
    fn absorb(&mut self, _port: usize, edits: &mut Vec<Edit>, out: &mut Vec<Edit>) {
        self.rows_out += edits.len() as u64;
        move_edits(edits, out);
    }

    fn measure(&self, sites: &mut [Measure]) {
        sites[self.site].rows_out += self.rows_out;
    }
}
