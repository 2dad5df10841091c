//! The interpreter: the operations that decide which of their operands to evaluate.

use bumpalo::Bump;
use smallvec::SmallVec;

use super::{Comparison, Expr, Op};
use crate::fault::{Cause, Fault};
use crate::value::{Datum, Packed, Row};

/// Room for the text and JSON that expressions make. Clear it between rows.
#[derive(Debug)]
pub struct Scratch {
    arena: Bump,
    row_bytes: usize,
}

impl Scratch {
    /// Room in which no one value may be longer than `row_bytes`.
    pub fn new(row_bytes: usize) -> Self {
        Scratch { arena: Bump::new(), row_bytes }
    }

    /// Frees the values made so far.
    #[inline]
    pub fn clear(&mut self) {
        self.arena.reset();
    }

    /// Fails if a value of this length would be too long. Call it before building one that can grow.
    pub(crate) fn admit(&self, len: usize) -> Result<(), Fault> {
        Fault::unless_within(len, self.row_bytes)
    }

    /// Keeps text.
    pub fn text(&self, text: &str) -> Result<Datum<'_>, Fault> {
        self.admit(text.len())?;
        Ok(Datum::Text(self.arena.alloc_str(text)))
    }

    /// Keeps the one value of a row.
    pub fn value(&self, row: &Row) -> Result<Datum<'_>, Fault> {
        let bytes = row.datums().as_bytes();
        self.admit(bytes.len())?;
        Ok(Packed::new(self.arena.alloc_slice_copy(bytes)).next_or_null())
    }
}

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
        Op::Apply(function) => {
            let mut arguments = SmallVec::<[Datum<'a>; 4]>::new();
            for operand in operands {
                arguments.push(operand.eval(scope)?);
            }
            function.apply(&arguments, scope.scratch)
        }
    }
}

/// Three-valued `and` and `or`: `decisive` as soon as it comes, else null if any was, else its opposite.
#[inline]
fn until(
    decisive: bool,
    truths: impl Iterator<Item = Result<Option<bool>, Fault>>,
) -> Result<Datum<'static>, Fault> {
    let mut result = Datum::Bool(!decisive);
    for truth in truths {
        match truth? {
            Some(truth) if truth == decisive => return Ok(Datum::Bool(decisive)),
            Some(_) => {}
            None => result = Datum::Null,
        }
    }
    Ok(result)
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

#[inline]
pub(super) fn truth(operation: &str, datum: Datum<'_>) -> Result<Option<bool>, Fault> {
    match datum {
        Datum::Bool(truth) => Ok(Some(truth)),
        Datum::Null => Ok(None),
        other => Err(Fault::wrong_type(operation, "true or false", other)),
    }
}

#[inline]
pub(super) fn ternary(truth: Option<bool>) -> Datum<'static> {
    truth.map_or(Datum::Null, Datum::Bool)
}
