//! The hash table that all keyed state is kept in.
//!
//! It is split into partitions, each of which has the hashes that start with certain bits. A full partition splits by
//! the next bit and leaves the others alone, so no change waits for more than one to be moved:
//!
//! ```text
//! directory    00   01   10   11          00   01   10   11
//! partitions   [---a---] [b]  [c]    =>   [a]  [d]  [b]  [c]      after `a` has split
//! ```
//!
//! A partition's entries lie close together in a vector, and only the small table of their positions has gaps.

mod slices;

use std::ops::Index;

use hashbrown::HashTable;
use smallvec::{SmallVec, smallvec};

pub(crate) use self::slices::HashRange;
use crate::state::hash::{KeyHash, STABLE_BITS};
use crate::state::memory::{HeapSize, STRIDE, is_sparse, reserve_one};
use crate::value::Key;

/// A partition splits when it has this many entries, which just fill a table of 8,192 slots.
const FULL: usize = 7_168;

/// Holds entries by their hashes. It finds, adds and removes one in O(1), and knows its bytes.
///
/// It is the caller who hashes an entry and compares it, so a row can be its own key.
pub struct Partitioned<E> {
    partitions: SmallVec<[Partition<E>; 1]>,
    /// The partition of each prefix of `depth` bits. It is empty while there is only one.
    directory: Vec<u16>,
    depth: u32,
    len: usize,
    /// The bytes of the partitions, and those that the entries hold outside themselves.
    allocated: usize,
    entry_bytes: usize,
}

/// Values by their keys.
pub type KeyMap<V> = Partitioned<(Key, V)>;

/// Where an entry is, until the next time that any is added or removed.
#[derive(Clone, Copy, Debug)]
pub struct Spot {
    partition: usize,
    at: usize,
}

struct Partition<E> {
    /// How many bits its hashes have in common.
    depth: u32,
    entries: Vec<E>,
    hashes: Vec<KeyHash>,
    /// The position of each entry in those two.
    positions: HashTable<u32>,
}

impl<E> Partition<E> {
    fn with_capacity(depth: u32, capacity: usize) -> Self {
        Partition {
            depth,
            entries: Vec::with_capacity(capacity),
            hashes: Vec::with_capacity(capacity),
            positions: HashTable::with_capacity(capacity),
        }
    }

    /// The bytes of its own allocations, without those of the entries.
    #[inline]
    fn allocated(&self) -> usize {
        size_of::<E>() * self.entries.capacity()
            + size_of::<KeyHash>() * self.hashes.capacity()
            + self.positions.allocation_size()
    }

    #[inline]
    fn push(&mut self, hash: KeyHash, entry: E) {
        let at = u32::try_from(self.entries.len()).expect("a partition has fewer than 2^32 entries");
        reserve_one(&mut self.entries);
        reserve_one(&mut self.hashes);
        self.entries.push(entry);
        self.hashes.push(hash);
        self.positions.insert_unique(hash.spread(), at, |at| self.hashes[*at as usize].spread());
    }

    /// Takes out an entry, and moves the last one into its position.
    #[inline]
    fn swap_remove(&mut self, at: usize) -> E {
        let last = self.entries.len() - 1;
        let position = self.positions.find_entry(self.hashes[at].spread(), |held| *held as usize == at);
        position.expect("each entry has a position").remove();
        if at != last {
            let moved = self.positions.find_mut(self.hashes[last].spread(), |held| *held as usize == last);
            *moved.expect("each entry has a position") = at as u32;
        }
        self.hashes.swap_remove(at);
        self.entries.swap_remove(at)
    }

    /// Gives back its spare room, if it has much.
    #[inline]
    fn compact(&mut self) {
        if is_sparse(self.entries.len(), self.entries.capacity()) {
            self.shrink_to(self.entries.len());
        }
    }

    #[cold]
    fn shrink_to(&mut self, capacity: usize) {
        self.entries.shrink_to(capacity);
        self.hashes.shrink_to(capacity);
        self.positions.shrink_to(capacity, |at| self.hashes[*at as usize].spread());
    }
}

impl<E> Default for Partitioned<E> {
    fn default() -> Self {
        let partitions = smallvec![Partition::with_capacity(0, 0)];
        Partitioned { partitions, directory: Vec::new(), depth: 0, len: 0, allocated: 0, entry_bytes: 0 }
    }
}

impl<E> Partitioned<E> {
    /// How many entries it has.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// About the bytes that it would hold with only its usual spare room, which fall with each entry that goes.
    pub(crate) fn used_bytes(&self) -> usize {
        let slot = size_of::<E>() + size_of::<KeyHash>() + 2 * size_of::<u32>();
        self.len * slot * 5 / 4 + self.entry_bytes
    }

    #[inline]
    fn partition_of(&self, hash: KeyHash) -> usize {
        self.directory.get(hash.prefix(self.depth)).map_or(0, |partition| usize::from(*partition))
    }

    /// Where the entry with this hash is that `is_wanted`.
    #[inline]
    pub fn find(&self, hash: KeyHash, mut is_wanted: impl FnMut(&E) -> bool) -> Option<Spot> {
        let partition = self.partition_of(hash);
        let Partition { entries, positions, .. } = &self.partitions[partition];
        let at = positions.find(hash.spread(), |at| is_wanted(&entries[*at as usize]))?;
        Some(Spot { partition, at: *at as usize })
    }

    /// As [`Partitioned::find`], for an entry that `is_wanted` by something other than its key.
    #[inline]
    pub fn find_hash(&self, hash: KeyHash, mut is_wanted: impl FnMut(&E) -> bool) -> Option<Spot> {
        let partition = self.partition_of(hash);
        let Partition { entries, hashes, positions, .. } = &self.partitions[partition];
        let at = positions
            .find(hash.spread(), |at| hashes[*at as usize] == hash && is_wanted(&entries[*at as usize]))?;
        Some(Spot { partition, at: *at as usize })
    }

    /// The entry with this hash that `is_wanted`.
    #[inline]
    pub fn get(&self, hash: KeyHash, is_wanted: impl FnMut(&E) -> bool) -> Option<&E> {
        self.find(hash, is_wanted).map(|spot| &self[spot])
    }

    /// Every entry that has just this hash.
    pub fn with_hash(&self, hash: KeyHash) -> impl Iterator<Item = &E> {
        let Partition { entries, hashes, positions, .. } = &self.partitions[self.partition_of(hash)];
        let candidates = positions.iter_hash(hash.spread()).map(|at| *at as usize);
        candidates.filter(move |at| hashes[*at] == hash).map(|at| &entries[at])
    }

    /// Every entry, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = &E> {
        self.partitions.iter().flat_map(|partition| &partition.entries)
    }

    /// The entries that probably have these hashes, for the caller to bring into the processor's cache.
    ///
    /// Comparing a key would wait for its entry, so none is compared, and the waits for all the positions overlap.
    #[inline]
    pub(crate) fn likely(&self, hashes: impl IntoIterator<Item = KeyHash>) -> SmallVec<[&E; 2 * STRIDE]> {
        hashes.into_iter().filter_map(|hash| self.get(hash, |_| true)).collect()
    }

    /// Takes out every entry.
    pub fn drain(&mut self) -> impl Iterator<Item = E> + use<E> {
        std::mem::take(self).partitions.into_iter().flat_map(|partition| partition.entries)
    }

    /// If it is empty, makes it ready for so many entries, which then need no partition to split.
    pub fn prepare_for(&mut self, entries: usize) {
        if !self.is_empty() || entries <= FULL {
            return;
        }
        let depth = entries.div_ceil(FULL).next_power_of_two().ilog2().min(STABLE_BITS);
        let count = 1 << depth;
        // Most partitions get within a sixteenth of their share.
        let capacity = (entries / count * 17 / 16).min(FULL);
        self.partitions = (0..count).map(|_| Partition::with_capacity(depth, capacity)).collect();
        self.directory = (0..count).map(|partition| partition as u16).collect();
        self.depth = depth;
        self.allocated = self.partitions.iter().map(Partition::allocated).sum();
    }

    /// Gives back the room that [`Partitioned::prepare_for`] made, if far fewer entries came.
    pub fn compact(&mut self) {
        if self.is_empty() {
            *self = Partitioned::default();
        }
        for partition in &mut self.partitions {
            self.allocated -= partition.allocated();
            partition.compact();
            self.allocated += partition.allocated();
        }
    }

    /// Divides the partition of a hash in two.
    #[cold]
    fn split(&mut self, hash: KeyHash) {
        let lower = self.partition_of(hash);
        let depth = self.partitions[lower].depth + 1;
        if depth > self.depth {
            let coarse = if self.directory.is_empty() { &[0][..] } else { &self.directory };
            self.directory = coarse.iter().flat_map(|partition| [*partition; 2]).collect();
            self.depth = depth;
        }
        let upper = self.partitions.len();
        let upper_prefix = hash.prefix(depth) | 1;
        let span = 1 << (self.depth - depth);
        self.directory[upper_prefix * span..][..span].fill(upper as u16);

        let old = std::mem::replace(&mut self.partitions[lower], Partition::with_capacity(depth, 0));
        self.allocated -= old.allocated();
        let half = |hash: &KeyHash| hash.prefix(depth) & 1;
        let in_upper: usize = old.hashes.iter().map(half).sum();
        let mut halves =
            [old.hashes.len() - in_upper, in_upper].map(|len| Partition::with_capacity(depth, len));
        for (hash, entry) in old.hashes.into_iter().zip(old.entries) {
            halves[half(&hash)].push(hash, entry);
        }
        let [lower_half, upper_half] = halves;
        self.allocated += lower_half.allocated() + upper_half.allocated();
        self.partitions[lower] = lower_half;
        self.partitions.push(upper_half);
    }
}

impl<E: HeapSize> Partitioned<E> {
    /// Adds an entry, whose key must not be there already.
    #[inline]
    pub fn insert(&mut self, hash: KeyHash, entry: E) -> Spot {
        let held = &self.partitions[self.partition_of(hash)];
        if held.entries.len() >= FULL && held.depth < STABLE_BITS {
            self.split(hash);
        }
        let index = self.partition_of(hash);
        let partition = &mut self.partitions[index];
        let spot = Spot { partition: index, at: partition.entries.len() };
        self.len += 1;
        self.entry_bytes += entry.heap_size();
        self.allocated -= partition.allocated();
        partition.push(hash, entry);
        self.allocated += partition.allocated();
        spot
    }

    /// Takes out an entry.
    #[inline]
    pub fn remove(&mut self, spot: Spot) -> E {
        let partition = &mut self.partitions[spot.partition];
        self.allocated -= partition.allocated();
        let entry = partition.swap_remove(spot.at);
        partition.compact();
        self.allocated += partition.allocated();
        self.entry_bytes -= entry.heap_size();
        self.len -= 1;
        if self.is_empty() {
            *self = Partitioned::default();
        }
        entry
    }

    /// Has `change` alter an entry, but not its key.
    #[inline]
    pub fn update<R>(&mut self, spot: Spot, change: impl FnOnce(&mut E) -> R) -> R {
        let entry = &mut self.partitions[spot.partition].entries[spot.at];
        self.entry_bytes -= entry.heap_size();
        let outcome = change(entry);
        self.entry_bytes += entry.heap_size();
        outcome
    }

    /// Likewise for every entry.
    pub fn update_each(&mut self, mut change: impl FnMut(&mut E)) {
        for entry in self.partitions.iter_mut().flat_map(|partition| &mut partition.entries) {
            self.entry_bytes -= entry.heap_size();
            change(entry);
            self.entry_bytes += entry.heap_size();
        }
    }
}

impl<V: HeapSize> KeyMap<V> {
    /// Where a key is, given its hash.
    #[inline]
    pub fn find_key(&self, hash: KeyHash, key: &Key) -> Option<Spot> {
        self.find(hash, |(held, _)| held == key)
    }

    /// Where a key is, once it has been added with a `new` value if it was not there.
    #[inline]
    pub fn find_or_insert(&mut self, hash: KeyHash, key: &Key, new: impl FnOnce() -> V) -> Spot {
        match self.find_key(hash, key) {
            Some(spot) => spot,
            None => self.insert(hash, (key.clone(), new())),
        }
    }

    /// The value of a key.
    #[inline]
    pub fn value(&self, key: &Key) -> Option<&V> {
        self.find_key(KeyHash::of(key), key).map(|spot| &self[spot].1)
    }

    /// Takes out a key, and returns its value.
    pub fn remove_key(&mut self, key: &Key) -> Option<V> {
        let spot = self.find_key(KeyHash::of(key), key)?;
        Some(self.remove(spot).1)
    }

    /// Gives a key a value, in place of any that it had.
    pub fn set(&mut self, key: Key, value: V) {
        let hash = KeyHash::of(&key);
        match self.find_key(hash, &key) {
            Some(spot) => self.update(spot, |(_, held)| *held = value),
            None => _ = self.insert(hash, (key, value)),
        }
    }
}

impl<E> Index<Spot> for Partitioned<E> {
    type Output = E;

    #[inline]
    fn index(&self, spot: Spot) -> &E {
        &self.partitions[spot.partition].entries[spot.at]
    }
}

impl<E> HeapSize for Partitioned<E> {
    #[inline]
    fn heap_size(&self) -> usize {
        let listed = if self.partitions.spilled() { self.partitions.capacity() } else { 0 };
        self.allocated
            + self.entry_bytes
            + listed * size_of::<Partition<E>>()
            + self.directory.capacity() * size_of::<u16>()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn hash(number: u64) -> KeyHash {
        KeyHash::of_bytes(&number.to_le_bytes())
    }

    #[test]
    fn it_equals_a_set_as_it_grows_and_drains_and_then_holds_nothing() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut table = Partitioned::<u64>::default();
        let mut set = HashSet::new();
        for number in (0..100_000).map(|_| rng.u64(..80_000)) {
            match table.find(hash(number), |held| *held == number) {
                Some(spot) => assert!(table.remove(spot) == number && set.remove(&number)),
                None => assert!(set.insert(number) && { table.insert(hash(number), number) }.at < FULL),
            }
        }
        assert!(table.partitions.len() > 4 && table.iter().copied().collect::<HashSet<_>>() == set);
        for number in set {
            table.remove(table.find(hash(number), |held| *held == number).unwrap());
        }
        assert_eq!((table.len(), table.heap_size()), (0, 0));
    }

    #[test]
    fn no_insert_allocates_more_than_one_partition_takes() {
        let mut table = Partitioned::<u64>::default();
        let mut most = 0;
        for number in 0..200_000 {
            let allocated = allocation_counter::measure(|| _ = table.insert(hash(number), number));
            most = most.max(allocated.bytes_total as usize);
        }
        assert!(most < 30 * FULL && table.heap_size() > 400 * FULL, "{most} of {}", table.heap_size());
    }

    #[test]
    fn keys_that_were_chosen_to_share_a_partition_are_still_found_at_once() {
        let mut table = Partitioned::<u64>::default();
        let crowded = |number| KeyHash(hash(number).0 & 0xffff);
        (0..20_000).for_each(|number| _ = table.insert(crowded(number), number));
        let mut comparisons = 0;
        for number in 0..20_000 {
            let is_wanted = |held: &u64| {
                comparisons += 1;
                *held == number
            };
            assert!(table.find(crowded(number), is_wanted).is_some());
        }
        assert!(comparisons < 30_000, "{comparisons}");
    }
}
