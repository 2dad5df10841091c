//! A view as the coordinator knows it: its plan, its errors and its subscribers.

mod errors;
mod figures;
mod leftovers;
mod needs;
mod readers;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tallyflow_operators::ops::operator::{Edit, Tick};
use tallyflow_operators::ops::watermark_buffer::Frontier;
use tallyflow_operators::value::Row;

pub(super) use self::leftovers::IndexState;
use self::leftovers::{Effort, Indexes, LastUse, StoredCells};
use super::backlogs::Backlogs;
use super::demand::GroupDemand;
use super::failures::StageFailures;
use super::outflow::Outflow;
use super::suspension::Suspension;
use crate::data::{Error, EvalError, Limits, Name, Result, Stale, ViewErrors};
use crate::front::document::Definition;
use crate::logical::{Origin, ReservoirId};
use crate::physical::Plan;
use crate::publish::{Finisher, Lineage, Match, Moment, Publishers, Succession};
use crate::worker::{ReservoirStart, ViewId, ViewReport, Workers};

pub(super) struct View {
    pub name: Name,
    pub definition: Arc<Definition>,
    /// The datasets and views that it reads.
    pub inputs: Vec<Name>,
    pub lineage: Lineage,
    pub plan: Plan,
    pub depth: usize,
    /// What reads have had it store and index.
    pub stored: Option<StoredCells>,
    pub indexes: Indexes,
    /// Why it last could not be built again to store something, and when.
    pub refusal_to_store: Option<(Error, Instant)>,
    pub suspension: Option<Suspension>,
    pub recalls: Recalls,
    pub demand: GroupDemand,
    /// What it has sent, if it is final.
    pub outflow: Option<Outflow>,
    /// One for each of its plan's reservoirs.
    pub origins: Vec<Origin>,
    /// Those of them that its first tick is to start.
    pub starts: Vec<(ReservoirId, Arc<ReservoirStart>)>,
    pub backlogs: Backlogs,
    /// If the journal has yet to hear of its origins, the reservoirs whose state it must have too.
    pub unrecorded: Option<Vec<ReservoirId>>,
    /// Whether any dataset under it has rows.
    pub has_data: bool,
    /// Whether every dataset under it has rows.
    pub has_all_data: bool,
    /// Whether it has had a tick.
    built: bool,
    /// Whether the workers filled it as a draft, and how long that took.
    pub was_drafted: bool,
    pub build_time: Duration,
    ticks: u64,
    pub last_tick: Tick,
    pub effort: Effort,
    pub rows: usize,
    /// The failures that fail the view, by stage and phase.
    failures: BTreeMap<(usize, usize), StageFailures>,
    /// The failures that only leave a null or leave a row out, by stage and phase.
    blanks: BTreeMap<(usize, usize), StageFailures>,
    /// Whether its rows may have a null in place of an unknown column or a failed reduce.
    has_stand_ins: bool,
    /// Each view, among those under it and itself, that has errors of its own.
    failed: Vec<(Name, ViewErrors)>,
    /// Those errors all together. The view is failed while there are any.
    errors: Option<ViewErrors>,
    /// The stale datasets under it, in order of name.
    pub stale: Vec<Stale>,
    /// The row of each set of scalars.
    scalars: Vec<Row>,
    finisher: Finisher,
    publishers: Publishers,
}

/// How a view's reservoirs begin.
#[derive(Default)]
pub(super) struct Handover {
    pub origins: Vec<Origin>,
    pub starts: Vec<(ReservoirId, Arc<ReservoirStart>)>,
}

/// What has come of a view's delta joins.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Recalls {
    /// They have not been wasteful, or it has none.
    OnTrial,
    /// They were, and it is planned without them.
    GivenUp,
    /// They were, but it cannot be built again.
    Kept,
}

/// What a view knows of the datasets and views that it reads.
#[derive(Default)]
pub(super) struct Upstream {
    pub has_data: bool,
    pub has_all_data: bool,
    /// Those of its unresolved names that are errors now.
    pub unresolved: Vec<EvalError>,
    pub stale: Vec<Stale>,
    has_stand_ins: bool,
    failed: Vec<(Name, ViewErrors)>,
}

/// What subscribers are to be told of a tick.
#[derive(Clone, Copy)]
pub(super) struct Notification {
    pub version: u64,
    /// Whether it is the first tick of its version.
    pub is_first: bool,
    /// Whether it is the last. The changes of all a version's ticks go out then, as one event.
    pub is_last: bool,
}

impl View {
    pub fn new(lineage: Lineage, definition: Arc<Definition>, plan: Plan, depth: usize) -> View {
        let scalars = vec![Row::default(); plan.dataflow.scalars.len()];
        View {
            name: Name::from(&*definition.name.value),
            inputs: definition.inputs().into_iter().map(|input| Name::from(&*input.value)).collect(),
            finisher: Finisher::new(&plan.output, &scalars),
            outflow: plan.timeline.clone().map(Outflow::new),
            definition,
            lineage,
            plan,
            depth,
            stored: None,
            indexes: Indexes::default(),
            refusal_to_store: None,
            suspension: None,
            recalls: Recalls::OnTrial,
            demand: GroupDemand::default(),
            origins: Vec::new(),
            starts: Vec::new(),
            backlogs: Backlogs::default(),
            unrecorded: None,
            has_data: false,
            has_all_data: false,
            built: false,
            was_drafted: false,
            build_time: Duration::ZERO,
            ticks: 0,
            last_tick: 0,
            effort: Effort::default(),
            rows: 0,
            failures: BTreeMap::new(),
            blanks: BTreeMap::new(),
            has_stand_ins: false,
            failed: Vec::new(),
            errors: None,
            stale: Vec::new(),
            scalars,
            publishers: Publishers::default(),
        }
    }

    /// Takes a plan with the same fingerprint as its own. The rows that its errors show may have gained a column.
    pub fn replan(&mut self, definition: Arc<Definition>, plan: Plan) {
        if self.definition.text != definition.text {
            self.recalls = Recalls::OnTrial;
        }
        self.definition = definition;
        // The old output stays, since rows are known to be alike by sharing one layout.
        self.plan = Plan { output: Arc::clone(&self.plan.output), ..plan };
    }

    /// Takes over the subscribers of the view that it replaces, while that one's rows can still be read.
    pub fn succeed(&mut self, old: &mut View, workers: &mut Workers) -> Result<()> {
        let is_same = self.definition.text == old.definition.text;
        if is_same {
            self.recalls = old.recalls;
            self.stored =
                old.stored.take().map(|stored| StoredCells { last_use: LastUse::now(self.effort), ..stored });
            if let Some((ours, theirs)) = self.suspension.as_mut().zip(old.suspension.as_ref()) {
                ours.after(theirs);
            }
        }
        match (&mut self.outflow, old.outflow.take()) {
            (Some(outflow), Some(old)) => outflow.succeed(old),
            (None, None) => {}
            // Its subscribers were promised events of another kind, so their subscriptions end.
            _ => return Ok(()),
        }
        let publishers = std::mem::take(&mut old.publishers);
        let old_shape = Arc::clone(&old.plan.shape);
        let has_same_rows = is_same && self.was_drafted && self.lineage == old.lineage;
        let has_no_news = has_same_rows || self.suspension.is_some() || old.suspension.is_some();
        let succession = if has_no_news { Succession::NoNews } else { Succession::Different };
        let (_, mut moment) = old.moment(0, workers);
        let publishers = publishers.leave(&self.plan.shape, &old_shape, succession, &mut moment)?;
        for matching in publishers.matches() {
            self.ask(matching, 1);
        }
        self.publishers = publishers;
        for slots in self.subscribers_indexes(&self.plan.shape) {
            self.want_index(slots);
        }
        // A draft has been filled with them, and otherwise they are made as the subscribers' pages are.
        self.indexes.end_filling(IndexState::Ready);
        Ok(())
    }

    /// What the workers know it by.
    #[inline]
    pub fn id(&self) -> ViewId {
        self.plan.fingerprint
    }

    /// Whether the workers run this plan for it.
    pub fn runs(&self, id: ViewId) -> bool {
        self.id() == id && self.suspension.is_none()
    }

    /// Whether the workers must build it within its first tick.
    pub fn must_be_built(&self) -> bool {
        !self.built && !self.was_drafted && self.suspension.is_none()
    }

    /// Whether it has rows that can be read.
    pub fn keeps_rows(&self) -> bool {
        self.outflow.is_none() && self.suspension.is_none()
    }

    /// Whether it has all its rows, without any being asked for.
    pub fn has_all_rows(&self) -> bool {
        !self.is_lazy() || self.plan.has_all_groups
    }

    pub fn is_lazy(&self) -> bool {
        self.plan.lazy.is_some() && self.suspension.is_none()
    }

    pub fn is_new(&self) -> bool {
        !self.built
    }

    pub fn is_watched(&self) -> bool {
        !self.publishers.is_empty() || self.outflow.is_some()
    }

    /// The frontiers of a final view's next tick. It sends rows only in one that `takes_version`.
    pub fn frontiers(&mut self, takes_version: bool, watermark: impl Fn(&Name) -> i64) -> Vec<Frontier> {
        let mut frontiers = match &mut self.outflow {
            Some(outflow) => outflow.frontiers(takes_version, watermark),
            None => return Vec::new(),
        };
        for (reservoir, origin) in self.plan.reservoirs.iter().zip(&self.origins) {
            // A bucket that began before its keeper did has been seen only in part.
            for ((frontier, keeper), floor) in
                frontiers.iter_mut().zip(&reservoir.keepers).zip(&origin.floors)
            {
                if keeper.has_buckets {
                    frontier.since = frontier.since.max(*floor);
                }
            }
        }
        frontiers
    }

    /// Adds what a view that reads this one must know. A failed view that is reached by two paths counts once.
    pub fn pass_on(&self, upstream: &mut Upstream) {
        upstream.has_stand_ins |= self.has_stand_ins;
        upstream.stale.extend_from_slice(&self.stale);
        for (name, errors) in &self.failed {
            if upstream.failed.iter().all(|(known, _)| known != name) {
                upstream.failed.push((name.clone(), errors.clone()));
            }
        }
    }

    /// Notes that someone came (`diff` 1) or went (-1) who needs the groups that hold these rows.
    pub fn ask(&mut self, matching: &Match, diff: i64) {
        if self.is_lazy() {
            self.demand.ask(matching.group(&self.plan), diff);
        }
    }

    /// Takes back (`diff` -1) or renews (1) what its subscribers, earlier reads and any view that reads it have asked for.
    pub fn ask_again_for_all(&mut self, has_reader: bool, diff: i64) {
        if !self.is_lazy() {
            return;
        }
        let subscribed = Vec::from_iter(self.publishers.matches().map(|matching| matching.group(&self.plan)));
        let kept = self.demand.kept().into_iter().map(Some);
        let whole = [has_reader, self.plan.has_all_groups].into_iter().filter(|asks| *asks).map(|_| None);
        for group in subscribed.into_iter().chain(kept).chain(whole) {
            self.demand.ask(group, diff);
        }
    }

    /// Follows a tick while it is suspended, and tells the subscribers of anything new. Returns its error if that is new.
    pub fn follow_suspended(
        &mut self,
        upstream: Upstream,
        version: u64,
        workers: &mut Workers,
    ) -> Result<Option<EvalError>> {
        let Suspension { culprit, error, .. } = self.suspension.as_ref().expect("it is suspended");
        let error = EvalError { view: (*culprit != self.name).then(|| culprit.to_string()), ..error.clone() };
        let errors = Some(ViewErrors { first: [error.clone()].into(), count: 1 });
        let is_new = self.errors != errors;
        self.errors = errors;
        self.has_data = upstream.has_data;
        self.has_all_data = upstream.has_all_data;
        self.stale = upstream.stale;
        self.built = true;
        self.rows = 0;
        self.failures.clear();
        self.blanks.clear();
        self.demand = GroupDemand::default();
        self.indexes = Indexes::default();
        let (publishers, mut moment) = self.moment(version, workers);
        publishers.suspend(&mut moment)?;
        Ok(is_new.then_some(error))
    }

    /// Takes in what the workers made of a tick, and tells the subscribers, unless there is no `notification`.
    pub fn advance(
        &mut self,
        mut report: ViewReport,
        upstream: Upstream,
        notification: Option<Notification>,
        limits: &Limits,
        workers: &mut Workers,
    ) -> Result<()> {
        self.ticks += 1;
        self.effort.time += report.time;
        self.effort.edits += report.edited;
        self.rows = report.rows;
        // Replaying merges transactions, and so might not halt a reservoir at the same one.
        for (reservoir, ..) in
            report.backlogs.iter().filter(|(id, ..)| self.built && !self.backlogs.is_halted(*id))
        {
            self.unrecorded.get_or_insert_default().push(*reservoir);
        }
        self.backlogs = Backlogs(std::mem::take(&mut report.backlogs));
        for (at, growth) in report.failures {
            let site = &self.plan.sites[at];
            let kind = if site.tolerated { &mut self.blanks } else { &mut self.failures };
            kind.entry((site.stage, site.phase)).or_default().add(at, growth);
        }
        for (set, row) in report.scalars {
            self.scalars[set] = row;
        }
        let scalars_moved = self.finisher.follow(&self.scalars);
        // Errors over a stand-in null might not be real, so then it reports none of its own.
        let (own_errors, has_stand_ins) = if upstream.has_stand_ins {
            (None, true)
        } else {
            self.own_errors(upstream.unresolved, &report.held, limits, workers)?
        };
        self.has_data = upstream.has_data;
        self.has_all_data = upstream.has_all_data;
        self.has_stand_ins = has_stand_ins;
        self.failed = upstream.failed;
        if let Some(errors) = own_errors {
            self.failed.push((self.name.clone(), errors));
        }
        let mut errors = self.all_errors();
        // A final view loses the rows that fall due while it is failed, so only building it again can heal it.
        if errors.is_none() && self.outflow.is_some() {
            errors = self.errors.clone();
        }
        let errors_moved = self.errors != errors;
        self.errors = errors;

        let stale_moved = self.stale != upstream.stale;
        self.stale = upstream.stale;

        let was_built = self.built;
        self.built = true;
        if !was_built && self.outflow.is_none() {
            // Its subscribers are about to be given its rows as they now are.
            report.edits.clear();
        }
        let Some(Notification { version, is_first, is_last }) = notification else { return Ok(()) };
        self.send_once(&mut report.edits, version, limits);
        let (publishers, mut moment) = self.moment(version, workers);
        if !was_built {
            publishers.restart(&mut moment)?;
        }
        moment.is_interim = !is_last;
        moment.shifts = &report.shifts;
        // News reaches every publisher, and not only those that an edit concerns.
        let has_news = errors_moved || stale_moved || !was_built || !is_first || !report.shifts.is_empty();
        publishers.advance(&report.edits, scalars_moved && was_built, has_news, &mut moment)
    }

    /// Puts a final view's new rows in order and in its history, unless it is failed and sends none.
    fn send_once(&mut self, edits: &mut Vec<Edit>, version: u64, limits: &Limits) {
        match &mut self.outflow {
            Some(_) if self.errors.is_some() => edits.clear(),
            Some(outflow) => outflow.send(edits, version, &self.plan.output.layout, limits),
            None => {}
        }
    }

    /// Borrows its publishers, and apart from them what they need to know of it at a version.
    fn moment<'a>(&'a mut self, version: u64, workers: &'a mut Workers) -> (&'a mut Publishers, Moment<'a>) {
        let (publishers, _, moment) = self.parts(version, workers);
        (publishers, moment)
    }

    /// As [`View::moment`], and with what it has sent, if it is final.
    fn parts<'a>(
        &'a mut self,
        version: u64,
        workers: &'a mut Workers,
    ) -> (&'a mut Publishers, Option<&'a Outflow>, Moment<'a>) {
        let id = self.id();
        let View { name, lineage, errors, stale, finisher, publishers, outflow, suspension, .. } = self;
        let moment = Moment {
            view: name,
            id,
            is_suspended: suspension.is_some(),
            lineage: *lineage,
            version,
            errors: errors.as_ref(),
            stale,
            is_interim: false,
            shifts: &[],
            finisher,
            workers,
        };
        (publishers, outflow.as_ref(), moment)
    }
}
