//! Pipelines built in code.
//!
//! A builder writes a document, so it is checked by the same rules and can be printed and saved.
//!
//! ```
//! use tallyflow::build::{Agg, Dataset, View, desc};
//! use tallyflow::{Pipeline, Type};
//!
//! let sales = Dataset::keyed(["id"]).column("id", Type::Int).column("revenue", Type::Decimal(2));
//! let best = View::over("sales")
//!     .filter("revenue > 0")
//!     .aggregate(["region"], [Agg::count().named("orders"), Agg::of("sum", "revenue").named("total")])
//!     .sort([desc("total")])
//!     .limit(3);
//! let pipeline = Pipeline::builder().dataset("sales", sales).view("best", best).build()?;
//! # Ok::<(), tallyflow::Error>(())
//! ```

mod link;
mod window;

use std::fmt::Display;

pub use link::Link;
pub use window::{Bucket, Window};

use super::fields::quoted;
use crate::{Pipeline, Result, Type, Value};

/// A pipeline being built. [`Pipeline::builder`] starts one.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    datasets: String,
    views: String,
}

impl Builder {
    /// Declares a dataset.
    pub fn dataset(mut self, name: &str, dataset: Dataset) -> Self {
        let Dataset { key, columns, options, clock } = dataset;
        let clock = clock.map(|clock| format!(", {clock}}}")).unwrap_or_default();
        self.datasets +=
            &format!("  {}: {{key: {key}, columns: {{{columns}}}{options}{clock}}}\n", quoted(name));
        self
    }

    /// Adds a view.
    pub fn view(mut self, name: &str, view: View) -> Self {
        let View { from, options, stages } = view;
        self.views += &format!("  {}:\n    from: {from}\n{options}    pipe:\n{stages}", quoted(name));
        self
    }

    /// Checks the form of the pipeline.
    pub fn build(self) -> Result<Pipeline> {
        Pipeline::from_yaml(&format!("datasets:\n{}views:\n{}", self.datasets, self.views))
    }
}

/// A dataset's declaration.
#[derive(Clone, Debug)]
#[must_use]
pub struct Dataset {
    key: String,
    columns: String,
    options: String,
    /// Its `expire` or its `time`, without the last brace.
    clock: Option<String>,
}

impl Dataset {
    /// A dataset with one row for each value of these columns.
    pub fn keyed<'a>(key: impl IntoIterator<Item = &'a str>) -> Self {
        Dataset { key: names(key), ..Dataset::bag() }
    }

    /// A dataset that keeps duplicates, in the order of their arrival.
    pub fn bag() -> Self {
        Dataset { key: "null".into(), columns: String::new(), options: String::new(), clock: None }
    }

    /// Declares a column.
    pub fn column(mut self, name: &str, ty: Type) -> Self {
        self.columns += &format!("{}: {ty}, ", quoted(name));
        self
    }

    /// Declares a text column whose labels sort in this order, ahead of any other text.
    pub fn ordered_column<'a>(mut self, name: &str, labels: impl IntoIterator<Item = &'a str>) -> Self {
        self.columns += &format!("{}: {{type: text, order: {}}}, ", quoted(name), names(labels));
        self
    }

    /// Declares a column that sorts by a [registered order](crate::EngineBuilder::key_order).
    pub fn column_with_order(mut self, name: &str, ty: Type, order: &str) -> Self {
        self.columns += &format!("{}: {{type: {ty}, order: {}}}, ", quoted(name), quoted(order));
        self
    }

    /// Refuses rows that have an undeclared column.
    pub fn closed(mut self) -> Self {
        self.options += ", closed: true";
        self
    }

    /// Lets rows flow through the views, and holds none in memory. It must be a closed bag.
    pub fn without_rows(mut self) -> Self {
        self.options += ", keepRows: false";
        self
    }

    /// Deletes the rows that are further behind the greatest time in a column than `after`, a duration such as `1h`.
    ///
    /// A row that is further ahead of that time than `max_ahead` is dropped.
    pub fn expire(self, column: &str, after: &str, max_ahead: Option<&str>) -> Self {
        self.with_clock(format!("expire: {{after: {}", quoted(after)), column, max_ahead)
    }

    /// Gives a bag a watermark that is `lateness` behind the greatest time in a column, in place of any expiry.
    pub fn time(self, column: &str, lateness: &str, max_ahead: Option<&str>) -> Self {
        self.with_clock(format!("time: {{lateness: {}", quoted(lateness)), column, max_ahead)
    }

    fn with_clock(self, start: String, column: &str, max_ahead: Option<&str>) -> Self {
        let max_ahead = max_ahead.map_or("null".into(), quoted);
        Dataset { clock: Some(format!("{start}, field: {}, maxAhead: {max_ahead}", quoted(column))), ..self }
    }
}

/// A view: its input, and then its stages in order.
#[derive(Clone, Debug)]
#[must_use]
pub struct View {
    from: String,
    options: String,
    stages: String,
}

impl View {
    /// Starts from a dataset or another view.
    pub fn over(input: &str) -> Self {
        View { from: quoted(input), options: String::new(), stages: String::new() }
    }

    /// Sends each row once, when it can no longer change, and keeps none.
    pub fn emit_final(mut self) -> Self {
        self.options += "    emit: final\n";
        self
    }

    /// Leaves a failing row out and a failing cell null, instead of failing the view.
    pub fn skip_errors(mut self) -> Self {
        self.options += "    onError: skip\n";
        self
    }

    /// Keeps the rows for which the expression is true.
    pub fn filter(self, condition: &str) -> Self {
        self.stage("filter", format!("where: {}", quoted(condition)))
    }

    /// Keeps only these columns, in this order.
    pub fn project<'a>(self, columns: impl IntoIterator<Item = &'a str>) -> Self {
        self.stage("project", format!("select: {}", names(columns)))
    }

    /// Renames columns all at once, each from the first name to the second.
    pub fn rename<'a>(self, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let pairs = pairs.into_iter().map(|(old, new)| format!("{}: {}", quoted(old), quoted(new)));
        self.stage("rename", format!("map: {{{}}}", joined(pairs)))
    }

    /// Removes columns.
    pub fn drop<'a>(self, columns: impl IntoIterator<Item = &'a str>) -> Self {
        self.stage("drop", format!("columns: {}", names(columns)))
    }

    /// Adds a column, or replaces one in place.
    pub fn compute(self, name: &str, expr: &str) -> Self {
        self.stage("compute", format!("as: {}, expr: {}", quoted(name), quoted(expr)))
    }

    /// Sorts, keeping the earlier order among ties.
    pub fn sort(self, keys: impl IntoIterator<Item = SortKey>) -> Self {
        self.stage("sort", format!("by: {}", sort_keys(keys)))
    }

    /// Keeps the first `n` rows.
    pub fn limit(self, n: usize) -> Self {
        self.stage("limit", format!("n: {n}"))
    }

    /// Passes over the first `n` rows.
    pub fn skip(self, n: usize) -> Self {
        self.stage("skip", format!("n: {n}"))
    }

    /// Gives a row for each value of the keys, or one row in all if there are none.
    pub fn aggregate<'a>(
        self,
        keys: impl IntoIterator<Item = &'a str>,
        aggs: impl IntoIterator<Item = Agg>,
    ) -> Self {
        self.stage("aggregate", format!("keys: {}, aggs: {}", names(keys), agg_list(aggs)))
    }

    /// As [`View::aggregate`], but it keeps only the groups that are subscribed to, and so many of those last read.
    pub fn lazy_aggregate<'a>(
        self,
        keys: impl IntoIterator<Item = &'a str>,
        aggs: impl IntoIterator<Item = Agg>,
        max_groups: usize,
    ) -> Self {
        let (keys, aggs) = (names(keys), agg_list(aggs));
        self.stage("aggregate", format!("keys: {keys}, aggs: {aggs}, regime: lazy, maxGroups: {max_groups}"))
    }

    /// Gives a row for each matching pair, unless the link has another mode.
    pub fn join(self, link: Link) -> Self {
        self.stage("join", link.keys())
    }

    /// Adds the columns of each row's last match, or nulls.
    pub fn lookup(self, link: Link) -> Self {
        self.stage("lookup", link.keys())
    }

    /// Adds the aggregates of each row's matches.
    pub fn related(self, link: Link, aggs: impl IntoIterator<Item = Agg>) -> Self {
        self.stage("related", format!("{}, aggs: {}", link.keys(), agg_list(aggs)))
    }

    /// Follows the rows with those of a dataset or a view, matching columns by name.
    pub fn union(self, dataset: &str) -> Self {
        self.stage("union", format!("dataset: {}", quoted(dataset)))
    }

    /// Keeps the first of each set of equal rows.
    pub fn distinct(self) -> Self {
        self.stage("distinct", String::new())
    }

    /// Keeps the first of each set of rows that are equal in these columns.
    pub fn distinct_by<'a>(self, columns: impl IntoIterator<Item = &'a str>) -> Self {
        self.stage("distinct", format!("by: {}", names(columns)))
    }

    /// Gives a row for each element of a list, which takes the list's place, with its `index` if that is named.
    pub fn flatten(self, column: &str, index: Option<&str>, preserve_empty: bool) -> Self {
        let index = index.map_or("null".into(), quoted);
        self.stage(
            "flatten",
            format!("field: {}, indexAs: {index}, preserveEmpty: {preserve_empty}", quoted(column)),
        )
    }

    /// Fails the view, with this message, while the expression is not true of some row.
    pub fn assert(self, condition: &str, message: &str) -> Self {
        self.stage("assert", format!("expr: {}, message: {}", quoted(condition), quoted(message)))
    }

    /// Adds a sheet's formulas as columns.
    pub fn sheet(self, sheet: Sheet) -> Self {
        self.stage("sheet", format!("formulas: [{}]{}", joined(sheet.formulas), sheet.options))
    }

    /// Keeps the first `n` rows of each partition by `keys`, and leaves them in their order.
    pub fn top_per_group<'a>(
        self,
        n: usize,
        partition: impl IntoIterator<Item = &'a str>,
        keys: impl IntoIterator<Item = SortKey>,
    ) -> Self {
        self.stage(
            "topPerGroup",
            format!("n: {n}, partitionBy: {}, by: {}", names(partition), sort_keys(keys)),
        )
    }

    /// Adds a window function as a column.
    pub fn window(self, name: &str, window: Window) -> Self {
        self.stage("window", format!("as: {}, {}", quoted(name), window.0))
    }

    /// Adds the bucket that holds a column's value.
    pub fn bucket(self, name: &str, column: &str, bucket: Bucket) -> Self {
        self.stage(bucket.op, format!("as: {}, field: {}, {}", quoted(name), quoted(column), bucket.keys))
    }

    fn stage(mut self, op: &str, keys: String) -> Self {
        self.stages += &format!("      - {{op: {op}, {keys}}}\n");
        self
    }
}

/// A column to sort by. [`asc`] and [`desc`] make one.
#[derive(Clone, Debug)]
pub struct SortKey(String);

/// Smallest first, and nulls last.
pub fn asc(column: &str) -> SortKey {
    SortKey(quoted(column))
}

/// Greatest first, and nulls last.
pub fn desc(column: &str) -> SortKey {
    SortKey(format!("{{field: {}, dir: desc}}", quoted(column)))
}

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

    fn with(self, key: &str, value: impl Display) -> Self {
        Agg(format!("{}, {key}: {value}", self.0))
    }
}

/// Named formulas, which may read each other in any order.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Sheet {
    formulas: Vec<String>,
    options: String,
}

impl Sheet {
    /// A sheet with no formulas yet.
    pub fn new() -> Self {
        Sheet::default()
    }

    /// Adds a value for each row.
    pub fn expr(self, name: &str, expr: &str) -> Self {
        self.formula(name, "expr", expr)
    }

    /// Adds one value for the whole input, such as `sum(profit)`.
    pub fn reduce(self, name: &str, expr: &str) -> Self {
        self.formula(name, "reduce", expr)
    }

    /// Puts null in a cell that fails, instead of failing the view.
    pub fn null_on_error(mut self) -> Self {
        self.options += ", onError: null";
        self
    }

    /// Caps the typed columns that stay in memory. Past it, the least recently used spill to a temporary file.
    pub fn column_budget_bytes(mut self, bytes: usize) -> Self {
        self.options += &format!(", columnBudgetBytes: {bytes}");
        self
    }

    fn formula(mut self, name: &str, key: &str, expr: &str) -> Self {
        self.formulas.push(format!("{{as: {}, {key}: {}}}", quoted(name), quoted(expr)));
        self
    }
}

/// A value as YAML spells it.
fn literal(value: Value) -> String {
    match value {
        Value::Text(_) | Value::Date(_) | Value::Timestamp(_) => quoted(&value.to_string()),
        Value::Float(float) if float.is_nan() => ".nan".into(),
        Value::Float(float) => format!("{float:e}").replace("inf", ".inf"),
        other => other.to_string(),
    }
}

fn agg_list(aggs: impl IntoIterator<Item = Agg>) -> String {
    format!("[{}]", joined(aggs.into_iter().map(|agg| format!("{{{}}}", agg.0))))
}

fn sort_keys(keys: impl IntoIterator<Item = SortKey>) -> String {
    format!("[{}]", joined(keys.into_iter().map(|key| key.0)))
}

fn names<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    format!("[{}]", joined(names.into_iter().map(quoted)))
}

fn joined(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}
