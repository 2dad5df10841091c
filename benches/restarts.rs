//! What checkpoints save when a durable engine is opened, and what they cost while it runs.
//!
//! Each figure comes from a process of its own.

use std::path::{Path, PathBuf};
use std::time::Duration;

use fastrand::Rng;
use serde::Serialize;
use serde_json::json;
use tallyflow::{Engine, EngineBuilder, Pipeline, Transaction};
use tallyflow_benches::{cpu_time, is_quick, measure, measuring, median, peak_resident, rounds, time};

const GROUPS: i64 = 1_000;

const DATASETS: &str = "
datasets:
  t: { key: id, columns: { id: int, g: int, x: int }, closed: true }
  regions: { key: g, columns: { g: int, region: text }, closed: true }";

const VIEW: &str = "
from: t
pipe:
  - { op: lookup, dataset: regions, on: { left: g, right: g }, select: region }
  - { op: window, fn: avg, field: x, as: recent, partitionBy: g, orderBy: id, frame: { preceding: 9 } }
  - { op: aggregate, keys: region, aggs: [{ fn: count }, { fn: sum, field: recent }] }";

const TOTAL: &str = "
datasets: { t: { keepRows: false, columns: { id: int, g: int, x: int }, closed: true } }
from: t
pipe: { op: aggregate, keys: g, aggs: [{ fn: count }, { fn: sum, field: x }] }";

#[derive(Serialize)]
struct Fact {
    id: i64,
    g: i64,
    x: i64,
}

fn rows() -> i64 {
    if is_quick() { 40_000 } else { 5_000_000 }
}

fn install(engine: &Engine, document: &str) {
    engine.install(&Pipeline::from_yaml(document).expect("it is a pipeline")).expect("it is installed");
}

/// Writes the rows that have these ids, in one transaction.
fn write(engine: &Engine, ids: impl Iterator<Item = i64>, groups: i64, rng: &mut Rng) {
    let facts = ids.map(|id| Fact { id, g: id % groups, x: rng.i64(0..1_000_000) });
    engine.commit(facts.fold(Transaction::new(), |all, fact| all.insert("t", fact))).expect("it is taken");
}

fn load(engine: &Engine, count: i64, groups: i64) {
    let mut rng = Rng::with_seed(1);
    for first in (0..count).step_by(1_000) {
        write(engine, first..first + 1_000, groups, &mut rng);
    }
}

/// A number that depends on all of the view's rows.
fn digest(engine: &Engine) -> f64 {
    let rows: Vec<(String, i64, f64)> =
        engine.view("main").and_then(|view| view.read()).expect("it has rows");
    rows.iter().map(|(_, count, sum)| *count as f64 + sum).sum()
}

fn cpu_seconds(work: impl FnOnce()) -> f64 {
    let before = cpu_time();
    work();
    (cpu_time() - before).as_secs_f64()
}

/// Does one step in this process, and gives its figures.
fn run(step: &str, builder: EngineBuilder) -> Vec<f64> {
    let mut engine = None;
    let opening = cpu_seconds(|| engine = Some(builder.build().expect("it opens")));
    let engine = engine.expect("it has opened");
    match step {
        "build" => {
            install(&engine, DATASETS);
            let region = |g| json!({"g": g, "region": format!("region {}", g % 50)});
            let regions = (0..GROUPS).fold(Transaction::new(), |all, g| all.insert("regions", region(g)));
            engine.commit(regions).expect("it is taken");
            load(&engine, rows(), GROUPS);
            let building = cpu_seconds(|| install(&engine, VIEW));
            vec![building, peak_resident() as f64, digest(&engine)]
        }
        "open" => vec![opening, peak_resident() as f64, digest(&engine)],
        _ => {
            let (size, mut rng) = (100, Rng::with_seed(2));
            let waits = Vec::from_iter((0..rows() / size).map(|_| {
                let ids = Vec::from_iter((0..size).map(|_| rng.i64(0..rows())));
                time(|| write(&engine, ids.into_iter(), GROUPS, &mut rng)).as_secs_f64()
            }));
            let checkpoints = engine.stats().expect("it runs").storage.expect("it is durable").rewrites;
            vec![
                waits.iter().sum(),
                waits.into_iter().fold(0.0, f64::max),
                checkpoints as f64,
                peak_resident() as f64,
            ]
        }
    }
}

fn copy_of(folder: &Path, name: &str) -> PathBuf {
    let copy = folder.with_file_name(name);
    tallyflow::Backup::of(folder).and_then(|backup| backup.write_to(&copy)).expect("it is copied");
    copy
}

fn files_of(folder: &Path) -> impl Iterator<Item = PathBuf> {
    folder.read_dir().expect("it is a folder").map(|entry| entry.expect("it can be read").path())
}

fn bytes_of(folder: &Path) -> u64 {
    files_of(folder).map(|file| file.metadata().expect("it is a file").len()).sum()
}

fn stored_rows(folder: &Path) {
    let step = |step: &str, folder: &Path| measure(&format!("{step} {}", folder.display()));
    let built = step("build", folder);
    let opened = step("open", folder);
    let uncached = copy_of(folder, "uncached");
    for cache in files_of(&uncached).filter(|file| file.extension().is_some_and(|kind| kind == "cache")) {
        std::fs::remove_file(cache).expect("it is removed");
    }
    let rebuilt = step("open", &uncached);
    assert!(opened[2] == built[2] && rebuilt[2] == built[2], "the rows differ");

    println!(
        "| {} rows, {} MB on disk | CPU, s | peak memory, MB |\n|---|--:|--:|",
        rows(),
        bytes_of(folder) >> 20
    );
    for (name, figures) in
        [("opening", &opened), ("opening with no cache", &rebuilt), ("building the view alone", &built)]
    {
        println!("| {name} | {:.2} | {:.0} |", figures[0], figures[1] / 1e6);
    }
    println!(
        "\n| updating as many, 100 at a time | s | longest wait, ms | checkpoints | peak memory, MB |\n|---|--:|--:|--:|--:|"
    );
    for (name, what) in [("with checkpoints", "write"), ("with none", "journal")] {
        let figures = step(what, &copy_of(folder, what));
        println!(
            "| {name} | {:.1} | {:.0} | {} | {:.0} |",
            figures[0],
            figures[1] * 1e3,
            figures[2],
            figures[3] / 1e6
        );
    }
}

/// A total of ten groups, as it is left by a clean stop, and by a crash at each of some moments.
fn stream(folder: &Path, events: i64) {
    let engine = Engine::builder().dir(folder).build().expect("it opens");
    install(&engine, TOTAL);
    load(&engine, events / 2, 10);
    let moments = rounds(25) as i64;
    let crashes = Vec::from_iter((0..moments).map(|moment| {
        load(&engine, events / 2 / moments, 10);
        copy_of(folder, &format!("crash {events} {moment}"))
    }));
    drop(engine);
    let opening = |folder: &PathBuf| {
        let mut engine = None;
        time(|| engine = Some(Engine::builder().dir(folder).build().expect("it opens")))
    };
    let milliseconds = |time: Duration| time.as_secs_f64() * 1e3;
    println!(
        "| {events} | {} | {:.1} | {} | {:.1} |",
        bytes_of(folder),
        milliseconds(median(Vec::from_iter((0..rounds(25)).map(|_| opening(&folder.into()))))),
        crashes.iter().map(|crash| bytes_of(crash)).max().expect("there are some"),
        milliseconds(crashes.iter().map(opening).max().expect("there are some")),
    );
}

fn main() {
    if let Some(name) = measuring() {
        let (step, folder) = name.split_once(' ').expect("it has a step and a folder");
        let builder = Engine::builder().dir(folder);
        let builder = if step == "journal" { builder.checkpoint_bytes(1 << 60) } else { builder };
        return run(step, builder).iter().for_each(|figure| println!("{figure}"));
    }
    let temporary = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).expect("it is made");
    stored_rows(&temporary.path().join("rows"));
    println!(
        "\n| events | bytes after a stop | ms to open | most bytes after a crash | most ms to open |\n|--:|--:|--:|--:|--:|"
    );
    for events in if is_quick() { [4_000, 40_000] } else { [300_000, 3_000_000] } {
        stream(&temporary.path().join(events.to_string()), events);
    }
}
