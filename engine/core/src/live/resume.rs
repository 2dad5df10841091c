//! Event ids, and the recent events from which a subscriber who gives one can carry on.
//!
//! A view's rows follow from the versions so far and from the definitions under it, and an id names both. Each
//! run of an engine begins an *epoch* with a random number, so two engines never have the same ids, even if
//! one was opened from a copy of the other's folder.
//!
//! State: the latest events of all resumable feeds together, up to a number of changes.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fmt;
use std::rc::Rc;

use super::{Match, Moment, Window};
use crate::Event;

const MOST_EPOCHS: usize = 1_024;

/// What a view's rows follow from, besides the versions.
#[derive(Clone, Copy)]
pub(crate) struct Lineage {
    pub checksum: u32,
    pub is_final: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Id {
    history: u64,
    pub version: u64,
    holding: Holding,
}

/// Which rows a subscriber has after an event.
#[derive(Clone, Copy, PartialEq)]
enum Holding {
    Current,
    /// The view is failed, and these are of its last good version, if the subscriber has had one.
    Stale(Option<u64>),
}

impl Id {
    pub fn parse(text: &str) -> Option<Id> {
        let mut parts = text.splitn(3, '-');
        let (history, version) = (u64::from_str_radix(parts.next()?, 16).ok()?, parts.next()?.parse().ok()?);
        let holding = parts.next().map_or(Holding::Current, |good| Holding::Stale(good.parse().ok()));
        Some(Id { history, version, holding })
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}-{}", self.history, self.version)?;
        match self.holding {
            Holding::Current => Ok(()),
            Holding::Stale(Some(good)) => write!(f, "-{good}"),
            Holding::Stale(None) => f.write_str("-none"),
        }
    }
}

#[derive(Default)]
pub(crate) struct Log {
    /// The first version of each, and its number.
    epochs: VecDeque<(u64, u64)>,
    entries: VecDeque<Entry>,
    weight: usize,
    most_weight: usize,
    trails: u64,
}

struct Entry {
    trail: u64,
    /// The version of the rows that the trail's subscribers had before it.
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

    /// The id of an event with rows, for the feed that has this checksum.
    pub fn id(&self, checksum: u32, version: u64) -> Id {
        let epoch = self.epochs.iter().rfind(|(first, _)| *first <= version).map_or(0, |(_, id)| *id);
        Id { history: epoch ^ u64::from(checksum), version, holding: Holding::Current }
    }

    /// Whether this engine could have given that feed this id.
    pub fn knows(&self, id: Id, checksum: u32, now: u64) -> bool {
        id.version <= now && self.id(checksum, id.version).history == id.history
    }

    fn push(&mut self, entry: Entry) {
        let weight = |entry: &Entry| {
            entry.event.errors().map_or(entry.event.changes().len(), |errors| errors.first().len()).max(1)
        };
        self.weight += weight(&entry);
        self.entries.push_back(entry);
        while let Some(oldest) = self.entries.pop_front_if(|_| self.weight > self.most_weight) {
            self.weight -= weight(&oldest);
        }
    }
}

/// One feed's part of the log.
pub(super) struct Trail {
    log: Rc<RefCell<Log>>,
    number: u64,
    checksum: u32,
    /// The version of the rows that its subscribers have, once it has been good.
    good: Option<u64>,
    /// The last event, if that is a failure.
    failure: Option<Id>,
}

impl Trail {
    pub fn new(log: &Rc<RefCell<Log>>, matching: &Match, window: Window, now: &Moment<'_>) -> Trail {
        let Lineage { checksum, is_final } = now.lineage;
        let Window { offset, limit, positions, .. } = window;
        let asked = format!("{checksum} {} {offset} {limit} {positions}", serde_json::json!(matching.0));
        let checksum = if is_final { checksum } else { crc32fast::hash(asked.as_bytes()) };
        log.borrow_mut().trails += 1;
        let (number, good) = (log.borrow().trails, now.errors.is_none().then_some(now.version));
        Trail { log: Rc::clone(log), number, checksum, good, failure: None }
    }

    /// Follows the view to another dataflow. If that has other definitions, no earlier id leads here.
    pub fn restart(&mut self, matching: &Match, window: Window, now: &Moment<'_>) {
        let next = Trail::new(&self.log, matching, window, now);
        if next.checksum != self.checksum {
            *self = Trail { good: None, ..next };
        }
    }

    pub fn id(&self, version: u64) -> Id {
        self.log.borrow().id(self.checksum, version)
    }

    /// The id of the view's errors, for a subscriber who `has_rows` or has yet to be sent any.
    pub fn failure_id(&self, version: u64, has_rows: bool) -> Id {
        Id { holding: Holding::Stale(self.good.filter(|_| has_rows)), ..self.id(version) }
    }

    /// Notes an event that its subscribers are sent.
    pub fn record(&mut self, event: &Event) {
        self.log.borrow_mut().push(Entry { trail: self.number, follows: self.good, event: event.clone() });
        self.failure = event.cursor().filter(|_| event.errors().is_some());
        self.good = if self.failure.is_some() { self.good } else { Some(event.version()) };
    }

    /// Notes that the view is good, and that there is nothing to send.
    pub fn rest(&mut self, version: u64) {
        self.good.get_or_insert(version);
    }

    /// The events after an id, unless some are gone, and whether the subscriber then knows of any failure that there is now.
    pub fn after(&self, id: Id, now: u64) -> Option<(Vec<Event>, bool)> {
        let log = self.log.borrow();
        let held = match id.holding {
            _ if !log.knows(id, self.checksum, now) => return None,
            Holding::Current => id.version,
            Holding::Stale(good) => good?,
        };
        let is_new =
            |event: &Event| event.version() > if event.errors().is_some() { id.version } else { held };
        let first = log.entries.partition_point(|entry| entry.event.version() <= held);
        let missed = Vec::from_iter(
            log.entries.range(first..).filter(|entry| entry.trail == self.number && is_new(&entry.event)),
        );
        let follows = missed.first().map_or(self.good, |entry| entry.follows)?;
        let last = missed.last().map_or(Some(id), |entry| entry.event.cursor())?;
        // One who last heard of a failure must hear that it has healed.
        let is_whole = follows <= held && (last.holding == Holding::Current || self.failure.is_some());
        is_whole
            .then(|| (missed.iter().map(|entry| entry.event.clone()).collect(), self.failure == Some(last)))
    }
}
