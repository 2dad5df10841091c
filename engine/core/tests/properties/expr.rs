//! Expressions and aggregates, evaluated in the most obvious way.

use std::fmt;

use num_bigint::BigInt;
use num_rational::BigRational;
use num_traits::{Signed, ToPrimitive, Zero};

use crate::value::{Outcome, Val};

#[derive(Clone, Debug)]
pub enum Expr {
    Name(String),
    Literal(Val),
    Infix(Box<Expr>, &'static str, Box<Expr>),
    Call(&'static str, Vec<Expr>),
    /// Only in a sheet's reduce.
    Aggregate(Box<Agg>),
}

#[derive(Clone, Debug)]
pub struct Agg {
    pub function: &'static str,
    pub argument: Option<Expr>,
    pub constant: Option<Val>,
    pub distinct: bool,
    pub filter: Option<Expr>,
}

/// Gives the value of a name or an aggregate.
pub type Scope<'a> = &'a dyn Fn(&Expr) -> Outcome;

impl Expr {
    pub fn eval(&self, scope: Scope<'_>) -> Outcome {
        match self {
            Expr::Name(_) | Expr::Aggregate(_) => scope(self),
            Expr::Literal(value) => Ok(value.clone()),
            Expr::Infix(left, op @ ("and" | "or"), right) => {
                let decisive = Some(*op == "or");
                let left = left.truth(scope)?;
                let right = if left == decisive { left } else { right.truth(scope)? };
                Ok(if right == decisive { right } else { left.and(right) }.map_or(Val::Null, Val::Bool))
            }
            Expr::Infix(left, op, right) => infix(left.eval(scope)?, op, right.eval(scope)?),
            Expr::Call("if", parts) => {
                parts[if parts[0].truth(scope)? == Some(true) { 1 } else { 2 }].eval(scope)
            }
            Expr::Call("not", parts) => {
                Ok(parts[0].truth(scope)?.map_or(Val::Null, |truth| Val::Bool(!truth)))
            }
            Expr::Call("coalesce", parts) => match parts[0].eval(scope)? {
                Val::Null => parts[1].eval(scope),
                value => Ok(value),
            },
            Expr::Call("nullif", parts) => {
                let (value, unwanted) = (parts[0].eval(scope)?, parts[1].eval(scope)?);
                Ok(if value.compare(&unwanted).is_eq() { Val::Null } else { value })
            }
            Expr::Call("abs", parts) => match parts[0].eval(scope)? {
                Val::Null => Ok(Val::Null),
                Val::Float(float) => Ok(Val::Float(float.abs())),
                value => Val::exact(value.fraction().ok_or("wrong_type")?.abs(), value.scale()),
            },
            Expr::Call(other, _) => unreachable!("{other}"),
        }
    }

    pub fn truth(&self, scope: Scope<'_>) -> Result<Option<bool>, &'static str> {
        match self.eval(scope)? {
            Val::Null => Ok(None),
            Val::Bool(truth) => Ok(Some(truth)),
            _ => Err("wrong_type"),
        }
    }

    /// The names and the aggregates in it, not counting those inside aggregates.
    pub fn leaves(&self) -> Vec<&Expr> {
        match self {
            Expr::Name(_) | Expr::Aggregate(_) => vec![self],
            Expr::Literal(_) => vec![],
            Expr::Infix(left, _, right) => [left.leaves(), right.leaves()].concat(),
            Expr::Call(_, parts) => parts.iter().flat_map(Expr::leaves).collect(),
        }
    }

    pub fn names(&self) -> Vec<&str> {
        let names = self.leaves().into_iter().flat_map(|leaf| match leaf {
            Expr::Aggregate(agg) => agg.names(),
            Expr::Name(name) => vec![name.as_str()],
            _ => unreachable!(),
        });
        names.collect()
    }
}

pub fn infix(left: Val, op: &str, right: Val) -> Outcome {
    let order = left.compare(&right);
    match op {
        "is distinct from" => Ok(Val::Bool(order.is_ne())),
        _ if left.is_null() || right.is_null() => Ok(Val::Null),
        "=" => Ok(Val::Bool(order.is_eq())),
        "<" | ">=" if left.kind() == right.kind() => Ok(Val::Bool(order.is_lt() == (op == "<"))),
        "||" => match (left, right) {
            (Val::Text(left), Val::Text(right)) => Ok(Val::Text(left + &right)),
            _ => Err("wrong_type"),
        },
        _ if !left.is_number() || !right.is_number() => Err("wrong_type"),
        "/" | "%" if right.is_zero() => Err("division_by_zero"),
        _ if matches!(left, Val::Float(_)) || matches!(right, Val::Float(_)) => {
            Ok(Val::Float(arithmetic(left.float(), op, right.float())))
        }
        _ => {
            let result = arithmetic(left.fraction().unwrap(), op, right.fraction().unwrap());
            let scales = [left.scale(), right.scale()].into_iter().flatten();
            match op {
                "/" => Ok(Val::Float(result.to_f64().unwrap())),
                "*" => Val::exact(result, scales.reduce(|sum, scale| sum + scale)),
                _ => Val::exact(result, scales.max()),
            }
        }
    }
}

fn arithmetic<T: num_traits::NumOps>(left: T, op: &str, right: T) -> T {
    match op {
        "+" => left + right,
        "-" => left - right,
        "*" => left * right,
        "/" => left / right,
        _ => left % right,
    }
}

impl Agg {
    pub fn names(&self) -> Vec<&str> {
        self.argument.iter().chain(&self.filter).flat_map(Expr::names).collect()
    }

    /// What one row contributes.
    pub fn input(&self, scope: Scope<'_>) -> Outcome {
        if let Some(filter) = &self.filter
            && filter.truth(scope)? != Some(true)
        {
            return Ok(Val::Null);
        }
        let value = self.argument.as_ref().map_or(Ok(Val::Bool(true)), |argument| argument.eval(scope))?;
        let fits = match self.function {
            "count" | "min" | "max" | "first" | "last" | "list" => true,
            "bool_and" | "bool_or" => matches!(value, Val::Bool(_)),
            "string_agg" => matches!(value, Val::Text(_)),
            _ => value.is_number(),
        };
        if fits || value.is_null() { Ok(value) } else { Err("wrong_type") }
    }

    /// The result over the rows' inputs, which are in row order.
    pub fn over(&self, mut values: Vec<Val>) -> Outcome {
        values.retain(|value| !value.is_null());
        if matches!(self.function, "first" | "last" | "list" | "string_agg") && !values.is_empty() {
            return Ok(self.in_row_order(&values));
        }
        values.sort_by(|left, right| left.compare(right).then(left.form().cmp(&right.form())));
        if self.distinct && self.function != "max" {
            values.dedup_by(|later, earlier| later.compare(earlier).is_eq());
        }
        match self.function {
            "count" => Ok(Val::Int(values.len() as i64)),
            _ if values.is_empty() => Ok(Val::Null),
            "min" | "bool_and" => Ok(values[0].clone()),
            "max" | "bool_or" => Ok(values[values.len() - 1].clone()),
            "median" | "percentile" => {
                Ok(percentile(&values, self.constant.as_ref().map_or(0.5, Val::float)))
            }
            _ => moments(self.function, &values),
        }
    }

    fn in_row_order(&self, values: &[Val]) -> Val {
        let kept = (0..values.len()).filter(|at| !self.distinct || !values[..*at].contains(&values[*at]));
        let texts = || Vec::from_iter(kept.map(|at| values[at].to_engine().to_string()));
        match (self.function, &self.constant) {
            ("first", _) => values[0].clone(),
            ("last", _) => values[values.len() - 1].clone(),
            (_, Some(Val::Text(separator))) => Val::Text(texts().join(separator)),
            _ => Val::List(texts()),
        }
    }
}

fn percentile(sorted: &[Val], fraction: f64) -> Val {
    let rank = fraction * (sorted.len() - 1) as f64;
    let (low, high) =
        (sorted[rank.floor() as usize].float() + 0.0, sorted[rank.ceil() as usize].float() + 0.0);
    Val::Float(match () {
        () if low == high => low,
        () if low.is_finite() && high.is_finite() => low + (high - low) * rank.fract(),
        () => low + high,
    })
}

fn moments(function: &str, values: &[Val]) -> Outcome {
    let count = BigInt::from(values.len());
    let degrees = values.len() - usize::from(matches!(function, "variance" | "stddev"));
    if degrees == 0 {
        return Ok(Val::Null);
    }
    let Some(fractions) = values.iter().map(Val::fraction).collect::<Option<Vec<_>>>() else {
        let infinite: f64 = values.iter().filter(|value| value.fraction().is_none()).map(Val::float).sum();
        return Ok(Val::Float(if matches!(function, "sum" | "avg") { infinite } else { f64::NAN }));
    };
    let sum: BigRational = fractions.iter().sum();
    let mean = &sum / count;
    let variance =
        || fractions.iter().map(|value| (value - &mean).pow(2)).sum::<BigRational>() / BigInt::from(degrees);
    let result = match function {
        "sum" if !values.iter().any(|value| matches!(value, Val::Float(_))) => {
            return Val::exact(sum, values.iter().filter_map(Val::scale).max());
        }
        "sum" => sum,
        "avg" => mean,
        "variance" | "var_pop" => variance(),
        _ => root(variance()),
    };
    Ok(Val::Float(result.to_f64().unwrap()))
}

/// A square root to far more places than a float has.
fn root(square: BigRational) -> BigRational {
    let bits = 200 + square.denom().bits();
    let floor = ((square.numer() << (2 * bits)) / square.denom()).sqrt();
    if square.is_zero() { square } else { BigRational::new(floor, BigInt::from(1) << bits) }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Expr::Name(name) => write!(f, "{name}"),
            Expr::Literal(Val::Float(float)) => write!(f, "{float:e}"),
            Expr::Literal(Val::Text(text)) => write!(f, "'{text}'"),
            Expr::Literal(value) => write!(f, "{}", value.to_engine()),
            Expr::Infix(left, op, right) => write!(f, "({left} {op} {right})"),
            Expr::Call("not", parts) => write!(f, "(not {})", parts[0]),
            Expr::Call(name, parts) => {
                write!(f, "{name}({})", parts.iter().map(Expr::to_string).collect::<Vec<_>>().join(", "))
            }
            Expr::Aggregate(agg) => {
                let argument = agg.argument.as_ref().map_or("*".into(), Expr::to_string);
                let constant =
                    agg.constant.clone().map_or(String::new(), |value| format!(", {}", Expr::Literal(value)));
                write!(
                    f,
                    "{}({}{argument}{constant})",
                    agg.function,
                    if agg.distinct { "distinct " } else { "" }
                )?;
                agg.filter.iter().try_for_each(|filter| write!(f, " filter (where {filter})"))
            }
        }
    }
}
