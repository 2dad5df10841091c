//! Event ids, and the recent events from which a subscriber who gives one can carry on.
//!
//! A view's rows follow from the versions so far and from the definitions under it, and an id names both. Each
//! run of an engine begins an *epoch* with a random number, so two engines never have the same ids, even if
//! one was opened from a copy of the other's folder.
//!
//! State: the latest events of all resumable publishers together, up to a number of changes.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use super::id::{HeldRows, Id, Lineage};
use super::{Match, Moment, PageRequest};
use crate::publish::Event;

const MOST_EPOCHS: usize = 1_024;

/// Holds the engine's epochs, and the latest events of all its resumable publishers.
#[derive(Default)]
pub(crate) struct Log {
    /// The first version of each epoch, and its random number.
    epochs: VecDeque<(u64, u64)>,
    entries: VecDeque<LoggedEvent>,
    /// How many changes or errors the entries have, counting at least one for each.
    weight: usize,
    most_weight: usize,
    /// How many numbers have been given to publishers.
    publishers: u64,
}

struct LoggedEvent {
    publisher: u64,
    /// The version of the rows that the publisher's subscribers had before it.
    follows: Option<u64>,
    event: Event,
}

impl Log {
    pub fn new(most_changes: usize) -> Self {
        Log { most_weight: most_changes, ..Log::default() }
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

    fn push(&mut self, entry: LoggedEvent) {
        let weight = |entry: &LoggedEvent| {
            let len = match entry.event.errors() {
                Some(errors) => errors.first().len(),
                None => entry.event.changes().len(),
            };
            len.max(1)
        };
        self.weight += weight(&entry);
        self.entries.push_back(entry);
        while let Some(oldest) = self.entries.pop_front_if(|_| self.weight > self.most_weight) {
            self.weight -= weight(&oldest);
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
            *self = ResumeLog { good: None, ..next };
        }
    }

    /// Has no earlier id lead here.
    pub fn break_off(&mut self, matching: &Match, window: PageRequest, now: &Moment<'_>) {
        *self = ResumeLog { good: None, ..ResumeLog::new(&self.log, matching, window, now) };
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
        self.log.borrow_mut().push(LoggedEvent {
            publisher: self.number,
            follows: self.good,
            event: event.clone(),
        });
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
        let first = log.entries.partition_point(|entry| entry.event.version() <= held);
        let missed = Vec::from_iter(
            log.entries.range(first..).filter(|entry| entry.publisher == self.number && is_new(&entry.event)),
        );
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
