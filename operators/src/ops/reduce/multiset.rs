//! The values of one column in one group, in order: what `min`, `max`, the bool aggregates and `distinct` need.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use crate::value::{Datum, Row};

/// Orders rows of one value by the comparator and then by form, so that `1` and `1.0` are neighbours.
#[inline]
pub(crate) fn form_order(left: &Row, right: &Row) -> Ordering {
    left.get(0).cmp(&right.get(0)).then_with(|| left.cmp(right))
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

/// Values and how often each occurs. Every operation is O(log values).
#[derive(Debug, Default)]
pub(super) struct Multiset(BTreeMap<Form, i64>);

impl Multiset {
    /// Adds (`diff` 1) or removes (-1) the one value of a row. Returns whether its form came or went.
    pub fn update(&mut self, value: Row, diff: i64) -> bool {
        match self.0.entry(Form(value)) {
            Entry::Vacant(vacant) => {
                vacant.insert(diff);
                true
            }
            Entry::Occupied(held) if held.get() + diff == 0 => {
                held.remove();
                true
            }
            Entry::Occupied(mut held) => {
                *held.get_mut() += diff;
                false
            }
        }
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
        use std::ops::Bound::{Excluded, Unbounded};
        let form = Form(value.clone());
        let equal = |(held, _): &(&Form, &i64)| held.0.get(0) == value.get(0);
        let earlier = self.0.range(..&form).next_back().filter(equal);
        if earlier.is_some() {
            return None;
        }
        let later = self.0.range((Excluded(&form), Unbounded)).next().filter(equal);
        Some(later.map(|(held, _)| held.0.clone()))
    }

    pub fn min(&self) -> Datum<'_> {
        self.0.first_key_value().map_or(Datum::Null, |(form, _)| form.0.get(0))
    }

    pub fn max(&self) -> Datum<'_> {
        self.0.last_key_value().map_or(Datum::Null, |(form, _)| form.0.get(0))
    }

    pub fn heap_size(&self) -> usize {
        self.0.keys().map(|form| size_of::<(Form, i64)>() * 3 / 2 + form.0.heap_size()).sum()
    }
}
