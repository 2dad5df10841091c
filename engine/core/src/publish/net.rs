//! Merges changes into their net effect: at most one for each identity.

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use indexmap::map::Entry;
use tallyflow_operators::value::{Key, KeyBuf};

use crate::data::Row;
use crate::publish::Change;

/// The net effect of some changes. It holds no more than the rows that there were at the start and the rows that
/// there are now.
#[derive(Default)]
pub(super) struct NetChanges {
    /// Each identity's row before and now.
    rows: IndexMap<Key, (Option<Row>, Option<Row>), RandomState>,
    keys: KeyBuf,
}

impl NetChanges {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn remove(&mut self, row: Row) {
        match self.rows.entry(row.identity(&mut self.keys)) {
            Entry::Vacant(vacant) => {
                vacant.insert((Some(row), None));
            }
            // A row that came and went leaves nothing.
            Entry::Occupied(entry) if entry.get().0.is_none() => {
                entry.swap_remove();
            }
            Entry::Occupied(mut entry) => entry.get_mut().1 = None,
        }
    }

    pub fn add(&mut self, row: Row) {
        let (_, now) = self.rows.entry(row.identity(&mut self.keys)).or_default();
        *now = Some(row);
    }

    pub fn merge(&mut self, changes: impl IntoIterator<Item = Change>) {
        for (old, new) in changes.into_iter().map(Change::into_sides) {
            if let Some(row) = old {
                self.remove(row);
            }
            if let Some(row) = new {
                self.add(row);
            }
        }
    }

    /// The changes that a subscriber would see, which leaves this empty.
    pub fn take(&mut self, positions: bool) -> Vec<Change> {
        let rows = std::mem::take(&mut self.rows).into_values();
        rows.filter_map(|(old, new)| Change::between(old, new, positions)).collect()
    }
}
