//! The workers as the coordinator sees them: one on its own thread, and the rest behind timely's channels.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tallyflow_operators::ops::operator::{Failure, Measure, Settings, Site, Tick};
use tallyflow_operators::state::ledger::Ledger;
use tallyflow_operators::state::table::Writes;
use tallyflow_operators::value::{Key, KeyBuf, Row, RowBuf, SortKey};
use timely::WorkerConfig;
use timely::communication::Allocator;
use timely::dataflow::InputHandleVec;
use timely::worker::Worker;

use super::channel::Channel;
use super::protocol::{Command, Holdings, Reply, Report, Scanned, SliceReport, ViewId};
use super::saved::{Saved, SavingCommand};
use super::shard::Shard;
use super::{Halt, Range, Selection, TickWork};
use crate::data::{Name, Result};
use crate::physical::{Dataflow, Fingerprint, Ranking};

/// One worker's end of the channels for commands and replies.
pub(crate) struct Workers {
    shard: Shard,
    commands: Channel<Command>,
    replies: Channel<Reply>,
    /// The bytes that the fullest process held when it last said.
    memory: usize,
    has_garbage: bool,
    /// Keeps alive the dataflow that the channels belong to.
    _open: InputHandleVec<u64, ()>,
}

impl Workers {
    pub fn join(allocator: Allocator, settings: Settings, ledger: Ledger, halt: Halt) -> Workers {
        let is_networked = matches!(allocator, Allocator::Tcp(_));
        // A timely worker that has no clock never parks.
        let mut worker = Worker::new(WorkerConfig::default(), allocator, Some(Instant::now()));
        let mut open = InputHandleVec::new();
        let (commands, replies) = worker.dataflow(|scope| {
            open.to_stream(scope);
            let (worker, address) = (scope.worker(), scope.addr());
            (Channel::new(worker, address.clone(), is_networked), Channel::new(worker, address, is_networked))
        });
        Workers {
            shard: Shard::new(worker, settings, ledger, halt),
            commands,
            replies,
            memory: 0,
            has_garbage: false,
            _open: open,
        }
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
        self.memory = report.memory;
        self.has_garbage = report.has_garbage;
        Ok(report)
    }

    /// The bytes that the datasets and the views take, in the process where they take the most.
    #[inline]
    pub fn memory(&self) -> usize {
        if self.is_networked() { self.memory } else { self.shard.ledger.total() }
    }

    /// The limits on those bytes.
    pub fn ledger(&self) -> &Ledger {
        &self.shard.ledger
    }

    /// Drops some views, apart from any tick.
    pub fn drop_views(&mut self, dropped_views: Vec<ViewId>) -> Result<()> {
        self.step(TickWork { dropped_views, ..TickWork::default() }, Vec::new()).map(drop)
    }

    /// Whether they have dropped something that they have yet to free.
    #[inline]
    pub fn has_garbage(&self) -> bool {
        self.has_garbage
    }

    /// Frees about so many rows of that on each.
    pub fn free(&mut self, rows: usize) -> Result<()> {
        self.sliced(Command::Free(rows)).map(drop)
    }

    /// Frees it all.
    pub fn free_all(&mut self) -> Result<()> {
        self.free(usize::MAX)?;
        // A worker may have answered before the others of its process had freed their shares.
        if self.is_networked() { self.free(1) } else { Ok(()) }
    }

    /// Starts a draft with some indexes, and returns how many valves it has to open.
    pub fn draft(&mut self, view: ViewId, plan: &Arc<Dataflow>, indexes: &[Vec<SortKey>]) -> Result<usize> {
        self.valves(Command::Draft(view, Arc::clone(plan), indexes.to_vec()))
    }

    /// Lets about `rows` more rows through a draft's first valve on each worker.
    pub fn slice(&mut self, view: ViewId, tick: Tick, rows: usize) -> Result<SliceReport> {
        self.sliced(Command::Slice(view, tick, rows))
    }

    /// Moves on from the valve that the last slice opened, and returns how many are left.
    pub fn next_valve(&mut self, view: ViewId) -> Result<usize> {
        self.valves(Command::NextValve(view))
    }

    /// Has a view keep just the indexes by these sets of slots, and adds about `rows` rows to one that is new.
    pub fn index(&mut self, view: ViewId, indexes: Vec<Vec<SortKey>>, rows: usize) -> Result<SliceReport> {
        self.sliced(Command::Index(view, indexes, rows))
    }

    fn valves(&mut self, command: Command) -> Result<usize> {
        let Reply::Valves(left) = self.ask(|_| command.clone())? else {
            unreachable!("it is answered by valves")
        };
        Ok(left)
    }

    fn sliced(&mut self, command: Command) -> Result<SliceReport> {
        let Reply::Slice(report) = self.ask(|_| command.clone())? else {
            unreachable!("it is answered by a report")
        };
        self.memory = report.memory;
        self.has_garbage = report.has_garbage;
        Ok(report)
    }

    /// How many rows of a view are selected.
    pub fn len(&mut self, view: ViewId, selection: &Selection) -> Result<usize> {
        let Reply::Len(len) = self.ask(|_| Command::Len(view, selection.clone()))? else {
            unreachable!("it is answered by a number")
        };
        Ok(len)
    }

    /// The next slice of the large read with this number. With no `rows`, it ends, and gives only its last edits.
    pub fn gather(
        &mut self,
        view: ViewId,
        number: u64,
        selection: &Selection,
        rows: Option<usize>,
    ) -> Result<Scanned> {
        self.scanned(Command::Gather(view, number, selection.clone(), rows))
    }

    /// Some of a view's rows, in order.
    pub fn read(&mut self, view: ViewId, selection: &Selection, range: Range) -> Result<Vec<(Key, Row)>> {
        if let Range::At(first, count) = range
            && self.size() > 1
        {
            let mut rows =
                self.read(view, selection, Range::From(Key::default(), first.saturating_add(count)))?;
            rows.drain(..first.min(rows.len()));
            return Ok(rows);
        }
        let reply = self.ask(|_| Command::Read(view, selection.clone(), range.clone()))?;
        let Reply::Read(mut rows) = reply else { unreachable!("a read is answered by rows") };
        match range {
            Range::All | Range::At(..) => {}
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
    pub fn fill(&mut self, view: ViewId, rankings: &[Ranking], rows: &mut [Row]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let mut keys = KeyBuf::default();
        let mut packer = RowBuf::default();
        for ranking in rankings {
            let places = Vec::from_iter(rows.iter().map(|row| ranking.place(row, &mut keys)));
            let reply = self.ask(|_| Command::Fill(view, ranking.window, places.clone()))?;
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
    pub fn failures(&mut self, view: ViewId, sites: Vec<Site>, count: usize) -> Result<Vec<Failure>> {
        let reply = self.ask(|_| Command::Failures(view, sites.clone(), count))?;
        let Reply::Failures(mut failures) = reply else { unreachable!("it is answered by failures") };
        failures.sort_unstable();
        Ok(failures.into_iter().take(count).map(|(_, failure)| failure).collect())
    }

    /// The next slice of the scan of a dataset that has this number, as [`Workers::gather`] gives that of a view.
    pub fn dump(&mut self, dataset: &Name, number: u64, rows: Option<usize>) -> Result<Scanned> {
        self.scanned(Command::Dump(dataset.clone(), number, rows))
    }

    fn scanned(&mut self, command: Command) -> Result<Scanned> {
        let Reply::Scanned(scanned) = self.ask(|_| command.clone())? else {
            unreachable!("it is answered by rows")
        };
        Ok(scanned)
    }

    /// Has them save or load some state.
    pub fn save(&mut self, command: SavingCommand) -> Result<Saved> {
        let mut command = Some(Command::Saving(command));
        let reply = self.ask(|worker| {
            if worker == 0 { command.take() } else { command.clone() }.expect("the first is last")
        })?;
        let Reply::Saved(saved) = reply else { unreachable!("it is answered by what was saved") };
        Ok(saved)
    }

    /// Gives each worker the pieces that it has saved, or all of them if another number of workers did.
    #[cfg(feature = "durable")]
    pub fn load(&mut self, owner: &super::Owner, mut loading: super::Loading) -> Result<Saved> {
        let is_sorted = loading.workers == self.size();
        let reply = self.ask(|worker| {
            let pieces = match worker {
                0 => std::mem::take(&mut loading.pieces),
                _ if is_sorted => loading.pieces.extract_if(.., |saved| saved.worker == worker).collect(),
                _ => loading.pieces.clone(),
            };
            Command::Saving(SavingCommand::Load(owner.clone(), super::Loading { pieces, ..loading }))
        })?;
        let Reply::Saved(saved) = reply else { unreachable!("it is answered by what was refused") };
        // Between processes, only such a report says how full they are.
        if self.is_networked() {
            self.free(1)?;
        }
        Ok(saved)
    }

    /// What a checkpoint needs to know of some state, given the one that last saved it.
    #[cfg(feature = "durable")]
    pub fn survey(&mut self, state: &super::StateId, checkpoint: u64) -> Result<super::saved::Survey> {
        let command = Command::Saving(SavingCommand::Survey(state.clone(), checkpoint));
        let Reply::Survey(survey) = self.ask(|_| command.clone())? else {
            unreachable!("it is answered by a survey")
        };
        Ok(survey)
    }

    /// The work and the state of a view, by site.
    pub fn measure(&mut self, view: ViewId) -> Result<Vec<Measure>> {
        self.measures(Command::Measure(view))
    }

    pub fn measure_segment(&mut self, id: Fingerprint) -> Result<Vec<Measure>> {
        self.measures(Command::MeasureSegment(id))
    }

    /// What each of some datasets and views holds.
    pub fn count(&mut self, datasets: Vec<Name>, views: Vec<ViewId>) -> Result<Holdings> {
        let Reply::Count(holdings) = self.ask(|_| Command::Count(datasets.clone(), views.clone()))? else {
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
