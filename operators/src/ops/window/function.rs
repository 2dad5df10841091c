//! The functions that a window computes. The plan builds the others, such as `delta` and `share`, from these.

use serde::{Deserialize, Serialize};

use super::{End, Frame};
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
    /// The value that has so many rows before it in the frame.
    Nth(usize, Frame),
    /// The last value in the frame.
    Last(Frame),
    /// An aggregate over the frame, and whether equal values count once.
    Aggregate(AggregateFn, bool, Frame),
    /// A host's function of the frame.
    Hosted(Hosted<Framewise>, Frame),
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
            RowNumber | Rank | DenseRank | Ntile(_) | Smoothed(_) | Offset(1.., _) => return None,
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

    /// What its input must be.
    pub fn needs(&self) -> Option<Need> {
        match self {
            WindowFn::Aggregate(aggregate, ..) => aggregate.needs(),
            WindowFn::Weighted(..) | WindowFn::Smoothed(_) => Some(Need::Numbers),
            _ => None,
        }
    }

    /// The kind of its result, given that of its input.
    pub fn kind(&self, input: Kind) -> Kind {
        use WindowFn::*;
        match self {
            RowNumber | Rank | DenseRank | Ntile(_) => Kind::INT,
            Offset(_, default) => input.or(Kind::of(default.get(0))),
            Earlier(_) | Nth(..) | Last(_) => input,
            Weighted(..) | Smoothed(_) => Kind::FLOAT,
            Aggregate(function, ..) => function.kind(input),
            Hosted(..) => Kind::ANY,
        }
    }
}
