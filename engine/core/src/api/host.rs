//! Where an engine runs: on threads of its own, or on the caller's.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crossbeam_channel::{Sender, TrySendError};
use tallyflow_operators::ops::operator::Settings;
use tallyflow_operators::state::ledger::Ledger;
use timely::communication::{Allocator, WorkerGuards};

use crate::api::group_commit::{GroupCommit, Job, OnStop, linger};
use crate::api::health::{Health, Pulse};
use crate::api::receipt::Promise;
use crate::cluster::Crew;
use crate::data::{Error, Result, Transaction};
use crate::runtime::{Coordinator, Wakeup};
use crate::worker::{Halt, Workers};

/// Where an [`Engine`](crate::Engine) runs: [`Threaded`] or [`Inline`].
pub trait Host: sealed::Run {}

pub(crate) mod sealed {
    use super::{Coordinator, Duration, Promise, Result, Transaction, Wakeup};

    pub trait Run: Clone {
        /// Runs a job on the coordinator, and waits for it.
        fn run<T: Send + 'static>(
            &self,
            job: impl FnOnce(&mut Coordinator) -> Result<T> + Send + 'static,
        ) -> Result<T>;

        /// Queues a commit. If there is no room and it may not `wait` for any, it gives the transaction back.
        fn send(&self, transaction: Transaction, promise: Promise, wait: bool) -> Result<(), Transaction>;

        /// Lets the long jobs go on until one has finished, or for at most `timeout`.
        fn wait(&self, wakeup: &Wakeup, timeout: Duration) -> Result<()>;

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

impl Drop for Inline {
    fn drop(&mut self) {
        if let Some(coordinator) = Rc::get_mut(&mut self.0).filter(|_| !std::thread::panicking()) {
            coordinator.get_mut().close();
        }
    }
}

impl Host for Threaded {}
impl Host for Inline {}

struct Threads {
    jobs: Sender<Job>,
    pulse: Arc<Pulse>,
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
        let pulse = Arc::new(Pulse::new());
        let own_pulse = Arc::clone(&pulse);
        // Every worker runs the same closure. The leader takes these out of it, and becomes the coordinator.
        let lead = Mutex::new(Some((inbox, start, started, on_stop)));
        let workers = crew.start(move |workers| {
            let lead = lead.lock().unwrap_or_else(PoisonError::into_inner).take_if(|_| workers.leads());
            let Some((inbox, start, started, on_stop)) = lead else { return workers.follow() };
            let coordinator = start(workers);
            _ = started.send(coordinator.as_ref().map(drop).map_err(Error::clone));
            if let Ok(coordinator) = coordinator {
                GroupCommit::new(coordinator, on_stop, Arc::clone(&own_pulse), &halt).run(&inbox, &halt);
            }
        })?;
        let threads = Threads { jobs, pulse, _workers: WorkerThreads(Mutex::new(Some(workers))) };
        has_started.recv().map_err(|_| Halt::error())??;
        Ok(Threaded(Arc::new(threads)))
    }

    pub(crate) fn health(&self) -> Health {
        self.0.pulse.health(self.0.jobs.len(), self.0.jobs.is_full())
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

    fn wait(&self, wakeup: &Wakeup, timeout: Duration) -> Result<()> {
        wakeup.wait(timeout);
        Ok(())
    }

    fn queue_depth(&self) -> usize {
        self.0.jobs.len()
    }
}

impl Inline {
    pub(crate) fn start(
        settings: Settings,
        start: impl FnOnce(Workers) -> Result<Coordinator>,
        halt: Halt,
    ) -> Result<Inline> {
        let ledger = Ledger::new(settings.memory_bytes);
        let workers = Workers::join(Allocator::Thread(Default::default()), settings, ledger, halt);
        Ok(Inline(Rc::new(RefCell::new(start(workers)?))))
    }

    #[inline]
    fn serve<T>(&self, job: impl FnOnce(&mut Coordinator) -> Result<T>) -> Result<T> {
        let mut coordinator = self.0.borrow_mut();
        let outcome = coordinator.serve(job);
        if coordinator.has_tasks() {
            // If this fails the engine has stopped, which the next call is told.
            _ = coordinator.serve(Coordinator::catch_up_on_tasks);
        }
        if coordinator.owes_sync() || coordinator.outbox.is_holding() {
            let synced = coordinator.sync();
            coordinator.outbox.take_held().deliver(synced.is_ok());
            synced?;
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

    fn wait(&self, wakeup: &Wakeup, timeout: Duration) -> Result<()> {
        let start = Instant::now();
        while self.serve(|engine| Ok(engine.has_tasks()))?
            && !wakeup.wait(Duration::ZERO)
            && start.elapsed() < timeout
        {}
        Ok(())
    }

    fn queue_depth(&self) -> usize {
        0
    }
}
