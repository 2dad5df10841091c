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
        let ((measure, keys, packer), scratch) =
            (Default::default(), Scratch::new(context.settings.row_bytes));
        Calculator {
            column: column.clone(),
            measure,
            inputs: column.source.inputs(),
            tallier,
            scratch,
            keys,
            packer,
        }
    }

    /// Follows the removal of a partition's first row, which leaves the cells of the others as they are.
    pub fn shed(&mut self, partition: &mut Partition, first: &Row) {
        if let Some(tallier) = &mut self.tallier {
            partition.sliders.iter_mut().for_each(|slider| slider.shed(self.column.slot, first, tallier));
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
        let marks = touched.iter().map(|Touch { rank, is_there, old }| Mark {
            rank: *rank,
            old: old.as_ref().map(|old| &old.row),
            new: is_there.then(|| reader.row(*rank)),
        });
        let alters =
            |old: &Row, new: &Row| self.inputs.iter().any(|at| !old.get(*at).is_identical(new.get(*at)));
        let marks: Vec<_> =
            marks.filter(|mark| mark.old.zip(mark.new).is_none_or(|(old, new)| alters(old, new))).collect();

        let (function, input) = match &self.column.source {
            _ if marks.is_empty() => return Vec::new(),
            Source::Row(expr) => {
                let rows = marks.iter().filter_map(|mark| Some((mark.rank, mark.new?)));
                let cells = rows.map(|(rank, row)| {
                    self.measure.cells += 1;
                    (rank, evaluate(expr, row, &self.inputs, &mut self.scratch, &mut self.packer))
                });
                return cells.filter(|(rank, cell)| !reader.entry(*rank).1.has(&self.column, cell)).collect();
            }
            Source::Partition(function, input) => (function, *input),
        };
        self.scratch.clear();
        let Calculator { ref column, ref mut measure, ref mut keys, ref scratch, ref mut packer, .. } = *self;
        let (marks, order, cells) = (&marks[..], &spec.order[..spec.peers], Vec::new());
        let mut pass =
            Pass { rows, marks, order, column, measure, keys, reader, input, scratch, packer, cells };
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
        pass.cells.sort_by_key(|(rank, _)| *rank);
        pass.cells.dedup_by_key(|(rank, _)| *rank);
        pass.cells
    }
}

fn evaluate(expr: &Expr, row: &Row, inputs: &[usize], scratch: &mut Scratch, packer: &mut RowBuf) -> Cell {
    scratch.clear();
    let mut columns = Datums::new();
    row.unpack_into(inputs.iter().max().map_or(0, |last| last + 1), &mut columns);
    expr.eval(&Scope { columns: &columns, scalars: &[], scratch }).map(|value| packer.pack([value]))
}
