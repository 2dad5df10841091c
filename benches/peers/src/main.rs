//! tallyflow beside dbsp, hand-written differential and a plain loop.
//!
//! `cargo run --release -- [WORKLOAD]... [--json | --alone | --workers] [--quick]`.
//!
//! `--alone` runs only tallyflow, for a profile: large transactions, or with `--single` those of one change. `--workers` sets
//! two workers beside one, or with `--alone` runs just those. With `--plan`, either prints the plan instead.

mod engine;
mod race;
mod workers;

use rivals::aggregate::Aggregate;
use rivals::join::Join;
use rivals::lag::Lag;
use rivals::nexmark::Nexmark;
use rivals::top::Top;
use rivals::tpch::{Query, Tpch};
use rivals::wide::Wide;
use tallyflow_benches::{is_quick, measure, measuring, resident};

use crate::engine::Piped;
use crate::race::{Runner, Who};

const LARGE: usize = 10_000;
const BATCHES: [usize; 3] = [1, 100, LARGE];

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
    let scale = if is_quick() { 0.01 } else { 0.1 };
    let workloads: [(&str, &dyn Fn(&str)); 16] = [
        ("aggregate", &|name| compare(name, Aggregate { groups: 10_000 })),
        ("aggregate-wide", &|name| compare(name, Wide)),
        ("aggregate-many", &|name| compare(name, Aggregate { groups: race::rows() as i64 / 2 })),
        ("join", &|name| compare(name, Join)),
        ("top", &|name| compare(name, Top { groups: 10_000 })),
        ("top-large", &|name| compare(name, Top { groups: 100 })),
        ("lag", &|name| compare(name, Lag)),
        ("tpch-q3", &|name| compare(name, Tpch::new(Query::Q3, scale))),
        ("tpch-q5", &|name| compare(name, Tpch::new(Query::Q5, scale))),
        ("tpch-q9", &|name| compare(name, Tpch::new(Query::Q9, scale))),
        ("tpch-q18", &|name| compare(name, Tpch::new(Query::Q18, scale))),
        ("tpch-q22", &|name| compare(name, Tpch::new(Query::Q22, scale))),
        ("nexmark-q4", &|name| compare(name, Nexmark::Q4)),
        ("nexmark-q5", &|name| compare(name, Nexmark::Q5)),
        ("nexmark-q7", &|name| compare(name, Nexmark::Q7)),
        ("nexmark-q8", &|name| compare(name, Nexmark::Q8)),
    ];
    let named = Vec::from_iter(std::env::args().skip(1).filter(|argument| !argument.starts_with("--")));
    if let Some(unknown) = named.iter().find(|named| workloads.iter().all(|(name, _)| name != named)) {
        eprintln!("there is no workload `{unknown}`; there are {:?}", workloads.map(|(name, _)| name));
        std::process::exit(2);
    }
    if has_flag("--workers") && !has_flag("--plan") && !has_flag("--alone") {
        println!("{}", workers::HEADING);
    }
    for (name, compare) in workloads {
        if named.is_empty() || named.iter().any(|named| named == name) {
            compare(name);
        }
    }
}

fn compare(name: &str, workload: impl Piped) {
    let workload = &*Box::leak(Box::new(workload));
    if let Some(wanted) = measuring() {
        let wanted = FIELD.iter().filter(|(who, _)| wanted == format!("{name} {who:?}"));
        return wanted.for_each(|(who, _)| println!("{}", bytes_for_a_row(workload, *who)));
    }
    if has_flag("--alone") {
        return print_alone(name, workload);
    }
    if has_flag("--workers") {
        return workers::compare(name, workload);
    }
    let field = if has_flag("--json") { &FIELD[..4] } else { &FIELD[..] };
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
        let bytes =
            if at < 2 { format!("{:.0}", measure(&format!("{name} {who:?}"))[0]) } else { String::new() };
        println!("| {label} | {one:.1} | {hundred:.0} | {many:.0} | {p50:.1} | {p99:.1} | {bytes} |");
    }
    let [one, hundred, many] = rates.map(|rates| rates[0] / rates[1]);
    println!("| tallyflow over dbsp | {one:.1}x | {hundred:.2}x | {many:.2}x | | | |");
}

/// How much the resident set grows for each stored row, over a contender's load and a million changes.
fn bytes_for_a_row(workload: &'static impl Piped, who: Who) -> f64 {
    let before = resident();
    let mut runner = Runner::new(workload, who);
    runner.go_to(runner.taken() + race::rows());
    (resident() - before) as f64 / runner.stored() as f64
}

fn print_alone(name: &str, workload: &'static impl Piped) {
    if has_flag("--plan") {
        return println!("{}", engine::plan(workload, 1));
    }
    // It is not dropped, so that a profile ends with the changes.
    let who = if has_flag("--workers") { Who::TwoWorkers } else { Who::Inline };
    let runner = Box::leak(Box::new(Runner::new(workload, who)));
    let (transactions, batch) = if has_flag("--single") { (300_000, 1) } else { (300, LARGE) };
    let taken = runner.run(transactions, batch).as_secs_f64();
    println!("{name}: {transactions} transactions of {batch} take {taken:.3} s");
}

fn print_json(workload: &str, batch: usize, rates: &[f64]) {
    let [tallyflow, dbsp, differential, plain] = rates else { panic!("`--json` needs the peers") };
    println!(
        r#"{{"workload": "{workload}", "batch": {batch}, "tallyflow": {tallyflow:.1}, "dbsp": {dbsp:.1}, "differential": {differential:.1}, "loop": {plain:.1}}}"#
    );
}
