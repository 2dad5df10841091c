//! The from-scratch evaluator: datasets as lists of rows, and each stage as a loop over them.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use crate::event_time::Timed;
use crate::expr::{Agg, Expr};
use crate::models::Model;
use crate::relations::Link;
use crate::value::{Outcome, Val, compare_all};
use crate::window::Window;

pub type Cells = BTreeMap<String, Val>;

/// Columns, and whether each descends.
pub type Keys = Vec<(String, bool)>;

#[derive(Clone, Debug, Default)]
pub struct Row {
    pub identity: Vec<Val>,
    pub cells: Cells,
}

impl Row {
    pub fn get(&self, name: &str) -> Val {
        self.cells.get(name).cloned().unwrap_or(Val::Null)
    }

    pub fn leaf(&self, leaf: &Expr) -> Outcome {
        let Expr::Name(name) = leaf else { unreachable!("a row has no aggregates") };
        Ok(self.get(name))
    }

    fn eval(&self, expr: &Expr) -> Outcome {
        expr.eval(&|leaf| self.leaf(leaf))
    }
}

/// A dataset or a view, in order.
#[derive(Clone, Debug, Default)]
pub struct Table {
    pub columns: Vec<String>,
    /// The labels of the columns that have an intrinsic order.
    pub orders: BTreeMap<String, &'static [&'static str]>,
    pub rows: Vec<Row>,
    pub has_data: bool,
    /// Each error's stage and code.
    pub errors: Vec<(usize, &'static str)>,
    /// Whether the contract says only that there are errors, and leaves open just which.
    pub errors_are_open: bool,
    /// Whether they come from two inputs, so that even the first is left open.
    pub errors_are_mixed: bool,
    /// Whether the view that is being evaluated has `onError: skip`.
    pub skips: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Insert,
    Update,
    Delete,
}

impl Table {
    /// Changes a dataset that is keyed by `id`, or else a bag whose next row has this `arrival`.
    pub fn change(&mut self, op: Op, given: &[(String, Val)], arrival: Option<i64>) {
        for (name, _) in given.iter().filter(|_| op != Op::Delete) {
            self.add_column(name);
        }
        let mut row = Row { identity: Vec::new(), cells: given.iter().cloned().collect() };
        row.identity = vec![arrival.map_or(row.get("id"), Val::Int)];
        let found = self.rows.iter().position(|held| match arrival {
            None => compare_all(&held.identity, &row.identity).is_eq(),
            Some(_) => held
                .cells
                .keys()
                .chain(row.cells.keys())
                .all(|name| held.get(name).compare(&row.get(name)).is_eq()),
        });
        match (op, found) {
            (Op::Insert, Some(at)) if arrival.is_none() => self.rows[at] = row,
            (Op::Insert, _) => self.rows.push(row),
            (Op::Update, Some(at)) => self.rows[at].cells.extend(row.cells),
            (Op::Delete, Some(at)) => _ = self.rows.remove(at),
            (_, None) => {}
        }
        self.rows.sort_by(|left, right| compare_all(&left.identity, &right.identity));
        self.has_data = !self.rows.is_empty();
    }

    /// Adds a row whose `id` is past all the others.
    pub fn append(&mut self, given: &[(String, Val)]) {
        for (name, _) in given {
            self.add_column(name);
        }
        self.rows.push(Row { identity: vec![given[0].1.clone()], cells: given.iter().cloned().collect() });
        self.has_data = true;
    }

    fn add_column(&mut self, name: &str) {
        if !self.columns.iter().any(|known| known == name) {
            self.columns.push(name.into());
        }
    }

    /// Adds a column or replaces it. It has an intrinsic order only if it is a copy of one that does.
    pub fn set_column(&mut self, name: &str, expr: Option<&Expr>) {
        self.add_column(name);
        match expr.and_then(|expr| self.order_of(expr)) {
            Some(labels) => self.orders.insert(name.into(), labels),
            None => self.orders.remove(name),
        };
    }

    /// Gives a column the intrinsic order of one in another table, unless it has its own.
    pub fn take_order(&mut self, name: &str, other: &Table, theirs: &str) {
        other
            .orders
            .get(theirs)
            .into_iter()
            .for_each(|labels| _ = self.orders.entry(name.into()).or_insert(labels));
    }

    /// Notes an error if it has data and lacks any of these columns.
    pub fn require(&mut self, stage: usize, names: &[&str]) {
        if self.has_data && names.iter().any(|name| !self.columns.iter().any(|known| known == name)) {
            self.errors.push((stage, "unknown_column"));
            self.errors_are_open = true;
        }
    }

    /// The rows in which these columns have these values.
    pub fn matching(&self, values: &[(String, Val)]) -> Table {
        let get = |row: &Row, name| if self.columns.contains(name) { row.get(name) } else { Val::Null };
        let matches = |row: &&Row| values.iter().all(|(name, value)| get(row, name).compare(value).is_eq());
        Table { rows: self.rows.iter().filter(matches).cloned().collect(), ..self.clone() }
    }

    fn order_of(&self, expr: &Expr) -> Option<&'static [&'static str]> {
        if let Expr::Name(name) = expr { self.orders.get(name).copied() } else { None }
    }

    pub fn order(&self, left: &Row, right: &Row, keys: &[(String, bool)]) -> Ordering {
        keys.iter().fold(Ordering::Equal, |order, (name, descending)| {
            let (left, right) = (left.get(name), right.get(name));
            let place = |value: &Val| {
                let mut labels = self.orders.get(name).into_iter().copied().flatten();
                labels.position(|label| *value == Val::Text((*label).into())).unwrap_or(usize::MAX)
            };
            let ascending = place(&left).cmp(&place(&right)).then(left.compare(&right));
            let reverses = *descending && !left.is_null() && !right.is_null();
            order.then(if reverses { ascending.reverse() } else { ascending })
        })
    }

    fn sort(&mut self, keys: &[(String, bool)]) {
        let mut rows = std::mem::take(&mut self.rows);
        rows.sort_by(|left, right| self.order(left, right, keys));
        self.rows = rows;
    }

    /// The positions of each partition's rows, in order.
    pub fn partitions(&self, partition: &[String], keys: &[(String, bool)]) -> Vec<Vec<usize>> {
        let (partition, mut all) = (ascending(partition), Vec::from_iter(0..self.rows.len()));
        let by =
            |keys: &[_], left: &usize, right: &usize| self.order(&self.rows[*left], &self.rows[*right], keys);
        all.sort_by(|left, right| by(&partition, left, right).then(by(keys, left, right)));
        all.chunk_by(|left, right| by(&partition, left, right).is_eq()).map(Vec::from).collect()
    }

    /// Takes on the errors of a second input, and whether it has data.
    pub fn take_state_of(&mut self, mut other: Table) {
        self.has_data |= other.has_data;
        self.errors_are_open |= !other.errors.is_empty();
        self.errors_are_mixed |= !other.errors.is_empty();
        self.errors.append(&mut other.errors);
    }

    /// Notes the error of a row or a cell, unless it is skipped.
    pub fn fail(&mut self, stage: usize, code: &'static str, is_open: bool) {
        if !self.skips {
            self.errors.push((stage, code));
            self.errors_are_open |= is_open;
        }
    }

    /// Keeps the rows for which `step` is true, and notes the errors of those for which it fails.
    pub fn each_row(&mut self, stage: usize, mut step: impl FnMut(&mut Row) -> Result<bool, &'static str>) {
        for mut row in std::mem::take(&mut self.rows) {
            match step(&mut row) {
                Ok(is_kept) => self.rows.extend(is_kept.then_some(row)),
                Err(code) => self.fail(stage, code, false),
            }
        }
    }
}

#[derive(Clone, Debug)]
pub enum Stage {
    Filter(Expr),
    Compute(String, Expr),
    Project(Vec<(String, Expr)>),
    Rename(Vec<(String, String)>),
    Drop(String),
    Sort(Keys),
    Limit(usize),
    Skip(usize),
    /// The keys, the aggregates, and if it is lazy its `maxGroups`.
    Aggregate(Vec<String>, Vec<(String, Agg)>, Option<usize>),
    Link(Link),
    Distinct(Option<Vec<String>>),
    /// The list, the element, the index, and whether an empty list is preserved.
    Flatten(String, String, String, bool),
    Assert(Expr),
    Sheet(Sheet),
    Window(Box<Window>),
    /// How many to keep, the partition, and the order.
    TopPerGroup(usize, Vec<String>, Keys),
    /// A new column and its field, which is put in [`BANDS`].
    Bucket(String, String),
    Timed(Timed),
    Model(Model),
}

#[derive(Clone, Debug)]
pub struct Sheet {
    /// Each after those that it reads.
    pub formulas: Vec<Formula>,
    /// The order in which the document has them.
    pub written: Vec<usize>,
    pub blank_failures: bool,
    pub column_budget: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct Formula {
    pub name: String,
    pub expr: Expr,
    pub is_reduce: bool,
    /// A reduce's `partitionBy`, or else its `from`.
    pub partition: Vec<String>,
    pub from: Option<String>,
}

/// The labels for numbers below 0, from 0 to below 1, and from 1 to below 5.
const BANDS: &[&str] = &["owing", "b", "a"];

pub fn evaluate(from: &str, stages: &[Stage], skips: bool, tables: &BTreeMap<String, Table>) -> Table {
    let mut table = Table { skips, ..tables[from].clone() };
    for (number, stage) in (1..).zip(stages) {
        table.require(number, &stage.names());
        stage.apply(number, &mut table, tables);
    }
    table
}

/// The stages and keys that are rare enough to go untested unnoticed.
pub const FEATURES: [&str; 12] = [
    "offset",
    "hop",
    "session",
    "distinct within",
    "carry",
    "fill",
    "pivot",
    "unpivot",
    "condition",
    "within",
    "reduce by",
    "reduce from",
];

impl Stage {
    /// Which of the [`FEATURES`] it has.
    pub fn feature(&self) -> Option<&'static str> {
        Some(match self {
            Stage::Timed(Timed::Bucket { .. }) => "offset",
            Stage::Timed(Timed::Hop { .. }) => "hop",
            Stage::Timed(Timed::Session { .. }) => "session",
            Stage::Timed(Timed::Distinct { .. }) => "distinct within",
            Stage::Model(Model::Carry { .. }) => "carry",
            Stage::Model(Model::Fill { .. }) => "fill",
            Stage::Model(Model::Pivot { .. }) => "pivot",
            Stage::Model(Model::Unpivot { .. }) => "unpivot",
            Stage::Link(link) if link.within.is_some() => "within",
            Stage::Link(link) if link.condition.is_some() => "condition",
            Stage::Sheet(sheet) if sheet.formulas.iter().any(|formula| formula.from.is_some()) => {
                "reduce from"
            }
            Stage::Sheet(sheet) if sheet.formulas.iter().any(|formula| !formula.partition.is_empty()) => {
                "reduce by"
            }
            _ => return None,
        })
    }

    /// The input columns that it reads.
    fn names(&self) -> Vec<&str> {
        match self {
            Stage::Filter(expr) | Stage::Compute(_, expr) | Stage::Assert(expr) => expr.names(),
            Stage::Link(link) => link.left_names().collect(),
            Stage::Distinct(names) => names.iter().flatten().map(String::as_str).collect(),
            Stage::Project(select) => select.iter().flat_map(|(_, expr)| expr.names()).collect(),
            Stage::Rename(pairs) => pairs.iter().map(|(old, _)| &**old).collect(),
            Stage::Drop(name) | Stage::Bucket(_, name) | Stage::Flatten(name, ..) => vec![name],
            Stage::Window(window) => window.names(),
            Stage::Timed(timed) => timed.names(),
            Stage::Model(model) => model.names(),
            Stage::TopPerGroup(_, partition, keys) => {
                partition.iter().chain(keys.iter().map(|(name, _)| name)).map(String::as_str).collect()
            }
            Stage::Sort(keys) => keys.iter().map(|(name, _)| &**name).collect(),
            Stage::Limit(_) | Stage::Skip(_) => vec![],
            Stage::Aggregate(keys, aggs, _) => {
                keys.iter().map(|key| &**key).chain(aggs.iter().flat_map(|(_, agg)| agg.names())).collect()
            }
            Stage::Sheet(Sheet { formulas, .. }) => {
                let own = formulas.iter().filter(|formula| formula.from.is_none());
                let names = own.flat_map(|formula| {
                    formula.expr.names().into_iter().chain(formula.partition.iter().map(String::as_str))
                });
                names.filter(|name| formulas.iter().all(|formula| formula.name != *name)).collect()
            }
        }
    }

    fn apply(&self, stage: usize, table: &mut Table, others: &BTreeMap<String, Table>) {
        match self {
            Stage::Link(link) => {
                link.apply(stage, table, Table { skips: table.skips, ..others[&link.dataset].clone() })
            }
            Stage::Assert(condition) => table.each_row(stage, |row| {
                condition.truth(&|leaf| row.leaf(leaf))?.filter(|holds| *holds).ok_or("assertion_failed")
            }),
            Stage::Distinct(names) => {
                Stage::TopPerGroup(1, names.clone().unwrap_or(table.columns.clone()), Vec::new())
                    .apply(stage, table, others)
            }
            Stage::Flatten(field, name, index, preserves) => {
                let mut rows = Vec::new();
                table.each_row(stage, |row| {
                    let mut items = match row.get(field) {
                        Val::List(items) => {
                            Vec::from_iter((0..).map(Val::Int).zip(items.into_iter().map(Val::Text)))
                        }
                        Val::Null => Vec::new(),
                        _ => return Err("wrong_type"),
                    };
                    items.extend((items.is_empty() && *preserves).then_some((Val::Null, Val::Null)));
                    for (at, item) in items {
                        let mut row = row.clone();
                        row.identity.push(at.clone());
                        row.cells.extend([(name.clone(), item), (index.clone(), at)]);
                        rows.push(row);
                    }
                    Ok(false)
                });
                table.rows = rows;
                [name, index].into_iter().for_each(|name| table.set_column(name, None));
            }
            Stage::Filter(condition) => {
                table.each_row(stage, |row| Ok(condition.truth(&|leaf| row.leaf(leaf))? == Some(true)))
            }
            Stage::Compute(name, expr) => {
                table.set_column(name, Some(expr));
                table.each_row(stage, |row| {
                    row.eval(expr).map(|value| row.cells.insert(name.clone(), value)).and(Ok(true))
                });
            }
            Stage::Project(select) => {
                table.orders = select
                    .iter()
                    .filter_map(|(name, expr)| Some((name.clone(), table.order_of(expr)?)))
                    .collect();
                table.columns = select.iter().map(|(name, _)| name.clone()).collect();
                table.each_row(stage, |row| {
                    row.cells = select
                        .iter()
                        .map(|(name, expr)| Ok((name.clone(), row.eval(expr)?)))
                        .collect::<Result<_, &str>>()?;
                    Ok(true)
                });
            }
            Stage::Rename(pairs) => {
                let renamed = |name: &String| {
                    pairs.iter().find(|(old, _)| old == name).map_or(name, |(_, new)| new).clone()
                };
                table.columns = table.columns.iter().map(renamed).collect();
                table.orders = table.orders.iter().map(|(name, labels)| (renamed(name), *labels)).collect();
                pairs.iter().for_each(|(_, new)| table.add_column(new));
                for row in &mut table.rows {
                    row.cells =
                        row.cells.iter().map(|(name, value)| (renamed(name), value.clone())).collect();
                }
            }
            Stage::Drop(name) => {
                table.columns.retain(|known| known != name);
                table.orders.remove(name);
            }
            Stage::Sort(keys) => table.sort(keys),
            Stage::Limit(count) => table.rows.truncate(*count),
            Stage::Skip(count) => _ = table.rows.drain(..table.rows.len().min(*count)),
            Stage::Aggregate(keys, aggs, _) => aggregate(stage, keys, aggs, table),
            Stage::Sheet(sheet) => sheet.apply(stage, table, others),
            Stage::Window(window) => window.apply(stage, table),
            Stage::Timed(timed) => timed.apply(table),
            Stage::Model(model) => model.apply(stage, table),
            Stage::TopPerGroup(count, partition, keys) => {
                let partitions = table.partitions(partition, keys);
                let mut kept = Vec::from_iter(partitions.iter().flat_map(|ranks| ranks.iter().take(*count)));
                kept.sort_unstable();
                table.rows = kept.into_iter().map(|at| table.rows[*at].clone()).collect();
            }
            Stage::Bucket(name, field) => {
                table.add_column(name);
                table.orders.insert(name.clone(), BANDS);
                table.each_row(stage, |row| {
                    let value = Some(row.get(field))
                        .filter(|value| value.is_number() || value.is_null())
                        .ok_or("wrong_type")?;
                    let band = [0, 1, 5].into_iter().position(|end| value.compare(&Val::Int(end)).is_lt());
                    row.cells
                        .insert(name.clone(), band.map_or(Val::Null, |band| Val::Text(BANDS[band].into())));
                    Ok(true)
                });
            }
        }
    }

    pub fn document(&self) -> Json {
        match self {
            Stage::Filter(condition) => json!({"op": "filter", "where": condition.to_string()}),
            Stage::Compute(name, expr) => json!({"op": "compute", "as": name, "expr": expr.to_string()}),
            Stage::Project(select) => {
                let select = select.iter().map(|(name, expr)| json!({"as": name, "expr": expr.to_string()}));
                json!({"op": "project", "select": Vec::from_iter(select)})
            }
            Stage::Rename(pairs) => {
                json!({"op": "rename", "map": BTreeMap::from_iter(pairs.iter().cloned())})
            }
            Stage::Drop(name) => json!({"op": "drop", "columns": [name]}),
            Stage::Sort(keys) => json!({"op": "sort", "by": keys_document(keys)}),
            Stage::Window(window) => window.document(),
            Stage::Timed(timed) => timed.document(),
            Stage::Model(model) => model.document(),
            Stage::TopPerGroup(count, partition, keys) => {
                json!({"op": "topPerGroup", "n": count, "partitionBy": partition, "by": keys_document(keys)})
            }
            Stage::Bucket(name, field) => {
                let ranges = json!([{"label": BANDS[0], "to": 0}, {"label": BANDS[1], "to": 1}, {"label": BANDS[2], "from": 0, "to": 5}]);
                json!({"op": "bucket", "as": name, "field": field, "ranges": ranges})
            }
            Stage::Limit(count) => json!({"op": "limit", "n": count}),
            Stage::Skip(count) => json!({"op": "skip", "n": count}),
            Stage::Aggregate(keys, aggs, most) => {
                json!({"op": "aggregate", "keys": keys, "aggs": aggs_document(aggs), "regime": most.map(|_| "lazy"), "maxGroups": most})
            }
            Stage::Link(link) => link.document(),
            Stage::Distinct(names) => json!({"op": "distinct", "by": names}),
            Stage::Flatten(field, name, index, preserves) => {
                json!({"op": "flatten", "field": field, "as": name, "indexAs": index, "preserveEmpty": preserves})
            }
            Stage::Assert(condition) => json!({"op": "assert", "expr": condition.to_string()}),
            Stage::Sheet(sheet) => {
                let formulas = sheet.written.iter().map(|at| &sheet.formulas[*at]).map(|formula| {
                    let key = if formula.is_reduce { "reduce" } else { "expr" };
let partition = Some(&formula.partition).filter(|names| !names.is_empty());
json!({"as": formula.name, key: formula.expr.to_string(), "partitionBy": partition, "from": formula.from})
                });
                let mode = if sheet.blank_failures { "null" } else { "fail" };
                json!({"op": "sheet", "formulas": Vec::from_iter(formulas), "onError": mode, "columnBudgetBytes": sheet.column_budget})
            }
        }
    }
}

pub fn keys_document(keys: &Keys) -> Json {
    keys.iter()
        .map(|(name, descending)| json!({"field": name, "dir": if *descending { "desc" } else { "asc" }}))
        .collect()
}

fn ascending(names: &[String]) -> Keys {
    names.iter().map(|name| (name.clone(), false)).collect()
}

pub fn aggs_document(aggs: &[(String, Agg)]) -> Json {
    let aggs = aggs.iter().map(|(name, agg)| {
        let [expr, filter] = [&agg.argument, &agg.filter].map(|expr| expr.as_ref().map(Expr::to_string));
        let args = Vec::from_iter(agg.constant.iter().map(Val::to_engine));
        json!({"args": args, "fn": agg.function, "as": name, "expr": expr, "where": filter, "distinct": agg.distinct})
    });
    aggs.collect()
}

pub fn aggregate(stage: usize, keys: &[String], aggs: &[(String, Agg)], table: &mut Table) {
    let mut inputs: Vec<(Vec<Val>, Vec<Val>)> = Vec::new();
    table.each_row(stage, |row| {
        let values =
            aggs.iter().map(|(_, agg)| agg.input(&|leaf| row.leaf(leaf))).collect::<Result<_, _>>()?;
        inputs.push((keys.iter().map(|key| row.get(key)).collect(), values));
        Ok(false)
    });
    inputs.sort_by(|left, right| compare_all(&left.0, &right.0));
    let groups = match keys {
        [] => vec![&inputs[..]],
        _ => inputs.chunk_by(|left, right| compare_all(&left.0, &right.0).is_eq()).collect(),
    };
    table.orders.retain(|name, _| keys.contains(name));
    table.columns = keys.iter().chain(aggs.iter().map(|(name, _)| name)).cloned().collect();
    for group in groups {
        let forms = group.iter().map(|(key, _)| key.clone());
        let key = forms.min_by_key(|key| Vec::from_iter(key.iter().map(Val::form))).unwrap_or_default();
        let results = aggs
            .iter()
            .enumerate()
            .map(|(at, (_, agg))| agg.over(group.iter().map(|(_, row)| row[at].clone()).collect()));
        let results = results.map(|result| if table.skips { result.or(Ok(Val::Null)) } else { result });
        match key.iter().cloned().map(Ok).chain(results).collect::<Result<Vec<_>, _>>() {
            Ok(values) => table
                .rows
                .push(Row { identity: key, cells: table.columns.iter().cloned().zip(values).collect() }),
            Err(code) => table.errors.push((stage, code)),
        }
    }
    table.sort(&ascending(keys));
}

impl Sheet {
    fn apply(&self, stage: usize, table: &mut Table, others: &BTreeMap<String, Table>) {
        for Formula { name, expr, is_reduce, partition, from } in &self.formulas {
            let mut shared = vec![None; table.rows.len()];
            if let Some(from) = from {
                let mut other = others[from].clone();
                other.require(stage, &expr.names());
                shared.fill(Some(reduce(expr, &Row::default(), &other.rows)));
                table.take_state_of(other);
            } else if *is_reduce {
                for positions in table.partitions(partition, &[]) {
                    let rows = Vec::from_iter(positions.iter().map(|at| table.rows[*at].clone()));
                    let total = reduce(expr, &rows[0], &rows);
                    positions.into_iter().for_each(|at| shared[at] = Some(total.clone()));
                }
            }
            for (row, shared) in table.rows.iter_mut().zip(shared) {
                let value = shared.unwrap_or_else(|| row.eval(expr));
                if let (Err(code), false) = (&value, self.blank_failures || table.skips) {
                    table.errors.push((stage, code));
                    table.errors_are_open = true;
                }
                row.cells.insert(name.clone(), value.unwrap_or(Val::Null));
            }
        }
        self.written.iter().for_each(|at| table.add_column(&self.formulas[*at].name));
        self.formulas.iter().for_each(|formula| table.set_column(&formula.name, Some(&formula.expr)));
    }
}

/// A reduce's aggregates are all worked out, even those in a branch that it does not take.
fn reduce(expr: &Expr, any_row: &Row, rows: &[Row]) -> Outcome {
    let scope = |leaf: &Expr| match leaf {
        Expr::Aggregate(agg) => {
            agg.over(rows.iter().map(|row| agg.input(&|leaf| row.leaf(leaf))).collect::<Result<_, _>>()?)
        }
        name => any_row.leaf(name),
    };
    expr.leaves().into_iter().try_for_each(|leaf| scope(leaf).map(drop))?;
    expr.eval(&scope)
}
