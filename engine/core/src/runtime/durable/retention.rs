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
use crate::storage::journal::Journal;
use crate::storage::record::{CHUNK, Record};

pub(super) struct Retention(IndexMap<Name, NeededRows, RandomState>);

/// What the views need of one dataset.
struct NeededRows {
    /// The slot of a row's time, if it has one.
    time: Option<Slot>,
    width: usize,
    born: u64,
    /// Every row from this time on, if a view reads it at all.
    since: Option<i64>,
    /// And for each lookup, the latest row of each key before its start.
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
        let needs = streams.map(|(name, dataset)| {
            (
                name.clone(),
                NeededRows {
                    time: dataset.time_slot(),
                    width: dataset.width,
                    born: dataset.born,
                    since: None,
                    lookups: Vec::new(),
                },
            )
        });
        let mut retention = Retention(needs.collect());
        for view in catalog.views.values() {
            let Some(outflow) = &view.outflow else {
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
                if let Some(need) = retention.need(&right.input, since) {
                    need.lookups.extend(right.candidates.clone().map(|candidates| (candidates, start)));
                }
            }
        }
        retention.0.retain(|_, need| need.since.is_some());
        retention
    }

    fn need(&mut self, input: &str, since: i64) -> Option<&mut NeededRows> {
        let need = self.0.get_mut(input)?;
        need.since = Some(need.since.unwrap_or(since).min(since));
        Some(need)
    }

    /// Visits the rows that are needed, a few thousand at a time and in the order in which they came.
    pub fn sift(
        &self,
        journal: &Journal,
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
                runs.iter_mut().for_each(|run| run.rows.clear());
            }
            Ok(())
        })?;
        visit(&mut runs)
    }

    /// Visits the rows and the progress of the datasets that are needed, but not of earlier ones that had their names.
    fn read(
        &self,
        journal: &Journal,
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
            found
                .filter(|(.., need)| now >= need.born)
                .map_or(Ok(()), |(at, _, need)| visit(at, need, record))
        })
    }

    /// The dataset and the arrival of each row that a lookup would start from.
    fn latest(&self, journal: &Journal, limits: &Limits) -> Result<HashSet<(usize, i64), RandomState>> {
        let mut latest = HashMap::<(usize, usize, Key), (i64, i64), RandomState>::default();
        let (mut keys, mut scratch) = (KeyBuf::default(), Scratch::new(limits.row_bytes));
        if self.0.values().any(|need| !need.lookups.is_empty()) {
            self.read(journal, |at, need, record| {
                let Record::Passed { rows, .. } = record else { return Ok(()) };
                for (lookup, (right, start)) in need.lookups.iter().enumerate() {
                    for row in rows.iter().map(|row| row.row()) {
                        let time = need.time.and_then(|slot| row.time(slot));
                        let Some(time) =
                            time.filter(|time| (back(*start, right.tolerance)..*start).contains(time))
                        else {
                            continue;
                        };
                        let mut columns = Datums::new();
                        row.unpack_into(need.width, &mut columns);
                        scratch.clear();
                        let scope = Scope { columns: &columns, scalars: &[], scratch: &scratch };
                        if right.filter.as_ref().is_none_or(|filter| filter.holds(&scope) == Ok(true)) {
                            let held = latest
                                .entry((at, lookup, keys.position(&row, &right.keys)))
                                .or_insert((time, 0));
                            *held = (time, arrival(&row)).max(*held);
                        }
                    }
                }
                Ok(())
            })?;
        }
        Ok(latest.into_iter().map(|((at, ..), (_, arrival))| (at, arrival)).collect())
    }
}

fn arrival(row: &Row) -> i64 {
    if let Datum::Int(arrival) = row.get(0) { arrival } else { 0 }
}
