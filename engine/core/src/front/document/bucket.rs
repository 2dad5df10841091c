//! The `bucket` and `timeBucket` stages, as they are written. Each comes to an expression of its one field.

use std::sync::Arc;

use tallyflow_operators::expr::{Comparison, Expr, Function, Op, Part, TimeBucket, Zone};
use tallyflow_operators::value::time::MONTHS;
use tallyflow_operators::value::{Datum, Row};

use super::duration::signed_interval;
use super::fields::Fields;
use super::tree::Node;
use crate::data::{Code, Error, Result, Timestamp};
use crate::front::text::Text;

const DAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

const FIELD: Expr = Expr::Column(0);

#[derive(Clone, Debug)]
pub(crate) struct Bucket {
    pub field: Text,
    pub name: Text,
    /// The expression that gives a row's bucket. It reads the field as column 0.
    pub expr: Expr,
    /// The intrinsic order of the result.
    pub order: Option<Function>,
}

impl Bucket {
    pub(super) fn read(stage: &Fields<'_>) -> Result<Bucket> {
        let units = [("dayOfWeek", (Part::IsoDow, &DAYS[..])), ("month", (Part::Month, &MONTHS[..]))];
        let by = stage.optional("by", |by| by.choice(Code::InvalidParameter, "unit", &units))?;
        let ranges = stage.optional("ranges", |ranges| ranges.some("range", Band::read))?;
        let clock = Expr::apply(Function::Clock(zone(stage)?.unwrap_or_default(), "bucket".into()), [FIELD]);
        match (by, ranges, stage.optional("width", width)?) {
            (Some((part, names)), None, None) => {
                // A switch on the day's or the month's number, with a name for each, and otherwise null.
                let mut operands = vec![Expr::apply(Function::Extract(part), [clock])];
                for (number, name) in (1..).zip(names) {
                    operands.push(Expr::literal(Datum::Int(number)));
                    operands.push(Expr::literal(Datum::Text(name)));
                }
                operands.push(Expr::null());
                Bucket::new(stage, Expr::Call(Op::Switch, operands), Some(label_order(names)))
            }
            (None, Some(ranges), None) => {
                let is_time = |end: &Edge| !end.value.get(0).is_number();
                let mut ends = ranges.iter().flat_map(|range| range.from.iter().chain(&range.to));
                if !ends.clone().any(is_time) {
                    stage.called("a `bucket` of numbers").forbid(["tz"])?;
                } else if !ends.all(is_time) {
                    return Err(
                        stage.refuse(Code::InvalidParameter, "has `ranges` of numbers or of times, not both")
                    );
                }
                // A case with a test and a label for each range, and otherwise null.
                let mut operands = Vec::new();
                for range in &ranges {
                    operands.push(range.test(&clock));
                    operands.push(Expr::literal(Datum::Text(&range.label)));
                }
                operands.push(Expr::null());
                let order = label_order(ranges.iter().map(|range| &range.label));
                Bucket::new(stage, Expr::Call(Op::Case, operands), Some(order))
            }
            (None, None, Some(width)) => {
                stage.called("a `bucket` of numbers").forbid(["tz"])?;
                Bucket::new(stage, Expr::apply(Function::LowerEdge, [FIELD, Expr::Literal(width)]), None)
            }
            _ => Err(stage.refuse(Code::InvalidParameter, "needs exactly one of `by`, `ranges` and `width`")),
        }
    }

    pub(super) fn read_time(stage: &Fields<'_>) -> Result<Bucket> {
        let interval = stage.required("interval", Node::text)?;
        let buckets = TimeBucket::new(&interval.value, zone(stage)?.unwrap_or_default())
            .map_err(|cause| Error::new(Code::InvalidParameter, cause).at(&interval.span))?;
        let later = |offset: &Node| {
            let length = signed_interval(offset)?;
            buckets
                .clone()
                .later_by(length)
                .map_err(|cause| Error::new(Code::InvalidParameter, cause).at(&offset.span))
        };
        let buckets = stage.optional("offset", later)?.unwrap_or(buckets);
        Bucket::new(stage, Expr::apply(Function::TimeBucket(buckets), [FIELD]), None)
    }

    fn new(stage: &Fields<'_>, expr: Expr, order: Option<Function>) -> Result<Bucket> {
        Ok(Bucket {
            field: stage.required("field", Node::text)?,
            name: stage.required("as", Node::text)?,
            expr,
            order,
        })
    }
}

/// The intrinsic order that a list of labels gives.
pub(crate) fn label_order(labels: impl IntoIterator<Item = impl ToString>) -> Function {
    Function::Place(Arc::new(labels.into_iter().map(|label| label.to_string()).collect()))
}

pub(super) fn zone(stage: &Fields<'_>) -> Result<Option<Zone>> {
    let Some(Text { value, span }) = stage.optional("tz", Node::text)? else { return Ok(None) };
    Zone::named(&value).map(Some).ok_or_else(|| {
        Error::unknown(Code::InvalidParameter, "time zone", &value, Zone::names().iter().map(String::as_str))
            .about("`tz` is an IANA name, such as `Asia/Kolkata`")
            .at(&span)
    })
}

fn width(node: &Node) -> Result<Row> {
    node.number("a number above 0", |width| width > 0.0)?;
    // The width is kept as it was written, and not as a float.
    node.value()
}

/// One of `ranges`.
struct Band {
    label: String,
    from: Option<Edge>,
    to: Option<Edge>,
}

struct Edge {
    value: Row,
    /// Whether it is a time with no offset, and so is read on the zone's clock.
    is_local: bool,
}

impl Band {
    fn read(node: &Node) -> Result<Band> {
        let keys = node.fields("a range", &["label", "from", "to"])?;
        let from = keys.optional("from", Edge::read)?;
        let to = keys.optional("to", Edge::read)?;
        if let (Some(from), Some(to)) = (&from, &to)
            && from.is_local == to.is_local
            && from.value.get(0) >= to.value.get(0)
        {
            return Err(keys.refuse(Code::InvalidParameter, "holds nothing unless `from` is less than `to`"));
        }
        Ok(Band { label: keys.required("label", Node::text)?.value, from, to })
    }

    /// An expression for whether the range holds the field. `clock` is the field on the zone's clock.
    fn test(&self, clock: &Expr) -> Expr {
        let edges = [(&self.from, Comparison::GreaterOrEqual), (&self.to, Comparison::Less)];
        let tests = edges.into_iter().filter_map(|(edge, comparison)| {
            let Edge { value, is_local } = edge.as_ref()?;
            let subject = if *is_local { clock.clone() } else { FIELD };
            Some(Expr::call(Op::Compare(comparison), [subject, Expr::Literal(value.clone())]))
        });
        let is_there = Expr::apply(Function::Not, [Expr::apply(Function::IsNull, [FIELD])]);
        Expr::Call(Op::And, [is_there].into_iter().chain(tests).collect())
    }
}

impl Edge {
    fn read(node: &Node) -> Result<Edge> {
        let value = node.value()?;
        let edge = match value.get(0) {
            Datum::Text(text) => {
                let after_date = text.get("2026-03-01".len()..).unwrap_or("");
                let is_local = !after_date.contains(['Z', 'z', '+', '-']);
                Timestamp::parse(text)
                    .map(|time| Edge { value: Row::pack([Datum::Timestamp(time)]), is_local })
            }
            other => other.is_number().then(|| Edge { value: value.clone(), is_local: false }),
        };
        edge.ok_or_else(|| node.expected("a number, a date or a timestamp"))
    }
}
