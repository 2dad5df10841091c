//! Moves each watermark as far as its dataset's producers allow, and past those that fall silent.

use std::time::{Duration, Instant};

use super::check::Batch;
use super::producers::Silence;
use super::{Coordinator, Occasion, Work};
use crate::data::{Name, Producer, Result};
use crate::front::document::Timing;

/// Silences are looked at no more than this many times within `idle`, so that many producers go idle in one version.
const LOOKS: u32 = 16;

/// A silent dataset's time moves on at least this often.
const LONGEST_STEP: Duration = Duration::from_secs(1);

impl Coordinator {
    /// Takes in what a transaction says of its datasets' producers, and sets the watermarks that it leaves.
    pub(super) fn hear_producers(&mut self, batches: &mut [Batch]) {
        for Batch { name, progress, time, .. } in batches {
            let Some(verdict) = time else { continue };
            let producers =
                self.catalog.producers.get_mut(name).expect("a dataset with a clock has producers");
            if !verdict.heard.is_empty() || producers.is_awaited() {
                let now = self.stopwatch.read();
                producers.begin(now);
                for (producer, state) in &verdict.heard {
                    producers.set(producer, *state, now);
                }
            }
            if let Some(lateness) = self.catalog.datasets[&*name].schema.lateness() {
                let allowed = producers.watermark(progress.greatest.saturating_sub(lateness));
                progress.watermark = progress.watermark.max(allowed);
                if self.next_look.is_none() && producers.silent_since().is_some() {
                    self.next_look = Some(Instant::now());
                }
            }
        }
    }

    pub(crate) fn set_backlog(&mut self, datasets: &[Name], backlogs: &[(Name, bool)]) {
        let now = self.stopwatch.read();
        for name in datasets {
            if self.catalog.datasets.get(name).is_some_and(|dataset| dataset.schema.lateness().is_some()) {
                for (producer, has_unread) in backlogs {
                    self.catalog.producers[name].set_backlog(producer, *has_unread, now);
                }
                self.next_look = Some(Instant::now());
            }
        }
    }

    /// When the passing of time may next change something.
    #[inline]
    pub(crate) fn next_look(&self) -> Option<Instant> {
        self.next_look
            .into_iter()
            .chain(self.next_tick())
            .min()
            .filter(|_| self.failure.is_none() && !self.is_sealed)
    }

    /// The moment to judge silences at, once the work that is waiting now has been done.
    pub(crate) fn moment(&self) -> Duration {
        self.stopwatch.read()
    }

    /// Does what had fallen due at a moment.
    pub(crate) fn follow_time(&mut self, moment: Duration) -> Result<()> {
        self.pass_idle_producers(moment)?;
        self.tick_clock()
    }

    /// Stops waiting for the producers that were idle at a moment. That takes a version if it moves a watermark.
    fn pass_idle_producers(&mut self, moment: Duration) -> Result<()> {
        let mut batches = Vec::new();
        self.add_idle_producers(moment, &mut batches);
        if batches.is_empty() {
            return Ok(());
        }
        let moves = |batch: &Batch| batch.progress != self.catalog.datasets[&batch.name].progress;
        let occasion = if batches.iter().any(moves) { Occasion::Version } else { Occasion::Aside };
        if occasion == Occasion::Version {
            self.take_version();
        }
        self.advance(Work { batches, occasion, ..Work::default() })
    }

    /// Stops waiting for the producers that were idle at a moment, as part of the work in `batches`. It also works out
    /// when to look again.
    pub(super) fn add_idle_producers(&mut self, moment: Duration, batches: &mut Vec<Batch>) {
        let mut waits = Vec::new();
        for at in 0..self.catalog.producers.len() {
            let (name, producers) = self.catalog.producers.get_index(at).expect("it is within the length");
            let name = name.clone();
            let clock = self.catalog.datasets[&name].schema.clock.as_ref();
            let Some(&Timing::Watermark { idle, advance_after, .. }) = clock.map(|clock| &clock.timing)
            else {
                continue;
            };

            // While its source is cut off, anything may be waiting there.
            let is_cut_off = self.catalog.stale.contains_key(&name);
            let idlers = match moment.checked_sub(idle) {
                Some(since) if !is_cut_off => producers.idle_since(since),
                _ => Vec::new(),
            };
            self.stop_waiting_for(&name, idlers, batches);

            if let Some(patience) = advance_after {
                waits.push(self.follow_silence(&name, patience, moment, batches));
            }
            if let Some(since) = self.catalog.producers[at].silent_since() {
                let until_idle = (since + idle).saturating_sub(moment);
                let least_wait = (idle / LOOKS).max(Duration::from_millis(1));
                waits.push(until_idle.max(least_wait));
            }
        }
        self.next_look = waits.into_iter().min().and_then(|wait| Instant::now().checked_add(wait));
    }

    /// Stops waiting for a producer whose position has been forgotten, as part of the work in `batches`.
    pub(super) fn add_ended_producer(&mut self, producer: &str, batches: &mut Vec<Batch>) {
        for name in Vec::from_iter(self.catalog.producers.keys().cloned()) {
            let (producer, state) = self.catalog.producers[&name].find(producer);
            if state.watermark.is_some() {
                self.stop_waiting_for(&name, vec![producer], batches);
            }
        }
    }

    /// Moves a dataset's time on by as long as it has been silent, once that is more than its `patience`. Returns how
    /// long it is until the next move.
    fn follow_silence(
        &mut self,
        name: &Name,
        patience: Duration,
        moment: Duration,
        batches: &mut Vec<Batch>,
    ) -> Duration {
        let dataset = &self.catalog.datasets[name];
        let producers = &mut self.catalog.producers[name];
        if self.catalog.stale.contains_key(name)
            || producers.has_backlog()
            || dataset.progress.greatest == i64::MIN
        {
            producers.silence = Silence::starting(moment);
        }
        let silent_for = moment.saturating_sub(producers.silence.since);
        if silent_for < patience {
            return patience - silent_for;
        }
        let is_heeded = dataset.schema.expires_after().is_some()
            || self.catalog.finals_waiting_for(name).next().is_some();
        if is_heeded {
            let lateness = dataset.schema.lateness().expect("it has a watermark");
            let passed = self.catalog.producers[name].silence.count_until(moment);
            let at = self.batch_of(name, batches);
            let progress = &mut batches[at].progress;
            progress.greatest = progress.greatest.saturating_add(passed.as_micros() as i64);
            progress.watermark = progress.watermark.max(progress.greatest.saturating_sub(lateness));
        }
        patience.min(LONGEST_STEP)
    }

    /// Ends the silence of each dataset that a transaction writes to, if its time follows that.
    pub(super) fn end_silences(&mut self, batches: &[Batch]) {
        for batch in batches.iter().filter(|batch| batch.time.is_some()) {
            if let Some(patience) = self.catalog.datasets[&batch.name].schema.advance_after() {
                self.catalog.producers[&batch.name].silence = Silence::starting(self.stopwatch.read());
                self.next_look = self.next_look.into_iter().chain(Instant::now().checked_add(patience)).min();
            }
        }
    }

    /// The position of a dataset's batch, which is added if need be.
    fn batch_of(&self, name: &Name, batches: &mut Vec<Batch>) -> usize {
        batches.iter().position(|batch| batch.name == *name).unwrap_or_else(|| {
            batches.push(Batch::empty(name.clone(), self.catalog.datasets[name].progress));
            batches.len() - 1
        })
    }

    fn stop_waiting_for(&mut self, name: &Name, idlers: Vec<Name>, batches: &mut Vec<Batch>) {
        if idlers.is_empty() {
            return;
        }
        let at = self.batch_of(name, batches);
        let heard = &mut batches[at].time.get_or_insert_default().heard;
        for idler in idlers {
            let (_, state) = self.catalog.producers[name].find(&idler);
            heard.insert(idler, Producer { watermark: None, ..state });
        }
        self.hear_producers(&mut batches[at..=at]);
    }
}
