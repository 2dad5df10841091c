//! A folder of format 2, which every later release must open. It must carry on just as an engine that never stopped.
//!
//! It has a checkpoint with every kind of a stream's state, and after that a view that has inherited some.
//! `TALLYFLOW_WRITE_FIXTURE=1` writes it again, which is never to be done once the format has been released.

use std::path::Path;

use serde_json::json;
use tallyflow::{Backup, Engine, Pipeline, Transaction};
use tempfile::tempdir;

use crate::at;

const DATASETS: &str = "
datasets:
  names: {key: g}
  notes: {}
  waits: {columns: {wait: {type: interval, required: true}, fee: numeric}}
  t: {columns: {ts: timestamp, g: text, x: int, d: decimal(2), f: float}, closed: true, keepRows: false, time: {field: ts}}";

const VIEWS: &str = "
views:
  named: {from: notes, pipe: [{op: lookup, dataset: names, on: {left: g, right: g}, select: name}, {op: sort, by: x}]}
  totals:
    from: t
    pipe:
      op: aggregate
      keys: g
      aggs: [{fn: count}, {fn: sum, field: d}, {fn: avg, field: f}, {fn: stddev, field: x}, {fn: max, field: x}, {fn: last, field: d},
             {fn: median, field: f}, {fn: list, field: x}, {fn: count, field: x, distinct: true, as: kinds}]
  best: {from: t, pipe: [{op: sort, by: {field: f, dir: desc}}, {op: limit, n: 2}]}
  kept: {from: t, pipe: [{op: filter, where: x > 2}, {op: window, fn: lag, field: d, as: before, orderBy: ts}]}
  skipping: {from: t, onError: skip, pipe: [{op: compute, as: y, expr: 6 % x}, {op: aggregate, aggs: {fn: sum, field: y}}]}
  halted: {from: t, pipe: [{op: assert, expr: d < 3}, {op: aggregate, aggs: {fn: sum, field: d}}]}
  minutes:
    from: t
    emit: final
    pipe:
      - {op: lookup, dataset: t, on: {left: g, right: g}, select: x, prefix: r, asOf: {left: ts, right: ts}}
      - {op: timeBucket, field: ts, interval: 1m, as: ts}
      - {op: aggregate, keys: ts, aggs: [{fn: sum, field: rx}, {fn: min, field: d}]}
      - {op: window, fn: sum, field: sum, as: both, orderBy: ts, frame: {preceding: 1}}
  passing: {from: t, emit: final}
  billed: {from: t, pipe: [{op: lookup, dataset: names, on: {left: g, right: g}, select: name, at: arrival}, {op: aggregate, keys: name}]}
  due: {from: kept, pipe: {op: filter, where: ts < now()}}
  hopping: {from: t, emit: final, pipe: [{op: hop, field: ts, interval: 2m, every: 1m, as: w}, {op: aggregate, keys: w, aggs: {fn: max, field: x}}]}
  visits: {emit: final, sql: \"select g, count(*) from session(t, ts, '80s', g) group by g, window_start\"}
  paired:
    from: t
    emit: final
    pipe:
      - {op: join, dataset: t, on: {left: g, right: g}, within: {left: ts, right: ts, after: 2m}, select: x, prefix: r}
      - {op: carry, partitionBy: g, orderBy: ts, formulas: {as: y, expr: 'prev(y, 0) + rx'}}
      - {op: timeBucket, field: ts, interval: 2m, as: w}
      - {op: topPerGroup, n: 2, partitionBy: w, by: f}
  queried: {sql: 'select g, avg(d), sum(x / 2) filter (where f > 0.2), array_agg(x order by f) from t where x <> 3 group by rollup (g)'}
  waited: {sql: 'select sum(wait), sum(fee) from waits'}";

fn install(engine: &Engine, document: &str) {
    engine.install(&Pipeline::from_yaml(document).unwrap()).unwrap();
}

fn write(engine: &Engine, numbers: std::ops::Range<i64>) {
    for n in numbers {
        let g = ["a", "b", "c"][n as usize % 3];
        let row = json!({"ts": at(25 * n), "g": g, "x": n % 5, "d": n as f64 / 4.0, "f": (n * 7 % 11) as f64 / 10.0});
        let transaction = Transaction::new().insert("t", row).insert("notes", json!({"g": g, "x": n % 2}));
        let transaction =
            transaction.insert("waits", json!({"wait": format!("{n} days 1h"), "fee": n as f64 / 8.0}));
        engine.commit(transaction.insert("names", json!({"g": g, "name": n})).position("log", n)).unwrap();
    }
}

fn before_the_checkpoint(engine: &Engine) {
    install(engine, DATASETS);
    install(engine, VIEWS);
    engine.set_now(at(200)).unwrap();
    write(engine, 0..16);
}

fn after_the_checkpoint(engine: &Engine) {
    write(engine, 16..18);
    install(engine, &DATASETS.replace("f: float}", "f: float, more: text}"));
    install(
        engine,
        "views: {late: {from: t, start: now, pipe: {op: aggregate, keys: g, aggs: {fn: count}}}}",
    );
    write(engine, 18..20);
}

/// Has it carry on, and gives all that its views then have.
fn outcome(engine: &Engine) -> Vec<String> {
    write(engine, 20..24);
    install(engine, "views: {halted: {from: t, pipe: {op: aggregate, aggs: {fn: sum, field: d}}}}");
    engine.commit(Transaction::new().end_streams()).unwrap();
    let view = |name| engine.view(name).unwrap();
    let read = [
        "named", "totals", "best", "kept", "skipping", "halted", "late", "queried", "waited", "billed", "due",
    ]
    .map(|name| {
        let snapshot = view(name).snapshot().unwrap();
        format!("{} {:?} {}", snapshot.version, snapshot.rows, snapshot.errors.count())
    });
    let sent = ["minutes", "passing", "hopping", "visits", "paired"]
        .map(|name| Vec::from_iter(view(name).after(0).subscribe().unwrap().try_iter()));
    read.into_iter().chain(sent.iter().flatten().map(ToString::to_string)).collect()
}

fn write_fixture(fixture: &Path) {
    let folder = tempdir().unwrap();
    before_the_checkpoint(
        &Engine::builder().dir(folder.path()).workers(2).checkpoint_bytes(0).build().unwrap(),
    );
    let engine = Engine::builder().dir(folder.path()).workers(2).build().unwrap();
    after_the_checkpoint(&engine);
    _ = std::fs::remove_dir_all(fixture);
    engine.backup().unwrap().write_to(fixture).unwrap();
    std::fs::remove_file(fixture.join("tallyflow.lock")).unwrap();
}

#[test]
fn format_2_opens_whole_and_carries_on() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/durable/format-2");
    if std::env::var_os("TALLYFLOW_WRITE_FIXTURE").is_some() {
        write_fixture(&fixture);
    }
    let unstopped = Engine::builder().build().unwrap();
    before_the_checkpoint(&unstopped);
    after_the_checkpoint(&unstopped);
    let wanted = outcome(&unstopped);
    for workers in 1..=3 {
        let folder = tempdir().unwrap();
        Backup::of(&fixture).unwrap().write_to(folder.path()).unwrap();
        assert_eq!(outcome(&Engine::builder().dir(folder.path()).workers(workers).build().unwrap()), wanted);
    }
}
