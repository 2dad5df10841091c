//! Has the workers carry out some work, and brings every view that it concerns up to date.
//!
//! That takes one tick, unless more rows expire than a worker deletes at once. Further ticks then
//! delete the rest, and subscribers hear of them all together.
//!
//! If many of a dataset's views are found by key, a tick has two halves. Only the workers know which keys the changed
//! rows had, so they first write the tables and say, and then run the views that have those keys.

use std::sync::Arc;

use tallyflow_operators::state::table::Writes;

use super::Coordinator;
use super::catalog::Catalog;
use super::check::Batch;
use super::install::Revision;
use super::readers::Readers;
use super::view::Notification;
use crate::data::Name;
use crate::data::Result;
use crate::worker::{TableReport, TableWork, TickWork, ViewWork, Workers};

/// What the workers are to do, besides telling lazy views how their demand has changed.
#[derive(Default)]
pub(super) struct Work {
    pub revision: Revision,
    /// Whether the revision's datasets start afresh, and do not only have a new form.
    pub creates: bool,
    pub dropped: Vec<Name>,
    pub batches: Vec<Batch>,
    pub occasion: Occasion,
}

/// Why a tick is run, which decides what subscribers hear of it.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Occasion {
    /// A transaction.
    Version,
    /// Something between two versions that subscribers hear of, such as an install.
    #[default]
    Aside,
    /// A read, which leaves nothing for them to hear of once it is done.
    Read,
}

impl Work {
    pub fn installing(revision: Revision) -> Work {
        let batches =
            revision.datasets.iter().map(|(name, dataset)| Batch::empty(name.clone(), dataset.progress));
        Work { batches: batches.collect(), revision, creates: true, ..Work::default() }
    }
}

impl Coordinator {
    /// Records some work in the journal and carries it out. If that fails, the engine stops.
    pub(super) fn advance(&mut self, work: Work) -> Result<()> {
        self.record_work(&work);
        if let Err(error) = self.run_ticks(work) {
            return Err(self.fail(error));
        }
        Ok(())
    }

    fn run_ticks(&mut self, work: Work) -> Result<()> {
        let Work { revision, creates, mut dropped, batches, occasion } = work;
        let is_plain_write = occasion == Occasion::Version && revision.views.is_empty() && dropped.is_empty();
        // These views must run even if none of their inputs changes.
        let mut roots = self.revise(revision, creates)?;
        let Coordinator { workers, catalog, .. } = self;
        roots.append(&mut catalog.asked);
        if occasion == Occasion::Version {
            roots.append(&mut catalog.held_back);
        }

        let mut written = Vec::new();
        let mut writes = Vec::new();
        let mut tables = Vec::new();
        for Batch { name, progress, writes: by_worker, .. } in batches {
            let dataset = &mut catalog.datasets[&name];
            let had_data = dataset.has_data();
            dataset.progress = progress;
            let mut table = catalog.table_work(&name, creates, occasion);
            // A dataset's first rows concern every view, and one whose rows expire may take more than a tick.
            if is_plain_write && had_data && table.cutoff.is_none() {
                table.routed = catalog.readers.get(&name).map(Readers::routed_slots).unwrap_or_default();
            }
            tables.push(table);
            written.push(name);
            writes.push(by_worker);
        }

        self.tick += 1;
        let has_two_halves = tables.iter().any(|table| !table.routed.is_empty());
        let concerned = if has_two_halves {
            let tables = std::mem::take(&mut tables);
            let everywhere = catalog.write_first(tables, std::mem::take(&mut writes), &mut roots, workers)?;
            catalog.downstream(&everywhere, &roots)
        } else {
            catalog.downstream(&written, &roots)
        };
        let mut notification = Notification { version: self.version, is_first: true, is_last: false };
        loop {
            let mut views = Vec::with_capacity(concerned.len());
            for at in &concerned {
                views.push(catalog.view_work(*at, occasion));
            }
            let step = TickWork {
                tick: self.tick,
                dropped: std::mem::take(&mut dropped),
                tables,
                views,
                is_first_half: false,
            };
            let report = workers.step(step, std::mem::take(&mut writes))?;
            for (name, table) in written.iter().zip(&report.tables) {
                catalog.note_written(name, table);
            }
            notification.is_last = !written.iter().any(|name| catalog.datasets[name].has_expired_rows());
            for (at, report) in concerned.iter().zip(report.views) {
                if !report.failures.is_empty() {
                    catalog.catch_up(*at, &self.language)?;
                }
                catalog.note_waste(*at, report.waste);
                let upstream = catalog.upstream_of(*at);
                let notification = (occasion != Occasion::Read).then_some(notification);
                let view = &mut catalog.views[*at];
                view.advance(report, upstream, notification, &self.language.limits, workers)?;
                view.time += workers.lap();
            }
            if notification.is_last {
                break;
            }
            // Some expired rows are left, so another tick deletes more of them.
            notification.is_first = false;
            tables = written.iter().map(|name| catalog.table_work(name, false, occasion)).collect();
            self.tick += 1;
        }
        self.record_outcome(&written, &concerned, occasion);
        Ok(())
    }

    /// Puts a revision's datasets and views in the catalog, and returns the names of the views.
    fn revise(&mut self, revision: Revision, creates: bool) -> Result<Vec<Name>> {
        for (name, mut dataset) in revision.datasets {
            if creates {
                dataset.born = self.version;
                self.catalog.start_producers(&name, &dataset);
            }
            self.catalog.datasets.insert(name, dataset);
        }
        let mut names = Vec::new();
        for (definition, plan) in revision.views {
            let is_final = plan.timeline.is_some();
            let name = self.catalog.put_view(definition, plan, &mut self.workers)?;
            if is_final {
                self.catalog.held_back.push(name.clone());
            }
            names.push(name);
        }
        Ok(names)
    }
}

impl Catalog {
    fn table_work(&self, name: &Name, creates: bool, occasion: Occasion) -> TableWork {
        let dataset = &self.datasets[name];
        let create = creates.then(|| dataset.keeping());
        let mut cutoff = dataset.cutoff();
        // Rows that are being restored must leave the time as it was stored.
        if occasion != Occasion::Version
            && let Some(cutoff) = &mut cutoff
        {
            cutoff.credible = i64::MIN;
        }
        TableWork { name: name.clone(), create, writes: Default::default(), cutoff, routed: Vec::new() }
    }

    /// Runs the first half of a tick. Adds to `views` those that it finds by key, and returns the datasets whose
    /// changes concern all their views.
    fn write_first(
        &mut self,
        tables: Vec<TableWork>,
        writes: Vec<Vec<Writes>>,
        views: &mut Vec<Name>,
        workers: &mut Workers,
    ) -> Result<Vec<Name>> {
        let written =
            Vec::from_iter(tables.iter().map(|table| (table.name.clone(), !table.routed.is_empty())));
        let report = workers.step(TickWork { tables, is_first_half: true, ..TickWork::default() }, writes)?;
        let mut everywhere = Vec::new();
        for ((name, is_routed), table) in written.into_iter().zip(&report.tables) {
            self.note_written(&name, table);
            // When a dataset's last row goes, so do the errors of names that it lacks, in every view.
            if is_routed && self.datasets[&name].has_data() {
                views.extend(self.readers[&name].concerned_by(&table.touched).cloned());
                // The watermark may have moved, even for a final view over one that no row concerns.
                views.extend(self.finals_waiting_for(&name).cloned());
            } else {
                everywhere.push(name);
            }
        }
        Ok(everywhere)
    }

    fn view_work(&mut self, at: usize, occasion: Occasion) -> ViewWork {
        let view = &mut self.views[at];
        ViewWork {
            name: view.name.clone(),
            depth: view.depth,
            build: view.is_new().then(|| Arc::clone(&view.plan.dataflow)),
            watched: view.is_watched() && occasion != Occasion::Read,
            asks: std::mem::take(&mut view.demand.untold),
            frontiers: view
                .frontiers(occasion == Occasion::Version, |name| self.datasets[name].progress.watermark),
        }
    }

    /// Takes in what a tick made of a dataset.
    fn note_written(&mut self, name: &Name, report: &TableReport) {
        let dataset = &mut self.datasets[name];
        dataset.rows = report.rows;
        dataset.earliest = report.earliest;
        dataset.progress.greatest = dataset.progress.greatest.max(report.greatest);
    }
}
