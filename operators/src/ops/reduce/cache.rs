//! The write-back cache of unpacked groups that stands in front of a Reduce's arrangement.
//!
//! A miss unpacks the group from the arrangement. When a tick leaves the cache too full, a *hand* goes on round the
//! hashes, as in the clock algorithm. It packs and lets go each group that has not been used again since it was cached,
//! or since the hand last passed. So a change costs O(1) however many groups there are, and only a little more on a miss.

use super::arrangement::{Arrangement, rest_of_trace};
use super::batch::{Batch, Record};
use super::group::{Accumulators, AggregateState, Unpackable};
use super::layout::AggregateLayout;
use crate::ops::operator::{Cursor, Debris, HeapSize, Measure, Settings};
use crate::state::hash::KeyHash;
use crate::state::partitioned::{Guess, Guesses, KeyMap, Spot};
use crate::value::{Datum, Key, Packed, Row, RowBuf, prefetch};

/// The list of touched groups keeps room for this many from tick to tick.
const KEPT_TOUCHES: usize = 1_024;

/// How far ahead of the group that settles another is fetched.
const LOOKAHEAD: usize = 8;

/// An unpacked group.
pub(super) struct Group {
    pub accumulators: Accumulators,
    /// The row that it last gave out, unless it failed instead, or had no rows.
    pub row: Option<Row>,
    pub rest: Unpackable,
    /// What its accumulators and its row held outside themselves when it last settled.
    bytes: u32,
    /// Its hash, if the open tick has changed it.
    touched_as: Option<KeyHash>,
    is_used_again: bool,
    /// Whether the arrangement has a record of it, which is out of date.
    is_arranged: bool,
}

impl Group {
    fn exists(&self) -> bool {
        self.row.is_some() || self.rest.failure.is_some()
    }

    /// Appends the values of its record: none, if it has gone.
    fn pack(&self, packer: &mut RowBuf) {
        if self.exists() {
            packer.push(self.row.as_ref().map_or(Datum::Null, |row| Datum::List(row.datums())));
            self.accumulators.pack(packer);
        }
    }
}

/// A group where a scan finds it.
enum Found<'a> {
    Cached(&'a Group),
    Arranged(Record<'a>),
}

/// Takes a group's row from the front of its record.
fn unpack_row(values: &mut Packed<'_>) -> Option<Row> {
    let Datum::List(row) = values.next_or_null() else { return None };
    Some(Row::of(row))
}

/// What cannot be packed stays in memory even when its group is let go, so it is no part of the cache's bytes.
impl HeapSize for Group {
    #[inline]
    fn heap_size(&self) -> usize {
        self.bytes as usize
    }
}

/// Holds all of a Reduce's groups: those that changed lately unpacked, and the rest in the arrangement.
pub(super) struct Cache {
    most_bytes: usize,
    most_groups: usize,
    groups: KeyMap<Group>,
    /// The groups that the open tick has changed. Each is where it was then, unless others have come or gone since.
    touched: Vec<(KeyHash, Guess)>,
    /// Where the next sweep starts.
    hand: KeyHash,
    arrangement: Arrangement,
    /// What could not be packed of the groups that are not cached.
    parked: KeyMap<Unpackable>,
    /// The bytes of the same in those that are, and of the typed columns in both.
    unpackable_bytes: usize,
    column_bytes: usize,
    /// Groups that exist, here or in the arrangement.
    live: usize,
    /// Groups that have gone, and stay cached until the arrangement has been told.
    deleted: usize,
    loads: u64,
    /// Whether its groups have their moments outside themselves.
    has_spilled: bool,
}

impl Cache {
    pub fn new(settings: &Settings) -> Self {
        Cache {
            most_bytes: settings.cache_bytes,
            most_groups: settings.cached_groups,
            groups: KeyMap::default(),
            touched: Vec::new(),
            hand: KeyHash::default(),
            arrangement: Arrangement::default(),
            parked: KeyMap::default(),
            unpackable_bytes: 0,
            column_bytes: 0,
            live: 0,
            deleted: 0,
            loads: 0,
            has_spilled: false,
        }
    }

    /// Brings the groups that probably have these hashes into the processor's cache, in loops whose misses overlap.
    #[inline]
    pub fn warm(&self, hashes: impl Iterator<Item = KeyHash> + Clone) -> Guesses {
        let guesses = self.groups.guess(hashes.clone());
        for (_, group) in
            guesses.iter().filter_map(|guess| self.groups.peek(*guess)).filter(|_| self.has_spilled)
        {
            prefetch(&group.accumulators.moments[..]);
        }

        if !self.arrangement.is_empty() {
            let missing = hashes.zip(&guesses).filter(|(_, guess)| self.groups.peek(**guess).is_none());
            self.arrangement.warm(missing.map(|(hash, _)| hash));
        }
        guesses
    }

    /// Has `change` alter the group with this key in the open tick.
    #[inline]
    pub fn update(
        &mut self,
        hash: KeyHash,
        key: &Key,
        guess: Guess,
        layout: &AggregateLayout,
        change: impl FnOnce(&mut Group),
    ) {
        let cached = self.groups.find_guessed((hash, guess), key);
        let spot = cached.unwrap_or_else(|| self.load(hash, key, layout));
        self.groups.update(spot, |(_, group)| {
            if group.touched_as.is_none() {
                group.touched_as = Some(hash);
                group.is_used_again = cached.is_some();
                self.touched.push((hash, spot.into()));
                // It is counted out here, and in again as it settles.
                self.live -= usize::from(group.exists());
                self.deleted -= usize::from(group.is_arranged && !group.exists());
                self.unpackable_bytes -= group.rest.heap_size();
                self.column_bytes -= group.rest.column_bytes();
            }
            change(group);
        });
    }

    /// Caches a group, from the arrangement if it is there and otherwise empty.
    #[inline(never)]
    fn load(&mut self, hash: KeyHash, key: &Key, layout: &AggregateLayout) -> Spot {
        let record = self.arrangement.get(hash, key.as_bytes());
        let mut accumulators = layout.no_accumulators();
        self.has_spilled = accumulators.moments.spilled();
        let mut row = None;
        if let Some(mut values) = record {
            self.loads += 1;
            row = unpack_row(&mut values);
            accumulators.unpack(values);
        }
        let parked = self.parked.find_key(hash, key).map(|spot| self.parked.remove(spot).1);
        let rest = parked.unwrap_or_else(|| Unpackable { states: layout.no_states(), failure: None });
        self.unpackable_bytes += rest.heap_size();
        let is_arranged = record.is_some();
        let group =
            Group { accumulators, row, rest, bytes: 0, touched_as: None, is_used_again: false, is_arranged };
        self.groups.insert(hash, (key.clone(), group))
    }

    /// How many groups the open tick has changed.
    pub fn touched(&self) -> usize {
        self.touched.len()
    }

    /// Ends a tick, having `finish` set the row or the failure of each group that it changed.
    #[inline]
    pub fn settle(&mut self, mut finish: impl FnMut(&mut Group)) {
        let mut touched = std::mem::take(&mut self.touched);
        for (at, (hash, guess)) in touched.iter().enumerate() {
            // A large tick has pushed the groups that it changed first out of the processor's cache.
            if let Some(ahead) = touched.get(at + LOOKAHEAD).and_then(|(_, guess)| self.groups.peek(*guess)) {
                prefetch(ahead);
            }
            self.settle_group(*hash, *guess, &mut finish);
        }
        touched.clear();
        self.touched = touched;
        self.touched.shrink_to(self.live.min(KEPT_TOUCHES));
        while self.is_too_full() {
            self.sweep();
        }
    }

    #[inline]
    fn settle_group(&mut self, hash: KeyHash, guess: Guess, finish: impl FnOnce(&mut Group)) {
        let is_unsettled = |(_, group): &(Key, Group)| group.touched_as == Some(hash);
        let spot = self.groups.confirm(guess, is_unsettled).or_else(|| self.groups.find(hash, is_unsettled));
        let spot = spot.expect("a group stays cached until it settles");
        let is_traceless = self.groups.update(spot, |(_, group)| {
            finish(group);
            group.touched_as = None;
            group.bytes =
                (group.accumulators.heap_size() + group.row.heap_size()).try_into().unwrap_or(u32::MAX);
            if !group.exists() && !group.is_arranged {
                return true;
            }
            self.live += usize::from(group.exists());
            self.deleted += usize::from(!group.exists());
            self.unpackable_bytes += group.rest.heap_size();
            self.column_bytes += group.rest.column_bytes();
            false
        });
        if is_traceless {
            self.groups.remove(spot);
        }
    }

    fn is_too_full(&self) -> bool {
        self.groups.used_bytes() > self.most_bytes
            || self.groups.len() > self.most_groups
            || self.deleted > self.live
    }

    /// Moves the hand past the hashes of one trace, and writes the groups that it lets go to that.
    #[cold]
    fn sweep(&mut self) {
        let range = rest_of_trace(self.hand);
        self.hand = range.end.unwrap_or_default();
        let mut leaving = self.groups.extract(range, |(_, group)| {
            let is_used_again = std::mem::take(&mut group.is_used_again);
            !is_used_again || !group.exists()
        });
        let mut order = Vec::from_iter(0..leaving.len());
        order.sort_unstable_by_key(|at| {
            let (hash, (key, _)) = &leaving[*at];
            (*hash, key)
        });

        let mut batch = Batch::default();
        let mut packer = RowBuf::default();
        let mut growth = 0;
        for at in order {
            let (hash, (key, group)) = &mut leaving[at];
            group.pack(&mut packer);
            batch.push(Record { hash: *hash, key: key.as_bytes(), values: packer.values() });
            packer.truncate(0);
            growth += isize::from(group.exists()) - isize::from(group.is_arranged);

            self.unpackable_bytes -= group.rest.heap_size();
            if !group.exists() {
                self.deleted -= 1;
                self.column_bytes -= group.rest.column_bytes();
            } else if !group.rest.is_empty() {
                self.parked.insert(*hash, (key.clone(), std::mem::take(&mut group.rest)));
            }
        }
        if let Some(batch) = batch.finish() {
            self.arrangement.write(range.start, batch, growth);
        }
    }

    /// A group's row, as of the last tick that settled.
    pub fn row(&self, key: &Key) -> Option<Row> {
        let hash = KeyHash::of(key);
        match self.groups.find_key(hash, key) {
            Some(spot) => self.groups[spot].1.row.clone(),
            None => unpack_row(&mut self.arrangement.get(hash, key.as_bytes())?),
        }
    }

    /// Visits a slice of the groups' rows, whose places are those of their hashes. It leaves each where it is.
    pub fn scan(&self, cursor: &mut Cursor, limit: usize, visit: &mut dyn FnMut(Row)) {
        self.scan_groups(cursor, limit, |group| {
            let row = match group {
                Found::Cached(group) => group.row.clone(),
                Found::Arranged(mut record) => unpack_row(&mut record.values),
            };
            if let Some(row) = row {
                visit(row);
            }
        });
    }

    /// Likewise visits the packed accumulators and the states of each group that has rows.
    pub fn scan_state(
        &self,
        cursor: &mut Cursor,
        limit: usize,
        mut visit: impl FnMut(Packed<'_>, &[AggregateState]),
    ) {
        let mut packer = RowBuf::default();
        self.scan_groups(cursor, limit, |group| match group {
            Found::Cached(group) if group.accumulators.is_empty() => {}
            Found::Cached(group) => {
                group.accumulators.pack(&mut packer);
                visit(packer.values(), &group.rest.states);
                packer.truncate(0);
            }
            Found::Arranged(Record { hash, key, mut values }) => {
                values.next();
                let parked = self.parked.get(hash, |(held, _)| held.as_bytes() == key);
                visit(values, parked.map_or(&[], |(_, rest)| &rest.states));
            }
        });
    }

    fn scan_groups(&self, cursor: &mut Cursor, mut limit: usize, mut visit: impl FnMut(Found<'_>)) {
        while limit > 0
            && let Some(next) = &cursor.next
        {
            let slice =
                self.arrangement.shorten(self.groups.slice_from(next.hash, limit).within(cursor), limit);
            let cached = self.groups.entries_in(slice).map(|(_, (_, group))| Found::Cached(group));
            let is_cached = |record: &Record<'_>| {
                self.groups.find(record.hash, |(key, _)| key.as_bytes() == record.key).is_some()
            };
            let arranged = self.arrangement.groups_in(slice).into_iter().filter(|record| !is_cached(record));
            for group in cached.chain(arranged.map(Found::Arranged)) {
                limit = limit.saturating_sub(1);
                visit(group);
            }
            cursor.move_to(slice.end);
        }
    }

    /// Takes the groups that are unpacked, and what could not be packed of the others.
    pub fn crumble(&mut self) -> Debris {
        Box::new(self.groups.crumble().chain(self.parked.crumble()))
    }

    /// How many groups exist.
    pub fn groups(&self) -> usize {
        self.live
    }

    pub fn measure(&self) -> Measure {
        let cached = self.groups.heap_size() + self.touched.capacity() * size_of::<(KeyHash, Guess)>();
        let unpackable = self.unpackable_bytes + self.parked.heap_size();
        Measure {
            loads: self.loads,
            groups: self.live as u64,
            bytes: (cached + unpackable + self.arrangement.heap_size()) as u64,
            column_bytes: self.column_bytes as u64,
            ..Measure::default()
        }
    }
}
