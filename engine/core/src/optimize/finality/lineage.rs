//! How the times in a row follow from each other, and so what a bound on one says of another.

use tallyflow_operators::expr::{
    Arithmetic, Expr, Function, Hop, Kind, Op, Period, TimeBucket, TimeOp, Zone,
};
use tallyflow_operators::value::time::DAY;
use tallyflow_operators::value::{Datum, Type};

use crate::logical::{ColumnId, Columns, Shift};

/// How one time follows from another. One that is no function of that names a column, to tell it from any like it.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Link {
    Bucket(TimeBucket),
    /// So many microseconds later.
    Offset(i64),
    /// The start of any of these windows.
    Hop(ColumnId, Hop),
    Near(ColumnId, Span),
}

/// By how many microseconds one time can be behind another, and by how many ahead.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Span {
    pub behind: i64,
    pub ahead: i64,
}

/// The links that lead to a column from the time of its row.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Lineage(pub Vec<Link>);

impl Span {
    pub fn width(self) -> i64 {
        self.behind.saturating_add(self.ahead)
    }

    /// The least that holds both.
    pub fn or(self, other: Span) -> Span {
        Span { behind: self.behind.max(other.behind), ahead: self.ahead.max(other.ahead) }
    }
}

impl Link {
    fn span(&self) -> Span {
        match self {
            Link::Bucket(buckets) => Span { behind: buckets.longest(), ahead: 0 },
            Link::Offset(micros) => Span { behind: -micros, ahead: *micros },
            Link::Hop(_, hop) => Span { behind: hop.length(), ahead: 0 },
            Link::Near(_, span) => *span,
        }
    }

    fn shifts(&self) -> Vec<Shift> {
        match self {
            Link::Bucket(buckets) => vec![Shift::Bucket(buckets.clone())],
            Link::Hop(_, hop) => {
                vec![Shift::By(hop.every() - hop.length()), Shift::Bucket(hop.starts().clone())]
            }
            other => vec![Shift::By(-other.span().behind)],
        }
    }
}

impl Lineage {
    pub fn then(&self, links: impl IntoIterator<Item = Link>) -> Lineage {
        Lineage(self.0.iter().cloned().chain(links).collect())
    }

    /// The links from the last time that both follow from: those to this one, and those to the other.
    pub fn parting<'l>(&'l self, other: &'l Lineage) -> [&'l [Link]; 2] {
        let shared = std::iter::zip(&self.0, &other.0).take_while(|(ours, theirs)| ours == theirs).count();
        [&self.0[shared..], &other.0[shared..]]
    }

    /// What takes a bound on this time to a bound on another.
    pub fn shifts_to(&self, other: &Lineage) -> Vec<Shift> {
        let [up, down] = self.parting(other);
        let up = up.iter().map(|link| Shift::By(-link.span().ahead));
        up.chain(down.iter().flat_map(Link::shifts)).filter(|shift| *shift != Shift::By(0)).collect()
    }

    /// How far another time can be from this one.
    pub fn span_to(&self, other: &Lineage) -> Span {
        let [up, down] = self.parting(other);
        let up = up.iter().map(Link::span).map(|span| Span { behind: span.ahead, ahead: span.behind });
        up.chain(down.iter().map(Link::span)).fold(Span::default(), |total, span| Span {
            behind: total.behind.saturating_add(span.behind),
            ahead: total.ahead.saturating_add(span.ahead),
        })
    }

    /// The time that it is a fixed distance from.
    pub fn without_offsets(&self) -> Lineage {
        let offsets = self.0.iter().rev().take_while(|link| matches!(link, Link::Offset(_))).count();
        Lineage(self.0[..self.0.len() - offsets].to_vec())
    }
}

/// The column that an expression's values follow from, and how, if they are times that do.
pub(super) fn links_of(expr: &Expr, columns: &Columns) -> Option<(ColumnId, Vec<Link>)> {
    let (op, operands) = match expr {
        Expr::Column(column) => return Some((*column, Vec::new())),
        Expr::Call(op, operands) => (op, operands),
        _ => return None,
    };
    let constant = |at: usize| operands.get(at)?.as_literal();
    let bucket = |time: usize, buckets: TimeBucket| {
        let are_dates = operands[time].kind(columns.known()) == Kind::DATE;
        (time, vec![Link::Bucket(if are_dates { buckets.of_dates() } else { buckets })])
    };
    let days = TimeBucket::counted_from(Period::Micros(DAY), 0);
    let (time, last) = match op {
        Op::Apply(Function::TimeBucket(buckets)) => bucket(0, buckets.clone()),
        Op::Apply(Function::Cast(Type::Date)) => bucket(0, days),
        Op::Apply(Function::Cast(Type::Timestamp)) => (0, Vec::new()),
        Op::Apply(Function::Native(function)) => match (function.name(), constant(0)) {
            ("::timestamp", _) => (0, Vec::new()),
            ("date", _) => bucket(0, days),
            ("date_trunc", Some(Datum::Text(unit))) => {
                let zone = if operands.len() == 2 {
                    Zone::default()
                } else {
                    Zone::named(&constant(2)?.to_string())?
                };
                bucket(1, TimeBucket::of_unit(Period::named(unit).ok()?, zone))
            }
            ("date_bin", Some(Datum::Interval(length))) => {
                bucket(1, TimeBucket::counted_from(Period::of(length)?, constant(2)?.as_instant()?.micros()))
            }
            _ => return None,
        },
        Op::Arithmetic(operators) => {
            let offsets = operators.iter().zip(1..).map(|(operator, at)| offset(*operator, constant(at)?));
            (0, offsets.collect::<Option<_>>()?)
        }
        _ => return None,
    };
    let (column, mut links) = links_of(&operands[time], columns)?;
    links.extend(last);
    Some((column, links))
}

fn offset(operator: Arithmetic, term: Datum<'_>) -> Option<Link> {
    let Datum::Interval(length) = term else { return None };
    let micros = length.fixed_micros()?;
    match operator {
        Arithmetic::Time(TimeOp::Later | TimeOp::Add) => Some(Link::Offset(micros)),
        Arithmetic::Time(TimeOp::Earlier | TimeOp::Subtract) => Some(Link::Offset(micros.checked_neg()?)),
        _ => None,
    }
}
