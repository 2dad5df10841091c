//! Brings one column of a partition up to date: finds its marks, and runs its function from them.

use super::partition::{Cell, Partition, Reader, Touch};
use super::pass::{Mark, Pass};
use super::sliding::Sliding;
use super::summary::Fold;
use super::summing::Summing;
use super::{Source, WindowColumn, WindowFn, WindowSpec, framed, lags, ranks};
use crate::expr::{Expr, Scope, Scratch};
use crate::ops::operator::{Context, Measure};
use crate::ops::reduce::{Aggregate, Tallier};
use crate::value::{Datums, KeyBuf, Row, RowBuf};

/// What one column keeps from pass to pass.
pub(super) struct Calculator {
    pub column: WindowColumn,
    pub measure: Measure,
    inputs: Vec<usize>,
    /// For an aggregate that cannot be had from summaries.
    tallier: Option<Tallier>,
    scratch: Scratch,
    keys: KeyBuf,
    packer: RowBuf,
}

impl Calculator {
    pub fn new(column: &WindowColumn, spec: &WindowSpec, context: &Context) -> Self {
        let tallier = match &column.source {
            Source::Partition(WindowFn::Aggregate(function, distinct, _), input)
                if Fold::of(function, *distinct).is_none() =>
            {
                let aggregate = Aggregate { function: function.clone(), column: *input, distinct: *distinct };
                Some(Tallier::new(aggregate, &spec.order, context))
            }
            _ => None,
        };
        Calculator {
            column: column.clone(),
            measure: Measure::default(),
            inputs: column.source.inputs(),
            tallier,
            scratch: Scratch::new(context.settings.row_bytes),
            keys: KeyBuf::default(),
            packer: RowBuf::default(),
        }
    }

    /// Follows the removal of a partition's first row, which leaves the cells of the others as they are.
    pub fn shed(&mut self, partition: &mut Partition, first: &Row) {
        if let Some(tallier) = &mut self.tallier {
            for slider in &mut partition.sliders {
                slider.shed(self.column.slot, first, tallier);
            }
        }
    }

    /// The cells that the touched rows have changed, in order of rank.
    pub fn refresh(
        &mut self,
        partition: &mut Partition,
        touched: &[Touch],
        spec: &WindowSpec,
    ) -> Vec<(usize, Cell)> {
        let Partition { rows, sliders } = partition;
        let mut reader = Reader::new(rows);
        let alters_input =
            |old: &Row, new: &Row| self.inputs.iter().any(|at| !old.get(*at).is_identical(new.get(*at)));
        let mut marks = Vec::new();
        for &Touch { rank, is_there, ref old } in touched {
            let old = old.as_ref().map(|old| &old.row);
            let new = if is_there { Some(reader.row(rank)) } else { None };
            let is_mark = match (old, new) {
                (Some(old), Some(new)) => alters_input(old, new),
                _ => true,
            };
            if is_mark {
                marks.push(Mark { rank, old, new });
            }
        }
        if marks.is_empty() {
            return Vec::new();
        }

        let (function, input) = match &self.column.source {
            Source::Row(expr) => {
                let mut cells = Vec::new();
                for mark in &marks {
                    let Some(row) = mark.new else { continue };
                    self.measure.cells += 1;
                    let cell = evaluate(expr, row, &self.inputs, &mut self.scratch, &mut self.packer);
                    let (_, stored) = reader.entry(mark.rank);
                    if !stored.has(&self.column, &cell) {
                        cells.push((mark.rank, cell));
                    }
                }
                return cells;
            }
            Source::Partition(function, input) => (function, *input),
        };
        self.scratch.clear();
        let mut pass = Pass {
            rows,
            marks: &marks,
            order: &spec.order[..spec.peers],
            column: &self.column,
            measure: &mut self.measure,
            keys: &mut self.keys,
            reader,
            input,
            scratch: &self.scratch,
            packer: &mut self.packer,
            cells: Vec::new(),
        };
        match function {
            WindowFn::RowNumber => ranks::row_number(&mut pass),
            WindowFn::Rank => ranks::rank(&mut pass, false),
            WindowFn::DenseRank => ranks::rank(&mut pass, true),
            WindowFn::Ntile(tiles) => ranks::ntile(&mut pass, *tiles),
            WindowFn::Offset(offset, default) => lags::offset(&mut pass, *offset, default),
            WindowFn::Earlier(period) => lags::earlier(&mut pass, *period),
            WindowFn::Weighted(weights, divisor) => lags::weighted(&mut pass, weights, *divisor),
            WindowFn::Smoothed(alpha) => lags::smoothed(&mut pass, *alpha),
            WindowFn::Nth(before, frame) => framed::refresh(&mut pass, frame, framed::Nth(*before)),
            WindowFn::Last(frame) => framed::refresh(&mut pass, frame, framed::Last),
            WindowFn::Hosted(code, frame) => framed::hosted(&mut pass, frame, code),
            WindowFn::Aggregate(function, distinct, frame) => match Fold::of(function, *distinct) {
                Some(fold) => framed::refresh(&mut pass, frame, Summing::new(function, fold, reader)),
                None => {
                    let tallier = self.tallier.as_mut().expect("it has no summary, so it has a tallier");
                    let sliding = Sliding::resume(function, tallier, sliders, &mut pass);
                    framed::refresh(&mut pass, frame, sliding);
                }
            },
        }
        // A function may reach rows in any order, and some of them twice.
        pass.cells.sort_by_key(|(rank, _)| *rank);
        pass.cells.dedup_by_key(|(rank, _)| *rank);
        pass.cells
    }
}

fn evaluate(expr: &Expr, row: &Row, inputs: &[usize], scratch: &mut Scratch, packer: &mut RowBuf) -> Cell {
    scratch.clear();
    let mut columns = Datums::new();
    let width = inputs.iter().max().map_or(0, |last| last + 1);
    row.unpack_into(width, &mut columns);
    let value = expr.eval(&Scope { columns: &columns, scalars: &[], scratch })?;
    Ok(packer.pack([value]))
}
