//! The coordinator: it checks what the host asks, has the workers carry it out, and tells the subscribers.
//!
//! It runs on the first worker's thread and does one thing at a time, so every read and every
//! snapshot falls exactly between two versions.

mod catalog;
mod check;
mod dataset;
mod demand;
#[cfg(feature = "durable")]
mod durable;
mod failures;
mod install;
mod listing;
mod once;
mod outflow;
mod progress;
mod reads;
mod repeats;
mod tick;
mod view;

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use tallyflow_operators::operator::Tick;

use self::catalog::Catalog;
use self::check::Batch;
use self::install::Revision;
pub(crate) use self::once::Delegated;
use self::repeats::Repeats;
use self::tick::{Occasion, Work};
use crate::extend::{Capabilities, Language};
use crate::live::Post;
use crate::plan::Name;
use crate::worker::Team;
use crate::{Error, Pipeline, Result, Row, Transaction, Value};

// Public only so that the sealed `Host` trait may name it; the module is not.
pub struct Coordinator {
    team: Team,
    language: Language,
    catalog: Catalog,
    pub(crate) post: Post,
    version: u64,
    tick: Tick,
    /// How far each producer has got.
    positions: BTreeMap<String, Value>,
    repeats: Repeats,
    /// Whether it has taken a version since it was started.
    has_epoch: bool,
    #[cfg(feature = "durable")]
    store: Option<durable::Store>,
    /// Whether it has made a one-off run, after which it can only be read.
    is_sealed: bool,
    /// Why it takes no more work: it was halted, or what is in memory could not be stored.
    failure: Option<Error>,
}

/// Without the feature, nothing is stored.
#[cfg(not(feature = "durable"))]
impl Coordinator {
    fn record_work(&mut self, _work: &Work) {}

    fn record_outcome(&mut self, _written: &[Name], _views: &[usize], _occasion: Occasion) {}

    fn record_position(&mut self, _producer: &str, _position: &Value) {}

    fn record_epoch(&mut self, _id: u64) {}

    fn record_key(&mut self, _key: &str, _time: u64) {}

    pub(crate) fn owes_sync(&self) -> bool {
        false
    }

    pub(crate) fn sync(&mut self) -> Result<()> {
        Ok(())
    }

    pub(crate) fn tidy(&mut self) {}

    fn storage_stats(&self) -> Option<crate::StorageStats> {
        None
    }
}

impl Coordinator {
    pub(crate) fn new(team: Team, language: Language) -> Self {
        Coordinator {
            post: Post::new(language.limits.history_rows),
            team,
            language,
            catalog: Catalog::default(),
            version: 0,
            tick: 0,
            positions: BTreeMap::new(),
            repeats: Repeats::default(),
            has_epoch: false,
            #[cfg(feature = "durable")]
            store: None,
            is_sealed: false,
            failure: None,
        }
    }

    /// Runs a job for the host, having first seen off the subscribers who have gone.
    ///
    /// While the coordinator [owes a sync](Coordinator::owes_sync), the outcome must be kept from the host.
    #[inline]
    pub(crate) fn serve<T>(&mut self, job: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        while let Ok((view, matching)) = self.post.departures.try_recv() {
            if let Some(at) = self.catalog.views.get_index_of(&view) {
                self.catalog.ask(at, |view| view.see_off(&matching));
            }
        }
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        self.team.halt().check().map_err(|error| self.fail(error))?;
        self.meet_demand(Occasion::Aside)?;
        job(self)
    }

    /// Ends every subscription, and refuses all later work with this error, unless there was an earlier one.
    fn fail(&mut self, error: Error) -> Error {
        self.catalog.views.clear();
        self.failure.get_or_insert(error).clone()
    }

    pub(crate) fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    /// Runs a tick if the demand for any lazy view has changed.
    #[inline]
    fn meet_demand(&mut self, occasion: Occasion) -> Result<()> {
        if self.catalog.asked.is_empty() {
            Ok(())
        } else {
            self.advance(Work { occasion, ..Work::default() })
        }
    }

    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    pub(crate) fn position(&self, producer: &str) -> Option<Value> {
        self.positions.get(producer).cloned()
    }

    pub(crate) fn capabilities(&self) -> Capabilities {
        self.language.capabilities()
    }

    pub(crate) fn install(&mut self, pipeline: &Pipeline) -> Result<()> {
        self.advance(Work::installing(self.revision(pipeline)?))?;
        self.drop_unused(Vec::new())
    }

    pub(crate) fn check_install(&self, pipeline: &Pipeline) -> Result<()> {
        self.revision(pipeline).map(drop)
    }

    fn revision(&self, pipeline: &Pipeline) -> Result<Revision> {
        self.require_unsealed()?;
        let revision = self
            .language
            .sources
            .check(pipeline)
            .and_then(|()| Revision::installing(pipeline, &self.catalog, &self.language));
        revision.map_err(|error| error.located_in(&pipeline.document))
    }

    /// Any source that it had must start afresh, so that source's position goes too.
    pub(crate) fn drop_dataset(&mut self, name: &str) -> Result<u64> {
        self.require_unsealed()?;
        let name = self.catalog.remove_dataset(name)?;
        let sources = self.positions.keys().filter(|producer| crate::source::is_producer_of(producer, &name));
        self.move_producers(sources.map(|producer| (producer.clone(), Value::Null)).collect());
        self.take_version();
        self.advance(Work { dropped: vec![name], occasion: Occasion::Version, ..Work::default() })?;
        Ok(self.version)
    }

    pub(crate) fn drop_view(&mut self, name: &str) -> Result<()> {
        let name = self.catalog.remove_view(name)?;
        self.drop_unused(vec![name])
    }

    /// Has the workers forget `dropped`, and the undeclared datasets that were never written and are no longer read.
    fn drop_unused(&mut self, mut dropped: Vec<Name>) -> Result<()> {
        dropped.extend(self.catalog.remove_unused_datasets());
        if dropped.is_empty() { Ok(()) } else { self.advance(Work { dropped, ..Work::default() }) }
    }

    /// Refuses what a commit would, and changes nothing.
    pub(crate) fn check(&self, transaction: &Transaction) -> Result<()> {
        check::check(transaction.draft(), &self.catalog, &self.language.limits, 1).map(drop)
    }

    /// The row that a transaction of one delete would remove.
    pub(crate) fn find(&mut self, delete: &Transaction) -> Result<Option<Row>> {
        let batches = check::check(delete.draft(), &self.catalog, &self.language.limits, 1)?;
        let Some((name, write)) =
            batches.first().and_then(|batch| Some((&batch.name, batch.writes[0].list.first()?)))
        else {
            return Ok(None);
        };
        let layout = &self.catalog.datasets[name].shape(name).finish().layout;
        Ok(self.team.find(name, write.row())?.map(|row| Row::new(layout, row)))
    }

    pub(crate) fn language(&self) -> &Language {
        &self.language
    }

    pub(crate) fn is_durable(&self) -> bool {
        self.storage_stats().is_some()
    }

    pub(crate) fn commit(&mut self, transaction: Transaction) -> Result<u64> {
        self.require_unsealed()?;
        let key = transaction.draft().key.clone().map(|key| (key, repeats::now()));
        if let Some(first) =
            key.as_ref().and_then(|(key, now)| self.repeats.find(key, *now, &self.language.limits))
        {
            return Ok(first);
        }
        let mut batches =
            check::check(transaction.draft(), &self.catalog, &self.language.limits, self.team.size())?;
        let widen = |batch: &mut Batch| batch.changed.take().map(|dataset| (batch.name.clone(), dataset));
        let revision = Revision::widening(
            batches.iter_mut().filter_map(widen).collect(),
            &self.catalog,
            &self.language,
        )?;
        self.move_producers(transaction.into_positions());
        self.take_version();
        if let Some((key, now)) = key {
            self.record_key(&key, now);
            self.repeats.add(&key, self.version, now, &self.language.limits);
        }
        self.advance(Work { revision, batches, occasion: Occasion::Version, ..Work::default() })?;
        Ok(self.version)
    }

    #[inline]
    fn take_version(&mut self) {
        self.version += 1;
        if !std::mem::replace(&mut self.has_epoch, true) {
            let id = random();
            self.post.log.borrow_mut().begin_epoch(self.version, id);
            self.record_epoch(id);
        }
    }

    fn move_producers(&mut self, positions: Vec<(String, Value)>) {
        for (producer, position) in positions {
            self.record_position(&producer, &position);
            self.set_position(producer, position);
        }
    }

    fn set_position(&mut self, producer: String, position: Value) {
        match position {
            Value::Null => self.positions.remove(&producer),
            _ => self.positions.insert(producer, position),
        };
    }

    /// Refuses a name that is no view's, and otherwise returns whether the view is final.
    pub(crate) fn is_final(&self, name: &str) -> Result<bool> {
        Ok(self.catalog.views[self.catalog.find_view(name)?].outflow.is_some())
    }
}

fn random() -> u64 {
    std::hash::RandomState::new().hash_one(std::time::SystemTime::now())
}
