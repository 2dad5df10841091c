//! Aggregates that need a frame's values themselves, such as `median`, or that are a host's.
//!
//! A partition keeps their state over the last frame that was evaluated, and slides it to the next. So
//! an append costs O(log frame), as does any change if the frame is the whole partition.

use std::ops::Range;

use super::framed::Reading;
use super::partition::Cell;
use super::pass::Pass;
use super::slider::Slider;
use crate::ops::reduce::{AggregateFn, Tallier};
use crate::state::tree::follow;
use crate::value::Row;

/// Evaluates an aggregate over one frame after another, by moving a partition's [`Slider`] to each.
pub(super) struct Sliding<'s> {
    function: &'s AggregateFn,
    tallier: &'s mut Tallier,
    slider: &'s mut Slider,
}

impl<'s> Sliding<'s> {
    /// Takes up the column's slider, and has it follow the marks.
    pub fn resume(
        function: &'s AggregateFn,
        tallier: &'s mut Tallier,
        sliders: &'s mut Vec<Slider>,
        pass: &mut Pass<'_>,
    ) -> Self {
        let slot = pass.column.slot;
        let at = match sliders.iter().position(|slider| slider.slot == slot) {
            Some(at) => at,
            None => {
                sliders.reserve_exact(1);
                sliders.push(Slider { slot, ranks: 0..0, tally: tallier.empty() });
                sliders.len() - 1
            }
        };
        let mut sliding = Sliding { function, tallier, slider: &mut sliders[at] };
        for mark in pass.marks {
            if sliding.slider.ranks.contains(&mark.rank) {
                for (row, diff) in mark.sides() {
                    sliding.fold(pass, row, diff);
                }
            }
            let growth = mark.sides().map(|(_, diff)| diff as isize).sum();
            follow(&mut sliding.slider.ranks, mark.rank, growth);
        }
        sliding
    }

    fn slide(&mut self, pass: &mut Pass<'_>, to: Range<usize>) {
        let mut from = std::mem::replace(&mut self.slider.ranks, to.clone());
        let distance = from.start.abs_diff(to.start) + from.end.abs_diff(to.end);
        if distance > to.len() {
            // Starting afresh reads fewer rows than sliding would.
            from = to.start..to.start;
            self.slider.tally = self.tallier.empty();
        }
        // Rows enter at both ends before any leave, so that none is removed before it has been added.
        let moves = [
            (to.start..from.start, 1),
            (from.end..to.end, 1),
            (from.start..to.start, -1),
            (to.end..from.end, -1),
        ];
        for (ranks, diff) in moves {
            pass.rows.range(ranks).for_each(|(_, stored)| self.fold(pass, &stored.row, diff));
        }
    }

    /// Adds or removes the rows between some runs.
    fn fold_gaps(&mut self, pass: &mut Pass<'_>, runs: &[Range<usize>], diff: i64) {
        for [before, after] in runs.array_windows() {
            pass.rows
                .range(before.end..after.start)
                .for_each(|(_, stored)| self.fold(pass, &stored.row, diff));
        }
    }

    fn fold(&mut self, pass: &mut Pass<'_>, row: &Row, diff: i64) {
        pass.measure.folds += 1;
        self.tallier.fold(&mut self.slider.tally, row, diff);
    }
}

impl<'a> Reading<'a> for Sliding<'_> {
    fn over(&mut self, pass: &mut Pass<'a>, to: Range<usize>) -> Cell {
        self.slide(pass, to);
        self.tallier.result(&mut self.slider.tally)
    }

    fn over_runs(&mut self, pass: &mut Pass<'a>, runs: &[Range<usize>]) -> Cell {
        self.slide(pass, runs[0].start..runs[runs.len() - 1].end);
        self.fold_gaps(pass, runs, -1);
        let cell = self.tallier.result(&mut self.slider.tally);
        self.fold_gaps(pass, runs, 1);
        cell
    }

    fn is_symmetric(&self) -> bool {
        !self.function.follows_row_order()
    }
}
