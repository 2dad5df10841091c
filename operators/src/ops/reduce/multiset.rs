//! The values of one column in one group, in order: what `min`, `max`, the bool aggregates and `distinct` need.

use std::cmp::Ordering;

use crate::state::memory::HeapSize;
use crate::state::tree::Tree;
use crate::value::{Datum, Packed, Row, RowBuf};

/// Orders rows of one value by the comparator and then by form, so that `1` and `1.0` are neighbours.
#[inline]
pub(crate) fn form_order(left: &Row, right: &Row) -> Ordering {
    left.datums().next_or_null().cmp(&right.datums().next_or_null()).then_with(|| left.cmp(right))
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Form(Row);

impl Ord for Form {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        form_order(&self.0, &other.0)
    }
}

impl PartialOrd for Form {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl HeapSize for Form {
    fn heap_size(&self) -> usize {
        self.0.heap_size()
    }
}

/// Values and how often each occurs. Every operation is O(log values).
#[derive(Debug, Default)]
pub(super) struct Multiset(Tree<(Form, i64)>);

impl Multiset {
    /// Adds (`diff` 1) or removes (-1) the one value of a row. Returns whether its form came or went.
    pub fn update(&mut self, value: Row, diff: i64) -> bool {
        self.0.add_to_count(Form(value), diff)
    }

    /// What it means for the distinct values that the form `value` just came or went. The first of
    /// some equal forms stands for them all, so this gives nothing if an earlier one is held, and
    /// otherwise the next one, if any, whose place `value` takes or gives up.
    ///
    /// ```text
    /// also held   value   result
    /// 2           1       Some(None)        1 is a distinct value of its own
    /// 1.0         1       Some(Some(1.0))   1 stands for both, in place of 1.0
    /// 1           1.0     None              1 stands for both either way
    /// ```
    pub fn displaced_by(&self, value: &Row) -> Option<Option<Row>> {
        let rank = self.0.rank(|held| form_order(&held.0, value).is_lt());
        let equal = |(held, _): &&(Form, i64)| held.0.get(0) == value.get(0);
        let earlier = self.0.before(rank).next().filter(equal);
        if earlier.is_some() {
            return None;
        }
        let later = self.0.range(rank..self.0.len()).find(|(held, _)| held.0 != *value).filter(equal);
        Some(later.map(|(held, _)| held.0.clone()))
    }

    /// Appends each value and its count, in order.
    pub fn save(&self, packer: &mut RowBuf) {
        for (form, count) in self.0.iter() {
            packer.push(form.0.get(0));
            packer.push(Datum::Int(*count));
        }
    }

    pub fn load(&mut self, mut values: Packed<'_>) {
        self.0 = Tree::from_sorted(std::iter::from_fn(|| {
            Some((Form(Row::pack([values.next()?])), values.next_int()))
        }));
    }

    pub fn min(&self) -> Datum<'_> {
        self.0.get(0).map_or(Datum::Null, |(form, _)| form.0.get(0))
    }

    pub fn max(&self) -> Datum<'_> {
        self.0.last().map_or(Datum::Null, |(form, _)| form.0.get(0))
    }

    pub fn heap_size(&self) -> usize {
        self.0.heap_size()
    }
}
