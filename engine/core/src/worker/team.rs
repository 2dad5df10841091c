//! The workers as the coordinator sees them: one on its own thread, and the rest behind timely's channels.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, Thread};
use std::time::Instant;

use tallyflow_operators::operator::{Measure, Settings};
use tallyflow_operators::table::Writes;
use tallyflow_operators::value::{Key, Row};
use timely::communication::{Allocator, Pull, Push};
use timely::dataflow::InputHandleVec;
use timely::worker::Worker;
use timely::{Bincode, WorkerConfig};

use super::protocol::{Command, Reply, Report};
use super::shard::Shard;
use super::{Range, Selection, Step};
use crate::plan::Name;
use crate::{Code, Error, Result};

/// Tells the workers to give up: the engine is going, one of them has panicked, or a run is cancelled.
#[derive(Clone, Debug, Default)]
pub(crate) struct Halt(Arc<(AtomicBool, Mutex<Vec<Thread>>)>);

impl Halt {
    pub fn raise(&self) {
        self.0.0.store(true, Ordering::SeqCst);
        self.0.1.lock().unwrap_or_else(PoisonError::into_inner).iter().for_each(Thread::unpark);
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.0.0.load(Ordering::SeqCst) { Err(Halt::error()) } else { Ok(()) }
    }

    pub fn error() -> Error {
        Error::new(Code::Stopped, "the engine has stopped")
    }

    /// Runs a worker's thread, which is woken by a halt, and raises one however it ends.
    pub fn guard(&self, work: impl FnOnce()) {
        struct Raise<'a>(&'a Halt);
        impl Drop for Raise<'_> {
            fn drop(&mut self) {
                self.0.raise();
            }
        }
        self.0.1.lock().unwrap_or_else(PoisonError::into_inner).push(thread::current());
        let _raise = Raise(self);
        work();
    }
}

/// One worker's end of the channels for commands and replies.
pub(crate) struct Team {
    shard: Shard,
    commands: Channel<Command>,
    replies: Channel<Reply>,
    /// Keeps alive the dataflow that the channels belong to.
    _open: InputHandleVec<u64, ()>,
}

struct Channel<T> {
    senders: Vec<Box<dyn Push<Bincode<T>>>>,
    receiver: Box<dyn Pull<Bincode<T>>>,
}

impl<T: timely::ExchangeData> Channel<T> {
    fn new(worker: &Worker, address: std::rc::Rc<[usize]>) -> Self {
        let (senders, receiver) = worker.allocate(worker.new_identifier(), address);
        Channel { senders, receiver }
    }

    fn send(&mut self, worker: usize, message: T) {
        self.senders[worker].send(message.into());
        self.senders[worker].done();
    }

    fn receive(&mut self, shard: &mut Shard) -> Result<T> {
        shard.wait(|_| self.receiver.recv().map(|message| message.payload))
    }
}

impl Team {
    pub fn join(allocator: Allocator, settings: Settings, halt: Halt) -> Team {
        // A timely worker that has no clock never parks.
        let mut worker = Worker::new(WorkerConfig::default(), allocator, Some(Instant::now()));
        let mut open = InputHandleVec::new();
        let (commands, replies) = worker.dataflow(|scope| {
            open.to_stream(scope);
            (Channel::new(scope.worker(), scope.addr()), Channel::new(scope.worker(), scope.addr()))
        });
        Team { shard: Shard::new(worker, settings, halt), commands, replies, _open: open }
    }

    /// The life of every worker but the first: it answers commands until a halt.
    pub fn follow(mut self) {
        while let Ok(reply) =
            self.commands.receive(&mut self.shard).and_then(|command| self.shard.execute(command))
        {
            self.replies.send(0, reply);
        }
    }

    pub fn size(&self) -> usize {
        self.commands.senders.len()
    }

    /// Runs a tick. `writes` has, for each of the step's tables, the writes of each worker.
    pub fn step(&mut self, mut step: Step, mut writes: Vec<Vec<Writes>>) -> Result<Report> {
        let reply = self.ask(|worker| {
            let mut step = if worker == 0 { std::mem::take(&mut step) } else { step.clone() };
            for (table, writes) in step.tables.iter_mut().zip(&mut writes) {
                table.writes = writes.get_mut(worker).map(std::mem::take).unwrap_or_default();
            }
            Command::Step(step)
        })?;
        let Reply::Step(report) = reply else { unreachable!("a step is answered by a report") };
        Ok(report)
    }

    /// Some of a view's rows, in order.
    pub fn read(&mut self, view: &Name, selection: &Selection, range: Range) -> Result<Vec<(Key, Row)>> {
        let reply = self.ask(|_| Command::Read(view.clone(), selection.clone(), range.clone()))?;
        let Reply::Read(mut rows) = reply else { unreachable!("a read is answered by rows") };
        match range {
            Range::All => {}
            Range::From(_, count) => rows.truncate(count),
            Range::Before(_, count) => drop(rows.drain(..rows.len().saturating_sub(count))),
        }
        Ok(rows)
    }

    /// The row of a dataset that has an address, or else all its rows in no particular order.
    pub fn dump(&mut self, dataset: &Name, address: Option<&Row>) -> Result<Vec<Row>> {
        let reply = self.ask(|_| Command::Dump(dataset.clone(), address.cloned()))?;
        let Reply::Dump(rows) = reply else { unreachable!("a dump is answered by rows") };
        Ok(rows)
    }

    pub fn measure(&mut self, name: &Name) -> Result<Vec<Measure>> {
        let reply = self.ask(|_| Command::Measure(name.clone()))?;
        let Reply::Measure(sites) = reply else { unreachable!("a measure is answered by measures") };
        Ok(sites)
    }

    /// Gives each worker its command, this one last, and merges their replies.
    fn ask(&mut self, mut command: impl FnMut(usize) -> Command) -> Result<Reply> {
        for worker in 1..self.size() {
            self.commands.send(worker, command(worker));
        }
        let mut reply = self.shard.execute(command(0))?;
        for _ in 1..self.size() {
            reply.merge(self.replies.receive(&mut self.shard)?);
        }
        Ok(reply)
    }
}
