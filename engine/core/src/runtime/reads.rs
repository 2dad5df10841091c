//! Reads and subscriptions, and the groups of lazy views that they ask for.
//!
//! One that needs some long job first starts that, and is told to come again.

use std::time::{Duration, Instant};

use tallyflow_operators::ops::operator::Tick;
use tallyflow_operators::value::Row;

use super::builds::Purpose;
use super::tasks::{Task, Wakeup};
use super::view::IndexState;
use super::{Coordinator, Occasion};
use crate::data::{Code, Error, Result, Snapshot};
use crate::publish::{
    Change, Gathered, Match, PageRequest, Subscribing, Subscription, Unsorted, bytes_of_a_page,
};

/// What comes of trying to read or to subscribe.
pub(crate) enum Attempt<T> {
    /// If it has gathered rows, the caller is to put them in.
    Done(T, Option<Gathered>),
    /// The view, or something that the read needs of it, is being built.
    Building(Wakeup),
    /// Its rows are being gathered. The next attempt must give this number, if there is one.
    Gathering(Wakeup, Option<u64>),
}

/// How a read that need not wait gets its rows.
enum Way {
    AtOnce,
    /// By going through about so many.
    Gather(usize),
}

impl Coordinator {
    /// Tries to read, given the number that the last attempt gave.
    pub(crate) fn read(
        &mut self,
        name: &str,
        asked: Subscribing,
        gathering: Option<u64>,
    ) -> Result<Attempt<Snapshot>> {
        let Subscribing { matching, window, .. } = &asked;
        if self.is_gathering(gathering) {
            return Ok(Attempt::Gathering(self.wakeup(), gathering));
        }
        let gathered = self.end_gathering(gathering)?;
        let Some(at) = self.prepare(name, matching, *window, false)? else {
            return Ok(Attempt::Building(self.wakeup()));
        };
        if let Some(rows) = gathered {
            let view = &mut self.catalog.views[at];
            let snapshot =
                view.read(matching, PageRequest { limit: 0, ..*window }, self.version, &mut self.workers)?;
            return Ok(Attempt::Done(snapshot, Some(view.gathered(rows, *window, self.version))));
        }
        match self.way_to_read(at, &asked)? {
            None => Ok(Attempt::Building(self.wakeup())),
            Some(Way::Gather(rows)) => self.gather(at, matching, rows, Unsorted::BYTES_OF_A_ROW),
            Some(Way::AtOnce) if self.catalog.views[at].is_lazy() => {
                Ok(Attempt::Done(self.read_lazily(at, matching, *window)?, None))
            }
            Some(Way::AtOnce) => Ok(Attempt::Done(self.read_now(at, matching, *window)?, None)),
        }
    }

    /// Has a view's windows fill in the cells that they defer in some gathered rows. It returns none if the view has had
    /// a tick since, so that those may have changed.
    pub(crate) fn fill_ranks(
        &mut self,
        name: &str,
        as_of: Tick,
        mut rows: Vec<Row>,
    ) -> Result<Option<Vec<Row>>> {
        let Some(view) =
            self.catalog.views.get(name).filter(|view| view.keeps_rows() && view.last_tick == as_of)
        else {
            return Ok(None);
        };
        self.workers.fill(view.id(), &view.plan.output.rankings, &mut rows)?;
        Ok(Some(rows))
    }

    /// All the rows of a view that has them all, however many they are, between two ticks.
    pub(crate) fn read_whole(&mut self, name: &str) -> Result<Snapshot> {
        let at = self.find_view(name)?;
        self.read_now(at, &Match::default(), PageRequest::WHOLE)
    }

    fn read_now(&mut self, at: usize, matching: &Match, window: PageRequest) -> Result<Snapshot> {
        self.catalog.views[at].read(matching, window, self.version, &mut self.workers)
    }

    /// Asks for the groups that a read needs, and keeps one that it matches.
    fn read_lazily(&mut self, at: usize, matching: &Match, window: PageRequest) -> Result<Snapshot> {
        let plan = &self.catalog.views[at].plan;
        let group = matching.group(plan);
        let max_groups = plan.lazy.map_or(0, |lazy| lazy.max_groups);
        // A group that an earlier read left behind is still up to date.
        let is_kept = group.as_ref().is_some_and(|group| self.catalog.views[at].demand.refresh(group));
        if is_kept && !self.catalog.views[at].has_failing_groups() {
            return self.read_now(at, matching, window);
        }

        // Subscribers hear nothing of this. If the read succeeds there is nothing to tell, and if not it is undone.
        self.catalog.ask(at, |view| view.ask(matching, 1));
        self.meet_demand(Occasion::Read)?;
        let snapshot = match &group {
            Some(_) if self.catalog.views[at].has_failing_groups() => self.read_alone(at, matching, window),
            _ => self.read_now(at, matching, window),
        };
        self.catalog.ask(at, |view| match group {
            Some(group) if snapshot.is_ok() && !is_kept && view.is_lazy() => {
                view.demand.keep(group);
                view.demand.trim(max_groups);
            }
            _ => view.ask(matching, -1),
        });
        self.review_when_idle(Instant::now());
        self.meet_demand(Occasion::Read)?;
        snapshot
    }

    /// Reads a group that has been asked for with no other in demand, so that only its own errors show.
    fn read_alone(&mut self, at: usize, matching: &Match, window: PageRequest) -> Result<Snapshot> {
        let is_read = self.catalog.readers.contains_key(&self.catalog.views[at].name);
        self.catalog.ask(at, |view| view.ask_again_for_all(is_read, -1));
        self.meet_demand(Occasion::Read)?;
        let snapshot = self.read_now(at, matching, window);
        self.catalog.ask(at, |view| view.ask_again_for_all(is_read, 1));
        snapshot
    }

    /// Tries to subscribe, given the number that the last attempt gave.
    pub(crate) fn subscribe(
        &mut self,
        name: &str,
        mut asked: Subscribing,
        gathering: Option<u64>,
    ) -> Result<Attempt<Subscription>> {
        if self.is_gathering(gathering) {
            return Ok(Attempt::Gathering(self.wakeup(), gathering));
        }
        let gathered = self.end_gathering(gathering)?;
        let Some(at) = self.prepare(name, &asked.matching, asked.window, true)? else {
            return Ok(Attempt::Building(self.wakeup()));
        };
        self.catalog.views[at].require_subscribable(&asked, self.version)?;
        match self.want_index(at, &asked.matching, asked.window)? {
            IndexState::Ready => {}
            IndexState::Filling => return Ok(Attempt::Building(self.wakeup())),
            IndexState::Unfit => {
                let what = format_args!("the index that a subscriber of view `{name}` needs");
                return Err(Error::memory(what, self.workers.ledger().limit()));
            }
        }

        self.require_room_for_page(at, &asked)?;

        let needs_rows = self.catalog.views[at].sends_plain_snapshot(&asked, self.version);
        if needs_rows
            && gathered.is_none()
            && let Some(Way::Gather(rows)) = self.way_to_read(at, &asked)?
        {
            return self.gather(at, &asked.matching, rows, Unsorted::BYTES_OF_A_ROW + size_of::<Change>());
        }
        let gathered = gathered
            .filter(|_| needs_rows)
            .map(|rows| self.catalog.views[at].gathered(rows, asked.window, self.version));
        asked.is_gathered = gathered.is_some();

        self.catalog.ask(at, |view| view.expect(&asked.matching, asked.window));
        self.meet_demand(Occasion::Aside)?;
        let subscription =
            self.catalog.views[at].subscribe(asked, &self.outbox, self.version, &mut self.workers)?;
        Ok(Attempt::Done(subscription, gathered))
    }

    /// Refuses a subscriber whose page would leave writes too little room.
    fn require_room_for_page(&mut self, at: usize, asked: &Subscribing) -> Result<()> {
        let view = &self.catalog.views[at];
        let on_page = |rows: usize| rows.saturating_sub(asked.window.offset).min(asked.window.limit);
        if bytes_of_a_page(on_page(view.rows)) == 0 || !view.needs_new_page(asked) {
            return Ok(());
        }
        let rows = on_page(self.workers.len(view.id(), &asked.matching.selection(&view.plan.shape))?);
        let (bytes, limit) = (bytes_of_a_page(rows), self.workers.ledger().limit());
        while bytes > 0 && self.workers.memory() + bytes > limit - limit / 8 {
            if !self.free_garbage()? {
                let name = &self.catalog.views[at].name;
                return Err(Error::memory(format_args!("following {rows} rows of view `{name}`"), limit));
            }
        }
        Ok(())
    }

    pub(crate) fn evict(&mut self, name: &str, matching: &Match) -> Result<()> {
        let at = self.find_view(name)?;
        self.catalog.views[at].require_matchable(matching, PageRequest::WHOLE)?;
        let plan = &self.catalog.views[at].plan;
        match matching.group(plan) {
            Some(group) => self.catalog.ask(at, |view| view.demand.evict(&group)),
            None if plan.lazy.is_none() || matching.0.is_empty() => {
                self.catalog.ask(at, |view| view.demand.trim(0))
            }
            None => {
                let message =
                    format!("to evict from `{name}`, match every key of its `aggregate`, or nothing at all");
                return Err(Error::new(Code::InvalidParameter, message));
            }
        }
        self.meet_demand(Occasion::Aside)
    }

    /// Finds a view, and has it store what a reader needs. It returns none while that is being built.
    fn prepare(
        &mut self,
        name: &str,
        matching: &Match,
        window: PageRequest,
        subscribes: bool,
    ) -> Result<Option<usize>> {
        let at = match self.find_view(name) {
            Err(error) if error.code() == Code::Building => return Ok(None),
            found => found?,
        };
        let view = &self.catalog.views[at];
        view.require_matchable(matching, window)?;
        let wants_all = view.is_lazy() && matching.group(&view.plan).is_none();
        let can_wait = wants_all && !self.is_sealed && self.catalog.needs_slices(&view.definition);
        let view = &mut self.catalog.views[at];
        let lacks_groups = wants_all && view.want_all_groups(can_wait);
        let lacks_cells = view.want_columns(matching);
        let lacks_ranks = subscribes && view.want_page(matching, window);
        if view.suspension.is_some() {
            self.revive_views()?;
            if !self.catalog.is_suspended(name) {
                return self.prepare(name, matching, window, subscribes);
            }
            return Ok((!self.is_being_revived(at)).then_some(at));
        }
        if lacks_cells || lacks_ranks || lacks_groups {
            let purpose = if lacks_cells { "to match a deferred cell" } else { "to store what it defers" };
            if !self.build_for_read(at, purpose)? {
                return Ok(None);
            }
            return self.prepare(name, matching, window, subscribes);
        }
        Ok(Some(at))
    }

    /// Has a view built again, for a `purpose` that takes storing something. Returns whether that is done already.
    fn build_for_read(&mut self, at: usize, purpose: &str) -> Result<bool> {
        let name = self.catalog.views[at].name.clone();
        self.review_when_idle(Instant::now());
        if let Some(number) = self.builds.again(&name) {
            let build = self.builds.pending.get_mut(&number).expect("it is pending");
            if let Purpose::Read(_, asked) = &mut build.purpose {
                *asked = build.time;
            }
            return Ok(false);
        }
        // A view that defers ranks reads no stream, so even a one-off run has kept its rows.
        let is_allowed =
            if self.catalog.views[at].plan.defers_ranks { Ok(()) } else { self.require_unsealed() };
        let revision = is_allowed.and_then(|()| {
            self.plan_again(&name)
                .map_err(|error| error.about(format_args!("view `{name}` must be built again {purpose}")))
        });
        let revision = revision.inspect_err(|_| self.catalog.views[at].want_only_what_is_stored())?;
        if let Some(refusal) = self.catalog.views[at].refusal_to_store() {
            self.catalog.views[at].want_only_what_is_stored();
            return Err(refusal);
        }
        let number = self.start_build(Purpose::Read(name, Duration::ZERO), revision)?;
        self.hurry(&Task::Build(number))?;
        Ok(!self.builds.pending.contains_key(&number))
    }

    /// Starts the index that a read needs, if it needs one, and returns its state.
    fn want_index(&mut self, at: usize, matching: &Match, window: PageRequest) -> Result<IndexState> {
        let view = &mut self.catalog.views[at];
        let slots = matching.index(!window.is_whole(), &view.plan.shape).filter(|_| view.keeps_rows());
        let Some(slots) = slots else { return Ok(IndexState::Ready) };
        if view.want_index(slots.clone()) == IndexState::Filling {
            view.indexes.unasked = Duration::ZERO;
            let task = Task::Index(view.name.clone());
            if !self.tasks.queue.contains(&task) {
                self.tasks.add(task.clone());
                self.hurry(&task)?;
            }
            self.review_when_idle(Instant::now());
        }
        Ok(self.catalog.views[at].want_index(slots))
    }

    /// How to get the rows of a read, unless it must wait for an index.
    fn way_to_read(&mut self, at: usize, asked: &Subscribing) -> Result<Option<Way>> {
        let Subscribing { ref matching, window, is_hurried, .. } = *asked;
        let view = &self.catalog.views[at];
        if window.limit == 0 || !view.keeps_rows() || (view.error_count() > 0 && !view.is_lazy()) {
            return Ok(Some(Way::AtOnce));
        }
        let index = self.want_index(at, matching, window)?;
        let view = &self.catalog.views[at];
        let has_own_errors = view.has_failing_groups() || view.error_count() > 0;
        let can_gather = view.has_all_rows() && !has_own_errors && !is_hurried;
        let most = self.catalog.most_at_once;
        // A worker that is alone can count its way to an offset.
        let skipped = if self.workers.size() > 1 { window.offset } else { 0 };
        Ok(Some(match index {
            IndexState::Filling => return Ok(None),
            _ if !can_gather => Way::AtOnce,
            IndexState::Unfit => Way::Gather(view.rows),
            IndexState::Ready if view.rows.min(window.limit.saturating_add(skipped)) <= most => Way::AtOnce,
            IndexState::Ready => match self.workers.len(view.id(), &matching.selection(&view.plan.shape))? {
                rows if rows > most => Way::Gather(rows),
                _ => Way::AtOnce,
            },
        }))
    }

    fn gather<T>(
        &mut self,
        at: usize,
        matching: &Match,
        rows: usize,
        bytes_of_a_row: usize,
    ) -> Result<Attempt<T>> {
        let selection = matching.selection(&self.catalog.views[at].plan.shape);
        let number = self.start_gathering(at, selection, rows, rows * bytes_of_a_row)?;
        Ok(Attempt::Gathering(self.wakeup(), number))
    }
}
