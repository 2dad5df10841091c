//! Has the workers carry out some work, and brings every view that it concerns up to date.
//!
//! That takes one tick, unless more rows expire than a worker deletes at once. Further ticks then
//! delete the rest, and subscribers hear of them all together.
//!
//! If many of a dataset's views are found by key, a tick has two halves. Only the workers know which keys the changed
//! rows had, so they first write the tables and say, and then run the views that have those keys.

use std::collections::HashMap;
use std::sync::Arc;

use tallyflow_operators::state::table::Writes;

use super::Coordinator;
use super::builds::{Draft, DraftState};
use super::catalog::{Arrival, Catalog};
use super::check::Batch;
use super::install::Revision;
use super::readers::Readers;
use super::view::{Handover, Notification};
use crate::data::{Name, Result};
use crate::logical::Reservoir;
use crate::worker::{TableReport, TableWork, TickWork, ViewId, ViewReport, ViewWork, Workers};

/// What the workers are to do, besides telling lazy views how their demand has changed.
#[derive(Default)]
pub(super) struct Work {
    pub revision: Revision,
    /// Whether the revision's datasets start afresh, unless they are redeclared, and do not only have a new form.
    pub creates: bool,
    /// The drafts that have been made of the revision's views. Any other view is built within the tick.
    pub drafts: Vec<(ViewId, Draft)>,
    pub dropped: Vec<Name>,
    /// The datasets that are cleared by starting their tables afresh. No view that reads them is running.
    pub emptied: Vec<Name>,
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
    /// Records some work in the journal and carries it out. If that fails once it has begun, the engine stops.
    pub(super) fn advance(&mut self, mut work: Work) -> Result<()> {
        if !work.revision.views.is_empty() {
            self.prepare_handovers(&mut work.revision)?;
            // Rows fall due only with a version.
            if work.occasion != Occasion::Version && self.catalog.resumes_final_view(&work.revision) {
                self.take_version();
                work.occasion = Occasion::Version;
            }
        }
        self.record_work(&work);
        if let Err(error) = self.run_ticks(work) {
            return Err(self.fail(error));
        }
        Ok(())
    }

    fn run_ticks(&mut self, work: Work) -> Result<()> {
        let Work { revision, creates, drafts, mut dropped, emptied, batches, occasion } = work;
        let is_plain_write =
            occasion == Occasion::Version && revision.views.is_empty() && dropped.is_empty() && !creates;
        let changes_catalog = !(revision.views.is_empty()
            && revision.datasets.is_empty()
            && dropped.is_empty()
            && emptied.is_empty());
        let redeclared = revision.redeclared.clone();

        // These views must run even if none of their inputs changes.
        let mut roots = if changes_catalog { self.revise(revision, creates, drafts)? } else { Vec::new() };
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
            let mut table = catalog.table_work(
                &name,
                (creates && !redeclared.contains(&name)) || emptied.contains(&name),
                occasion,
            );
            // The views that a declaration has built again must have its rows before any of those expire.
            if let Some(cutoff) = table.cutoff.as_mut().filter(|_| redeclared.contains(&name)) {
                cutoff.after = i64::MAX;
            }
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
            // A backlog takes every row, whatever its key.
            roots.extend(catalog.halted.iter().cloned());
            let tables = std::mem::take(&mut tables);
            let everywhere = catalog.write_first(tables, std::mem::take(&mut writes), &mut roots, workers)?;
            catalog.downstream(&everywhere, &roots)
        } else {
            catalog.downstream(&written, &roots)
        };
        let mut notification = Notification { version: self.version, is_first: true, is_last: false };
        loop {
            let step = TickWork {
                tick: self.tick,
                dropped_tables: std::mem::take(&mut dropped),
                dropped_views: std::mem::take(&mut self.catalog.dropped_views),
                tables,
                views: self.view_works(&concerned, occasion),
                is_first_half: false,
            };
            let report = self.workers.step(step, std::mem::take(&mut writes))?;
            for (name, table) in written.iter().zip(&report.tables) {
                self.catalog.note_written(name, table);
            }
            notification.is_last = !written.iter().any(|name| self.catalog.datasets[name].has_expired_rows());
            self.take_reports(&concerned, report.views, notification, occasion)?;
            if notification.is_last {
                break;
            }

            // Some expired rows are left, so another tick deletes more of them.
            notification.is_first = false;
            tables = written.iter().map(|name| self.catalog.table_work(name, false, occasion)).collect();
            self.tick += 1;
        }
        self.record_outcome(&written, &concerned, occasion);
        self.record_reservoirs(&concerned)?;
        if changes_catalog && !self.builds.is_empty() {
            self.update_drafts()?;
        }
        if self.is_past_limit() {
            self.shrink_to_limit()?;
        }
        Ok(())
    }

    /// The work of each of the `concerned` views that is not suspended, and then of each draft.
    #[inline]
    fn view_works(&mut self, concerned: &[usize], occasion: Occasion) -> Vec<ViewWork> {
        let mut works = Vec::with_capacity(concerned.len());
        for at in concerned {
            let view = &self.catalog.views[*at];
            if view.suspension.is_none() {
                let is_pinned = self.is_pinned(&view.name);
                works.push(ViewWork { is_pinned, ..self.catalog.view_work(*at, occasion) });
            }
        }
        // Each has a depth of its own, past that of any view.
        for (depth, id) in (usize::MAX / 2..).zip(self.builds.started()) {
            works.push(ViewWork { id, depth, ..ViewWork::default() });
        }
        works
    }

    /// Takes in the reports of those, and tells the subscribers.
    #[inline]
    fn take_reports(
        &mut self,
        concerned: &[usize],
        reports: Vec<ViewReport>,
        notification: Notification,
        occasion: Occasion,
    ) -> Result<()> {
        let mut reports = reports.into_iter();
        let mut too_large = Vec::new();
        for &at in concerned {
            if let Some(suspension) = &mut self.catalog.views[at].suspension {
                suspension.has_new_rows |= occasion == Occasion::Version;
                self.follow_suspended(at, None)?;
                continue;
            }
            let report = reports.next().expect("each view that has run has a report");
            let Coordinator { workers, catalog, language, .. } = self;
            let has_lost_input = !catalog.suspended.is_empty()
                && catalog.suspension_under(&catalog.views[at].definition).is_some();
            if report.stopped_at.is_some() || has_lost_input {
                // A draft that is stopped as it is swapped in would only be again.
                let view = &catalog.views[at];
                if view.is_new() && view.was_drafted && !has_lost_input {
                    too_large.push(at);
                }
                self.follow_suspended(at, report.stopped_at)?;
                continue;
            }

            if !report.failures.is_empty() {
                catalog.catch_up(at, language)?;
            }
            catalog.note_waste(at, report.waste);
            let upstream = catalog.upstream_of(at);
            let view = &mut catalog.views[at];
            view.advance(
                report,
                upstream,
                (occasion != Occasion::Read).then_some(notification),
                &language.limits,
                workers,
            )?;
            view.effort.time += workers.lap();
            view.last_tick = self.tick;
            if !view.backlogs.is_empty() {
                catalog.halted.insert(view.name.clone());
            }
            if view.has_costly_leftovers() {
                catalog.costly.insert(view.name.clone());
            }
        }

        // A draft that a transaction has stopped may yet fit in slices.
        let has_stopped_draft = reports.any(|report| report.stopped_at.is_some());
        if has_stopped_draft {
            self.reset_drafts(0)?;
        }
        if has_stopped_draft || !self.catalog.dropped_views.is_empty() {
            self.drop_suspended()?;
        }
        for at in too_large {
            self.note_too_large(at);
        }
        Ok(())
    }

    /// Puts a revision's datasets and views in the catalog, and returns the names of the views.
    fn revise(
        &mut self,
        revision: Revision,
        creates: bool,
        drafts: Vec<(ViewId, Draft)>,
    ) -> Result<Vec<Name>> {
        let declared =
            Vec::from_iter(revision.datasets.iter().filter(|_| creates).map(|(name, _)| name.clone()));
        for (name, mut dataset) in revision.datasets {
            if revision.redeclared.contains(&name) {
                self.catalog.redeclare(name, dataset, self.stopwatch.read());
                continue;
            }
            if creates {
                dataset.born = self.version;
                self.catalog.start_producers(&name, &dataset);
            }
            self.catalog.datasets.insert(name, dataset);
        }
        let mut names = Vec::new();
        let mut drafts = HashMap::<_, _>::from_iter(drafts);
        let mut handovers = revision.handovers;
        for (definition, plan) in revision.views {
            let is_final = plan.timeline.is_some();
            let arrival = match drafts.remove(&plan.fingerprint) {
                Some(Draft { state: DraftState::Unfit(suspension), .. }) => Arrival::Suspended(*suspension),
                Some(Draft { time, .. }) => Arrival::Drafted(time),
                None => Arrival::AtOnce,
            };
            if !self.catalog.views.get(&*definition.name.value).is_some_and(|old| old.runs(plan.fingerprint))
            {
                self.record_loss_of(&definition.name.value);
            }
            let name = self.catalog.put_view(definition, plan, arrival, &mut self.workers)?;
            if let Some(Handover { origins, starts }) = handovers.remove(&name) {
                let view = &mut self.catalog.views[&name];
                view.origins = origins;
                // Opening gives no view the rows that a table had before it was redeclared.
                let reads_redeclared = |reservoir: &&Reservoir| {
                    reservoir
                        .sources
                        .iter()
                        .any(|source| !source.is_stream && revision.redeclared.contains(&source.dataset))
                        || reservoir.lookups.iter().any(|(table, _)| declared.contains(table))
                };
                let overtaken =
                    view.plan.reservoirs.iter().filter(reads_redeclared).map(|reservoir| reservoir.id);
                view.unrecorded = Some(starts.iter().map(|(id, _)| *id).chain(overtaken).collect());
                view.starts = starts;
            }
            if is_final {
                self.catalog.held_back.push(name.clone());
            }
            names.push(name);
        }
        self.forget_gatherings(&self.catalog.dropped_views.clone());

        // No draft may have a tick under a plan that is out of date.
        if !self.builds.is_empty() {
            if self.shares_with_drafts(&names) {
                self.reset_drafts(0)?;
            }
            self.replan_builds();
            self.list_drafts()?;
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
            id: view.id(),
            depth: view.depth,
            build: view.must_be_built().then(|| Arc::clone(&view.plan.dataflow)),
            is_new: view.is_new(),
            is_pinned: false,
            watched: view.is_watched() && occasion != Occasion::Read,
            starts: std::mem::take(&mut view.starts).into_iter().map(|(_, start)| start).collect(),
            asks: std::mem::take(&mut view.demand.untold),
            frontiers: view
                .frontiers(occasion == Occasion::Version, |name| self.datasets[name].progress.watermark),
        }
    }

    /// Takes in what a tick made of a dataset.
    fn note_written(&mut self, name: &Name, report: &TableReport) {
        let dataset = &mut self.datasets[name];
        dataset.rows = report.rows;
        dataset.bytes = report.bytes;
        dataset.earliest = report.earliest;
        dataset.progress.greatest = dataset.progress.greatest.max(report.greatest);
    }
}
