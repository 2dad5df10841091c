//! The stages that group rows by nearness in time, from scratch. The evaluator's times are ints, which count minutes.

use serde_json::{Value as Json, json};

use crate::oracle::{Row, Table};
use crate::value::Val;

#[derive(Clone, Debug)]
pub enum Timed {
    /// These two turn a column into the engine's times and back, and so do nothing here.
    ToTime(String),
    ToMinutes(String),
    Bucket {
        field: String,
        name: String,
        interval: i64,
        offset: i64,
    },
    Hop {
        field: String,
        name: String,
        interval: i64,
        every: i64,
    },
    Session {
        field: String,
        name: String,
        gap: i64,
        partition: Vec<String>,
    },
    Distinct {
        field: String,
        within: i64,
        by: Vec<String>,
    },
}

fn minutes(row: &Row, field: &str) -> Option<i64> {
    if let Val::Int(minutes) = row.get(field) { Some(minutes) } else { None }
}

impl Timed {
    pub fn names(&self) -> Vec<&str> {
        match self {
            Timed::Session { partition: names, .. } | Timed::Distinct { by: names, .. } => {
                names.iter().map(String::as_str).collect()
            }
            _ => Vec::new(),
        }
    }

    pub fn apply(&self, table: &mut Table) {
        match self {
            Timed::ToTime(_) | Timed::ToMinutes(_) => {}
            Timed::Bucket { field, name, interval, offset } => {
                for row in &mut table.rows {
                    let start = minutes(row, field).map(|time| time - (time - offset).rem_euclid(*interval));
                    row.cells.insert(name.clone(), start.map_or(Val::Null, Val::Int));
                }
                table.set_column(name, None);
            }
            Timed::Hop { field, name, interval, every } => {
                for row in std::mem::take(&mut table.rows) {
                    let Some(time) = minutes(&row, field) else { continue };
                    for start in (time - interval + 1..=time).filter(|start| start % every == 0) {
                        let mut row = row.clone();
                        row.identity.push(Val::Int(start));
                        row.cells.insert(name.clone(), Val::Int(start));
                        table.rows.push(row);
                    }
                }
                table.set_column(name, None);
            }
            Timed::Session { field, name, gap, partition } => {
                let mut start = Val::Null;
                for (at, is_near) in nearness(table, partition, field, *gap) {
                    if !is_near {
                        start = table.rows[at].get(field);
                    }
                    table.rows[at].cells.insert(name.clone(), start.clone());
                }
                table.set_column(name, None);
            }
            Timed::Distinct { field, within, by } => {
                let mut marks = nearness(table, by, field, *within);
                marks.sort_unstable();
                let kept = marks.into_iter().filter(|(_, is_near)| !is_near);
                table.rows = kept.map(|(at, _)| table.rows[at].clone()).collect();
            }
        }
    }

    pub fn document(&self) -> Json {
        let length = |minutes: &i64| format!("{minutes}m");
        match self {
            Timed::ToTime(name) => {
                json!({"op": "compute", "as": name, "expr": format!("to_timestamp({name} * 60)")})
            }
            Timed::ToMinutes(name) => {
                json!({"op": "compute", "as": name, "expr": format!("cast(extract(epoch from {name}) / 60 as int)")})
            }
            Timed::Bucket { field, name, interval, offset } => {
                json!({"op": "timeBucket", "field": field, "as": name, "interval": length(interval), "offset": length(offset)})
            }
            Timed::Hop { field, name, interval, every } => {
                json!({"op": "hop", "field": field, "as": name, "interval": length(interval), "every": length(every)})
            }
            Timed::Session { field, name, gap, partition } => {
                json!({"op": "session", "field": field, "as": name, "gap": length(gap), "partitionBy": partition})
            }
            Timed::Distinct { field, within, by } => {
                json!({"op": "distinct", "field": field, "within": length(within), "by": by})
            }
        }
    }
}

/// Each row's position, by partition and time, and whether it is at most so long after the one before.
fn nearness(table: &Table, partition: &[String], field: &str, most: i64) -> Vec<(usize, bool)> {
    let mut marks = Vec::new();
    for positions in table.partitions(partition, &[(field.into(), false)]) {
        let mut before = None;
        for at in positions {
            let time = minutes(&table.rows[at], field);
            marks.push((at, time.zip(before).is_some_and(|(time, before)| time - before <= most)));
            before = time;
        }
    }
    marks
}
