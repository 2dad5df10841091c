//! Writes the journal anew with only what is still needed, once that is less than about half of it, or a dataset
//! has been dropped.
//!
//! Commits wait meanwhile. Each rewrite follows at least as many bytes of commits as it writes, or the
//! deletion of half the rows, so its cost for each change is constant.

use std::collections::HashMap;

use super::retention::Retention;
use crate::data::{Code, Name, Result};
use crate::runtime::Coordinator;
use crate::storage::journal::Journal;
use crate::storage::record::{Bytes, CHUNK, Op, Record};
use crate::storage::store::Store;

/// How many rows each dataset has in a journal, and how many bytes they take.
type Sizes = HashMap<Name, (usize, u64)>;

impl Coordinator {
    /// Writes the journal anew if it is due. Everything must be on disk.
    pub(crate) fn compact(&mut self) {
        let rows_of = |name: &Name| self.catalog.datasets.get(name).map_or(0, |dataset| dataset.rows);
        let Some(mut store) = self.store.take_if(|store| store.is_due(rows_of)) else { return };
        let outcome = match self.write_draft(&store) {
            Ok((journal, sizes)) => store.adopt(journal, sizes),
            // The old journal is as good as ever, and there may be room to add to it.
            Err(error) if error.code() == Code::Storage && store.folder.has_journal() => {
                store.folder.discard_draft();
                // The next try waits until it has grown by a quarter.
                store.retry_at = store.journal.len() / 4 * 5;
                store.stats.rewrite_error = Some(error);
                Ok(())
            }
            Err(error) => Err(error),
        };
        self.store = Some(store);
        if let Err(error) = outcome {
            _ = self.stop(error);
        }
    }

    /// Writes a whole new journal beside the old one, and returns it with the sizes that [`Self::copy`] gives.
    fn write_draft(&mut self, store: &Store) -> Result<(Journal, Sizes)> {
        let mut draft = store.folder.draft()?;
        let sizes = self.copy(&store.journal, &mut draft)?;
        draft.complete()?;
        Ok((draft, sizes))
    }

    /// Appends all that the engine could be restored from, and returns the rows and bytes of each dataset that
    /// keeps rows.
    fn copy(&mut self, old: &Journal, new: &mut Journal) -> Result<Sizes> {
        let mut sizes = HashMap::new();
        new.append(&Record::Version(self.version));
        for (producer, position) in &self.positions {
            new.append_position(producer, position);
        }
        for (first, id) in self.outbox.log.borrow().epochs() {
            new.append(&Record::Epoch { first, id });
        }
        for (key, used) in self.keys.iter() {
            new.append(&Record::key(key, used));
        }
        for (dataset, provenance) in &self.catalog.provenances {
            new.append(&Record::Provenance { dataset, provenance: Some(provenance.clone()) });
        }
        for (name, dataset) in &self.catalog.datasets {
            new.append(&Record::Dataset { name, declaration: dataset.declaration.as_deref() });
            new.append(&Record::columns(name, dataset));
            if let Some(producers) = self.catalog.producers.get(name) {
                new.append(&Record::Producers { dataset: name, producers: producers.iter().collect() });
            }
            let start = new.len();
            self.workers.dump(name, |rows| {
                for rows in rows.chunks(CHUNK) {
                    let writes = rows.iter().map(|row| (Op::Insert, Bytes::of(row))).collect();
                    new.append(&Record::Writes { dataset: name, writes });
                    new.append(&Record::progress(name, dataset.progress));
                }
            })?;
            sizes.insert(name.clone(), (dataset.rows, new.len() - start));
        }
        // The rows of a dataset that keeps none are only in the old journal.
        Retention::of(&self.catalog).sift(old, &self.language.limits, |runs| {
            for run in runs {
                let dataset = &*run.dataset;
                new.append(&Record::Passed { dataset, rows: run.rows.iter().map(Bytes::of).collect() });
                new.append(&Record::progress(dataset, run.progress(self.catalog.datasets[dataset].progress)));
            }
            Ok(())
        })?;
        for (name, dataset) in &self.catalog.datasets {
            new.append(&Record::progress(name, dataset.progress));
        }
        for (name, view) in &self.catalog.views {
            new.append_view(&view.definition);
            if let Some(outflow) = &view.outflow {
                new.append(&Record::Lineage { view: name, checksum: view.lineage.checksum });
                new.append_outflow(name, outflow, 0);
            }
        }
        Ok(sizes)
    }
}
