//! The subscribers who watch the same rows of a view. Each event is made once for them all.

use std::sync::Arc;

use tallyflow_operators::ops::operator::Edit;

use super::event::Body;
use super::net::NetChanges;
use super::outbox::EventSender;
use super::page::Page;
use super::resume::ResumeLog;
use super::{Id, Match, Moment, Outbox, PageRequest, Subscribing};
use crate::data::row::Layout;
use crate::data::{Result, Row, Stale, ViewErrors};
use crate::publish::{Change, Event};
use crate::worker::Selection;

/// Turns a view's edits into events, for the subscribers who have the same match and the same page.
pub(super) struct Publisher {
    pub matching: Match,
    selection: Selection,
    pub window: PageRequest,
    /// Needed unless the view's edits are the window's changes as they come.
    page: Option<Page>,
    /// Changes not yet sent. They wait here while the view is failed, or until the last tick of their version.
    unsent: NetChanges,
    /// What the subscribers were last told.
    layout: Arc<Layout>,
    errors: Option<ViewErrors>,
    stale: Vec<Stale>,
    subscribers: Vec<EventSender>,
    /// Those who came while the view was failed, and have had no snapshot.
    newcomers: Vec<EventSender>,
    /// Its recent events, if it is resumable.
    resume_log: Option<ResumeLog>,
    /// Whether it is between two dataflows, and has noted every row of the old one as removed.
    is_comparing: bool,
    /// How many changes its page has had since all its subscribers were parked.
    unheard: usize,
}

/// How the rows of a view's next dataflow follow on those of its last.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Succession {
    /// They may differ, and subscribers are sent the difference.
    Different,
    /// They are the same, or no subscriber has the old ones.
    NoNews,
}

/// A page is kept up to date for parked subscribers through at least so many changes.
const LEAST_UNHEARD: usize = 16_384;

impl Publisher {
    pub fn new(
        matching: Match,
        selection: Selection,
        window: PageRequest,
        outbox: &Outbox,
        moment: &mut Moment<'_>,
    ) -> Result<Publisher> {
        let resume_log = window.is_resumable.then(|| ResumeLog::new(&outbox.log, &matching, window, moment));
        let mut publisher = Publisher {
            matching,
            selection,
            window,
            page: None,
            unsent: NetChanges::default(),
            layout: Arc::clone(&moment.finisher.plan.layout),
            errors: moment.errors.cloned(),
            stale: moment.stale.to_vec(),
            subscribers: Vec::new(),
            newcomers: Vec::new(),
            resume_log,
            is_comparing: false,
            unheard: 0,
        };
        if !moment.is_suspended {
            publisher.open_page(moment)?;
        }
        Ok(publisher)
    }

    pub fn is_for(&self, matching: &Match, window: PageRequest) -> bool {
        self.window == window && self.matching == *matching
    }

    /// Adds a subscriber, who carries on after the `last` event that it has had if it can.
    pub fn subscribe(
        &mut self,
        sender: EventSender,
        Subscribing { last, is_gathered, .. }: Subscribing,
        moment: &mut Moment<'_>,
    ) -> Result<()> {
        self.unheard = 0;
        let mut was_stale = last.is_some_and(|last| last.is_stale);
        let mut knows_failure = false;
        // A final view may have served it from its own history.
        if !sender.has_begun()
            && let Some(last) = last
            && let Some(resume_log) = &self.resume_log
            && let Some((events, ends_with_failure)) = resume_log.after(last, moment.version)
        {
            knows_failure = ends_with_failure;
            was_stale = was_stale || events.iter().any(|event| !event.stale().is_empty());
            sender.replay(events);
        }
        // Staleness takes no version, so the events after an id need not tell of it.
        let has_stale_news = was_stale || !self.stale.is_empty();
        if let Some(errors) = &self.errors
            && (!knows_failure || has_stale_news)
        {
            sender.send(&self.failure(moment, errors, sender.has_begun()));
        } else if !sender.has_begun() {
            let rows = if is_gathered { Vec::new() } else { self.rows(moment)? };
            sender.send(&self.snapshot(rows, moment));
        } else if has_stale_news {
            sender.send(&self.event(moment, Body::UNCHANGED));
        }
        if sender.has_begun() {
            self.subscribers.push(sender);
        } else {
            self.newcomers.push(sender);
        }
        Ok(())
    }

    /// Whether a subscriber can carry on after the event with this id.
    pub fn can_resume(&self, last: Id, version: u64) -> bool {
        self.resume_log.as_ref().is_some_and(|resume_log| resume_log.after(last, version).is_some())
    }

    /// Whether its page has cost more, since all its subscribers were parked, than it would to fetch again.
    pub fn is_wasted(&self) -> bool {
        self.page.as_ref().is_some_and(|page| self.unheard >= page.len().max(LEAST_UNHEARD))
    }

    /// Forgets the subscribers who have gone, and returns whether any are left.
    pub fn prune(&mut self) -> bool {
        if self.is_wasted() {
            return false;
        }
        self.subscribers.retain(EventSender::is_heard);
        self.newcomers.retain(EventSender::is_heard);
        !(self.subscribers.is_empty() && self.newcomers.is_empty())
    }

    pub fn subscribers(&self) -> usize {
        self.subscribers.iter().chain(&self.newcomers).filter(|sender| sender.is_open()).count()
    }

    /// The version of the earliest event that any of its subscribers has yet to take.
    pub fn first_waiting(&self) -> Option<u64> {
        self.subscribers.iter().chain(&self.newcomers).filter_map(EventSender::first_waiting).min()
    }

    /// Follows a tick of the view, given its edits to the rows that match.
    pub fn advance(&mut self, edits: &[Edit], scalars_moved: bool, moment: &mut Moment<'_>) -> Result<()> {
        let changes = match &mut self.page {
            Some(page) => {
                let changes = page.update(edits, scalars_moved, moment)?;
                let is_heard = self.subscribers.iter().chain(&self.newcomers).any(EventSender::is_open);
                self.unheard = if is_heard { 0 } else { self.unheard + changes.len() };
                changes
            }
            None => {
                let mut changes = Vec::with_capacity(edits.len());
                for edit in edits {
                    let old = edit.old.as_ref().map(|row| moment.finisher.finish(row));
                    let new = edit.new.as_ref().map(|row| moment.finisher.finish(row));
                    changes.extend(Change::between(old, new, self.window.positions));
                }
                changes
            }
        };
        let is_or_was_failed = self.errors.is_some() || moment.errors.is_some();
        if is_or_was_failed || moment.is_interim || !self.unsent.is_empty() {
            self.unsent.merge(changes);
            return self.publish(None, moment);
        }
        self.publish(Some(changes), moment)
    }

    /// Follows a view that is suspended. Its rows are gone, so its subscribers will need a snapshot, unless it is final.
    pub fn suspend(&mut self, moment: &mut Moment<'_>) -> Result<()> {
        if !moment.lineage.is_final {
            self.page = None;
            self.unsent = NetChanges::default();
            self.is_comparing = false;
            for sender in self.subscribers.drain(..) {
                sender.begin_again();
                self.newcomers.push(sender);
            }
            if let Some(resume_log) = &mut self.resume_log {
                resume_log.break_off(&self.matching, self.window, moment);
            }
        }
        self.publish(None, moment)
    }

    /// The first half of moving to another dataflow: notes every row of the old one as removed.
    pub fn leave_for(
        &mut self,
        selection: Selection,
        succession: Succession,
        old: &mut Moment<'_>,
    ) -> Result<()> {
        self.is_comparing = succession == Succession::Different;
        if self.is_comparing {
            for row in self.rows(old)? {
                self.unsent.remove(row);
            }
        }
        self.selection = selection;
        Ok(())
    }

    /// The second half: notes every row of the new one as added. The difference goes out with the tick.
    pub fn restart(&mut self, moment: &mut Moment<'_>) -> Result<()> {
        if let Some(resume_log) = &mut self.resume_log {
            resume_log.restart(&self.matching, self.window, moment);
        }
        self.open_page(moment)?;
        if std::mem::take(&mut self.is_comparing) {
            for row in self.rows(moment)? {
                self.unsent.add(row);
            }
        }
        Ok(())
    }

    fn open_page(&mut self, moment: &mut Moment<'_>) -> Result<()> {
        let needs_page = moment.finisher.needs_page(self.window);
        self.page = needs_page.then(|| {
            Page::new(self.selection.clone(), self.window, &moment.finisher.plan, moment.workers.ledger())
        });
        if let Some(page) = &mut self.page {
            // The first update fetches its rows.
            page.update(&[], false, moment)?;
        }
        Ok(())
    }

    fn rows(&self, moment: &mut Moment<'_>) -> Result<Vec<Row>> {
        match &self.page {
            Some(page) => Ok(page.shown()),
            None => moment.read(&self.selection, self.window),
        }
    }

    /// Sends whatever is new: the view's errors, or else `changes`, or else those that have been waiting.
    fn publish(&mut self, changes: Option<Vec<Change>>, moment: &mut Moment<'_>) -> Result<()> {
        if moment.is_interim {
            return Ok(());
        }
        let earlier = std::mem::replace(&mut self.errors, moment.errors.cloned());
        let has_stale_news = self.stale != moment.stale;
        if has_stale_news {
            self.stale = moment.stale.to_vec();
        }
        if let Some(errors) = moment.errors {
            if earlier != self.errors || has_stale_news {
                self.send(&self.failure(moment, errors, true));
                let event = self.failure(moment, errors, false);
                for sender in &self.newcomers {
                    sender.send(&event);
                }
            }
            return Ok(());
        }

        let changes = match changes {
            Some(changes) => changes,
            None => self.unsent.take(self.window.positions),
        };
        let present = &moment.finisher.plan.layout;
        let has_new_columns = !self.layout.looks_like(present);
        let layout = has_new_columns.then(|| Arc::clone(present));
        if !Arc::ptr_eq(&self.layout, present) {
            self.layout = Arc::clone(present);
        }
        if earlier.is_some() || layout.is_some() || !changes.is_empty() || has_stale_news {
            self.send(&self.event(moment, Body::Changed { snapshot: false, layout, changes }));
        } else if let Some(resume_log) = &mut self.resume_log {
            resume_log.rest(moment.version);
        }
        if !self.newcomers.is_empty() {
            let snapshot = self.snapshot(self.rows(moment)?, moment);
            for sender in &self.newcomers {
                sender.send(&snapshot);
            }
            self.subscribers.append(&mut self.newcomers);
        }
        Ok(())
    }

    fn snapshot(&self, rows: Vec<Row>, moment: &Moment<'_>) -> Event {
        let changes = rows.into_iter().map(|row| Change::Add { row }).collect();
        let body = Body::Changed { snapshot: true, layout: Some(Arc::clone(&self.layout)), changes };
        self.event(moment, body)
    }

    fn send(&mut self, event: &Event) {
        if let Some(resume_log) = &mut self.resume_log {
            resume_log.record(event);
        }
        for sender in &self.subscribers {
            sender.send(event);
        }
    }

    fn event(&self, moment: &Moment<'_>, body: Body) -> Event {
        let id = self.resume_log.as_ref().map(|resume_log| resume_log.id(moment.version));
        moment.event(moment.version, id, self.window, body)
    }

    /// The event that gives the view's errors, for a subscriber who `has_rows`, or has yet to be sent any.
    fn failure(&self, moment: &Moment<'_>, errors: &ViewErrors, has_rows: bool) -> Event {
        let id = self.resume_log.as_ref().map(|resume_log| resume_log.failure_id(moment.version, has_rows));
        moment.event(moment.version, id, self.window, Body::Failed(errors.clone()))
    }
}
