//! Aggregates rows by group.
//!
//! State: for each group, its output row and its accumulators, in a differential arrangement behind
//! a bounded write-back cache. Aggregates that need the values themselves also keep those, in order,
//! except that `min`, `max`, `first` and `last` keep one if the input only grows.
//! Cost: a change updates the accumulators of the groups that it leaves and enters, and reads no
//! other row: O(1), or O(log values) with ordered values, or O(log groups) on a cache miss. `list`,
//! `string_agg` and a host's kernel then go over the group's values, once in a tick.

mod accumulator;
mod aggregate;
mod arrangement;
mod best;
mod cache;
mod column;
mod group;
mod layout;
mod multiset;
mod sequence;
mod spec;
mod tally;
mod tumbling;

pub use aggregate::{Aggregate, AggregateFn};
pub(crate) use multiset::form_order;
pub use spec::{OnFault, ReduceSpec};
pub(crate) use tally::{Tallier, Tally};
pub use tumbling::TumblingAggregate;

use self::cache::Cache;
use self::layout::AggregateLayout;
use crate::ops::operator::{
    Context, Edit, Failures, Keyed, Measure, Operator, Rows, STRIDE, Scan, Site, Tick,
};
pub use crate::state::spill::Budget;
use crate::value::{Datum, Key, KeyBuf, RowBuf, SortKey};

/// The operator. Every row of a group must come to the same worker.
pub struct Reduce {
    recipe: AggregateLayout,
    /// How many of the input's columns must be unpacked.
    width: usize,
    cache: Cache,
    failures: Failures,
    keys: KeyBuf,
    packer: RowBuf,
    measure: Measure,
}

impl Reduce {
    /// The operator for one worker. The `first` worker has the group of a Reduce with no keys.
    pub fn new(spec: ReduceSpec, first: bool, context: &Context) -> Self {
        let recipe = AggregateLayout::new(spec, context);
        let mut cache = Cache::new(context.settings.cached_groups);
        if first && recipe.spec.keys.is_empty() {
            cache.touch(cache.hash(&[]), &Key::default(), &recipe);
        }
        Reduce {
            width: recipe.width(),
            recipe,
            cache,
            failures: context.failures.clone(),
            keys: KeyBuf::default(),
            packer: RowBuf::default(),
            measure: Measure::default(),
        }
    }
}

/// One side of an edit, on its way into a group.
struct Fold {
    key: Key,
    hash: u64,
    diff: i64,
    /// Where its unpacked values start.
    start: usize,
}

impl Operator for Reduce {
    fn absorb(&mut self, _port: usize, edits: &mut Vec<Edit>, _out: &mut Vec<Edit>) {
        let Reduce { recipe, width, cache, keys, packer, .. } = self;
        let mut values = vec![Datum::Null; 2 * *width * edits.len().min(STRIDE)];
        let mut folds = Vec::with_capacity(2 * edits.len().min(STRIDE));
        for edits in edits.chunks(STRIDE) {
            for (at, edit) in edits.iter().enumerate() {
                let start = 2 * *width * at;
                let (old, new) = values[start..start + 2 * *width].split_at_mut(*width);
                edit.old.iter().for_each(|row| row.unpack_over(old));
                edit.new.iter().for_each(|row| row.unpack_over(new));
                let (had, has) = (edit.old.is_some(), edit.new.is_some());
                if had && has && recipe.columns.iter().all(|at| old[*at].is_identical(new[*at])) {
                    continue;
                }
                for (present, row, diff, start) in [(had, &*old, -1, start), (has, &*new, 1, start + *width)]
                {
                    if present {
                        let key = keys.encode(recipe.spec.keys.iter().map(|at| row[*at]));
                        folds.push(Fold { hash: cache.hash(key), key: Key::new(key), diff, start });
                    }
                }
            }
            folds.iter().for_each(|fold| cache.warm(fold.hash));
            for Fold { key, hash, diff, start } in &folds {
                let group = cache.touch(*hash, key, recipe);
                recipe.fold(&values[*start..], *diff, (&mut group.accumulators, &mut group.holdings), packer);
            }
            self.measure.folds += folds.len() as u64;
            folds.clear();
        }
    }

    fn settle(&mut self, tick: Tick, out: &mut Vec<Edit>) {
        let Reduce { recipe, failures, packer, .. } = self;
        out.reserve(self.cache.touched());
        self.cache.settle(tick, |group| {
            let exists = !group.accumulators.is_empty() || recipe.spec.keys.is_empty();
            let (row, failure) = match exists {
                true => recipe.finish(&group.accumulators, &mut group.holdings, packer),
                false => (None, None),
            };
            if group.failure != failure {
                let old = std::mem::replace(&mut group.failure, failure.clone());
                for (failure, diff) in old.map(|old| (old, -1)).into_iter().chain(failure.map(|new| (new, 1)))
                {
                    failures.record(failure.site, failure.row, failure.fault, diff);
                }
            }
            out.extend(Edit::between(std::mem::replace(&mut group.row, row.clone()), row));
        });
        self.measure.rows_out += out.len() as u64;
    }

    fn measure(&self, sites: &mut [Measure]) {
        sites[self.recipe.spec.site] += self.measure;
        sites[self.recipe.spec.site] += self.cache.measure();
        self.recipe.pool.iter().for_each(|pool| pool.borrow().measure(sites));
    }

    fn held(&self) -> Option<(Site, usize)> {
        Some((self.recipe.spec.site, self.cache.groups()))
    }

    fn output(&mut self) -> Option<&mut dyn Scan> {
        Some(&mut self.cache)
    }

    fn keyed(&self) -> Option<&dyn Keyed> {
        Some(self)
    }
}

impl Keyed for Reduce {
    fn is_keyed_by(&self, columns: &[SortKey]) -> bool {
        columns.iter().map(|key| key.column).eq(0..self.recipe.spec.keys.len())
    }

    fn rows(&self, key: &Key) -> Rows<'_> {
        Rows::AtMostOne(self.cache.row(key))
    }
}
