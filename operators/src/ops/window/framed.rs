//! Finds the rows whose framed value a tick changes, and evaluates those.
//!
//! Rows *near* a mark have it within a bounded end of their frame, and are evaluated. With an unbounded
//! end, the rows between those are *far*: all their frames have changed in the same way, and the
//! larger ones contain the smaller. For a running maximum, with a new 7:
//!
//! ```text
//! input   3  [7]  5   9   2   4
//! before  3       5   9   9   9
//! now     3   7   7   9             the 9 is as it was, and so the rest are
//! ```

use std::collections::HashMap;
use std::ops::Range;

use foldhash::fast::RandomState;

use super::partition::Cell;
use super::pass::{Mark, Pass};
use super::{End, Frame};
use crate::expr::hosted::{Framewise, Hosted};
use crate::value::{Datum, Row};

/// A run of rows that is not worth halving.
const FEW: usize = 16;

/// A function of the values in a frame.
pub(super) trait Reading<'a> {
    /// Its value over these ranks, which are usually near the last ones.
    fn over(&mut self, pass: &mut Pass<'a>, frame: Range<usize>) -> Cell;

    /// Its value over two or more runs of ranks, which are in order.
    fn over_runs(&mut self, pass: &mut Pass<'a>, runs: &[Range<usize>]) -> Cell;

    /// Whether a frame of `len` rows that has kept this value shows that all those that contain it have kept theirs.
    fn decides(&self, _pass: &Pass<'a>, _value: Datum<'_>, _len: usize) -> bool {
        false
    }

    /// Whether it skips nulls and ignores the order, so that a value that goes and comes makes no difference.
    fn is_symmetric(&self) -> bool {
        false
    }

    /// Whether it skips nulls.
    fn skips_nulls(&self) -> bool {
        true
    }

    /// The most rows before a mark, and after it, whose values it can change.
    fn horizon(&self) -> (usize, usize) {
        (usize::MAX, usize::MAX)
    }

    /// Whether it is sure, without evaluating them, that these rows keep their values, unless they are new.
    /// After `Some(false)` it is asked about each half of them, and after `None` they are all evaluated.
    fn is_unmoved(&mut self, _pass: &mut Pass<'a>, _frame: &Frame, _ranks: &Range<usize>) -> Option<bool> {
        None
    }
}

/// Evaluates `reading` in the rows whose values the marks may have changed.
pub(super) fn refresh<'a>(pass: &mut Pass<'a>, frame: &Frame, reading: impl Reading<'a>) {
    let (before, after) = reading.horizon();
    let mut evaluator = Evaluator { frame, reading, last: None };
    // With as many marks as rows, there is nothing to gain by looking for the rows that they reach.
    if pass.marks.len() >= pass.len() {
        for rank in 0..pass.len() {
            evaluator.evaluate(pass, rank);
        }
        return;
    }
    // Whether a row sees every mark behind it, and every mark ahead of it, however far away.
    let behind = frame.preceding == End::Unbounded && after == usize::MAX;
    let ahead = frame.following == End::Unbounded && before == usize::MAX;
    // A reading that sees only so far is near over all that way, even if its frame is unbounded.
    let closed = frame.closed();
    let near = Frame {
        preceding: if behind { closed.preceding } else { frame.preceding },
        following: if ahead { closed.following } else { frame.following },
    };

    let mut delta = FrameDelta::default();
    // The rows before this rank are up to date.
    let mut done = 0;
    if ahead {
        for (at, mark) in pass.marks.iter().enumerate() {
            delta.count(pass, &evaluator.reading, at, mark, 1);
        }
    }
    for (at, mark) in pass.marks.iter().enumerate() {
        let reach = near.reach(pass, mark);
        let start = reach.start.max(mark.rank.saturating_sub(before));
        let end = reach.end.min(mark.ranks().end.saturating_add(after));
        if !delta.is_empty() {
            evaluator.far(pass, done..start, behind);
        }
        evaluator.near(pass, start.max(done)..end);
        done = done.max(end);
        // The rows from here on have this mark behind them, and no longer ahead.
        if behind != ahead {
            let sign = if behind { 1 } else { -1 };
            delta.count(pass, &evaluator.reading, at, mark, sign);
        }
    }
    if !delta.is_empty() {
        evaluator.far(pass, done..pass.len(), behind);
    }
}

/// How the frames of some far rows differ from what they were: how many times each value has come or gone.
#[derive(Default)]
struct FrameDelta(HashMap<(Row, usize), i64, RandomState>);

impl FrameDelta {
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Counts the values of the mark numbered `at` in (`sign` 1) or out (-1).
    fn count<'a>(
        &mut self,
        pass: &mut Pass<'a>,
        reading: &impl Reading<'a>,
        at: usize,
        mark: &Mark<'a>,
        sign: i64,
    ) {
        for (row, diff) in mark.sides() {
            let value = pass.input(row);
            if value.is_null() && reading.skips_nulls() {
                continue;
            }
            // If the order matters, a value that goes at one mark does not cancel one that comes at another.
            let place = if reading.is_symmetric() { 0 } else { at };
            let key = (pass.pack(value), place);
            let count = self.0.remove(&key).unwrap_or(0) + sign * diff;
            if count != 0 {
                self.0.insert(key, count);
            }
        }
    }
}

/// Evaluates a reading in runs of rows, and leaves out those that it can tell have kept their values.
struct Evaluator<'f, R> {
    frame: &'f Frame,
    reading: R,
    /// The last frame and its value. Peers share a frame, as all the rows do if it is the whole partition.
    last: Option<(Range<usize>, Cell)>,
}

impl<'a, R: Reading<'a>> Evaluator<'_, R> {
    /// Evaluates a row, and returns whether it shows that far rows with larger frames have kept their values.
    fn evaluate(&mut self, pass: &mut Pass<'a>, rank: usize) -> bool {
        if pass.must_stop() {
            return true;
        }
        let frame = self.frame.of(pass, rank);
        if self.last.as_ref().is_some_and(|(last, _)| *last != frame) {
            self.last = None;
        }
        let (frame, cell) = self.last.get_or_insert_with(|| (frame.clone(), self.reading.over(pass, frame)));
        let value_decides = |value: &Row| self.reading.decides(pass, value.get(0), frame.len());
        let decides = *self.frame == Frame::WHOLE || cell.as_ref().is_ok_and(value_decides);
        let changed = pass.put(rank, cell.clone());
        decides && !changed
    }

    /// Evaluates far rows from the smallest frame, which is the first if they grow `forwards`, until one
    /// decides the rest.
    fn far(&mut self, pass: &mut Pass<'a>, mut ranks: Range<usize>, forwards: bool) {
        while let Some(rank) = if forwards { ranks.next() } else { ranks.next_back() } {
            let rest_are_unchanged = self.evaluate(pass, rank);
            if rest_are_unchanged {
                break;
            }
        }
    }

    /// Evaluates near rows. A long run is halved for as long as that may show part of it to be unchanged.
    fn near(&mut self, pass: &mut Pass<'a>, ranks: Range<usize>) {
        let is_unmoved =
            if ranks.len() > FEW { self.reading.is_unmoved(pass, self.frame, &ranks) } else { None };
        match is_unmoved {
            None => {
                for rank in ranks {
                    self.evaluate(pass, rank);
                }
            }
            Some(false) => {
                let middle = ranks.start.midpoint(ranks.end);
                self.near(pass, ranks.start..middle);
                self.near(pass, middle..ranks.end);
            }
            Some(true) => {
                // Only the new rows need a value.
                for mark in pass.marks_within(ranks) {
                    if mark.old.is_none() {
                        self.evaluate(pass, mark.rank);
                    }
                }
            }
        }
    }
}

/// The value that has so many rows before it in the frame.
pub(super) struct Nth(pub usize);

impl<'a> Reading<'a> for Nth {
    fn over(&mut self, pass: &mut Pass<'a>, mut frame: Range<usize>) -> Cell {
        Ok(value_at(pass, frame.nth(self.0)))
    }

    fn over_runs(&mut self, pass: &mut Pass<'a>, runs: &[Range<usize>]) -> Cell {
        Ok(value_at(pass, runs.iter().cloned().flatten().nth(self.0)))
    }

    /// A null might have stood for a frame that was too short.
    fn decides(&self, pass: &Pass<'a>, value: Datum<'_>, len: usize) -> bool {
        !value.is_null() || len > self.0.saturating_add(pass.marks.len())
    }

    fn skips_nulls(&self) -> bool {
        false
    }

    fn horizon(&self) -> (usize, usize) {
        (self.0, usize::MAX)
    }
}

/// The last value in the frame.
pub(super) struct Last;

impl<'a> Reading<'a> for Last {
    fn over(&mut self, pass: &mut Pass<'a>, mut frame: Range<usize>) -> Cell {
        Ok(value_at(pass, frame.next_back()))
    }

    fn over_runs(&mut self, pass: &mut Pass<'a>, runs: &[Range<usize>]) -> Cell {
        self.over(pass, runs[runs.len() - 1].clone())
    }

    fn decides(&self, _pass: &Pass<'a>, _value: Datum<'_>, _len: usize) -> bool {
        true
    }

    fn skips_nulls(&self) -> bool {
        false
    }

    fn horizon(&self) -> (usize, usize) {
        (usize::MAX, 0)
    }
}

fn value_at(pass: &mut Pass<'_>, rank: Option<usize>) -> Row {
    let entry = rank.and_then(|rank| pass.rows.get(rank));
    pass.pack(entry.map_or(Datum::Null, |(_, stored)| pass.input(&stored.row)))
}

/// Nothing is known of a host's function, so it runs in every row whose frame has changed.
pub(super) fn hosted(pass: &mut Pass<'_>, frame: &Frame, code: &Hosted<Framewise>) {
    let mut runs = Vec::<Range<usize>>::new();
    pass.reach(
        |pass, mark| frame.reach(pass, mark),
        |_, ranks| match runs.last_mut() {
            Some(last) if last.end == ranks.start => last.end = ranks.end,
            _ => runs.push(ranks),
        },
    );
    for ranks in runs {
        // The host is given the values of all the run's frames at once, and then asked about each frame.
        let seen = frame.of(pass, ranks.start).start..frame.of(pass, ranks.end - 1).end;
        let values = Vec::from_iter(pass.rows.range(seen.clone()).map(|(_, stored)| pass.input(&stored.row)));
        let function = code.run(|code| Ok(code(&values)));
        for rank in ranks {
            if pass.must_stop() {
                return;
            }
            let Range { start, end } = frame.of(pass, rank);
            let frame_in_values = start - seen.start..end - seen.start;
            let cell = match &function {
                Ok(function) => code.run(|_| function(frame_in_values, rank - start)),
                Err(fault) => Err(fault.clone()),
            };
            let cell = cell.and_then(|value| pass.admit(&value).and(Ok(value)));
            pass.put(rank, cell);
        }
    }
}
