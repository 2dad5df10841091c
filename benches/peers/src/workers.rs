//! Two workers beside one, and how the processor's time is divided among their threads. It needs Linux.

use std::collections::BTreeMap;

use crate::engine::{self, Piped};
use crate::race::{self, Runner, Who};
use crate::{LARGE, has_flag};

pub const HEADING: &str = "\
| | Two workers over one | One update, µs: one worker | two | The caller's share | The coordinator's | 8 cores | 16 |
|---|--:|--:|--:|--:|--:|--:|--:|";

pub fn compare(name: &str, workload: &'static impl Piped) {
    if has_flag("--plan") {
        return println!("{}", engine::plan(workload, 2));
    }
    let mut runners = [Who::Threaded, Who::TwoWorkers].map(|who| Runner::new(workload, who));
    let [small, large] = [1, LARGE].map(|batch| race::rates(&mut runners, batch));
    let [caller, coordinator] = serial_shares(&mut runners[1]);
    race::check(workload, runners.into());

    // By Amdahl's law, for a caller who waits for each transaction.
    let serial = caller + coordinator;
    let [eight, sixteen] = [8.0, 16.0].map(|cores| 1.0 / (serial + (1.0 - serial) / cores));
    println!(
        "| `{name}` | {:.2}x | {:.1} | {:.1} | {:.0}% | {:.0}% | {eight:.1}x | {sixteen:.1}x |",
        large[1] / large[0],
        1e6 / small[0],
        1e6 / small[1],
        100.0 * caller,
        100.0 * coordinator,
    );
}

/// Of all the processor's time in large transactions, what the caller takes, and what the first worker takes beyond the second.
fn serial_shares<W: Piped>(runner: &mut Runner<W>) -> [f64; 2] {
    let changes = runner.next_changes(race::rows());
    let before = time_by_thread();
    runner.apply(&changes, LARGE);
    let mut spent = time_by_thread();
    for (thread, time) in &mut spent {
        *time -= before[thread];
    }
    let total: f64 = spent.values().sum();
    let caller = spent.remove(&std::process::id()).expect("the caller is the first thread");
    let mut others = Vec::from_iter(spent.into_values());
    others.sort_by(|left, right| right.total_cmp(left));
    [caller / total, (others[0] - others[1]) / total]
}

/// The nanoseconds that each thread has run for, by its id.
fn time_by_thread() -> BTreeMap<u32, f64> {
    let threads = std::fs::read_dir("/proc/self/task").unwrap().map(Result::unwrap);
    let times = threads.map(|thread| {
        let figures = std::fs::read_to_string(thread.path().join("schedstat")).unwrap();
        let id = thread.file_name().to_string_lossy().parse().unwrap();
        (id, figures.split(' ').next().unwrap().parse().unwrap())
    });
    times.collect()
}
