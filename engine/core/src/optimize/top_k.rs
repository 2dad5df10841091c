//! Runs a rank that is filtered to the first few as a top-k.
//!
//! The first k rows of a partition have the same ranks among themselves as in the whole of it. So a top-k goes ahead of
//! the rank, which then numbers only those, and the filter stays as it is. Nothing between may be able to fail.
//!
//! ```text
//! window r = rank by score            top 3 by score
//! filter r <= 3                 =>    window r = rank by score
//!                                     filter r <= 3
//! ```

use tallyflow_operators::expr::{self, Comparison, Expr};
use tallyflow_operators::ops::window::{Source, WindowColumn, WindowFn};
use tallyflow_operators::value::Datum;

use crate::logical::{ColumnId, Columns, Logical, Op, SiteInfo, Step, TopK, Window};

pub(super) fn rewrite(view: &mut Logical) {
    view.rel.rewrite_each(&mut |rel| {
        for step in std::mem::take(&mut rel.steps) {
            if let Op::Filter(condition) = &step.op {
                shortlist(&mut rel.steps, condition, &view.columns, &mut view.sites);
            }
            rel.steps.push(step);
        }
    });
}

/// Puts a top-k among some steps, if they end with windows of which a `condition` bounds a rank.
fn shortlist(steps: &mut Vec<Step>, condition: &Expr, columns: &Columns, sites: &mut Vec<SiteInfo>) {
    let is_harmless =
        |step: &&Step| matches!(step.op, Op::Map(..) | Op::Filter(_)) && !step.op.can_fail(columns);
    let end = steps.len() - steps.iter().rev().take_while(is_harmless).count();
    // The ranks will move to `end`, so the steps on the way must keep every row.
    let keeps_rows = |step: &&Step| match step.op {
        Op::Window(_) => true,
        Op::Map(..) => !sites[step.site].tolerated && !step.op.can_fail(columns),
        _ => false,
    };
    let start = end - steps[..end].iter().rev().take_while(keeps_rows).count();
    let read: Vec<ColumnId> = steps[start..end].iter().flat_map(|step| step.op.reads()).collect();
    let can_move = |column: &WindowColumn| {
        let is_rank = matches!(
            column.source,
            Source::Partition(WindowFn::RowNumber | WindowFn::Rank | WindowFn::DenseRank, _)
        );
        is_rank && !read.contains(&column.slot)
    };

    // A rank is never null, so past its bound nothing after that test is evaluated.
    let tests =
        condition.conjuncts().into_iter().take_while(|test| !test.can_fail_as_condition(columns.known()));
    for (rank, limit) in tests.filter_map(bound) {
        let Some(at) = (start..end).find(|at| steps[*at].op.brings(rank)) else { continue };
        let Step { op: Op::Window(window), site, .. } = &mut steps[at] else { continue };
        let Some(column) = window.columns.iter().find(|column| column.slot == rank && can_move(column))
        else {
            continue;
        };
        let ties = match column.source {
            Source::Partition(WindowFn::RowNumber, _) => None,
            Source::Partition(WindowFn::Rank, _) => Some(window.peers),
            _ => continue,
        };
        sites.push(sites[column.site].clone());
        let top =
            TopK { partition: window.partition.clone(), order: window.order.clone(), ties, skip: 0, limit };
        let moved = window.columns.extract_if(.., |column| can_move(column)).collect();
        let ranks = Window { columns: moved, ..window.clone() };
        let is_emptied = window.columns.is_empty();

        let added = [Step::new(Op::TopK(top), sites.len() - 1), Step::new(Op::Window(ranks), *site)];
        steps.splice(end..end, added);
        if is_emptied {
            steps.remove(at);
        }
        return;
    }
}

/// The column that a test compares with constants, and a whole number past which the test is false.
fn bound(test: &Expr) -> Option<(ColumnId, usize)> {
    use Comparison::*;
    use expr::Op::{Between, Compare, In};
    let number = |constant: &Expr| constant.as_literal()?.as_float().filter(|number| !number.is_nan());
    let Expr::Call(op, operands) = test else { return None };
    let (column, most) = match (op, &operands[..]) {
        (Compare(Less), [Expr::Column(column), end]) | (Compare(Greater), [end, Expr::Column(column)]) => {
            let is_whole = matches!(end.as_literal()?, Datum::Int(_));
            (column, if is_whole { number(end)? - 1.0 } else { number(end)? })
        }
        (Compare(LessOrEqual | Equal), [Expr::Column(column), end])
        | (Compare(GreaterOrEqual | Equal), [end, Expr::Column(column)])
        | (Between, [Expr::Column(column), _, end]) => (column, number(end)?),
        (In, [Expr::Column(column), items @ ..]) => {
            (column, items.iter().try_fold(0.0, |most: f64, item| Some(most.max(number(item)?)))?)
        }
        _ => return None,
    };
    Some((*column, most as usize))
}
