//! The `window` stage, as it is written.

use tallyflow_operators::expr::{Expr, Zone};
use tallyflow_operators::ops::reduce::AggregateFn;
use tallyflow_operators::ops::window::{Distance, End, Extent, Frame, FrameFn, WindowFn};
use tallyflow_operators::value::Row;

use super::aggregate::constants;
use super::bucket::zone;
use super::condition::Condition;
use super::fields::Fields;
use super::frame::{frame, period};
use super::sort::{SortBy, sort_key};
use super::tree::Node;
use crate::data::error::did_you_mean;
use crate::data::{Code, Error, Result};
use crate::front::text::Text;

#[derive(Clone, Debug)]
pub(crate) struct Window {
    pub name: Text,
    pub function: Text,
    pub calculation: Calculation,
    pub field: Option<Text>,
    pub partition: Vec<Text>,
    pub order: Vec<SortBy>,
    /// The rows that an aggregate takes, if not all.
    pub filter: Option<Condition>,
    /// The zone on whose clock `periods` is counted, if not UTC.
    pub zone: Option<Zone>,
}

/// What a window computes.
#[derive(Clone, Debug)]
pub(crate) enum Calculation {
    /// A function that the window operator has itself.
    Plain(WindowFn),
    PercentRank,
    CumeDist,
    /// The difference from the value that `earlier` finds, or that difference over it.
    Delta {
        earlier: WindowFn,
        relative: bool,
    },
    Ewma(f64),
    /// A share, over that of `base` if there is one.
    Share {
        cumulative: bool,
        base: Option<Text>,
    },
    /// An aggregate or a registered function, which only the engine knows.
    Named {
        frame: Option<Extent>,
        constants: Vec<Expr>,
        distinct: bool,
    },
}

pub(super) const KEYS: &[&str] = &[
    "fn",
    "as",
    "partitionBy",
    "orderBy",
    "field",
    "frame",
    "n",
    "offset",
    "default",
    "periods",
    "tz",
    "args",
    "distinct",
    "where",
    "alpha",
    "cumulative",
    "base",
    "kernel",
    "maxLag",
    "normalize",
    "decay",
    "shape",
    "scale",
];

/// How many of [`KEYS`], from the first, every function takes.
const COMMON: usize = 4;

type ReadCalculation = fn(&Fields<'_>) -> Result<Calculation>;

/// Each function, with its own keys and their reader.
const FUNCTIONS: [(&str, &[&str], ReadCalculation); 20] = [
    ("row_number", &[], |_| Ok(Calculation::Plain(WindowFn::RowNumber))),
    ("rank", &[], |_| Ok(Calculation::Plain(WindowFn::Rank))),
    ("dense_rank", &[], |_| Ok(Calculation::Plain(WindowFn::DenseRank))),
    ("percent_rank", &[], |_| Ok(Calculation::PercentRank)),
    ("cume_dist", &[], |_| Ok(Calculation::CumeDist)),
    ("ntile", &["n"], |keys| {
        Ok(Calculation::Plain(WindowFn::Ntile(keys.required("n", Node::positive_count)?)))
    }),
    ("lag", &["field", "offset", "default"], |keys| offset(keys, -1)),
    ("lead", &["field", "offset", "default"], |keys| offset(keys, 1)),
    ("delta", &["field", "periods", "tz"], |keys| delta(keys, false)),
    ("pct_change", &["field", "periods", "tz"], |keys| delta(keys, true)),
    ("first_value", &["field", "frame"], |keys| framed(keys, Frame::WHOLE, FrameFn::Nth(0))),
    ("last_value", &["field", "frame"], |keys| framed(keys, Frame::WHOLE, FrameFn::Last)),
    ("nth_value", &["field", "frame", "n"], nth_value),
    ("running_sum", &["field", "frame"], |keys| framed(keys, Frame::RUNNING, SUM)),
    ("running_avg", &["field", "frame"], |keys| framed(keys, Frame::RUNNING, AVG)),
    ("moving_avg", &["field", "frame"], moving_avg),
    ("ewma", &["field", "alpha"], ewma),
    ("share", &["field", "cumulative"], |keys| share(keys, None)),
    ("lift", &["field", "base", "cumulative"], |keys| share(keys, Some(keys.required("base", Node::text)?))),
    (
        "distributed_lag",
        &["field", "kernel", "maxLag", "normalize", "decay", "shape", "scale"],
        distributed_lag,
    ),
];

pub(crate) fn window_functions<'a>() -> impl Iterator<Item = &'a str> {
    FUNCTIONS.into_iter().map(|(name, ..)| name)
}

impl Window {
    pub(super) fn read(stage: &Fields<'_>) -> Result<Window> {
        let function = stage.required("fn", Node::text)?;
        let what = format!("`{:.100}`", function.value);
        let keys = stage.called(&what);
        let built_in = FUNCTIONS.iter().find(|(name, ..)| name.eq_ignore_ascii_case(&function.value));
        let calculation = match built_in {
            Some((_, own, read)) => {
                keys.forbid(KEYS[COMMON..].iter().copied().filter(|key| !own.contains(key)))?;
                // A function that takes a `field` must be given one.
                if own.contains(&"field") {
                    keys.required("field", |_| Ok(()))?;
                }
                read(&keys)?
            }
            None => named(&keys)?,
        };
        let window = Window {
            name: stage.required("as", Node::text)?,
            function,
            calculation,
            field: keys.optional("field", Node::text)?.filter(|field| field.value != "*"),
            partition: keys.optional("partitionBy", Node::names)?.unwrap_or_default(),
            order: keys.optional("orderBy", |keys| keys.list(sort_key))?.unwrap_or_default(),
            filter: keys.optional("where", Condition::read)?,
            zone: zone(&keys)?,
        };
        if !window.measures_time() {
            keys.called("a number of rows as `periods`").forbid(["tz"])?;
        }
        let is_unordered = matches!(
            window.calculation,
            Calculation::Share { cumulative: false, .. } | Calculation::Named { frame: None, .. }
        );
        if window.order.is_empty() && !is_unordered {
            return Err(keys.refuse(Code::MissingKey, "needs `orderBy`"));
        }
        let is_range = window.ends().any(|end| matches!(end, End::Number(_) | End::Micros(_)));
        if window.order.len() > 1 && (is_range || window.measures_time()) {
            let measure = if is_range { "a `range` frame" } else { "a duration in `periods`" };
            let message =
                format!("{measure} measures one sort key, but `orderBy` has {}", window.order.len());
            return Err(Error::new(Code::InvalidParameter, message).at(&window.order[1].field.span));
        }
        Ok(window)
    }

    /// The ends of its frame, if it has one.
    fn ends(&self) -> impl Iterator<Item = End> {
        let extent = match &self.calculation {
            Calculation::Plain(function) => function.extent(),
            Calculation::Named { frame, .. } => *frame,
            _ => None,
        };
        let bounds = extent.into_iter().flat_map(|extent| [extent.start, extent.end]);
        bounds.filter_map(|bound| if let Distance::Plain(end) = bound.distance() { Some(end) } else { None })
    }

    /// Whether its sort key must be a time.
    pub fn measures_time(&self) -> bool {
        matches!(self.calculation, Calculation::Delta { earlier: WindowFn::Earlier(_), .. })
            || self.ends().any(|end| matches!(end, End::Micros(_)))
    }

    /// Whether its sort key must be a number.
    pub fn measures_numbers(&self) -> bool {
        self.ends().any(|end| matches!(end, End::Number(_)))
    }

    /// The columns that it reads.
    pub fn names(&self) -> impl Iterator<Item = &Text> {
        let base = if let Calculation::Share { base, .. } = &self.calculation { base.as_ref() } else { None };
        self.partition.iter().chain(self.order.iter().map(|key| &key.field)).chain(&self.field).chain(base)
    }
}

fn named(keys: &Fields<'_>) -> Result<Calculation> {
    let own = ["field", "frame", "args", "distinct", "where"];
    let function = keys.required("fn", Node::text)?;
    if let Err(refusal) = keys.forbid(KEYS[COMMON..].iter().copied().filter(|key| !own.contains(key))) {
        // A key that only a window function takes most likely means that the name of one is misspelt.
        if did_you_mean(&function.value, &Vec::from_iter(window_functions())).is_some() {
            let error =
                Error::unknown(Code::UnknownFunction, "function", &function.value, window_functions());
            return Err(error.at(&function.span));
        }
        return Err(refusal);
    }
    Ok(Calculation::Named {
        frame: keys.optional("frame", frame)?,
        constants: constants(keys)?,
        distinct: keys.optional("distinct", Node::flag)?.unwrap_or(false),
    })
}

fn offset(keys: &Fields<'_>, direction: isize) -> Result<Calculation> {
    let rows = keys.optional("offset", Node::count)?.unwrap_or(1).try_into().unwrap_or(isize::MAX);
    let default = keys.optional("default", Node::value)?.unwrap_or_default();
    Ok(Calculation::Plain(WindowFn::Offset(direction * rows, default)))
}

fn delta(keys: &Fields<'_>, relative: bool) -> Result<Calculation> {
    let back = |rows: usize| WindowFn::Offset(-rows.try_into().unwrap_or(isize::MAX), Row::default());
    let earlier = keys.optional("periods", |periods| {
        if let Ok(rows) = periods.positive_count() {
            return Ok(back(rows));
        }
        let wanted = "a number of rows, 1 or more, or a duration such as `1d` or `1mo`";
        period(periods).map(WindowFn::Earlier).ok_or_else(|| periods.expected(wanted))
    })?;
    Ok(Calculation::Delta { earlier: earlier.unwrap_or(back(1)), relative })
}

fn framed(keys: &Fields<'_>, default: Frame, function: FrameFn) -> Result<Calculation> {
    Ok(Calculation::Plain(function.over(keys.optional("frame", frame)?.unwrap_or(default.into()))))
}

const SUM: FrameFn = FrameFn::Aggregate(AggregateFn::Sum, false);
const AVG: FrameFn = FrameFn::Aggregate(AggregateFn::Avg, false);

fn nth_value(keys: &Fields<'_>) -> Result<Calculation> {
    let before = keys.required("n", Node::positive_count)? - 1;
    framed(keys, Frame::WHOLE, FrameFn::Nth(before))
}

fn moving_avg(keys: &Fields<'_>) -> Result<Calculation> {
    let frame = keys.required("frame", frame)?;
    if [frame.start.distance(), frame.end.distance()].contains(&Distance::Plain(End::Unbounded)) {
        let predicate =
            "needs a size for both ends of its `frame`, and `preceding` is unbounded unless it is given";
        return Err(keys.refuse(Code::InvalidParameter, predicate));
    }
    Ok(Calculation::Plain(AVG.over(frame)))
}

fn ewma(keys: &Fields<'_>) -> Result<Calculation> {
    let alpha =
        |alpha: &Node| alpha.number("a number above 0 and at most 1", |alpha| alpha > 0.0 && alpha <= 1.0);
    keys.required("alpha", alpha).map(Calculation::Ewma)
}

fn share(keys: &Fields<'_>, base: Option<Text>) -> Result<Calculation> {
    Ok(Calculation::Share { cumulative: keys.optional("cumulative", Node::flag)?.unwrap_or(false), base })
}

fn distributed_lag(keys: &Fields<'_>) -> Result<Calculation> {
    type Weight = fn(f64, f64, f64) -> f64;
    let kernels: [(&str, Option<Weight>); 3] =
        [("geometric", None), ("weibull_cdf", Some(weibull_cdf)), ("weibull_pdf", Some(weibull_pdf))];
    let weibull =
        keys.required("kernel", |kernel| kernel.choice(Code::InvalidParameter, "kernel", &kernels))?;
    let most = keys.required("maxLag", |most| {
        let count = most.count().ok().filter(|count| (1..=10_000).contains(count));
        count.ok_or_else(|| most.expected("a whole number from 1 to 10000"))
    })?;
    let lags = (0..=most).map(|lag| lag as f64);
    let weights: Vec<f64> = if let Some(weight) = weibull {
        keys.called("a Weibull kernel").forbid(["decay"])?;
        let positive =
            |key| keys.required(key, |node| node.number("a number above 0", |number| number > 0.0));
        let shape = positive("shape")?;
        let scale = positive("scale")?;
        lags.map(|lag| weight(lag, shape, scale)).collect()
    } else {
        keys.called("the geometric kernel").forbid(["shape", "scale"])?;
        let decay = keys.required("decay", |decay| {
            decay.number("a number from 0 and below 1", |decay| (0.0..1.0).contains(&decay))
        })?;
        lags.map(|lag| libm::pow(decay, lag)).collect()
    };
    let total: f64 = weights.iter().sum();
    let divisor = if keys.optional("normalize", Node::flag)?.unwrap_or(true) { total } else { 1.0 };
    if divisor == 0.0 || !total.is_finite() {
        let predicate = format!("has weights that add up to {total}; choose another `shape` or `scale`");
        return Err(keys.refuse(Code::InvalidParameter, &predicate));
    }
    Ok(Calculation::Plain(WindowFn::Weighted(weights, divisor)))
}

/// The weight of a lag under the kernel `weibull_cdf`, which is one minus the distribution function.
fn weibull_cdf(lag: f64, shape: f64, scale: f64) -> f64 {
    libm::exp(-libm::pow(lag / scale, shape))
}

/// The weight of a lag under the kernel `weibull_pdf`, which is the density at `lag + 1`.
fn weibull_pdf(lag: f64, shape: f64, scale: f64) -> f64 {
    let z = (lag + 1.0) / scale;
    // Far out, the second factor overflows and the third is zero.
    let tail = libm::exp(-libm::pow(z, shape));
    if tail == 0.0 { 0.0 } else { shape / scale * libm::pow(z, shape - 1.0) * tail }
}
