//! Aggregates, built in code.

use std::fmt::Display;

use super::yaml::{joined, literal, quoted};
use crate::data::Value;

/// One aggregate. Its column is called after its function unless it is [`named`](Agg::named).
#[derive(Clone, Debug)]
#[must_use]
pub struct Agg(String);

impl Agg {
    /// The number of rows.
    pub fn count() -> Self {
        Agg("fn: count".into())
    }

    /// A function such as `sum`, of an expression such as `price * quantity`.
    pub fn of(function: &str, expr: &str) -> Self {
        Agg(format!("fn: {}, expr: {}", quoted(function), quoted(expr)))
    }

    /// Names its column.
    pub fn named(self, name: &str) -> Self {
        self.with("as", quoted(name))
    }

    /// Gives the constant that follows its input: the fraction of `percentile`, or the separator of `string_agg`.
    pub fn arg(self, constant: impl Into<Value>) -> Self {
        self.with("args", literal(constant.into()))
    }

    /// Counts equal values once.
    pub fn distinct(self) -> Self {
        self.with("distinct", true)
    }

    /// Takes only the rows for which the expression is true.
    pub fn filter(self, condition: &str) -> Self {
        self.with("where", quoted(condition))
    }

    pub(super) fn written(self) -> String {
        format!("{{{}}}", self.0)
    }

    fn with(self, key: &str, value: impl Display) -> Self {
        Agg(format!("{}, {key}: {value}", self.0))
    }
}

pub(super) fn agg_list(aggs: impl IntoIterator<Item = Agg>) -> String {
    format!("[{}]", joined(aggs.into_iter().map(Agg::written)))
}
