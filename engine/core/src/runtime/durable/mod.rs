//! Keeps a journal of all that changes the engine, from which it can be built again.
//!
//! Only inputs are stored: definitions and rows, and what final views have sent. No operator's state is, so the
//! format does not depend on the operators. Work is applied as it comes, but its answers and events are held
//! until a sync, which all the work since the last one shares. If that fails, the engine stops.

mod migrate;
mod records;
mod restore;
mod retention;
mod rewrite;

use self::records::Appendable;
use super::idempotency::Use;
use super::{Coordinator, Occasion, Work};
use crate::connector::Provenance;
use crate::data::{Name, Result, StorageStats, Value};
use crate::storage::journal::Journal;
use crate::storage::record::{Bytes, CHUNK, Op, Record};
use crate::storage::store::Store;

const HAS_STOPPED: &str = "the engine has stopped, and must be opened again";

impl Coordinator {
    /// Notes what is about to be done.
    pub(super) fn record_work(
        &mut self,
        Work { revision, creates, dropped, emptied, batches, occasion, .. }: &Work,
    ) {
        if self.rewrite.is_some() {
            let created = revision.datasets.iter().map(|(name, _)| name).filter(|_| *creates);
            self.end_rewrite_of(created.chain(dropped).chain(emptied));
        }
        let Some(Store { journal, has_dropped_data, has_lost_reader, .. }) = &mut self.store else { return };
        if *occasion == Occasion::Version {
            journal.append(&Record::Version(self.version));
        }
        for (name, dataset) in &revision.datasets {
            if *creates {
                journal.append(&Record::Dataset { name, declaration: dataset.declaration.as_deref() });
            } else {
                journal.append(&Record::columns(name, dataset));
            }
        }
        for (view, _) in &revision.views {
            if self.catalog.views.get(&*view.name.value).is_none_or(|old| old.definition.text != view.text) {
                journal.append_view(view);
            }
        }
        for name in dropped {
            journal.append(&Record::Drop { name });
        }
        if !dropped.is_empty() {
            // Of all that is dropped, only a dataset takes a version.
            *has_dropped_data |= *occasion == Occasion::Version;
            *has_lost_reader |= self.catalog.datasets.values().any(|dataset| dataset.has_passed_rows());
        }
        for batch in batches {
            let dataset = &*batch.name;
            if let Some(verdict) = &batch.time
                && !verdict.heard.is_empty()
            {
                let producers = verdict.heard.iter().map(|(name, producer)| (&**name, *producer)).collect();
                journal.append(&Record::Producers { dataset, producers });
            }
            if batch.writes.iter().any(|writes| writes.clears) {
                journal.append(&Record::Clear { dataset });
            }
            for writes in batch.writes.iter().flat_map(|writes| writes.list.chunks(CHUNK)) {
                if self.catalog.datasets[dataset].schema.passes_rows {
                    let rows = writes.iter().map(|write| Bytes::of(write.row())).collect();
                    journal.append(&Record::Passed { dataset, rows });
                } else {
                    journal.append(&Record::Writes { dataset, writes: writes.iter().map(Op::of).collect() });
                }
            }
        }
        if !journal.is_synced() {
            self.outbox.hold();
        }
    }

    /// Notes where the work has left these datasets and views.
    pub(super) fn record_outcome(&mut self, written: &[Name], views: &[usize], occasion: Occasion) {
        let Some(Store { journal, .. }) = &mut self.store else { return };
        // Work that recorded nothing, such as a read, has no outcome to record.
        if !journal.has_open_group() {
            return;
        }
        for name in written {
            journal.append(&Record::progress(name, self.catalog.datasets[name].progress));
        }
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
        if let Some(store) = &mut self.store {
            store.journal.append_position(producer, position);
        }
    }

    /// Notes that the present version begins an epoch.
    pub(super) fn record_epoch(&mut self, id: u64) {
        if let Some(store) = &mut self.store {
            store.journal.append(&Record::Epoch { first: self.version, id });
        }
    }

    pub(super) fn record_key(&mut self, key: &str, used: Use) {
        if let Some(store) = &mut self.store {
            store.journal.append(&Record::key(key, used));
        }
    }

    pub(super) fn record_declaration(&mut self, dataset: &str, declaration: &str) {
        if let Some(store) = &mut self.store {
            store.journal.append(&Record::Declaration { dataset, declaration });
        }
    }

    pub(super) fn record_provenance(&mut self, dataset: &str, provenance: Option<&Provenance>) {
        if let Some(store) = &mut self.store {
            store.journal.append(&Record::Provenance { dataset, provenance: provenance.cloned() });
        }
    }

    /// Whether some work is not yet on disk.
    #[inline]
    pub(crate) fn owes_sync(&self) -> bool {
        self.store.as_ref().is_some_and(|store| !store.journal.is_synced())
    }

    /// Whether some has yet to be written even to the file.
    pub(crate) fn has_open_group(&self) -> bool {
        self.store.as_ref().is_some_and(|store| store.journal.has_open_group())
    }

    /// Waits until all the work so far is on disk.
    pub(crate) fn sync(&mut self) -> Result<()> {
        self.with_journal(Journal::sync).map(drop)
    }

    /// Ends the journal's open group, and returns a way for another thread to wait until that is on disk.
    pub(crate) fn end_group(&mut self) -> Result<impl FnOnce() -> Result<()> + Send + use<>> {
        let sync = self.with_journal(Journal::end_group)?;
        Ok(move || sync.map_or(Ok(()), |sync| sync().map_err(|error| error.about(HAS_STOPPED))))
    }

    /// Writes to the journal, if there is one. If that fails or the engine has, it stops.
    fn with_journal<T>(&mut self, write: impl FnOnce(&mut Journal) -> Result<T>) -> Result<Option<T>> {
        let Some(store) = self.store.as_mut().filter(|store| !store.journal.is_synced()) else {
            return Ok(None);
        };
        let outcome = match &self.failure {
            Some(failure) => Err(failure.clone()),
            None => write(&mut store.journal),
        };
        outcome.map(Some).map_err(|error| self.stop(error))
    }

    /// Releases the folder, and refuses all later work with this error.
    fn stop(&mut self, error: crate::data::Error) -> crate::data::Error {
        self.rewrite = None;
        self.store = None;
        self.fail(error.about(HAS_STOPPED))
    }

    pub(super) fn storage_stats(&self) -> Option<StorageStats> {
        self.store.as_ref().map(|store| StorageStats {
            bytes: store.journal.len(),
            syncs: store.stats.syncs + store.journal.syncs(),
            ..store.stats.clone()
        })
    }
}
