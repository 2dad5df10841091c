//! Aggregates a stream by groups that have a bucket of time in their key, and gives each out once, as its bucket closes.
//!
//! State: the accumulators of the open buckets. Nothing reads them, and they go together, so they are not arranged.
//! Cost: O(1) for a row. A group's results are worked out only once.

use std::collections::BTreeMap;

use super::layout::AggregateLayout;
use super::{ReduceSpec, Tally};
use crate::ops::operator::{Context, Edit, Failures, HeapSize, Measure, Operator, Site, Tick};
use crate::ops::watermark_buffer::{Frontier, timed};
use crate::state::hash::KeyHash;
use crate::state::partitioned::KeyMap;
use crate::value::{Datums, Key, KeyBuf, RowBuf};

/// What an open bucket takes in the map of them, whose nodes are about half full.
const BUCKET_BYTES: u64 = 2 * size_of::<(i64, KeyMap<Tally>)>() as u64;

/// Folds rows into the groups of open buckets, and gives out a bucket's groups when the frontier passes it.
/// Every row of a group must come to the same worker.
pub struct TumblingAggregate {
    layout: AggregateLayout,
    /// The position of the bucket's start in the input.
    column: usize,
    buckets: BTreeMap<i64, KeyMap<Tally>>,
    frontier: Frontier,
    failures: Failures,
    keys: KeyBuf,
    packer: RowBuf,
    measure: Measure,
}

impl TumblingAggregate {
    /// The operator for one worker, given which of the keys is the bucket.
    pub fn new(spec: ReduceSpec, bucket: usize, context: &Context) -> Self {
        let column = spec.keys[bucket];
        TumblingAggregate {
            layout: AggregateLayout::new(spec, context),
            column,
            buckets: BTreeMap::new(),
            frontier: Frontier::default(),
            failures: context.failures.clone(),
            keys: KeyBuf::default(),
            packer: RowBuf::default(),
            measure: Measure::default(),
        }
    }
}

impl Operator for TumblingAggregate {
    fn absorb(&mut self, port: usize, edits: &mut Vec<Edit>, _out: &mut Vec<Edit>) {
        if port > 0 {
            return self.frontier.follow(edits);
        }
        let layout = &self.layout;
        for (start, row) in timed(edits, self.column) {
            let mut values = Datums::new();
            row.unpack_into(layout.width(), &mut values);
            let key = Key::new(self.keys.encode(layout.spec.keys.iter().map(|at| values[*at])));
            let groups = self.buckets.entry(start).or_insert_with(|| {
                self.measure.bytes += BUCKET_BYTES;
                KeyMap::default()
            });
            self.measure.bytes -= groups.heap_size() as u64;
            let spot = groups.find_or_insert(KeyHash::of(&key), &key, || {
                self.measure.groups += 1;
                Tally(layout.no_accumulators(), layout.no_states())
            });
            groups.update(spot, |(_, Tally(accumulators, states))| {
                layout.fold(&values, 1, (accumulators, states), &mut self.packer);
            });
            self.measure.bytes += groups.heap_size() as u64;
            self.measure.folds += 1;
        }
    }

    fn settle(&mut self, _tick: Tick, out: &mut Vec<Edit>) {
        while let Some(bucket) = self.buckets.first_entry()
            && *bucket.key() < self.frontier.until
        {
            let (start, mut groups) = bucket.remove_entry();
            self.measure.groups -= groups.len() as u64;
            self.measure.bytes -= BUCKET_BYTES + groups.heap_size() as u64;
            // Such a bucket was given out before the dataflow was built.
            if start < self.frontier.since {
                continue;
            }
            for (_, Tally(accumulators, mut states)) in groups.drain() {
                let (row, failure) = self.layout.finish(&accumulators, &mut states, &mut self.packer);
                if let Some(failure) = failure {
                    self.failures.record(failure.site, failure.row, failure.fault, 1);
                }
                out.extend(row.map(Edit::add));
            }
        }
        self.measure.rows_out += out.len() as u64;
    }

    fn measure(&self, sites: &mut [Measure]) {
        sites[self.layout.spec.site] += self.measure;
    }

    fn held(&self) -> Option<(Site, usize)> {
        Some((self.layout.spec.site, self.measure.groups as usize))
    }
}
