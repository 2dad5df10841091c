//! Keeps a journal of all that changes the engine, and now and then a checkpoint from which that starts anew.
//!
//! Work is applied as it comes, but its answers and events are held until a sync, which all the work since the last one
//! shares. Its room on the disk is reserved beforehand. If a write or a sync fails even so, the engine stops.

mod checkpoint;
mod head;
mod load;
mod migrate;
mod outline;
mod records;
mod replay;
mod restore;
mod retention;
mod savable;
mod stored_views;

use std::time::Instant;

use tallyflow_operators::value::Row;

use self::records::Appendable;
use self::savable::{maker_of, parts_of};
use super::backlogs::owner_of;
use super::check::Batch;
use super::dataset::Dataset;
use super::idempotency::Use;
use super::{Coordinator, Occasion, Work};
use crate::connector::Provenance;
use crate::data::{Code, Error, Name, Result, StorageStats, Value};
use crate::storage::chunks::encode;
use crate::storage::folder::Folder;
use crate::storage::journal::Journal;
use crate::storage::manifest::Maker;
use crate::storage::record::{Bytes, CHUNK, Op, Record};
use crate::storage::store::Store;
use crate::worker::{Member, SavedPiece, SavingCommand};

/// About how many bytes of journal take as long to replay as one row takes to build into a view.
const BYTES_OF_A_BUILT_ROW: u64 = 32;

/// About the most that a transaction records besides its rows. Any more comes out of the margin.
const BYTES_OF_A_COMMIT: u64 = 512;

const HAS_STOPPED: &str = "the engine has stopped, and must be opened again";

impl Coordinator {
    /// Notes what is about to be done.
    pub(super) fn record_work(
        &mut self,
        Work { revision, creates, dropped, drafts, batches, occasion, .. }: &Work,
    ) {
        let Some(Store { journal, debts, .. }) = &mut self.store else { return };
        let is_stored = revision.views.iter().any(|(view, _)| !view.is_transient);
        debts.bytes += drafts
            .iter()
            .filter(|_| is_stored)
            .map(|(_, draft)| draft.rows as u64 * BYTES_OF_A_BUILT_ROW)
            .sum::<u64>();
        if *occasion == Occasion::Version {
            journal.append(&Record::Version(self.version));
        }
        for (name, dataset) in &revision.datasets {
            if let Some(declaration) =
                dataset.declaration.as_deref().filter(|_| revision.redeclared.contains(name))
            {
                journal.append(&Record::columns(name, dataset));
                journal.append(&Record::Declaration { dataset: name, declaration });
                journal.append(&Record::Expired { dataset: name, before: dataset.expired_before });
            } else if *creates {
                journal.append(&Record::Dataset { name, declaration: dataset.declaration.as_deref() });
            } else {
                journal.append(&Record::columns(name, dataset));
            }
        }
        for (view, _) in revision.views.iter().filter(|(view, _)| !view.is_transient) {
            if self.catalog.views.get(&*view.name.value).is_none_or(|old| old.definition.text != view.text) {
                journal.append_view(view);
            }
        }
        for name in dropped {
            journal.append(&Record::Drop { name });
        }
        // Of all that is dropped, only a dataset takes a version.
        debts.has_dropped_data |= !dropped.is_empty() && *occasion == Occasion::Version;
        // The tables come first, since other rows may be looked up in them as they are replayed.
        let is_table = |batch: &&Batch| self.catalog.datasets.get(&batch.name).is_some_and(Dataset::is_keyed);
        for batch in batches.iter().filter(is_table).chain(batches.iter().filter(|batch| !is_table(batch))) {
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
            journal.append_progress(name, self.catalog.datasets[name].progress);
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

    /// Notes how those of some views' reservoirs now stand that could not be had by replaying their rows.
    pub(super) fn record_reservoirs(&mut self, views: &[usize]) -> Result<()> {
        for at in views {
            let Some(ids) = self.catalog.views[*at].unrecorded.take() else { continue };
            let Some(store) = &mut self.store else { continue };
            let view = &self.catalog.views[*at];
            store.journal.append_reservoirs(view);
            let begun = view.plan.reservoirs.iter().zip(&view.origins);
            for (plan, origin) in
                begun.filter(|(plan, _)| ids.contains(&plan.id) && view.suspension.is_none())
            {
                let owner = owner_of(&view.plan, plan);
                let members =
                    Member::all_of(&view.plan.dataflow.reservoir(plan).segment).filter(|_| plan.can_be_saved);
                let states = members.into_iter().flatten().map(|member| (owner.clone(), member));
                let mut saved = self.workers.save(SavingCommand::Whole(states.collect()))?;
                if let Some((_, refusal)) = saved.refusals.first() {
                    return Err(Error::new(
                        Code::Storage,
                        format!("the state of view `{}` cannot be saved: {refusal}", view.name),
                    ));
                }
                let workers = self.workers.size();
                let maker = if saved.pieces.is_empty() {
                    Maker::default()
                } else {
                    maker_of(&store.program, &self.language, workers)()
                };
                store.journal.append(&Record::Start {
                    reservoir: plan.id,
                    after: self.catalog.saved_up_to(plan, origin),
                    maker,
                });
                for (_, SavedPiece { member, worker, piece, .. }) in saved.pieces.drain(..) {
                    let bytes = &encode(&piece, Vec::new());
                    store.journal.append(&Record::Piece {
                        reservoir: plan.id,
                        member,
                        section: piece.section,
                        worker,
                        bytes,
                    });
                }
            }
        }
        Ok(())
    }

    /// Notes that a view is about to go, whose saved state the next checkpoint can free.
    pub(super) fn record_loss_of(&mut self, view: &str) {
        if let Some((store, view)) = self.store.as_mut().zip(self.catalog.views.get(view)) {
            let retains_rows = view.plan.reservoirs.iter().any(|reservoir| !reservoir.can_be_saved);
            let saved: u64 = parts_of(&view.plan).map(|(_, part)| store.manifest.bytes_of(&part.name)).sum();
            store.debts.bytes += saved + if retains_rows { 2 * store.journal.len() } else { 0 };
        }
    }

    /// Refuses some work if the disk has no room for its rows. Unless it only `frees` room, it must leave a margin.
    #[inline]
    pub(super) fn require_disk_room<'r>(
        &mut self,
        rows: impl Iterator<Item = &'r Row>,
        frees: bool,
    ) -> Result<()> {
        let Some(store) = &mut self.store else { return Ok(()) };
        let bytes: usize = rows.map(|row| row.datums().as_bytes().len() + 4).sum();
        let margin = if frees { 0 } else { store.margin() };
        let outcome = store.journal.reserve(bytes as u64 + BYTES_OF_A_COMMIT + margin);
        if outcome.as_ref().is_err_and(|error| error.code() == Code::DiskFull) {
            store.note_full_disk();
            self.review_at(Instant::now());
        }
        outcome
    }

    /// The folder, of which a backup is to be taken.
    pub(crate) fn folder(&self) -> Result<Folder> {
        let folder = self.store.as_ref().map(|store| store.folder.clone());
        folder.ok_or_else(|| {
            Error::new(Code::Unavailable, "this engine has no folder, and so nothing to back up")
        })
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

    pub(super) fn record_provenance(&mut self, dataset: &str, provenance: Option<&Provenance>) {
        if let Some(store) = &mut self.store {
            store.journal.append(&Record::Provenance { dataset, provenance: provenance.cloned() });
        }
    }

    /// Whether some work is not yet on disk.
    #[inline]
    pub(crate) fn owes_sync(&self) -> bool {
        self.store.as_ref().map_or(self.has_lost_work, |store| !store.journal.is_synced())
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
            return self.failure.clone().filter(|_| self.has_lost_work).map_or(Ok(None), Err);
        };
        let outcome = match &self.failure {
            Some(failure) => Err(failure.clone()),
            None => write(&mut store.journal),
        };
        outcome.map(Some).map_err(|error| self.stop(error))
    }

    /// Releases the folder, and refuses all later work with this error.
    fn stop(&mut self, error: Error) -> Error {
        self.has_lost_work = self.owes_sync();
        self.checkpoint = None;
        self.store = None;
        self.fail(error.about(HAS_STOPPED))
    }

    pub(super) fn storage_stats(&self) -> Option<StorageStats> {
        self.store.as_ref().map(|store| StorageStats {
            bytes: store.journal.len() + store.manifest.bytes(),
            syncs: store.stats.syncs + store.journal.syncs(),
            ..store.stats.clone()
        })
    }
}
