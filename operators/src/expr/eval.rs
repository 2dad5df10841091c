//! The interpreter: the operations that decide which of their operands to evaluate.

use smallvec::SmallVec;

use super::logic::{ternary, truth, until};
use super::{Comparison, Expr, Op, Scratch};
use crate::value::Datum;
use crate::value::fault::{Cause, Fault};

/// What an expression can see.
#[derive(Clone, Copy)]
pub struct Scope<'a, 'row> {
    /// The row.
    pub columns: &'row [Datum<'a>],
    /// The values that every row shares.
    pub scalars: &'row [Datum<'a>],
    /// Where new values go.
    pub scratch: &'a Scratch,
}

impl Expr {
    /// The expression's value.
    #[inline]
    pub fn eval<'a>(&'a self, scope: &Scope<'a, '_>) -> Result<Datum<'a>, Fault> {
        match self {
            Expr::Column(at) => Ok(scope.columns[*at]),
            Expr::Scalar(at) => Ok(scope.scalars.get(*at).copied().unwrap_or(Datum::Null)),
            Expr::Literal(row) => Ok(row.get(0)),
            Expr::Call(op, operands) => call(op, operands, scope),
        }
    }

    /// Whether the expression is true, as a condition. Null is not.
    #[inline]
    pub fn holds<'a>(&'a self, scope: &Scope<'a, '_>) -> Result<bool, Fault> {
        match self.eval(scope)? {
            Datum::Bool(truth) => Ok(truth),
            Datum::Null => Ok(false),
            other => Err(Fault::new(
                Cause::WrongType,
                format!("a condition must be true or false, not {}", other.describe()),
            )),
        }
    }
}

fn call<'a>(op: &'a Op, operands: &'a [Expr], scope: &Scope<'a, '_>) -> Result<Datum<'a>, Fault> {
    // Only a host's function can have no operands.
    let (first, rest) = operands.split_first().unwrap_or((&Expr::Column(0), &[]));
    let truths = |name| operands.iter().map(move |operand| truth(name, operand.eval(scope)?));
    match op {
        Op::Arithmetic(operators) => {
            let mut result = first.eval(scope)?;
            for (operator, operand) in operators.iter().zip(rest) {
                result = operator.apply(result, operand.eval(scope)?)?;
            }
            Ok(result)
        }
        Op::Compare(comparison) => comparison.test(first.eval(scope)?, rest[0].eval(scope)?).map(ternary),
        Op::And => until(false, truths("and")),
        Op::Or => until(true, truths("or")),
        Op::In => {
            let subject = first.eval(scope)?;
            until(true, rest.iter().map(|item| Comparison::Equal.test(subject, item.eval(scope)?)))
        }
        Op::Between => {
            let subject = first.eval(scope)?;
            let ends = [Comparison::GreaterOrEqual, Comparison::LessOrEqual].into_iter().zip(rest);
            until(false, ends.map(|(comparison, end)| comparison.test(subject, end.eval(scope)?)))
        }
        Op::Case => choose(operands, |condition| condition.holds(scope))?.eval(scope),
        Op::Switch => {
            let subject = first.eval(scope)?;
            let matches =
                |value: &'a Expr| Ok(Comparison::Equal.test(subject, value.eval(scope)?)? == Some(true));
            choose(rest, matches)?.eval(scope)
        }
        Op::Coalesce => {
            let mut values = operands.iter().map(|operand| operand.eval(scope));
            values.find(|value| !matches!(value, Ok(Datum::Null))).unwrap_or(Ok(Datum::Null))
        }
        Op::OrNull => Ok(first.eval(scope).unwrap_or(Datum::Null)),
        Op::Fails => Ok(first.eval(scope).is_err().into()),
        Op::TrueOrFails => Ok(first.holds(scope).unwrap_or(true).into()),
        Op::Apply(function) => {
            let mut arguments = SmallVec::<[Datum<'a>; 4]>::new();
            for operand in operands {
                arguments.push(operand.eval(scope)?);
            }
            function.apply(&arguments, scope.scratch)
        }
    }
}

/// The result of the first branch that is taken, or else the last operand.
fn choose<'a>(
    branches: &'a [Expr],
    taken: impl Fn(&'a Expr) -> Result<bool, Fault>,
) -> Result<&'a Expr, Fault> {
    let (pairs, otherwise) = branches.as_chunks();
    for [test, result] in pairs {
        if taken(test)? {
            return Ok(result);
        }
    }
    Ok(&otherwise[0])
}
