//! Short ways to write the expressions that the binder makes up.

use tallyflow_operators::expr::{Comparison, Expr, Function, Op};
use tallyflow_operators::value::fault::Fault;
use tallyflow_operators::value::{Datum, RowBuf};

use crate::logical::ColumnId;

pub(super) fn int(value: usize) -> Expr {
    Expr::literal(Datum::Int(value as i64))
}

pub(super) fn truth(value: bool) -> Expr {
    Expr::literal(Datum::Bool(value))
}

pub(super) fn not(test: Expr) -> Expr {
    Expr::apply(Function::Not, [test])
}

pub(super) fn is_null(value: Expr) -> Expr {
    Expr::apply(Function::IsNull, [value])
}

pub(super) fn compare(left: Expr, comparison: Comparison, right: Expr) -> Expr {
    Expr::call(Op::Compare(comparison), [left, right])
}

pub(super) fn is_positive(count: ColumnId) -> Expr {
    compare(Expr::Column(count), Comparison::Greater, int(0))
}

pub(super) fn all(mut tests: Vec<Expr>) -> Expr {
    if tests.len() == 1 { tests.remove(0) } else { Expr::call(Op::And, tests) }
}

pub(super) fn any(mut tests: Vec<Expr>) -> Expr {
    if tests.len() == 1 { tests.remove(0) } else { Expr::call(Op::Or, tests) }
}

pub(super) fn choose(test: Expr, then: Expr, otherwise: Expr) -> Expr {
    Expr::call(Op::Case, [test, then, otherwise])
}

pub(super) fn only_if(test: Expr, value: Expr) -> Expr {
    choose(test, value, Expr::null())
}

pub(super) fn either(first: Expr, second: Expr) -> Expr {
    Expr::call(Op::Coalesce, [first, second])
}

pub(super) fn tuple(values: impl IntoIterator<Item = Expr>) -> Expr {
    Expr::apply(Function::Tuple, Vec::from_iter(values))
}

pub(super) fn element(tuple: ColumnId, at: usize) -> Expr {
    Expr::apply(Function::Element, [Expr::Column(tuple), int(at)])
}

pub(super) fn built_in(name: &str, arguments: impl Into<Vec<Expr>>) -> Expr {
    Expr::call(Op::built_in(name), arguments)
}

pub(super) fn raise(fault: &Fault) -> Expr {
    let mut packed = RowBuf::default();
    fault.pack(&mut packed);
    Expr::apply(Function::Raise, [Expr::Literal(packed.finish())])
}

/// The text of a constant. SQL gives that whatever type its place asks for.
pub(super) fn text_of(value: &Expr) -> Option<&str> {
    if let Datum::Text(text) = value.as_literal()? { Some(text) } else { None }
}

pub(super) fn is_constant(value: &Expr) -> bool {
    value.columns().next().is_none()
}

pub(super) fn replaced(expr: &Expr, old: ColumnId, new: &Expr) -> Expr {
    expr.substitute(&mut |column| if column == old { new.clone() } else { Expr::Column(column) })
}
