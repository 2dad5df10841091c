//! Has the workers carry out some work, and brings every view that it concerns up to date.
//!
//! That takes one tick, unless more rows expire than a worker deletes at once. Further ticks then
//! delete the rest, and subscribers hear of them all together.

use std::sync::Arc;

use super::Coordinator;
use super::catalog::Catalog;
use super::check::Batch;
use super::install::Revision;
use super::view::Notification;
use crate::data::Name;
use crate::data::Result;
use crate::worker::{Step, TableReport, TableWork, ViewWork};

/// What there is to do, besides notification lazy views how their demand has changed.
#[derive(Default)]
pub(super) struct Work {
    pub revision: Revision,
    /// Whether the revision's datasets start afresh, and do not only have a new form.
    pub creates: bool,
    pub dropped: Vec<Name>,
    pub batches: Vec<Batch>,
    pub occasion: Occasion,
}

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
    pub(super) fn advance(&mut self, work: Work) -> Result<()> {
        self.record_work(&work);
        self.run_ticks(work).map_err(|error| self.fail(error))
    }

    fn run_ticks(&mut self, work: Work) -> Result<()> {
        let Work { revision, mut creates, mut dropped, batches, occasion } = work;
        let Coordinator { team, catalog, .. } = self;
        let mut roots = Vec::new();
        for (name, mut dataset) in revision.datasets {
            if creates {
                dataset.born = self.version;
                catalog.start_producers(&name, &dataset);
            }
            catalog.datasets.insert(name, dataset);
        }
        for (definition, plan) in revision.views {
            let is_final = plan.timeline.is_some();
            roots.push(catalog.put_view(definition, plan, team)?);
            catalog.held_back.extend(roots.last().filter(|_| is_final).cloned());
        }
        roots.append(&mut catalog.asked);
        if occasion == Occasion::Version {
            roots.append(&mut catalog.held_back);
        }

        let batches = batches.into_iter().map(|Batch { name, progress, writes, .. }| {
            catalog.datasets[&name].progress = progress;
            (name, writes)
        });
        let (written, mut writes): (Vec<_>, Vec<_>) = batches.unzip();
        let concerned = catalog.downstream(&written, &roots);
        let mut notification = Notification { version: self.version, is_first: true, is_last: false };
        while !notification.is_last {
            self.tick += 1;
            let step = Step {
                tick: self.tick,
                dropped: std::mem::take(&mut dropped),
                tables: written.iter().map(|name| catalog.table_work(name, creates, occasion)).collect(),
                views: concerned.iter().map(|at| catalog.view_work(*at, occasion)).collect(),
            };
            let report = team.step(step, std::mem::take(&mut writes))?;
            notification.is_last = true;
            for (name, table) in written.iter().zip(report.tables) {
                notification.is_last &= !catalog.has_expired_rows(name, table);
            }
            for (at, report) in concerned.iter().zip(report.views) {
                let (input, notification) =
                    (catalog.input_of(*at), (occasion != Occasion::Read).then_some(notification));
                catalog.views[*at].advance(report, input, notification, &self.language.limits, team)?;
            }
            (notification.is_first, creates) = (false, false);
        }
        self.record_outcome(&written, &concerned, occasion);
        Ok(())
    }
}

impl Catalog {
    fn table_work(&self, name: &Name, creates: bool, occasion: Occasion) -> TableWork {
        let dataset = &self.datasets[name];
        let (create, mut cutoff) = (creates.then(|| dataset.keeping()), dataset.cutoff());
        // Rows that are being restored must leave the time as it was stored.
        if let Some(cutoff) = cutoff.as_mut().filter(|_| occasion != Occasion::Version) {
            cutoff.credible = i64::MIN;
        }
        TableWork { name: name.clone(), create, writes: Default::default(), cutoff }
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

    /// Takes in what a tick made of a dataset, and returns whether that needs another.
    fn has_expired_rows(
        &mut self,
        name: &Name,
        TableReport { rows, greatest, earliest }: TableReport,
    ) -> bool {
        let dataset = &mut self.datasets[name];
        (dataset.rows, dataset.progress.greatest) = (rows, dataset.progress.greatest.max(greatest));
        dataset.cutoff().is_some_and(|cutoff| earliest < cutoff.greatest.saturating_sub(cutoff.after))
    }
}
