//! The producers of one dataset: how far each has got, and for how long each has been silent.
//!
//! State: the producers that hold the watermark back, and those whose last row is doubted. An idle one is forgotten.
//! Cost: O(log producers) for each that a transaction is from.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use foldhash::fast::RandomState;

use crate::data::{Name, Producer};
use crate::front::document::{Clock, Timing};

/// Stands for all who write without naming a producer. It never holds a watermark back.
pub(super) const ANONYMOUS: &str = "";

/// Tracks one dataset's producers. Their silences are measured on the engine's
/// [stopwatch](super::stopwatch::Stopwatch).
#[derive(Default)]
pub(super) struct Producers {
    /// Each producer, with the moment at which it was last heard from.
    known: HashMap<Name, (Producer, Duration), RandomState>,
    /// The producers that have a watermark, with the slowest first.
    by_watermark: BTreeSet<(i64, Name)>,
    /// The same producers, with the longest silent first.
    by_moment: BTreeSet<(Duration, Name)>,
    /// The greatest watermark that any has had.
    highest: Option<i64>,
    /// Those that a source has named, and whether each has input that is unread.
    backlogs: HashMap<Name, bool, RandomState>,
    /// Whether a row has come since the engine started. Until then nobody's silence keeps anything waiting.
    has_begun: bool,
    /// That of them all.
    pub silence: Silence,
}

/// A time in which a dataset has had no rows.
#[derive(Default)]
pub(super) struct Silence {
    pub since: Duration,
    /// The moment up to which the dataset's time has followed it.
    counted_until: Duration,
}

impl Silence {
    pub fn starting(moment: Duration) -> Silence {
        Silence { since: moment, counted_until: moment }
    }

    /// How much more of it there has been by a moment.
    pub fn count_until(&mut self, moment: Duration) -> Duration {
        let more = moment.saturating_sub(self.counted_until);
        self.counted_until += more;
        more
    }
}

impl Producers {
    /// A producer's name, shared if it is known, and its state.
    pub fn find(&self, name: &str) -> (Name, Producer) {
        match self.known.get_key_value(name) {
            Some((name, (producer, _))) => (name.clone(), *producer),
            None => (name.into(), Producer::default()),
        }
    }

    #[cfg(feature = "durable")]
    pub fn iter(&self) -> impl Iterator<Item = (&str, Producer)> {
        self.known.iter().map(|(name, (producer, _))| (&**name, *producer))
    }

    /// Replaces a producer's state, and starts its silence afresh.
    pub fn set(&mut self, name: &Name, producer: Producer, now: Duration) {
        if let Some((Producer { watermark: Some(watermark), .. }, moment)) = self.known.remove(name) {
            self.by_watermark.remove(&(watermark, name.clone()));
            self.by_moment.remove(&(moment, name.clone()));
        }
        if let Some(watermark) = producer.watermark {
            self.by_watermark.insert((watermark, name.clone()));
            self.by_moment.insert((now, name.clone()));
            self.highest = self.highest.max(Some(watermark));
        }
        if producer != Producer::default() {
            self.known.insert(name.clone(), (producer, now));
        }
    }

    /// Has the watermark wait for a producer, whose silence starts now.
    fn expect(&mut self, name: &str, now: Duration) {
        let (name, mut producer) = self.find(name);
        producer.watermark.get_or_insert(i64::MIN);
        self.set(&name, producer, now);
    }

    /// Has the watermark wait for those that a clock names.
    pub fn expect_all(&mut self, clock: &Clock, now: Duration) {
        if let Timing::Watermark { producers, .. } = &clock.timing {
            for producer in producers {
                self.expect(producer, now);
            }
        }
    }

    /// Whether some are expected, and no row has come yet.
    pub fn is_awaited(&self) -> bool {
        !self.has_begun && !self.by_moment.is_empty()
    }

    /// Notes that a row has come. The first one starts everybody's silence.
    pub fn begin(&mut self, now: Duration) {
        if !self.has_begun {
            self.has_begun = true;
            for (_, name) in self.by_moment.clone() {
                self.expect(&name, now);
            }
        }
    }

    /// Notes whether a source has input from a producer that it has yet to read.
    pub fn set_backlog(&mut self, name: &Name, has_unread: bool, now: Duration) {
        let had_unread = self.backlogs.insert(name.clone(), has_unread);
        // One that is still known to have nothing goes on being silent.
        let is_still_silent = had_unread == Some(false) && !has_unread;
        if !is_still_silent {
            self.expect(name, now);
        }
    }

    pub fn has_backlog(&self) -> bool {
        self.backlogs.values().any(|has_unread| *has_unread)
    }

    /// How far the producers let the watermark go, given how far the greatest time would.
    pub fn watermark(&self, by_greatest: i64) -> i64 {
        match self.by_watermark.first() {
            Some((least, _)) => *least,
            None => self.highest.map_or(by_greatest, |highest| highest.max(by_greatest)),
        }
    }

    /// Since when the longest silence has lasted, if any is being timed.
    pub fn silent_since(&self) -> Option<Duration> {
        self.by_moment.first().filter(|_| self.has_begun).map(|(moment, _)| *moment)
    }

    /// Those that have been silent since a moment, with nothing of theirs unread.
    pub fn idle_since(&self, moment: Duration) -> Vec<Name> {
        // The rows of a producer that no source has named may be in anybody's backlog.
        let has_any_backlog = self.has_backlog();
        let has_backlog = |name: &Name| self.backlogs.get(name).copied().unwrap_or(has_any_backlog);
        let silent = self.by_moment.iter().take_while(|(heard, _)| self.has_begun && *heard <= moment);
        silent.map(|(_, name)| name.clone()).filter(|name| !has_backlog(name)).collect()
    }
}
