//! One column's pass over one partition: the marks that it starts from, and the cells that it changes.

use std::ops::Range;

use super::partition::{Cell, Partition, Reader, Rows, Touch};
use super::sliding::Sliding;
use super::summary::{Fold, Summing};
use super::{Source, WindowColumn, WindowFn, WindowSpec, framed, lags, ranks};
use crate::expr::{Expr, Scope, Scratch};
use crate::fault::Fault;
use crate::operator::{Context, Measure};
use crate::reduce::{Aggregate, Tallier};
use crate::value::{Datum, Datums, Key, KeyBuf, Row, RowBuf, SortKey};

/// A place where a row came, went, or changed in one of the column's inputs.
#[derive(Clone, Copy)]
pub(super) struct Mark<'a> {
    /// The row's rank, or if it has gone, that of the row after it.
    pub rank: usize,
    pub old: Option<&'a Row>,
    pub new: Option<&'a Row>,
}

impl<'a> Mark<'a> {
    /// Either form of the row. They have the same keys.
    pub fn row(&self) -> &'a Row {
        self.new.or(self.old).expect("a mark has a row")
    }

    /// Its rank, if the row is there, and otherwise none at that place.
    pub fn ranks(&self) -> Range<usize> {
        self.rank..self.rank + usize::from(self.new.is_some())
    }

    /// Whether it moves the rows after it.
    pub fn shifts(&self) -> bool {
        self.old.is_none() || self.new.is_none()
    }

    /// The old row with -1, then the new row with 1.
    pub fn sides(&self) -> impl Iterator<Item = (&'a Row, i64)> + use<'a> {
        self.old.map(|row| (row, -1)).into_iter().chain(self.new.map(|row| (row, 1)))
    }
}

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

pub(super) struct Pass<'a> {
    pub rows: &'a Rows,
    /// In order.
    pub marks: &'a [Mark<'a>],
    /// The keys that make rows peers.
    pub order: &'a [SortKey],
    pub column: &'a WindowColumn,
    pub measure: &'a mut Measure,
    pub keys: &'a mut KeyBuf,
    /// It stays near the rows being evaluated.
    pub reader: Reader<'a>,
    input: Option<usize>,
    scratch: &'a Scratch,
    packer: &'a mut RowBuf,
    cells: Vec<(usize, Cell)>,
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

impl<'a> Pass<'a> {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// The function's input in a row. One that takes none sees the same value in every row.
    #[inline]
    pub fn input(&self, row: &'a Row) -> Datum<'a> {
        self.input.map_or(Datum::Bool(true), |at| row.get(at))
    }

    /// The column's value at a rank, as it was before this pass.
    pub fn stored(&mut self, rank: usize) -> Datum<'a> {
        self.reader.row(rank).get(self.column.slot)
    }

    /// What the positions of a row and its peers start with.
    pub fn peers_of(&mut self, row: &Row) -> Key {
        self.keys.position(row, self.order)
    }

    #[inline]
    pub fn pack(&mut self, value: Datum<'_>) -> Row {
        self.packer.pack([value])
    }

    /// Fails if host code has made a value that is too long.
    pub fn admit(&self, value: &Row) -> Result<(), Fault> {
        self.scratch.admit(value.datums().as_bytes().len())
    }

    /// Gives a row its cell, and returns whether that is a change.
    #[inline]
    pub fn put(&mut self, rank: usize, cell: Cell) -> bool {
        self.measure.touched += 1;
        let changes = !self.reader.entry(rank).1.has(self.column, &cell);
        self.cells.extend(changes.then_some((rank, cell)));
        changes
    }

    #[inline]
    pub fn put_value(&mut self, rank: usize, value: Datum<'_>) -> bool {
        let value = self.pack(value);
        self.put(rank, Ok(value))
    }

    /// Visits the rows that each mark reaches, and no row twice. A later mark must not reach an earlier start.
    pub fn reach(
        &mut self,
        mut reach: impl FnMut(&mut Self, &Mark<'a>) -> Range<usize>,
        mut visit: impl FnMut(&mut Self, Range<usize>),
    ) {
        let mut done = 0;
        for mark in self.marks {
            let reached = reach(self, mark);
            let rest = reached.start.max(done)..reached.end.min(self.len());
            if !rest.is_empty() {
                done = rest.end;
                visit(self, rest);
            }
        }
    }

    /// Goes on from each mark for as long as `step` gives a later rank to evaluate, and never past a mark.
    pub fn onwards(&mut self, mut step: impl FnMut(&mut Self, usize) -> Option<usize>) {
        for (at, mark) in self.marks.iter().enumerate() {
            let end = self.marks.get(at + 1).map_or(self.len(), |next| next.rank);
            let mut next = Some(mark.rank);
            while let Some(rank) = next.filter(|rank| *rank < end) {
                // A marked row may keep its value and yet change those after it.
                next = step(self, rank).or(mark.ranks().contains(&rank).then_some(rank + 1));
            }
        }
    }
}
