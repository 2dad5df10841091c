//! Aggregates rows by group.
//!
//! State: for each group, its output row and its accumulators, in a differential arrangement behind
//! a write-back cache of bounded bytes. Aggregates that need the values themselves also keep those, in order,
//! except that `min`, `max`, `first` and `last` keep one if the input only grows.
//! Cost: a change updates the accumulators of the groups that it leaves and enters, and reads no
//! other row: O(1), or O(log values) with ordered values. `list`,
//! `string_agg` and a host's kernel then go over the group's values, once in a tick.

mod accumulator;
mod aggregate;
mod arrangement;
mod batch;
mod best;
mod cache;
mod column;
mod combine;
mod group;
mod layout;
mod multiset;
mod partial;
mod saved;
mod sequence;
mod sessions;
mod spec;
mod tally;
mod tumbling;

use smallvec::SmallVec;

pub use aggregate::{Aggregate, AggregateFn};
pub use combine::Combiner;
pub(crate) use multiset::form_order;
pub use sessions::{SessionAggregate, Sessions};
pub use spec::{OnFault, Phase, ReduceSpec};
pub(crate) use tally::{Tallier, Tally};
pub use tumbling::TumblingAggregate;

use self::cache::Cache;
use self::layout::AggregateLayout;
use crate::ops::operator::{
    Context, Cursor, Debris, Edit, Failures, Keyed, Measure, Operator, Persist, Place, Rows, STRIDE, Scan,
    Site, Tick,
};
use crate::state::hash::KeyHash;
use crate::state::partitioned::Guess;
pub use crate::state::spill::Budget;
use crate::value::{Datum, Datums, Key, KeyBuf, Row, RowBuf, SortKey, allowance};

/// Folds rows into groups, and gives out the groups whose results changed. Every row of a group must come to
/// the same worker, unless it is a first [`Phase`].
///
/// Its second input, if it has one, is the partials that a [`Combiner`] has made of some of its rows.
pub struct Reduce {
    layout: AggregateLayout,
    /// How many of the input's columns must be unpacked.
    width: usize,
    /// Whether each of those is read.
    reads: Vec<bool>,
    cache: Cache,
    failures: Failures,
    keys: KeyBuf,
    packer: RowBuf,
    measure: Measure,
}

impl Reduce {
    /// The operator for one worker. The `first` worker has the group of a Reduce with no keys.
    pub fn new(spec: ReduceSpec, first: bool, context: &Context) -> Self {
        let layout = AggregateLayout::new(spec, context);
        let mut cache = Cache::new(&context.settings);
        if first && layout.spec.has_lasting_group() {
            cache.update(KeyHash::of(&Key::default()), &Key::default(), Guess::default(), &layout, |_| {});
        }
        Reduce {
            width: layout.width(),
            reads: layout.reads_by_position(),
            layout,
            cache,
            failures: context.failures.clone(),
            keys: KeyBuf::default(),
            packer: RowBuf::default(),
            measure: Measure::default(),
        }
    }

    fn absorb_partials(&mut self, edits: &[Edit]) {
        let Reduce { layout, cache, keys, packer, measure, .. } = self;
        for (row, diff) in edits.iter().flat_map(Edit::sides) {
            let mut values = Datums::from_iter(row.datums());
            let partial = values.pop().expect("a partial follows its key");
            let key = Key::new(keys.encode(values.iter().copied()));
            cache.update(KeyHash::of(&key), &key, Guess::default(), layout, |group| {
                let group = (&mut group.accumulators, &mut *group.rest.states);
                measure.folds += layout.merge(values.into_iter(), partial, diff, group, packer) as u64;
            });
        }
    }
}

/// One side of an edit, on its way into a group.
struct PendingFold {
    key: Key,
    hash: KeyHash,
    diff: i64,
    /// Where its unpacked values start.
    start: usize,
}

impl Operator for Reduce {
    fn absorb(&mut self, port: usize, edits: &mut Vec<Edit>, _out: &mut Vec<Edit>) {
        if port > 0 {
            return self.absorb_partials(edits);
        }
        let Reduce { layout, width, reads, cache, keys, packer, .. } = self;
        // Each edit of a stride has `width` values for its old row, and then as many for its new one.
        let mut values = Datums::from_elem(Datum::Null, 2 * *width * edits.len().min(STRIDE));
        let values = &mut values[..];
        let mut folds = SmallVec::<[_; 2 * STRIDE]>::new();
        for edits in edits.chunks(STRIDE) {
            for (at, edit) in edits.iter().enumerate() {
                let start = 2 * *width * at;
                let (old, new) = values[start..start + 2 * *width].split_at_mut(*width);
                if let Some(row) = &edit.old {
                    row.unpack_some_over(reads, old);
                }
                if let Some(row) = &edit.new {
                    row.unpack_some_over(reads, new);
                }
                let had = edit.old.is_some();
                let has = edit.new.is_some();
                // An edit to no column that is read changes no group.
                if had && has && layout.columns.iter().all(|at| old[*at].is_identical(new[*at])) {
                    continue;
                }
                let mut add_fold = |row: &[Datum<'_>], diff: i64, start: usize| {
                    let key = keys.key(layout.spec.keys.iter().map(|at| row[*at]));
                    folds.push(PendingFold { hash: KeyHash::of(&key), key, diff, start });
                };
                if had {
                    add_fold(old, -1, start);
                }
                if has {
                    add_fold(new, 1, start + *width);
                }
            }

            let guesses = cache.warm(folds.iter().map(|fold| fold.hash));
            for (PendingFold { key, hash, diff, start }, guess) in folds.iter().zip(&guesses) {
                cache.update(*hash, key, *guess, layout, |group| {
                    let group = (&mut group.accumulators, &mut *group.rest.states);
                    layout.fold(&values[*start..], *diff, group, packer);
                });
            }
            self.measure.folds += folds.len() as u64;
            folds.clear();
        }
    }

    fn settle(&mut self, _tick: Tick, out: &mut Vec<Edit>) {
        let Reduce { layout, failures, packer, .. } = self;
        out.reserve(self.cache.touched());
        self.cache.settle(|group| {
            let exists = !group.accumulators.is_empty() || layout.spec.has_lasting_group();
            let (row, failure) = if exists && !allowance::is_spent() {
                layout.finish(&group.accumulators, &mut group.rest.states, packer)
            } else {
                (None, None)
            };
            if group.rest.failure != failure {
                if let Some(old) = std::mem::replace(&mut group.rest.failure, failure.clone()) {
                    failures.record(old.site, old.row, old.fault, -1);
                }
                if let Some(new) = failure {
                    failures.record(new.site, new.row, new.fault, 1);
                }
            }
            let old_row = std::mem::replace(&mut group.row, row.clone());
            out.extend(Edit::between(old_row, row));
        });
        self.measure.rows_out += out.len() as u64;
    }

    fn crumble(&mut self) -> Option<Debris> {
        Some(self.cache.crumble())
    }

    fn measure(&self, sites: &mut [Measure]) {
        sites[self.layout.spec.site] += self.measure;
        let mut state = self.cache.measure();
        // Its groups are not those of any stage.
        if self.layout.spec.phase == Phase::First {
            state.groups = 0;
        }
        sites[self.layout.spec.site] += state;
        if let Some(pool) = &self.layout.pool {
            pool.borrow().measure(sites);
        }
    }

    fn held(&self) -> Option<(Site, usize)> {
        Some((self.layout.spec.site, self.cache.groups()))
    }

    fn state(&mut self) -> Option<&mut dyn Persist> {
        Some(self)
    }

    fn output(&self) -> Option<&dyn Scan> {
        Some(self)
    }

    fn keyed(&self) -> Option<&dyn Keyed> {
        Some(self)
    }
}

impl Scan for Reduce {
    fn scan(&self, cursor: &mut Cursor, limit: usize, visit: &mut dyn FnMut(Row)) {
        self.cache.scan(cursor, limit, visit);
    }

    fn place(&self, row: &Row) -> Place {
        let mut values = row.datums();
        let key = self.layout.spec.keys.iter().map(|_| values.next_or_null());
        Place::of_hash(KeyHash::of_bytes(KeyBuf::default().encode(key)))
    }
}

impl Keyed for Reduce {
    fn is_keyed_by(&self, columns: &[SortKey]) -> bool {
        columns.iter().map(|key| key.column).eq(0..self.layout.spec.keys.len())
    }

    fn warm(&self, hashes: &[KeyHash]) {
        self.cache.warm(hashes.iter().copied());
    }

    fn rows(&self, key: &Key) -> Rows<'_> {
        Rows::AtMostOne(self.cache.row(key))
    }
}
