//! The workers as the coordinator sees them: one on its own thread, and the rest behind timely's channels.

use std::time::{Duration, Instant};

use tallyflow_operators::ops::operator::{Failure, Measure, Settings, Site};
use tallyflow_operators::state::table::Writes;
use tallyflow_operators::value::{Key, KeyBuf, Row, RowBuf};
use timely::WorkerConfig;
use timely::communication::Allocator;
use timely::dataflow::InputHandleVec;
use timely::worker::Worker;

use super::channel::Channel;
use super::protocol::{Command, Holdings, Reply, Report};
use super::shard::Shard;
use super::{Halt, Range, Selection, TickWork};
use crate::data::{Name, Result};
use crate::physical::{Fingerprint, Ranking};

/// One worker's end of the channels for commands and replies.
pub(crate) struct Workers {
    shard: Shard,
    commands: Channel<Command>,
    replies: Channel<Reply>,
    /// Keeps alive the dataflow that the channels belong to.
    _open: InputHandleVec<u64, ()>,
}

impl Workers {
    pub fn join(allocator: Allocator, settings: Settings, halt: Halt) -> Workers {
        let is_networked = matches!(allocator, Allocator::Tcp(_));
        // A timely worker that has no clock never parks.
        let mut worker = Worker::new(WorkerConfig::default(), allocator, Some(Instant::now()));
        let mut open = InputHandleVec::new();
        let (commands, replies) = worker.dataflow(|scope| {
            open.to_stream(scope);
            let (worker, address) = (scope.worker(), scope.addr());
            (Channel::new(worker, address.clone(), is_networked), Channel::new(worker, address, is_networked))
        });
        Workers { shard: Shard::new(worker, settings, halt), commands, replies, _open: open }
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
        self.commands.workers()
    }

    /// Whether they are in more than one process.
    pub fn is_networked(&self) -> bool {
        self.commands.is_networked()
    }

    /// Whether this is the first worker.
    pub fn leads(&self) -> bool {
        self.shard.worker.index() == 0
    }

    pub fn halt(&self) -> &Halt {
        &self.shard.halt
    }

    /// The time since the first worker finished its last view, or since the last call.
    pub fn lap(&mut self) -> Duration {
        self.shard.laps.lap()
    }

    /// Runs a tick. `writes` has, for each of the step's tables, the writes of each worker.
    pub fn step(&mut self, mut step: TickWork, mut writes: Vec<Vec<Writes>>) -> Result<Report> {
        let reply = self.ask(|worker| {
            let mut step = if worker == 0 { std::mem::take(&mut step) } else { step.clone() };
            for (table, writes) in step.tables.iter_mut().zip(&mut writes) {
                table.writes = writes.get_mut(worker).map(std::mem::take).unwrap_or_default();
            }
            Command::Tick(step)
        })?;
        let Reply::Tick(report) = reply else { unreachable!("a step is answered by a report") };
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

    /// The row that each of some datasets has at an address, if it has one.
    pub fn find(&mut self, addresses: Vec<(Name, Row)>) -> Result<Vec<Option<Row>>> {
        if addresses.is_empty() {
            return Ok(Vec::new());
        }
        let reply = self.ask(|_| Command::Find(addresses.clone()))?;
        let Reply::Found(rows) = reply else { unreachable!("a search is answered by what it found") };
        Ok(rows)
    }

    /// Fills in the cells that a view's windows have deferred in some rows.
    pub fn fill(&mut self, view: &Name, rankings: &[Ranking], rows: &mut [Row]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let mut keys = KeyBuf::default();
        let mut packer = RowBuf::default();
        for ranking in rankings {
            let places = Vec::from_iter(rows.iter().map(|row| ranking.place(row, &mut keys)));
            let reply = self.ask(|_| Command::Fill(view.clone(), ranking.window, places.clone()))?;
            let Reply::Found(filled) = reply else {
                unreachable!("it is answered by the rows that were found")
            };
            for (row, filled) in rows.iter_mut().zip(filled) {
                *row = ranking.fill(row, &filled.expect("one worker has the row's partition"), &mut packer);
            }
        }
        Ok(())
    }

    /// The first `count` failures at some of a view's sites, in the order in which they are shown.
    pub fn failures(&mut self, view: &Name, sites: Vec<Site>, count: usize) -> Result<Vec<Failure>> {
        let reply = self.ask(|_| Command::Failures(view.clone(), sites.clone(), count))?;
        let Reply::Failures(mut failures) = reply else { unreachable!("it is answered by failures") };
        failures.sort_unstable();
        Ok(failures.into_iter().take(count).map(|(_, failure)| failure).collect())
    }

    /// Visits all a dataset's rows in no particular order, a few at a time, since they may not fit in one process.
    pub fn dump(&mut self, dataset: &Name, mut visit: impl FnMut(&[Row])) -> Result<()> {
        let mut rows = self.rows(Command::Dump(Some(dataset.clone())))?;
        while !rows.is_empty() {
            visit(&rows);
            rows = self.rows(Command::Dump(None))?;
        }
        Ok(())
    }

    fn rows(&mut self, command: Command) -> Result<Vec<Row>> {
        let Reply::Rows(rows) = self.ask(|_| command.clone())? else {
            unreachable!("it is answered by rows")
        };
        Ok(rows)
    }

    /// The work and the state of a dataset or a view, by site.
    pub fn measure(&mut self, name: &Name) -> Result<Vec<Measure>> {
        self.measures(Command::Measure(name.clone()))
    }

    pub fn measure_segment(&mut self, id: Fingerprint) -> Result<Vec<Measure>> {
        self.measures(Command::MeasureSegment(id))
    }

    /// What each of some datasets and views holds.
    pub fn count(&mut self, names: Vec<Name>) -> Result<Holdings> {
        let Reply::Count(holdings) = self.ask(|_| Command::Count(names.clone()))? else {
            unreachable!("it is answered by what is held")
        };
        Ok(holdings)
    }

    fn measures(&mut self, command: Command) -> Result<Vec<Measure>> {
        let Reply::Measure(sites) = self.ask(|_| command.clone())? else {
            unreachable!("it is answered by measures")
        };
        Ok(sites)
    }

    /// Gives each worker its command, this one last, and merges their replies.
    fn ask(&mut self, mut command: impl FnMut(usize) -> Command) -> Result<Reply> {
        for worker in 1..self.size() {
            self.commands.send(worker, command(worker));
        }
        let mut own = command(0);
        if self.commands.is_networked() {
            // This worker's rows lie among the gaps that the others' have left, and a copy lets that memory go.
            self.commands.send(0, own);
            own = self.commands.receive(&mut self.shard)?;
        }
        let mut reply = self.shard.execute(own)?;
        for _ in 1..self.size() {
            reply.merge(self.replies.receive(&mut self.shard)?);
        }
        Ok(reply)
    }
}
