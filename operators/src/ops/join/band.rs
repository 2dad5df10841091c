//! Comparisons between the two sides of a join, by which a row's matches are found in an ordered index.
//!
//! Values compare as they sort. A null matches nothing, and nor does a value of another kind.

use std::cmp::Ordering;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::expr::Comparison;
use crate::value::{Datum, Row};

/// Comparisons that must all be true of a pair. It has none if the join has no band.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Band(pub Vec<BandTest>);

/// That a column of the left side is below a column of the right, or above it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BandTest {
    /// The position of each side's column, in what is kept of that side.
    pub columns: [usize; 2],
    /// How the left one compares with the right one. It is no kind of equality.
    pub comparison: Comparison,
    /// Whether each side's column rises with that of the first test.
    pub is_ordered: [bool; 2],
}

impl BandTest {
    /// Whether it bounds a side's column from below.
    pub fn is_lower_bound(&self, side: usize) -> bool {
        matches!(self.comparison, Comparison::Greater | Comparison::GreaterOrEqual) == (side == 0)
    }

    /// Whether a side's value is within the bound that the other side's sets.
    fn admits(&self, side: usize, value: Datum<'_>, bound: Datum<'_>) -> bool {
        let is_strict = matches!(self.comparison, Comparison::Less | Comparison::Greater);
        let order = value.cmp(&bound);
        if order.is_eq() { !is_strict } else { order.is_gt() == self.is_lower_bound(side) }
    }
}

impl Band {
    /// The columns by which a side's rows must be in order.
    pub fn order(&self, side: usize) -> impl Iterator<Item = usize> {
        self.0.iter().filter(move |test| test.is_ordered[side]).map(move |test| test.columns[side])
    }

    /// How two parts of a side compare in that order.
    pub(super) fn compare(&self, side: usize, one: &Row, other: &Row) -> Ordering {
        let mut orders = self.order(side).map(|column| one.get(column).cmp(&other.get(column)));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }

    /// Whether it is true of a left part and a right one.
    pub(super) fn holds(&self, parts: [&Row; 2]) -> bool {
        self.0.iter().all(|test| {
            let [left, right] = [0, 1].map(|side| parts[side].get(test.columns[side]));
            !left.is_null() && left.rank() == right.rank() && test.admits(0, left, right)
        })
    }

    /// The ranks of the only rows of a side that could match a part of the `other`. There are `len`, in the band's order, and
    /// `value_at` gives a rank's value in a column.
    pub(super) fn search<'r>(
        &self,
        side: usize,
        other: &Row,
        len: usize,
        value_at: impl Fn(usize, usize) -> Datum<'r>,
    ) -> Range<usize> {
        let mut ranks = 0..len;
        for test in self.0.iter().filter(|test| test.is_ordered[side]) {
            let bound = other.get(test.columns[1 - side]);
            if bound.is_null() {
                return 0..0;
            }
            let value = |rank| value_at(rank, test.columns[side]);
            let is_lower = test.is_lower_bound(side);
            let is_before = |value: Datum<'_>| {
                value.rank() < bound.rank() || (is_lower && !test.admits(side, value, bound))
            };
            let is_past = |value: Datum<'_>| {
                value.rank() > bound.rank() || (!is_lower && !test.admits(side, value, bound))
            };
            ranks.start = first_where(ranks.clone(), |rank| !is_before(value(rank)));
            ranks.end = first_where(ranks.clone(), |rank| is_past(value(rank)));
        }
        ranks
    }
}

/// The first of some ranks from which on a test is true, or else their end.
fn first_where(mut ranks: Range<usize>, test: impl Fn(usize) -> bool) -> usize {
    while !ranks.is_empty() {
        let middle = ranks.start.midpoint(ranks.end);
        if test(middle) { ranks.end = middle } else { ranks.start = middle + 1 }
    }
    ranks.end
}
