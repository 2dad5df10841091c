//! Aggregates a stream by groups that have a bucket of time in their key, and gives each out once, as its bucket closes.
//!
//! State: the accumulators of the open buckets. Nothing reads them, and they go together, so they are not arranged.
//! Cost: O(1) for a row. A group's results are worked out only once.

use std::collections::{BTreeMap, HashMap};

use foldhash::fast::RandomState;

use super::layout::AggregateLayout;
use super::{ReduceSpec, Tally};
use crate::ops::operator::{Context, Edit, Failures, Measure, Operator, Site, Tick};
use crate::ops::watermark_buffer::{Frontier, timed};
use crate::value::{Datums, Key, KeyBuf, RowBuf};

/// The operator. Every row of a group must come to the same worker.
pub struct TumblingAggregate {
    recipe: AggregateLayout,
    /// The position of the bucket's start in the input.
    column: usize,
    buckets: BTreeMap<i64, HashMap<Key, Tally, RandomState>>,
    frontier: Frontier,
    failures: Failures,
    keys: KeyBuf,
    packer: RowBuf,
    measure: Measure,
}

impl TumblingAggregate {
    /// The operator for one worker, given which of the keys is the bucket.
    pub fn new(spec: ReduceSpec, bucket: usize, context: &Context) -> Self {
        let (buckets, frontier, keys, packer, measure) = Default::default();
        let (column, failures) = (spec.keys[bucket], context.failures.clone());
        TumblingAggregate {
            recipe: AggregateLayout::new(spec, context),
            column,
            buckets,
            frontier,
            failures,
            keys,
            packer,
            measure,
        }
    }
}

impl Operator for TumblingAggregate {
    fn absorb(&mut self, port: usize, edits: &mut Vec<Edit>, _out: &mut Vec<Edit>) {
        if port > 0 {
            return self.frontier.follow(edits);
        }
        let recipe = &self.recipe;
        for (start, row) in timed(edits, self.column) {
            let mut values = Datums::new();
            row.unpack_into(recipe.width(), &mut values);
            let key = Key::new(self.keys.encode(recipe.spec.keys.iter().map(|at| values[*at])));
            let Tally(accumulators, holdings) =
                self.buckets.entry(start).or_default().entry(key).or_insert_with(|| {
                    self.measure.groups += 1;
                    Tally(recipe.no_accumulators(), recipe.no_holdings())
                });
            recipe.fold(&values, 1, (accumulators, holdings), &mut self.packer);
            self.measure.folds += 1;
        }
    }

    fn settle(&mut self, _tick: Tick, out: &mut Vec<Edit>) {
        while let Some(bucket) =
            self.buckets.first_entry().filter(|bucket| *bucket.key() < self.frontier.until)
        {
            let (start, groups) = bucket.remove_entry();
            self.measure.groups -= groups.len() as u64;
            for Tally(accumulators, mut holdings) in
                groups.into_values().filter(|_| start >= self.frontier.since)
            {
                let (row, failure) = self.recipe.finish(&accumulators, &mut holdings, &mut self.packer);
                failure
                    .into_iter()
                    .for_each(|failure| self.failures.record(failure.site, failure.row, failure.fault, 1));
                out.extend(row.map(Edit::add));
            }
        }
        self.measure.rows_out += out.len() as u64;
    }

    fn measure(&self, sites: &mut [Measure]) {
        let slots = self.buckets.values().map(|groups| groups.capacity() * size_of::<(Key, Tally)>());
        let heap = self.buckets.values().flatten().map(|(key, tally)| key.heap_size() + tally.heap_size());
        sites[self.recipe.spec.site] +=
            Measure { bytes: slots.chain(heap).sum::<usize>() as u64, ..self.measure };
    }

    fn held(&self) -> Option<(Site, usize)> {
        Some((self.recipe.spec.site, self.measure.groups as usize))
    }
}
