//! Goes through a table in order of hash, a slice at a time. A slice costs its own entries, plus one partition's hashes.

use super::partition::Partition;
use super::{KeyMap, Partitioned};
use crate::state::debris::Debris;
use crate::state::hash::KeyHash;
use crate::state::memory::HeapSize;
use crate::state::scan::{Cursor, Place, Stop};
use crate::value::Key;

/// The hashes from one up to another, or to the last.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HashRange {
    pub start: KeyHash,
    pub end: Option<KeyHash>,
}

impl HashRange {
    pub fn contains(self, hash: KeyHash) -> bool {
        self.start <= hash && self.end.is_none_or(|end| hash < end)
    }

    /// The same, but ending no later than `end`. It keeps its first hash even so.
    pub fn cut_at(self, end: KeyHash) -> HashRange {
        if !self.contains(end) {
            return self;
        }
        let end = if end == self.start { end.successor() } else { Some(end) };
        HashRange { start: self.start, end }
    }

    /// The same, but ending no later than a scan does.
    pub fn within(self, cursor: &Cursor) -> HashRange {
        cursor.end.map_or(self, |end| self.cut_at(end))
    }
}

impl<E: 'static> Partitioned<E> {
    /// Takes all its entries, each of which is small.
    pub(crate) fn crumble(&mut self) -> Debris {
        self.crumble_each(|_| std::iter::once(1))
    }

    /// Takes all its entries, each of which `crumble` takes apart when its turn comes.
    pub(crate) fn crumble_each<I: Iterator<Item = usize> + 'static>(
        &mut self,
        crumble: fn(E) -> I,
    ) -> Debris {
        let partitions = std::mem::take(self).partitions;
        Box::new(partitions.into_iter().flat_map(|partition| partition.entries).flat_map(crumble))
    }
}

impl<E> Partitioned<E> {
    /// The hashes from `start` on that about `limit` entries have, or fewer if its partition ends first.
    pub(crate) fn slice_from(&self, start: KeyHash, limit: usize) -> HashRange {
        let Partition { depth, hashes, .. } = &self.partitions[self.partition_of(start)];
        let rest = HashRange { start, end: KeyHash::first_with(start.prefix(*depth) + 1, *depth) };
        if hashes.len() <= limit {
            return rest;
        }
        let mut ahead = Vec::from_iter(hashes.iter().copied().filter(|hash| *hash >= start));
        if ahead.len() <= limit {
            return rest;
        }
        let (_, first_left_out, _) = ahead.select_nth_unstable(limit);
        rest.cut_at(*first_left_out)
    }

    /// The entries of a slice, or of part of one, in no particular order.
    pub(crate) fn entries_in(&self, slice: HashRange) -> impl Iterator<Item = (KeyHash, &E)> {
        let Partition { hashes, entries, .. } = &self.partitions[self.partition_of(slice.start)];
        hashes.iter().copied().zip(entries).filter(move |(hash, _)| slice.contains(*hash))
    }

    /// Scans state that has one row in each entry, whose place is [`Place::of_hash`].
    pub(crate) fn scan_entries(&self, cursor: &mut Cursor, mut limit: usize, mut visit: impl FnMut(&E)) {
        while limit > 0
            && let Some(next) = &cursor.next
        {
            let slice = self.slice_from(next.hash, limit).within(cursor);
            for (_, entry) in self.entries_in(slice) {
                visit(entry);
                limit = limit.saturating_sub(1);
            }
            cursor.move_to(slice.end);
        }
    }

    /// Scans state that can have any number of rows in an entry, whose places are [`Place::within`] its key.
    ///
    /// `visit` goes through an entry's rows, given the position to start from and about the most to take.
    pub(crate) fn scan_groups(
        &self,
        cursor: &mut Cursor,
        mut limit: usize,
        key_of: impl Fn(&E) -> Key,
        mut visit: impl FnMut(&E, &Key, usize) -> Stop,
    ) {
        let first_position = Key::default();
        while limit > 0
            && let Some(next) = cursor.next.take()
        {
            let slice = self.slice_from(next.hash, limit).within(cursor);
            let mut entries = Vec::from_iter(self.entries_in(slice));
            entries.sort_unstable_by(|(our_hash, ours), (their_hash, theirs)| {
                our_hash.cmp(their_hash).then_with(|| key_of(ours).cmp(&key_of(theirs)))
            });
            for (hash, entry) in entries {
                // The last slice may have stopped within this key, or at a later one that has the same hash.
                let start = match (hash == next.hash).then(|| key_of(entry)) {
                    Some(key) if key < next.key => continue,
                    Some(key) if key == next.key => &next.position,
                    _ => &first_position,
                };
                let stop = match limit {
                    0 => Stop { visited: 0, next: Some(start.clone()) },
                    _ => visit(entry, start, limit),
                };
                limit = limit.saturating_sub(stop.visited.max(1));
                if let Some(position) = stop.next {
                    cursor.next = Some(Place { hash, key: key_of(entry), position });
                    return;
                }
            }
            cursor.move_to(slice.end);
        }
    }
}

impl<E: HeapSize> Partitioned<E> {
    /// Takes out those entries in a range that `must_go`, which may alter them but not their bytes.
    pub(crate) fn extract(
        &mut self,
        range: HashRange,
        mut must_go: impl FnMut(&mut E) -> bool,
    ) -> Vec<(KeyHash, E)> {
        let mut taken = Vec::new();
        let mut next = Some(range.start);
        while let Some(start) = next.filter(|start| range.contains(*start)) {
            next = self.slice_from(start, usize::MAX).end;
            let index = self.partition_of(start);
            let partition = &mut self.partitions[index];
            self.allocated -= partition.allocated();
            // From the back, so that no removal moves an entry that has yet to be looked at.
            for at in (0..partition.entries.len()).rev() {
                let hash = partition.hashes[at];
                if range.contains(hash) && must_go(&mut partition.entries[at]) {
                    taken.push((hash, partition.swap_remove(at)));
                }
            }
            let len = partition.entries.len();
            if partition.entries.capacity() > len + len / 2 {
                partition.set_capacity(len + len / 4);
            }
            self.allocated += partition.allocated();
        }
        self.len -= taken.len();
        self.entry_bytes -= taken.iter().map(|(_, entry)| entry.heap_size()).sum::<usize>();
        if self.is_empty() {
            *self = Partitioned::default();
        }
        taken
    }
}

impl<V> KeyMap<V> {
    /// As [`Partitioned::scan_groups`], where each entry has its key beside its rows.
    pub(crate) fn scan_keys(
        &self,
        cursor: &mut Cursor,
        limit: usize,
        mut visit: impl FnMut(&V, &Key, usize) -> Stop,
    ) {
        self.scan_groups(
            cursor,
            limit,
            |(key, _)| key.clone(),
            |(_, rows), start, limit| visit(rows, start, limit),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_with_one_hash_are_each_scanned_once_though_every_slice_stops_within_one() {
        let mut table = Partitioned::<(Key, u64)>::default();
        for name in [b"b", b"c", b"a"] {
            table.insert(KeyHash(7), (Key::new(name), 0));
        }
        let mut seen = Vec::new();
        let mut cursor = Cursor::default();
        while !cursor.is_done() {
            table.scan_groups(
                &mut cursor,
                1,
                |(key, _)| key.clone(),
                |(key, _), start, _| {
                    seen.push(format!("{key}:{start}"));
                    Stop { visited: 1, next: (*start == Key::default()).then(|| Key::new(&[1])) }
                },
            );
        }
        assert_eq!(seen, ["61:", "61:01", "62:", "62:01", "63:", "63:01"]);
    }
}
