//! Keeps a journal of all that changes the engine, from which it can be built again.
//!
//! Only inputs are stored: definitions and rows, and what final views have sent. No operator's state is, so the
//! format does not depend on the operators. Work is applied as it comes, but its answers and events are held
//! until a sync, which all the work since the last one shares. If that fails, the engine stops.

mod folder;
mod journal;
mod record;
mod restore;
mod retention;
mod rewrite;

use std::collections::HashMap;
use std::sync::Arc;

use tallyflow_operators::value::Row;

use self::folder::Folder;
use self::journal::Journal;
use self::record::{Bytes, Op, Record};
use super::outflow::Outflow;
use super::{Coordinator, Occasion, Work};
use crate::pipeline::Definition;
use crate::plan::Name;
use crate::{Result, StorageStats, Value};

/// The most rows in a record, and about the most in a tick while the engine is restored.
const CHUNK: usize = 4_096;

pub(super) struct Store {
    journal: Journal,
    /// After the journal, so that it is let go last.
    folder: Folder,
    /// The rows and the bytes that each dataset had in the journal when that was last written anew.
    sizes: HashMap<Name, (usize, u64)>,
    /// Whether a dataset has gone since then, or a view for which the rows of a stream may have been kept.
    has_lost_reader: bool,
    /// After a rewrite has failed, the length at which to try again.
    retry_at: u64,
    stats: StorageStats,
}

impl Journal {
    fn append_view(&mut self, Definition { name, text, is_final, .. }: &Definition) {
        self.append(&Record::View { name: &name.value, definition: text, is_final: *is_final });
    }

    fn append_position(&mut self, producer: &str, position: &Value) {
        self.append(&Record::Position { producer, position: Bytes::of(&Row::pack([position.datum()])) });
    }

    /// Appends how far a final view has got, with its history from an index on.
    fn append_outflow(&mut self, view: &str, Outflow { history, sent, .. }: &Outflow, first: usize) {
        let mut layout = first.checked_sub(1).map(|before| &history.sendings[before].layout);
        for sending in history.sendings.range(first..) {
            if !layout.replace(&sending.layout).is_some_and(|last| Arc::ptr_eq(last, &sending.layout)) {
                self.append(&Record::Layout { view, layout: (&*sending.layout).into() });
            }
            self.append(&Record::Sent {
                view,
                version: sending.version,
                rows: sending.rows.iter().map(Bytes::of).collect(),
            });
        }
        self.append(&Record::Frontier { view, sent: *sent, forgotten: history.forgotten });
    }
}

impl Coordinator {
    /// Notes what is about to be done.
    pub(super) fn record_work(&mut self, Work { revision, creates, dropped, batches, occasion }: &Work) {
        let Some(Store { journal, has_lost_reader, .. }) = &mut self.store else { return };
        if *occasion == Occasion::Version {
            journal.append(&Record::Version(self.version));
        }
        for (name, dataset) in &revision.datasets {
            journal.append(&match creates {
                true => Record::Dataset { name, declaration: dataset.declaration.as_deref() },
                false => Record::columns(name, dataset),
            });
        }
        for (view, _) in &revision.views {
            if self.catalog.views.get(&*view.name.value).is_none_or(|old| old.definition.text != view.text) {
                journal.append_view(view);
            }
        }
        dropped.iter().for_each(|name| journal.append(&Record::Drop { name }));
        *has_lost_reader |= !dropped.is_empty()
            && (*occasion == Occasion::Version
                || self.catalog.datasets.values().any(|dataset| dataset.has_passed_rows()));
        for batch in batches {
            let dataset = &*batch.name;
            if batch.writes.iter().any(|writes| writes.clears) {
                journal.append(&Record::Clear { dataset });
            }
            for writes in batch.writes.iter().flat_map(|writes| writes.list.chunks(CHUNK)) {
                journal.append(&match self.catalog.datasets[dataset].schema.passes_rows {
                    true => Record::Passed {
                        dataset,
                        rows: writes.iter().map(|write| Bytes::of(write.row())).collect(),
                    },
                    false => Record::Writes { dataset, writes: writes.iter().map(Op::of).collect() },
                });
            }
        }
        if !journal.is_synced() {
            self.post.hold();
        }
    }

    /// Notes where that has left these datasets and views.
    pub(super) fn record_outcome(&mut self, written: &[Name], views: &[usize], occasion: Occasion) {
        let Some(Store { journal, .. }) = self.store.as_mut().filter(|store| !store.journal.is_synced())
        else {
            return;
        };
        written
            .iter()
            .for_each(|name| journal.append(&Record::progress(name, self.catalog.datasets[name].progress)));
        for view in views.iter().map(|at| &self.catalog.views[*at]) {
            let Some(outflow) = &view.outflow else { continue };
            let sendings = &outflow.history.sendings;
            if occasion != Occasion::Version {
                journal.append(&Record::Lineage { view: &view.name, checksum: view.lineage.checksum });
                journal.append_outflow(&view.name, outflow, sendings.len());
            } else if sendings.back().is_some_and(|last| last.version == self.version) {
                // A frontier that has passed no row can stay behind, as passing that way again sends nothing.
                journal.append_outflow(&view.name, outflow, sendings.len() - 1);
            }
        }
    }

    pub(super) fn record_position(&mut self, producer: &str, position: &Value) {
        self.store.iter_mut().for_each(|store| store.journal.append_position(producer, position));
    }

    /// Notes that the present version begins an epoch.
    pub(super) fn record_epoch(&mut self, id: u64) {
        self.store
            .iter_mut()
            .for_each(|store| store.journal.append(&Record::Epoch { first: self.version, id }));
    }

    /// Notes the idempotency key of the present version.
    pub(super) fn record_key(&mut self, key: &str, time: u64) {
        self.store
            .iter_mut()
            .for_each(|store| store.journal.append(&Record::Key { key, version: self.version, time }));
    }

    /// Whether some work is not yet on disk.
    #[inline]
    pub(crate) fn owes_sync(&self) -> bool {
        self.store.as_ref().is_some_and(|store| !store.journal.is_synced())
    }

    /// Waits until all the work so far is on disk, and lets its events go out.
    pub(crate) fn sync(&mut self) -> Result<()> {
        let Some(store) = &mut self.store else { return Ok(()) };
        store.stats.syncs += 1;
        let outcome = self.failure.clone().map_or_else(|| store.journal.sync(), Err);
        self.post.release(outcome.is_ok());
        outcome.map_err(|error| self.stop(error))
    }

    /// Gives up the folder, and fails.
    fn stop(&mut self, error: crate::Error) -> crate::Error {
        self.store = None;
        self.fail(error.about("the engine has stopped, and must be opened again"))
    }

    pub(super) fn storage_stats(&self) -> Option<StorageStats> {
        self.store.as_ref().map(|store| StorageStats { bytes: store.journal.len(), ..store.stats.clone() })
    }
}
