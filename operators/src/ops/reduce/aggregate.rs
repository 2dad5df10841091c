//! The aggregate functions: their names, what they take, and what they give.

use serde::{Deserialize, Serialize};

use crate::expr::hosted::{Hosted, Kernel, Start};
use crate::expr::{Kind, Need};
use crate::value::exact::{Moments, Power};
use crate::value::fault::Fault;
use crate::value::{Datum, Type};

/// An aggregate function, with its constant arguments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the built-in ones are named as in a document")]
pub enum AggregateFn {
    Count,
    Sum,
    Avg,
    /// The `avg` of SQL, which is a decimal unless some value is a float.
    DecimalAvg,
    Variance,
    Stddev,
    VarPop,
    StddevPop,
    Min,
    Max,
    BoolAnd,
    BoolOr,
    Median,
    Percentile(f64),
    First,
    Last,
    List,
    StringAgg(String),
    /// A host's invertible aggregate. Like the next two, it has the type of its result.
    Accumulator(Hosted<Start>, Type),
    /// A host's function of a column of floats.
    FloatKernel(Hosted<Kernel<f64>>, Type),
    /// A host's function of a column of ints.
    IntKernel(Hosted<Kernel<i64>>, Type),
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

impl Aggregate {
    pub(super) fn is_from_moments(&self) -> bool {
        self.function.power().is_some() && !self.distinct
    }

    /// Whether its result over some rows follows from a [partial](super::Phase) of each part of them.
    pub fn has_partials(&self) -> bool {
        use AggregateFn::*;
        self.is_from_moments() || matches!(self.function, Min | Max | BoolAnd | BoolOr)
    }
}

impl AggregateFn {
    /// The built-in functions. Those that take a constant have a stand-in for it.
    pub fn built_in() -> [AggregateFn; 17] {
        use AggregateFn::*;
        let percentile = Percentile(0.0);
        let string_agg = StringAgg(String::new());
        [
            Count, Sum, Avg, Variance, Stddev, VarPop, StddevPop, Min, Max, BoolAnd, BoolOr, Median,
            percentile, First, Last, List, string_agg,
        ]
    }

    /// The function with the constants that follow its input, or what is wrong with them.
    pub fn with_constants(self, constants: &[Datum<'_>]) -> Result<AggregateFn, String> {
        match (&self, constants) {
            (AggregateFn::Percentile(_), _) => {
                let fraction = if let [only] = constants { only.as_float() } else { None };
                match fraction {
                    Some(fraction @ 0.0..=1.0) => Ok(AggregateFn::Percentile(fraction)),
                    _ => Err("`percentile` takes one constant after its input: a number from 0 to 1".into()),
                }
            }
            (AggregateFn::StringAgg(_), [Datum::Text(separator)]) => {
                Ok(AggregateFn::StringAgg((*separator).into()))
            }
            (AggregateFn::StringAgg(_), _) => {
                Err("`string_agg` takes one constant after its input: the separator".into())
            }
            (_, []) => Ok(self),
            _ => Err(format!("`{}` takes only its input, and no more arguments", self.name())),
        }
    }

    /// Its name in a document.
    pub fn name(&self) -> &str {
        use AggregateFn::*;
        match self {
            Count => "count",
            Sum => "sum",
            Avg | DecimalAvg => "avg",
            Variance => "variance",
            Stddev => "stddev",
            VarPop => "var_pop",
            StddevPop => "stddev_pop",
            Min => "min",
            Max => "max",
            BoolAnd => "bool_and",
            BoolOr => "bool_or",
            Median => "median",
            Percentile(_) => "percentile",
            First => "first",
            Last => "last",
            List => "list",
            StringAgg(_) => "string_agg",
            Accumulator(code, _) => code.name(),
            FloatKernel(code, _) => code.name(),
            IntKernel(code, _) => code.name(),
        }
    }

    /// What its input must be. The plan must keep anything else from reaching it.
    pub fn needs(&self) -> Option<Need> {
        use AggregateFn::*;
        match self {
            Sum | Avg | DecimalAvg | Variance | Stddev | VarPop | StddevPop | Median | Percentile(_)
            | FloatKernel(..) => Some(Need::Numbers),
            IntKernel(..) => Some(Need::Ints),
            BoolAnd | BoolOr => Some(Need::Bools),
            StringAgg(_) => Some(Need::Text),
            Count | Min | Max | First | Last | List | Accumulator(..) => None,
        }
    }

    /// Whether its result depends on the order of the rows.
    pub fn follows_row_order(&self) -> bool {
        matches!(self, AggregateFn::First | AggregateFn::Last | AggregateFn::List | AggregateFn::StringAgg(_))
    }

    /// How much of its input's moments it needs, if those are all that it needs.
    pub(crate) fn power(&self) -> Option<Power> {
        use AggregateFn::*;
        match self {
            Count => Some(Power::Count),
            Sum | Avg | DecimalAvg => Some(Power::Sum),
            Variance | Stddev | VarPop | StddevPop => Some(Power::Squares),
            _ => None,
        }
    }

    /// The result of a function that has a [power](Self::power).
    #[inline]
    pub(crate) fn of_moments(&self, moments: &Moments) -> Result<Datum<'static>, Fault> {
        use AggregateFn::*;
        Ok(match self {
            Count => Datum::Int(moments.count()),
            Sum => moments.sum()?,
            Avg => moments.mean(),
            DecimalAvg => moments.decimal_mean(),
            _ => {
                let of_sample = matches!(self, Variance | Stddev);
                let root = matches!(self, Stddev | StddevPop);
                moments.variance(of_sample, root)
            }
        })
    }

    /// Whether its state can be saved, as all can but that of a host's accumulator with no way to.
    pub fn can_be_saved(&self) -> bool {
        match self {
            AggregateFn::Accumulator(code, _) => code.run(|start| Ok(start().save().is_some())) == Ok(true),
            _ => true,
        }
    }

    /// Whether it can have no result, as a sum that overflows has none.
    pub fn can_fail(&self) -> bool {
        use AggregateFn::*;
        matches!(self, Sum | List | StringAgg(_) | Accumulator(..) | FloatKernel(..) | IntKernel(..))
    }

    /// The kind of its result, given that of its input.
    pub fn kind(&self, input: Kind) -> Kind {
        use AggregateFn::*;
        match self {
            Count => Kind::INT,
            Sum => Need::Numbers.narrow(input),
            DecimalAvg if input == Kind::FLOAT => input,
            DecimalAvg => Kind::Number,
            Min | Max | First | Last => input,
            Avg | Variance | Stddev | VarPop | StddevPop | Median | Percentile(_) => Kind::FLOAT,
            BoolAnd | BoolOr => Kind::BOOL,
            List => Kind::Of(Type::Json),
            StringAgg(_) => Kind::Of(Type::Text),
            Accumulator(_, ty) | FloatKernel(_, ty) | IntKernel(_, ty) => Kind::Of(*ty),
        }
    }
}
