//! Folds the rows of hot groups on the worker that has them, so that a group's own worker gets only their sums.
//!
//! It is the first phase of a Reduce whose aggregates all come from moments, and is part of the exchange ahead of that.
//! Other groups are spread over the workers by their hashes, and their rows pass as they are.
//!
//! State: none. Each batch of edits is combined alone, so it adds no wait to a tick.
//! Cost: that of a fold for a row of a hot group. For any other, a comparison with each hot key, if there are any.

use super::ReduceSpec;
use super::group::Accumulators;
use super::layout::AggregateLayout;
use crate::ops::operator::{Context, Edit};
use crate::value::{Datums, Row, RowBuf};

/// How many of a batch's edits are looked at to find its hot groups. A smaller batch is not worth combining.
const SAMPLE: usize = 64;

/// How many of those make a group hot: about one in twelve.
const HOT: usize = 5;

/// Turns the edits of hot groups into partials, for the second input of a [`Reduce`](super::Reduce).
pub struct Combiner {
    layout: AggregateLayout,
    packer: RowBuf,
}

/// One form of a hot group's key, with the rows that have left that group and those that have entered it.
struct HotGroup {
    key: Row,
    sides: [Accumulators; 2],
}

impl Combiner {
    /// For a Reduce that [can be combined](ReduceSpec::can_be_combined).
    pub fn new(spec: ReduceSpec, context: &Context) -> Self {
        Combiner { layout: AggregateLayout::new(spec, context), packer: RowBuf::default() }
    }

    /// Takes the rows of hot groups out of some edits. It returns an edit for each of those groups, from the partial of
    /// the rows that left it to that of the rows that entered. A partial follows its group's key.
    pub fn combine(&mut self, edits: &mut Vec<Edit>) -> Vec<Edit> {
        let mut groups = self.hot_groups(edits);
        if groups.is_empty() {
            return Vec::new();
        }
        for Edit { old, new } in edits.iter_mut() {
            for (side, row) in [old, new].into_iter().enumerate() {
                if row.as_ref().is_some_and(|row| self.fold_if_hot(row, side, &mut groups)) {
                    *row = None;
                }
            }
        }
        edits.retain(|edit| edit.old.is_some() || edit.new.is_some());

        let mut partials = Vec::new();
        for HotGroup { sides, .. } in groups {
            let [old, new] = sides.map(|rows| {
                if rows.is_empty() { None } else { Some(self.layout.partial(&rows, &[], &mut self.packer)) }
            });
            partials.extend(Edit::between(old, new));
        }
        partials
    }

    fn hot_groups(&mut self, edits: &[Edit]) -> Vec<HotGroup> {
        if edits.len() < SAMPLE {
            return Vec::new();
        }
        let mut keys = Vec::with_capacity(SAMPLE);
        for edit in edits.iter().step_by(edits.len() / SAMPLE).take(SAMPLE) {
            let Some((row, _)) = edit.sides().next() else { continue };
            let mut reader = row.reader();
            keys.push(self.packer.pack(self.layout.spec.keys.iter().map(|at| reader.get(*at))));
        }
        keys.sort_unstable();
        let hot = keys.chunk_by(|left, right| left == right).filter(|equal| equal.len() >= HOT);
        let no_rows = || self.layout.no_accumulators();
        hot.map(|equal| HotGroup { key: equal[0].clone(), sides: [no_rows(), no_rows()] }).collect()
    }

    /// Adds a row to one side of its group, and returns true, if that is hot.
    fn fold_if_hot(&mut self, row: &Row, side: usize, groups: &mut [HotGroup]) -> bool {
        let mut values = Datums::new();
        row.unpack_into(self.layout.width(), &mut values);
        let key = self.packer.pack(self.layout.spec.keys.iter().map(|at| values[*at]));
        let Some(group) = groups.iter_mut().find(|group| group.key == key) else { return false };
        self.layout.fold(&values, 1, (&mut group.sides[side], &mut []), &mut self.packer);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Aggregate, AggregateFn, OnFault, Phase};
    use super::*;
    use crate::ops::operator::Settings;
    use crate::value::Datum;

    /// How many rows and how many partials are left of a thousand adds, given the key of each.
    fn combined(key: impl Fn(i64) -> i64) -> (usize, usize) {
        let spec = ReduceSpec {
            keys: vec![0],
            keys_have_one_form: true,
            aggregates: vec![Aggregate { function: AggregateFn::Sum, column: Some(1), distinct: false }],
            order: Vec::new(),
            only_grows: false,
            phase: Phase::Only,
            budget: None,
            on_fault: OnFault::Append,
            site: 0,
        };
        let mut edits = Vec::from_iter((0..1_000).map(|x| Edit::add(Row::pack([key(x), x].map(Datum::Int)))));
        let partials = Combiner::new(spec, &Context::new(Settings::default())).combine(&mut edits);
        (edits.len(), partials.len())
    }

    #[test]
    fn only_the_rows_of_hot_keys_become_partials() {
        assert_eq!(combined(|_| 7), (0, 1));
        assert_eq!(combined(|x| if x % 2 == 0 { -1 } else { x }), (500, 1));
        assert_eq!(combined(|x| x), (1_000, 0));
    }
}
