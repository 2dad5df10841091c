//! Windows and buckets, built in code.

use super::sort::{SortKey, sort_keys};
use super::yaml::{joined, literal, names, quoted};
use crate::data::Value;

/// A window function, with its partition, its order and its own keys.
///
/// ```
/// use tallyflow::build::{View, Window, asc};
///
/// let smooth = Window::of("moving_avg", "revenue").partition_by(["region"]).order_by([asc("day")]).rows(6, 0);
/// let quartile = Window::new("ntile").order_by([asc("revenue")]).with("n", 4);
/// let view = View::over("sales").window("smooth", smooth).window("quartile", quartile);
/// # tallyflow::Pipeline::builder().view("main", view).build().unwrap();
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Window(pub(super) String);

impl Window {
    /// A function that reads no column, such as `rank`.
    pub fn new(function: &str) -> Self {
        Window(format!("fn: {}", quoted(function)))
    }

    /// A function of a column, such as `lag` or `sum`.
    pub fn of(function: &str, column: &str) -> Self {
        Window::new(function).with("field", column)
    }

    /// Keeps apart the rows that differ in these columns.
    pub fn partition_by<'a>(self, columns: impl IntoIterator<Item = &'a str>) -> Self {
        Window(format!("{}, partitionBy: {}", self.0, names(columns)))
    }

    /// Orders each partition.
    pub fn order_by(self, keys: impl IntoIterator<Item = SortKey>) -> Self {
        Window(format!("{}, orderBy: {}", self.0, sort_keys(keys)))
    }

    /// Gives it a frame in which each end is a number of rows, or `"unbounded"`.
    pub fn rows(self, preceding: impl Into<Value>, following: impl Into<Value>) -> Self {
        self.frame("rows", preceding.into(), following.into())
    }

    /// Gives it a frame in which each end is a distance on the sort key, such as `5` or `"10m"`, or `"unbounded"`.
    pub fn range(self, preceding: impl Into<Value>, following: impl Into<Value>) -> Self {
        self.frame("range", preceding.into(), following.into())
    }

    /// Gives it a frame in which each end is a number of sets of peers, or `"unbounded"`.
    pub fn groups(self, preceding: impl Into<Value>, following: impl Into<Value>) -> Self {
        self.frame("groups", preceding.into(), following.into())
    }

    /// Gives one of the function's own keys, such as `offset` or `alpha`.
    pub fn with(self, key: &str, value: impl Into<Value>) -> Self {
        Window(format!("{}, {}: {}", self.0, quoted(key), literal(value.into())))
    }

    fn frame(self, mode: &str, preceding: Value, following: Value) -> Self {
        let preceding = literal(preceding);
        let following = literal(following);
        Window(format!("{}, frame: {{mode: {mode}, preceding: {preceding}, following: {following}}}", self.0))
    }
}

/// A division of times or numbers into buckets.
#[derive(Clone, Debug)]
#[must_use]
pub struct Bucket {
    pub(super) op: &'static str,
    pub(super) keys: String,
}

impl Bucket {
    /// The start of each interval of time, such as `5m` or `1mo`.
    pub fn interval(interval: &str) -> Self {
        Bucket { op: "timeBucket", keys: format!("interval: {}", quoted(interval)) }
    }

    /// The names of the days, from Monday.
    pub fn day_of_week() -> Self {
        Bucket { op: "bucket", keys: "by: dayOfWeek".into() }
    }

    /// The names of the months, from January.
    pub fn month() -> Self {
        Bucket { op: "bucket", keys: "by: month".into() }
    }

    /// The lower edge of each run of numbers that is this wide.
    pub fn width(width: impl Into<Value>) -> Self {
        Bucket { op: "bucket", keys: format!("width: {}", literal(width.into())) }
    }

    /// The first label whose range holds the value. A range has its start and not its end, and either may be null.
    pub fn ranges<'a, V: Into<Value>>(ranges: impl IntoIterator<Item = (&'a str, V, V)>) -> Self {
        let ranges = ranges.into_iter().map(|(label, from, to)| {
            format!(
                "{{label: {}, from: {}, to: {}}}",
                quoted(label),
                literal(from.into()),
                literal(to.into())
            )
        });
        Bucket { op: "bucket", keys: format!("ranges: [{}]", joined(ranges)) }
    }

    /// Has each interval start later, by a duration such as `6h`.
    pub fn offset(self, duration: &str) -> Self {
        Bucket { keys: format!("{}, offset: {}", self.keys, quoted(duration)), ..self }
    }

    /// Reads times on the clock of a zone such as `Europe/Paris`, and not in UTC.
    pub fn zone(self, zone: &str) -> Self {
        Bucket { keys: format!("{}, tz: {}", self.keys, quoted(zone)), ..self }
    }
}
