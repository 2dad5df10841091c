//! The other side of a join, built in code.

use super::yaml::{literal, names, quoted};
use crate::data::Value;

/// The rows of another dataset or view that belong to a row: what `join`, `lookup` and `related` read.
///
/// ```
/// use tallyflow::build::{Agg, Link, View};
///
/// let view = View::over("issues")
///     .lookup(Link::to("users").on("author", "id").select(["name"]))
///     .related(Link::to("comments").on("id", "issue").filter("not hidden"), [Agg::count()]);
/// # tallyflow::Pipeline::builder().view("main", view).build().unwrap();
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Link {
    on: String,
    keys: String,
}

impl Link {
    /// Starts a link to a dataset or a view.
    pub fn to(dataset: &str) -> Self {
        Link::to_input(&quoted(dataset))
    }

    pub(super) fn to_input(yaml: &str) -> Self {
        Link { on: String::new(), keys: format!("dataset: {yaml}") }
    }

    /// Has a column on this side equal one on that. There may be several such pairs.
    pub fn on(mut self, left: &str, right: &str) -> Self {
        self.on += &format!("{{left: {}, right: {}}}, ", quoted(left), quoted(right));
        self
    }

    /// Takes only the rows of that side for which the expression is true.
    pub fn filter(self, condition: &str) -> Self {
        self.with("where", &quoted(condition))
    }

    /// Gives a join's or a lookup's mode, such as `left` or `anti`.
    pub fn mode(self, mode: &str) -> Self {
        self.with("mode", &quoted(mode))
    }

    /// Adds only these columns.
    pub fn select<'a>(self, columns: impl IntoIterator<Item = &'a str>) -> Self {
        self.with("select", &names(columns))
    }

    /// Puts this in front of the name of each column that is added.
    pub fn prefix(self, prefix: &str) -> Self {
        self.with("prefix", &quoted(prefix))
    }

    /// Has a lookup take the match whose `right` is the greatest that is at most `left`. It may be no further
    /// from that than `tolerance`: a duration such as `1h`, or a number.
    pub fn as_of(self, left: &str, right: &str, tolerance: Option<Value>) -> Self {
        let left = quoted(left);
        let right = quoted(right);
        let tolerance = literal(tolerance.into());
        self.with("asOf", &format!("{{left: {left}, right: {right}, tolerance: {tolerance}}}"))
    }

    /// Matches only the pairs of which an expression over both sides is true.
    pub fn condition(self, condition: &str) -> Self {
        self.with("condition", &quoted(condition))
    }

    /// Matches only the pairs whose `right` is at most so far `before` or `after` their `left`. Each is a duration such
    /// as `1h`, or a number.
    pub fn within(self, left: &str, right: &str, before: impl Into<Value>, after: impl Into<Value>) -> Self {
        let [left, right] = [left, right].map(quoted);
        let [before, after] = [before.into(), after.into()].map(literal);
        self.with("within", &format!("{{left: {left}, right: {right}, before: {before}, after: {after}}}"))
    }

    /// Has each row of a stream keep the match that it had when it arrived.
    pub fn at_arrival(self) -> Self {
        self.with("at", "arrival")
    }

    /// Has `related` keep the aggregates of every key, and not only of those that have a parent.
    pub fn eager(self) -> Self {
        self.with("regime", "eager")
    }

    fn with(self, key: &str, value: &str) -> Self {
        Link { keys: format!("{}, {key}: {value}", self.keys), ..self }
    }

    pub(super) fn keys(&self) -> String {
        format!("{}, on: [{}]", self.keys, self.on)
    }
}
