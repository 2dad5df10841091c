//! Frames as SQL has them, which may count groups of peers, leave rows out, or lie wholly to one side of their row.
//!
//! Most are plain [`Frame`]s, and run as those. For the others, every row that a change could reach is evaluated.

use serde::{Deserialize, Serialize};

use super::{End, Frame};
use crate::value::Interval;

/// The rows from one bound to another, but for some around the row itself.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the type's own line says it")]
pub struct Extent {
    pub start: Bound,
    pub end: Bound,
    pub exclusion: Exclusion,
}

/// Where an [`Extent`] starts or ends, from its row.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "they are named as in SQL")]
pub enum Bound {
    Preceding(Distance),
    Following(Distance),
}

/// How far a [`Bound`] is from its row.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Distance {
    /// As a plain frame measures it.
    Plain(End),
    /// So many sets of peers.
    Groups(usize),
    /// An interval that has months, on the one sort key. No field of it is negative.
    Calendar(Interval),
}

/// The rows that an [`Extent`] leaves out.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exclusion {
    /// None.
    Nothing,
    /// The row itself.
    CurrentRow,
    /// The row and its peers.
    Group,
    /// Its peers, but not the row.
    Ties,
}

impl Bound {
    /// How far it is, whichever way.
    pub fn distance(self) -> Distance {
        let (Bound::Preceding(distance) | Bound::Following(distance)) = self;
        distance
    }
}

impl From<Frame> for Extent {
    fn from(frame: Frame) -> Extent {
        Extent {
            start: Bound::Preceding(Distance::Plain(frame.preceding)),
            end: Bound::Following(Distance::Plain(frame.following)),
            exclusion: Exclusion::Nothing,
        }
    }
}

impl Extent {
    /// The same rows as a plain frame, if they are one.
    pub fn as_frame(&self) -> Option<Frame> {
        let plain = |bound: Bound, is_outward: bool| match bound.distance() {
            Distance::Groups(0) => Some(End::Peers),
            Distance::Plain(end) if is_outward || matches!(end, End::Rows(0) | End::Peers) => Some(end),
            _ => None,
        };
        let frame = Frame {
            preceding: plain(self.start, matches!(self.start, Bound::Preceding(_)))?,
            following: plain(self.end, matches!(self.end, Bound::Following(_)))?,
        };
        (self.exclusion == Exclusion::Nothing).then_some(frame)
    }
}
