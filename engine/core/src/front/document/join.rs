//! The stages that read a second dataset by a key, as they are written: `join`, `lookup` and `related`.

use std::mem::discriminant;

use tallyflow_operators::ops::window::End;
use tallyflow_operators::value::{Datum, Interval, Row};

use super::aggregate::{Agg, aggs, is_lazy};
use super::condition::Condition;
use super::fields::{Fields, require_distinct};
use super::frame::distance;
use super::tree::Node;
use crate::data::{Code, Result};
use crate::front::text::Text;

/// Which rows of a stage's second input belong to a row.
#[derive(Clone, Debug)]
pub(crate) struct Link {
    /// The key's columns on each side.
    pub left: Vec<Text>,
    pub right: Vec<Text>,
    pub filter: Option<Condition>,
}

#[derive(Clone, Debug)]
pub(crate) struct Join {
    pub link: Link,
    pub mode: Mode,
    /// Whether only the last match counts.
    pub is_lookup: bool,
    pub select: Option<Vec<Text>>,
    pub prefix: String,
    pub as_of: Option<AsOf>,
    /// What must also be true of a pair.
    pub condition: Option<Condition>,
    pub within: Option<Nearness>,
    /// Whether it has `at: arrival`.
    pub at_arrival: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct AsOf {
    /// The column that gives each side's moment.
    pub left: Text,
    pub right: Text,
    pub tolerance: End,
}

/// A join's `within`.
#[derive(Clone, Debug)]
pub(crate) struct Nearness {
    /// The column that gives each side's moment.
    pub left: Text,
    pub right: Text,
    /// How far the right one may be before the left, and how far after, unless that is zero.
    pub before: Option<Row>,
    pub after: Option<Row>,
    /// One of those, which says whether they are numbers or durations.
    pub measure: End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Inner,
    Left,
    Right,
    Full,
    Semi,
    Anti,
}

#[derive(Clone, Debug)]
pub(crate) struct Related {
    pub link: Link,
    pub aggs: Vec<Agg>,
    pub is_lazy: bool,
}

pub(super) const KEYS: &[&str] =
    &["dataset", "on", "mode", "where", "select", "prefix", "condition", "within", "at"];
pub(super) const LOOKUP_KEYS: &[&str] =
    &["dataset", "on", "mode", "where", "select", "prefix", "condition", "within", "at", "asOf"];
pub(super) const WITHIN_KEYS: &[&str] = &["left", "right", "before", "after"];

const MODES: [(&str, Mode); 6] = [
    ("inner", Mode::Inner),
    ("left", Mode::Left),
    ("right", Mode::Right),
    ("full", Mode::Full),
    ("semi", Mode::Semi),
    ("anti", Mode::Anti),
];

impl Mode {
    /// Whether it gives the right rows that have no match.
    pub fn keeps_right(self) -> bool {
        matches!(self, Mode::Right | Mode::Full)
    }

    pub fn adds_columns(self) -> bool {
        !matches!(self, Mode::Semi | Mode::Anti)
    }
}

impl Link {
    fn read(stage: &Fields<'_>, needs_key: bool) -> Result<Link> {
        let pair = |node: &Node| {
            let sides = node.fields("a pair of columns, `{left, right}`", &["left", "right"])?;
            Ok((sides.required("left", Node::text)?, sides.required("right", Node::text)?))
        };
        let pairs = match needs_key {
            true => stage.required("on", |on| on.some("pair of columns", pair))?,
            false => stage.optional("on", |on| on.list(pair))?.unwrap_or_default(),
        };
        let (left, right) = pairs.into_iter().unzip();
        Ok(Link { left, right, filter: stage.optional("where", Condition::read)? })
    }
}

impl Join {
    pub(super) fn read(stage: &Fields<'_>, is_lookup: bool) -> Result<Join> {
        // A lookup can only be `inner` or `left`.
        let modes = if is_lookup { &MODES[..2] } else { &MODES[..] };
        let default = if is_lookup { Mode::Left } else { Mode::Inner };
        let mode = stage.optional("mode", |mode| mode.choice(Code::InvalidParameter, "mode", modes))?;
        let mode = mode.unwrap_or(default);
        if !mode.adds_columns() {
            stage.called("a `semi` or `anti` join adds no columns, and so").forbid(["select", "prefix"])?;
        }
        let select = stage.optional("select", Node::names)?;
        require_distinct(select.iter().flatten(), "columns")?;
        let prefix = stage.optional("prefix", Node::maybe_empty_text)?.unwrap_or_default();
        let as_of = stage.optional("asOf", AsOf::read)?;
        if as_of.is_some() {
            stage.called("a `lookup` with `asOf`").forbid(["condition", "within", "at"])?;
        }
        let condition = stage.optional("condition", Condition::read)?;
        let within = stage.optional("within", Nearness::read)?;
        let at_arrival = stage
            .optional("at", |at| at.choice(Code::InvalidParameter, "moment", &[("arrival", ())]))?
            .is_some();
        let needs_key = as_of.is_none() && condition.is_none() && within.is_none();
        if needs_key && stage.written("on").is_none() {
            return Err(stage.refuse(Code::MissingKey, "needs `on`, or a `condition` over both sides"));
        }
        let link = Link::read(stage, needs_key)?;
        Ok(Join { link, mode, is_lookup, select, prefix, as_of, condition, within, at_arrival })
    }
}

impl AsOf {
    fn read(node: &Node) -> Result<AsOf> {
        let keys = node.fields("`asOf`", &["left", "right", "tolerance"])?;
        let tolerance = keys.optional("tolerance", reach)?;
        let left = keys.required("left", Node::text)?;
        let right = keys.required("right", Node::text)?;
        Ok(AsOf { left, right, tolerance: tolerance.unwrap_or(End::Unbounded) })
    }
}

impl Nearness {
    fn read(node: &Node) -> Result<Nearness> {
        let keys = node.fields("`within`", WITHIN_KEYS)?;
        let bound = |key| {
            let size = keys.optional(key, |size| Ok((reach(size)?, size.value()?)))?;
            Ok(match size {
                None | Some((End::Peers, _)) => (None, None),
                Some((end @ End::Micros(micros), _)) => {
                    (Some(end), Some(Row::pack([Datum::Interval(Interval::new(0, 0, micros))])))
                }
                Some((end, number)) => (Some(end), Some(number)),
            })
        };
        let (first, before) = bound("before")?;
        let (second, after) = bound("after")?;
        if first.zip(second).is_some_and(|(first, second)| discriminant(&first) != discriminant(&second)) {
            return Err(
                keys.refuse(Code::InvalidParameter, "is measured in numbers or in durations, not both")
            );
        }
        let (left, right) = (keys.required("left", Node::text)?, keys.required("right", Node::text)?);
        Ok(Nearness { left, right, before, after, measure: first.or(second).unwrap_or(End::Peers) })
    }
}

fn reach(size: &Node) -> Result<End> {
    distance(size)
        .ok_or_else(|| size.expected("a number of 0 or more, or a fixed duration such as `90s` or `2d`"))
}

impl Related {
    pub(super) fn read(stage: &Fields<'_>) -> Result<Related> {
        let aggs = aggs(stage)?;
        if aggs.is_empty() {
            return Err(stage.refuse(Code::MissingKey, "needs `aggs`"));
        }
        require_distinct(aggs.iter().map(|agg| &agg.name), "columns")?;
        Ok(Related { link: Link::read(stage, true)?, aggs, is_lazy: is_lazy(stage)?.unwrap_or(true) })
    }
}
