//! Lets through only the rows whose key is in demand. Ahead of a Reduce, it makes that Reduce lazy.
//!
//! State: a *slot* for each key in demand, whether or not it has rows, with the number who ask for it.
//! Cost: O(1) for a change. A key that comes into demand lets in all its rows, from the index that
//! has them anyway, and one that goes out of demand takes them back, with their errors.

use std::collections::{HashMap, HashSet};

use foldhash::fast::RandomState;
use serde::{Deserialize, Serialize};

use crate::circuit::{Shared, move_edits};
use crate::operator::{Edit, Measure, Operator, Site, Tick, is_sparse};
use crate::value::{Key, KeyBuf, Row, SortKey};

/// The plan of a [`Gate`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GateSpec {
    /// The key's columns in the rows.
    pub keys: Vec<SortKey>,
    /// Its columns in the rows that ask for it.
    pub asked: Vec<SortKey>,
    /// Whether a key that has a null in it can be asked for.
    pub nulls_match: bool,
    /// Where its state is put down.
    pub site: Site,
}

/// The operator. Its inputs are an index's edits, the rows that ask for a key, and any that ask for every key.
pub struct Gate {
    spec: GateSpec,
    index: Shared,
    slots: HashMap<Key, i64, RandomState>,
    everything: i64,
    /// What the open tick has brought.
    waiting: Vec<Edit>,
    asked: HashMap<Key, i64, RandomState>,
    asked_everything: i64,
    keys: KeyBuf,
}

impl Gate {
    /// The operator for one worker, given the operator that has the rows by key.
    pub fn new(spec: GateSpec, index: Shared) -> Self {
        let (slots, waiting, asked, keys) = Default::default();
        Gate { spec, index, slots, everything: 0, waiting, asked, asked_everything: 0, keys }
    }

    /// Whether a key was in demand before the open tick, and whether it is after.
    fn demand(&self, key: &Key) -> (bool, bool) {
        let before = self.everything + self.slots.get(key).unwrap_or(&0);
        (before > 0, before + self.asked_everything + self.asked.get(key).unwrap_or(&0) > 0)
    }

    /// Lets in or takes back the rows that the tick has not changed, where their demand has.
    fn flip(&mut self, changed: &[Edit], out: &mut Vec<Edit>) {
        let flips_everything = (self.everything > 0) != (self.everything + self.asked_everything > 0);
        let flipped = Vec::from_iter(
            self.asked.keys().filter(|key| matches!(self.demand(key), (was, is) if was != is)),
        );
        if flipped.is_empty() && !flips_everything {
            return;
        }
        let changed: HashSet<&Row, RandomState> = changed.iter().flat_map(|edit| &edit.new).collect();
        let mut follow = |row: &Row, (was, is): (bool, bool)| {
            if was != is && !changed.contains(row) {
                out.push(if is { Edit::add(row.clone()) } else { Edit::remove(row.clone()) });
            }
        };
        let (mut index, mut keys) = (self.index.borrow_mut(), KeyBuf::default());
        if flips_everything {
            let rows = index.output().expect("an index can be scanned");
            return rows.scan(&mut |row| follow(&row, self.demand(&keys.position(&row, &self.spec.keys))));
        }
        for key in flipped {
            let demand = self.demand(key);
            index.keyed().expect("an index is keyed").rows(key).for_each(|row| follow(row, demand));
        }
    }
}

impl Operator for Gate {
    fn absorb(&mut self, port: usize, edits: &mut Vec<Edit>, _out: &mut Vec<Edit>) {
        if port == 0 {
            return move_edits(edits, &mut self.waiting);
        }
        for (row, diff) in edits.iter().flat_map(Edit::sides) {
            if port == 2 {
                self.asked_everything += diff;
            } else if self.spec.nulls_match || !row.has_null(&self.spec.asked) {
                *self.asked.entry(self.keys.position(row, &self.spec.asked)).or_default() += diff;
            }
        }
    }

    fn settle(&mut self, _tick: Tick, out: &mut Vec<Edit>) {
        let changed = std::mem::take(&mut self.waiting);
        self.flip(&changed, out);
        let mut keys = std::mem::take(&mut self.keys);
        for edit in changed {
            for (key, Edit { old, new }) in edit.by_key(&self.spec.keys, &mut keys) {
                let (was, is) = self.demand(&key);
                out.extend(Edit::between(old.filter(|_| was), new.filter(|_| is)));
            }
        }
        self.keys = keys;

        self.everything += std::mem::take(&mut self.asked_everything);
        for (key, diff) in std::mem::take(&mut self.asked) {
            let askers = self.slots.remove(&key).unwrap_or(0) + diff;
            self.slots.extend((askers > 0).then_some((key, askers)));
        }
        if is_sparse(self.slots.len(), self.slots.capacity()) {
            self.slots.shrink_to_fit();
        }
    }

    fn measure(&self, sites: &mut [Measure]) {
        let bytes = self.slots.capacity() * size_of::<(Key, i64)>()
            + self.slots.keys().map(Key::heap_size).sum::<usize>();
        sites[self.spec.site].slots += self.slots.len() as u64;
        sites[self.spec.site].bytes += bytes as u64;
    }
}
