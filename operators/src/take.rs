//! Keeps a run of rows by their place in the order: `skip` and `limit`.
//!
//! State: every row, in order, because a delete must find the next one. The rows lie in three
//! trees (before the run, in it, after it), and only the rows at their ends ever move.
//! Cost: O(log rows) for a change, and at most three changes out.

use std::collections::BTreeMap;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::operator::{Edit, Measure, Operator, Scan, Site, Tick};
use crate::value::{Key, KeyBuf, Row, SortKey};

/// The plan of a [`Take`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TakeSpec {
    /// A total order of the input.
    pub order: Vec<SortKey>,
    /// The columns of a row's identity.
    pub identity: Vec<SortKey>,
    /// How many rows to pass over.
    pub skip: usize,
    /// How many rows to keep; `usize::MAX` for all the rest.
    pub limit: usize,
    /// Where its work is put down.
    pub site: Site,
}

/// The part that one [`Take`] plays. With many workers, each shortlists its own rows and one chooses among those.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Sees every row.
    Alone,
    /// Keeps those of one worker's rows that could be in the run.
    Shortlist,
    /// Sees the shortlists.
    Final,
}

/// The operator.
pub struct Take {
    spec: TakeSpec,
    role: Role,
    before: BTreeMap<Key, Row>,
    run: BTreeMap<Key, Row>,
    after: BTreeMap<Key, Row>,
    /// This tick's changes to the run, by identity.
    net: IndexMap<Key, Edit, RandomState>,
    keys: KeyBuf,
    rows_out: u64,
}

impl Take {
    /// The operator for one worker.
    pub fn new(mut spec: TakeSpec, role: Role) -> Self {
        if role == Role::Shortlist {
            spec.limit = spec.limit.saturating_add(std::mem::take(&mut spec.skip));
        }
        let (before, run, after) = Default::default();
        Take {
            spec,
            role,
            before,
            run,
            after,
            net: IndexMap::default(),
            keys: KeyBuf::default(),
            rows_out: 0,
        }
    }

    fn insert(&mut self, row: Row) {
        let position = self.keys.position(&row, &self.spec.order);
        let falls_in =
            |tree: &BTreeMap<Key, Row>| tree.last_key_value().is_some_and(|(last, _)| position < *last);
        if falls_in(&self.before) {
            self.before.insert(position, row);
        } else if falls_in(&self.run) {
            self.enter((position, row));
        } else {
            self.after.insert(position, row);
        }
    }

    fn remove(&mut self, row: &Row) {
        let position = self.keys.position(row, &self.spec.order);
        if let Some(entry) = self.run.remove_entry(&position) {
            self.leave(entry);
        } else if self.after.remove(&position).is_none() {
            self.before.remove(&position);
        }
    }

    /// Moves rows across the two boundaries until each tree has its share.
    fn rebalance(&mut self) {
        while self.before.len() > self.spec.skip
            && let Some(entry) = self.before.pop_last()
        {
            self.enter(entry);
        }
        while self.before.len() < self.spec.skip
            && let Some((position, row)) =
                self.run.pop_first().map(|entry| self.leave(entry)).or_else(|| self.after.pop_first())
        {
            self.before.insert(position, row);
        }
        while self.run.len() > self.spec.limit
            && let Some((position, row)) = self.run.pop_last().map(|entry| self.leave(entry))
        {
            self.after.insert(position, row);
        }
        while self.run.len() < self.spec.limit
            && let Some(entry) = self.after.pop_first()
        {
            self.enter(entry);
        }
    }

    fn enter(&mut self, (position, row): (Key, Row)) {
        let identity = self.keys.position(&row, &self.spec.identity);
        self.net.entry(identity).or_insert(Edit { old: None, new: None }).new = Some(row.clone());
        self.run.insert(position, row);
    }

    /// Notes that an entry was taken out of the run.
    fn leave(&mut self, entry: (Key, Row)) -> (Key, Row) {
        let identity = self.keys.position(&entry.1, &self.spec.identity);
        self.net.entry(identity).or_insert_with(|| Edit::remove(entry.1.clone())).new = None;
        entry
    }

    fn entries(&self) -> impl Iterator<Item = (&Key, &Row)> {
        self.before.iter().chain(&self.run).chain(&self.after)
    }
}

impl Operator for Take {
    fn absorb(&mut self, _port: usize, edits: &mut Vec<Edit>, _out: &mut Vec<Edit>) {
        for edit in edits.drain(..) {
            if let Some(old) = &edit.old {
                self.remove(old);
            }
            if let Some(new) = edit.new {
                self.insert(new);
            }
        }
    }

    fn settle(&mut self, _tick: Tick, out: &mut Vec<Edit>) {
        self.rebalance();
        out.extend(std::mem::take(&mut self.net).into_values().filter(|edit| edit.old != edit.new));
        self.rows_out += out.len() as u64;
    }

    fn measure(&self, sites: &mut [Measure]) {
        let site = &mut sites[self.spec.site];
        site.bytes += self.entries().map(tree_entry_size).sum::<u64>();
        if self.role != Role::Shortlist {
            site.rows_out += self.rows_out;
        }
    }

    fn held(&self) -> Option<(Site, usize)> {
        (self.role != Role::Final)
            .then_some((self.spec.site, self.before.len() + self.run.len() + self.after.len()))
    }

    fn output(&mut self) -> Option<&mut dyn Scan> {
        Some(self)
    }
}

impl Scan for Take {
    fn scan(&mut self, visit: &mut dyn FnMut(Row)) {
        self.run.values().cloned().for_each(visit);
    }
}

/// The bytes of one entry of a B-tree, whose nodes are about two-thirds full.
pub fn tree_entry_size((position, row): (&Key, &Row)) -> u64 {
    (size_of::<(Key, Row)>() * 3 / 2 + position.heap_size() + row.heap_size()) as u64
}
