//! Moves edits between workers.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use timely::dataflow::Stream;
use timely::dataflow::operators::Exchange;
use timely::dataflow::operators::vec::{Broadcast, Map};

use crate::ops::operator::{Edit, Tick};
use crate::value::{KeyBuf, Row};

/// A changing set of rows.
pub type Edits<'scope> = Stream<'scope, Tick, Vec<Edit>>;

/// The number that picks the worker for a key. It is stable only within one build, so never store it.
#[inline]
pub fn shard_of(key: &[u8]) -> u64 {
    FixedState::default().hash_one(key)
}

/// Sends each row to the worker that owns its values in `columns`, or to the first if there are no columns.
/// An edit that changes those values is split in two.
pub fn shuffle(edits: Edits<'_>, columns: Vec<usize>) -> Edits<'_> {
    if columns.is_empty() {
        return edits.exchange(|_| 0);
    }
    let mut keys = KeyBuf::default();
    let mut shard = move |row: &Row| shard_of(keys.encode(columns.iter().map(|at| row.get(*at))));
    let addressed = edits.flat_map(move |edit: Edit| edit.split_by(&mut shard));
    addressed.exchange(|(shard, _)| *shard).map(|(_, edit)| edit)
}

/// Sends every edit to every worker.
pub fn broadcast(edits: Edits<'_>) -> Edits<'_> {
    edits.broadcast()
}
