//! Where an engine runs: on threads of its own, or on the caller's.

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Select, Sender, TryRecvError, TrySendError};
use tallyflow_operators::ops::operator::Settings;
use timely::communication::{Allocator, WorkerGuards};

use crate::api::receipt::Promise;
use crate::cluster::Crew;
use crate::data::{Error, Result, Transaction};
use crate::runtime::Coordinator;
use crate::worker::{Halt, Workers};

/// Where an [`Engine`](crate::Engine) runs: [`Threaded`] or [`Inline`].
pub trait Host: sealed::Run {}

pub(crate) mod sealed {
    use super::{Coordinator, Promise, Result, Transaction};

    pub trait Run: Clone {
        /// Runs a job on the coordinator, and waits for it.
        fn run<T: Send + 'static>(
            &self,
            job: impl FnOnce(&mut Coordinator) -> Result<T> + Send + 'static,
        ) -> Result<T>;

        /// Queues a commit. If there is no room and it may not `wait` for any, it gives the transaction back.
        fn send(&self, transaction: Transaction, promise: Promise, wait: bool) -> Result<(), Transaction>;

        /// How many jobs wait for the coordinator.
        fn queue_depth(&self) -> usize;
    }
}

/// The engine has threads of its own, which stop when its last handle is dropped.
#[derive(Clone)]
pub struct Threaded(Arc<Threads>);

/// The engine runs within each call, on the calling thread, and cannot leave that thread.
#[derive(Clone)]
pub struct Inline(Rc<RefCell<Coordinator>>);

impl Host for Threaded {}
impl Host for Inline {}

enum Job {
    Call(Box<dyn FnOnce(&mut GroupCommit) + Send>),
    Commit(Transaction, Promise),
}

/// The coordinator, and the answers that wait for it to sync. Jobs that come together share one sync.
struct GroupCommit {
    coordinator: Coordinator,
    waiting: Vec<Box<dyn FnOnce(Result<()>)>>,
    /// When the first of them was ready.
    since: Instant,
    on_stop: OnStop,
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

    /// Does a job, and syncs unless others in the `inbox` may share that.
    fn work(&mut self, job: Job, inbox: &Receiver<Job>) {
        self.take(job);
        self.settle(!inbox.is_empty());
        self.report_failure();
    }

    /// Stops waiting for the producers that have become idle, if any may have. The jobs that are queued may be
    /// theirs, so those go first.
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
        let look =
            move |group: &mut GroupCommit| group.serve(|engine| engine.pass_idle_producers(moment), drop);
        self.work(Job::Call(Box::new(look)), inbox);
    }

    fn take(&mut self, job: Job) {
        match job {
            Job::Call(call) => call(self),
            Job::Commit(transaction, promise) => {
                let outcome = self.coordinator.serve(|engine| promise.commit(engine, transaction));
                self.answer(outcome, |outcome| promise.keep(outcome));
            }
        }
    }

    fn serve<T: 'static>(
        &mut self,
        job: impl FnOnce(&mut Coordinator) -> Result<T>,
        answer: impl FnOnce(Result<T>) + 'static,
    ) {
        let outcome = self.coordinator.serve(job);
        self.answer(outcome, answer);
    }

    /// Gives an answer now, or once what it tells of is on disk.
    fn answer<T: 'static>(&mut self, outcome: Result<T>, answer: impl FnOnce(Result<T>) + 'static) {
        if !self.coordinator.owes_sync() {
            return answer(outcome);
        }
        if self.waiting.is_empty() {
            self.since = Instant::now();
        }
        self.waiting.push(Box::new(|synced| answer(synced.and(outcome))));
    }

    /// Syncs, and answers those who wait for that, unless more jobs `are_coming` that may still join them.
    fn settle(&mut self, are_coming: bool) {
        if self.waiting.is_empty() {
            return;
        }
        let has_room = self.waiting.len() < GroupCommit::GROUP;
        if are_coming && has_room && self.since.elapsed() < GroupCommit::PATIENCE {
            return;
        }
        let synced = self.coordinator.sync();
        for answer in self.waiting.drain(..) {
            answer(synced.clone());
        }
        self.coordinator.compact();
    }

    fn report_failure(&mut self) {
        if let Some(failure) = self.coordinator.failure()
            && let Some(tell) = self.on_stop.0.take()
        {
            tell(failure);
        }
    }
}

struct Threads {
    jobs: Sender<Job>,
    /// Last, so that it is dropped after the coordinator has been told that no more jobs will come.
    _workers: WorkerThreads,
}

/// The mutex is only there to make the guards `Sync`.
struct WorkerThreads(Mutex<Option<WorkerGuards<()>>>);

impl Drop for WorkerThreads {
    fn drop(&mut self) {
        let guards = self.0.get_mut().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(guards) = guards {
            // A worker's panic has been printed already, and callers have been told that the engine stopped.
            drop(guards.join());
        }
    }
}

impl Threaded {
    pub(crate) fn start(
        crew: Crew,
        queue: usize,
        on_stop: OnStop,
        start: impl FnOnce(Workers) -> Result<Coordinator> + Send + 'static,
    ) -> Result<Threaded> {
        let (jobs, inbox) = crossbeam_channel::bounded::<Job>(queue);
        let (started, has_started) = crossbeam_channel::bounded(1);
        let halt = crew.halt.clone();
        // Every worker runs the same closure. The leader takes these out of it, and becomes the coordinator.
        let lead = Mutex::new(Some((inbox, start, started, on_stop)));
        let workers = crew.start(move |workers| {
            let lead = lead.lock().unwrap_or_else(PoisonError::into_inner).take_if(|_| workers.leads());
            let Some((inbox, start, started, on_stop)) = lead else { return workers.follow() };
            let coordinator = start(workers);
            _ = started.send(coordinator.as_ref().map(drop).map_err(Error::clone));
            let Ok(mut coordinator) = coordinator else { return };
            coordinator.has_timer = true;
            let mut group = GroupCommit { coordinator, waiting: Vec::new(), since: Instant::now(), on_stop };
            while let Some(job) = next_job(&inbox, &group.coordinator, &halt) {
                group.work(job, &inbox);
                group.look_at_silences(&inbox);
            }
        })?;
        let threads = Threads { jobs, _workers: WorkerThreads(Mutex::new(Some(workers))) };
        has_started.recv().map_err(|_| Halt::error())??;
        Ok(Threaded(Arc::new(threads)))
    }
}

impl sealed::Run for Threaded {
    fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Coordinator) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (answer, answered) = crossbeam_channel::bounded(1);
        let reply = move |outcome| _ = answer.send(outcome);
        let call = Job::Call(Box::new(move |group| group.serve(job, reply)));
        self.0.jobs.send(call).map_err(|_| Halt::error())?;
        linger(&answered).recv().map_err(|_| Halt::error())?
    }

    fn send(&self, transaction: Transaction, promise: Promise, wait: bool) -> Result<(), Transaction> {
        // If the engine has stopped, the promise is dropped with the job, and says so.
        let job = Job::Commit(transaction, promise);
        if wait {
            _ = self.0.jobs.send(job);
        } else if let Err(TrySendError::Full(Job::Commit(transaction, promise))) = self.0.jobs.try_send(job) {
            promise.withdraw();
            return Err(transaction);
        }
        Ok(())
    }

    fn queue_depth(&self) -> usize {
        self.0.jobs.len()
    }
}

/// Waits for a job, and returns `None` once every handle has gone.
///
/// A halt, a subscriber that goes, or a producer that may be idle gives an empty job, so that even an engine with
/// nothing to do deals with it.
fn next_job(jobs: &Receiver<Job>, coordinator: &Coordinator, halt: &Halt) -> Option<Job> {
    while linger(jobs).is_empty() {
        let mut any = Select::new();
        let job = any.recv(jobs);
        any.recv(&coordinator.outbox.departures);
        any.recv(halt.bell());
        let ready = match coordinator.next_look() {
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
fn linger<T>(channel: &Receiver<T>) -> &Receiver<T> {
    const PATIENCE: Duration = Duration::from_micros(50);
    let start = Instant::now();
    while channel.is_empty() && start.elapsed() < PATIENCE {
        std::thread::yield_now();
    }
    channel
}

impl Inline {
    pub(crate) fn start(
        settings: Settings,
        start: impl FnOnce(Workers) -> Result<Coordinator>,
        halt: Halt,
    ) -> Result<Inline> {
        let workers = Workers::join(Allocator::Thread(Default::default()), settings, halt);
        Ok(Inline(Rc::new(RefCell::new(start(workers)?))))
    }

    #[inline]
    fn serve<T>(&self, job: impl FnOnce(&mut Coordinator) -> Result<T>) -> Result<T> {
        let mut coordinator = self.0.borrow_mut();
        let outcome = coordinator.serve(job);
        if coordinator.owes_sync() {
            coordinator.sync()?;
            coordinator.compact();
        }
        outcome
    }
}

impl sealed::Run for Inline {
    #[inline]
    fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Coordinator) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.serve(job)
    }

    fn send(&self, transaction: Transaction, promise: Promise, _wait: bool) -> Result<(), Transaction> {
        let outcome = self.serve(|engine| promise.commit(engine, transaction));
        promise.keep(outcome);
        Ok(())
    }

    fn queue_depth(&self) -> usize {
        0
    }
}
