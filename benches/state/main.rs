//! What the layout of state costs: each kind of work beside the work that it should cost about as much as.

mod groups;
mod joins;
mod ranks;

use std::time::Duration;

use serde::Deserialize;
use tallyflow::Row;
use tallyflow_benches::{is_quick, measuring, median, rounds};

const ROUNDS: usize = 9;

/// A hundredth as many in a quick run.
fn scaled(rows: usize) -> usize {
    if is_quick() { rows / 100 } else { rows }
}

/// The median microseconds for each of `count` changes, for two kinds of work that take turns to say how long those took.
fn compare(count: usize, mut work: impl FnMut(usize) -> Duration) -> [f64; 2] {
    let mut timings = [Vec::new(), Vec::new()];
    for _ in 0..rounds(ROUNDS) {
        for (side, timings) in timings.iter_mut().enumerate() {
            timings.push(work(side));
        }
    }
    timings.map(|timings| median(timings).as_secs_f64() * 1e6 / count as f64)
}

fn total_of_sums(rows: &[Row]) -> i64 {
    #[derive(Deserialize)]
    struct Total {
        sum: i64,
    }
    rows.iter().map(|row| row.deserialize::<Total>().unwrap().sum).sum()
}

fn print_row(work: &str, beside: &str, [cost, other]: [f64; 2], unit: &str) {
    println!("| {work} | {cost:.2} {unit} | {beside} | {other:.2} {unit} | {:.2}x |", cost / other);
}

fn main() {
    if let Some(name) = measuring() {
        return joins::report_memory(&name);
    }
    println!("| Work | Cost | Beside | Cost | Ratio |\n|---|--:|---|--:|--:|");
    groups::through_the_server();
    groups::past_the_cache();
    groups::on_two_workers();
    joins::memory();
    ranks::front_insert();
}
