//! Count, sum and avg by group over a stored table, under upserts: tallyflow beside its peers.
//!
//! Every contender gets the same seeded changes and drains every output into a copy of the result.
//! The copies must be equal at the end.

mod differential;
mod engine;
mod plain;

use std::time::Duration;

use fastrand::Rng;
use serde::Serialize;
use tallyflow::Engine;
use tallyflow_benches::{is_quick, measure, measuring, median, report_growth, rounds, time};

const GROUPS: usize = 10_000;
const ROUNDS: usize = 7;

#[derive(Clone, Copy, Serialize)]
struct Sale {
    id: i64,
    group: i64,
    amount: i64,
}

/// Each group's count, sum and avg.
type Totals = Vec<Option<(i64, i64, f64)>>;

trait Contender {
    /// Applies one transaction, and drains its output.
    fn upsert(&mut self, sales: &[Sale]);

    fn totals(&self) -> Totals;
}

type Start = fn() -> Box<dyn Contender>;

const CONTENDERS: [(&str, Start); 5] = [
    ("tallyflow, inline", || Box::new(engine::Tallyflow::new(Engine::builder().build_inline().unwrap()))),
    ("tallyflow, own thread", || Box::new(engine::Tallyflow::new(Engine::builder().build().unwrap()))),
    ("differential, old rows given", || Box::new(differential::Differential::given_old_rows())),
    ("differential, from upserts", || Box::new(differential::Differential::from_upserts())),
    ("plain loop", || Box::new(plain::Plain::default())),
];

fn sale(id: usize, rng: &mut Rng) -> Sale {
    Sale { id: id as i64, group: rng.usize(..GROUPS) as i64, amount: rng.i64(1..100_000) }
}

fn loaded(start: Start, rows: usize) -> Box<dyn Contender> {
    let (mut contender, mut rng) = (start(), Rng::with_seed(1));
    for first in (0..rows).step_by(10_000) {
        contender.upsert(&Vec::from_iter((first..rows.min(first + 10_000)).map(|id| sale(id, &mut rng))));
    }
    contender
}

fn upserts(count: usize, rows: usize, rng: &mut Rng) -> Vec<Sale> {
    (0..count).map(|_| sale(rng.usize(..rows), rng)).collect()
}

fn main() {
    let (rows, scale) = if is_quick() { (20_000, 20) } else { (1_000_000, 1) };
    if let Some(name) = measuring() {
        let (_, start) = CONTENDERS.into_iter().find(|(known, _)| *known == name).unwrap();
        return report_growth(|| {
            let (mut contender, mut rng) = (loaded(start, rows), Rng::with_seed(3));
            (0..rows / 100).for_each(|_| contender.upsert(&upserts(100, rows, &mut rng)));
            contender
        });
    }

    let mut contenders = CONTENDERS.map(|(_, start)| loaded(start, rows));
    let (mut smaller, mut rng) = (loaded(CONTENDERS[0].1, rows / 10), Rng::with_seed(2));
    let mut costs = vec![Vec::new(); contenders.len() + 1];
    for (batch, count) in [(1, 50_000 / scale), (100, 300_000 / scale), (10_000, 600_000 / scale)] {
        let mut timings = vec![Vec::new(); costs.len()];
        for _ in 0..rounds(ROUNDS) {
            let (sales, fewer) = (upserts(count, rows, &mut rng), upserts(count, rows / 10, &mut rng));
            let runs =
                contenders.iter_mut().map(|contender| (contender, &sales)).chain([(&mut smaller, &fewer)]);
            for ((contender, sales), timings) in runs.zip(&mut timings) {
                timings
                    .push(time(|| sales.chunks(batch).for_each(|transaction| contender.upsert(transaction))));
            }
        }
        costs
            .iter_mut()
            .zip(timings)
            .for_each(|(costs, timings)| costs.push(seconds_each(median(timings), count)));
    }
    for ((name, _), contender) in CONTENDERS.iter().zip(&contenders) {
        assert!(
            contender.totals() == contenders[contenders.len() - 1].totals(),
            "{name} ends with another answer"
        );
    }

    println!("{rows} rows in {GROUPS} groups; thousands of upserts a second, by upserts in a transaction\n");
    println!("| | 1 | 100 | 10,000 | bytes a row |\n|---|--:|--:|--:|--:|");
    let line = |name: &str, cell: &dyn Fn(usize) -> String, last: String| {
        println!("| {name} | {} | {} | {} | {last} |", cell(0), cell(1), cell(2));
    };
    for ((name, _), costs) in CONTENDERS.iter().zip(&costs) {
        line(
            name,
            &|size| format!("{:.0}", 1e-3 / costs[size]),
            (measure(name)[0] as usize / rows).to_string(),
        );
    }
    let (inline, tenth) = (&costs[0], &costs[contenders.len()]);
    line(
        "inline, over the faster differential",
        &|size| format!("{:.1}x", costs[2][size].min(costs[3][size]) / inline[size]),
        String::new(),
    );
    line(
        "inline, cost over that at a tenth of the rows",
        &|size| format!("{:.2}x", inline[size] / tenth[size]),
        String::new(),
    );
}

fn seconds_each(total: Duration, count: usize) -> f64 {
    total.as_secs_f64() / count as f64
}
