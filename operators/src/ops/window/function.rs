//! The functions that a window computes. The plan builds the others, such as `delta` and `share`, from these.

use serde::{Deserialize, Serialize};

use super::carry::Carry;
use super::{End, Extent, Frame};
use crate::expr::hosted::{Framewise, Hosted};
use crate::expr::{Kind, Need, Period};
use crate::ops::reduce::AggregateFn;
use crate::value::Row;
use crate::value::time::DAY;

/// A function of a row's place in its partition, or of the values around it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum WindowFn {
    /// Its place, from 1.
    RowNumber,
    /// The place of its first peer.
    Rank,
    /// How many sets of peers there are up to its own.
    DenseRank,
    /// Which of so many nearly equal runs it is in. The longer ones come first.
    Ntile(usize),
    /// The value so many rows ahead, or behind if that is negative; past the edge, the one value of this row.
    Offset(isize, Row),
    /// The value in the last row whose one sort key, a time, is exactly this much earlier.
    Earlier(Period),
    /// The sum of each of these weights times the value that many rows behind, over a divisor.
    Weighted(Vec<f64>, f64),
    /// The exponentially weighted mean so far, with this weight on each new value. A null leaves it as it was.
    Smoothed(f64),
    /// Formulas that also read their values in the row before.
    Carried(Carry),
    /// The value that has so many rows before it in the frame.
    Nth(usize, Frame),
    /// The last value in the frame.
    Last(Frame),
    /// An aggregate over the frame, and whether equal values count once.
    Aggregate(AggregateFn, bool, Frame),
    /// A host's function of the frame.
    Hosted(Hosted<Framewise>, Frame),
    /// A function over rows that are no plain frame.
    Irregular(FrameFn, Extent),
}

/// A function of the values in a frame, as [`WindowFn`] has each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the type's own line says it")]
pub enum FrameFn {
    Nth(usize),
    Last,
    Aggregate(AggregateFn, bool),
}

impl FrameFn {
    /// The window function that it is over some rows.
    pub fn over(self, extent: Extent) -> WindowFn {
        match (self, extent.as_frame()) {
            (FrameFn::Nth(before), Some(frame)) => WindowFn::Nth(before, frame),
            (FrameFn::Last, Some(frame)) => WindowFn::Last(frame),
            (FrameFn::Aggregate(function, distinct), Some(frame)) => {
                WindowFn::Aggregate(function, distinct, frame)
            }
            (function, None) => WindowFn::Irregular(function, extent),
        }
    }
}

/// How far behind a row its value is drawn from: so many rows, and all those within so many microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the type's own line says it")]
pub struct Lookback {
    pub rows: usize,
    pub micros: i64,
}

impl WindowFn {
    /// How far it looks back, if that is bounded, and it looks no further ahead than the row's peers.
    pub fn lookback(&self) -> Option<Lookback> {
        use WindowFn::*;
        let (rows, micros) = match self {
            RowNumber | Rank | DenseRank | Ntile(_) | Smoothed(_) | Offset(1.., _) | Irregular(..) => {
                return None;
            }
            Carried(carry) => carry.forgets_after.map_or((1, 0), |micros| (0, micros)),
            Offset(behind, _) => (behind.unsigned_abs(), 0),
            // A month before 31 March is 28 February.
            Earlier(period @ Period::Months(_)) => (0, period.longest().saturating_add(3 * DAY)),
            Earlier(period) => (0, period.longest()),
            Weighted(weights, _) => (weights.len() - 1, 0),
            Nth(_, frame) | Last(frame) | Aggregate(.., frame) | Hosted(_, frame) => {
                match (frame.preceding, frame.following) {
                    (End::Rows(rows), End::Rows(0)) => (rows, 0),
                    (End::Micros(micros), End::Peers) => (0, micros),
                    (End::Peers, End::Peers) => (0, 0),
                    _ => return None,
                }
            }
        };
        Some(Lookback { rows, micros })
    }

    /// Its aggregate, if it is one, and whether equal values count once.
    pub fn aggregate(&self) -> Option<(&AggregateFn, bool)> {
        match self {
            WindowFn::Aggregate(function, distinct, _)
            | WindowFn::Irregular(FrameFn::Aggregate(function, distinct), _) => Some((function, *distinct)),
            _ => None,
        }
    }

    /// The rows that it is over, if it takes a frame.
    pub fn extent(&self) -> Option<Extent> {
        use WindowFn::*;
        match self {
            Nth(_, frame) | Last(frame) | Aggregate(.., frame) | Hosted(_, frame) => Some((*frame).into()),
            Irregular(_, extent) => Some(*extent),
            _ => None,
        }
    }

    /// What its input must be.
    pub fn needs(&self) -> Option<Need> {
        match self {
            WindowFn::Weighted(..) | WindowFn::Smoothed(_) => Some(Need::Numbers),
            _ => self.aggregate()?.0.needs(),
        }
    }

    /// The kind of its result, given that of its input.
    pub fn kind(&self, input: Kind) -> Kind {
        use WindowFn::*;
        match self {
            RowNumber | Rank | DenseRank | Ntile(_) => Kind::INT,
            Offset(_, default) => input.or(Kind::of(default.get(0))),
            Earlier(_) | Nth(..) | Last(_) | Irregular(FrameFn::Nth(_) | FrameFn::Last, _) => input,
            Weighted(..) | Smoothed(_) => Kind::FLOAT,
            Aggregate(function, ..) | Irregular(FrameFn::Aggregate(function, _), _) => function.kind(input),
            Hosted(..) => Kind::ANY,
            Carried(_) => Kind::JSON,
        }
    }
}
