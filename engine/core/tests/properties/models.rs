//! The stages that models need, from scratch: `carry`, `fill`, `pivot` and `unpivot`.

use serde_json::{Value as Json, json};

use crate::expr::{Agg, Expr};
use crate::oracle::{Keys, Row, Table, aggregate, aggs_document, keys_document};
use crate::value::Val;

#[derive(Clone, Debug)]
pub enum Model {
    /// Each formula comes after those that it reads in its own row.
    Carry {
        partition: Vec<String>,
        order: Keys,
        formulas: Vec<(String, Expr)>,
    },
    /// Its field has small ints.
    Fill {
        field: String,
        every: i64,
        partition: Vec<String>,
    },
    Pivot {
        keys: Vec<String>,
        field: String,
        agg: Agg,
    },
    Unpivot {
        columns: Vec<String>,
        name_as: String,
        value_as: String,
    },
}

/// The values of a pivot, and so the names of its columns.
pub const PIVOTED: [&str; 2] = ["b", "a"];

impl Model {
    pub fn names(&self) -> Vec<&str> {
        let (keys, others) = match self {
            Model::Carry { partition, order, formulas } => {
                let read = formulas.iter().flat_map(|(_, expr)| expr.names());
                let read = read.filter(|name| formulas.iter().all(|formula| formula.0 != *name));
                (partition, read.chain(order.iter().map(|key| &*key.0)).collect())
            }
            Model::Fill { partition: names, .. } | Model::Unpivot { columns: names, .. } => {
                (names, Vec::new())
            }
            Model::Pivot { keys, field, agg } => (keys, [agg.names(), vec![field]].concat()),
        };
        keys.iter().map(String::as_str).chain(others).collect()
    }

    pub fn apply(&self, stage: usize, table: &mut Table) {
        match self {
            Model::Carry { partition, order, formulas } => carry(stage, table, partition, order, formulas),
            Model::Fill { field, every, partition } => fill(table, field, *every, partition),
            Model::Pivot { keys, field, agg } => {
                let of_value = |value: &str| {
                    let text = Expr::Literal(Val::Text(value.into()));
                    let test = Expr::Infix(Expr::Name(field.clone()).into(), "=", text.into());
                    (value.to_owned(), Agg { filter: Some(test), ..agg.clone() })
                };
                aggregate(stage, keys, &PIVOTED.map(of_value), table);
            }
            Model::Unpivot { columns, name_as, value_as } => {
                for row in std::mem::take(&mut table.rows) {
                    for (at, column) in (0..).zip(columns) {
                        let mut one = row.clone();
                        one.identity.push(Val::Int(at));
                        one.cells.insert(name_as.clone(), Val::Text(column.clone()));
                        one.cells.insert(value_as.clone(), row.get(column));
                        table.rows.push(one);
                    }
                }
                table.columns.retain(|name| !columns.contains(name));
                table.set_column(name_as, None);
                table.set_column(value_as, None);
                let order = columns.iter().find_map(|column| table.orders.get(column).copied());
                table.orders.extend(order.map(|labels| (value_as.clone(), labels)));
            }
        }
    }

    pub fn document(&self) -> Json {
        match self {
            Model::Carry { partition, order, formulas } => {
                let formulas =
                    formulas.iter().map(|(name, expr)| json!({"as": name, "expr": expr.to_string()}));
                let formulas = Vec::from_iter(formulas);
                json!({"op": "carry", "partitionBy": partition, "orderBy": keys_document(order), "formulas": formulas})
            }
            Model::Fill { field, every, partition } => {
                json!({"op": "fill", "field": field, "every": every, "partitionBy": partition})
            }
            Model::Pivot { keys, field, agg } => {
                let mut agg = aggs_document(&[(String::new(), agg.clone())])[0].take();
                agg["as"] = Json::Null;
                json!({"op": "pivot", "keys": keys, "field": field, "values": PIVOTED, "agg": agg})
            }
            Model::Unpivot { columns, name_as, value_as } => {
                json!({"op": "unpivot", "columns": columns, "nameAs": name_as, "as": value_as})
            }
        }
    }
}

fn carry(stage: usize, table: &mut Table, partition: &[String], order: &Keys, formulas: &[(String, Expr)]) {
    for positions in table.partitions(partition, order) {
        let mut before = None;
        for at in positions {
            for (name, expr) in formulas {
                let outcome = after(expr, before.as_ref()).eval(&|leaf| table.rows[at].leaf(leaf));
                if let Err(code) = outcome {
                    table.fail(stage, code, true);
                }
                table.rows[at].cells.insert(name.clone(), outcome.unwrap_or(Val::Null));
            }
            before = Some(table.rows[at].clone());
        }
    }
    for (name, _) in formulas {
        table.set_column(name, None);
    }
}

/// A formula with each `prev` written out, given the row before.
fn after(expr: &Expr, before: Option<&Row>) -> Expr {
    match (expr, before) {
        (Expr::Call("prev", parts), Some(before)) => Expr::Literal(before.leaf(&parts[0]).unwrap()),
        (Expr::Call("prev", parts), None) => parts.get(1).cloned().unwrap_or(Expr::Literal(Val::Null)),
        (Expr::Call(name, parts), _) => {
            Expr::Call(name, parts.iter().map(|part| after(part, before)).collect())
        }
        (Expr::Infix(left, op, right), _) => {
            Expr::Infix(after(left, before).into(), op, after(right, before).into())
        }
        _ => expr.clone(),
    }
}

fn fill(table: &mut Table, field: &str, every: i64, partition: &[String]) {
    let mut rows = Vec::new();
    for positions in table.partitions(partition, &[(field.into(), false)]) {
        let mut next = None;
        for mut row in positions.into_iter().map(|at| table.rows[at].clone()) {
            let keys = Vec::from_iter(partition.iter().map(|name| row.get(name)));
            if let Val::Int(own) = row.get(field) {
                let step = next.get_or_insert(own);
                while *step <= own {
                    let mut filled = Row {
                        identity: [&keys[..], &[Val::Int(*step), Val::Bool(false)]].concat(),
                        ..Row::default()
                    };
                    filled.cells.extend(partition.iter().cloned().zip(keys.clone()));
                    filled.cells.insert(field.into(), Val::Int(*step));
                    rows.extend((*step < own).then_some(filled));
                    *step += every;
                }
            }
            row.identity = [keys, vec![row.get(field), Val::Bool(true)], row.identity].concat();
            rows.push(row);
        }
    }
    table.rows = rows;
}
