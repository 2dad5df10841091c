//! The longest that a steady small writer waits while the engine does each long job, over five million rows.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde::Serialize;
use tallyflow::{Engine, EngineBuilder, Pipeline, Transaction};
use tallyflow_benches::{is_quick, time};

const GROUPS: i64 = 1_000;

const DATASETS: &str = "
datasets:
  t: { key: id, columns: { id: int, g: int, x: int } }
  names: { key: g, columns: { g: int, name: text } }
  other: { key: id }";

const BUILDS: [(&str, &str); 5] = [
    ("a join", "{ op: join, dataset: names, on: { left: g, right: g } }"),
    ("a window", "{ op: window, fn: lag, field: x, partitionBy: g, orderBy: id, as: before }"),
    ("a window of one partition", "{ op: window, fn: lag, field: x, orderBy: id, as: before }"),
    ("an aggregate", "{ op: aggregate, keys: x, aggs: { fn: count } }"),
    ("a sheet", "{ op: sheet, formulas: [{ as: total, reduce: sum(x) }, { as: share, expr: x / total }] }"),
];

#[derive(Serialize)]
struct Fact {
    id: i64,
    g: i64,
    x: i64,
}

fn fact(id: i64, salt: i64) -> Fact {
    Fact { id, g: id % GROUPS, x: 1 + (id + salt).wrapping_mul(7_919) % 1_000_003 }
}

fn rows() -> i64 {
    if is_quick() { 20_000 } else { 5_000_000 }
}

fn install(engine: &Engine, document: &str) {
    engine.install(&Pipeline::from_yaml(document).expect("it is a pipeline")).expect("it is installed");
}

fn install_view(engine: &Engine, stage: &str) {
    install(engine, &format!("views: {{ v: {{ from: t, pipe: [{stage}] }} }}"));
}

fn start(builder: EngineBuilder) -> Engine {
    let engine = builder.build().expect("it starts");
    install(&engine, DATASETS);
    let name = |g| serde_json::json!({"g": g, "name": format!("n{g}")});
    engine
        .commit((0..GROUPS).fold(Transaction::new(), |names, g| names.insert("names", name(g))))
        .expect("it is taken");
    engine
}

fn load(engine: &Engine) {
    for first in (0..rows()).step_by(10_000) {
        let facts =
            (first..first + 10_000).fold(Transaction::new(), |facts, id| facts.insert("t", fact(id, 0)));
        engine.commit(facts).expect("it is taken");
    }
}

/// Does a job while another thread updates a row of a dataset as often as it can. Returns how long the job took, and
/// the longest that an update did.
fn beside_writer(engine: &Engine, dataset: &str, job: impl FnOnce()) -> (Duration, Duration) {
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut longest = Duration::ZERO;
            for step in (0..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                let update = Transaction::new().insert(dataset, fact(step * 104_729 % GROUPS, step));
                longest = longest.max(time(|| _ = engine.commit(update).expect("it is taken")));
                std::thread::sleep(Duration::from_micros(200));
            }
            longest
        });
        let took = time(job);
        // What a job has dropped is freed after it has returned.
        std::thread::sleep(Duration::from_millis(if is_quick() { 10 } else { 500 }));
        is_done.store(true, Ordering::Relaxed);
        (took, writer.join().expect("the writer ends"))
    })
}

fn report(job: &str, (took, longest): (Duration, Duration), alone: Option<Duration>) {
    let slowdown = alone.map_or(String::new(), |alone| format!("{:.2}x", took.div_duration_f64(alone)));
    println!(
        "{job:<40} {:>8.2} s {:>8.1} ms {slowdown:>10}",
        took.as_secs_f64(),
        1e3 * longest.as_secs_f64()
    );
}

fn builds(engine: &Engine) {
    for (what, stage) in BUILDS {
        let alone = time(|| install_view(engine, stage));
        let count = engine.counters().expect("it counts").views[0].rows;
        engine.drop_view("v").expect("it is dropped");
        std::thread::sleep(Duration::from_millis(if is_quick() { 10 } else { 500 }));

        report(
            &format!("install {what}"),
            beside_writer(engine, "t", || install_view(engine, stage)),
            Some(alone),
        );
        // The writer changes at most so many rows, and with them as many groups.
        assert!(engine.counters().expect("it counts").views[0].rows.abs_diff(count) <= GROUPS as u64);
        report(
            "  and drop it",
            beside_writer(engine, "t", || engine.drop_view("v").expect("it is dropped")),
            None,
        );
    }
}

fn reads(engine: &Engine) {
    let view = || engine.view("v").expect("it is there");
    let read = |job: &str, dataset: &str, expected: i64, rows: &dyn Fn() -> usize| {
        report(job, beside_writer(engine, dataset, || assert_eq!(rows(), expected as usize, "{job}")), None);
    };
    let count = |query: tallyflow::Query| query.snapshot().expect("it is read").rows.len();

    install_view(engine, "{ op: compute, as: y, expr: x + 1 }, { op: sort, by: y }");
    read("a whole read", "t", rows(), &|| count(view()));
    read("a snapshot", "t", rows(), &|| {
        view().subscribe().expect("it subscribes").recv().expect("it has one").changes().len()
    });
    read("a first match", "t", rows() / GROUPS, &|| count(view().matching("g", 7)));
    read("a first page", "t", 50, &|| count(view().limit(50)));
    report("replace a view", beside_writer(engine, "t", || install_view(engine, BUILDS[4].1)), None);
    read("a first match of a deferred cell", "other", 0, &|| count(view().matching("share", 2.0)));
    engine.drop_view("v").expect("it is dropped");
}

fn checkpoint() {
    let folder = tempfile::tempdir().expect("there is a temporary folder");
    let engine = start(Engine::builder().dir(folder.path()));
    load(&engine);
    let rewrites = || engine.list().expect("it lists").storage.expect("it is durable").rewrites;
    // Dropping a dataset has a checkpoint taken, after any that is under way.
    let checkpoint = || {
        engine.drop_dataset("names").expect("it is dropped");
        let before = rewrites();
        while !is_quick() && rewrites() == before {
            std::thread::sleep(Duration::from_millis(10));
        }
    };
    report("nothing, in a durable engine", beside_writer(&engine, "t", || ()), None);
    report("a checkpoint", beside_writer(&engine, "t", checkpoint), None);
}

fn main() {
    println!(
        "{:<40} {:>10} {:>11} {:>10}",
        format!("over {} rows", rows()),
        "it takes",
        "a write",
        "vs. alone"
    );
    let engine = start(Engine::builder());
    report("a table grows", beside_writer(&engine, "other", || load(&engine)), None);
    builds(&engine);
    reads(&engine);
    drop(engine);
    checkpoint();
}
