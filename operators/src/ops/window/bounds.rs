//! Finds a frame in a partition: the ranks that a row sees, and those that see a mark.

use std::ops::Range;

use super::pass::{Mark, Pass};
use super::{End, Frame};
use crate::value::{Key, Row, SortKey};

impl Frame {
    /// The ranks in a row's frame.
    pub(super) fn of(&self, pass: &mut Pass<'_>, rank: usize) -> Range<usize> {
        let row = pass.reader.row(rank);
        let start = self.preceding.before(pass, rank, row);
        let end = self.following.after(pass, rank + 1, row);
        start..end
    }

    /// The ranks of the rows whose frames have a mark, or had it.
    pub(super) fn reach(&self, pass: &mut Pass<'_>, mark: &Mark<'_>) -> Range<usize> {
        // The frame is mirrored: a row before the mark sees it if the frame's following end goes that far.
        let start = self.following.before(pass, mark.ranks().start, mark.row());
        let end = self.preceding.after(pass, mark.ranks().end, mark.row());
        start..end
    }
}

impl End {
    /// The first rank within this distance before a row that starts at `start`.
    fn before(self, pass: &mut Pass<'_>, start: usize, row: &Row) -> usize {
        match self {
            End::Unbounded => 0,
            End::Rows(count) => start.saturating_sub(count),
            _ => {
                let bound = self.bound(pass, row, true);
                pass.rows.rank(|position| *position < bound)
            }
        }
    }

    /// The first rank past this distance after a row that ends at `end`.
    fn after(self, pass: &mut Pass<'_>, end: usize, row: &Row) -> usize {
        match self {
            End::Unbounded => pass.len(),
            End::Rows(count) => end.saturating_add(count).min(pass.len()),
            _ => {
                let bound = self.bound(pass, row, false);
                pass.rows.rank(|position| position.is_up_to(&bound))
            }
        }
    }

    /// What the position of a row exactly this far away would start with.
    pub(super) fn bound(self, pass: &mut Pass<'_>, row: &Row, backwards: bool) -> Key {
        if let Some(&SortKey { column, descending, .. }) = pass.order.first() {
            let below = backwards != descending;
            if let Some(bound) = self.away_from(row.get(column), below, descending, pass.keys) {
                return bound;
            }
        }
        // With no distance to measure, the frame ends with the row's peers.
        pass.peers_of(row)
    }
}
