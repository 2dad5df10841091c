//! Windows from scratch: sort each partition, and for each row look at every other.

use std::cmp::Ordering;

use num_rational::BigRational;
use serde_json::{Value as Json, json};

use crate::expr::{Agg, infix};
use crate::oracle::{Keys, Row, Table, keys_document};
use crate::value::{Outcome, Val};

#[derive(Clone, Debug, Default)]
pub struct Window {
    pub name: String,
    pub function: &'static str,
    /// The function, if it is an aggregate.
    pub aggregate: Option<Agg>,
    pub field: Option<String>,
    pub base: Option<String>,
    pub partition: Vec<String>,
    pub order: Keys,
    pub frame: Option<Frame>,
    /// `n`, `offset`, `periods` or `maxLag`.
    pub count: usize,
    pub default: Option<Val>,
    /// `cumulative` or `normalize`.
    pub flag: bool,
}

/// An end that is `None` is unbounded.
#[derive(Clone, Debug)]
pub struct Frame {
    pub is_range: bool,
    pub preceding: Option<Val>,
    pub following: Option<Val>,
}

const ALPHA: f64 = 0.75;
const DECAY: f64 = 0.5;

impl Window {
    pub fn names(&self) -> Vec<&str> {
        let keys = self.partition.iter().chain(self.order.iter().map(|(name, _)| name));
        keys.chain(&self.field).chain(&self.base).map(String::as_str).collect()
    }

    pub fn measures(&self) -> bool {
        let frame = self.frame.iter().filter(|frame| frame.is_range);
        frame.flat_map(|frame| [&frame.preceding, &frame.following]).flatten().any(|size| !size.is_zero())
    }

    pub fn apply(&self, stage: usize, table: &mut Table) {
        if table.skips {
            table.each_row(stage, |row| self.check(row).and(Ok(true)));
        }
        let mut values = vec![Ok(Val::Null); table.rows.len()];
        for ranks in table.partitions(&self.partition, &self.order) {
            let rows = Vec::from_iter(ranks.iter().map(|at| &table.rows[*at]));
            let checked = rows.iter().try_for_each(|row| self.check(row));
            for (rank, at) in ranks.iter().enumerate() {
                values[*at] = checked.and_then(|()| self.value(table, &rows, rank));
            }
        }
        for (at, value) in values.into_iter().enumerate() {
            value.as_ref().err().into_iter().for_each(|code| table.fail(stage, code, true));
            table.rows[at].cells.insert(self.name.clone(), value.unwrap_or(Val::Null));
        }
        table.set_column(&self.name, None);
    }

    /// Every row is checked, whether or not another reads it.
    fn check(&self, row: &Row) -> Result<(), &'static str> {
        let takes_any = self.function.ends_with("_value") || matches!(self.function, "lag" | "lead");
        let mut numbers = Vec::from_iter(self.order.first().map(|(key, _)| key).filter(|_| self.measures()));
        match &self.aggregate {
            Some(aggregate) => _ = aggregate.input(&|leaf| row.leaf(leaf))?,
            None if takes_any => {}
            None => numbers.extend(self.field.iter().chain(&self.base)),
        }
        let fits = numbers.into_iter().all(|name| row.get(name).is_number() || row.get(name).is_null());
        if fits { Ok(()) } else { Err("wrong_type") }
    }

    fn value(&self, table: &Table, rows: &[&Row], rank: usize) -> Outcome {
        let column = |name: &Option<String>| {
            Vec::from_iter(rows.iter().map(|row| name.as_ref().map_or(Val::Bool(true), |name| row.get(name))))
        };
        let (x, len) = (column(&self.field), rows.len());
        let against = |other: usize| table.order(rows[other], rows[rank], &self.order);
        let count = |wanted: fn(Ordering) -> bool| (0..len).filter(|other| wanted(against(*other))).count();
        let int = |int: usize| Ok(Val::Int(int as i64));
        let behind = rank.checked_sub(self.count).map(|at| x[at].clone());
        let framed = || {
            Vec::from_iter(
                (0..len).filter(|at| self.frames(rows, rank, *at, against(*at))).map(|at| x[at].clone()),
            )
        };
        let share = |x: &[Val]| {
            let part = if self.flag { named("sum").over(x[..=rank].to_vec())? } else { x[rank].clone() };
            ratio(part, named("sum").over(x.to_vec())?)
        };
        match self.function {
            "row_number" => int(rank + 1),
            "rank" => int(count(Ordering::is_lt) + 1),
            "dense_rank" => {
                int(1
                    + (0..rank)
                        .filter(|at| table.order(rows[*at], rows[at + 1], &self.order).is_ne())
                        .count())
            }
            "percent_rank" => Ok(Val::Float(count(Ordering::is_lt) as f64 / (len - 1).max(1) as f64)),
            "cume_dist" => Ok(Val::Float(count(Ordering::is_le) as f64 / len as f64)),
            "ntile" => {
                let mut dealt = Vec::from_iter((0..len).map(|at| at % self.count + 1));
                dealt.sort_unstable();
                int(dealt[rank])
            }
            "lag" => Ok(behind.or(self.default.clone()).unwrap_or(Val::Null)),
            "lead" => Ok(x.get(rank + self.count).cloned().or(self.default.clone()).unwrap_or(Val::Null)),
            "delta" => infix(x[rank].clone(), "-", behind.unwrap_or(Val::Null)),
            "pct_change" => {
                let then = behind.unwrap_or(Val::Null);
                ratio(infix(x[rank].clone(), "-", then.clone())?, then)
            }
            "first_value" => Ok(framed()[0].clone()),
            "last_value" => Ok(framed().pop().unwrap()),
            "nth_value" => Ok(framed().get(self.count - 1).cloned().unwrap_or(Val::Null)),
            "running_sum" => named("sum").over(framed()),
            "running_avg" | "moving_avg" => named("avg").over(framed()),
            "ewma" | "distributed_lag" if x[rank].is_null() => Ok(Val::Null),
            "ewma" => {
                let values = x[..=rank].iter().filter(|value| !value.is_null()).map(Val::float);
                Ok(Val::Float(values.reduce(|state, value| ALPHA * value + (1.0 - ALPHA) * state).unwrap()))
            }
            "distributed_lag" => {
                let weights = (0..=self.count as i32).map(|lag| DECAY.powi(lag));
                let terms =
                    x[..=rank].iter().rev().zip(weights.clone()).filter(|(value, _)| !value.is_null());
                let sum: f64 = terms.map(|(value, weight)| value.float() * weight).sum();
                Ok(Val::Float(if self.flag { sum / weights.sum::<f64>() } else { sum }))
            }
            "share" => share(&x),
            "lift" => ratio(share(&x)?, share(&column(&self.base))?),
            _ => self.aggregate.as_ref().unwrap().over(framed()),
        }
    }

    /// Whether the frame of the row at `rank` has the one at `other`, whose keys compare so with its own.
    fn frames(&self, rows: &[&Row], rank: usize, other: usize, order: Ordering) -> bool {
        let Some(frame) = &self.frame else { return other <= rank || !self.function.starts_with("running") };
        let Some(size) = (if other < rank { &frame.preceding } else { &frame.following }) else {
            return true;
        };
        if !frame.is_range {
            return other.abs_diff(rank) as f64 <= size.float();
        }
        let finite = |value: Val| value.fraction().map(|_| value.as_printed().1);
        let [ours, theirs] = [rank, other].map(|at| finite(rows[at].get(&self.order[0].0)));
        let is_within = |(ours, theirs): (BigRational, BigRational)| {
            num_traits::Signed::abs(&(ours - theirs)) <= size.as_printed().1
        };
        order.is_eq() || ours.zip(theirs).is_some_and(is_within)
    }

    pub fn document(&self) -> Json {
        let mut document = json!({
            "op": "window", "fn": self.function, "as": self.name, "field": self.field, "base": self.base,
            "partitionBy": self.partition, "orderBy": keys_document(&self.order),
            "default": self.default.as_ref().map(Val::to_engine),
        });
        let own = match (self.function, &self.aggregate) {
            ("ntile" | "nth_value", _) => json!({"n": self.count}),
            ("lag" | "lead", _) => json!({"offset": self.count}),
            ("delta" | "pct_change", _) => json!({"periods": self.count}),
            ("ewma", _) => json!({"alpha": ALPHA}),
            ("share" | "lift", _) => json!({"cumulative": self.flag}),
            ("distributed_lag", _) => {
                json!({"kernel": "geometric", "decay": DECAY, "maxLag": self.count, "normalize": self.flag})
            }
            (_, Some(agg)) => {
                json!({"distinct": agg.distinct, "args": Vec::from_iter(agg.constant.iter().map(Val::to_engine))})
            }
            _ => json!({}),
        };
        own.as_object().unwrap().iter().for_each(|(key, value)| document[key] = value.clone());
        if let Some(Frame { is_range, preceding, following }) = &self.frame {
            let end = |size: &Option<Val>| size.as_ref().map_or("unbounded".into(), Val::to_engine);
            let mode = if *is_range { "range" } else { "rows" };
            document["frame"] =
                json!({"mode": mode, "preceding": end(preceding), "following": end(following)});
        }
        document
    }
}

fn named(function: &'static str) -> Agg {
    Agg { function, argument: None, constant: None, distinct: false, filter: None }
}

fn ratio(dividend: Val, divisor: Val) -> Outcome {
    if divisor.is_zero() { Ok(Val::Null) } else { infix(dividend, "/", divisor) }
}
