//! What a join can make of a test: a pair of keys, or a guard that goes ahead of it.

use tallyflow_operators::expr::{self, Comparison, Expr, Function};

use super::exprs::tuple;
use crate::logical::ColumnId;

/// A test that lets through the rows for which another is true, or would fail.
pub(super) fn guard(test: &Expr) -> Option<Expr> {
    (!test.calls_host()).then(|| Expr::call(expr::Op::TrueOrFails, [test.clone()]))
}

pub(super) fn as_column(expr: &Expr) -> Option<ColumnId> {
    if let Expr::Column(column) = expr { Some(*column) } else { None }
}

/// The two values that must be one key, and not null, for a test to be true.
pub(super) fn equated(test: &Expr) -> Option<[Expr; 2]> {
    match test {
        Expr::Call(expr::Op::Compare(Comparison::Equal), sides) => Some([sides[0].clone(), sides[1].clone()]),
        Expr::Call(expr::Op::Apply(Function::Not), operands) => match &operands[0] {
            Expr::Call(expr::Op::Apply(Function::IsDistinct), sides) => {
                Some([0, 1].map(|at| tuple([sides[at].clone()])))
            }
            _ => None,
        },
        _ => None,
    }
}

/// Likewise if just one of them reads only the columns that are `theirs`, and the other reads none. That one is second.
pub(super) fn equated_across(test: &Expr, is_theirs: impl Fn(ColumnId) -> bool) -> Option<[Expr; 2]> {
    let [left, right] = equated(test)?;
    let reads_only = |side: &Expr, wanted: bool| {
        side.columns().next().is_some() && side.columns().all(|column| is_theirs(column) == wanted)
    };
    if reads_only(&left, false) && reads_only(&right, true) {
        Some([left, right])
    } else {
        (reads_only(&left, true) && reads_only(&right, false)).then_some([right, left])
    }
}
