//! Who wants which groups of a lazy view. The dataflow counts the askers, so this only tells it who comes and goes.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use foldhash::fast::RandomState;
use tallyflow_operators::ops::operator::{Edit, is_sparse};
use tallyflow_operators::value::{Key, KeyBuf, Row};

use crate::worker::Asks;

#[derive(Default)]
pub(super) struct GroupDemand {
    /// What the dataflow has yet to be told.
    pub untold: Asks,
    /// The groups that reads have left behind, each with when it was last read.
    read: HashMap<Key, u64, RandomState>,
    /// The same groups, with the least recently read first, and the time of that.
    by_age: BTreeMap<u64, (Row, Instant)>,
}

impl GroupDemand {
    pub fn has_news(&self) -> bool {
        !(self.untold.keys.is_empty() && self.untold.everything.is_empty())
    }

    /// Notes that an asker came (`diff` 1) or went (-1), for one group or else for all.
    pub fn ask(&mut self, group: Option<Row>, diff: i64) {
        let asks = if group.is_some() { &mut self.untold.keys } else { &mut self.untold.everything };
        let row = group.unwrap_or_default();
        asks.push(if diff > 0 { Edit::add(row) } else { Edit::remove(row) });
    }

    /// Keeps a group that a read has asked for, as the most recent.
    pub fn keep(&mut self, group: Row) {
        let now = self.by_age.last_key_value().map_or(0, |(last, _)| last + 1);
        if let Some(then) = self.read.insert(key_of(&group), now) {
            self.by_age.remove(&then);
        }
        self.by_age.insert(now, (group, Instant::now()));
    }

    /// Makes a group the most recent if reads have kept it, and returns whether they have.
    pub fn refresh(&mut self, group: &Row) -> bool {
        let is_kept = self.read.contains_key(&key_of(group));
        if is_kept {
            self.keep(group.clone());
        }
        is_kept
    }

    /// Lets go of a group that reads have kept, if they have.
    pub fn evict(&mut self, group: &Row) {
        if let Some(then) = self.read.remove(&key_of(group)) {
            let group = self.by_age.remove(&then).map(|(group, _)| group);
            self.ask(group, -1);
        }
        if is_sparse(self.read.len(), self.read.capacity()) {
            self.read.shrink_to_fit();
        }
    }

    /// The groups that reads have kept.
    pub fn kept(&self) -> Vec<Row> {
        self.by_age.values().map(|(group, _)| group.clone()).collect()
    }

    /// When the least recently read of those was.
    pub fn oldest_read(&self) -> Option<Instant> {
        self.by_age.first_key_value().map(|(_, (_, time))| *time)
    }

    /// Lets go of those that were last read before a time.
    pub fn trim_read_before(&mut self, time: Option<Instant>) {
        let idle = self.by_age.values().take_while(|(_, read)| Some(*read) <= time).count();
        self.trim(self.read.len() - idle);
    }

    /// Lets go of the least recently read groups, until at most `most` are left.
    pub fn trim(&mut self, most: usize) {
        while self.read.len() > most
            && let Some((_, (oldest, _))) = self.by_age.first_key_value()
        {
            self.evict(&oldest.clone());
        }
    }
}

/// Encodes a group as a key. A row leaves out its trailing nulls, but so do all that equal it, so their keys agree.
fn key_of(group: &Row) -> Key {
    Key::new(KeyBuf::default().encode(group.datums()))
}
