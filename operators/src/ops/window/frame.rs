//! Frames: the rows that each row's value is drawn from, and so the rows that each change reaches.
//!
//! A range is measured exactly, with a float as the decimal that prints it. So a later row's frame
//! never starts or ends earlier, and a row is in another's frame just when that is in its mirrored one.

use serde::{Deserialize, Serialize};

use crate::value::digits::Digits;
use crate::value::{Datum, Key, KeyBuf};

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

    /// The place in one column's order of the value that is this far below a key, or else above it, if that can be measured.
    pub(crate) fn away_from(
        self,
        key: Datum<'_>,
        below: bool,
        descending: bool,
        keys: &mut KeyBuf,
    ) -> Option<Key> {
        match self {
            End::Number(size) => {
                let step = Digits { negative: below, ..size };
                let number = key.as_digits()?.stepped(step);
                Some(keys.position_of_number(number, descending))
            }
            End::Micros(size) => {
                let step = if below { -size } else { size };
                let micros = key.as_instant()?.micros().saturating_add(step);
                Some(keys.position_of_time(micros, descending))
            }
            _ => None,
        }
    }
}
