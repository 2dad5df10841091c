//! Writes the journal anew with only what is still needed, once that is less than about half of it, or a dataset
//! has been dropped. Commits go on meanwhile.
//!
//! 1. Each table is scanned in slices, and the draft gets those, with the changes to the rows that it has already.
//! 2. At the *cut* it has every table as of one version. It gets all else that the engine has then.
//! 3. It gets the groups that the journal has gained since, as they are, and takes the journal's place.
//!
//! Each rewrite follows at least as many bytes of commits as it writes, or the deletion of half the rows, so its cost
//! for each change is constant.

use std::collections::HashMap;
use std::time::Instant;

use tallyflow_operators::state::table::{Addressing, Write};
use tallyflow_operators::value::Row;

use super::records::Appendable;
use super::retention::Retention;
use crate::data::{Code, Error, Name, Result};
use crate::runtime::Coordinator;
use crate::runtime::pace::Pace;
use crate::runtime::progress::Progress;
use crate::runtime::rewriting::{Copied, Cut, Rewrite};
use crate::runtime::tasks::Task;
use crate::storage::journal::Encoded;
use crate::storage::record::{Bytes, CHUNK, Op, Record};
use crate::storage::scribe::Scribe;
use crate::worker::Scanned;

/// So many bytes are written within a few milliseconds, and so need neither slices nor a thread.
const SMALL: u64 = 2 << 20;

/// The most slices that may wait to be written.
const MOST_WAITING: usize = 4;

const IS_UNDER_WAY: &str = "a rewrite is under way";

impl Coordinator {
    /// Starts to write the journal anew if that is due.
    pub(crate) fn compact(&mut self) {
        let rows_of = |name: &Name| self.catalog.datasets.get(name).map_or(0, |dataset| dataset.rows);
        let Some(store) = self.store.as_ref().filter(|store| self.rewrite.is_none() && store.is_due(rows_of))
        else {
            return;
        };
        let in_tables: usize = self.catalog.datasets.values().map(|dataset| dataset.bytes).sum();
        let has_stream = self.catalog.datasets.values().any(|dataset| dataset.has_passed_rows());
        let is_small = in_tables as u64 <= SMALL && (!has_stream || store.journal.len() <= 2 * SMALL);
        let draft = match store.folder.draft() {
            Ok(draft) => draft,
            Err(error) => {
                _ = self.give_up_rewrite(error);
                return;
            }
        };

        let mut scribe = Scribe::new(draft, self.has_thread && !is_small);
        let version = self.version;
        scribe.give(move |draft| {
            draft.journal.append(&Record::Version(version));
            Ok(())
        });
        let number = self.tasks.number();
        self.rewrite =
            Some(Rewrite { scribe, number, datasets: Default::default(), pace: Pace::default(), cut: None });
        self.tasks.add(Task::Rewrite);
        if self.most_in_slice.is_none() && (is_small || !self.has_thread) {
            // If this fails the engine has stopped, which the next job is told.
            _ = self.finish_task(&Task::Rewrite);
        }
    }

    /// Does a slice of the rewrite, and returns whether that has ended.
    pub(in crate::runtime) fn rewrite_slice(&mut self) -> Result<bool> {
        let Some(rewrite) = &mut self.rewrite else { return Ok(true) };
        if !rewrite.scribe.has_at_most(if rewrite.cut.is_some() { 0 } else { MOST_WAITING }) {
            return Ok(false);
        }
        let is_copied = |name: &&Name| rewrite.datasets.get(*name).is_some_and(|copied| copied.is_done);
        let outcome = match self.catalog.datasets.keys().find(|name| !is_copied(name)).cloned() {
            _ if rewrite.cut.is_some() => self.catch_up(),
            Some(dataset) => self.copy_slice(dataset),
            None => self.cut(),
        };
        if let Err(error) = outcome {
            self.give_up_rewrite(error)?;
        }
        Ok(self.rewrite.is_none())
    }

    fn copy_slice(&mut self, name: Name) -> Result<()> {
        let rows = self.slice_rows(self.rewrite.as_ref().expect(IS_UNDER_WAY).pace);
        let rewrite = self.rewrite.as_mut().expect(IS_UNDER_WAY);
        if !rewrite.datasets.contains_key(&name) {
            let dataset = &self.catalog.datasets[&name];
            let mut records = Encoded::default();
            records.append(&Record::Dataset { name: &name, declaration: dataset.declaration.as_deref() });
            records.append(&Record::columns(&name, dataset));
            rewrite.scribe.give(move |draft| {
                draft.journal.append_all(records);
                Ok(())
            });
            rewrite.datasets.insert(name.clone(), Copied::default());
        }
        let start = Instant::now();
        let scanned = self.workers.dump(&name, rewrite.number, Some(rows))?;
        rewrite.pace.follow(start.elapsed());
        rewrite.datasets[&name].is_done = scanned.is_done;
        self.write_scanned(name, scanned);
        Ok(())
    }

    fn write_scanned(&mut self, name: Name, scanned: Scanned) {
        let rewrite = self.rewrite.as_mut().expect(IS_UNDER_WAY);
        let copied = &mut rewrite.datasets[&name];
        copied.rows += scanned.rows.len();
        copied.bytes += scanned.rows.iter().map(|row| 2 + row.datums().as_bytes().len() as u64).sum::<u64>();
        let dataset = &self.catalog.datasets[&name];
        let (addressing, progress) = (dataset.addressing(), dataset.progress);
        rewrite.scribe.give(move |draft| {
            for writes in as_writes(scanned, addressing).chunks(CHUNK) {
                draft
                    .journal
                    .append(&Record::Writes { dataset: &name, writes: writes.iter().map(Op::of).collect() });
                draft.journal.append(&Record::progress(&name, progress));
            }
            draft.journal.flush_draft()
        });
    }

    /// Gives the draft the tables' last changes, and all else that the engine could be restored from.
    fn cut(&mut self) -> Result<()> {
        self.sync()?;
        for (name, scanned) in self.end_scans()? {
            self.write_scanned(name, scanned);
        }
        let (before_streams, after_streams) = (self.records_of_datasets(), self.records_of_views());
        let retention = Retention::of(&self.catalog);
        let progress = self.catalog.datasets.iter().map(|(name, dataset)| (name.clone(), dataset.progress));
        let progress = HashMap::<Name, Progress>::from_iter(progress);
        let limits = self.language.limits;

        let store = self.store.as_mut().expect("only a durable engine has a journal");
        let old = store.journal.records()?;
        let rewrite = self.rewrite.as_mut().expect(IS_UNDER_WAY);
        rewrite.cut = Some(Cut {
            copied: old.len(),
            had_dropped_data: std::mem::take(&mut store.has_dropped_data),
            had_lost_reader: std::mem::take(&mut store.has_lost_reader),
        });
        rewrite.scribe.give(move |draft| {
            draft.journal.append_all(before_streams);
            // The rows of a dataset that keeps none are only in the old journal.
            retention.sift(&old, &limits, |runs| {
                for run in runs {
                    let dataset = &*run.dataset;
                    draft
                        .journal
                        .append(&Record::Passed { dataset, rows: run.rows.iter().map(Bytes::of).collect() });
                    draft.journal.append(&Record::progress(dataset, run.progress(progress[dataset])));
                }
                draft.journal.flush_draft()?;
                draft.require_wanted()
            })?;
            draft.journal.append_all(after_streams);
            draft.journal.complete()
        });
        Ok(())
    }

    /// Ends the scans of the tables, and returns the last changes that each has seen.
    fn end_scans(&mut self) -> Result<Vec<(Name, Scanned)>> {
        let rewrite = self.rewrite.as_ref().expect(IS_UNDER_WAY);
        let mut ends = Vec::new();
        for name in rewrite.datasets.keys() {
            ends.push((name.clone(), self.workers.dump(name, rewrite.number, None)?));
        }
        Ok(ends)
    }

    fn records_of_datasets(&self) -> Encoded {
        let mut records = Encoded::default();
        records.append(&Record::Version(self.version));
        for (producer, position) in &self.positions {
            records.append_position(producer, position);
        }
        for (first, id) in self.outbox.log.borrow().epochs() {
            records.append(&Record::Epoch { first, id });
        }
        for (key, used) in self.keys.iter() {
            records.append(&Record::key(key, used));
        }
        for (dataset, provenance) in &self.catalog.provenances {
            records.append(&Record::Provenance { dataset, provenance: Some(provenance.clone()) });
        }
        // Any of these may have changed since the dataset's first slice.
        for (name, dataset) in &self.catalog.datasets {
            records.append(&Record::columns(name, dataset));
            if let Some(producers) = self.catalog.producers.get(name) {
                let declaration =
                    dataset.declaration.as_deref().expect("only a declared dataset has a clock");
                records.append(&Record::Declaration { dataset: name, declaration });
                records.append(&Record::Producers { dataset: name, producers: producers.iter().collect() });
            }
        }
        records
    }

    fn records_of_views(&self) -> Encoded {
        let mut records = Encoded::default();
        for (name, dataset) in &self.catalog.datasets {
            records.append(&Record::progress(name, dataset.progress));
        }
        for (name, view) in &self.catalog.views {
            records.append_view(&view.definition);
            if let Some(outflow) = &view.outflow {
                records.append(&Record::Lineage { view: name, checksum: view.lineage.checksum });
                records.append_outflow(name, outflow, 0);
            }
        }
        records
    }

    /// Gives the draft what the journal has gained. If that is little, the draft then takes its place.
    fn catch_up(&mut self) -> Result<()> {
        self.sync()?;
        let store = self.store.as_mut().expect("only a durable engine has a journal");
        let rewrite = self.rewrite.as_mut().expect(IS_UNDER_WAY);
        let old = store.journal.records()?;
        let offset = std::mem::replace(&mut rewrite.cut.as_mut().expect("it has been cut").copied, old.len());
        if old.len() - offset > SMALL {
            rewrite.scribe.give(move |draft| draft.journal.copy_groups(&old, offset));
            return Ok(());
        }

        let mut draft = rewrite.scribe.take()?;
        if old.len() > offset {
            draft.copy_groups(&old, offset)?;
        }
        drop(old);
        let Rewrite { datasets, .. } = self.rewrite.take().expect(IS_UNDER_WAY);
        let sizes = datasets.into_iter().map(|(name, copied)| (name, (copied.rows, copied.bytes)));
        let old = match store.adopt(draft, sizes.collect()) {
            Ok(old) => old,
            Err(error) => return Err(self.stop(error)),
        };
        // Closing a large file that has lost its name takes as long as freeing its blocks.
        if self.has_thread && old.len() > 8 * SMALL {
            _ = std::thread::Builder::new().name("tallyflow close".into()).spawn(move || drop(old));
        }
        Ok(())
    }

    /// Ends the rewrite, if it has begun to copy a dataset whose table is about to go. Another may then be due.
    pub(super) fn end_rewrite_of<'n>(&mut self, mut datasets: impl Iterator<Item = &'n Name>) {
        let Some(rewrite) = self.rewrite.as_ref().filter(|rewrite| rewrite.cut.is_none()) else { return };
        if datasets.any(|name| rewrite.datasets.contains_key(name)) {
            self.discard_rewrite();
        }
    }

    pub(super) fn discard_rewrite(&mut self) {
        if self.rewrite.as_ref().is_some_and(|rewrite| rewrite.cut.is_none()) {
            // If this fails the workers have stopped, which the next tick is told.
            _ = self.end_scans();
        }
        let cut = self.rewrite.take().and_then(|rewrite| rewrite.cut);
        if let Some(store) = &mut self.store {
            store.folder.discard_draft();
            store.has_dropped_data |= cut.as_ref().is_some_and(|cut| cut.had_dropped_data);
            store.has_lost_reader |= cut.as_ref().is_some_and(|cut| cut.had_lost_reader);
        }
    }

    /// Ends a rewrite that has failed. The engine stops, unless the old journal is as good as ever.
    fn give_up_rewrite(&mut self, error: Error) -> Result<()> {
        self.discard_rewrite();
        match &mut self.store {
            None => Err(error),
            Some(store) if error.code() == Code::Storage && store.folder.has_journal() => {
                // There may be room to add to it. The next try waits until it has grown by a quarter.
                store.retry_at = store.journal.len() / 4 * 5;
                store.stats.rewrite_error = Some(error);
                Ok(())
            }
            Some(_) => Err(self.stop(error)),
        }
    }
}

/// The writes that bring a table from the last slice to this one.
fn as_writes(Scanned { edits, rows, .. }: Scanned, addressing: Addressing) -> Vec<Write> {
    let delete = |row: Row| match addressing {
        Addressing::Key(_) => Write::Delete(Row::pack(addressing.address(&row))),
        Addressing::Bag => Write::Delete(row),
    };
    // A row of a bag is never changed, and a keyed one that is inserted replaces its old form.
    let changes = edits.into_iter().filter_map(|edit| edit.new.map(Write::Insert).or(edit.old.map(delete)));
    changes.chain(rows.into_iter().map(Write::Insert)).collect()
}
