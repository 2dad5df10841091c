//! Merges the edits of a transaction's writes, so that each identity has at most one.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::addressing::Addressing;
use crate::state::edit::Edit;
use crate::state::hash::KeyHash;
use crate::value::Row;

/// A transaction's edits, merged by identity.
pub(super) struct NetEdits {
    pub edits: Vec<Edit>,
    /// The hash and the position of each edit that has a row.
    index: HashTable<(KeyHash, usize)>,
    /// The hashes of the first edits, for as long as all are adds. No two of those have one identity, so a load needs no index.
    unindexed: Vec<KeyHash>,
}

impl NetEdits {
    pub(super) fn for_writes(count: usize) -> Self {
        NetEdits { edits: Vec::with_capacity(count), index: HashTable::new(), unindexed: Vec::new() }
    }

    /// Merges in an edit whose identity is its first `len` columns.
    #[inline]
    pub(super) fn record(&mut self, hash: KeyHash, len: usize, edit: Edit) {
        let Some(row) = edit.old.as_ref().or(edit.new.as_ref()) else { return };
        if self.index.is_empty() {
            if edit.old.is_none() && self.unindexed.len() == self.edits.len() {
                self.unindexed.push(hash);
                return self.edits.push(edit);
            }
            self.start_index();
        }
        // An identity that came and went has no row to be known by, and rightly starts afresh.
        let is_same_row = |(held, _): (&Row, i64)| Addressing::Key(len).same(held, row);
        let same = |(other, at): &(KeyHash, usize)| {
            *other == hash && self.edits[*at].sides().next().is_some_and(is_same_row)
        };
        match self.index.entry(hash.spread(), same, |(hash, _)| hash.spread()) {
            Entry::Occupied(earlier) => self.edits[earlier.get().1].new = edit.new,
            Entry::Vacant(vacant) => {
                vacant.insert((hash, self.edits.len()));
                self.edits.push(edit);
            }
        }
    }

    fn start_index(&mut self) {
        self.index = HashTable::with_capacity(self.edits.capacity());
        for (at, hash) in std::mem::take(&mut self.unindexed).into_iter().enumerate() {
            self.index.insert_unique(hash.spread(), (hash, at), |(hash, _)| hash.spread());
        }
    }

    pub(super) fn finish(mut self) -> Vec<Edit> {
        self.edits.retain(|edit| edit.old != edit.new);
        self.edits
    }
}
