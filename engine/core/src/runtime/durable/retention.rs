//! Which rows of the datasets that keep none must stay on disk, for their views to be built again.

use std::collections::{HashMap, HashSet};

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use tallyflow_operators::expr::{Scope, Scratch};
use tallyflow_operators::value::{Datum, Datums, Key, KeyBuf, Row};

use crate::data::{Limits, Name, Result};
use crate::logical::{Candidates, Slot, back};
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
    /// Each as-of lookup, with its start. It also needs the latest row of each key before that.
    lookups: Vec<(Candidates, i64)>,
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
                lookups: Vec::new(),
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
                // Behind the stages of an inline input, there is no telling which rows could be the latest match.
                let since = if right.candidates.is_some() { start } else { i64::MIN };
                let need = retention.need(&right.input, since);
                if let Some(need) = need
                    && let Some(candidates) = &right.candidates
                {
                    need.lookups.push((candidates.clone(), start));
                }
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
        let latest = self.latest(journal, limits)?;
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
                            || latest.contains(&(at, arrival(row)))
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

    /// The dataset and the arrival of each row that a lookup would start from.
    fn latest(&self, journal: &Records, limits: &Limits) -> Result<HashSet<(usize, i64), RandomState>> {
        if self.0.values().all(|need| need.lookups.is_empty()) {
            return Ok(HashSet::default());
        }
        // From a dataset, one of its lookups and a key, to the time and the arrival of the latest row.
        let mut latest = HashMap::<(usize, usize, Key), (i64, i64), RandomState>::default();
        let mut keys = KeyBuf::default();
        let mut scratch = Scratch::new(limits.row_bytes);
        self.read(journal, |at, need, record| {
            let Record::Passed { rows, .. } = record else { return Ok(()) };
            for (lookup, (right, start)) in need.lookups.iter().enumerate() {
                let within_tolerance = back(*start, right.tolerance)..*start;
                for row in rows.iter().map(|row| row.row()) {
                    let Some(time) = need.time.and_then(|slot| row.time(slot)) else { continue };
                    if !within_tolerance.contains(&time) {
                        continue;
                    }
                    let mut columns = Datums::new();
                    row.unpack_into(need.width, &mut columns);
                    scratch.clear();
                    let scope = Scope { columns: &columns, scalars: &[], scratch: &scratch };
                    if right.filter.as_ref().is_none_or(|filter| filter.holds(&scope) == Ok(true)) {
                        let key = keys.position(&row, &right.keys);
                        let held = latest.entry((at, lookup, key)).or_insert((time, 0));
                        *held = (time, arrival(&row)).max(*held);
                    }
                }
            }
            Ok(())
        })?;
        Ok(latest.into_iter().map(|((at, ..), (_, arrival))| (at, arrival)).collect())
    }
}

fn arrival(row: &Row) -> i64 {
    if let Datum::Int(arrival) = row.get(0) { arrival } else { 0 }
}
