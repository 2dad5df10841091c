//! One partition of a table: its entries close together in a vector, and a small open table of their positions.
//!
//! That table is probed linearly, and a slot has a position together with part of its hash. So a search waits for memory
//! twice, for the slot and for the entry, where a general-purpose table of positions would wait three times.

use crate::state::hash::KeyHash;
use crate::state::memory::is_sparse;
use crate::value::prefetch;

/// How many of a slot's bits have a position, counting from 1. The rest are its entry's *tag*. An empty slot is 0.
const POSITION_BITS: u32 = 13;
const TAG_BITS: u32 = u32::BITS - POSITION_BITS;

/// The most entries that a partition can have.
pub(super) const FULL: usize = (1 << POSITION_BITS) - 1;

pub(super) struct Partition<E> {
    /// How many bits its hashes have in common.
    pub depth: u32,
    pub entries: Vec<E>,
    pub hashes: Vec<KeyHash>,
    /// At least half as many again as there is room for entries, so that some are always empty.
    slots: Box<[u32]>,
}

#[inline]
fn tag_of(hash: KeyHash) -> u32 {
    hash.spread() as u32 >> POSITION_BITS
}

#[inline]
fn slot_for(hash: KeyHash, at: usize) -> u32 {
    tag_of(hash) << POSITION_BITS | (at as u32 + 1)
}

impl<E> Partition<E> {
    pub fn with_capacity(depth: u32, capacity: usize) -> Self {
        let mut partition =
            Partition { depth, entries: Vec::new(), hashes: Vec::new(), slots: Box::default() };
        if capacity > 0 {
            partition.set_capacity(capacity);
        }
        partition
    }

    /// The bytes of its own allocations, without those of the entries.
    #[inline]
    pub fn allocated(&self) -> usize {
        size_of::<E>() * self.entries.capacity()
            + size_of::<KeyHash>() * self.hashes.capacity()
            + size_of::<u32>() * self.slots.len()
    }

    /// The slot at which the search for a tag starts.
    #[inline]
    fn home(&self, tag: u32) -> usize {
        ((u64::from(tag) * self.slots.len() as u64) >> TAG_BITS) as usize
    }

    #[inline]
    fn after(&self, slot: usize) -> usize {
        if slot + 1 == self.slots.len() { 0 } else { slot + 1 }
    }

    /// Starts to fetch the slot at which the search for a hash starts.
    #[inline]
    pub fn prefetch_slot(&self, hash: KeyHash) {
        if let Some(slot) = self.slots.get(self.home(tag_of(hash))) {
            prefetch(slot);
        }
    }

    /// The positions of the entries that have this hash, and of a few that do not.
    #[inline]
    pub fn candidates(&self, hash: KeyHash) -> impl Iterator<Item = usize> {
        let tag = tag_of(hash);
        let mut next = self.home(tag);
        std::iter::from_fn(move || {
            loop {
                let held = *self.slots.get(next).filter(|held| **held != 0)?;
                next = self.after(next);
                if held >> POSITION_BITS == tag {
                    return Some((held as usize & FULL) - 1);
                }
            }
        })
    }

    /// The first slot, on the way of the search for a hash, that has this in it. There must be one.
    #[inline]
    fn seek(&self, hash: KeyHash, wanted: u32) -> usize {
        let mut slot = self.home(tag_of(hash));
        while self.slots[slot] != wanted {
            slot = self.after(slot);
        }
        slot
    }

    /// Adds an entry. It must not be full.
    #[inline]
    pub fn push(&mut self, hash: KeyHash, entry: E) {
        let at = self.entries.len();
        if at == self.entries.capacity() {
            // Doubling would often leave half of it unused.
            self.set_capacity((at + (at / 4).max(2)).min(FULL));
        }
        self.entries.push(entry);
        self.hashes.push(hash);
        self.slots[self.seek(hash, 0)] = slot_for(hash, at);
    }

    /// Takes out an entry, and moves the last one into its position.
    #[inline]
    pub fn swap_remove(&mut self, at: usize) -> E {
        let hash = self.hashes[at];
        self.vacate(self.seek(hash, slot_for(hash, at)));
        let last = self.entries.len() - 1;
        if at != last {
            let moved = self.hashes[last];
            self.slots[self.seek(moved, slot_for(moved, last))] = slot_for(moved, at);
        }
        self.hashes.swap_remove(at);
        self.entries.swap_remove(at)
    }

    /// Empties a slot. A search stops at an empty one, so each later slot whose search has passed the gap moves into it.
    #[inline]
    fn vacate(&mut self, mut gap: usize) {
        let mut slot = self.after(gap);
        while self.slots[slot] != 0 {
            let home = self.home(self.slots[slot] >> POSITION_BITS);
            // The distances wrap round the end of the table.
            if slot.wrapping_sub(gap) <= slot.wrapping_sub(home) {
                self.slots[gap] = self.slots[slot];
                gap = slot;
            }
            slot = self.after(slot);
        }
        self.slots[gap] = 0;
    }

    /// Gives back its spare room, if it has much.
    #[inline]
    pub fn compact(&mut self) {
        if is_sparse(self.entries.len(), self.entries.capacity()) {
            self.set_capacity(self.entries.len());
        }
    }

    /// Gives it room for so many entries, which must be no fewer than it has.
    #[cold]
    pub fn set_capacity(&mut self, capacity: usize) {
        let spare = capacity - self.entries.len();
        self.entries.shrink_to(capacity);
        self.entries.reserve_exact(spare);
        self.hashes.shrink_to(capacity);
        self.hashes.reserve_exact(spare);
        // The slots go in steps of double, so that they are seldom filled again.
        let slots = (self.entries.capacity().next_power_of_two() * 3).div_ceil(2);
        if slots == self.slots.len() {
            return;
        }
        self.slots = vec![0; slots].into();
        for (at, hash) in self.hashes.iter().enumerate() {
            self.slots[self.seek(*hash, 0)] = slot_for(*hash, at);
        }
    }
}
