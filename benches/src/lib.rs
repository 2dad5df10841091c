//! What the benchmarks share: timing in interleaved rounds, and memory measured in a process of its own.

use std::process::Command;
use std::time::{Duration, Instant};

/// Whether `--quick` was given: small sizes, to check that a benchmark runs and that its answers agree.
pub fn is_quick() -> bool {
    std::env::args().any(|argument| argument == "--quick")
}

/// How long `work` takes.
pub fn time(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// The middle one of some timings.
pub fn median(mut timings: Vec<Duration>) -> Duration {
    timings.sort();
    timings[timings.len() / 2]
}

/// The name that this process was started to measure, if [`resident_bytes`] started it.
pub fn measuring() -> Option<String> {
    std::env::var("TALLYFLOW_BENCH_MEASURE").ok()
}

/// Runs this program again to measure `name`, so that no memory is left over from anything else.
pub fn resident_bytes(name: &str) -> usize {
    let program = std::env::current_exe().expect("the program has a path");
    let output =
        Command::new(program).args(std::env::args().skip(1)).env("TALLYFLOW_BENCH_MEASURE", name).output();
    String::from_utf8_lossy(&output.expect("the program starts").stdout)
        .trim()
        .parse()
        .expect("it prints a number")
}

/// The bytes of this process's resident set.
pub fn resident() -> usize {
    memory_stats::memory_stats().expect("this system reports memory").physical_mem
}

/// In such a process, prints how much the resident set grows to hold what `build` makes.
pub fn report_growth<T>(build: impl FnOnce() -> T) {
    let before = resident();
    let _held = build();
    println!("{}", resident() - before);
}
