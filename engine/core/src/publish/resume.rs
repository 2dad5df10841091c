//! Event ids, and the recent events from which a subscriber who gives one can carry on.
//!
//! A view's rows follow from the versions so far and from the definitions under it, and an id names both. Each
//! run of an engine begins an *epoch* with a random number, so two engines never have the same ids, even if
//! one was opened from a copy of the other's folder.
//!
//! State: the latest events of all resumable publishers together, up to a number of changes and of bytes. A
//! publisher's events go when it does.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use foldhash::fast::RandomState;
use tallyflow_operators::ops::operator::is_sparse;

use super::id::{HeldRows, Id, Lineage};
use super::{Match, Moment, PageRequest};
use crate::data::Limits;
use crate::publish::Event;

const MOST_EPOCHS: usize = 1_024;

/// Holds the engine's epochs, and the latest events of all its resumable publishers.
#[derive(Default)]
pub(crate) struct Log {
    /// The first version of each epoch, and its random number.
    epochs: VecDeque<(u64, u64)>,
    /// Each publisher's events by its number, oldest first. No list is empty.
    entries: HashMap<u64, VecDeque<LoggedEvent>, RandomState>,
    /// The publisher of each event, oldest first.
    order: VecDeque<u64>,
    /// How many of those are of publishers that have gone.
    orphans: usize,
    /// How many changes or errors the entries have, counting at least one for each.
    weight: usize,
    most_weight: usize,
    bytes: usize,
    most_bytes: usize,
    /// How many numbers have been given to publishers.
    publishers: u64,
}

struct LoggedEvent {
    /// The version of the rows that the publisher's subscribers had before it.
    follows: Option<u64>,
    event: Event,
}

impl LoggedEvent {
    fn weight(&self) -> usize {
        let len = match self.event.errors() {
            Some(errors) => errors.first().len(),
            None => self.event.changes().len(),
        };
        len.max(1)
    }
}

impl Log {
    pub fn new(limits: &Limits) -> Self {
        Log { most_weight: limits.history_rows, most_bytes: limits.history_bytes(), ..Log::default() }
    }

    pub fn begin_epoch(&mut self, first: u64, id: u64) {
        self.epochs.drain(..self.epochs.len().saturating_sub(MOST_EPOCHS - 1));
        self.epochs.push_back((first, id));
    }

    #[cfg(feature = "durable")]
    pub fn epochs(&self) -> impl Iterator<Item = (u64, u64)> {
        self.epochs.iter().copied()
    }

    /// The id of an event with rows, for the publisher that has this checksum.
    pub fn id(&self, checksum: u32, version: u64) -> Id {
        let epoch = self.epochs.iter().rfind(|(first, _)| *first <= version).map_or(0, |(_, id)| *id);
        Id { history: epoch ^ u64::from(checksum), version, held_rows: HeldRows::Current, is_stale: false }
    }

    /// Whether this engine could have given that publisher this id.
    pub fn knows(&self, id: Id, checksum: u32, now: u64) -> bool {
        id.version <= now && self.id(checksum, id.version).history == id.history
    }

    fn push(&mut self, publisher: u64, entry: LoggedEvent) {
        self.weight += entry.weight();
        self.bytes += entry.event.bytes();
        self.entries.entry(publisher).or_default().push_back(entry);
        self.order.push_back(publisher);
        while (self.weight > self.most_weight || self.bytes > self.most_bytes)
            && let Some(oldest) = self.order.pop_front()
        {
            self.forget_first_of(oldest);
        }
    }

    fn forget_first_of(&mut self, publisher: u64) {
        let Some(entries) = self.entries.get_mut(&publisher) else {
            self.orphans -= 1;
            return;
        };
        let first = entries.pop_front().expect("no list is empty");
        self.weight -= first.weight();
        self.bytes -= first.event.bytes();
        if entries.is_empty() {
            self.entries.remove(&publisher);
        } else if is_sparse(entries.len(), entries.capacity()) {
            entries.shrink_to_fit();
        }
    }

    /// Lets go of a publisher's events. Their places in the order are swept away once they are most of it.
    fn forget_all_of(&mut self, publisher: u64) {
        for entry in self.entries.remove(&publisher).unwrap_or_default() {
            self.weight -= entry.weight();
            self.bytes -= entry.event.bytes();
            self.orphans += 1;
        }
        if 2 * self.orphans > self.order.len() {
            self.order.retain(|publisher| self.entries.contains_key(publisher));
            self.order.shrink_to_fit();
            self.orphans = 0;
        }
    }
}

/// One publisher's part of the log.
pub(super) struct ResumeLog {
    log: Rc<RefCell<Log>>,
    number: u64,
    checksum: u32,
    /// The version of the rows that its subscribers have, once it has been good.
    good: Option<u64>,
    /// The last event, if that is a failure.
    failure: Option<Id>,
}

impl ResumeLog {
    pub fn new(log: &Rc<RefCell<Log>>, matching: &Match, window: PageRequest, now: &Moment<'_>) -> ResumeLog {
        let Lineage { checksum, is_final } = now.lineage;
        let PageRequest { offset, limit, positions, .. } = window;
        let asked = format!("{checksum} {} {offset} {limit} {positions}", serde_json::json!(matching.0));
        let checksum = if is_final { checksum } else { crc32fast::hash(asked.as_bytes()) };
        log.borrow_mut().publishers += 1;
        let number = log.borrow().publishers;
        let good = now.errors.is_none().then_some(now.version);
        ResumeLog { log: Rc::clone(log), number, checksum, good, failure: None }
    }

    /// Follows the view to another dataflow. If that has other definitions, no earlier id leads here.
    pub fn restart(&mut self, matching: &Match, window: PageRequest, now: &Moment<'_>) {
        let next = ResumeLog::new(&self.log, matching, window, now);
        if next.checksum != self.checksum {
            *self = next;
            self.good = None;
        }
    }

    /// Has no earlier id lead here.
    pub fn break_off(&mut self, matching: &Match, window: PageRequest, now: &Moment<'_>) {
        *self = ResumeLog::new(&self.log, matching, window, now);
        self.good = None;
    }

    pub fn id(&self, version: u64) -> Id {
        self.log.borrow().id(self.checksum, version)
    }

    /// The id of the view's errors, for a subscriber who `has_rows` or has yet to be sent any.
    pub fn failure_id(&self, version: u64, has_rows: bool) -> Id {
        Id { held_rows: HeldRows::LastGood(self.good.filter(|_| has_rows)), ..self.id(version) }
    }

    /// Notes an event that its subscribers are sent.
    pub fn record(&mut self, event: &Event) {
        self.log.borrow_mut().push(self.number, LoggedEvent { follows: self.good, event: event.clone() });
        self.failure = event.cursor().filter(|_| event.errors().is_some());
        if self.failure.is_none() {
            self.good = Some(event.version());
        }
    }

    /// Notes that the view is good, and that there is nothing to send.
    pub fn rest(&mut self, version: u64) {
        self.good.get_or_insert(version);
    }

    /// The events after an id, unless some are gone, and whether the subscriber then knows of any failure that there is now.
    pub fn after(&self, id: Id, now: u64) -> Option<(Vec<Event>, bool)> {
        let log = self.log.borrow();
        if !log.knows(id, self.checksum, now) {
            return None;
        }
        // The version of the rows that the subscriber has.
        let held = match id.held_rows {
            HeldRows::Current => id.version,
            HeldRows::LastGood(good) => good?,
        };
        let is_new = |event: &Event| {
            let seen = if event.errors().is_some() { id.version } else { held };
            event.version() > seen
        };
        let mut missed = Vec::new();
        if let Some(entries) = log.entries.get(&self.number) {
            let first = entries.partition_point(|entry| entry.event.version() <= held);
            missed.extend(entries.range(first..).filter(|entry| is_new(&entry.event)));
        }
        // If what is left starts from later rows than the subscriber has, some events are gone.
        let follows = missed.first().map_or(self.good, |entry| entry.follows)?;
        let last = missed.last().map_or(Some(id), |entry| entry.event.cursor())?;
        // One who last heard of a failure must hear that it has healed.
        let is_whole = follows <= held && (last.held_rows == HeldRows::Current || self.failure.is_some());
        if !is_whole {
            return None;
        }
        let events = missed.iter().map(|entry| entry.event.clone()).collect();
        Some((events, self.failure == Some(last)))
    }
}

impl Drop for ResumeLog {
    fn drop(&mut self) {
        self.log.borrow_mut().forget_all_of(self.number);
    }
}
