//! Keeps a stream's rows in the journal for the reservoirs that cannot be saved, to be filled again from.

use std::collections::HashMap;

use tallyflow_operators::value::Datum;

use super::records::Appendable;
use crate::data::{Name, Result};
use crate::logical::Slot;
use crate::runtime::catalog::Catalog;
use crate::runtime::progress::Progress;
use crate::storage::journal::Records;
use crate::storage::record::{Bytes, Record};
use crate::storage::scribe::Draft;

/// What is needed of each stream. One of which nothing is has no entry.
pub(super) struct Retention(HashMap<Name, NeededRows>);

struct NeededRows {
    /// The rows after this arrival are needed, if they are from this time on.
    after: i64,
    since: i64,
    time: Option<Slot>,
    /// The version at which the stream was created.
    born: u64,
    progress: Progress,
}

impl Retention {
    pub fn of(catalog: &Catalog) -> Retention {
        let mut needs = HashMap::<Name, NeededRows>::new();
        for view in catalog.views.values() {
            let reservoirs = view
                .plan
                .reservoirs
                .iter()
                .zip(&view.origins)
                .filter(|(reservoir, _)| !reservoir.can_be_saved);
            for (reservoir, origin) in reservoirs {
                for source in reservoir.sources.iter().filter(|source| source.is_stream) {
                    // A final view needs none of the rows that it has done with.
                    let since = view.outflow.as_ref().map_or(i64::MIN, |outflow| {
                        outflow.timeline.earliest_needed(&source.dataset, outflow.sent)
                    });
                    let dataset = &catalog.datasets[&source.dataset];
                    let after = origin.missed_of(&source.dataset);
                    let first = NeededRows {
                        after,
                        since,
                        time: dataset.time_slot(),
                        born: dataset.born,
                        progress: dataset.progress,
                    };
                    let need = needs.entry(source.dataset.clone()).or_insert(first);
                    need.after = need.after.min(after);
                    need.since = need.since.min(since);
                }
            }
        }
        Retention(needs)
    }

    /// Gives a draft the rows that are needed from the old journal, and now and then the watermark that they had reached.
    pub fn copy(&self, old: &Records, draft: &mut Draft) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let mut version = 0;
        let mut unmarked = HashMap::<Name, usize>::new();
        old.read(|record, _| {
            // An earlier dataset may have had the same name.
            let need_of = |dataset: &str| self.0.get(dataset).filter(|need| version >= need.born);
            match record {
                Record::Version(reached) => version = reached,
                Record::Passed { dataset, mut rows } if let Some(need) = need_of(dataset) => {
                    rows.retain(|row| need.includes(*row));
                    if !rows.is_empty() {
                        *unmarked.entry(dataset.into()).or_default() += rows.len();
                        draft.journal.append(&Record::Passed { dataset, rows });
                    }
                }
                Record::Progress { dataset, watermark, .. }
                    if let Some(need) = need_of(dataset)
                        && let Some(rows) = unmarked.get_mut(dataset).filter(|rows| **rows >= 1_024) =>
                {
                    *rows = 0;
                    draft.journal.append_progress(dataset, Progress { watermark, ..need.progress });
                }
                _ => {}
            }
            draft.journal.flush_draft()?;
            draft.require_wanted()
        })
    }
}

impl NeededRows {
    fn includes(&self, row: Bytes<'_>) -> bool {
        let row = row.row();
        row.get(0) > Datum::Int(self.after) && self.time.is_none_or(|slot| row.time(slot) >= Some(self.since))
    }
}
