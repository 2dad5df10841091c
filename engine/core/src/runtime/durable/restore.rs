//! Opens an engine from its folder.
//!
//! 1. The datasets get their rows from the checkpoint. Those that no saved state depends on get the journal's too.
//! 2. The views that have saved state are loaded.
//! 3. The rest of the journal's writes flow through those.
//! 4. The other views are built, once.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use super::BYTES_OF_A_BUILT_ROW;
use super::outline::Outline;
use super::replay::{Replayer, written_by};
use super::savable::maker_of;
use super::stored_views::{StoredViews, view_of};
use crate::data::{Error, Inferred, Limits, Name, Program, Result, Spread, Type, Value};
use crate::front::document::{ColumnType, Declaration, Pipeline, map_key};
use crate::runtime::checkpointing::{Opening, Stored};
use crate::runtime::dataset::{Dataset, DatasetColumn};
use crate::runtime::idempotency::Use;
use crate::runtime::install::Revision;
use crate::runtime::pace::Pace;
use crate::runtime::stopwatch::Stopwatch;
use crate::runtime::suspension::Suspension;
use crate::runtime::{Committed, Coordinator, NOT_FOLLOWED, Work};
use crate::storage::chunks::ChunkReader;
use crate::storage::faults::damaged;
use crate::storage::folder::Folder;
use crate::storage::journal::{Journal, Records};
use crate::storage::manifest::{Chunk, FileId, Maker, Manifest, SavedMember, SavedName};
use crate::storage::record::{self, CHUNK, Record, StoredColumn};
use crate::storage::store::{Debts, Store};

/// Reads a journal's records into a new coordinator.
struct Restorer<'a> {
    engine: &'a mut Coordinator,
    journal: &'a Journal,
    records: &'a Records,
    outline: &'a Outline,
    program: &'a Program,
    reader: ChunkReader,
    replayer: Replayer,
    manifest: Manifest,
    /// What took the checkpoint.
    maker: Maker,
    /// The state that views could be loaded from.
    states: HashMap<SavedName, Stored>,
    views: StoredViews,
    debts: Debts,
}

impl Coordinator {
    /// Gives a new coordinator all that was left in a folder.
    pub(crate) fn open(mut self, folder: Folder) -> Result<Coordinator> {
        let (lock, journal) = folder.open()?;
        let (records, program) = (journal.records(), Program::open());
        let outline = Outline::of(&records)?;

        // A stream's rows may have come in smaller transactions than the slices in which they are replayed.
        let mut paces = [Pace::default(), Pace::up_to(16), Pace::up_to(1)];
        if journal.needs_migration() {
            // Format 1 does not say in which transaction a view failed. If that was the first, it must not be divided.
            paces[0].raise_to(CHUNK);
        }
        let mut paces = paces.into_iter();
        let (manifest, debts) = loop {
            self.is_opening = true;
            let restorer = Restorer {
                engine: &mut self,
                journal: &journal,
                records: &records,
                outline: &outline,
                program: &program,
                reader: ChunkReader::new(&folder),
                replayer: Replayer::default(),
                manifest: Manifest::default(),
                maker: Maker::default(),
                states: HashMap::new(),
                views: StoredViews::default(),
                debts: Debts::default(),
            };
            let restored = restorer.restore(paces.next().expect("the last pace ends the loop"))?;
            if paces.len() == 0 || !self.was_stopped_by_a_slice() {
                break restored;
            }
            self = self.emptied()?;
        };
        self.is_opening = false;
        // No silence counts from before anybody could write.
        self.stopwatch = Stopwatch::start();
        self.next_look = Some(Instant::now());

        let needs_migration = journal.needs_migration();
        self.store.insert(Store::new(folder, lock, journal, manifest, program)).debts = debts;
        if needs_migration {
            self.finish_migration()?;
        }

        // Nobody follows a source yet, so the datasets that were followed start out stale.
        let followed = self.catalog.provenances.iter().filter(|(_, source)| source.mode.is_followed());
        let followed = Vec::from_iter(followed.map(|(name, _)| name.clone()));
        self.set_stale(&followed, Some(NOT_FOLLOWED))?;
        if self.store.as_ref().is_some_and(|store| store.debts.has_dropped_data) {
            self.compact();
        }
        match &self.failure {
            Some(failure) => Err(failure.clone()),
            None => Ok(self),
        }
    }

    /// Has checkpoints be due after so many bytes of journal, for tests.
    pub(crate) fn set_checkpoint_bytes(&mut self, bytes: u64) {
        if let Some(store) = &mut self.store {
            store.slack = bytes;
        }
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
        engine.warnings = self.warnings;
        engine.advance(Work { dropped, ..Work::default() })?;
        engine.workers.free_all()?;
        Ok(engine)
    }
}

impl Restorer<'_> {
    fn restore(mut self, pace: Pace) -> Result<(Manifest, Debts)> {
        let records = self.records;
        records.read(|record, end| self.take(record, end))?;
        self.replayer.flush(self.engine)?;
        if self.journal.needs_migration() {
            self.engine.survey_inferred_types()?;
        }

        let revision = self.views.plan(self.engine, |name, error| self.unusable("view", name, error));
        let revision = revision.map_err(|error| error.about(records.path().display()))?;
        let datasets = self.engine.catalog.datasets.keys();
        let delays = HashMap::<Name, u64>::from_iter(
            datasets.clone().filter_map(|name| Some((name.clone(), self.delay(name)?))),
        );
        let moved_on =
            HashSet::from_iter(datasets.filter(|name| self.has_moved_on(name)).map(|name| name.to_string()));
        let early = self.views.choose_early(self.engine, &revision, moved_on, &mut self.states);
        let (early, late): (Vec<_>, Vec<_>) =
            revision.views.into_iter().partition(|(view, _)| early.contains(&view.name.value));

        self.engine.opening =
            Some(Opening { checkpoint: self.manifest.number, reader: self.reader, states: self.states });
        self.views.build(self.engine, early)?;
        let used = self.engine.opening.take().expect("it has just been set").states;
        let unused = self.manifest.states.keys().filter(|name| name.is_cache() && !used.contains_key(name));
        self.debts.bytes += unused.map(|name| self.manifest.bytes_of(name)).sum::<u64>();
        if !delays.is_empty() {
            let mut replayer = Replayer::at(pace, self.outline.in_order.clone());
            records.read(|record, end| match written_by(&record) {
                Some(name) if delays.get(name).is_some_and(|delay| end > *delay) => {
                    replayer.take(self.engine, name, record)
                }
                _ => Ok(()),
            })?;
            replayer.flush(self.engine)?;
        }
        let rows_built: usize = late.iter().map(|(view, _)| self.engine.catalog.rows_under(view)).sum();
        self.debts.bytes += rows_built as u64 * BYTES_OF_A_BUILT_ROW;
        self.views.build(self.engine, late)?;

        for dataset in self.engine.catalog.datasets.values_mut() {
            dataset.had_rows_before = dataset.has_data();
        }
        Ok((self.manifest, self.debts))
    }

    /// If some of a dataset's writes must wait for the views that have saved state, the offset after which those are.
    fn delay(&self, name: &str) -> Option<u64> {
        let (schema, course) = (&self.engine.catalog.datasets.get(name)?.schema, self.outline.course(name));
        if schema.passes_rows {
            return Some(course.created);
        }
        if self.outline.in_order.contains(name) {
            return Some(course.declared.max(self.journal.base()));
        }
        let is_lost_to_final_views = schema.expires_after().is_some() && schema.lateness().is_some();
        (is_lost_to_final_views || !self.has_moved_on(name))
            .then_some(course.reshaped.max(self.journal.base()))
    }

    /// Whether a dataset has changed so much since the checkpoint that its views are better built than brought up to date.
    fn has_moved_on(&self, name: &str) -> bool {
        const FEW_BYTES: u64 = 1 << 20;
        let course = self.outline.course(name);
        let saved = self.manifest.bytes_of(&SavedName::Table(name.into()));
        self.manifest.number == 0
            || course.reshaped > self.journal.base()
            || course.written > FEW_BYTES.max(saved / 2)
    }

    /// Takes a record that ends at an offset.
    fn take(&mut self, record: Record<'_>, end: u64) -> Result<()> {
        let path = self.records.path();
        let unknown =
            |name: &str| damaged(path, format_args!("it has a change to `{name}`, which it never defines"));
        if let Some(name) = written_by(&record) {
            if !self.engine.catalog.datasets.contains_key(name) {
                return Err(unknown(name));
            }
            let is_delayed = self.delay(name).is_some_and(|delay| end > delay);
            // The rows of a stream that has since been dropped are of no use.
            let is_skipped = is_delayed || matches!(record, Record::Passed { .. });
            return if is_skipped { Ok(()) } else { self.replayer.take(self.engine, name, record) };
        }
        if let Some(name) = view_of(&record) {
            return self.views.take(name, record, &self.engine.language.limits).ok_or_else(|| unknown(name));
        }
        match record {
            Record::Version(version) => self.engine.version = version,
            Record::Epoch { first, id } => self.engine.outbox.log.borrow_mut().begin_epoch(first, id),
            Record::BareKey { key, version, time } => {
                self.take(Record::Key { key, version, time, checksum: None, dropped: [0; 3] }, end)?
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
                self.engine.catalog.datasets.get(dataset).ok_or_else(|| unknown(dataset))?;
                self.redeclare(&dataset.into(), declaration)?;
            }
            Record::Expired { dataset, before } => {
                self.engine
                    .catalog
                    .datasets
                    .get_mut(dataset)
                    .ok_or_else(|| unknown(dataset))?
                    .expired_before = before;
            }
            Record::Columns { dataset, columns } => {
                take_columns(
                    self.engine.catalog.datasets.get_mut(dataset).ok_or_else(|| unknown(dataset))?,
                    columns,
                );
            }
            Record::ColumnNames { dataset, columns } => {
                take_column_names(
                    self.engine.catalog.datasets.get_mut(dataset).ok_or_else(|| unknown(dataset))?,
                    columns,
                );
            }
            Record::Drop { name } => self.drop(name)?,
            Record::InOrder { .. } => {}
            Record::View { name, definition, is_final } => {
                self.views.define(name, definition, is_final, end > self.journal.base())
            }
            saved => self.take_saved(saved, end)?,
        }
        Ok(())
    }

    /// Takes a record that tells of saved state.
    fn take_saved(&mut self, record: Record<'_>, end: u64) -> Result<()> {
        match record {
            Record::Checkpoint { number, maker, files } => {
                self.manifest =
                    Manifest { number, states: HashMap::new(), files: files.into_iter().collect() };
                self.maker = maker;
            }
            Record::Saved { name, members } => {
                let stored = Stored {
                    members: members.clone(),
                    is_in_checkpoint: true,
                    ..self.nothing_by(&self.maker)
                };
                match &name {
                    SavedName::Table(dataset) if self.outline.course(dataset).created < end => {
                        self.engine.load_table(dataset, &stored, self.manifest.number, &mut self.reader)?;
                    }
                    SavedName::Table(_) => {}
                    _ if name.is_cache()
                        && (stored.is_foreign || stored.workers != self.engine.workers.size()) => {}
                    _ => _ = self.states.insert(name.clone(), stored),
                }
                self.manifest.states.insert(name, members);
            }
            Record::Start { reservoir, after, maker } => {
                // With no state, it is filled from whatever rows its datasets have, unless it has had those.
                let has_had_stored_rows = after
                    .iter()
                    .any(|(name, _)| self.engine.catalog.datasets.get(name).is_some_and(Dataset::keeps_rows));
                self.states.remove(&SavedName::Reservoir(reservoir));
                if has_had_stored_rows || maker != Maker::default() {
                    self.states.insert(SavedName::Reservoir(reservoir), self.nothing_by(&maker));
                }
                self.views.starts.insert(reservoir, after);
            }
            Record::Piece { reservoir, member, section, worker, bytes } => {
                let stored = self.states.get_mut(&SavedName::Reservoir(reservoir));
                let stored = stored
                    .ok_or_else(|| damaged(self.records.path(), "it has state that it never starts"))?;
                let chunk = Chunk::of(bytes, FileId::Journal, end - bytes.len() as u64, section, worker);
                stored.members.push(SavedMember { member, rows: 0, stale: Vec::new(), chunks: vec![chunk] });
            }
            _ => unreachable!("every other record has been taken"),
        }
        Ok(())
    }

    /// Empty state from a maker.
    fn nothing_by(&self, maker: &Maker) -> Stored {
        let ours = || maker_of(self.program, &self.engine.language, maker.workers)();
        Stored {
            members: Vec::new(),
            workers: maker.workers,
            is_foreign: maker.workers > 0 && *maker != ours(),
            is_in_checkpoint: false,
        }
    }

    fn declare(&mut self, name: Name, declaration: Option<&str>) -> Result<()> {
        self.replayer.flush(self.engine)?;
        let dataset = match declaration {
            Some(text) => read_dataset(&name, text)
                .and_then(|declaration| Dataset::declared(&declaration, &self.engine.language))
                .map_err(|error| self.unusable("dataset", &name, &error))?,
            None => Dataset::open_bag(),
        };
        self.engine.advance(Work::installing(Revision::of_datasets(vec![(name, dataset)])))
    }

    fn redeclare(&mut self, name: &Name, declaration: &str) -> Result<()> {
        self.replayer.flush(self.engine)?;
        let dataset = read_dataset(name, declaration)
            .and_then(|declaration| {
                self.engine.catalog.datasets[name].redeclared(&declaration, &self.engine.language)
            })
            .map_err(|error| self.unusable("dataset", name, &error))?;
        self.engine.catalog.redeclare(name.clone(), dataset, Duration::ZERO);
        Ok(())
    }

    fn drop(&mut self, name: &str) -> Result<()> {
        self.views.remove(name);
        if self.engine.catalog.datasets.contains_key(name) {
            self.replayer.flush(self.engine)?;
            let (name, dataset) = self.engine.catalog.datasets.shift_remove_entry(name).expect("it is there");
            self.debts.has_dropped_data |= dataset.declaration.is_some() || !dataset.columns.is_empty();
            self.engine.catalog.producers.swap_remove(&name);
            self.engine.advance(Work { dropped: vec![name], ..Work::default() })?;
        }
        Ok(())
    }

    fn unusable(&self, noun: &str, name: &str, error: &Error) -> Error {
        let subject = format!("the stored {noun} `{name}` cannot be restored");
        let error = Error::new(error.code(), error.message()).about(subject);
        if noun == "view" { error } else { error.about(self.records.path().display()) }
    }
}

fn take_columns(dataset: &mut Dataset, columns: Vec<StoredColumn<'_>>) {
    dataset.forget_undeclared_columns();
    for StoredColumn { name, slot, inferred, labels } in columns {
        let declared = dataset.columns.get(name).map_or(ColumnType::ANY, |field| field.declared);
        dataset.put_column(name, DatasetColumn { slot, declared, inferred });
        if let Some(labels) = labels {
            dataset.labels.insert(name.to_owned(), labels);
        }
    }
}

fn take_column_names(dataset: &mut Dataset, columns: Vec<(&str, Option<String>)>) {
    for (name, inferred) in columns {
        if !dataset.columns.contains_key(name) {
            dataset.add_column(name, ColumnType::ANY);
        }
        let ty = inferred.as_deref().and_then(Type::parse);
        dataset.columns[name].inferred = ty.map(|ty| Inferred { ty, spread: Spread::None });
    }
}

fn read_dataset(name: &str, declaration: &str) -> Result<Declaration> {
    let document = format!("datasets: {{{}: {declaration}}}", map_key(name));
    Ok(Pipeline::from_yaml_with(&document, &Limits::loosest())?.datasets.remove(0))
}
