//! Turns a filter that compares one column with a sheet's totals into a threshold, which keeps its rows in order of
//! that column. When a total moves, only the rows that it passes can change, so only those are tested again.
//!
//! That holds if every total in the condition is in a *bound*: an operand that reads only totals, in a comparison with
//! that one column. A cell such as `above: x > mean` counts as its formula does, if that cannot fail.
//!
//! ```text
//! sheet mean = avg(x)           sheet mean = avg(x)
//! filter x > mean         =>    threshold x > mean, by x
//! ```

use std::collections::HashMap;

use tallyflow_operators::expr::{self, Expr};

use crate::logical::{ColumnId, Columns, Logical, Op, Threshold};

pub(super) fn rewrite(view: &mut Logical) {
    let columns = &view.columns;
    view.rel.rewrite_each(&mut |rel| {
        // The cells that are still what their formulas give.
        let mut cells = HashMap::<ColumnId, Expr>::new();
        // A filter behind a gate sees only the rows in demand. As a threshold it would see them all, and fail in more.
        let ungated = rel.gate().map_or(rel.steps.len(), |(gate, ..)| gate);
        for step in &mut rel.steps[..ungated] {
            match &step.op {
                Op::Sheet(sheet) => {
                    for cell in sheet.levels.iter().flat_map(|level| &level.cells) {
                        if !cell.expr.can_fail(columns.known()) && as_threshold(&cell.expr, columns).is_some()
                        {
                            cells.insert(cell.column, cell.expr.clone());
                        }
                    }
                }
                Op::Filter(condition) => {
                    let written_out = condition.substitute(&mut |column| {
                        cells.get(&column).cloned().unwrap_or(Expr::Column(column))
                    });
                    if let Some(threshold) = as_threshold(&written_out, columns) {
                        step.op = Op::Threshold(threshold);
                    }
                }
                // It pads rows with nulls, in the cells too.
                Op::Join(join) if join.outer[1] => cells.clear(),
                _ => {}
            }
        }
    });
}

fn as_threshold(condition: &Expr, columns: &Columns) -> Option<Threshold> {
    let mut comparisons = Vec::new();
    find_comparisons(condition, columns, &mut comparisons)?;
    let (column, _) = *comparisons.first()?;
    if comparisons.iter().any(|(other, _)| *other != column) {
        return None;
    }
    let bounds = comparisons.into_iter().map(|(_, bound)| bound.clone()).collect();
    Some(Threshold { condition: condition.clone(), column, bounds })
}

/// Notes each column that is compared with a bound, and that bound. `None` if a total is read in any other way.
fn find_comparisons<'e>(
    expr: &'e Expr,
    columns: &Columns,
    found: &mut Vec<(ColumnId, &'e Expr)>,
) -> Option<()> {
    let is_total = |column: ColumnId| columns.traits[column].is_scalar;
    if !expr.columns().any(is_total) {
        return Some(());
    }
    let is_bound = |operand: &Expr| operand.columns().all(is_total) && !operand.calls_host();
    let Expr::Call(op, operands) = expr else { return None };
    match (op, &operands[..]) {
        (expr::Op::Compare(_) | expr::Op::Between, [Expr::Column(column), bounds @ ..])
            if !is_total(*column) && bounds.iter().all(is_bound) =>
        {
            found.extend(bounds.iter().map(|bound| (*column, bound)));
        }
        (expr::Op::Compare(_), [bound, Expr::Column(column)]) if !is_total(*column) && is_bound(bound) => {
            found.push((*column, bound));
        }
        _ => {
            for operand in operands {
                find_comparisons(operand, columns, found)?;
            }
        }
    }
    Some(())
}
