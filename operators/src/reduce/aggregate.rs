//! The aggregate functions: their names, and what each needs to be kept.

use serde::{Deserialize, Serialize};

use crate::expr::Kind;

/// An aggregate function.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "they are named as in a document")]
pub enum AggregateFn {
    Count,
    Sum,
    Avg,
    Variance,
    Stddev,
    VarPop,
    StddevPop,
    Min,
    Max,
}

/// One aggregate of a Reduce.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Aggregate {
    /// What it computes.
    pub function: AggregateFn,
    /// The position of its input; `None` counts rows.
    pub column: Option<usize>,
    /// Whether equal values count once.
    pub distinct: bool,
}

/// How much of a column's moments must be kept. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Power {
    Count,
    Sum,
    Squares,
}

impl AggregateFn {
    /// Every function, with its name.
    pub const ALL: [(&str, AggregateFn); 9] = [
        ("count", AggregateFn::Count),
        ("sum", AggregateFn::Sum),
        ("avg", AggregateFn::Avg),
        ("variance", AggregateFn::Variance),
        ("stddev", AggregateFn::Stddev),
        ("var_pop", AggregateFn::VarPop),
        ("stddev_pop", AggregateFn::StddevPop),
        ("min", AggregateFn::Min),
        ("max", AggregateFn::Max),
    ];

    /// The function with this name, in any case.
    pub fn named(name: &str) -> Option<AggregateFn> {
        Self::ALL.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, function)| *function)
    }

    /// Its name in a document.
    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].0
    }

    /// Whether it takes only numbers. The plan must keep anything else from reaching it.
    pub fn needs_numbers(self) -> bool {
        self.power() > Some(Power::Count)
    }

    /// Whether it can have no result, as a sum that overflows has none.
    pub fn can_fail(self) -> bool {
        self == AggregateFn::Sum
    }

    /// The kind of its result, given that of its input.
    pub fn kind(self, input: Kind) -> Kind {
        match self {
            AggregateFn::Count => Kind::INT,
            AggregateFn::Sum => input.numbers(),
            AggregateFn::Min | AggregateFn::Max => input,
            _ => Kind::FLOAT,
        }
    }

    /// The moments that it needs, or `None` if it needs the values themselves.
    pub(super) fn power(self) -> Option<Power> {
        match self {
            AggregateFn::Count => Some(Power::Count),
            AggregateFn::Sum | AggregateFn::Avg => Some(Power::Sum),
            AggregateFn::Min | AggregateFn::Max => None,
            _ => Some(Power::Squares),
        }
    }
}
