//! The coordinator: it checks what the host asks, has the workers carry it out, and tells the subscribers.
//!
//! It runs on the first worker's thread and does one thing at a time, so every read and every
//! snapshot falls exactly between two versions.

mod catalog;
mod check;
mod dataset;
mod demand;
mod failures;
mod install;
mod reads;
mod view;

use std::sync::Arc;

use indexmap::IndexMap;
use tallyflow_operators::operator::Tick;
use tallyflow_operators::table::Write;

use self::catalog::Catalog;
use self::install::Revision;
use crate::extend::{Capabilities, Language};
use crate::live::Departures;
use crate::plan::Name;
use crate::stats::{DatasetStats, IndexStats, Stats};
use crate::worker::{Step, TableWork, Team, ViewWork};
use crate::{Pipeline, Result, Transaction};

// Public only so that the sealed `Host` trait may name it; the module is not.
pub struct Coordinator {
    team: Team,
    language: Language,
    catalog: Catalog,
    pub(crate) departures: Departures,
    version: u64,
    tick: Tick,
}

/// What one tick does, besides telling lazy views how their demand has changed.
#[derive(Default)]
struct Work {
    revision: Revision,
    dropped: Vec<Name>,
    tables: Vec<TableWork>,
    /// For each table, the writes of each worker.
    writes: Vec<Vec<Vec<Write>>>,
    /// Whether it is only for a read, and leaves nothing for subscribers to hear of once that is done.
    is_fleeting: bool,
}

impl Coordinator {
    pub(crate) fn new(team: Team, language: Language) -> Self {
        Coordinator {
            team,
            language,
            catalog: Catalog::default(),
            departures: Departures::new(),
            version: 0,
            tick: 0,
        }
    }

    /// Runs a job for the host, having first seen off the subscribers who have gone.
    #[inline]
    pub(crate) fn serve<T>(&mut self, job: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        while let Ok((view, matching)) = self.departures.receiver.try_recv() {
            if let Some(at) = self.catalog.views.get_index_of(&view) {
                self.catalog.ask(at, |view| view.see_off(&matching));
            }
        }
        self.meet_demand(false)?;
        job(self)
    }

    /// Runs a tick if the demand for any lazy view has changed.
    #[inline]
    fn meet_demand(&mut self, is_fleeting: bool) -> Result<()> {
        if self.catalog.asked.is_empty() {
            Ok(())
        } else {
            self.advance(Work { is_fleeting, ..Work::default() })
        }
    }

    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    pub(crate) fn capabilities(&self) -> Capabilities {
        self.language.capabilities()
    }

    pub(crate) fn install(&mut self, pipeline: &Pipeline) -> Result<()> {
        let revision = Revision::installing(pipeline, &self.catalog, &self.language);
        let revision = revision.map_err(|error| error.located_in(&pipeline.document))?;
        let tables = (revision.datasets.iter())
            .map(|(name, dataset)| TableWork {
                name: name.clone(),
                create: Some(dataset.addressing()),
                writes: Vec::new(),
            })
            .collect();
        self.advance(Work { revision, tables, ..Work::default() })?;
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

    pub(crate) fn commit(&mut self, transaction: Transaction) -> Result<u64> {
        let batches =
            check::check(transaction.draft(), &self.catalog, &self.language.limits, self.team.size())?;
        drop(transaction);
        let (mut tables, mut writes, mut widened, mut arrivals) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for batch in batches {
            widened.extend(batch.changed.map(|dataset| (batch.name.clone(), dataset)));
            arrivals.push(batch.arrivals);
            tables.push(TableWork { name: batch.name, create: None, writes: Vec::new() });
            writes.push(batch.writes);
        }
        let revision = Revision::widening(widened, &self.catalog, &self.language)?;
        self.version += 1;
        let written: Vec<Name> = tables.iter().map(|table| table.name.clone()).collect();
        self.advance(Work { revision, tables, writes, ..Work::default() })?;
        for (name, arrivals) in written.iter().zip(arrivals) {
            self.catalog.datasets[name].arrivals = arrivals;
        }
        Ok(self.version)
    }

    /// Runs one tick: puts a revision into force, applies writes, and brings every view concerned up to date.
    fn advance(&mut self, Work { revision, dropped, tables, writes, is_fleeting }: Work) -> Result<()> {
        let Coordinator { team, catalog, .. } = self;
        let mut roots = Vec::new();
        catalog.datasets.extend(revision.datasets);
        for (definition, plan) in revision.views {
            roots.push(catalog.put_view(definition, plan, team)?);
        }
        roots.append(&mut catalog.asked);

        let written: Vec<Name> = tables.iter().map(|table| table.name.clone()).collect();
        let concerned = catalog.downstream(&written, &roots);
        let work = concerned.iter().map(|at| {
            let view = &mut catalog.views[*at];
            let build = view.is_new().then(|| Arc::clone(&view.plan.dataflow));
            let (watched, asks) =
                (view.is_watched() && !is_fleeting, std::mem::take(&mut view.demand.untold));
            ViewWork { name: view.name.clone(), depth: view.depth, build, watched, asks }
        });
        self.tick += 1;
        let report = team.step(Step { tick: self.tick, dropped, tables, views: work.collect() }, writes)?;

        for (name, rows) in written.iter().zip(report.table_rows) {
            catalog.datasets[name].rows = rows;
        }
        for (at, report) in concerned.into_iter().zip(report.views) {
            let input = catalog.input_of(at);
            catalog.views[at].advance(
                report,
                input,
                (!is_fleeting).then_some(self.version),
                &self.language.limits,
                team,
            )?;
        }
        Ok(())
    }

    pub(crate) fn has_view(&self, name: &str) -> Result<()> {
        self.catalog.find_view(name).map(drop)
    }

    pub(crate) fn explain(&self, name: &str) -> Result<String> {
        Ok(format!("view {name}\n{}", self.catalog.views[self.catalog.find_view(name)?].plan))
    }

    pub(crate) fn stats(&mut self) -> Result<Stats> {
        let mut stats =
            Stats { version: self.version, datasets: Vec::new(), views: Vec::new(), indexes: Vec::new() };
        for (name, dataset) in &self.catalog.datasets {
            let bytes = self.team.measure(name)?[0].bytes;
            stats.datasets.push(DatasetStats { name: name.to_string(), rows: dataset.rows as u64, bytes });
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
