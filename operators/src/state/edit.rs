//! The unit of change that state takes in and gives out.

use serde::{Deserialize, Serialize};

use crate::value::{Key, KeyBuf, Row, SortKey};

/// How many edits ahead a pass over them fetches long rows.
const AHEAD: usize = 12;

/// The net change to one identity: an add, a remove, or a row's old and new forms, which differ.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edit {
    /// The row before, if there was one.
    pub old: Option<Row>,
    /// The row after, if there is one.
    pub new: Option<Row>,
}

impl Edit {
    /// The most bytes that one takes in a list that grows by doubling.
    pub(crate) const IN_A_LIST: usize = 2 * size_of::<Edit>();

    /// The change from `old` to `new`, unless they are the same.
    #[inline]
    pub fn between(old: Option<Row>, new: Option<Row>) -> Option<Edit> {
        (old != new).then_some(Edit { old, new })
    }

    /// A row that was not there before.
    #[inline]
    pub fn add(row: Row) -> Edit {
        Edit { old: None, new: Some(row) }
    }

    /// A row that has gone.
    #[inline]
    pub fn remove(row: Row) -> Edit {
        Edit { old: Some(row), new: None }
    }

    /// The old row with -1, then the new row with 1.
    #[inline]
    pub fn sides(&self) -> impl Iterator<Item = (&Row, i64)> {
        self.old.iter().map(|row| (row, -1)).chain(self.new.iter().map(|row| (row, 1)))
    }

    /// Starts to bring its rows into the processor's cache, if they are long.
    #[inline]
    pub fn prefetch(&self) {
        self.sides().for_each(|(row, _)| row.prefetch());
    }

    /// The edit under its key, or if it changes that, each of its halves under its own.
    #[inline]
    pub fn by_key(self, columns: &[SortKey], keys: &mut KeyBuf) -> impl Iterator<Item = (Key, Edit)> + use<> {
        let mut key = |row: &Row| keys.position(row, columns);
        match (self.old.as_ref().map(&mut key), self.new.as_ref().map(&mut key)) {
            (Some(from), Some(to)) if from == to => [Some((to, self)), None],
            (from, to) => [from.zip(self.old.map(Edit::remove)), to.zip(self.new.map(Edit::add))],
        }
        .into_iter()
        .flatten()
    }
}

/// Appends, without a copy if there is nothing to append to.
#[inline]
pub fn move_edits(from: &mut Vec<Edit>, to: &mut Vec<Edit>) {
    if to.is_empty() { std::mem::swap(from, to) } else { to.append(from) }
}

/// A copy of some edits, whose long rows are fetched on the way, since they are about to be read.
pub fn copy_warm(edits: &[Edit]) -> Vec<Edit> {
    let copy = |(at, edit): (usize, &Edit)| {
        if let Some(ahead) = edits.get(at + AHEAD) {
            ahead.prefetch();
        }
        edit.clone()
    };
    edits.iter().enumerate().map(copy).collect()
}

/// Drops some edits whose long rows may have left the processor's cache, and overlaps the waits for those.
pub fn drop_cold(edits: Vec<Edit>) {
    let mut edits = edits.into_iter();
    while edits.next().is_some() {
        if let Some(ahead) = edits.as_slice().get(AHEAD) {
            ahead.prefetch();
        }
    }
}

/// How many rows these edits add, less those that they remove.
pub fn growth(edits: &[Edit]) -> isize {
    edits.iter().flat_map(Edit::sides).map(|(_, diff)| diff as isize).sum()
}

/// How many more bytes the rows hold outside themselves after these edits.
pub fn growth_in_bytes(edits: &[Edit]) -> isize {
    edits.iter().flat_map(Edit::sides).map(|(row, diff)| row.heap_size() as isize * diff as isize).sum()
}
