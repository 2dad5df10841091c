//! Starts a build, fills its drafts a slice at a time, and swaps them in.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::builds::{Build, Draft, Purpose};
use super::install::Revision;
use super::tasks::{LEASE, Task};
use super::view::Recalls;
use super::{Coordinator, Work};
use crate::data::{Code, Error, Name, Result};
use crate::worker::ViewId;

impl Coordinator {
    /// Starts to build the views of a revision, and returns the build's number.
    pub(super) fn start_build(&mut self, purpose: Purpose, revision: Revision) -> Result<u64> {
        let number = self.tasks.number();
        let build = Build {
            purpose,
            revision,
            drafts: Vec::new(),
            undrafted: Vec::new(),
            finished: 0,
            time: Duration::ZERO,
            failure: None,
        };
        self.builds.pending.insert(number, build);
        self.tasks.add(Task::Build(number));
        self.update_drafts()?;
        Ok(number)
    }

    /// Starts to build an installed view again, unless that is under way. Returns false if it cannot be.
    pub(super) fn build_again(&mut self, name: &Name) -> Result<bool> {
        if let Some(number) = self.builds.again(name) {
            self.builds.pending.get_mut(&number).expect("it is pending").purpose =
                Purpose::Again(name.clone());
            return Ok(true);
        }
        let Ok(revision) = self.plan_again(name) else { return Ok(false) };
        let number = self.start_build(Purpose::Again(name.clone()), revision)?;
        self.hurry(&Task::Build(number))?;
        Ok(true)
    }

    /// Does a slice of a build, or else ends it. Returns whether it has ended.
    pub(super) fn build_slice(&mut self, number: u64) -> Result<bool> {
        let Some(build) = self.builds.pending.get_mut(&number) else { return Ok(true) };
        let is_abandoned = match &build.purpose {
            Purpose::Install { ticket, .. } => ticket.is_abandoned(),
            Purpose::Read(_, asked) => self.has_thread && build.time > *asked + LEASE,
            Purpose::Again(_) => false,
        };
        if is_abandoned {
            build.fail(Error::new(Code::Cancelled, "nobody waits for it any more"));
        }
        if let Some(error) = build.failure.clone() {
            self.give_up_build(number, error)?;
            return Ok(true);
        }
        let Some(id) = self.next_draft(number) else { return self.swap(number) };

        let time = self.fill_draft(id)?;
        self.builds.pending.get_mut(&number).expect("a slice ends no build").time += time;
        let build = &self.builds.pending[&number];
        if let Purpose::Install { ticket, .. } = &build.purpose {
            ticket.set_progress(self.builds.progress(build));
        }
        Ok(false)
    }

    /// The first of a build's drafts that is not filled.
    fn next_draft(&mut self, number: u64) -> Option<ViewId> {
        let build = self.builds.pending.get_mut(&number)?;
        while !self.builds.drafts[build.drafts.get(build.finished)?].needs_slices() {
            build.finished += 1;
        }
        Some(build.drafts[build.finished])
    }

    /// Gives a draft a slice of rows, and returns how long that took.
    fn fill_draft(&mut self, id: ViewId) -> Result<Duration> {
        if !std::mem::replace(&mut self.builds.drafts[&id].has_begun, true) && !self.load_draft(id)? {
            return Ok(Duration::ZERO);
        }
        self.tick += 1;
        let rows = self.slice_rows(self.builds.drafts[&id].pace);
        let start = Instant::now();
        let report = self.workers.slice(id, self.tick, rows)?;
        let time = start.elapsed();

        let draft = &mut self.builds.drafts[&id];
        draft.time += time;
        if let Some(site) = report.stopped_at {
            // A few rows can make very many, so it may fit in smaller slices.
            match draft.pace.slower() {
                Some(pace) => draft.pace = pace,
                None => return self.give_up_draft(id, Some(site)).map(|()| time),
            }
            self.restart_draft(id)?;
        } else if self.is_too_full_to_build()? {
            self.give_up_draft(id, None)?;
        } else if report.is_done {
            let draft = &mut self.builds.drafts[&id];
            draft.valves_left = self.workers.next_valve(id)?;
            draft.rows_passed = 0;
            draft.pace = draft.pace.afresh();
        } else {
            let draft = &mut self.builds.drafts[&id];
            draft.rows_passed += report.rows;
            draft.pace.follow(time);
            // If each slice changes all the rows before it, only slices that grow keep the whole from being quadratic.
            draft.pace.raise_to(report.rewritten / 2);
        }
        Ok(time)
    }

    /// Starts a draft again that has been stopped, along with any that may share the part where it was.
    pub(super) fn restart_draft(&mut self, id: ViewId) -> Result<()> {
        self.reset_drafts(self.first_unfilled_draft(id))?;
        self.workers.free_all()?;
        self.update_drafts()
    }

    /// The position of the first draft that is not filled, and is no later than this one.
    pub(super) fn first_unfilled_draft(&self, id: ViewId) -> usize {
        let mut drafts = self.builds.drafts.iter();
        drafts.position(|(other, draft)| *other == id || draft.needs_slices()).expect("it is a draft")
    }

    /// Puts a build's views in the catalog, all at one version. Returns false if it has turned out to need more.
    fn swap(&mut self, number: u64) -> Result<bool> {
        // Subscribers may have come who need something stored.
        self.replan_build(number);
        self.update_drafts()?;
        if self.builds.pending[&number].failure.is_some() || self.next_draft(number).is_some() {
            return Ok(false);
        }
        let fit = self.require_fit(&self.builds.pending[&number]);
        let mut revision =
            std::mem::take(&mut self.builds.pending.get_mut(&number).expect("it is pending").revision);
        if let Err(error) = fit.and_then(|()| self.prepare_handovers(&mut revision)) {
            self.give_up_build(number, error)?;
            return Ok(true);
        }

        let Build { purpose, drafts, .. } = self.builds.pending.remove(&number).expect("it is pending");
        let swapped = HashSet::<ViewId>::from_iter(drafts);
        let drafts = self.builds.drafts.extract_if(.., |id, _| swapped.contains(id)).collect();
        self.advance(Work { revision, drafts, ..Work::default() })?;
        if let Purpose::Install { ticket, .. } = purpose {
            if !self.is_opening {
                self.drop_unused()?;
            }
            ticket.finish(Ok(()));
        }
        Ok(true)
    }

    /// Refuses a build that did not fit, if it must not leave a view suspended.
    fn require_fit(&self, build: &Build) -> Result<()> {
        let is_built = |id: ViewId| self.builds.drafts.get(&id).is_some_and(Draft::is_started);
        for (view, plan) in &build.revision.views {
            let name = &*view.name.value;
            let old = self.catalog.views.get(name);
            let is_undrafted = build.undrafted.iter().any(|undrafted| **undrafted == *name);
            if is_built(plan.fingerprint) || is_undrafted || old.is_some_and(|old| old.runs(plan.fingerprint))
            {
                continue;
            }
            let what = match build.purpose {
                Purpose::Install { .. } if !plan.reservoirs.is_empty() && !self.is_opening => {
                    format!("view `{name}`, which reads a stream and so can never be suspended,")
                }
                Purpose::Install { .. } => continue,
                // A view that works is not given up for another plan of the same definition.
                _ if self.catalog.is_suspended(name) => continue,
                _ => format!("storing more of view `{name}`"),
            };
            return Err(Error::memory(what, self.language.limits.memory_bytes));
        }
        Ok(())
    }

    /// Ends a build without installing anything.
    pub(super) fn give_up_build(&mut self, number: u64, error: Error) -> Result<()> {
        let build = self.builds.pending.remove(&number).expect("it is pending");
        self.replan_builds();
        self.update_drafts()?;
        match build.purpose {
            Purpose::Install { written, created, ticket } => {
                if ticket.is_detached() && error.code() != Code::Cancelled {
                    self.warnings
                        .tell(&format!("view `{}` was not installed: {error}", written[0].name.value));
                }
                self.drop_with_unused(Vec::new(), &created)?;
                ticket.finish(Err(error));
            }
            Purpose::Read(name, _) => {
                if let Some(view) = self.catalog.views.get_mut(&name) {
                    view.want_only_what_is_stored();
                    if error.code() != Code::Cancelled {
                        view.refusal_to_store = Some((error, Instant::now()));
                    }
                }
            }
            Purpose::Again(name) => {
                if let Some(at) = self.catalog.views.get_index_of(&name) {
                    self.note_too_large(at);
                    // If it was to store its joins' rows, it goes on without.
                    let view = &mut self.catalog.views[at];
                    if view.recalls == Recalls::GivenUp && !view.plan.stores_joins {
                        view.recalls = Recalls::Kept;
                    }
                }
            }
        }
        self.tasks.ring();
        Ok(())
    }

    /// Ends the builds that `is_cancelled` picks, for a reason. Returns whether there were any.
    pub(super) fn cancel_builds(
        &mut self,
        reason: &str,
        is_cancelled: impl Fn(&Build) -> bool,
    ) -> Result<bool> {
        let cancelled = self.builds.pending.iter().filter(|(_, build)| is_cancelled(build));
        let cancelled = Vec::from_iter(cancelled.map(|(number, _)| *number));
        for number in &cancelled {
            self.give_up_build(
                *number,
                Error::new(Code::Cancelled, format!("the install was cancelled, since {reason}")),
            )?;
        }
        Ok(!cancelled.is_empty())
    }

    /// Finishes the builds that read a stream, which cannot give its rows again, before that has any.
    pub(super) fn finish_builds_over(&mut self, stream: &str) -> Result<()> {
        while let Some((&number, _)) =
            self.builds.pending.iter().find(|(_, build)| build.needs_all_of(stream))
        {
            self.finish_task(&Task::Build(number))?;
        }
        Ok(())
    }
}
