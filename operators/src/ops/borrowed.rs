//! Counts the bytes of long rows on their way into an operator that keeps them as they are.
//!
//! Such a row is one allocation, however many hold it. If whatever gave it out holds it too, that one has counted it,
//! so these bytes are taken off the operator's own.

use crate::ops::operator::{Edit, Measure, Operator, Site};
use crate::state::edit::{growth_in_bytes, move_edits};

/// Passes edits on. It must be measured after the operator that it leads to.
pub struct BorrowedRows {
    site: Site,
    bytes: usize,
}

impl BorrowedRows {
    /// For an operator whose state is attributed to this site.
    pub fn new(site: Site) -> Self {
        BorrowedRows { site, bytes: 0 }
    }

    /// Whether the operator has any rows that it shares.
    pub fn has_any(&self) -> bool {
        self.bytes > 0
    }
}

impl Operator for BorrowedRows {
    fn absorb(&mut self, _port: usize, edits: &mut Vec<Edit>, out: &mut Vec<Edit>) {
        self.bytes = self.bytes.strict_add_signed(growth_in_bytes(edits));
        move_edits(edits, out);
    }

    fn measure(&self, sites: &mut [Measure]) {
        // In the middle of a tick, the operator may have yet to store some of the rows.
        let bytes = &mut sites[self.site].bytes;
        *bytes = bytes.saturating_sub(self.bytes as u64);
    }
}
