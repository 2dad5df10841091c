//! Aggregates whose state over two runs of rows follows from their state over each.
//!
//! Subtrees remember theirs, so a frame of any width is summed up in O(log rows). From one row's frame
//! to the next, only the rows that enter and leave are read.

use std::ops::Range;

use super::Frame;
use super::framed::Reading;
use super::partition::{Cell, Reader, Rows};
use super::pass::Pass;
use super::summary::{Fold, Memo, Summary};
use crate::ops::reduce::{AggregateFn, form_order};
use crate::state::tree::Piece;
use crate::value::{Datum, Row};

/// About as many rows as can be read in the time that it takes to gather a frame from its subtrees.
const GATHER: usize = 64;

impl Fold {
    /// Adds a row that comes after those in the summary.
    fn add<'a>(self, pass: &mut Pass<'a>, summary: &mut Summary, row: &'a Row) {
        pass.measure.folds += 1;
        match (self, pass.input(row)) {
            (_, Datum::Null) => {}
            (Fold::Moments(power), value) => summary.moments.take(power, value, 1),
            (_, value) => self.compete(summary, &pass.pack(value), 1),
        }
    }

    /// Takes a row out, and returns whether the summary still holds.
    fn remove<'a>(self, pass: &mut Pass<'a>, summary: &mut Summary, row: &'a Row) -> bool {
        pass.measure.folds += 1;
        match (self, pass.input(row)) {
            (_, Datum::Null) => {}
            (Fold::Moments(power), value) => summary.moments.take(power, value, -1),
            (_, value) if value.is_identical(summary.best.get(0)) => {
                summary.ties -= 1;
                return summary.ties > 0;
            }
            _ => {}
        }
        true
    }

    /// The summary of the rows of these ranks. A subtree that they cover is summed up once, and remembers it.
    fn over<'a>(self, pass: &mut Pass<'a>, rows: &'a Rows, ranks: Range<usize>) -> Summary {
        let mut summary = Summary::default();
        rows.cover(ranks, &mut |piece| match piece {
            Piece::Items(items) => {
                for (_, stored) in items {
                    self.add(pass, &mut summary, &stored.row);
                }
            }
            Piece::Subtree(subtree) => {
                let slot = pass.column.slot;
                let mut memo = subtree.memo().borrow_mut();
                let at = match memo.iter().position(|known| known.slot == slot) {
                    Some(at) => at,
                    None => {
                        memo.reserve_exact(1);
                        let whole = self.over(pass, subtree, 0..subtree.len());
                        memo.push(Memo::new(slot, whole, pass.memo_bytes));
                        memo.len() - 1
                    }
                };
                let theirs = &memo[at].summary;
                pass.measure.folds += 1;
                summary.moments.merge(&theirs.moments);
                self.compete(&mut summary, &theirs.best, theirs.ties);
            }
        });
        summary
    }
}

/// Evaluates an aggregate over one frame after another, by sliding the last summary or by gathering a new one.
pub(super) struct Summing<'a> {
    function: &'a AggregateFn,
    fold: Fold,
    /// The last frame, and readers at its two ends.
    ranks: Range<usize>,
    summary: Summary,
    leaving: Reader<'a>,
    entering: Reader<'a>,
    /// The best of the marks' values, old and new, and how many marks shift rows.
    rivals: Option<(Summary, usize)>,
}

impl<'a> Summing<'a> {
    pub fn new(function: &'a AggregateFn, fold: Fold, reader: Reader<'a>) -> Self {
        let summary = Summary::default();
        Summing { function, fold, ranks: 0..0, summary, leaving: reader, entering: reader, rivals: None }
    }

    fn result(&self, pass: &mut Pass<'a>, summary: &Summary) -> Cell {
        match self.fold {
            Fold::Moments(_) => Ok(pass.pack(self.function.of_moments(&summary.moments)?)),
            _ => Ok(summary.best.clone()),
        }
    }

    /// Moves the summary to a frame nearby a row at a time, and returns whether it could.
    fn slide(&mut self, pass: &mut Pass<'a>, to: &Range<usize>) -> bool {
        let Summing { fold, ranks, summary, leaving, entering, .. } = self;
        let is_invertible = matches!(fold, Fold::Moments(_));
        let is_onward = ranks.start <= to.start && ranks.end <= to.end;
        let distance = ranks.start.abs_diff(to.start) + ranks.end.abs_diff(to.end);
        let is_apart = to.start > ranks.end || to.end < ranks.start;
        if distance > GATHER.min(to.len()) || is_apart || !(is_onward || is_invertible) {
            return false;
        }
        for rank in to.start..ranks.start {
            fold.add(pass, summary, leaving.row(rank));
        }
        for rank in ranks.end..to.end {
            fold.add(pass, summary, entering.row(rank));
        }
        // If the winning value leaves, the summary cannot say which is next.
        for rank in ranks.start..to.start {
            if !fold.remove(pass, summary, leaving.row(rank)) {
                return false;
            }
        }
        for rank in to.end..ranks.end {
            if !fold.remove(pass, summary, entering.row(rank)) {
                return false;
            }
        }
        true
    }
}

impl<'a> Reading<'a> for Summing<'a> {
    fn over(&mut self, pass: &mut Pass<'a>, frame: Range<usize>) -> Cell {
        if !self.slide(pass, &frame) {
            self.summary = self.fold.over(pass, pass.rows, frame.clone());
        }
        self.ranks = frame;
        self.result(pass, &self.summary)
    }

    fn over_runs(&mut self, pass: &mut Pass<'a>, runs: &[Range<usize>]) -> Cell {
        let mut summary = Summary::default();
        for run in runs {
            let part = self.fold.over(pass, pass.rows, run.clone());
            summary.moments.merge(&part.moments);
            self.fold.compete(&mut summary, &part.best, part.ties);
        }
        self.result(pass, &summary)
    }

    /// The value must be all that the rest of a larger frame is combined with. A rounded one is not.
    fn decides(&self, _pass: &Pass<'a>, value: Datum<'_>, _len: usize) -> bool {
        let is_exact = value.as_decimal().is_some() && *self.function != AggregateFn::DecimalAvg;
        !matches!(self.fold, Fold::Moments(_)) || is_exact
    }

    fn is_symmetric(&self) -> bool {
        !self.function.follows_row_order()
    }

    /// An extreme stays if an unmarked row that is in all the frames beats every value that came or went.
    ///
    /// For a maximum, where a 5 has come:
    ///
    /// ```text
    /// values        2   4  [5]  9   1   3   6
    /// first frame   -----------------
    /// last frame            -----------------
    /// shared                ---------             the 9 beats the 5, in these frames and all between
    /// ```
    fn is_unmoved(&mut self, pass: &mut Pass<'a>, frame: &Frame, ranks: &Range<usize>) -> Option<bool> {
        let fold @ Fold::Extreme(wanted) = self.fold else { return None };
        let (rivals, shift) = self.rivals.get_or_insert_with(|| {
            let mut rivals = Summary::default();
            for (row, _) in pass.marks.iter().flat_map(|mark| mark.sides()) {
                fold.add(pass, &mut rivals, row);
            }
            let shift = pass.marks.iter().filter(|mark| mark.shifts()).count();
            (rivals, shift)
        });
        let first = frame.of(pass, ranks.start);
        let last = frame.of(pass, ranks.end - 1);
        // Frames this short cost less to evaluate than to reason about.
        if first.len().max(last.len()) < 2 * *shift + GATHER {
            return None;
        }
        // Rows have crossed an end that counts rows, but none from further away than there are marks.
        let front = if frame.preceding.shifts() { *shift } else { 0 };
        let back = if frame.following.shifts() { *shift } else { 0 };
        let shared = last.start + front..first.end.saturating_sub(back);
        if shared.is_empty() {
            return Some(false);
        }
        let shared = fold.over(pass, pass.rows, shared);
        let holds_against = |rival: &Summary| {
            rival.ties == 0 || (shared.ties > 0 && form_order(&rival.best, &shared.best) != wanted)
        };
        let may_be_a_mark = rivals.ties > 0 && rivals.best == shared.best && rivals.ties >= shared.ties;
        if !holds_against(rivals) || may_be_a_mark {
            return Some(false);
        }
        // It must also beat the rows that the shift may have pushed or pulled across an end of some frame.
        for (edge, margin) in [(first.start..last.start, front), (first.end..last.end, back)] {
            if margin > 0 {
                let crossed = edge.start.saturating_sub(margin)..(edge.end + margin).min(pass.len());
                let rival = fold.over(pass, pass.rows, crossed);
                if !holds_against(&rival) {
                    return Some(false);
                }
            }
        }
        Some(true)
    }
}
