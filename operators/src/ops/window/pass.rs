//! One column's pass over one partition: the marks that it starts from, and the cells that it changes.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use super::WindowColumn;
use super::partition::{Cell, Reader, Rows};
use super::summary::MemoBytes;
use crate::expr::Scratch;
use crate::ops::operator::Measure;
use crate::value::fault::Fault;
use crate::value::{Datum, Key, KeyBuf, Row, RowBuf, SortKey, allowance};

/// The bytes that it takes to write a new cell, and to give out its row.
const CHANGED_CELL: usize = 256;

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

/// What a function reads as it brings one column of one partition up to date, and where it puts the new cells.
pub(super) struct Pass<'a> {
    pub rows: &'a Rows,
    /// The marks, in order of rank.
    pub marks: &'a [Mark<'a>],
    /// The keys that make rows peers.
    pub order: &'a [SortKey],
    pub column: &'a WindowColumn,
    pub measure: &'a mut Measure,
    pub memo_bytes: &'a MemoBytes,
    pub keys: &'a mut KeyBuf,
    /// It stays near the rows being evaluated.
    pub reader: Reader<'a>,
    /// The position of the function's input, if it takes one.
    pub input: Option<usize>,
    pub scratch: &'a Scratch,
    pub is_halted: &'a AtomicBool,
    pub packer: &'a mut RowBuf,
    /// The cells that have changed so far, each with its row's rank.
    pub cells: Vec<(usize, Cell)>,
}

impl<'a> Pass<'a> {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// The marks that have these ranks.
    pub fn marks_within(&self, ranks: Range<usize>) -> impl Iterator<Item = &'a Mark<'a>> + use<'a> {
        let first = self.marks.partition_point(|mark| mark.rank < ranks.start);
        self.marks[first..].iter().take_while(move |mark| mark.rank < ranks.end)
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
        let (_, stored) = self.reader.entry(rank);
        let changes = !stored.has(self.column, &cell);
        if changes && allowance::take(CHANGED_CELL) {
            self.cells.push((rank, cell));
        }
        changes
    }

    /// Whether its result is no longer wanted. A function whose cells can each take long asks before each.
    #[inline]
    pub fn must_stop(&self) -> bool {
        if self.is_halted.load(Ordering::Relaxed) {
            allowance::revoke();
        }
        allowance::is_spent()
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
            let mut rank = mark.rank;
            while rank < end {
                match step(self, rank) {
                    Some(next) => rank = next,
                    // A marked row may keep its value and yet change those after it.
                    None if mark.ranks().contains(&rank) => rank += 1,
                    None => break,
                }
            }
        }
    }
}
