//! A view as the coordinator knows it: its plan, its errors and its subscribers.

use std::collections::BTreeMap;
use std::sync::Arc;

use tallyflow_operators::operator::{Measure, Site};
use tallyflow_operators::value::Row;

use super::failures::{StageFailures, Tally};
use crate::live::{Feed, Finisher, Moment, Subscription, Window};
use crate::pipeline::Definition;
use crate::plan::{INPUT, Name, Plan};
use crate::stats::{StageStats, ViewStats};
use crate::worker::{Team, ViewReport};
use crate::{Error, EvalError, Limits, Result, Snapshot, ViewErrors};

pub(super) struct View {
    pub name: Name,
    pub definition: Arc<Definition>,
    pub plan: Plan,
    pub depth: usize,
    /// Whether the workers have built its dataflow.
    built: bool,
    /// By stage and phase: those that fail the view, and those that only leave a null.
    failures: BTreeMap<(usize, usize), StageFailures>,
    blanks: BTreeMap<(usize, usize), StageFailures>,
    /// Whether the datasets under it have rows.
    has_data: bool,
    /// Whether its rows may have a null in place of an unknown column or a failed reduce.
    has_stand_ins: bool,
    /// Why it is failed, if it is.
    errors: Option<ViewErrors>,
    /// The row of each set of scalars.
    scalars: Vec<Row>,
    finisher: Finisher,
    feeds: Vec<Feed>,
}

/// What a view knows of the dataset or view that it reads.
pub(super) struct Input {
    pub has_data: bool,
    pub has_stand_ins: bool,
    pub failed: Option<(Name, ViewErrors)>,
}

impl View {
    pub fn new(name: Name, definition: Arc<Definition>, plan: Plan, depth: usize) -> View {
        let (failures, blanks, feeds) = Default::default();
        let scalars = vec![Row::default(); plan.dataflow.scalars.len()];
        let finisher = Finisher::new(&plan.output, &scalars);
        View {
            name,
            definition,
            plan,
            depth,
            built: false,
            failures,
            blanks,
            has_data: false,
            has_stand_ins: false,
            errors: None,
            scalars,
            finisher,
            feeds,
        }
    }

    /// Takes over the subscribers of the view that it replaces, while that one's rows can still be read.
    pub fn succeed(&mut self, old: &mut View, team: &mut Team) -> Result<()> {
        self.feeds = std::mem::take(&mut old.feeds);
        self.feeds.retain_mut(Feed::prune);
        let mut moment = old.moment(0, team);
        self.feeds.iter_mut().try_for_each(|feed| feed.retract_all(&mut moment))
    }

    pub fn is_new(&self) -> bool {
        !self.built
    }

    pub fn is_watched(&self) -> bool {
        !self.feeds.is_empty()
    }

    pub fn as_input(&self) -> Input {
        Input {
            has_data: self.has_data,
            has_stand_ins: self.has_stand_ins,
            failed: self.errors.clone().map(|errors| (self.name.clone(), errors)),
        }
    }

    /// Takes in what the workers made of a tick, and tells the subscribers.
    pub fn advance(
        &mut self,
        report: ViewReport,
        input: Input,
        version: u64,
        limits: &Limits,
        team: &mut Team,
    ) -> Result<()> {
        for (failure, diff) in report.failures {
            let site = &self.plan.sites[failure.site];
            let kind = if site.tolerated { &mut self.blanks } else { &mut self.failures };
            kind.entry((site.stage, site.phase)).or_default().update(failure, diff, site);
        }
        report.scalars.into_iter().for_each(|(set, row)| self.scalars[set] = row);
        let scalars_moved = self.finisher.follow(&self.scalars);
        self.has_data = input.has_data;
        (self.errors, self.has_stand_ins) = self.gather_errors(input, &report.held, limits);

        let was_built = std::mem::replace(&mut self.built, true);
        let mut feeds = std::mem::take(&mut self.feeds);
        feeds.retain_mut(Feed::prune);
        let mut moment = self.moment(version, team);
        let outcome = feeds.iter_mut().try_for_each(|feed| match was_built {
            true => feed.advance(&report.edits, scalars_moved, &mut moment),
            false => feed.restart(&mut moment),
        });
        self.feeds = feeds;
        outcome
    }

    /// Its errors, and whether they end early at a stand-in null, after which more might not be real.
    fn gather_errors(
        &self,
        input: Input,
        held: &[(Site, usize)],
        limits: &Limits,
    ) -> (Option<ViewErrors>, bool) {
        let mut tally = Tally::default();
        if let Some((name, errors)) = input.failed {
            let named = |error: &EvalError| EvalError {
                view: error.view.clone().or(Some(name.to_string())),
                ..error.clone()
            };
            tally.add(errors.first.iter().map(named), errors.count);
        }
        if input.has_stand_ins {
            return (tally.finish(), true);
        }
        let unresolved = if input.has_data { &self.plan.unresolved[..] } else { &[] };
        for (_, failures) in
            self.failures.range(..(unresolved.first().map_or(usize::MAX, |error| error.stage), 0))
        {
            tally.add(failures.errors(&self.plan.sites, &self.scalars), failures.count());
            if failures.sites().next().is_some_and(|site| self.plan.sites[site].stands_in) {
                return (tally.finish(), true);
            }
        }
        tally.add(unresolved.iter().cloned(), unresolved.len() as u64);
        if let Some(site) =
            held.iter().filter(|(_, rows)| *rows > limits.stage_rows).map(|(site, _)| *site).min()
        {
            let error = Error::limit("the number of rows that it holds", "stage_rows", limits.stage_rows);
            tally.add([self.plan.sites[site].error(error.code(), error.message())], 1);
        }
        (tally.finish(), !unresolved.is_empty())
    }

    fn moment<'a>(&'a mut self, version: u64, team: &'a mut Team) -> Moment<'a> {
        Moment { view: &self.name, version, errors: self.errors.as_ref(), finisher: &mut self.finisher, team }
    }

    pub fn read(&mut self, window: Window, version: u64, team: &mut Team) -> Result<Snapshot> {
        if let Some(errors) = &self.errors {
            return Err(Error::view_failed(&self.name, errors.clone()));
        }
        let rows = self.moment(version, team).read(window)?;
        Ok(Snapshot { version, columns: self.plan.output.layout.columns.clone(), rows })
    }

    pub fn subscribe(
        &mut self,
        window: Window,
        buffer: usize,
        version: u64,
        team: &mut Team,
    ) -> Result<Subscription> {
        self.feeds.retain_mut(Feed::prune);
        let shared =
            self.feeds.iter().position(|feed| feed.window == window).map(|at| self.feeds.swap_remove(at));
        let mut moment = self.moment(version, team);
        let mut feed = shared.map_or_else(|| Feed::new(window, &mut moment), Ok)?;
        let subscription = feed.subscribe(buffer, &mut moment);
        self.feeds.push(feed);
        subscription
    }

    pub fn stats(&self, mut sites: Vec<Measure>) -> ViewStats {
        self.finisher.measure(&mut sites);
        let mut totals = vec![Measure::default(); self.plan.stages.len() + 1];
        self.plan.sites.iter().zip(&sites).for_each(|(site, measure)| totals[site.stage] += *measure);

        let mut rows = sites[INPUT].rows_out;
        let stages = (1..).zip(&self.plan.stages).map(|(stage, &(op, outlet))| {
            let mut blanked = Tally::default();
            for (_, blanks) in self.blanks.range((stage, 0)..(stage + 1, 0)) {
                blanked.add(blanks.errors(&self.plan.sites, &self.scalars), blanks.count());
            }
            let Measure { cells, touched, folds, loads, groups, bytes, column_bytes, spilled_bytes, .. } =
                totals[stage];
            StageStats {
                stage,
                op,
                rows_in: std::mem::replace(&mut rows, sites[outlet].rows_out),
                rows_out: rows,
                cells_evaluated: cells,
                rows_touched: touched,
                accumulator_updates: folds,
                arrangement_reads: loads,
                groups,
                bytes,
                column_bytes,
                spilled_bytes,
                blanked: blanked.finish().unwrap_or_default(),
            }
        });
        let subscribers = self.feeds.iter().map(Feed::subscribers).sum();
        ViewStats {
            name: self.name.to_string(),
            stages: stages.collect(),
            bytes: sites[INPUT].bytes,
            subscribers,
        }
    }
}
