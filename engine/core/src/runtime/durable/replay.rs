//! Gives datasets the writes that a journal has, with many transactions in one tick.

use std::collections::HashSet;
use std::time::Instant;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use tallyflow_operators::state::table::{Write, Writes};

use crate::data::{Name, Result};
use crate::runtime::check::Batch;
use crate::runtime::dataset::Dataset;
use crate::runtime::pace::Pace;
use crate::runtime::progress::Progress;
use crate::runtime::{Coordinator, Work};
use crate::storage::record::{self, CHUNK, Record};

#[derive(Default)]
pub(super) struct Replayer {
    waiting: IndexMap<Name, Waiting, RandomState>,
    /// How many writes wait, in all.
    count: usize,
    /// If views are running, the writes go in slices, since a few rows can make many.
    pace: Option<Pace>,
    /// The tables that rows are looked up in as they arrive, and the datasets of those rows.
    in_order: HashSet<Name>,
}

/// What a dataset has yet to be given.
#[derive(Default)]
struct Waiting {
    writes: Writes,
    /// How far the last whole transaction among those took it.
    progress: Option<Progress>,
    /// How many of the writes are those of whole transactions.
    whole: usize,
}

/// The dataset to which a record writes, if it does.
pub(super) fn written_by<'r>(record: &Record<'r>) -> Option<&'r str> {
    match record {
        Record::Writes { dataset, .. }
        | Record::Passed { dataset, .. }
        | Record::Clear { dataset }
        | Record::Progress { dataset, .. }
        | Record::Latest { dataset, .. } => Some(dataset),
        _ => None,
    }
}

/// An update finds the rows that expire after its own transaction, and none that did before.
fn needs_whole_transactions(dataset: &Dataset) -> bool {
    dataset.schema.expires_after().is_some() && dataset.is_keyed()
}

impl Replayer {
    pub fn at(pace: Pace, in_order: HashSet<Name>) -> Replayer {
        Replayer { pace: Some(pace), in_order, ..Replayer::default() }
    }

    /// Takes a record that writes to a dataset which the engine has.
    pub fn take(&mut self, engine: &mut Coordinator, name: &str, record: Record<'_>) -> Result<()> {
        let (name, dataset) = engine.catalog.datasets.get_key_value(name).expect("the caller has found it");
        let can_expire = needs_whole_transactions(dataset);
        let name = name.clone();
        if matches!(record, Record::Writes { .. } | Record::Clear { .. })
            && self.would_overtake(engine, &name)
        {
            self.flush(engine)?;
        }
        let writes: Vec<Write> = match record {
            Record::Writes { writes, .. } => writes.into_iter().map(|(op, row)| op.write(row)).collect(),
            Record::Passed { rows, .. } => rows.into_iter().map(|row| Write::Insert(row.row())).collect(),
            Record::Clear { .. } => {
                let waiting = self.waiting.entry(name).or_default();
                waiting.writes = Writes { clears: true, list: Vec::new() };
                waiting.whole = 0;
                return Ok(());
            }
            Record::Progress { arrivals, greatest, watermark, dropped, .. } => {
                let progress = Progress {
                    arrivals,
                    greatest,
                    latest: greatest,
                    watermark,
                    dropped: record::dropped(dropped),
                };
                let waiting = self.waiting.entry(name).or_default();
                waiting.progress = Some(progress);
                waiting.whole = waiting.writes.list.len();
                return if self.count >= CHUNK { self.flush(engine) } else { Ok(()) };
            }
            Record::Latest { time, .. } => {
                let waiting = self.waiting.get_mut(&name).and_then(|waiting| waiting.progress.as_mut());
                waiting.unwrap_or(&mut engine.catalog.datasets[&name].progress).latest = time;
                return Ok(());
            }
            _ => unreachable!("no other record writes"),
        };
        if can_expire && writes.iter().any(|write| matches!(write, Write::Patch(_))) {
            self.flush_whole_transactions(engine, &name)?;
        }
        self.count += writes.len();
        self.waiting.entry(name).or_default().writes.list.extend(writes);
        let is_due = self.pace.is_some() && self.count >= 4 * CHUNK;
        let must_wait = |name: &Name| {
            self.in_order.contains(name) && needs_whole_transactions(&engine.catalog.datasets[name])
        };
        if is_due && !self.waiting.keys().any(must_wait) { self.flush(engine) } else { Ok(()) }
    }

    /// Whether a write to a dataset would change the matches of earlier rows that are still waiting.
    fn would_overtake(&self, engine: &Coordinator, name: &Name) -> bool {
        let is_table = |name: &Name| engine.catalog.datasets[name].is_keyed();
        self.in_order.contains(name)
            && is_table(name)
            && self.waiting.keys().any(|other| self.in_order.contains(other) && !is_table(other))
    }

    /// Applies all that waits, but for any part of a transaction that must be applied whole.
    pub fn flush(&mut self, engine: &mut Coordinator) -> Result<()> {
        self.count = 0;
        let mut names = Vec::from_iter(self.waiting.keys().cloned());
        // A row that is looked up finds its own transaction's writes.
        names.sort_by_key(|name| !engine.catalog.datasets[name].is_keyed());
        for name in names {
            if needs_whole_transactions(&engine.catalog.datasets[&name]) {
                self.flush_whole_transactions(engine, &name)?;
            } else if let Some(waiting) = self.waiting.swap_remove(&name) {
                self.apply(engine, &name, waiting)?;
            }
        }
        self.waiting.retain(|_, waiting| waiting.writes.clears || !waiting.writes.list.is_empty());
        Ok(())
    }

    fn flush_whole_transactions(&mut self, engine: &mut Coordinator, name: &Name) -> Result<()> {
        let Some(waiting) = self.waiting.get_mut(name).filter(|waiting| waiting.progress.is_some()) else {
            return Ok(());
        };
        let open =
            Waiting { writes: waiting.writes.list.split_off(waiting.whole).into(), ..Waiting::default() };
        let Waiting { writes, progress, .. } = std::mem::replace(waiting, open);
        engine.replay(name, writes, progress.expect("a transaction has ended"))
    }

    /// A dataset's time moves only after the last of the writes.
    fn apply(
        &mut self,
        engine: &mut Coordinator,
        name: &Name,
        Waiting { mut writes, progress, .. }: Waiting,
    ) -> Result<()> {
        let before = engine.catalog.datasets[name].progress;
        if let Some(pace) = &mut self.pace {
            let mut rest = std::mem::take(&mut writes.list).into_iter();
            while rest.len() > pace.rows() {
                let list = rest.by_ref().take(pace.rows()).collect();
                let start = Instant::now();
                engine.replay(name, Writes { clears: std::mem::take(&mut writes.clears), list }, before)?;
                pace.follow(start.elapsed());
            }
            writes.list = rest.collect();
        }
        engine.replay(name, writes, progress.unwrap_or(before))
    }
}

impl Coordinator {
    /// Runs a tick that gives each write to the worker that owns its row.
    pub(super) fn replay(&mut self, name: &Name, all: Writes, progress: Progress) -> Result<()> {
        let addressing = self.catalog.datasets[name].addressing();
        let batches = vec![Batch::routed(name.clone(), progress, all, addressing, self.workers.size())];
        self.advance(Work { batches, ..Work::default() })
    }
}
