//! What the benchmarks share: timing in interleaved rounds, and memory measured in a process of its own.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// Whether `--quick` was given: small sizes, to check that a benchmark runs and that its answers agree.
pub fn is_quick() -> bool {
    std::env::args().any(|argument| argument == "--quick")
}

/// How often to repeat what a full run does this often.
pub fn rounds(full: usize) -> usize {
    if is_quick() { 1 } else { full }
}

/// How long `work` takes.
pub fn time(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// The processor time that all of this process's threads have had.
pub fn cpu_time() -> Duration {
    cpu_time::ProcessTime::now().as_duration()
}

/// The middle one of some timings.
pub fn median(mut timings: Vec<Duration>) -> Duration {
    timings.sort();
    timings[timings.len() / 2]
}

/// The name that this process was started to measure, if [`measure`] started it.
pub fn measuring() -> Option<String> {
    std::env::var("TALLYFLOW_BENCH_MEASURE").ok()
}

/// This program again, to measure `name`.
pub fn again(name: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().expect("the program has a path"));
    command.args(std::env::args().skip(1)).env("TALLYFLOW_BENCH_MEASURE", name).stderr(Stdio::inherit());
    command
}

/// Runs this program again to measure `name`, so that no memory is left over from anything else. Returns the numbers that it prints.
pub fn measure(name: &str) -> Vec<f64> {
    let output = again(name).output().expect("the program starts");
    assert!(output.status.success(), "measuring {name} failed");
    String::from_utf8_lossy(&output.stdout)
        .split_whitespace()
        .map(|number| number.parse().expect("it prints numbers"))
        .collect()
}

/// The most that this process's resident set has been, where the system says; otherwise what it is now.
pub fn peak_resident() -> usize {
    memory_of(std::process::id(), "VmHWM:").unwrap_or_else(resident)
}

/// The bytes that Linux gives for a process under a heading such as `VmRSS:`.
pub fn memory_of(process: u32, heading: &str) -> Option<usize> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kilobytes = status.lines().find_map(|line| line.strip_prefix(heading)?.split_whitespace().next());
    Some(kilobytes?.parse::<usize>().ok()? * 1024)
}

/// The bytes of this process's resident set, without the program's own code where the system tells those apart.
pub fn resident() -> usize {
    let with_code = || memory_stats::memory_stats().expect("this system reports memory").physical_mem;
    memory_of(std::process::id(), "RssAnon:").unwrap_or_else(with_code)
}

/// In such a process, prints how much the resident set grows to hold what `build` makes.
pub fn report_growth<T>(build: impl FnOnce() -> T) {
    let before = resident();
    let _held = build();
    println!("{}", resident() - before);
}
