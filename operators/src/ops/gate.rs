//! Lets through only the rows whose key is in demand. Ahead of a Reduce, it makes that Reduce lazy.
//!
//! State: a *slot* for each key in demand, whether or not it has rows, with the number who ask for it.
//! Cost: O(1) for a change. A key that comes into demand lets in all its rows, from the index that
//! has them anyway, and one that goes out of demand takes them back, with their errors.

use std::collections::{HashMap, HashSet};

use foldhash::fast::RandomState;
use serde::{Deserialize, Serialize};

use crate::ops::circuit::SharedOperator;
use crate::ops::operator::{Edit, HeapSize, Measure, Operator, Site, Tick};
use crate::state::edit::move_edits;
use crate::state::partitioned::KeyMap;
use crate::value::{Key, KeyBuf, Row, SortKey};

/// About the most edits that are given out at once, so that a demand for everything takes no copy of the index.
const BATCH: usize = 1024;

/// The input of the index's edits.
const ROWS_PORT: usize = 0;
/// The input of the rows that ask for every key. Those that ask for one key come on port 1.
const EVERYTHING_PORT: usize = 2;

/// The plan of a [`Gate`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GateSpec {
    /// The key's columns in the rows.
    pub keys: Vec<SortKey>,
    /// The key's columns in the rows that ask for it.
    pub asked: Vec<SortKey>,
    /// Whether a key that has a null in it can be asked for.
    pub nulls_match: bool,
    /// Whether one asks for every key from the start. It must then be fed all the rows that there are already.
    pub starts_open: bool,
    /// The site that its state is attributed to.
    pub site: Site,
}

/// Passes on the rows of the keys that are in demand.
///
/// Its inputs are an index's edits, the rows that ask for a key, and any that ask for every key.
pub struct Gate {
    spec: GateSpec,
    index: SharedOperator,
    /// How many ask for each key that is in demand.
    slots: KeyMap<i64>,
    /// How many ask for every key.
    everything: i64,
    /// The index's edits in the open tick.
    waiting: Vec<Edit>,
    /// The open tick's changes to `slots`.
    asked: HashMap<Key, i64, RandomState>,
    /// The open tick's change to `everything`.
    asked_everything: i64,
    /// The keys whose rows have yet to be let in (true) or taken back (false).
    flips: Vec<(Key, bool)>,
    /// The rows of those keys that are new in this tick. Their own edits have dealt with them.
    changed: HashSet<Row, RandomState>,
    keys: KeyBuf,
}

impl Gate {
    /// The operator for one worker, given the operator that has the rows by key.
    pub fn new(spec: GateSpec, index: SharedOperator) -> Self {
        Gate {
            everything: spec.starts_open.into(),
            spec,
            index,
            slots: KeyMap::default(),
            waiting: Vec::new(),
            asked: HashMap::default(),
            asked_everything: 0,
            flips: Vec::new(),
            changed: HashSet::default(),
            keys: KeyBuf::default(),
        }
    }

    /// Whether a key was in demand before the open tick, and whether it is after.
    fn demand(&self, key: &Key) -> (bool, bool) {
        let before = self.everything + self.slots.value(key).unwrap_or(&0);
        let after = before + self.asked_everything + self.asked.get(key).unwrap_or(&0);
        (before > 0, after > 0)
    }

    /// Notes the keys whose demand the tick has turned on or off.
    fn find_flips(&mut self) {
        let operator = self.index.borrow();
        let flip = |key: &Key| {
            let (was_wanted, is_wanted) = self.demand(key);
            if was_wanted == is_wanted { None } else { Some((key.clone(), is_wanted)) }
        };
        let wanted_everything = self.everything > 0;
        let wants_everything = self.everything + self.asked_everything > 0;
        self.flips = if wanted_everything == wants_everything {
            self.asked.keys().filter_map(flip).collect()
        } else {
            // Any key that has rows may have flipped.
            let index = operator.as_index().expect("a gate reads an index");
            let mut flips = Vec::new();
            index.for_each_key(|key| flips.extend(flip(key)));
            flips
        };
    }

    /// Passes on the tick's edits as far as they are in demand, and takes in the new demand.
    fn pass(&mut self, out: &mut Vec<Edit>) {
        for edit in std::mem::take(&mut self.waiting) {
            for (key, Edit { old, new }) in edit.by_key(&self.spec.keys, &mut self.keys) {
                let (was_wanted, is_wanted) = self.demand(&key);
                if was_wanted != is_wanted
                    && let Some(row) = &new
                {
                    self.changed.insert(row.clone());
                }
                let old = if was_wanted { old } else { None };
                let new = if is_wanted { new } else { None };
                out.extend(Edit::between(old, new));
            }
        }

        self.everything += std::mem::take(&mut self.asked_everything);
        for (key, diff) in std::mem::take(&mut self.asked) {
            let askers = self.slots.remove_key(&key).unwrap_or(0) + diff;
            if askers > 0 {
                self.slots.set(key, askers);
            }
        }
    }
}

impl Operator for Gate {
    fn absorb(&mut self, port: usize, edits: &mut Vec<Edit>, _out: &mut Vec<Edit>) {
        if port == ROWS_PORT {
            return move_edits(edits, &mut self.waiting);
        }
        for (row, diff) in edits.iter().flat_map(Edit::sides) {
            if port == EVERYTHING_PORT {
                self.asked_everything += diff;
            } else if self.spec.nulls_match || !row.has_null(&self.spec.asked) {
                *self.asked.entry(self.keys.position(row, &self.spec.asked)).or_default() += diff;
            }
        }
    }

    fn settle(&mut self, _tick: Tick, out: &mut Vec<Edit>) {
        // A tick may settle in several batches, and only the first takes in its edits and its demand.
        if !self.has_more() {
            self.find_flips();
            self.pass(out);
        }
        let operator = self.index.borrow();
        let index = operator.keyed().expect("an index is keyed");
        while out.len() < BATCH
            && let Some((key, is_wanted)) = self.flips.pop()
        {
            index.rows(&key).for_each(|row| {
                if !self.changed.contains(row) {
                    out.push(if is_wanted { Edit::add(row.clone()) } else { Edit::remove(row.clone()) });
                }
            });
        }
        if self.flips.is_empty() {
            // Both are replaced, and not cleared, to free their memory.
            self.flips = Vec::new();
            self.changed = HashSet::default();
        }
    }

    fn has_more(&self) -> bool {
        !self.flips.is_empty()
    }

    fn bytes_to_settle(&self) -> usize {
        2 * Edit::IN_A_LIST
    }

    fn measure(&self, sites: &mut [Measure]) {
        sites[self.spec.site].slots += self.slots.len() as u64;
        sites[self.spec.site].bytes += self.slots.heap_size() as u64;
    }
}
