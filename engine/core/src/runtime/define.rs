//! Installs and drops datasets and views.

use std::sync::Arc;
use std::time::Instant;

use tallyflow_operators::state::table::Write;

use super::builds::{Build, Purpose};
use super::install::{Revision, name_taken};
use super::redeclare::Redeclaration;
use super::tasks::Task;
use super::ticket::Ticket;
use super::{Coordinator, Occasion, Work};
use crate::connector::Retired;
use crate::data::{CLOCK, Code, Error, Name, Result};
use crate::front::document::{Definition, Pipeline};
use crate::logical::Reservoir;

impl Coordinator {
    /// Starts to install a pipeline. Its datasets are there at once, and its views when the ticket says so.
    pub(crate) fn install(&mut self, pipeline: &Pipeline) -> Result<Ticket> {
        let changes = self.check_datasets(pipeline)?;
        let mut revision = self.revision(pipeline, &changes)?;
        self.require_savable_lookups(&revision)?;
        if self.catalog.news_in(pipeline).iter().any(|view| view.clock.is_some()) {
            self.start_clock()?;
            // Only the clock's first reader was planned without it.
            if revision.datasets.iter().any(|(name, _)| &**name == CLOCK) {
                revision = self.revision(pipeline, &changes)?;
            }
        }
        let is_superseded = |build: &Build| {
            let differs = |ours: &Definition| {
                build
                    .written()
                    .iter()
                    .any(|theirs| theirs.name.value == ours.name.value && theirs.text != ours.text)
            };
            pipeline.views.iter().any(|view| differs(view))
        };
        if self.cancel_builds("another definition has come", is_superseded)? {
            revision = self.revision(pipeline, &changes)?;
        }
        let written = self.catalog.news_in(pipeline);
        if written.iter().any(|view| !view.is_transient) || !revision.datasets.is_empty() {
            self.require_disk_room(std::iter::empty(), false)?;
        }
        for (view, plan) in &revision.views {
            for warning in &plan.warnings {
                self.warnings.tell(&format!("view `{}`: {warning}", view.name.value));
            }
            if self.catalog.would_start_anew(view, plan) {
                let name = &view.name.value;
                self.warnings.tell(&format!(
                    "view `{name}` cannot keep its state, and starts anew by its `start: now`"
                ));
            }
        }

        let is_drafted = !written.is_empty() && self.can_be_drafted(&revision);
        let drafted = if is_drafted { std::mem::take(&mut revision.views) } else { Vec::new() };
        let is_new = |name: &&Name| !self.catalog.datasets.contains_key(*name);
        let created = Vec::from_iter(revision.datasets.iter().map(|(name, _)| name).filter(is_new).cloned());
        let work = self.with_conversions(Work::installing(revision), &changes)?;
        self.advance(work)?;

        let ticket = Ticket::default();
        if is_drafted {
            let purpose = Purpose::Install { written, created, ticket: ticket.clone() };
            let number = self.start_build(purpose, Revision { views: drafted, ..Revision::default() })?;
            self.hurry(&Task::Build(number))?;
        } else {
            self.drop_unused()?;
            ticket.finish(Ok(()));
        }
        Ok(ticket)
    }

    /// Refuses a durable view whose state could neither be saved, nor be had again from its rows.
    fn require_savable_lookups(&self, revision: &Revision) -> Result<()> {
        let is_lost = |reservoir: &Reservoir| !reservoir.can_be_saved && !reservoir.lookups.is_empty();
        let lost = revision.views.iter().find(|(_, plan)| plan.reservoirs.iter().any(is_lost));
        let Some((view, _)) = lost.filter(|_| self.is_durable()) else { return Ok(()) };
        let message = format!(
            "view `{}` looks its rows up as they arrive, so in a durable engine its aggregates must have a way to be saved",
            view.name.value
        );
        Err(Error::new(Code::InvalidParameter, message))
    }

    /// Whether a revision's views are filled in slices. They are not if there is nothing to fill them with, or if a
    /// dataset is declared anew under an installed view, which then cannot serve meanwhile.
    fn can_be_drafted(&self, revision: &Revision) -> bool {
        let must_wait = |view: &Definition| {
            view.inputs()
                .iter()
                .any(|input| self.catalog.has_data(&input.value) || self.catalog.is_suspended(&input.value))
                || self.builds.pending.values().any(|build| build.writes(&view.name.value))
        };
        revision.views.iter().any(|(view, _)| must_wait(view))
            && revision.datasets.iter().all(|(name, _)| !self.catalog.readers.contains_key(name))
    }

    /// Adds to an install what its redeclarations do to rows. That takes a version, if it may be anything.
    fn with_conversions(&mut self, mut work: Work, changes: &[Redeclaration]) -> Result<Work> {
        for change in changes {
            let batch = work
                .batches
                .iter_mut()
                .find(|batch| batch.name == change.name)
                .expect("each dataset has a batch");
            *batch = self.batch_for(change)?;
            self.next_look = Some(Instant::now());
        }
        if changes.iter().any(|change| change.changes_rows) {
            self.require_room(&work.batches)?;
            let writes = work.batches.iter().flat_map(|batch| &batch.writes).flat_map(|writes| &writes.list);
            self.require_disk_room(writes.map(Write::row), false)?;
            self.prepare_handovers(&mut work.revision)?;
            self.take_version();
            work.occasion = Occasion::Version;
        }
        Ok(work)
    }

    pub(crate) fn check_install(&mut self, pipeline: &Pipeline) -> Result<()> {
        let changes = self.check_datasets(pipeline)?;
        self.revision(pipeline, &changes).map(drop)
    }

    fn check_datasets(&mut self, pipeline: &Pipeline) -> Result<Vec<Redeclaration>> {
        self.require_unsealed()?;
        let locate = |error: Error| error.located_in(&pipeline.document);
        self.sources.check(pipeline).map_err(locate)?;
        self.redeclarations(pipeline).map_err(locate)
    }

    fn revision(&self, pipeline: &Pipeline, changes: &[Redeclaration]) -> Result<Revision> {
        let locate = |error: Error| error.located_in(&pipeline.document);
        let is_building = |name: &str| self.builds.pending.values().any(|build| build.writes(name));
        if let Some(dataset) = pipeline.datasets.iter().find(|dataset| is_building(dataset.name())) {
            return Err(locate(name_taken(&dataset.name, "view")));
        }
        let redeclared = changes.iter().map(|change| (change.name.clone(), change.dataset.clone())).collect();
        let awaited = self.builds.awaited_by(&pipeline.views, u64::MAX);
        Revision::installing(pipeline, redeclared, &awaited, &self.catalog, &self.language).map_err(locate)
    }

    /// Drops a dataset. Returns the version that this takes, and any source that it had, which is to be released.
    pub(crate) fn drop_dataset(&mut self, name: &str) -> Result<(u64, Option<Retired>)> {
        self.require_unsealed()?;
        self.require_unawaited("dataset", name)?;
        self.require_disk_room(std::iter::empty(), true)?;
        let name = self.catalog.remove_dataset(name)?;
        let retired = self.retire_source(&name);
        self.take_version();
        self.advance(Work { dropped: vec![name], occasion: Occasion::Version, ..Work::default() })?;
        Ok((self.version, retired))
    }

    /// Drops a view, and cancels any install of it.
    pub(crate) fn drop_view(&mut self, name: &str) -> Result<()> {
        self.require_unawaited("view", name)?;
        let was_building =
            self.cancel_builds(&format!("view `{name}` was dropped"), |build| build.writes(name))?;
        if was_building && !self.catalog.views.contains_key(name) {
            return Ok(());
        }
        if self.catalog.views.get(name).is_some_and(|view| view.definition.is_transient) {
            return self.drop_transient(name);
        }
        self.require_disk_room(std::iter::empty(), true)?;
        self.record_loss_of(name);
        let name = self.catalog.remove_view(name)?;
        self.drop_with_unused(vec![name], &[])
    }

    /// Refuses to drop what a view reads that is being installed, unless that goes with it.
    pub(super) fn require_unawaited(&self, noun: &str, name: &str) -> Result<()> {
        let installs = self
            .builds
            .pending
            .values()
            .filter(|build| !build.writes(name) || self.catalog.views.contains_key(name));
        let reads_it = |view: &&Arc<Definition>| view.inputs().iter().any(|input| input.value == name);
        let Some(reader) = installs.flat_map(Build::written).find(reads_it) else { return Ok(()) };
        let message = format!(
            "{noun} `{name}` is read by `{}`, which is being built and must be dropped first",
            reader.name.value
        );
        Err(Error::new(Code::InUse, message))
    }

    /// Drops the undeclared datasets that were never written and are no longer read.
    pub(super) fn drop_unused(&mut self) -> Result<()> {
        self.drop_with_unused(Vec::new(), &[])
    }

    /// Has the workers forget those, with what is `dropped`. The datasets that a failed install has `created` count as
    /// undeclared.
    pub(super) fn drop_with_unused(&mut self, mut dropped: Vec<Name>, created: &[Name]) -> Result<()> {
        let is_awaited = |name: &str| self.builds.pending.values().any(|build| build.reads(name));
        dropped.extend(self.catalog.remove_unused_datasets(created, is_awaited));
        if dropped.is_empty() { Ok(()) } else { self.advance(Work { dropped, ..Work::default() }) }
    }
}
