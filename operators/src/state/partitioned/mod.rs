//! The hash table that all keyed state is kept in.
//!
//! It is split into partitions, each of which has the hashes that start with certain bits. A full partition splits by
//! the next bit and leaves the others alone, so no change waits for more than one to be moved:
//!
//! ```text
//! directory    00   01   10   11          00   01   10   11
//! partitions   [---a---] [b]  [c]    =>   [a]  [d]  [b]  [c]      after `a` has split
//! ```

mod lookahead;
mod partition;
mod slices;

use std::ops::Index;

use smallvec::{SmallVec, smallvec};

pub(crate) use self::lookahead::Lookahead;
use self::partition::{FULL, Partition};
pub(crate) use self::slices::HashRange;
use crate::state::hash::KeyHash;
use crate::state::memory::{HeapSize, STRIDE};
use crate::value::{Key, prefetch};

/// Holds entries by their hashes. It finds, adds and removes one in O(1), and knows its bytes.
///
/// It is the caller who hashes an entry and compares it, so a row can be its own key.
pub struct Partitioned<E> {
    partitions: SmallVec<[Partition<E>; 1]>,
    /// The partition of each prefix of `depth` bits. It is empty while there is only one.
    directory: Vec<u32>,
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
    partition: u32,
    at: u16,
}

impl Spot {
    /// A partition's number fits the directory, and no partition has as many entries as a `u16` counts.
    #[inline]
    fn new(partition: usize, at: usize) -> Spot {
        Spot { partition: partition as u32, at: at as u16 }
    }

    #[inline]
    fn partition(self) -> usize {
        self.partition as usize
    }

    #[inline]
    fn at(self) -> usize {
        self.at.into()
    }
}

/// Where an entry probably is, if anywhere. It stays safe to use whatever changes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Guess(Option<Spot>);

impl From<Spot> for Guess {
    #[inline]
    fn from(spot: Spot) -> Guess {
        Guess(Some(spot))
    }
}

/// One for each key of a stride of changes.
pub(crate) type Guesses = SmallVec<[Guess; 2 * STRIDE]>;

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
        self.directory.get(hash.prefix(self.depth)).map_or(0, |partition| *partition as usize)
    }

    /// Where the entry with this hash is that `is_wanted`.
    #[inline]
    pub fn find(&self, hash: KeyHash, mut is_wanted: impl FnMut(&E) -> bool) -> Option<Spot> {
        let partition = self.partition_of(hash);
        let held = &self.partitions[partition];
        let at = held.candidates(hash).find(|at| is_wanted(&held.entries[*at]))?;
        Some(Spot::new(partition, at))
    }

    /// As [`Partitioned::find`], for an entry that `is_wanted` by something other than its key.
    #[inline]
    pub fn find_hash(&self, hash: KeyHash, mut is_wanted: impl FnMut(&E) -> bool) -> Option<Spot> {
        let partition = self.partition_of(hash);
        let held = &self.partitions[partition];
        let at =
            held.candidates(hash).find(|at| held.hashes[*at] == hash && is_wanted(&held.entries[*at]))?;
        Some(Spot::new(partition, at))
    }

    /// The entry with this hash that `is_wanted`.
    #[inline]
    pub fn get(&self, hash: KeyHash, is_wanted: impl FnMut(&E) -> bool) -> Option<&E> {
        self.find(hash, is_wanted).map(|spot| &self[spot])
    }

    /// Every entry that has just this hash.
    pub fn with_hash(&self, hash: KeyHash) -> impl Iterator<Item = &E> {
        let held = &self.partitions[self.partition_of(hash)];
        held.candidates(hash).filter(move |at| held.hashes[*at] == hash).map(|at| &held.entries[at])
    }

    /// Every entry, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = &E> {
        self.partitions.iter().flat_map(|partition| &partition.entries)
    }

    /// Likewise, each with its hash.
    pub(crate) fn iter_with_hashes(&self) -> impl Iterator<Item = (KeyHash, &E)> {
        self.partitions.iter().flat_map(|partition| partition.hashes.iter().copied().zip(&partition.entries))
    }

    /// Where the entries with some hashes probably are. It starts to fetch those.
    ///
    /// The slots are fetched in a loop of their own, and no key is compared, so that all the waits for memory overlap.
    #[inline]
    pub(crate) fn guess(&self, hashes: impl Iterator<Item = KeyHash> + Clone) -> Guesses {
        for hash in hashes.clone() {
            self.prefetch_slot(hash);
        }
        let mut guesses = Guesses::new();
        for hash in hashes {
            guesses.push(self.guess_one(hash));
        }
        guesses
    }

    #[inline(always)]
    fn guess_one(&self, hash: KeyHash) -> Guess {
        let spot = self.find(hash, |_| true);
        if let Some(spot) = spot {
            prefetch(&self[spot]);
        }
        Guess(spot)
    }

    /// Starts to fetch what a search for a hash reads first.
    #[inline]
    fn prefetch_slot(&self, hash: KeyHash) {
        self.partitions[self.partition_of(hash)].prefetch_slot(hash);
    }

    /// Whatever entry is where one was guessed to be, for the caller to bring into the processor's cache.
    #[inline]
    pub(crate) fn peek(&self, guess: Guess) -> Option<&E> {
        let spot = guess.0?;
        self.partitions.get(spot.partition())?.entries.get(spot.at())
    }

    /// Where a guess points, if the entry there `is_wanted`. That spares a search.
    #[inline]
    pub(crate) fn confirm(&self, guess: Guess, is_wanted: impl FnOnce(&E) -> bool) -> Option<Spot> {
        guess.0.filter(|_| self.peek(guess).is_some_and(is_wanted))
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
        let depth = entries.div_ceil(FULL).next_power_of_two().ilog2();
        let count = 1 << depth;
        // Most partitions get within a sixteenth of their share.
        let capacity = (entries / count * 17 / 16).min(FULL);
        self.partitions = (0..count).map(|_| Partition::with_capacity(depth, capacity)).collect();
        self.directory = (0..count).map(|partition| partition as u32).collect();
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
        assert!(depth <= u32::BITS, "thousands of keys have one hash, though part of it is secret");
        if depth > self.depth {
            let coarse = if self.directory.is_empty() { &[0][..] } else { &self.directory };
            self.directory = coarse.iter().flat_map(|partition| [*partition; 2]).collect();
            self.depth = depth;
        }
        let upper = self.partitions.len();
        let upper_prefix = hash.prefix(depth) | 1;
        let span = 1 << (self.depth - depth);
        self.directory[upper_prefix * span..][..span].fill(upper as u32);

        let old = std::mem::replace(&mut self.partitions[lower], Partition::with_capacity(depth, 0));
        self.allocated -= old.allocated();
        let half = |hash: &KeyHash| hash.prefix(depth) & 1;
        let in_upper: usize = old.hashes.iter().map(half).sum();
        let mut halves = [old.hashes.len() - in_upper, in_upper]
            .map(|len| Partition::with_capacity(depth, (len + len / 8).min(FULL)));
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
        let mut index = self.partition_of(hash);
        while self.partitions[index].entries.len() == FULL {
            self.split(hash);
            index = self.partition_of(hash);
        }
        let partition = &mut self.partitions[index];
        let spot = Spot::new(index, partition.entries.len());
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
        let partition = &mut self.partitions[spot.partition()];
        self.allocated -= partition.allocated();
        let entry = partition.swap_remove(spot.at());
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
        let entry = &mut self.partitions[spot.partition()].entries[spot.at()];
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

    /// As [`KeyMap::find_key`], but it tries a guess first.
    #[inline]
    pub(crate) fn find_guessed(&self, (hash, guess): (KeyHash, Guess), key: &Key) -> Option<Spot> {
        self.confirm(guess, |(held, _)| held == key).or_else(|| self.find_key(hash, key))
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
        &self.partitions[spot.partition()].entries[spot.at()]
    }
}

impl<E> HeapSize for Partitioned<E> {
    #[inline]
    fn heap_size(&self) -> usize {
        let listed = if self.partitions.spilled() { self.partitions.capacity() } else { 0 };
        self.allocated
            + self.entry_bytes
            + listed * size_of::<Partition<E>>()
            + self.directory.capacity() * size_of::<u32>()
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
                None => assert!(set.insert(number) && { table.insert(hash(number), number) }.at() < FULL),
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
