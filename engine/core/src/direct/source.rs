//! Tells whether a plan's rows are at hand, and where.

use tallyflow_operators::expr::{self, Comparison, Expr};
use tallyflow_operators::value::{Datum, Row};

use super::program::Program;
use crate::data::{Name, Value};
use crate::logical::{ColumnId, Get, Holder, Logical, Op};

/// Where a statement's rows are, and what is left to do to them.
#[derive(Debug)]
pub(crate) struct Direct {
    pub source: Source,
    pub program: Program,
}

#[derive(Debug)]
pub(crate) enum Source {
    /// One row, with no values.
    Nothing,
    /// The row of a dataset that has a key, with a value for each slot.
    Key(Name, Row),
    /// Those of a view, with a value for each of these `columns`.
    View { name: Name, columns: Vec<Name>, matching: Vec<(Name, Value)>, offset: usize, limit: usize },
}

impl Direct {
    pub fn of(plan: &Logical) -> Option<Direct> {
        let get = &plan.rel.get;
        let mut steps = Vec::from_iter(plan.rel.steps.iter().map(|step| step.op.clone()));
        if get.shape.holder == Holder::Nothing {
            steps.remove(0);
        }
        let is_plain = |op: &&Op| match op {
            Op::TopK(top) => top.partition.is_empty() && top.ties.is_none(),
            op => matches!(op, Op::Map(..) | Op::Filter(_)),
        };
        let others = Vec::from_iter(steps.iter().filter(|op| !is_plain(op)));
        match (get.shape.holder, &others[..]) {
            _ if !plan.unresolved.is_empty() => None,
            // Such as the rows of an insert. A list that is computed could be far longer than the statement.
            (Holder::Nothing, [] | [Op::FlatMap(_)]) if others.is_empty() || starts_with_values(&steps) => {
                Some(Direct { source: Source::Nothing, program: Program::new(plan, Vec::new(), steps) })
            }
            (Holder::KeyedDataset, []) => {
                let tests = Vec::from_iter(leading_equalities(plan, &steps).flatten());
                let value = |part| tests.iter().find(|(column, _)| *column == part).map(|(_, value)| *value);
                let key = Row::pack(get.identity().map(value).collect::<Option<Vec<_>>>()?);
                Some(Direct { source: Source::Key(get.source.clone(), key), program: Program::of(plan) })
            }
            (Holder::View(_), []) => of_view(plan, get, steps),
            _ => None,
        }
    }
}

fn starts_with_values(steps: &[Op]) -> bool {
    matches!(
        steps,
        [
            Op::Map(_, Expr::Literal(_) | Expr::Call(expr::Op::Apply(expr::Function::Tuple), _)),
            Op::FlatMap(_),
            ..
        ]
    )
}

/// For each of the filters with which some steps start, the column and the constant that it equates, if it does.
fn leading_equalities<'s>(
    plan: &'s Logical,
    steps: &'s [Op],
) -> impl Iterator<Item = Option<(ColumnId, Datum<'s>)>> {
    let tests = steps.iter().map_while(|op| if let Op::Filter(test) = op { Some(test) } else { None });
    tests.map(|test| {
        let Expr::Call(expr::Op::Compare(Comparison::Equal), sides) = test else { return None };
        let ([Expr::Column(column), constant] | [constant, Expr::Column(column)]) = &sides[..] else {
            return None;
        };
        let value = constant.as_literal().filter(|value| plan.columns.has_one_key_for(*column, *value))?;
        Some((*column, value))
    })
}

/// A view finds the rows that match by an index, and a page of those in its own order. Anything else would take all its
/// rows to find a few, which a dataflow does better.
fn of_view(plan: &Logical, get: &Get, mut steps: Vec<Op>) -> Option<Direct> {
    let heading = get.shape.heading.mapped(|slot| get.first + slot);
    let equalities = Vec::from_iter(leading_equalities(plan, &steps));
    let mut matching = Vec::<(Name, Value)>::new();
    let mut is_all_matched = true;
    for equality in &equalities {
        let named = equality.and_then(|(column, value)| {
            Some((&heading.named.iter().find(|(_, own)| *own == column)?.0, value))
        });
        match named.filter(|(name, _)| matching.iter().all(|(known, _)| known != *name)) {
            Some((name, value)) => matching.push((name.clone(), Value::owning(value))),
            None => is_all_matched = false,
        }
    }
    let filters = equalities.len();
    let (mut offset, mut limit) = (0, usize::MAX);
    if let Some(at) = steps.iter().position(|op| matches!(op, Op::TopK(_)))
        && let Op::TopK(top) = &mut steps[at]
        && heading.order.starts_with(&top.order)
    {
        // The rows come in that order, which may be by columns that a reader is not given.
        top.order.clear();
        if is_all_matched && at == filters {
            (offset, limit) = (top.skip, top.limit);
            steps.remove(at);
        }
    }
    let is_sorted = heading.order.starts_with(&plan.output.order);
    let leaves_rows_out = !is_all_matched || steps[filters..].iter().any(Op::leaves_rows_out);
    let (columns, inputs): (Vec<_>, Vec<_>) = heading.named.into_iter().unzip();
    if leaves_rows_out && matching.is_empty() {
        return None;
    }
    let program = Program::new(plan, inputs, steps);
    let source = Source::View { name: get.source.clone(), columns, matching, offset, limit };
    Some(Direct { source, program: if is_sorted { program.unsorted() } else { program } })
}
