//! What the differential dataflows share. Each table is a hash map beside its input, which finds the old
//! row sooner than `arrange_from_upsert` does.

use std::cell::Cell;
use std::rc::Rc;

use differential_dataflow::input::InputSession;
use differential_dataflow::{Data, VecCollection};
use foldhash::HashMap;
use timely::WorkerConfig;
use timely::communication::Allocator;
use timely::dataflow::{ProbeHandle, Scope};
use timely::worker::Worker;

use crate::Tally;

pub type Rows<'scope, Row> = VecCollection<'scope, u64, Row, isize>;

pub struct Table<V: Data> {
    input: InputSession<u64, (i64, V), isize>,
    stored: HashMap<i64, V>,
}

impl<V: Data> Default for Table<V> {
    fn default() -> Self {
        Table { input: InputSession::new(), stored: HashMap::default() }
    }
}

impl<V: Data> Table<V> {
    pub fn rows<'scope>(&mut self, scope: Scope<'scope, u64>) -> Rows<'scope, (i64, V)> {
        self.input.to_collection(scope)
    }

    /// One transaction's writes. A row of `None` deletes.
    pub fn write(&mut self, rows: impl Iterator<Item = (i64, Option<V>)>) {
        for (id, row) in rows {
            let old = match row {
                Some(row) => {
                    self.input.insert((id, row.clone()));
                    self.stored.insert(id, row)
                }
                None => self.stored.remove(&id),
            };
            old.into_iter().for_each(|old| self.input.remove((id, old)));
        }
        self.input.advance_to(self.input.time() + 1);
        self.input.flush();
    }
}

/// Builds a dataflow, and gives what runs it to the end of the next transaction.
pub fn start<Row: Data>(
    build: impl for<'scope> FnOnce(Scope<'scope, u64>) -> Rows<'scope, Row>,
    seen: impl Fn(&Row, &mut Tally, i64) + 'static,
) -> Box<dyn FnMut(&mut Tally)> {
    let mut run_until = start_timed(build, seen);
    let mut time = 0;
    Box::new(move |tally| {
        time += 1;
        run_until(time, tally);
    })
}

/// Runs a dataflow until it has given all that is before a time.
pub type RunUntil = Box<dyn FnMut(u64, &mut Tally)>;

/// As [`start`], for a dataflow whose times do not count transactions.
pub fn start_timed<Row: Data>(
    build: impl for<'scope> FnOnce(Scope<'scope, u64>) -> Rows<'scope, Row>,
    seen: impl Fn(&Row, &mut Tally, i64) + 'static,
) -> RunUntil {
    let mut worker = Worker::new(WorkerConfig::default(), Allocator::Thread(Default::default()), None);
    let (probe, shared) = (ProbeHandle::new(), Rc::new(Cell::new(Tally::default())));
    worker.dataflow(|scope| {
        let shared = Rc::clone(&shared);
        let drain = move |(row, _, weight): &(Row, u64, isize)| {
            let mut tally = shared.get();
            seen(row, &mut tally, *weight as i64);
            shared.set(tally);
        };
        build(scope).inspect(drain).probe_with(&probe);
    });
    Box::new(move |time, tally| {
        worker.step();
        worker.step_while(|| probe.less_than(&time));
        *tally = shared.get();
    })
}
