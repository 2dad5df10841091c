//! Times contenders in interleaved rounds, and holds each to the same answer.
//!
//! Their speeds differ by up to a million times, so each takes as many of the same changes as fill a round.

use std::time::Duration;

use rivals::{Contender, Tally, Workload};
use tallyflow::Engine;
use tallyflow_benches::{is_quick, median, time};

use crate::engine::{self, Piped};

const ROUNDS: usize = 5;
const LOAD_BATCH: usize = 10_000;

/// The most changes in a round. The fastest loops would take far longer to be given more than to apply them.
const MOST_CHANGES: usize = 2_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Who {
    Inline,
    Threaded,
    TwoWorkers,
    Dbsp,
    Differential,
    Loop,
}

pub struct Runner<W: Workload> {
    who: Who,
    contender: Contender<W::Change>,
    changes: Box<dyn Iterator<Item = W::Change>>,
    load: usize,
    taken: usize,
    tally: Tally,
}

pub fn rows() -> usize {
    if is_quick() { 20_000 } else { 1_000_000 }
}

fn round_length() -> Duration {
    Duration::from_millis(if is_quick() { 10 } else { 300 })
}

impl<W: Piped> Runner<W> {
    /// A contender, with its tables loaded.
    pub fn new(workload: &'static W, who: Who) -> Self {
        let contender = match who {
            Who::Inline => engine::contender(workload, Engine::builder().build_inline().unwrap()),
            Who::Threaded => engine::contender(workload, Engine::builder().build().unwrap()),
            Who::TwoWorkers => engine::contender(workload, Engine::builder().workers(2).build().unwrap()),
            Who::Dbsp => workload.dbsp(),
            Who::Differential => workload.differential(),
            Who::Loop => workload.plain(),
        };
        let (load, changes) = workload.changes(rows());
        let mut runner =
            Runner { who, contender, changes: Box::new(changes), load, taken: 0, tally: Tally::default() };
        runner.go_to(load);
        runner
    }

    pub fn taken(&self) -> usize {
        self.taken
    }

    /// How many rows it has been given to store.
    pub fn stored(&self) -> usize {
        if W::IS_STREAM { self.taken } else { self.load }
    }

    /// Takes the changes up to this one, untimed.
    pub fn go_to(&mut self, end: usize) {
        while self.taken < end {
            self.run(1, LOAD_BATCH.min(end - self.taken));
        }
    }

    /// The time that so many transactions take, whose changes are made beforehand.
    pub fn run(&mut self, transactions: usize, batch: usize) -> Duration {
        let changes = self.next_changes(transactions * batch);
        self.apply(&changes, batch)
    }

    /// So many changes, which must then be applied.
    pub fn next_changes(&mut self, count: usize) -> Vec<W::Change> {
        self.taken += count;
        self.changes.by_ref().take(count).collect()
    }

    pub fn apply(&mut self, changes: &[W::Change], batch: usize) -> Duration {
        time(|| changes.chunks(batch).for_each(|changes| (self.contender)(changes, &mut self.tally)))
    }

    /// How many transactions fill a round. Finding that out warms it up.
    fn calibrate(&mut self, batch: usize) -> usize {
        let mut transactions = 1;
        loop {
            let share = self.run(transactions, batch).div_duration_f64(round_length());
            let most = MOST_CHANGES / batch;
            if share > 0.25 || 4 * transactions > most {
                return most.min((transactions as f64 / share).ceil() as usize);
            }
            transactions *= 2;
        }
    }

    /// The median and the 99th percentile of the time for one change.
    pub fn delays(&mut self) -> [Duration; 2] {
        let mut delays = Vec::from_iter((0..self.calibrate(1).max(5)).map(|_| self.run(1, 1)));
        delays.sort_unstable();
        [50, 99].map(|percent| delays[delays.len() * percent / 100])
    }
}

/// Each one's updates a second.
pub fn rates<W: Piped>(runners: &mut [Runner<W>], batch: usize) -> Vec<f64> {
    let counts = Vec::from_iter(runners.iter_mut().map(|runner| runner.calibrate(batch)));
    let mut timings = vec![Vec::new(); runners.len()];
    for _ in 0..ROUNDS {
        for ((runner, count), timings) in runners.iter_mut().zip(&counts).zip(&mut timings) {
            timings.push(runner.run(*count, batch));
        }
    }
    counts
        .iter()
        .zip(timings)
        .map(|(count, timings)| (count * batch) as f64 / median(timings).as_secs_f64())
        .collect()
}

/// Every contender's output must add up to what a plain loop's does after the same changes.
pub fn check<W: Piped>(workload: &'static W, runners: Vec<Runner<W>>) {
    let mut ends = Vec::from_iter(runners.into_iter().map(|runner| (runner.taken, runner.tally, runner.who)));
    ends.sort_by_key(|(taken, ..)| *taken);
    let mut judge = Runner::new(workload, Who::Loop);
    for (taken, tally, who) in ends.into_iter().filter(|(.., who)| *who != Who::Loop) {
        judge.go_to(taken);
        assert!(tally == judge.tally && tally.rows > 0, "{who:?} has {tally:?}, and not {:?}", judge.tally);
    }
}
