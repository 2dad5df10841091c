//! The coordinator's own thread: it takes jobs from the queue, has them share syncs, and does slices in between.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Select, TryRecvError};

use crate::api::courier::{Answer, Courier, Parcel};
use crate::api::health::Pulse;
use crate::api::receipt::Promise;
use crate::data::{Error, Result, Transaction};
use crate::runtime::Coordinator;
use crate::worker::Halt;

/// While there are long jobs, they are owed this many times the time that the queue's jobs take.
const TASKS_SHARE: u32 = 3;

/// They get a slice once they are owed the first of these, even if jobs wait, and are never owed more than the second.
const LEAST_OWED: Duration = Duration::from_millis(3);
const MOST_OWED: Duration = Duration::from_millis(12);

pub(super) enum Job {
    Call(Box<dyn FnOnce(&mut GroupCommit) + Send>),
    Commit(Transaction, Promise),
}

/// The coordinator, and the answers that wait for it to sync. Jobs that come together share one sync.
pub(super) struct GroupCommit {
    /// First, so that it has delivered everything before the subscriptions end.
    courier: Courier,
    coordinator: Coordinator,
    waiting: Vec<Answer>,
    /// When the first of them was ready.
    since: Instant,
    on_stop: OnStop,
    pulse: Arc<Pulse>,
}

/// Who is to hear if the engine stops by itself.
#[derive(Clone, Default)]
pub(crate) struct OnStop(pub Option<Arc<Tell>>);

type Tell = dyn Fn(&Error) + Send + Sync;

impl fmt::Debug for OnStop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OnStop")
    }
}

impl Drop for GroupCommit {
    fn drop(&mut self) {
        self.pulse.is_stopped.store(true, Ordering::Relaxed);
        if let Some(tell) = self.on_stop.0.take()
            && std::thread::panicking()
        {
            tell(&Halt::error());
        }
    }
}

impl GroupCommit {
    /// The most answers that wait for one sync. It is well within a subscriber's buffer.
    const GROUP: usize = 256;
    /// The longest that an answer waits for others to share its sync.
    const PATIENCE: Duration = Duration::from_millis(10);

    /// So many events are delivered in less time than it takes to wake another thread.
    const FEW_EVENTS: usize = 32;

    pub fn new(mut coordinator: Coordinator, on_stop: OnStop, pulse: Arc<Pulse>, halt: &Halt) -> GroupCommit {
        coordinator.has_thread = true;
        GroupCommit {
            courier: Courier::new(halt.clone()),
            coordinator,
            waiting: Vec::new(),
            since: Instant::now(),
            on_stop,
            pulse,
        }
    }

    /// Works until every handle has gone.
    pub fn run(&mut self, inbox: &Receiver<Job>, halt: &Halt) {
        let mut owed = Duration::ZERO;
        loop {
            let job = if !self.coordinator.has_tasks() {
                next_job(inbox, &self.coordinator, halt).ok_or(TryRecvError::Disconnected)
            } else if owed < LEAST_OWED {
                inbox.try_recv()
            } else {
                Err(TryRecvError::Empty)
            };
            let start = self.pulse.begin();
            match job {
                Ok(job) => {
                    let had_tasks = self.coordinator.has_tasks();
                    self.work(job, inbox);
                    if had_tasks {
                        owed = MOST_OWED.min(owed + TASKS_SHARE * start.elapsed());
                    }
                }
                Err(TryRecvError::Empty) => owed = owed.saturating_sub(self.work_on_tasks()),
                Err(TryRecvError::Disconnected) => {
                    self.settle(false);
                    return self.coordinator.close();
                }
            }
            self.look_at_silences(inbox);
            self.pulse.rest();
        }
    }

    /// Does a slice of some long job, which no answer waits behind, and returns how long that took.
    fn work_on_tasks(&mut self) -> Duration {
        self.settle(false);
        let start = Instant::now();
        self.coordinator.outbox.hold();
        let outcome = self.coordinator.serve(Coordinator::work_on_tasks);
        // Most slices leave nothing to sync or to tell, and so need not wait for the courier.
        if self.coordinator.outbox.held() > 0 || self.coordinator.has_open_group() {
            self.answer(outcome, drop);
        } else {
            self.coordinator.outbox.take_held();
        }
        self.settle(false);
        self.report_failure();
        start.elapsed()
    }

    /// Does a job, and syncs unless others in the `inbox` may share that.
    fn work(&mut self, job: Job, inbox: &Receiver<Job>) {
        self.take(job);
        self.settle(!inbox.is_empty());
        self.report_failure();
    }

    /// Does what the time that has passed calls for. The jobs that are queued may end a producer's silence, so those
    /// go first.
    fn look_at_silences(&mut self, inbox: &Receiver<Job>) {
        if self.coordinator.next_look().is_none_or(|look| look > Instant::now()) {
            return;
        }
        let moment = self.coordinator.moment();
        // Senders may also be waiting for room in the queue.
        let queued = if inbox.is_full() { 2 * inbox.len() } else { inbox.len() };
        for job in inbox.try_iter().take(queued) {
            self.work(job, inbox);
        }
        let look = move |group: &mut GroupCommit| group.serve(|engine| engine.follow_time(moment), drop);
        self.work(Job::Call(Box::new(look)), inbox);
    }

    fn take(&mut self, job: Job) {
        self.coordinator.outbox.hold();
        match job {
            Job::Call(call) => call(self),
            Job::Commit(transaction, promise) => {
                let outcome = self.coordinator.serve(|engine| promise.commit(engine, transaction));
                self.answer(outcome, |outcome| promise.keep(outcome));
            }
        }
    }

    pub fn serve<T: Send + 'static>(
        &mut self,
        job: impl FnOnce(&mut Coordinator) -> Result<T>,
        answer: impl FnOnce(Result<T>) + Send + 'static,
    ) {
        let outcome = self.coordinator.serve(job);
        self.answer(outcome, answer);
    }

    /// Gives an answer now, or once what it tells of is on disk.
    fn answer<T: Send + 'static>(
        &mut self,
        outcome: Result<T>,
        answer: impl FnOnce(Result<T>) + Send + 'static,
    ) {
        self.pulse.is_memory_full.store(self.coordinator.is_full(), Ordering::Relaxed);
        if self.waiting.is_empty() && !self.coordinator.owes_sync() && self.can_deliver() {
            self.coordinator.outbox.take_held().deliver(true);
            return answer(outcome);
        }
        if self.waiting.is_empty() {
            self.since = Instant::now();
        }
        self.waiting.push(Box::new(|synced| answer(synced.and(outcome))));
    }

    /// Whether this thread may deliver the events that are held, and it is quicker to than to hand them over.
    #[inline]
    fn can_deliver(&self) -> bool {
        self.courier.is_idle() && self.coordinator.outbox.held() <= GroupCommit::FEW_EVENTS
    }

    /// Syncs, and answers those who wait for that, unless more jobs `are_coming` that may still join them.
    fn settle(&mut self, are_coming: bool) {
        if self.waiting.is_empty() {
            return;
        }
        let has_room = self.waiting.len() < GroupCommit::GROUP;
        let can_share = self.coordinator.owes_sync() && self.since.elapsed() < GroupCommit::PATIENCE;
        if are_coming && has_room && can_share {
            return;
        }
        // With nothing else to do, it spares the answers a hand-off.
        if !are_coming && !self.coordinator.has_tasks() && self.can_deliver() {
            let synced = self.coordinator.sync();
            self.coordinator.outbox.take_held().deliver(synced.is_ok());
            for answer in self.waiting.drain(..) {
                answer(synced.clone());
            }
        } else {
            let sync = self.coordinator.end_group();
            let messages = self.coordinator.outbox.take_held();
            self.courier.send(Parcel {
                sync: Box::new(|| sync?()),
                messages,
                answers: std::mem::take(&mut self.waiting),
            });
        }
        self.coordinator.compact();
    }

    fn report_failure(&mut self) {
        let Some(failure) = self.coordinator.failure() else { return };
        self.pulse.is_stopped.store(true, Ordering::Relaxed);
        if let Some(tell) = self.on_stop.0.take() {
            tell(failure);
        }
    }
}

/// Waits for a job, and returns `None` once every handle has gone.
///
/// A halt, a subscriber that goes, or something that may have become idle gives an empty job, so that even an engine with
/// nothing to do deals with it.
fn next_job(jobs: &Receiver<Job>, coordinator: &Coordinator, halt: &Halt) -> Option<Job> {
    while linger(jobs).is_empty() {
        let mut any = Select::new();
        let job = any.recv(jobs);
        any.recv(&coordinator.outbox.departures);
        any.recv(halt.bell());
        let ready = match coordinator.next_alarm() {
            Some(look) => any.ready_deadline(look).ok(),
            None => Some(any.ready()),
        };
        if ready != Some(job) {
            _ = halt.bell().try_recv();
            return Some(Job::Call(Box::new(|group| group.serve(|_| Ok(()), drop))));
        }
        match jobs.try_recv() {
            Err(TryRecvError::Empty) => {}
            outcome => return outcome.ok(),
        }
    }
    jobs.recv().ok()
}

/// Spins briefly for a message before the caller blocks, since waking a thread takes longer than a small commit.
pub(super) fn linger<T>(channel: &Receiver<T>) -> &Receiver<T> {
    const PATIENCE: Duration = Duration::from_micros(50);
    let start = Instant::now();
    while channel.is_empty() && start.elapsed() < PATIENCE {
        std::thread::yield_now();
    }
    channel
}
