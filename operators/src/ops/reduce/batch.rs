//! One immutable batch of an arrangement: packed groups, in order of their hashes.
//!
//! Nobody reads a Reduce's past, so a newer record of a key simply stands in place of an older one, and needs no
//! retraction beside it. A group that has gone has an empty record, until that meets the oldest batch.

use std::cell::Cell;
use std::cmp::Ordering;

use differential_dataflow::trace::implementations::spine_fueled::{Merger, SpineBatch};
use smallvec::SmallVec;
use timely::progress::frontier::AntichainRef;

use crate::ops::operator::{HeapSize, STRIDE};
use crate::state::hash::KeyHash;
use crate::state::partitioned::HashRange;
use crate::value::{Packed, prefetch};

/// About how many records share an entry of a batch's directory.
const BUCKET: usize = 4;

/// A group's key, and what is kept of that group.
#[derive(Clone, Copy)]
pub(super) struct Record<'a> {
    pub hash: KeyHash,
    pub key: &'a [u8],
    /// Empty if the group has gone.
    pub values: Packed<'a>,
}

impl Record<'_> {
    pub fn is_gone(&self) -> bool {
        self.values.as_bytes().is_empty()
    }

    /// The order of a batch.
    pub fn compare(&self, other: &Record<'_>) -> Ordering {
        self.hash.cmp(&other.hash).then_with(|| self.key.cmp(other.key))
    }
}

/// Where a record is among a batch's bytes. Its key comes first, and starts where the record before it ends.
struct Extent {
    hash: KeyHash,
    key_len: u32,
    end: usize,
}

/// The records of a run of hashes.
#[derive(Clone, Copy)]
struct Bucket {
    first: u32,
    /// The [`marks`] of all their hashes, by which most searches for a new key end here.
    marks: u32,
}

/// Two bits, which the low ones of a hash pick.
#[inline]
fn marks(hash: KeyHash) -> u32 {
    1 << (hash.0 % 32) | 1 << (hash.0 / 32 % 32)
}

/// Finds a record in O(1), since hashes are spread evenly and so say about where each is.
#[derive(Default)]
pub(super) struct Batch {
    extents: Vec<Extent>,
    bytes: Vec<u8>,
    /// One for each run of `2^shift` hashes, counting from its least, and then one that starts past the last record.
    directory: Vec<Bucket>,
    shift: u32,
    /// Whether no batch of its trace is older.
    pub is_oldest: Cell<bool>,
}

impl Batch {
    /// Adds a record, which must come after all those so far.
    #[inline]
    pub fn push(&mut self, Record { hash, key, values }: Record<'_>) {
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(values.as_bytes());
        let key_len = u32::try_from(key.len()).expect("the limit on rows keeps a key under 4 GiB");
        self.extents.push(Extent { hash, key_len, end: self.bytes.len() });
    }

    /// Makes it ready to be searched, unless it has no records.
    pub fn finish(mut self) -> Option<Batch> {
        let span = self.extents.last()?.hash.0 - self.extents[0].hash.0;
        let buckets = self.extents.len().div_ceil(BUCKET);
        self.shift = (span as usize / buckets).next_power_of_two().ilog2();
        let mut directory = Vec::with_capacity((span as usize >> self.shift) + 2);
        let starting_at = |at: usize| Bucket {
            first: at.try_into().expect("a trace has a small share of the groups"),
            marks: 0,
        };
        for (at, extent) in self.extents.iter().enumerate() {
            let bucket = self.bucket_of(extent.hash);
            directory.resize(bucket + 1, starting_at(at));
            directory[bucket].marks |= marks(extent.hash);
        }
        directory.push(starting_at(self.extents.len()));
        self.directory = directory;
        self.extents.shrink_to_fit();
        self.bytes.shrink_to_fit();
        Some(self)
    }

    #[inline]
    fn bucket_of(&self, hash: KeyHash) -> usize {
        hash.0.saturating_sub(self.extents[0].hash.0) as usize >> self.shift
    }

    #[inline]
    fn record(&self, at: usize) -> Record<'_> {
        let Extent { hash, key_len, end } = self.extents[at];
        let start = if at == 0 { 0 } else { self.extents[at - 1].end };
        let (key, values) = self.bytes[start..end].split_at(key_len as usize);
        Record { hash, key, values: Packed::new(values) }
    }

    /// The position of the first record whose hash is at least this.
    #[inline]
    fn seek(&self, hash: KeyHash) -> usize {
        match self.directory.get(self.bucket_of(hash)..) {
            Some([bucket, next, ..]) => {
                let (start, end) = (bucket.first as usize, next.first as usize);
                start + self.extents[start..end].partition_point(|held| held.hash < hash)
            }
            _ => self.extents.len(),
        }
    }

    /// The records that have a hash.
    #[inline]
    pub fn with_hash(&self, hash: KeyHash) -> impl Iterator<Item = Record<'_>> {
        let start = if self.bucket_with(hash).is_some() { self.seek(hash) } else { self.extents.len() };
        (start..self.extents.len())
            .take_while(move |at| self.extents[*at].hash == hash)
            .map(|at| self.record(at))
    }

    /// The bucket of a hash, unless that surely has no record with it.
    #[inline]
    fn bucket_with(&self, hash: KeyHash) -> Option<&Bucket> {
        self.directory.get(self.bucket_of(hash)).filter(|bucket| bucket.marks & marks(hash) == marks(hash))
    }

    /// Brings into the processor's cache all that it takes to find a hash in each of some batches.
    ///
    /// A search waits for memory three times, so each step is taken for them all in a loop of its own.
    pub fn warm<'a>(searches: impl Iterator<Item = (&'a Batch, KeyHash)>) {
        let mut pending = SmallVec::<[_; 4 * STRIDE]>::new();
        for (batch, hash) in searches {
            if let Some(bucket) = batch.directory.get(batch.bucket_of(hash)) {
                prefetch(bucket);
                pending.push((batch, hash));
            }
        }
        let mut likely = SmallVec::<[_; 4 * STRIDE]>::new();
        for (batch, hash) in pending {
            if let Some(bucket) = batch.bucket_with(hash) {
                prefetch(&batch.extents[bucket.first as usize]);
                likely.push((batch, hash));
            }
        }
        for record in likely.iter().filter_map(|(batch, hash)| batch.with_hash(*hash).next()) {
            prefetch(record.key);
            prefetch(record.values.as_bytes());
        }
    }

    /// The records whose hashes are in a range.
    #[inline]
    pub fn within(&self, range: HashRange) -> impl Iterator<Item = Record<'_>> {
        let onwards = self.seek(range.start)..self.extents.len();
        onwards.take_while(move |at| range.contains(self.extents[*at].hash)).map(|at| self.record(at))
    }

    /// The hash of the record that is so many past the first with at least this one.
    pub fn hash_after(&self, start: KeyHash, records: usize) -> Option<KeyHash> {
        self.extents.get(self.seek(start).saturating_add(records)).map(|extent| extent.hash)
    }

    /// The records of two batches. Where both have a key, the newer one's stands.
    fn merged(older: &Batch, newer: &Batch) -> Option<Batch> {
        let mut merged = Batch::default();
        merged.extents.reserve_exact(older.len() + newer.len());
        merged.bytes.reserve_exact(older.bytes.len() + newer.bytes.len());
        merged.is_oldest.set(older.is_oldest.get());

        let [mut olds, mut news] =
            [older, newer].map(|batch| (0..batch.len()).map(move |at| batch.record(at)).peekable());
        loop {
            let order = match (olds.peek(), news.peek()) {
                (Some(old), Some(new)) => old.compare(new),
                (Some(_), None) => Ordering::Less,
                (None, _) => Ordering::Greater,
            };
            if order == Ordering::Equal {
                olds.next();
            }
            let next = if order == Ordering::Less { olds.next() } else { news.next() };
            let Some(record) = next else { return merged.finish() };
            if !(record.is_gone() && older.is_oldest.get()) {
                merged.push(record);
            }
        }
    }
}

impl HeapSize for Batch {
    fn heap_size(&self) -> usize {
        self.extents.capacity() * size_of::<Extent>()
            + self.directory.capacity() * size_of::<Bucket>()
            + self.bytes.capacity()
    }
}

impl SpineBatch for Batch {
    type Time = u64;
    type Merger = WholeMerge;

    fn len(&self) -> usize {
        self.extents.len()
    }
}

/// Merges two batches in one go. A trace has only a small share of the groups, so that takes little time.
pub(super) struct WholeMerge(Option<Batch>);

impl Merger<Batch> for WholeMerge {
    fn new(_older: &Batch, _newer: &Batch, _since: AntichainRef<'_, u64>) -> Self {
        WholeMerge(None)
    }

    /// It uses up no fuel, which tells the trace that it is done.
    fn work(&mut self, older: &Batch, newer: &Batch, _fuel: &mut isize) {
        self.0 = Batch::merged(older, newer);
    }

    fn done(self) -> Option<Batch> {
        self.0
    }
}
