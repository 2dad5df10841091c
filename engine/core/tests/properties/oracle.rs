//! The from-scratch evaluator: datasets as lists of rows, and each stage as a loop over them.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use crate::expr::{Agg, Expr};
use crate::value::{Outcome, Val, compare_all};

pub type Cells = BTreeMap<String, Val>;

#[derive(Clone, Debug)]
pub struct Row {
    pub identity: Vec<Val>,
    pub cells: Cells,
}

impl Row {
    pub fn get(&self, name: &str) -> Val {
        self.cells.get(name).cloned().unwrap_or(Val::Null)
    }

    fn leaf(&self, leaf: &Expr) -> Outcome {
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
    pub rows: Vec<Row>,
    pub has_data: bool,
    /// Each error's stage and code.
    pub errors: Vec<(usize, &'static str)>,
    /// Whether the contract says only that there are errors, and leaves open just which.
    pub errors_are_open: bool,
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

    fn add_column(&mut self, name: &str) {
        if !self.columns.iter().any(|known| known == name) {
            self.columns.push(name.into());
        }
    }

    /// Keeps the rows for which `step` is true, and notes the errors of those for which it fails.
    fn each_row(&mut self, stage: usize, mut step: impl FnMut(&mut Row) -> Result<bool, &'static str>) {
        self.rows.retain_mut(|row| {
            step(row).unwrap_or_else(|code| {
                self.errors.push((stage, code));
                false
            })
        });
    }
}

#[derive(Clone, Debug)]
pub enum Stage {
    Filter(Expr),
    Compute(String, Expr),
    Project(Vec<(String, Expr)>),
    Rename(Vec<(String, String)>),
    Drop(String),
    Sort(Vec<(String, bool)>),
    Limit(usize),
    Skip(usize),
    Aggregate(Vec<String>, Vec<(String, Agg)>),
    Sheet(Sheet),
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
}

pub fn evaluate(mut table: Table, stages: &[Stage]) -> Table {
    for (number, stage) in (1..).zip(stages) {
        if table.has_data && stage.names().iter().any(|name| !table.columns.iter().any(|known| known == name))
        {
            table.errors.push((number, "unknown_column"));
            table.errors_are_open = true;
        }
        stage.apply(number, &mut table);
    }
    table
}

impl Stage {
    /// The input columns that it reads.
    fn names(&self) -> Vec<&str> {
        match self {
            Stage::Filter(expr) | Stage::Compute(_, expr) => expr.names(),
            Stage::Project(select) => select.iter().flat_map(|(_, expr)| expr.names()).collect(),
            Stage::Rename(pairs) => pairs.iter().map(|(old, _)| &**old).collect(),
            Stage::Drop(name) => vec![name],
            Stage::Sort(keys) => keys.iter().map(|(name, _)| &**name).collect(),
            Stage::Limit(_) | Stage::Skip(_) => vec![],
            Stage::Aggregate(keys, aggs) => {
                keys.iter().map(|key| &**key).chain(aggs.iter().flat_map(|(_, agg)| agg.names())).collect()
            }
            Stage::Sheet(Sheet { formulas, .. }) => {
                let names = formulas.iter().flat_map(|formula| formula.expr.names());
                names.filter(|name| formulas.iter().all(|formula| formula.name != *name)).collect()
            }
        }
    }

    fn apply(&self, stage: usize, table: &mut Table) {
        match self {
            Stage::Filter(condition) => {
                table.each_row(stage, |row| Ok(condition.truth(&|leaf| row.leaf(leaf))? == Some(true)))
            }
            Stage::Compute(name, expr) => {
                table.add_column(name);
                table.each_row(stage, |row| {
                    row.eval(expr).map(|value| row.cells.insert(name.clone(), value)).and(Ok(true))
                });
            }
            Stage::Project(select) => {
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
                pairs.iter().for_each(|(_, new)| table.add_column(new));
                for row in &mut table.rows {
                    row.cells =
                        row.cells.iter().map(|(name, value)| (renamed(name), value.clone())).collect();
                }
            }
            Stage::Drop(name) => table.columns.retain(|known| known != name),
            Stage::Sort(keys) => table.rows.sort_by(|left, right| sort_order(left, right, keys)),
            Stage::Limit(count) => table.rows.truncate(*count),
            Stage::Skip(count) => _ = table.rows.drain(..table.rows.len().min(*count)),
            Stage::Aggregate(keys, aggs) => aggregate(stage, keys, aggs, table),
            Stage::Sheet(sheet) => sheet.apply(stage, table),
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
            Stage::Sort(keys) => {
                let keys = keys
                    .iter()
                    .map(|(name, desc)| json!({"field": name, "dir": if *desc { "desc" } else { "asc" }}));
                json!({"op": "sort", "by": Vec::from_iter(keys)})
            }
            Stage::Limit(count) => json!({"op": "limit", "n": count}),
            Stage::Skip(count) => json!({"op": "skip", "n": count}),
            Stage::Aggregate(keys, aggs) => {
                let aggs = aggs.iter().map(|(name, agg)| {
                    let [expr, filter] = [&agg.argument, &agg.filter].map(|expr| expr.as_ref().map(Expr::to_string));
                    let args = Vec::from_iter(agg.constant.iter().map(Val::to_engine));
                    json!({"args": args, "fn": agg.function, "as": name, "expr": expr, "where": filter, "distinct": agg.distinct})
                });
                json!({"op": "aggregate", "keys": keys, "aggs": Vec::from_iter(aggs)})
            }
            Stage::Sheet(sheet) => {
                let formulas = sheet.written.iter().map(|at| &sheet.formulas[*at]).map(|formula| {
                    json!({"as": formula.name, (if formula.is_reduce { "reduce" } else { "expr" }): formula.expr.to_string()})
                });
                let mode = if sheet.blank_failures { "null" } else { "fail" };
                json!({"op": "sheet", "formulas": Vec::from_iter(formulas), "onError": mode, "columnBudgetBytes": sheet.column_budget})
            }
        }
    }
}

fn sort_order(left: &Row, right: &Row, keys: &[(String, bool)]) -> std::cmp::Ordering {
    keys.iter().fold(std::cmp::Ordering::Equal, |order, (name, descending)| {
        let (left, right) = (left.get(name), right.get(name));
        let reverses = *descending && !left.is_null() && !right.is_null();
        order.then_with(|| if reverses { right.compare(&left) } else { left.compare(&right) })
    })
}

fn aggregate(stage: usize, keys: &[String], aggs: &[(String, Agg)], table: &mut Table) {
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
    table.columns = keys.iter().chain(aggs.iter().map(|(name, _)| name)).cloned().collect();
    for group in groups {
        let forms = group.iter().map(|(key, _)| key.clone());
        let key = forms.min_by_key(|key| Vec::from_iter(key.iter().map(Val::form))).unwrap_or_default();
        let results = aggs
            .iter()
            .enumerate()
            .map(|(at, (_, agg))| agg.over(group.iter().map(|(_, row)| row[at].clone()).collect()));
        match key.iter().cloned().map(Ok).chain(results).collect::<Result<Vec<_>, _>>() {
            Ok(values) => table
                .rows
                .push(Row { identity: key, cells: table.columns.iter().cloned().zip(values).collect() }),
            Err(code) => table.errors.push((stage, code)),
        }
    }
}

impl Sheet {
    fn apply(&self, stage: usize, table: &mut Table) {
        for Formula { name, expr, is_reduce } in &self.formulas {
            let shared =
                table.rows.first().filter(|_| *is_reduce).map(|first| reduce(expr, first, &table.rows));
            for row in &mut table.rows {
                let value = shared.clone().unwrap_or_else(|| row.eval(expr));
                if let (Err(code), false) = (&value, self.blank_failures) {
                    table.errors.push((stage, code));
                    table.errors_are_open = true;
                }
                row.cells.insert(name.clone(), value.unwrap_or(Val::Null));
            }
        }
        self.written.iter().for_each(|at| table.add_column(&self.formulas[*at].name));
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
