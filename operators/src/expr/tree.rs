//! The tree of an expression, and the ways to build, walk and rewrite one.

use serde::{Deserialize, Serialize};

use super::{Arithmetic, Comparison, Function};
use crate::value::{Datum, Row};

/// An expression over a row and some scalars.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Expr {
    /// The row's value at a position.
    Column(usize),
    /// A value that every row shares, such as a sheet's total.
    Scalar(usize),
    /// The first value of this row.
    Literal(Row),
    /// An operation on operands.
    Call(Op, Vec<Expr>),
}

/// An operation. Those that take any number of operands keep `a + b + … + z` one level deep.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Op {
    /// Whether all are true, evaluating only as far as needed.
    And,
    /// Whether any is true, evaluating only as far as needed.
    Or,
    /// Conditions and their results in turn, then the result if none is true.
    Case,
    /// A subject, then values for it to equal and their results in turn, then the result if it equals none.
    Switch,
    /// The first that is not null.
    Coalesce,
    /// Whether the first equals any of the others.
    In,
    /// Whether the first lies from the second to the third.
    Between,
    /// Compares two.
    Compare(Comparison),
    /// Folds from the left, with one operator between each two operands.
    Arithmetic(Vec<Arithmetic>),
    /// The operand, or null if it fails.
    OrNull,
    /// Whether the operand fails.
    Fails,
    /// Whether the operand is true, or fails as a condition.
    TrueOrFails,
    /// A function of the values of all its operands.
    Apply(Function),
}

impl Expr {
    /// A constant.
    pub fn literal(datum: Datum<'_>) -> Expr {
        Expr::Literal(Row::pack([datum]))
    }

    /// The constant null.
    pub fn null() -> Expr {
        Expr::literal(Datum::Null)
    }

    /// Applies an operation.
    pub fn call(op: Op, operands: impl Into<Vec<Expr>>) -> Expr {
        Expr::Call(op, operands.into())
    }

    /// Applies a function.
    pub fn apply(function: Function, arguments: impl Into<Vec<Expr>>) -> Expr {
        Expr::call(Op::Apply(function), arguments)
    }

    /// The value, if this is a constant.
    pub fn as_literal(&self) -> Option<Datum<'_>> {
        if let Expr::Literal(row) = self { Some(row.get(0)) } else { None }
    }

    /// This expression and every one inside it.
    pub fn nodes(&self) -> impl Iterator<Item = &Expr> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            let node = pending.pop()?;
            if let Expr::Call(_, operands) = node {
                pending.extend(operands.iter().rev());
            }
            Some(node)
        })
    }

    /// The positions of the columns that it reads, with repeats.
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.nodes().filter_map(|node| if let Expr::Column(at) = node { Some(*at) } else { None })
    }

    /// The positions of the scalars that it reads, with repeats.
    pub fn scalars(&self) -> impl Iterator<Item = usize> {
        self.nodes().filter_map(|node| if let Expr::Scalar(at) = node { Some(*at) } else { None })
    }

    /// The conditions that must all be true for this one to be, in the order in which they are evaluated.
    pub fn conjuncts(&self) -> Vec<&Expr> {
        match self {
            Expr::Call(Op::And, parts) => parts.iter().flat_map(Expr::conjuncts).collect(),
            other => vec![other],
        }
    }

    /// Whether it calls a function that the host has registered.
    pub fn calls_host(&self) -> bool {
        self.nodes().any(|node| matches!(node, Expr::Call(Op::Apply(Function::Hosted(_)), _)))
    }

    /// A copy that reads each scalar from the column at its position in a list.
    pub fn with_scalars_in(&self, columns: &[usize]) -> Expr {
        match self {
            Expr::Scalar(at) => Expr::Column(columns[*at]),
            Expr::Call(op, operands) => Expr::Call(
                op.clone(),
                operands.iter().map(|operand| operand.with_scalars_in(columns)).collect(),
            ),
            leaf => leaf.clone(),
        }
    }

    /// A copy with each column replaced by the expression that `replace` gives for its position.
    pub fn substitute(&self, replace: &mut impl FnMut(usize) -> Expr) -> Expr {
        match self {
            Expr::Column(at) => replace(*at),
            Expr::Call(op, operands) => {
                Expr::Call(op.clone(), operands.iter().map(|operand| operand.substitute(replace)).collect())
            }
            leaf => leaf.clone(),
        }
    }
}
