//! Judges one transaction's rows by their times: which are dropped, and how far each producer has got.

use std::cell::LazyCell;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use smallvec::SmallVec;
use tallyflow_operators::value::Datum;

use crate::data::transaction::Draft;
use crate::data::{Dropped, Name, Producer};
use crate::front::document::{Clock, Timing};
use crate::runtime::producers::{ANONYMOUS, Producers};
use crate::runtime::progress::Progress;
use crate::runtime::wall_clock;

/// Why a row is dropped, with its time.
#[derive(Clone, Copy, Debug)]
pub(crate) enum DropCause {
    Late(i64),
    Untimed,
    Ahead(i64),
}

/// What a transaction's rows say of one dataset's time.
#[derive(Default)]
pub(crate) struct TimeVerdict {
    /// The producers that have been heard from, as they now stand.
    pub heard: IndexMap<Name, Producer, RandomState>,
    pub dropped: Dropped,
    /// The first row to be dropped, and the watermark that it met.
    pub first_drop: Option<(DropCause, i64)>,
}

/// Decides which of a transaction's rows one dataset takes, by their times, and gathers the [`TimeVerdict`].
pub(super) struct Judge<'a> {
    clock: &'a Clock,
    draft: &'a Draft,
    producers: &'a Producers,
    /// The watermark before the transaction.
    watermark: i64,
    /// The machine's clock, read at most once.
    now: LazyCell<i64>,
    /// The producers that sent the changes before `senders_end`, as positions in `verdict.heard`.
    senders: SmallVec<[usize; 2]>,
    senders_end: usize,
    verdict: TimeVerdict,
}

impl<'a> Judge<'a> {
    pub fn new(clock: &'a Clock, draft: &'a Draft, producers: &'a Producers, watermark: i64) -> Self {
        Judge {
            clock,
            draft,
            producers,
            watermark,
            now: LazyCell::new(wall_clock),
            senders: SmallVec::new(),
            senders_end: 0,
            verdict: TimeVerdict::default(),
        }
    }

    /// The name of the column that has the time.
    pub fn column(&self) -> &str {
        &self.clock.field
    }

    /// Whether to take the row that a change inserts. `author` is its value in the column `time.by`.
    #[inline]
    pub fn admits_insert(
        &mut self,
        change: usize,
        time: Option<i64>,
        author: Datum<'_>,
        progress: &mut Progress,
    ) -> bool {
        let Some(time) = time else {
            let needs_time = matches!(self.clock.timing, Timing::Watermark { .. });
            if needs_time {
                self.drop_row(DropCause::Untimed, progress);
            }
            return !needs_time;
        };
        if self.is_impossible(time, progress) {
            self.drop_row(DropCause::Ahead(time), progress);
            return false;
        }
        self.find_senders(change);
        let author = match author {
            Datum::Null => None,
            Datum::Text(name) => Some(self.hear(name)),
            value => Some(self.hear(&value.to_string())),
        };
        // Even a late row says that its producer is alive, and how far behind.
        if let Some(reached) = self.believed(time, author, progress) {
            progress.greatest = progress.greatest.max(reached);
            if let Timing::Watermark { lateness, .. } = self.clock.timing {
                for producer in self.senders.iter().copied().chain(author) {
                    self.verdict.heard[producer].reach(reached.saturating_sub(lateness));
                }
            }
        }
        if time < self.watermark {
            self.drop_row(DropCause::Late(time), progress);
            return false;
        }
        progress.latest = progress.latest.max(time);
        true
    }

    /// Whether to take an update of a dataset that expires.
    pub fn admits_update(&mut self, change: usize, time: Option<i64>, progress: &mut Progress) -> bool {
        let Some(time) = time else { return true };
        if self.is_impossible(time, progress) {
            self.drop_row(DropCause::Ahead(time), progress);
            return false;
        }
        // Only the worker that has the row knows whether an update writes anything, so it follows the ordinary times.
        let is_leap = self.is_leap(time, progress);
        self.find_senders(change);
        if progress.greatest > i64::MIN {
            let reached = self.believed(time, None, progress);
            if is_leap && let Some(reached) = reached {
                progress.greatest = reached;
            }
        }
        true
    }

    /// Follows an `advance`. One that a producer sends speaks only for that producer.
    pub fn advance(&mut self, change: usize, to: i64, progress: &mut Progress) {
        progress.greatest = progress.greatest.max(to);
        let Timing::Watermark { by, .. } = &self.clock.timing else { return };
        self.find_senders(change);
        for sender in &self.senders {
            self.verdict.heard[*sender].reach(to);
        }
        if self.senders.is_empty() || by.is_some() {
            progress.watermark = progress.watermark.max(to);
        }
    }

    pub fn finish(mut self, progress: &mut Progress) -> TimeVerdict {
        // With no time so far there is nothing to doubt a lone row by.
        if progress.greatest == i64::MIN {
            let doubted = self.verdict.heard.values().filter_map(|producer| producer.doubted);
            progress.greatest = doubted.min().unwrap_or(i64::MIN);
            self.believe_up_to(progress);
        } else if self.watermark == i64::MIN {
            self.believe_up_to(progress);
        }
        self.verdict
    }

    /// Believes the first rows of a dataset that were doubted only for having come before there was any time.
    fn believe_up_to(&mut self, progress: &mut Progress) {
        let Some(most) = self.clock.max_ahead else { return };
        let limit = progress.greatest.saturating_add(most);
        for producer in self.verdict.heard.values_mut() {
            let Some(time) = producer.doubted.take_if(|time| *time <= limit) else { continue };
            progress.greatest = progress.greatest.max(time);
            if let Timing::Watermark { lateness, .. } = self.clock.timing {
                producer.reach(time.saturating_sub(lateness));
            }
        }
    }

    /// Whether a time is more than `maxAhead` past the greatest so far.
    #[inline]
    fn is_leap(&self, time: i64, progress: &Progress) -> bool {
        self.clock.max_ahead.is_some_and(|most| time > progress.greatest.saturating_add(most))
    }

    /// Whether a time is more than `maxAhead` past both the greatest so far and the machine's clock.
    #[inline]
    fn is_impossible(&self, time: i64, progress: &Progress) -> bool {
        self.is_leap(time, progress)
            && self.clock.max_ahead.is_some_and(|most| time > self.now.saturating_add(most))
    }

    /// The time that a row shows its producer to have reached. A leap is doubted until the producer's next row
    /// leaps too.
    ///
    /// With `maxAhead` 10 and a greatest time of 100, a row at 500 shows nothing. If the next is at 105, the 500 is
    /// forgotten. If it is at 505, that is believed. If it is at 900, then 500 is believed and 900 is doubted.
    #[inline]
    fn believed(&mut self, time: i64, author: Option<usize>, progress: &Progress) -> Option<i64> {
        let Some(most) = self.clock.max_ahead else { return Some(time) };
        let is_leap = self.is_leap(time, progress);
        let producer = match author.or(self.senders.first().copied()) {
            Some(producer) => producer,
            None => self.hear(ANONYMOUS),
        };
        let doubted = &mut self.verdict.heard[producer].doubted;
        let earlier = doubted.take();
        if !is_leap {
            return Some(time);
        }
        let Some(earlier) = earlier else {
            *doubted = Some(time);
            return None;
        };
        // The two agree that time has come to the lesser. The greater may be a further leap.
        let lesser = earlier.min(time);
        let greater = earlier.max(time);
        if greater <= lesser.saturating_add(most) {
            return Some(greater);
        }
        *doubted = (time == greater).then_some(time);
        Some(lesser)
    }

    /// Makes `senders` the producers that sent a change. Changes come in order, so the last answer usually still holds.
    #[inline]
    fn find_senders(&mut self, change: usize) {
        if change >= self.senders_end {
            let (names, end) = self.draft.senders(change);
            self.senders.clear();
            for name in names {
                let sender = self.hear(name);
                self.senders.push(sender);
            }
            self.senders_end = end;
        }
    }

    /// The position of a producer in `verdict.heard`, to which it is added if need be.
    fn hear(&mut self, name: &str) -> usize {
        if let Some(at) = self.verdict.heard.get_index_of(name) {
            return at;
        }
        let (name, mut producer) = self.producers.find(name);
        if &*name != ANONYMOUS && matches!(self.clock.timing, Timing::Watermark { .. }) {
            producer.watermark.get_or_insert(i64::MIN);
        }
        self.verdict.heard.insert_full(name, producer).0
    }

    /// Counts a row as dropped.
    #[cold]
    fn drop_row(&mut self, cause: DropCause, progress: &mut Progress) {
        for dropped in [&mut self.verdict.dropped, &mut progress.dropped] {
            match cause {
                DropCause::Late(_) => dropped.late += 1,
                DropCause::Untimed => dropped.untimed += 1,
                DropCause::Ahead(_) => dropped.ahead += 1,
            }
        }
        self.verdict.first_drop.get_or_insert((cause, self.watermark));
    }
}
