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
mod once;
mod outflow;
mod progress;
mod reads;
mod tick;
mod view;

use std::collections::BTreeMap;

use indexmap::IndexMap;
use tallyflow_operators::operator::Tick;

use self::catalog::Catalog;
use self::check::Batch;
use self::install::Revision;
pub(crate) use self::once::Delegated;
use self::tick::{Occasion, Work};
use crate::extend::{Capabilities, Language};
use crate::live::Post;
use crate::plan::Name;
use crate::stats::{IndexStats, Stats};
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
    #[cfg(feature = "durable")]
    store: Option<durable::Store>,
    /// Whether it has made a one-off run, after which it can only be read.
    is_sealed: bool,
    /// Why it takes no more work: a tick was left half done, or what is in memory could not be stored.
    failure: Option<Error>,
}

/// Without the feature, nothing is stored.
#[cfg(not(feature = "durable"))]
impl Coordinator {
    fn record_work(&mut self, _work: &Work) {}

    fn record_outcome(&mut self, _written: &[Name], _views: &[usize], _occasion: Occasion) {}

    fn record_position(&mut self, _producer: &str, _position: &Value) {}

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
            team,
            language,
            catalog: Catalog::default(),
            post: Post::new(),
            version: 0,
            tick: 0,
            positions: BTreeMap::new(),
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
        self.meet_demand(Occasion::Aside)?;
        job(self)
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
        self.require_unsealed()?;
        let revision = self
            .language
            .sources
            .check(pipeline)
            .and_then(|()| Revision::installing(pipeline, &self.catalog, &self.language));
        let revision = revision.map_err(|error| error.located_in(&pipeline.document))?;
        self.advance(Work::installing(revision))?;
        self.drop_unused(Vec::new())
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
        Ok(self.team.dump(name, Some(write.row()))?.pop().map(|row| Row::new(layout, row)))
    }

    pub(crate) fn language(&self) -> &Language {
        &self.language
    }

    pub(crate) fn is_durable(&self) -> bool {
        self.storage_stats().is_some()
    }

    pub(crate) fn commit(&mut self, transaction: Transaction) -> Result<u64> {
        self.require_unsealed()?;
        let mut batches =
            check::check(transaction.draft(), &self.catalog, &self.language.limits, self.team.size())?;
        let widen = |batch: &mut Batch| batch.changed.take().map(|dataset| (batch.name.clone(), dataset));
        let revision = Revision::widening(
            batches.iter_mut().filter_map(widen).collect(),
            &self.catalog,
            &self.language,
        )?;
        for (producer, position) in transaction.into_positions() {
            self.record_position(&producer, &position);
            self.set_position(producer, position);
        }
        self.version += 1;
        self.advance(Work { revision, batches, occasion: Occasion::Version, ..Work::default() })?;
        Ok(self.version)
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

    pub(crate) fn explain(&self, name: &str) -> Result<String> {
        let view = &self.catalog.views[self.catalog.find_view(name)?];
        let places =
            crate::source::places(&view.definition).into_iter().map(|place| format!("  runs:     {place}\n"));
        Ok(format!("view {name}\n{}{}", view.plan, String::from_iter(places)))
    }

    pub(crate) fn stats(&mut self) -> Result<Stats> {
        let ((datasets, views, indexes), storage) = (Default::default(), self.storage_stats());
        let mut stats = Stats { version: self.version, datasets, views, indexes, storage };
        for (name, dataset) in &self.catalog.datasets {
            stats.datasets.push(dataset.stats(name, self.team.measure(name)?[0].bytes));
        }
        let mut indexes = IndexMap::new();
        for (name, view) in &self.catalog.views {
            stats.views.push(view.stats(self.team.measure(name)?));
            for index in view.plan.dataflow.shared_indexes() {
                indexes.entry(&index.name).or_insert((index, Vec::new())).1.push(name.to_string());
            }
        }
        for (name, (index, mut views)) in indexes {
            views.dedup();
            let (source, columns) = (index.source.to_string(), index.columns.clone());
            stats.indexes.push(IndexStats {
                source,
                columns,
                views,
                bytes: self.team.measure(name)?[0].bytes,
            });
        }
        Ok(stats)
    }
}
