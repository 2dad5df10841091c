//! A view and its stages, built in code.

use super::aggregate::{Agg, agg_list};
use super::link::Link;
use super::sheet::Sheet;
use super::sort::{SortKey, sort_keys};
use super::window::{Bucket, Window};
use super::yaml::{joined, literal, names, quoted};
use crate::data::Value;

/// A view: its input, and then its stages in order.
#[derive(Clone, Debug)]
#[must_use]
pub struct View {
    pub(super) from: String,
    pub(super) options: String,
    /// Each as a YAML map on one line.
    pub(super) stages: Vec<String>,
}

impl Link {
    /// Starts a link to the rows that a view's input and stages give. That view is not installed.
    pub fn to_rows_of(view: &View) -> Self {
        Link::to_input(&view.inline())
    }
}

impl View {
    /// Starts from a dataset or another view.
    pub fn over(input: &str) -> Self {
        View { from: quoted(input), options: String::new(), stages: Vec::new() }
    }

    /// Sends each row once, when it can no longer change, and keeps none.
    pub fn emit_final(mut self) -> Self {
        self.options += "    emit: final\n";
        self
    }

    /// Lets a view over a stream start with the rows that come after its install.
    pub fn start_now(mut self) -> Self {
        self.options += "    start: now\n";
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
        let keys = names(keys);
        let aggs = agg_list(aggs);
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

    /// As [`View::union`], with the rows that a view's input and stages give. That view is not installed.
    pub fn union_with(self, rows: &View) -> Self {
        self.stage("union", format!("dataset: {}", rows.inline()))
    }

    /// Keeps the first of each set of equal rows.
    pub fn distinct(self) -> Self {
        self.stage("distinct", String::new())
    }

    /// Keeps the first of each set of rows that are equal in these columns.
    pub fn distinct_by<'a>(self, columns: impl IntoIterator<Item = &'a str>) -> Self {
        self.stage("distinct", format!("by: {}", names(columns)))
    }

    /// Drops a row that follows an equal one by at most a duration such as `5s`, by the time in a column. Rows are
    /// compared in the columns `by`, or in all the others if there are none.
    pub fn distinct_within<'a>(
        self,
        column: &str,
        within: &str,
        by: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let by = Vec::from_iter(by);
        let by = if by.is_empty() { "null".into() } else { names(by) };
        self.stage("distinct", format!("field: {}, within: {}, by: {by}", quoted(column), quoted(within)))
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

    /// Gives a row once for each window that holds a column's time, and adds that window's start. The windows are as
    /// long as `interval`, and one starts `every` so often.
    pub fn hop(self, name: &str, column: &str, interval: &str, every: &str) -> Self {
        let [name, column, interval, every] = [name, column, interval, every].map(quoted);
        self.stage("hop", format!("as: {name}, field: {column}, interval: {interval}, every: {every}"))
    }

    /// Adds the start of each row's session, which a pause of more than `gap` ends.
    pub fn session<'a>(
        self,
        name: &str,
        column: &str,
        gap: &str,
        partition: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let [name, column, gap] = [name, column, gap].map(quoted);
        self.stage(
            "session",
            format!("as: {name}, field: {column}, gap: {gap}, partitionBy: {}", names(partition)),
        )
    }

    /// Adds formulas, each a name and an expression, which may read the row before with `prev`.
    pub fn carry<'a>(
        self,
        partition: impl IntoIterator<Item = &'a str>,
        order: impl IntoIterator<Item = SortKey>,
        formulas: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Self {
        let formulas = formulas
            .into_iter()
            .map(|(name, expr)| format!("{{as: {}, expr: {}}}", quoted(name), quoted(expr)));
        let keys = format!("partitionBy: {}, orderBy: {}", names(partition), sort_keys(order));
        self.stage("carry", format!("{keys}, formulas: [{}]", joined(formulas)))
    }

    /// Adds a row of nulls for each step that a column is missing. A step is a number, or a duration such as `1d`.
    pub fn fill<'a>(
        self,
        column: &str,
        every: impl Into<Value>,
        partition: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let every = literal(every.into());
        self.stage(
            "fill",
            format!("field: {}, every: {every}, partitionBy: {}", quoted(column), names(partition)),
        )
    }

    /// Gives a row for each value of the keys, with a column for each of some `values` of a column. Each has the
    /// aggregate of the rows with that value.
    pub fn pivot<'a>(
        self,
        keys: impl IntoIterator<Item = &'a str>,
        column: &str,
        values: impl IntoIterator<Item = impl Into<Value>>,
        agg: Agg,
    ) -> Self {
        let values = joined(values.into_iter().map(|value| literal(value.into())));
        let (keys, column, agg) = (names(keys), quoted(column), agg.written());
        self.stage("pivot", format!("keys: {keys}, field: {column}, values: [{values}], agg: {agg}"))
    }

    /// Gives a row for each of some columns, with its name and its value in their place.
    pub fn unpivot<'a>(
        self,
        columns: impl IntoIterator<Item = &'a str>,
        name_as: &str,
        value_as: &str,
    ) -> Self {
        self.stage(
            "unpivot",
            format!("columns: {}, nameAs: {}, as: {}", names(columns), quoted(name_as), quoted(value_as)),
        )
    }

    fn stage(mut self, op: &str, keys: String) -> Self {
        self.stages.push(format!("{{op: {op}, {keys}}}"));
        self
    }

    /// Its input and its stages, as a stage's `dataset`.
    fn inline(&self) -> String {
        format!("{{from: {}, pipe: [{}]}}", self.from, self.stages.join(", "))
    }
}
