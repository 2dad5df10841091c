//! Brings one column of a partition up to date: finds its marks, and runs its function from them.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::carrying;
use super::framed::Reading;
use super::partition::{Cell, Partition, Reader, Rows, Touch};
use super::pass::{Mark, Pass};
use super::sliding::Sliding;
use super::summary::{Fold, MemoBytes};
use super::summing::Summing;
use super::{FrameFn, irregular};
use super::{Source, WindowColumn, WindowFn, WindowSpec, framed, lags, ranks};
use crate::expr::{Scope, Scratch};
use crate::ops::operator::{Context, Measure};
use crate::ops::reduce::{Aggregate, Tallier};
use crate::value::{Datum, Datums, KeyBuf, Row, RowBuf, allowance};

/// What one column keeps from pass to pass.
pub(super) struct Calculator {
    pub column: WindowColumn,
    pub measure: Measure,
    memo_bytes: MemoBytes,
    inputs: Vec<usize>,
    /// For an aggregate that cannot be had from summaries.
    tallier: Option<Tallier>,
    is_halted: Arc<AtomicBool>,
    scratch: Scratch,
    keys: KeyBuf,
    packer: RowBuf,
}

impl Calculator {
    pub fn new(column: &WindowColumn, spec: &WindowSpec, context: &Context) -> Self {
        let tallier = match &column.source {
            Source::Partition(function, input)
                if let Some((function, distinct)) = function.aggregate()
                    && Fold::of(function, distinct).is_none() =>
            {
                let aggregate = Aggregate { function: function.clone(), column: *input, distinct };
                Some(Tallier::new(aggregate, &spec.order, context))
            }
            _ => None,
        };
        Calculator {
            column: column.clone(),
            measure: Measure::default(),
            memo_bytes: MemoBytes::default(),
            inputs: column.source.inputs(),
            tallier,
            is_halted: Arc::clone(&context.settings.is_halted),
            scratch: Scratch::new(context.settings.row_bytes),
            keys: KeyBuf::default(),
            packer: RowBuf::default(),
        }
    }

    /// The bytes of the summaries that subtrees remember for it.
    pub fn remembered_bytes(&self) -> usize {
        self.memo_bytes.get()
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
        let Partition { rows, sliders, .. } = partition;
        let marks = self.marks(rows, touched);
        if marks.is_empty() {
            return Vec::new();
        }

        let mut reader = Reader::new(rows);
        if let Source::Row(_) = self.column.source {
            let mut cells = Vec::new();
            for mark in marks.iter().take_while(|_| !allowance::is_spent()) {
                let Some(row) = mark.new else { continue };
                let cell = self.evaluate_in(row);
                let (_, stored) = reader.entry(mark.rank);
                if !stored.has(&self.column, &cell) {
                    cells.push((mark.rank, cell));
                }
            }
            return cells;
        }
        let (function, mut pass, tallier) = self.start_pass(rows, &marks, spec);
        match function {
            WindowFn::RowNumber => ranks::row_number(&mut pass),
            WindowFn::Rank => ranks::rank(&mut pass, false),
            WindowFn::DenseRank => ranks::rank(&mut pass, true),
            WindowFn::Ntile(tiles) => ranks::ntile(&mut pass, *tiles),
            WindowFn::Offset(offset, default) => lags::offset(&mut pass, *offset, default),
            WindowFn::Earlier(period) => lags::earlier(&mut pass, *period),
            WindowFn::Weighted(weights, divisor) => lags::weighted(&mut pass, weights, *divisor),
            WindowFn::Smoothed(alpha) => lags::smoothed(&mut pass, *alpha),
            WindowFn::Carried(formulas) => carrying::refresh(&mut pass, formulas),
            WindowFn::Nth(before, frame) => framed::refresh(&mut pass, frame, framed::Nth(*before)),
            WindowFn::Last(frame) => framed::refresh(&mut pass, frame, framed::Last),
            WindowFn::Hosted(code, frame) => framed::hosted(&mut pass, frame, code),
            WindowFn::Irregular(FrameFn::Nth(before), extent) => {
                irregular::refresh(&mut pass, extent, framed::Nth(*before))
            }
            WindowFn::Irregular(FrameFn::Last, extent) => irregular::refresh(&mut pass, extent, framed::Last),
            WindowFn::Irregular(FrameFn::Aggregate(function, distinct), extent) => {
                match Fold::of(function, *distinct) {
                    Some(fold) => irregular::refresh(&mut pass, extent, Summing::new(function, fold, reader)),
                    None => {
                        let tallier = tallier.expect("it has no summary, so it has a tallier");
                        let sliding = Sliding::resume(function, tallier, sliders, &mut pass);
                        irregular::refresh(&mut pass, extent, sliding);
                    }
                }
            }
            WindowFn::Aggregate(function, distinct, frame) => match Fold::of(function, *distinct) {
                Some(fold) => framed::refresh(&mut pass, frame, Summing::new(function, fold, reader)),
                None => {
                    let tallier = tallier.expect("it has no summary, so it has a tallier");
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

    /// The touched rows that have come or gone, or changed in one of its inputs.
    fn marks<'a>(&self, rows: &'a Rows, touched: &'a [Touch]) -> Vec<Mark<'a>> {
        let mut reader = Reader::new(rows);
        let alters_input = |old: &Row, new: &Row| {
            let [mut old, mut new] = [old.reader(), new.reader()];
            self.inputs.iter().any(|at| !old.get(*at).is_identical(new.get(*at)))
        };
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
        marks
    }

    /// The function of a column that has one, a pass of that over some rows, and its tallier if it needs one.
    fn start_pass<'a>(
        &'a mut self,
        rows: &'a Rows,
        marks: &'a [Mark<'a>],
        spec: &'a WindowSpec,
    ) -> (&'a WindowFn, Pass<'a>, Option<&'a mut Tallier>) {
        let Source::Partition(function, input) = &self.column.source else {
            unreachable!("an expression needs only its own row")
        };
        self.scratch.clear();
        let pass = Pass {
            rows,
            marks,
            order: &spec.order[..spec.peers],
            column: &self.column,
            measure: &mut self.measure,
            memo_bytes: &self.memo_bytes,
            keys: &mut self.keys,
            reader: Reader::new(rows),
            input: *input,
            scratch: &self.scratch,
            is_halted: &self.is_halted,
            packer: &mut self.packer,
            cells: Vec::new(),
        };
        (function, pass, self.tallier.as_mut())
    }

    /// The cell of a column that is an expression, in one row.
    pub fn evaluate_in(&mut self, row: &Row) -> Cell {
        let Source::Row(expr) = &self.column.source else { unreachable!("a function needs its partition") };
        self.measure.cells += 1;
        self.scratch.clear();
        let mut columns = Datums::new();
        let width = self.inputs.iter().max().map_or(0, |last| last + 1);
        row.unpack_into(width, &mut columns);
        let value = expr.eval(&Scope { columns: &columns, scalars: &[], scratch: &self.scratch })?;
        Ok(self.packer.pack([value]))
    }

    /// The first rank at which the touched rows may have changed a deferred column.
    pub fn first_reached(
        &mut self,
        partition: &Partition,
        touched: &[Touch],
        spec: &WindowSpec,
    ) -> Option<usize> {
        let first = *self.marks(&partition.rows, touched).first()?;
        let Source::Partition(WindowFn::Aggregate(.., frame), _) = self.column.source else {
            return Some(first.rank);
        };
        let (_, mut pass, _) = self.start_pass(&partition.rows, &[], spec);
        Some(frame.reach(&mut pass, &first).start)
    }

    /// The cells of a deferred function at some ranks, which ascend.
    pub fn evaluate(&mut self, partition: &Partition, ranks: &[usize], spec: &WindowSpec) -> Vec<Cell> {
        self.measure.touched += ranks.len() as u64;
        let (function, mut pass, _) = self.start_pass(&partition.rows, &[], spec);
        let mut packer = RowBuf::default();
        let mut count = |count: usize| Ok(packer.pack([Datum::Int(count as i64)]));
        match function {
            WindowFn::RowNumber => ranks.iter().map(|rank| count(rank + 1)).collect(),
            WindowFn::Rank => ranks.iter().map(|rank| count(ranks::rank_at(&mut pass, *rank))).collect(),
            WindowFn::Aggregate(function, distinct, frame) => {
                let fold = Fold::of(function, *distinct).expect("a deferred aggregate has summaries");
                let mut summing = Summing::new(function, fold, pass.reader);
                let mut cells = Vec::with_capacity(ranks.len());
                for rank in ranks {
                    let frame = frame.of(&mut pass, *rank);
                    cells.push(summing.over(&mut pass, frame));
                }
                cells
            }
            _ => unreachable!("no other function is deferred"),
        }
    }
}
