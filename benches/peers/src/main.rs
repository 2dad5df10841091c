//! tallyflow beside dbsp, hand-written differential and a plain loop.
//!
//! `cargo run --release -- [WORKLOAD]... [--json | --alone] [--quick]`. `--alone` leaves the peers out, for a profile.

mod engine;
mod race;

use rivals::aggregate::Aggregate;
use rivals::join::Join;
use rivals::lag::Lag;
use rivals::top::Top;
use rivals::wide::Wide;
use tallyflow_benches::{measure, measuring, report_growth};

use crate::engine::Piped;
use crate::race::{Runner, Who};

const BATCHES: [usize; 3] = [1, 100, 10_000];

/// Those that `--json` has come first.
const FIELD: [(Who, &str); 6] = [
    (Who::Inline, "tallyflow"),
    (Who::Dbsp, "dbsp"),
    (Who::Differential, "differential"),
    (Who::Loop, "plain loop"),
    (Who::Threaded, "tallyflow, own thread"),
    (Who::TwoWorkers, "tallyflow, two workers"),
];

fn has_flag(flag: &str) -> bool {
    std::env::args().any(|argument| argument == flag)
}

fn main() {
    let workloads: [(&str, &dyn Fn(&str)); 6] = [
        ("aggregate", &|name| compare(name, &Aggregate)),
        ("aggregate-wide", &|name| compare(name, &Wide)),
        ("join", &|name| compare(name, &Join)),
        ("top", &|name| compare(name, &Top { groups: 10_000 })),
        ("top-large", &|name| compare(name, &Top { groups: 100 })),
        ("lag", &|name| compare(name, &Lag)),
    ];
    let named = Vec::from_iter(std::env::args().skip(1).filter(|argument| !argument.starts_with("--")));
    if let Some(unknown) = named.iter().find(|named| workloads.iter().all(|(name, _)| name != named)) {
        eprintln!("there is no workload `{unknown}`; there are {:?}", workloads.map(|(name, _)| name));
        std::process::exit(2);
    }
    for (name, compare) in workloads {
        if named.is_empty() || named.iter().any(|named| named == name) {
            compare(name);
        }
    }
}

fn compare(name: &str, workload: &impl Piped) {
    if let Some(wanted) = measuring() {
        let wanted = FIELD.iter().filter(|(who, _)| wanted == format!("{name} {who:?}"));
        return wanted.for_each(|(who, _)| report_growth(|| churned(workload, *who)));
    }
    let field = &FIELD[..if has_flag("--alone") {
        1
    } else if has_flag("--json") {
        4
    } else {
        6
    }];
    let mut runners = Vec::from_iter(field.iter().map(|(who, _)| Runner::new(workload, *who)));
    let rates = BATCHES.map(|batch| race::rates(&mut runners, batch));
    if has_flag("--json") {
        race::check(workload, runners);
        return BATCHES.iter().zip(&rates).for_each(|(batch, rates)| print_json(name, *batch, rates));
    }
    let delays = Vec::from_iter(runners.iter_mut().map(Runner::delays));
    race::check(workload, runners);

    println!(
        "\n| `{name}`, thousands a second | 1 | 100 | 10,000 | p50, µs | p99, µs | bytes a row |\n|---|--:|--:|--:|--:|--:|--:|"
    );
    for (at, (who, label)) in field.iter().enumerate() {
        let [one, hundred, many] = rates.each_ref().map(|rates| rates[at] / 1e3);
        let [p50, p99] = delays[at].map(|delay| delay.as_secs_f64() * 1e6);
        let bytes = if at < 2 {
            format!("{:.0}", measure(&format!("{name} {who:?}"))[0] / race::rows() as f64)
        } else {
            String::new()
        };
        println!("| {label} | {one:.1} | {hundred:.0} | {many:.0} | {p50:.1} | {p99:.1} | {bytes} |");
    }
    if field.len() > 1 {
        let [one, hundred, many] = rates.map(|rates| rates[0] / rates[1]);
        println!("| tallyflow over dbsp | {one:.1}x | {hundred:.2}x | {many:.2}x | | | |");
    }
}

/// A contender after its load, and as many changes again.
fn churned<W: Piped>(workload: &W, who: Who) -> Runner<'_, W> {
    let mut runner = Runner::new(workload, who);
    runner.go_to(runner.taken() + race::rows());
    runner
}

fn print_json(workload: &str, batch: usize, rates: &[f64]) {
    let [tallyflow, dbsp, differential, plain] = rates else { panic!("`--json` needs the peers") };
    println!(
        r#"{{"workload": "{workload}", "batch": {batch}, "tallyflow": {tallyflow:.1}, "dbsp": {dbsp:.1}, "differential": {differential:.1}, "loop": {plain:.1}}}"#
    );
}
