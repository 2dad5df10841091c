//! Aggregates rows by group.
//!
//! State: for each group, its output row and its accumulators, in a differential arrangement behind
//! a bounded write-back cache. `min`, `max` and `distinct` also keep the group's values, in order.
//! Cost: a change updates the accumulators of the groups that it leaves and enters, and reads no
//! other row: O(1), or O(log values) with ordered values, or O(log groups) on a cache miss.

mod aggregate;
mod arrangement;
mod cache;
mod group;
mod multiset;

use serde::{Deserialize, Serialize};

pub use aggregate::{Aggregate, AggregateFn};

use self::cache::Cache;
use self::group::Recipe;
use crate::dataflow::shard_of;
use crate::operator::{Context, Edit, Failures, Measure, Operator, Scan, Site, Tick};
use crate::value::{Datum, Datums, KeyBuf, Row, RowBuf};

/// The plan of a [`Reduce`]. Its output is the keys, and then the aggregates.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReduceSpec {
    /// The positions of the group's key. With none there is one group, which never goes.
    pub keys: Vec<usize>,
    /// Whether equal keys are always identical, so that their forms need no counting.
    pub keys_have_one_form: bool,
    /// What to compute for each group.
    pub aggregates: Vec<Aggregate>,
    /// What becomes of a group when an aggregate has no result, as when a sum overflows.
    pub on_fault: OnFault,
    /// Where its work is put down.
    pub site: Site,
}

/// What becomes of a group whose aggregate fails.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum OnFault {
    /// It gives no row, and its key is reported at the aggregate's site in this list.
    Report(Vec<Site>),
    /// The aggregate is null, and the row ends with a column for each aggregate that holds its packed fault.
    Append,
}

impl ReduceSpec {
    /// A function that picks the worker for a row's group.
    pub fn sharding(&self) -> impl FnMut(&Row) -> u64 + use<> {
        let (columns, mut keys) = (self.keys.clone(), KeyBuf::default());
        move |row| shard_of(keys.encode(columns.iter().map(|at| row.get(*at))))
    }
}

/// The operator. Every row of a group must come to the same worker.
pub struct Reduce {
    recipe: Recipe,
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
        let recipe = Recipe::new(spec);
        let mut cache = Cache::new(context.settings.cached_groups);
        if first && recipe.spec.keys.is_empty() {
            cache.touch(&[], &recipe);
        }
        Reduce {
            width: recipe.columns.iter().max().map_or(0, |last| last + 1),
            recipe,
            cache,
            failures: context.failures.clone(),
            keys: KeyBuf::default(),
            packer: RowBuf::default(),
            measure: Measure::default(),
        }
    }

    #[inline]
    fn fold(&mut self, row: &[Datum<'_>], diff: i64) {
        let key = self.keys.encode(self.recipe.spec.keys.iter().map(|at| row[*at]));
        let group = self.cache.touch(key, &self.recipe);
        self.recipe.fold(row, diff, (&mut group.accumulators, &mut group.values), &mut self.packer);
        self.measure.folds += 1;
    }
}

impl Operator for Reduce {
    fn absorb(&mut self, _port: usize, edits: &mut Vec<Edit>, _out: &mut Vec<Edit>) {
        let (mut old, mut new) = (Datums::new(), Datums::new());
        for edit in edits.iter() {
            for (row, columns) in [(&edit.old, &mut old), (&edit.new, &mut new)] {
                columns.clear();
                row.iter().for_each(|row| row.unpack_into(self.width, columns));
            }
            let (had, has) = (edit.old.is_some(), edit.new.is_some());
            if had && has && self.recipe.columns.iter().all(|at| old[*at].is_identical(new[*at])) {
                continue;
            }
            if had {
                self.fold(&old, -1);
            }
            if has {
                self.fold(&new, 1);
            }
        }
    }

    fn settle(&mut self, tick: Tick, out: &mut Vec<Edit>) {
        let Reduce { recipe, failures, packer, .. } = self;
        out.reserve(self.cache.touched());
        self.cache.settle(tick, |group| {
            let exists = !group.accumulators.is_empty() || recipe.spec.keys.is_empty();
            let (row, failure) =
                match exists.then(|| recipe.finish(&group.accumulators, &group.values, packer)) {
                    Some(Ok(row)) => (Some(row), None),
                    Some(Err(failure)) => (None, Some(failure)),
                    None => (None, None),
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
        let (groups, bytes) = (self.cache.groups() as u64, self.cache.bytes() as u64);
        sites[self.recipe.spec.site] += Measure { groups, bytes, loads: self.cache.loads(), ..self.measure };
    }

    fn held(&self) -> Option<(Site, usize)> {
        Some((self.recipe.spec.site, self.cache.groups()))
    }

    fn output(&mut self) -> Option<&mut dyn Scan> {
        Some(&mut self.cache)
    }
}
