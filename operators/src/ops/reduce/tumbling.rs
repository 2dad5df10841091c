//! Aggregates a stream by groups that have a bucket of time in their key, and gives each out once, as its bucket closes.
//!
//! State: the accumulators of the open buckets. Nothing reads them, and they go together, so they are not arranged.
//! Cost: O(1) for a row. A group's results are worked out only once.

use std::collections::BTreeMap;

use super::layout::AggregateLayout;
use super::{ReduceSpec, Tally};
use crate::ops::operator::{
    Context, Edit, Failures, HeapSize, Measure, Operator, Persist, Piece, Refusal, Section, Site, Tick,
};
use crate::ops::watermark_buffer::Frontier;
use crate::state::hash::KeyHash;
use crate::state::partitioned::KeyMap;
use crate::value::{Datum, Datums, Key, KeyBuf, Row, RowBuf, Timestamp};

/// What an open bucket takes in the map of them, whose nodes are about half full.
const BUCKET_BYTES: u64 = 2 * size_of::<(i64, KeyMap<Tally>)>() as u64;

/// Folds rows into the groups of open buckets, and gives out a bucket's groups when the frontier passes it.
/// Every row of a group must come to the same worker.
pub struct TumblingAggregate {
    layout: AggregateLayout,
    /// Whether each of the input's columns is read.
    reads: Vec<bool>,
    /// The position of the bucket's start in the input.
    column: usize,
    /// Which of the keys that is.
    bucket: usize,
    groups: OpenGroups,
    frontier: Frontier,
    failures: Failures,
    keys: KeyBuf,
    packer: RowBuf,
    measure: Measure,
}

/// The groups of each open bucket, by its start.
#[derive(Default)]
struct OpenGroups {
    buckets: BTreeMap<i64, KeyMap<Tally>>,
    len: u64,
    bytes: u64,
}

impl OpenGroups {
    /// Has `change` alter a group, which is added if it is not there.
    #[inline]
    fn update<R>(
        &mut self,
        start: i64,
        key: &Key,
        layout: &AggregateLayout,
        change: impl FnOnce(&mut Tally) -> R,
    ) -> R {
        let groups = self.buckets.entry(start).or_insert_with(|| {
            self.bytes += BUCKET_BYTES;
            KeyMap::default()
        });
        self.bytes -= groups.heap_size() as u64;
        let spot = groups.find_or_insert(KeyHash::of(key), key, || {
            self.len += 1;
            Tally(layout.no_accumulators(), layout.no_states())
        });
        let outcome = groups.update(spot, |(_, tally)| change(tally));
        self.bytes += groups.heap_size() as u64;
        outcome
    }

    /// Takes out the first bucket, if it starts before a time.
    fn pop_before(&mut self, until: i64) -> Option<(i64, KeyMap<Tally>)> {
        let (start, groups) =
            self.buckets.first_entry().filter(|bucket| *bucket.key() < until)?.remove_entry();
        self.len -= groups.len() as u64;
        self.bytes -= BUCKET_BYTES + groups.heap_size() as u64;
        Some((start, groups))
    }
}

impl TumblingAggregate {
    /// The operator for one worker, given which of the keys is the bucket.
    pub fn new(spec: ReduceSpec, bucket: usize, context: &Context) -> Self {
        let column = spec.keys[bucket];
        let layout = AggregateLayout::new(spec, context);
        TumblingAggregate {
            reads: layout.reads_by_position(),
            layout,
            column,
            bucket,
            groups: OpenGroups::default(),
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
        let mut values = Datums::from_elem(Datum::Null, self.reads.len());
        for row in edits.iter().flat_map(|edit| &edit.new) {
            row.unpack_some_over(&self.reads, &mut values);
            let Some(start) = values[self.column].as_time().map(Timestamp::micros) else { continue };
            let key = self.keys.key(layout.spec.keys.iter().map(|at| values[*at]));
            self.groups.update(start, &key, layout, |Tally(accumulators, states)| {
                layout.fold(&values, 1, (accumulators, states), &mut self.packer);
            });
            self.measure.folds += 1;
        }
    }

    fn settle(&mut self, _tick: Tick, out: &mut Vec<Edit>) {
        let mut halting = Vec::new();
        while let Some((start, mut groups)) = self.groups.pop_before(self.frontier.until) {
            // Such a bucket was given out before the dataflow was built.
            if start < self.frontier.since {
                continue;
            }
            for (key, Tally(accumulators, mut states)) in groups.drain() {
                let (row, failure) = self.layout.finish(&accumulators, &mut states, &mut self.packer);
                if let Some(failure) = failure {
                    if self.failures.halts_at(failure.site) {
                        halting.push((start, key, Tally(accumulators, states)));
                    }
                    self.failures.record(failure.site, failure.row, failure.fault, 1);
                }
                out.extend(row.map(Edit::add));
            }
        }
        // Another definition may yet give these out.
        for (start, key, tally) in halting {
            self.groups.update(start, &key, &self.layout, |held| *held = tally);
        }
        self.measure.rows_out += out.len() as u64;
    }

    fn measure(&self, sites: &mut [Measure]) {
        sites[self.layout.spec.site] +=
            Measure { groups: self.groups.len, bytes: self.groups.bytes, ..self.measure };
    }

    fn state(&mut self) -> Option<&mut dyn Persist> {
        Some(self)
    }

    fn held(&self) -> Option<(Site, usize)> {
        Some((self.layout.spec.site, self.groups.len as usize))
    }
}

/// Its list is the groups of the open buckets.
impl Persist for TumblingAggregate {
    fn lists(&self) -> Result<Vec<Vec<Row>>, Refusal> {
        let [mut packed, mut packer] = [RowBuf::default(), RowBuf::default()];
        let mut groups = Vec::new();
        for (_, Tally(accumulators, states)) in self.groups.buckets.values().flat_map(KeyMap::iter) {
            packed.truncate(0);
            accumulators.pack(&mut packed);
            groups.push(self.layout.save(packed.values(), states, &mut packer)?);
        }
        Ok(vec![groups])
    }

    fn load(&mut self, piece: Piece) -> Result<(), Refusal> {
        for saved in piece.into_rows() {
            let accumulators = self.layout.saved_accumulators(&saved);
            let start =
                accumulators.key().and_then(|key| key.time(self.bucket)).expect("a group has a bucket");
            let key = self.layout.key_of(accumulators.key(), &mut self.keys);
            self.groups.update(start, &key, &self.layout, |tally| {
                tally.0 = accumulators;
                self.layout.load_states(&saved, &mut tally.1)
            })?;
        }
        Ok(())
    }

    fn shard_of_saved(&self, _section: Section, row: &Row, keys: &mut KeyBuf) -> Option<u64> {
        Some(self.layout.shard_of(&self.layout.key_of(self.layout.saved_accumulators(row).key(), keys)))
    }
}
