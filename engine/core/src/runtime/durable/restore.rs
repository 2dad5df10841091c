//! Builds an engine again from its journal.
//!
//! First the datasets are filled, with no view to keep up. Then the views are built over them, once. Last,
//! the rows that were not kept in memory flow through again, as far as those views need them.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use tallyflow_operators::state::table::{Write, Writes};
use tallyflow_operators::value::KeyBuf;

use super::retention::{RetainedRows, Retention};
use crate::compile::Planning;
use crate::data::row::Layout;
use crate::data::{Error, Inferred, Limits, Name, Result, Spread, StorageStats, Type, Value};
use crate::front::document::{ColumnType, Declaration, Pipeline, map_key};
use crate::front::language::Language;
use crate::publish::{History, Sending};
use crate::runtime::builds::Purpose;
use crate::runtime::check::{Batch, owner_of};
use crate::runtime::dataset::{Dataset, DatasetColumn};
use crate::runtime::idempotency::Use;
use crate::runtime::install::Revision;
use crate::runtime::pace::Pace;
use crate::runtime::progress::Progress;
use crate::runtime::suspension::Suspension;
use crate::runtime::tasks::Task;
use crate::runtime::ticket::Ticket;
use crate::runtime::{Committed, Coordinator, NOT_FOLLOWED, Work};
use crate::storage::folder::Folder;
use crate::storage::journal::{Journal, Records, damaged};
use crate::storage::record::{self, CHUNK, Record, StoredColumn, StoredLayout};
use crate::storage::store::Store;
use crate::worker::Workers;

/// Replays a journal's records into a new coordinator.
struct Restorer<'a> {
    engine: &'a mut Coordinator,
    journal: &'a Journal,
    records: &'a Records,
    datasets: HashMap<Name, Filling>,
    views: IndexMap<Name, StoredView>,
    sizes: HashMap<Name, (usize, u64)>,
    /// Whether the journal still has a dataset that was dropped.
    has_dropped_data: bool,
}

/// The writes that a dataset has yet to be given.
struct Filling {
    /// The writes of the transactions that have been read to their end.
    ended: Writes,
    /// How far those transactions took the dataset.
    progress: Progress,
    /// The writes of the transaction that is being read.
    open: Vec<Write>,
}

#[derive(Default)]
struct StoredView {
    definition: String,
    sent: Option<i64>,
    lineage: Option<u32>,
    layout: Arc<Layout>,
    history: History,
}

impl Coordinator {
    /// The coordinator of a durable engine, as it was left in this folder.
    pub(crate) fn open(
        workers: Workers,
        language: Language,
        planning: Planning,
        path: &Path,
    ) -> Result<Coordinator> {
        let (folder, journal) = Folder::open(path)?;
        let mut engine = Coordinator::new(workers, language, planning);
        let records = journal.records()?;
        // A stream's rows may have come in smaller transactions than the slices in which they are replayed.
        let mut paces = [Pace::default(), Pace::up_to(16), Pace::up_to(1)].into_iter();
        let (sizes, has_dropped_data) = loop {
            engine.is_opening = true;
            let mut restorer = Restorer {
                engine: &mut engine,
                journal: &journal,
                records: &records,
                datasets: HashMap::new(),
                views: IndexMap::new(),
                sizes: HashMap::new(),
                has_dropped_data: false,
            };
            records.read(|record, offset| restorer.take(record, offset))?;
            restorer.finish(paces.next().expect("the last pace ends the loop"))?;
            let Restorer { sizes, has_dropped_data, .. } = restorer;
            if paces.len() == 0 || !engine.was_stopped_by_a_slice() {
                break (sizes, has_dropped_data);
            }
            engine = engine.emptied()?;
        };

        engine.is_opening = false;
        let needs_migration = journal.needs_migration();
        let stats = StorageStats { bytes: 0, syncs: 0, rewrites: 0, rewrite_error: None };
        engine.store = Some(Store {
            journal,
            folder,
            sizes,
            has_dropped_data,
            has_lost_reader: false,
            retry_at: 0,
            stats,
        });
        if needs_migration {
            engine.finish_migration()?;
        }
        // Nobody follows a source yet, so the datasets that were followed start out stale.
        let followed = engine.catalog.provenances.iter().filter(|(_, source)| source.mode.is_followed());
        let followed = Vec::from_iter(followed.map(|(name, _)| name.clone()));
        engine.set_stale(&followed, Some(NOT_FOLLOWED))?;
        if has_dropped_data {
            engine.compact();
        }
        if let Some(failure) = &engine.failure {
            return Err(failure.clone());
        }
        Ok(engine)
    }

    /// Whether a view of a stream was stopped in the middle of a tick, and so might fit in smaller slices.
    fn was_stopped_by_a_slice(&self) -> bool {
        self.catalog.views.values().any(|view| {
            let is_own = |suspension: &Suspension| suspension.is_untried() && suspension.culprit == view.name;
            view.suspension.as_ref().is_some_and(is_own) && self.catalog.has_lost_rows(view)
        })
    }

    /// A new coordinator of the same workers, which have dropped everything.
    fn emptied(mut self) -> Result<Coordinator> {
        let running = self.catalog.views.values().filter(|view| view.suspension.is_none());
        self.drop_views(running.map(|view| view.id()).collect())?;
        let dropped = Vec::from_iter(self.catalog.datasets.keys().cloned());
        let mut engine = Coordinator::new(self.workers, self.language, self.catalog.planning);
        engine.tick = self.tick;
        engine.advance(Work { dropped, ..Work::default() })?;
        engine.workers.free_all()?;
        Ok(engine)
    }

    /// Gives each write to the worker that owns its row.
    fn batch(&self, name: &Name, progress: Progress, all: Writes) -> Batch {
        let addressing = self.catalog.datasets[name].addressing();
        let workers = self.workers.size();
        let mut keys = KeyBuf::default();
        let mut writes = vec![Writes { clears: all.clears, list: Vec::new() }; workers];
        for write in all.list {
            let owner =
                if workers > 1 { owner_of(keys.encode(addressing.address(write.row())), workers) } else { 0 };
            writes[owner].list.push(write);
        }
        Batch { writes, ..Batch::empty(name.clone(), progress) }
    }
}

impl Restorer<'_> {
    fn take(&mut self, record: Record<'_>, offset: u64) -> Result<()> {
        let unknown = |name: &str| {
            damaged(self.journal.path(), format_args!("it has a change to `{name}`, which it never defines"))
        };
        match record {
            Record::Version(version) => self.engine.version = version,
            Record::Epoch { first, id } => self.engine.outbox.log.borrow_mut().begin_epoch(first, id),
            Record::BareKey { key, version, time } => {
                self.take(Record::Key { key, version, time, checksum: None, dropped: [0; 3] }, offset)?
            }
            Record::Key { key, version, time, checksum, dropped } => {
                let committed = Committed { version, dropped: record::dropped(dropped) };
                self.engine.keys.add(key, Use { committed, time, checksum }, &self.engine.language.limits)
            }
            Record::Provenance { dataset, provenance } => {
                self.engine.set_provenance(dataset.into(), provenance)
            }
            Record::Producers { dataset, producers } => {
                let known = self.engine.catalog.producers.get_mut(dataset).ok_or_else(|| unknown(dataset))?;
                for (name, producer) in producers {
                    known.set(&name.into(), producer, Duration::ZERO);
                }
            }
            Record::Position { producer, position } => {
                self.engine.set_position(producer.into(), Value::owning(position.row().get(0)))
            }
            Record::Dataset { name, declaration } => self.declare(name.into(), declaration)?,
            Record::Declaration { dataset, declaration } => {
                let name = self.datasets.get_key_value(dataset).ok_or_else(|| unknown(dataset))?.0;
                let declaration = read_dataset(name, declaration)
                    .map_err(|error| self.unusable("dataset", name, &error))?;
                self.engine.catalog.redeclare(name, &declaration, Duration::ZERO);
            }
            Record::Columns { dataset, columns } => {
                let dataset =
                    self.engine.catalog.datasets.get_mut(dataset).ok_or_else(|| unknown(dataset))?;
                dataset.forget_undeclared_columns();
                for StoredColumn { name, slot, inferred, labels } in columns {
                    let declared = dataset.columns.get(name).map_or(ColumnType::ANY, |field| field.declared);
                    dataset.put_column(name, DatasetColumn { slot, declared, inferred });
                    if let Some(labels) = labels {
                        dataset.labels.insert(name.to_owned(), labels);
                    }
                }
            }
            Record::ColumnNames { dataset, columns } => {
                let dataset =
                    self.engine.catalog.datasets.get_mut(dataset).ok_or_else(|| unknown(dataset))?;
                for (name, inferred) in columns {
                    if !dataset.columns.contains_key(name) {
                        dataset.add_column(name, ColumnType::ANY);
                    }
                    let ty = inferred.as_deref().and_then(Type::parse);
                    dataset.columns[name].inferred = ty.map(|ty| Inferred { ty, spread: Spread::None });
                }
            }
            Record::Writes { dataset, writes } => {
                // Only the rows that the last rewrite wrote count towards a dataset's size.
                if offset <= self.journal.base() {
                    let (rows, bytes) = self.sizes.entry(dataset.into()).or_default();
                    *rows += writes.len();
                    *bytes += writes.iter().map(|(_, row)| 2 + row.0.as_bytes().len() as u64).sum::<u64>();
                }
                let filling = self.datasets.get_mut(dataset).ok_or_else(|| unknown(dataset))?;
                filling.open.extend(writes.into_iter().map(|(op, row)| op.write(row)));
            }
            Record::Clear { dataset } => {
                let filling = self.datasets.get_mut(dataset).ok_or_else(|| unknown(dataset))?;
                filling.ended = Writes { clears: true, list: Vec::new() };
            }
            // These rows are read in a second pass, once the views are built.
            Record::Passed { .. } => {}
            Record::Progress { dataset, arrivals, greatest, watermark, dropped } => {
                let name = self.datasets.get_key_value(dataset).ok_or_else(|| unknown(dataset))?.0.clone();
                let progress = Progress { arrivals, greatest, latest: greatest, watermark, dropped: record::dropped(dropped) };
                self.end_transaction(&name, progress)?;
            }
            Record::Drop { name } => {
                self.views.shift_remove(name);
                if let Some((name, filling)) = self.datasets.remove_entry(name) {
                    self.has_dropped_data |= filling.progress.arrivals > 0;
                    self.engine.catalog.producers.swap_remove(&name);
                    self.engine.catalog.datasets.shift_remove(&name);
                    self.engine.advance(Work { dropped: vec![name], ..Work::default() })?;
                }
            }
            Record::View { name, definition, is_final } => {
                let view = self.views.entry(name.into()).or_default();
                // A final view carries on from what it has sent, whatever its new definition is.
                let kept = if is_final { std::mem::take(view) } else { StoredView::default() };
                *view = StoredView { definition: definition.into(), ..kept };
            }
            Record::Lineage { view, checksum } => {
                let view = self.views.get_mut(view).ok_or_else(|| unknown(view))?;
                view.lineage = Some(checksum);
            }
            Record::Layout { view, layout } => {
                let view = self.views.get_mut(view).ok_or_else(|| unknown(view))?;
                view.layout = Arc::new(layout.into());
            }
            Record::Sent { view, version, rows } => {
                let StoredView { layout, history, .. } =
                    self.views.get_mut(view).ok_or_else(|| unknown(view))?;
                let sending = Sending {
                    version,
                    layout: Arc::clone(layout),
                    rows: rows.into_iter().map(|row| row.row()).collect(),
                };
                history.push(sending, &self.engine.language.limits);
            }
            Record::Frontier { view, sent, forgotten } => {
                let view = self.views.get_mut(view).ok_or_else(|| unknown(view))?;
                view.sent = Some(sent);
                view.history.forget(forgotten);
            }
        }
        Ok(())
    }

    fn declare(&mut self, name: Name, declaration: Option<&str>) -> Result<()> {
        let dataset = match declaration {
            Some(text) => read_dataset(&name, text)
                .and_then(|declaration| Dataset::declared(&declaration, &self.engine.language))
                .map_err(|error| self.unusable("dataset", &name, &error))?,
            None => Dataset::open_bag(),
        };
        let filling = Filling { ended: Writes::default(), progress: Progress::START, open: Vec::new() };
        self.datasets.insert(name.clone(), filling);
        let revision = Revision::of_datasets(vec![(name, dataset)]);
        self.engine.advance(Work::installing(revision))
    }

    /// Adds the open transaction to those that wait, so that many go in one tick.
    ///
    /// An update must not find a row that expired before it, so in that case those that wait are applied first.
    fn end_transaction(&mut self, name: &Name, progress: Progress) -> Result<()> {
        let expires = self.engine.catalog.datasets[name].cutoff().is_some();
        let Filling { ended, open, .. } = &self.datasets[name];
        let may_update_expired = expires && open.iter().any(|write| matches!(write, Write::Patch(_)));
        if ended.list.len() >= CHUNK || may_update_expired {
            self.fill(name)?;
        }
        let filling = self.datasets.get_mut(name).expect("it was just found");
        filling.ended.list.append(&mut filling.open);
        filling.progress = progress;
        Ok(())
    }

    /// Applies the transactions that wait for a dataset, in one tick.
    fn fill(&mut self, name: &Name) -> Result<()> {
        let Filling { ended, progress, .. } = self.datasets.get_mut(name).expect("it has been declared");
        let batches = vec![self.engine.batch(name, *progress, std::mem::take(ended))];
        self.engine.advance(Work { batches, ..Work::default() })
    }

    /// Fills the datasets, builds the views, and replays the rows that were not kept.
    fn finish(&mut self, mut pace: Pace) -> Result<()> {
        let names = Vec::from_iter(self.engine.catalog.datasets.keys().cloned());
        for name in &names {
            if !self.engine.catalog.datasets[name].schema.passes_rows {
                self.fill(name)?;
            }
        }
        if self.journal.needs_migration() {
            self.engine.survey_inferred_types()?;
        }
        self.build_views()?;

        let limits = self.engine.language.limits;
        Retention::of(&self.engine.catalog)
            .sift(self.records, &limits, |runs| self.replay(runs, &mut pace))?;
        // A last tick, with no writes, brings every dataset to where the journal left it.
        let batches = names.into_iter().map(|name| Batch::empty(name.clone(), self.datasets[&name].progress));
        self.engine.advance(Work { batches: batches.collect(), ..Work::default() })?;
        for dataset in self.engine.catalog.datasets.values_mut() {
            dataset.had_rows_before = dataset.has_data();
        }
        Ok(())
    }

    /// Has some rows of streams flow through their views again. They go in slices, since a few rows can make many, and
    /// each stream's watermark moves only after the last.
    fn replay(&mut self, runs: &mut [RetainedRows], pace: &mut Pace) -> Result<()> {
        let mut ends = Vec::new();
        for run in runs {
            let end = run.progress(self.datasets[&run.dataset].progress);
            let watermark = self.engine.catalog.datasets[&run.dataset].progress.watermark;
            let mut inserts = run.rows.drain(..).map(Write::Insert);
            while inserts.len() > 0 {
                let slice = Vec::from_iter(inserts.by_ref().take(pace.rows()));
                let batches =
                    vec![self.engine.batch(&run.dataset, Progress { watermark, ..end }, slice.into())];
                let start = Instant::now();
                self.engine.advance(Work { batches, ..Work::default() })?;
                pace.follow(start.elapsed());
            }
            ends.push(Batch::empty(run.dataset.clone(), end));
        }
        self.engine.advance(Work { batches: ends, ..Work::default() })
    }

    fn build_views(&mut self) -> Result<()> {
        let mut definitions = Vec::new();
        for (name, view) in &self.views {
            let document = format!("views: {{{}: {}}}", map_key(name), view.definition);
            let pipeline = read(&document).map_err(|error| self.unusable("view", name, &error))?;
            definitions.push(Arc::clone(&pipeline.views[0]));
        }
        let revision = Revision::restoring(&definitions, &self.engine.catalog, &self.engine.language);
        let revision = revision.map_err(|error| error.about(self.journal.path().display()))?;
        let ticket = Ticket::default();
        let purpose = Purpose::Install { written: definitions, created: Vec::new(), ticket: ticket.clone() };
        let number = self.engine.start_build(purpose, revision)?;
        self.engine.finish_task(&Task::Build(number))?;
        ticket.outcome().expect("the build has ended")?;

        for (name, StoredView { sent, lineage, mut history, .. }) in self.views.drain(..) {
            let view = &mut self.engine.catalog.views[&name];
            view.lineage.checksum = lineage.unwrap_or(view.lineage.checksum);
            // A stored layout has no intrinsic orders, so the view's own takes its place if that is the same.
            let layout = &view.plan.output.layout;
            let stored = StoredLayout::from(&**layout);
            let sendings = history.sendings.make_contiguous();
            let runs = sendings.chunk_by_mut(|one, next| Arc::ptr_eq(&one.layout, &next.layout));
            for run in runs.filter(|run| StoredLayout::from(&*run[0].layout) == stored) {
                for sending in run {
                    sending.layout = Arc::clone(layout);
                }
            }
            if let Some(outflow) = &mut view.outflow
                && let Some(sent) = sent
            {
                outflow.resume(sent, history);
            }
        }
        Ok(())
    }

    fn unusable(&self, noun: &str, name: &str, error: &Error) -> Error {
        let subject =
            format!("{}: the stored {noun} `{name}` cannot be restored", self.journal.path().display());
        Error::new(error.code(), error.message()).about(subject)
    }
}

fn read_dataset(name: &str, declaration: &str) -> Result<Declaration> {
    Ok(read(&format!("datasets: {{{}: {declaration}}}", map_key(name)))?.datasets.remove(0))
}

fn read(document: &str) -> Result<Pipeline> {
    Pipeline::from_yaml_with(document, &Limits::loosest())
}
