//! Runs the steps of a plan that keep no state, over rows that are all there.

use std::sync::Arc;

use tallyflow_operators::expr::{Scope, Scratch};
use tallyflow_operators::value::fault::Fault;
use tallyflow_operators::value::{self as packed, Datum, KeyBuf, RowBuf, SortKey};

use crate::data::row::Layout;
use crate::data::{Code, Error, Result, Row};
use crate::logical::{ColumnId, Logical, Op};
use crate::physical::layout;

/// Its rows have a slot for each of the plan's columns.
#[derive(Debug)]
pub(crate) struct Program {
    /// The columns that are given a value.
    inputs: Vec<ColumnId>,
    /// Each is a Map, a Filter, a FlatMap or a plain limit.
    steps: Vec<Op>,
    order: Vec<SortKey>,
    /// Whether a column is read after a limit, or at the end.
    is_kept: Vec<bool>,
    pub layout: Arc<Layout>,
}

impl Program {
    /// The steps of a plan, over all the columns of its source.
    pub fn of(plan: &Logical) -> Program {
        Program::new(
            plan,
            plan.rel.get.columns().collect(),
            plan.rel.steps.iter().map(|step| step.op.clone()).collect(),
        )
    }

    pub(super) fn new(plan: &Logical, inputs: Vec<ColumnId>, steps: Vec<Op>) -> Program {
        let mut is_kept = vec![false; plan.columns.len()];
        let later = steps.iter().skip_while(|op| !matches!(op, Op::TopK(_))).flat_map(Op::reads);
        for column in later.chain(plan.output.columns()) {
            is_kept[column] = true;
        }
        let layout = Arc::new(layout(&plan.output, &plan.columns, plan.columns.len()));
        Program { inputs, steps, order: plan.output.order.clone(), is_kept, layout }
    }

    /// Has it leave its rows in the order in which they come.
    pub(super) fn unsorted(self) -> Program {
        Program { order: Vec::new(), ..self }
    }

    /// The result for some rows, each with a value for each input. No value may come to have more than so many bytes.
    pub fn run<'r, Values: IntoIterator<Item = Datum<'r>>>(
        &self,
        given: impl IntoIterator<Item = Values>,
        row_bytes: usize,
    ) -> Result<Vec<Row>> {
        let mut runs = self.steps.split_inclusive(|op| matches!(op, Op::TopK(_)));
        let mut run = runs.next().unwrap_or_default();
        let mut rows = Vec::new();
        for values in given {
            let mut row = vec![Datum::Null; self.is_kept.len()];
            for (column, value) in self.inputs.iter().zip(values) {
                row[*column] = value;
            }
            self.take_through(run, &row, row_bytes, &mut rows)?;
        }
        while let Some(Op::TopK(top)) = run.last() {
            sort(&mut rows, &top.order);
            run = runs.next().unwrap_or_default();
            for kept in std::mem::take(&mut rows).into_iter().skip(top.skip).take(top.limit) {
                let mut row = packed::Datums::new();
                kept.unpack_into(self.is_kept.len(), &mut row);
                self.take_through(run, &row, row_bytes, &mut rows)?;
            }
        }
        sort(&mut rows, &self.order);
        Ok(rows.into_iter().map(|row| Row::new(&self.layout, row)).collect())
    }

    /// Takes a row through some steps, as far as any limit, and adds what comes of it to `out`.
    fn take_through(
        &self,
        steps: &[Op],
        row: &[Datum<'_>],
        row_bytes: usize,
        out: &mut Vec<packed::Row>,
    ) -> Result<()> {
        let failure = |fault: Fault| Error::new(Code::of(fault.cause()), fault.message());
        let scratch = Scratch::new(row_bytes);
        let mut row = row.to_vec();
        for (at, op) in steps.iter().enumerate() {
            let scope = Scope { columns: &row, scalars: &[], scratch: &scratch };
            match op {
                Op::Map(column, expr) => row[*column] = expr.eval(&scope).map_err(failure)?,
                Op::Filter(test) if !test.holds(&scope).map_err(failure)? => return Ok(()),
                Op::FlatMap(flat_map) => {
                    let Datum::List(elements) = row[flat_map.list] else { return Ok(()) };
                    for (index, element) in (0..).zip(elements) {
                        row[flat_map.index] = Datum::Int(index);
                        row[flat_map.element] = element;
                        self.take_through(&steps[at + 1..], &row, row_bytes, out)?;
                    }
                    return Ok(());
                }
                _ => {}
            }
        }
        let kept =
            row.iter().zip(&self.is_kept).map(|(value, is_kept)| if *is_kept { *value } else { Datum::Null });
        out.push(RowBuf::default().pack(kept));
        Ok(())
    }
}

/// Rows that tie stay in their order.
fn sort(rows: &mut [packed::Row], order: &[SortKey]) {
    if !order.is_empty() {
        let mut keys = KeyBuf::default();
        rows.sort_by_cached_key(|row| keys.position(row, order));
    }
}
