//! Frames: the rows that each row's value is drawn from, and so the rows that each change reaches.
//!
//! A range is measured exactly, with a float as the decimal that prints it. So a later row's frame
//! never starts or ends earlier, and a row is in another's frame just when that is in its mirrored one.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::pass::{Mark, Pass};
use crate::value::digits::Digits;
use crate::value::{Datum, Key, KeyBuf, Row, SortKey};

/// How far a row's frame goes each way. It always has the row itself.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "they are named as in a document")]
pub struct Frame {
    pub preceding: End,
    pub following: End,
}

/// How far a frame goes one way.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum End {
    /// To the edge of the partition.
    Unbounded,
    /// So many rows.
    Rows(usize),
    /// To the last of the row's peers.
    Peers,
    /// To rows whose one sort key is this far from the row's. From a key that is no finite number, to its peers.
    Number(Digits),
    /// Likewise for a time, in microseconds.
    Micros(i64),
}

impl Frame {
    /// The whole partition.
    pub const WHOLE: Frame = Frame { preceding: End::Unbounded, following: End::Unbounded };
    /// From the start to this row.
    pub const RUNNING: Frame = Frame { preceding: End::Unbounded, following: End::Rows(0) };

    /// The ranks in a row's frame.
    pub(super) fn of(&self, pass: &mut Pass<'_>, rank: usize) -> Range<usize> {
        let row = pass.reader.row(rank);
        self.preceding.before(pass, rank, row)..self.following.after(pass, rank + 1, row)
    }

    /// The ranks of the rows whose frames have a mark, or had it.
    pub(super) fn reach(&self, pass: &mut Pass<'_>, mark: &Mark<'_>) -> Range<usize> {
        let (ranks, row) = (mark.ranks(), mark.row());
        self.following.before(pass, ranks.start, row)..self.preceding.after(pass, ranks.end, row)
    }

    /// The frame with no rows in place of an unbounded end.
    pub(super) fn closed(&self) -> Frame {
        let closed = |end| if end == End::Unbounded { End::Rows(0) } else { end };
        Frame { preceding: closed(self.preceding), following: closed(self.following) }
    }
}

impl End {
    /// Whether a row that comes or goes within the frame pushes or pulls another across this end.
    pub(super) fn shifts(self) -> bool {
        matches!(self, End::Rows(1..))
    }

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
    fn bound(self, pass: &mut Pass<'_>, row: &Row, backwards: bool) -> Key {
        let measured = pass.order.first().and_then(|&SortKey { column, descending }| {
            self.away_from(row.get(column), backwards != descending, descending, pass.keys)
        });
        measured.unwrap_or_else(|| pass.peers_of(row))
    }

    /// The place in one column's order of the value that is this far below a key, or else above it, if that can be measured.
    pub(crate) fn away_from(
        self,
        key: Datum<'_>,
        below: bool,
        descending: bool,
        keys: &mut KeyBuf,
    ) -> Option<Key> {
        Some(match self {
            End::Number(size) => keys
                .position_of_number(key.as_digits()?.stepped(Digits { negative: below, ..size }), descending),
            End::Micros(size) => {
                let micros = key.as_instant()?.micros().saturating_add(if below { -size } else { size });
                keys.position_of_time(micros, descending)
            }
            _ => return None,
        })
    }
}
