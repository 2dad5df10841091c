//! The differential arrangement that holds a Reduce's groups, packed.
//!
//! It is a trace for each of a fixed number of ranges of hashes, so that a merge moves only a small share of the
//! groups, and a search has only a few batches to try. It holds at most one and a half records for each group.

use std::rc::Rc;
use std::sync::Arc;

use differential_dataflow::trace::implementations::spine_fueled::{Spine, SpineBatch};
use differential_dataflow::trace::{Description, Span, Trace, TraceReader};
use timely::dataflow::operators::generic::OperatorInfo;
use timely::progress::Antichain;

use super::batch::{Batch, Record};
use crate::ops::operator::HeapSize;
use crate::state::hash::KeyHash;
use crate::state::partitioned::HashRange;
use crate::value::Packed;

/// How many of a hash's bits pick its trace.
const TRACE_BITS: u32 = 6;

/// About the bytes that differential takes for a trace's levels, besides their batches.
const TRACE_BYTES: usize = 4_096;

#[derive(Default)]
pub(super) struct Arrangement {
    /// By the prefix of their hashes. A range that has no groups has no trace.
    traces: Vec<Option<Box<RangeTrace>>>,
    bytes: usize,
}

struct RangeTrace {
    spine: Spine<Rc<Batch>>,
    /// How many batches it has been given, which serves as its time.
    writes: u64,
    /// The spine's batches, oldest first.
    batches: Vec<Rc<Batch>>,
    groups: usize,
}

/// The hashes from this one to the last that has the same trace.
pub(super) fn rest_of_trace(start: KeyHash) -> HashRange {
    HashRange { start, end: KeyHash::first_with(start.prefix(TRACE_BITS) + 1, TRACE_BITS) }
}

impl Arrangement {
    /// The batches that could have a hash, oldest first.
    #[inline]
    fn batches(&self, hash: KeyHash) -> &[Rc<Batch>] {
        match self.traces.get(hash.prefix(TRACE_BITS)) {
            Some(Some(trace)) => &trace.batches,
            _ => &[],
        }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    /// What is kept of a group, if it is here.
    #[inline]
    pub fn get(&self, hash: KeyHash, key: &[u8]) -> Option<Packed<'_>> {
        let mut newest_first = self.batches(hash).iter().rev();
        let record = newest_first.find_map(|batch| batch.with_hash(hash).find(|record| record.key == key))?;
        (!record.is_gone()).then_some(record.values)
    }

    /// Brings the records that have some hashes into the processor's cache.
    pub fn warm(&self, hashes: impl Iterator<Item = KeyHash>) {
        Batch::warm(hashes.flat_map(|hash| self.batches(hash).iter().map(move |batch| (&**batch, hash))));
    }

    /// The first part of a range that lies in one trace, and in which no batch has more than about `limit` records.
    pub fn shorten(&self, mut range: HashRange, limit: usize) -> HashRange {
        if self.is_empty() {
            return range;
        }
        let batches = self.batches(range.start).iter();
        let ends = batches.filter_map(|batch| batch.hash_after(range.start, limit));
        for end in Vec::from_iter(ends.chain(rest_of_trace(range.start).end)) {
            range = range.cut_at(end);
        }
        range
    }

    /// The groups in a range that has been [shortened](Arrangement::shorten).
    pub fn groups_in(&self, range: HashRange) -> Vec<Record<'_>> {
        let newest_first = self.batches(range.start).iter().rev();
        let mut records = Vec::from_iter(newest_first.flat_map(|batch| batch.within(range)));
        // The stable sort only merges the batches, and leaves each key's newest record first.
        records.sort_by(Record::compare);
        records.dedup_by(|older, newer| older.compare(newer).is_eq());
        records.retain(|record| !record.is_gone());
        records
    }

    /// Adds a batch to the trace of a hash, which then has `growth` more groups.
    pub fn write(&mut self, hash: KeyHash, batch: Batch, growth: isize) {
        self.traces.resize_with(1 << TRACE_BITS, || None);
        let held = &mut self.traces[hash.prefix(TRACE_BITS)];
        self.bytes -= held.heap_size();
        let trace = held.get_or_insert_with(|| Box::new(RangeTrace::new()));
        trace.groups = trace.groups.strict_add_signed(growth);
        if trace.groups == 0 {
            *held = None;
        } else {
            trace.insert(batch);
        }
        self.bytes += held.heap_size();
        if self.is_empty() {
            self.traces = Vec::new();
        }
    }
}

impl HeapSize for Arrangement {
    fn heap_size(&self) -> usize {
        self.bytes + self.traces.capacity() * size_of::<Option<Box<RangeTrace>>>()
    }
}

impl RangeTrace {
    fn new() -> Self {
        let mut spine = Spine::new(OperatorInfo::new(0, 0, Rc::new([])), None, None);
        // When asked to exert itself, it does enough to merge all that it has.
        spine.set_exert_logic(Arc::new(|layers| {
            Some(layers.iter().map(|(_, _, len)| len).sum::<usize>().max(1))
        }));
        RangeTrace { spine, writes: 0, batches: Vec::new(), groups: 0 }
    }

    fn insert(&mut self, batch: Batch) {
        let [lower, upper, since] = [self.writes, self.writes + 1, 0].map(Antichain::from_elem);
        self.writes += 1;
        self.spine.insert(Span::new(Description::new(lower, upper.clone(), since), Some(Rc::new(batch))));
        self.spine.set_physical_compaction(upper.borrow());
        self.list_batches();
        // The spine merges only as more is written, so it would keep stale records for as long as it idled.
        while self.batches.len() > 1 && 2 * self.records() > 3 * self.groups {
            self.spine.exert();
            self.list_batches();
        }
    }

    fn list_batches(&mut self) {
        self.batches.clear();
        self.spine.map_spans(|span| self.batches.extend(span.inner.clone()));
        if let Some(oldest) = self.batches.first() {
            oldest.is_oldest.set(true);
        }
    }

    fn records(&self) -> usize {
        self.batches.iter().map(|batch| batch.len()).sum()
    }
}

impl HeapSize for RangeTrace {
    fn heap_size(&self) -> usize {
        TRACE_BYTES + self.batches.iter().map(|batch| size_of::<Batch>() + batch.heap_size()).sum::<usize>()
    }
}
