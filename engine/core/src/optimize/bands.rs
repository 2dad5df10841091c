//! Takes the comparisons between a join's two sides out of its condition, to be its *band*. Each side is then kept in order
//! of its operand in the first, and a change meets only the rows that it could match.
//!
//! An operand is computed ahead of the join, so it must be a column that is moved by constants, or be unable to fail.
//!
//! ```text
//!                                            u: compute low = v - 10
//! join u on x between v - 10 and v     =>    join u on the band x >= low, x <= v
//! ```

use tallyflow_operators::expr::{self, Arithmetic, Comparison, Expr, Kind, TimeOp};
use tallyflow_operators::ops::join::BandTest;
use tallyflow_operators::ops::operator::Site;
use tallyflow_operators::value::{Datum, Type};

use crate::logical::{ColumnId, Columns, Holder, Join, Logical, Op, SiteInfo, Step, family, never_equal};

/// A join whose right side is unique needs no band, unless the view `is_final`, and so must know how near its matches are.
pub(super) fn rewrite(view: &mut Logical, is_final: bool) {
    view.rel.rewrite_each(&mut |rel| {
        // A recursion's rounds have joins of their own.
        if rel.get.shape.holder == Holder::LastRound {
            return;
        }
        for mut step in std::mem::take(&mut rel.steps) {
            if let Op::Join(join) = &mut step.op
                && !join.is_at_arrival()
                && (is_final || !join.has_unique_right())
            {
                let tests = take_tests(join, &view.columns);
                add_band(&mut rel.steps, join, tests, (step.site, &mut view.sites), &mut view.columns);
            }
            rel.steps.push(step);
        }
    });
}

/// A comparison of an operand over the left side with one over the right.
struct Test {
    operands: [Expr; 2],
    comparison: Comparison,
}

fn take_tests(join: &mut Join, columns: &Columns) -> Vec<Test> {
    let Some(residual) = join.residual.take() else { return Vec::new() };
    let mut tests = Vec::new();
    let mut rest = Vec::new();
    for part in residual.conjuncts() {
        // A guard's test is tried again after the join, so here it need only leave out no pair for which it is true.
        let test = if let Expr::Call(expr::Op::TrueOrFails, guarded) = part { &guarded[0] } else { part };
        let comparisons = match test {
            Expr::Call(expr::Op::Compare(comparison), sides) => vec![(&sides[0], *comparison, &sides[1])],
            Expr::Call(expr::Op::Between, sides) => {
                vec![
                    (&sides[0], Comparison::GreaterOrEqual, &sides[1]),
                    (&sides[0], Comparison::LessOrEqual, &sides[2]),
                ]
            }
            _ => Vec::new(),
        };
        match comparisons
            .into_iter()
            .map(|compared| as_test(compared, join, columns))
            .collect::<Option<Vec<_>>>()
        {
            Some(found) if !found.is_empty() => tests.extend(found),
            _ => rest.push(part.clone()),
        }
    }
    join.residual = match rest.len() {
        _ if tests.is_empty() => Some(residual),
        0 | 1 => rest.pop(),
        _ => Some(Expr::call(expr::Op::And, rest)),
    };
    tests
}

fn as_test(
    (first, comparison, second): (&Expr, Comparison, &Expr),
    join: &Join,
    columns: &Columns,
) -> Option<Test> {
    use Comparison::*;
    let mirrored = match comparison {
        Equal | NotEqual => return None,
        Less => Greater,
        LessOrEqual => GreaterOrEqual,
        Greater => Less,
        GreaterOrEqual => LessOrEqual,
    };
    // A difference of two times is compared as the first of them is.
    if let Expr::Call(expr::Op::Arithmetic(operators), times) = first
        && operators[..] == [Arithmetic::Time(TimeOp::Subtract)]
        && times.iter().all(|time| time.kind(columns.known()) == Kind::TIMESTAMP)
        && second.kind(columns.known()) == Kind::Of(Type::Interval)
    {
        let moved = Expr::call(
            expr::Op::Arithmetic(vec![Arithmetic::Time(TimeOp::Later)]),
            [times[1].clone(), second.clone()],
        );
        return as_test((&times[0], comparison, &moved), join, columns);
    }
    let is_on_right = |operand: &Expr| {
        let side = join.right.brings(operand.columns().next()?);
        let has_one_side = operand.columns().all(|column| join.right.brings(column) == side);
        (has_one_side && (moved_column(operand).is_some() || !operand.can_fail(columns.known())))
            .then_some(side)
    };
    if never_equal(first.kind(columns.apparently()), second.kind(columns.apparently())) {
        return None;
    }
    match (is_on_right(first)?, is_on_right(second)?) {
        (false, true) => Some(Test { operands: [first.clone(), second.clone()], comparison }),
        (true, false) => Some(Test { operands: [second.clone(), first.clone()], comparison: mirrored }),
        _ => None,
    }
}

/// The column that an operand is, with any constants added or taken away. Months are left out, as they keep no order.
fn moved_column(operand: &Expr) -> Option<ColumnId> {
    use Arithmetic::*;
    match operand {
        Expr::Column(column) => Some(*column),
        Expr::Call(expr::Op::Arithmetic(operators), terms) => {
            let moves = |operator: &Arithmetic| {
                !operator.divides()
                    && !matches!(operator, Multiply | MultiplyToFit | Time(TimeOp::Multiply | TimeOp::Divide))
            };
            let is_fixed = |term: &Expr| match term.as_literal() {
                Some(Datum::Interval(length)) => length.months() == 0,
                other => other.is_some_and(|constant| constant.as_float().is_some_and(f64::is_finite)),
            };
            moved_column(&terms[0]).filter(|_| operators.iter().all(moves) && terms[1..].iter().all(is_fixed))
        }
        _ => None,
    }
}

/// Gives a join its band, and each side the steps that compute its operands.
fn add_band(
    left: &mut Vec<Step>,
    join: &mut Join,
    tests: Vec<Test>,
    (site, sites): (Site, &mut Vec<SiteInfo>),
    columns: &mut Columns,
) {
    for Test { operands, comparison } in &tests {
        let mut column_for = |side: usize, value: Expr, columns: &mut Columns| {
            if let Expr::Column(column) = value {
                return column;
            }
            let column = columns.add_for("bound", &value);
            sites.push(SiteInfo { input: None, ..sites[site].clone() });
            let steps = if side == 0 { &mut *left } else { &mut join.right.steps };
            steps.push(Step::new(Op::Map(column, value), sites.len() - 1));
            column
        };
        let values = [0, 1].map(|side| column_for(side, operands[side].clone(), columns));
        let met = [0, 1].map(|side| match columns.key_to_meet(values[side], values[1 - side]) {
            Some(time) => column_for(side, time, columns),
            None => values[side],
        });
        let is_ordered = [0, 1].map(|side| match join.band.0.first() {
            Some(first) => {
                first.columns[side] == met[side]
                    || rise_together(&tests[0].operands[side], &operands[side], columns)
            }
            None => true,
        });
        join.band.0.push(BandTest { columns: met, comparison: *comparison, is_ordered });
    }
}

/// Whether two operands are one column that is moved, and all its values are of a kind that keeps its order so.
fn rise_together(one: &Expr, other: &Expr, columns: &Columns) -> bool {
    let Some(column) = moved_column(one).filter(|column| moved_column(other) == Some(*column)) else {
        return false;
    };
    let kind = columns.apparent[column];
    kind != Kind::ANY && matches!(family(kind), Some(Type::Float | Type::Timestamp))
}
