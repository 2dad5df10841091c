//! The write-back cache of unpacked groups that stands in front of a Reduce's arrangement.
//!
//! A miss seeks the arrangement. Changed groups are written back all together: before a scan, and
//! when a tick leaves more groups here than the capacity, after which the colder half is let go.

use std::hash::BuildHasher;

use bincode::Options;
use foldhash::fast::RandomState;
use hashbrown::HashMap;
use indexmap::IndexMap;
use indexmap::map::RawEntryApiV1;

use super::arrangement::{Arrangement, Record, Update};
use super::group::{Accumulators, AggregateState, AggregateStates};
use super::layout::AggregateLayout;
use crate::ops::operator::{Failure, Measure, Scan, Tick, is_sparse};
use crate::value::{Key, Row};

/// An unpacked group.
pub(super) struct Group {
    pub accumulators: Accumulators,
    pub states: AggregateStates,
    /// What it last gave out: a row, a failure or both, or neither if it had no rows.
    pub row: Option<Row>,
    pub failure: Option<Box<Failure>>,
    /// The last tick that changed it, or `TOUCHED` while that tick is still open.
    changed: Tick,
    /// Whether the arrangement has a record of it, which may be out of date.
    arranged: bool,
}

const TOUCHED: Tick = Tick::MAX;

impl Group {
    fn exists(&self) -> bool {
        self.row.is_some() || self.failure.is_some()
    }

    fn record(&self) -> Option<Record> {
        if !self.exists() {
            return None;
        }
        let packed = bincode::options().serialize(&(&self.accumulators, &self.failure));
        Some(Record { row: self.row.clone(), accumulators: packed.expect("accumulators serialise").into() })
    }

    /// Adds the updates that retract its old record and assert its new one, if those differ.
    fn write_back(&mut self, key: &Key, tick: Tick, arrangement: &Arrangement, updates: &mut Vec<Update>) {
        let old = if self.arranged { arrangement.get(key) } else { None };
        let new = self.record();
        self.arranged = true;
        if old == new.as_ref() {
            return;
        }
        if let Some(old) = old {
            updates.push(((key.clone(), old.clone()), tick, -1));
        }
        if let Some(new) = new {
            updates.push(((key.clone(), new), tick, 1));
        }
    }
}

/// Holds all of a Reduce's groups: those that changed lately unpacked, and the rest in the arrangement.
pub(super) struct Cache {
    capacity: usize,
    groups: IndexMap<Key, Group, RandomState>,
    /// The positions of the groups that the open tick has changed.
    touched: Vec<usize>,
    arrangement: Arrangement,
    /// The states of the groups that are not cached, which cannot be packed or are too large to.
    parked: HashMap<Key, AggregateStates, RandomState>,
    /// The last tick that settled.
    now: Tick,
    /// The first tick that has not been written back.
    unwritten: Tick,
    /// Groups that exist, here or in the arrangement.
    live: usize,
    /// How often an arranged group has ceased to exist since the last write.
    deleted: usize,
    loads: u64,
}

impl Cache {
    pub fn new(capacity: usize) -> Self {
        Cache {
            capacity,
            groups: IndexMap::default(),
            touched: Vec::new(),
            arrangement: Arrangement::new(),
            parked: HashMap::default(),
            now: 0,
            unwritten: 0,
            live: 0,
            deleted: 0,
            loads: 0,
        }
    }

    #[inline]
    pub fn hash(&self, key: &[u8]) -> u64 {
        self.groups.hasher().hash_one(key)
    }

    /// Brings the group that probably has this hash into the processor's cache.
    #[inline]
    pub fn warm(&self, hash: u64) {
        if let Some((key, group)) = self.groups.raw_entry_v1().from_hash(hash, |_| true) {
            std::hint::black_box((
                key.heap_size(),
                group.accumulators.warm(),
                group.row.is_some(),
                group.changed,
            ));
        }
    }

    /// The group with this key, to be changed in the open tick.
    #[inline]
    pub fn touch(&mut self, hash: u64, key: &Key, layout: &AggregateLayout) -> &mut Group {
        let cached = self.groups.raw_entry_v1().index_from_hash(hash, |held| held == key);
        let at = cached.unwrap_or_else(|| self.load(key.clone(), layout));
        let group = &mut self.groups[at];
        if group.changed != TOUCHED {
            group.changed = TOUCHED;
            self.touched.push(at);
        }
        group
    }

    /// Caches a group, from the arrangement if it is there and otherwise empty, and returns its position.
    #[cold]
    fn load(&mut self, key: Key, layout: &AggregateLayout) -> usize {
        let record = self.arrangement.get(&key);
        let (accumulators, failure) = match record {
            Some(record) => {
                bincode::options().deserialize(&record.accumulators).expect("a record is as written")
            }
            None => (layout.no_accumulators(), None),
        };
        self.loads += u64::from(record.is_some());
        let states = self.parked.remove(&key).unwrap_or_else(|| layout.no_states());
        let row = record.and_then(|record| record.row.clone());
        let group = Group { accumulators, states, row, failure, changed: 0, arranged: record.is_some() };
        self.groups.insert_full(key, group).0
    }

    /// How many groups the open tick has changed.
    pub fn touched(&self) -> usize {
        self.touched.len()
    }

    /// Ends a tick, having `finish` set the row or the failure of each group that it changed.
    #[inline]
    pub fn settle(&mut self, tick: Tick, mut finish: impl FnMut(&mut Group)) {
        self.now = tick;
        // The groups that are gone and were never arranged are gathered at the front of `touched`.
        let mut traceless = 0;
        for next in 0..self.touched.len() {
            let at = self.touched[next];
            let group = &mut self.groups[at];
            self.live -= usize::from(group.exists());
            finish(group);
            group.changed = tick;
            if group.exists() {
                self.live += 1;
            } else if group.arranged {
                // It stays cached until its record has been retracted.
                self.deleted += 1;
            } else {
                self.touched[traceless] = at;
                traceless += 1;
            }
        }
        self.touched.truncate(traceless);
        // They are removed from the back, so that no removal moves another of them.
        self.touched.sort_unstable();
        while let Some(at) = self.touched.pop() {
            self.groups.swap_remove_index(at);
        }
        if self.groups.len() > self.capacity {
            self.write_back();
            self.evict();
        } else if self.deleted > self.live {
            self.write_back();
        }
        self.compact();
    }

    /// Writes the changed groups to the arrangement, and forgets those that no longer exist.
    fn write_back(&mut self) {
        let tick = self.now;
        let mut updates = Vec::new();
        // One pass does both, since the groups may be far more than the processor's cache holds.
        self.groups.retain(|key, group| {
            if group.changed >= self.unwritten {
                group.write_back(key, tick, &self.arrangement, &mut updates);
            }
            group.exists()
        });
        self.arrangement.write(tick, updates);
        self.unwritten = tick + 1;
        self.deleted = 0;
    }

    /// Keeps only the groups that changed most recently. All must have been written back.
    fn evict(&mut self) {
        self.groups.sort_unstable_by_key(|_, group| std::cmp::Reverse(group.changed));
        let kept = self.capacity.div_ceil(2).min(self.groups.len());
        for (key, group) in self.groups.drain(kept..) {
            if !group.states.is_empty() {
                self.parked.insert(key, group.states);
            }
        }
    }

    fn compact(&mut self) {
        if is_sparse(self.groups.len(), self.groups.capacity()) {
            self.groups.shrink_to(2 * self.groups.len());
        }
        if is_sparse(self.groups.len(), self.touched.capacity()) {
            self.touched = Vec::new();
        }
        if is_sparse(self.parked.len(), self.parked.capacity()) {
            self.parked.shrink_to_fit();
        }
    }

    /// A group's row, as of the last tick that settled.
    pub fn row(&self, key: &Key) -> Option<&Row> {
        match self.groups.get(key) {
            Some(group) => group.row.as_ref(),
            None => self.arrangement.get(key)?.row.as_ref(),
        }
    }

    /// How many groups exist.
    pub fn groups(&self) -> usize {
        self.live
    }

    pub fn measure(&self) -> Measure {
        let states = || self.groups.values().map(|group| &group.states).chain(self.parked.values()).flatten();
        let cached = self.groups.iter().map(|(key, group)| {
            key.heap_size() + group.row.as_ref().map_or(0, Row::heap_size) + group.accumulators.heap_size()
        });
        let held = states().map(|state| size_of::<AggregateState>() + state.heap_size());
        let slots =
            self.groups.capacity() * size_of::<(u64, usize, Key, Group)>() + self.parked.allocation_size();
        let columns = states().filter(|state| matches!(state, AggregateState::Column(_)));
        Measure {
            loads: self.loads,
            groups: self.live as u64,
            bytes: (slots + cached.chain(held).sum::<usize>() + self.arrangement.bytes()) as u64,
            column_bytes: columns.map(AggregateState::heap_size).sum::<usize>() as u64,
            ..Measure::default()
        }
    }
}

impl Scan for Cache {
    fn scan(&mut self, visit: &mut dyn FnMut(Row)) {
        self.write_back();
        self.arrangement.for_each(|record| {
            if let Some(row) = &record.row {
                visit(row.clone());
            }
        });
    }
}
