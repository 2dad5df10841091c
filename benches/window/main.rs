//! What one insert costs in a window over one partition, by its size, beside differential's stock `reduce`.
//!
//! Both get the same seeded rows and inserts, and must end with the same values. `--chart FILE` also draws it.

mod chart;
mod differential;

use std::hint::black_box;
use std::time::Duration;

use fastrand::Rng;
use serde::Serialize;
use tallyflow::{Engine, Inline, Pipeline, Subscription, Transaction};
use tallyflow_benches::{is_quick, median, rounds, time};

use crate::chart::Series;
use crate::differential::Differential;

const ROUNDS: usize = 15;
/// Inserts in a round. They are deleted again after it, so that the partition keeps its size.
const INSERTS: usize = 200;

/// A row's id and its window's value, for each row that the view has.
type Values = Vec<(i64, Option<f64>)>;

struct Workload {
    name: &'static str,
    stages: &'static str,
    /// Whether inserts go at the end of the order, and not just anywhere.
    appends: bool,
    /// The same over all of a partition, in order.
    recompute: differential::Recompute,
}

const WORKLOADS: [Workload; 4] = [
    Workload {
        name: "lag",
        stages: "{op: window, fn: lag, field: x, as: w, orderBy: at}",
        appends: false,
        recompute: differential::lag,
    },
    Workload {
        name: "moving_avg",
        stages: "{op: window, fn: moving_avg, field: x, as: w, orderBy: at, frame: {preceding: 9}}",
        appends: false,
        recompute: differential::moving_avg,
    },
    Workload {
        name: "running_sum, appended",
        stages: "{op: window, fn: running_sum, field: x, as: w, orderBy: at}",
        appends: true,
        recompute: differential::running_sum,
    },
    Workload {
        name: "top ten by rank",
        stages: "{op: window, fn: rank, as: w, orderBy: at}, {op: filter, where: w <= 10}",
        appends: false,
        recompute: differential::top_ten,
    },
];

/// Its fields are in the window's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, serde::Deserialize)]
struct Reading {
    at: i64,
    id: i64,
    x: i64,
}

/// The same rows for everyone who starts one.
struct Readings {
    rng: Rng,
    next: i64,
    appends: bool,
}

impl Readings {
    fn new(workload: &Workload) -> Self {
        Readings { rng: Rng::with_seed(1), next: 0, appends: workload.appends }
    }

    fn take(&mut self, count: usize) -> Vec<Reading> {
        let reading = |id| Reading {
            at: if self.appends { id } else { self.rng.i64(0..1 << 40) },
            id,
            x: self.rng.i64(0..1_000),
        };
        let readings = (self.next..).take(count).map(reading).collect();
        self.next += count as i64;
        readings
    }
}

struct Tallyflow {
    engine: Engine<Inline>,
    events: Subscription,
    readings: Readings,
}

impl Tallyflow {
    fn new(workload: &Workload, rows: usize) -> Self {
        let datasets = "{t: {key: id, columns: {id: int, at: int, x: int}}}";
        let document = format!(
            "{{datasets: {datasets}, from: t, pipe: [{}, {{op: project, select: [id, w]}}]}}",
            workload.stages
        );
        let (engine, mut readings) = (Engine::builder().build_inline().unwrap(), Readings::new(workload));
        engine.install(&Pipeline::from_yaml(&document).unwrap()).unwrap();
        engine
            .commit(readings.take(rows).iter().fold(Transaction::new(), |all, row| all.insert("t", row)))
            .unwrap();
        let events = engine.subscribe("main").unwrap();
        events.try_iter().for_each(drop);
        Tallyflow { engine, events, readings }
    }

    fn insert(&self, reading: &Reading) {
        self.engine.commit(Transaction::new().insert("t", reading)).unwrap();
        self.events.try_iter().for_each(|event| _ = black_box(event.changes()));
    }

    /// The time for each of a round's inserts, one to a transaction, with every event drained.
    fn round(&mut self) -> Duration {
        let readings = self.readings.take(INSERTS);
        let elapsed = time(|| readings.iter().for_each(|reading| self.insert(reading)));
        self.engine
            .commit(readings.iter().fold(Transaction::new(), |all, row| all.delete("t", row.id)))
            .unwrap();
        self.events.try_iter().for_each(drop);
        elapsed / INSERTS as u32
    }
}

/// Microseconds for an insert at each size: in tallyflow, and in differential.
fn measure(workload: &Workload, sizes: &[usize]) -> [Vec<f64>; 2] {
    let mut ours = Vec::from_iter(sizes.iter().map(|rows| Tallyflow::new(workload, *rows)));
    let mut theirs = Vec::from_iter(
        sizes.iter().map(|rows| Differential::new(workload.recompute, Readings::new(workload).take(*rows))),
    );
    let mut timings = [(); 2].map(|()| vec![Vec::new(); sizes.len()]);
    for _ in 0..rounds(ROUNDS) {
        for (at, (ours, theirs)) in ours.iter_mut().zip(&mut theirs).enumerate() {
            // The peer has just swept the processor's caches, so a round that is not timed comes first.
            ours.round();
            timings[0][at].push(ours.round());
            let kept = ours.readings.take(1)[0];
            ours.insert(&kept);
            timings[1][at].push(time(|| theirs.insert([kept])));
        }
    }
    for (ours, theirs) in ours.iter().zip(&theirs) {
        let values: Values = ours.engine.view("main").unwrap().read().unwrap();
        assert!(values == theirs.values(), "{}: the values differ", workload.name);
    }
    timings.map(|timings| timings.into_iter().map(|timings| median(timings).as_secs_f64() * 1e6).collect())
}

fn main() {
    let sizes = if is_quick() { [10, 100, 1_000, 10_000] } else { [1_000, 10_000, 100_000, 1_000_000] };
    println!("microseconds for one insert, by the rows in the partition\n");
    println!(
        "| | {} | growth, last step | `reduce`, {} | times faster |",
        sizes.map(|rows| rows.to_string()).join(" | "),
        sizes[2]
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|");
    let mut series = Vec::new();
    for workload in &WORKLOADS {
        let [ours, theirs] = measure(workload, &sizes);
        let cells = Vec::from_iter(ours.iter().map(|micros| format!("{micros:.1}"))).join(" | ");
        println!(
            "| {} | {cells} | {:.2}x | {:.0} | {:.0}x |",
            workload.name,
            ours[3] / ours[2],
            theirs[2],
            theirs[2] / ours[2]
        );
        series.push(Series { name: workload.name, ours, theirs });
    }
    if let Some(path) = std::env::args().skip_while(|argument| argument != "--chart").nth(1) {
        std::fs::write(&path, chart::draw(&sizes, &series))
            .unwrap_or_else(|error| panic!("cannot write {path}: {error}"));
    }
}
