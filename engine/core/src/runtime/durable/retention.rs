//! Which rows of the datasets that keep none must stay on disk, for their views to be built again.

use std::collections::{HashMap, HashSet};

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use tallyflow_operators::expr::{Scope, Scratch};
use tallyflow_operators::value::{Datum, Datums, Key, KeyBuf, Row};

use crate::data::{Limits, Name, Result};
use crate::logical::{Slot, back};
use crate::runtime::catalog::Catalog;
use crate::runtime::progress::Progress;
use crate::storage::journal::Records;
use crate::storage::record::{CHUNK, Record};

/// What the views need of each dataset that keeps no rows. A dataset that no view reads has no entry.
pub(super) struct Retention(IndexMap<Name, NeededRows, RandomState>);

/// What the views need of one dataset.
struct NeededRows {
    /// The slot of a row's time, if it has one.
    time: Option<Slot>,
    width: usize,
    born: u64,
    /// Every row from this time on is needed. It is `None` if no view reads the dataset.
    since: Option<i64>,
}

/// Some rows of one dataset, and a watermark that no later one is behind.
pub(super) struct RetainedRows {
    pub dataset: Name,
    pub rows: Vec<Row>,
    pub watermark: i64,
}

impl RetainedRows {
    /// Where a dataset was after these rows, as far as its views can tell.
    pub fn progress(&self, now: Progress) -> Progress {
        Progress { watermark: self.watermark, ..now }
    }
}

impl Retention {
    pub fn of(catalog: &Catalog) -> Retention {
        let streams = catalog.datasets.iter().filter(|(_, dataset)| dataset.schema.passes_rows);
        let mut retention = Retention(IndexMap::default());
        for (name, dataset) in streams {
            let need = NeededRows {
                time: dataset.time_slot(),
                width: dataset.width,
                born: dataset.born,
                since: None,
            };
            retention.0.insert(name.clone(), need);
        }
        for view in catalog.views.values() {
            let Some(outflow) = &view.outflow else {
                // A view that is not final needs every row.
                for input in &view.inputs {
                    retention.need(input, i64::MIN);
                }
                continue;
            };
            let barriers = &outflow.timeline.barriers;
            let starts = outflow.timeline.starts(outflow.sent);
            retention.need(&view.inputs[0], back(starts[0], barriers[0].lookback));
            for (barrier, start) in barriers.iter().zip(starts) {
                let Some(right) = &barrier.right else { continue };
                retention.need(&right.input, i64::MIN);
            }
        }
        retention.0.retain(|_, need| need.since.is_some());
        retention
    }

    /// Notes that a view needs an input's rows from a time on. It returns `None` if the input keeps its own rows.
    fn need(&mut self, input: &str, since: i64) -> Option<&mut NeededRows> {
        let need = self.0.get_mut(input)?;
        need.since = Some(need.since.unwrap_or(since).min(since));
        Some(need)
    }

    /// Visits the rows that are needed, a few thousand at a time and in the order in which they came.
    pub fn sift(
        &self,
        journal: &Records,
        limits: &Limits,
        mut visit: impl FnMut(&mut [RetainedRows]) -> Result<()>,
    ) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let mut runs = Vec::from_iter(self.0.keys().map(|name| RetainedRows {
            dataset: name.clone(),
            rows: Vec::new(),
            watermark: i64::MIN,
        }));
        self.read(journal, |at, need, record| {
            match record {
                Record::Passed { rows, .. } => {
                    let is_needed = |row: &Row| {
need.time.is_none_or(|slot| row.time(slot) >= need.since)
                    };
                    runs[at].rows.extend(rows.into_iter().map(|row| row.row()).filter(is_needed));
                }
                Record::Progress { watermark, .. } => runs[at].watermark = watermark,
                _ => {}
            }
            if runs.iter().map(|run| run.rows.len()).sum::<usize>() >= CHUNK {
                visit(&mut runs)?;
                for run in &mut runs {
                    run.rows.clear();
                }
            }
            Ok(())
        })?;
        visit(&mut runs)
    }

    /// Visits the rows and the progress of the datasets that are needed, but not of earlier ones that had their names.
    fn read(
        &self,
        journal: &Records,
        mut visit: impl FnMut(usize, &NeededRows, Record<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut now = 0;
        journal.read(|record, _| {
            let found = match record {
                Record::Version(version) => {
                    now = version;
                    None
                }
                Record::Passed { dataset, .. } | Record::Progress { dataset, .. } => self.0.get_full(dataset),
                _ => None,
            };
            match found {
                Some((at, _, need)) if now >= need.born => visit(at, need, record),
                _ => Ok(()),
            }
        })
    }

}

fn arrival(row: &Row) -> i64 {
    if let Datum::Int(arrival) = row.get(0) { arrival } else { 0 }
}
