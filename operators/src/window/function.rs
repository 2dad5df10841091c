//! The functions that a window computes. The plan builds the others, such as `delta` and `share`, from these.

use serde::{Deserialize, Serialize};

use super::Frame;
use crate::expr::{Kind, Period};
use crate::hosted::{Framewise, Hosted};
use crate::reduce::AggregateFn;
use crate::value::Row;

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

impl WindowFn {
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
