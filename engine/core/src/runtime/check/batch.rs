//! The writes that a transaction has for one dataset, divided among the workers.

use std::borrow::Cow;

use tallyflow_operators::state::hash::shard_of;
use tallyflow_operators::state::table::{Addressing, Writes};
use tallyflow_operators::value::KeyBuf;

use super::time::{Judge, TimeVerdict};
use crate::data::Name;
use crate::runtime::dataset::Dataset;
use crate::runtime::progress::Progress;

/// What a transaction does to one dataset.
pub(crate) struct Batch {
    pub name: Name,
    /// The dataset's new form, if its columns or their inferred types may have changed.
    pub changed: Option<Dataset>,
    pub progress: Progress,
    /// What the rows say of the dataset's time, if it has a clock.
    pub time: Option<Box<TimeVerdict>>,
    /// The writes for each worker. It may be empty if there are none at all.
    pub writes: Vec<Writes>,
}

impl Batch {
    /// A batch that has no writes.
    pub fn empty(name: Name, progress: Progress) -> Batch {
        Batch { name, changed: None, progress, time: None, writes: Vec::new() }
    }

    /// One that gives each of some writes to the worker that owns its row.
    pub fn routed(
        name: Name,
        progress: Progress,
        all: Writes,
        addressing: Addressing,
        workers: usize,
    ) -> Batch {
        if workers == 1 {
            return Batch { writes: vec![all], ..Batch::empty(name, progress) };
        }
        let mut keys = KeyBuf::default();
        let mut writes = vec![Writes { clears: all.clears, list: Vec::new() }; workers];
        for write in all.list {
            writes[owner_of(keys.encode(addressing.address(write.row())), workers)].list.push(write);
        }
        Batch { writes, ..Batch::empty(name, progress) }
    }
}

/// A dataset that the transaction changes, and its [`Batch`] so far.
pub(super) struct BatchBuilder<'a> {
    pub name: &'a Name,
    pub dataset: Cow<'a, Dataset>,
    pub progress: Progress,
    pub judge: Option<Box<Judge<'a>>>,
    pub writes: Vec<Writes>,
}

impl BatchBuilder<'_> {
    pub(super) fn into_batch(self) -> Batch {
        let BatchBuilder { name, dataset, mut progress, judge, writes } = self;
        let changed = if let Cow::Owned(dataset) = dataset { Some(dataset) } else { None };
        let time = match judge {
            Some(judge) => {
                let verdict = judge.finish(&mut progress);
                Some(Box::new(verdict))
            }
            None => None,
        };
        Batch { name: name.clone(), changed, progress, time, writes }
    }
}

/// The worker that has the rows with this address.
#[inline]
pub(super) fn owner_of(address: &[u8], workers: usize) -> usize {
    (shard_of(address) % workers as u64) as usize
}
