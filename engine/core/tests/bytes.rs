//! The bytes that an engine counts are within a fifth of those that it has allocated, and go with its rows.
//! An inline engine allocates only on this thread, where that is measured.

use serde_json::{Value, json};
use tallyflow::{Engine, EngineBuilder, Inline, Pipeline, Transaction};

const ROWS: i64 = 12_000;

const COLUMNS: &str =
    "{id: int, g: int, few: int, x: int, f: float, at: {type: timestamp, unit: s}, note: text}";

/// A short row is held in place, and a long one is shared by all that have it.
#[derive(Clone, Copy, Debug)]
enum Width {
    Short,
    Long,
}

fn row(id: i64, width: Width) -> Value {
    let mut row = json!({"id": id, "g": id * 7 % 3_000, "few": id % 3, "x": id * 31 % 1_009, "at": id});
    if let Width::Long = width {
        row["note"] = json!(format!("{id:080}"));
        row["f"] = json!(id as f64 / 7.0);
    }
    row
}

fn growth(work: impl FnOnce()) -> i64 {
    allocation_counter::measure(work).bytes_current
}

fn counted(engine: &Engine<Inline>) -> i64 {
    engine.counters().unwrap().bytes as i64
}

fn start(builder: EngineBuilder, dataset: &str) -> Engine<Inline> {
    let engine = builder.build_inline().unwrap();
    let document = format!("datasets: {{t: {{columns: {COLUMNS}, closed: true, {dataset}}}}}");
    engine.install(&Pipeline::from_yaml(&document).unwrap()).unwrap();
    engine
}

fn install(engine: &Engine<Inline>, view: &str) {
    engine.install(&Pipeline::from_yaml(&format!("{{from: t, {view}}}")).unwrap()).unwrap();
}

fn write(engine: &Engine<Inline>, change: impl Fn(Transaction, i64) -> Transaction) {
    for batch in 0..ROWS / 200 {
        engine.commit((batch * 200..(batch + 1) * 200).fold(Transaction::new(), &change)).unwrap();
    }
}

/// Adds some rows and takes them away again.
fn write_one_batch(engine: &Engine<Inline>, width: Width) {
    engine.commit((0..400).fold(Transaction::new(), |all, id| all.insert("t", row(id, width)))).unwrap();
    engine.commit((0..400).fold(Transaction::new(), |all, id| all.delete("t", id))).unwrap();
}

/// How much the allocated bytes and the counted ones grow as `work` is done.
fn both(engine: &Engine<Inline>, work: impl FnOnce()) -> [i64; 2] {
    let before = counted(engine);
    [growth(work), counted(engine) - before]
}

#[track_caller]
fn assert_close([allocated, counted]: [i64; 2], what: &str) {
    assert!(allocated > 50_000, "{what} takes only {allocated} bytes");
    assert!((allocated - counted).abs() * 5 <= allocated, "{what}: {counted} are counted of {allocated}");
}

#[test]
fn a_dataset() {
    let expiring = "key: id, expire: {field: at, after: 1000d}";
    for (dataset, distinct) in [("key: id", ROWS), (expiring, ROWS), ("", ROWS), ("", 40)] {
        for width in [Width::Short, Width::Long] {
            let engine = start(Engine::builder(), dataset);
            let load = || write(&engine, |all, id| all.insert("t", row(id % distinct, width)));
            assert_close(both(&engine, load), &format!("{dataset}, {distinct}, {width:?}"));
            write(&engine, |all, id| match dataset {
                "" => all.delete("t", row(id % distinct, width)),
                _ => all.delete("t", id),
            });
            assert_eq!(counted(&engine), 0, "{dataset}");
        }
    }
}

/// Holds a view over stored rows to the allocator: what loading and reading take with it, less what they take without.
fn check_view(builder: fn() -> EngineBuilder, view: &str, read: fn(&Engine<Inline>)) {
    for width in [Width::Short, Width::Long] {
        let [bare, engine] = [0; 2].map(|_| start(builder(), "key: id"));
        install(&engine, view);
        let empty = counted(&engine);
        let load = |engine: &Engine<Inline>| write(engine, |all, id| all.insert("t", row(id, width)));
        // The buffers between operators keep their size from tick to tick, and are not state.
        for engine in [&bare, &engine] {
            write_one_batch(engine, width);
        }
        let without = both(&bare, || load(&bare));
        let with = both(&engine, || {
            load(&engine);
            read(&engine);
        });
        assert_close([0, 1].map(|at| with[at] - without[at]), &format!("{view}, {width:?}"));

        write(&engine, |all, id| all.delete("t", id));
        // A total is still there when it has no rows.
        assert!(
            counted(&engine) <= if empty == 0 { 0 } else { empty + 1_000 },
            "{view}: {} are left",
            counted(&engine)
        );
    }
}

fn check_stages(stages: &[&str]) {
    for stages in stages {
        check_view(Engine::builder, &format!("pipe: [{stages}]"), |_| {});
    }
}

#[test]
fn aggregates() {
    let aggs = [
        "{fn: count}, {fn: sum, field: x}",
        "{fn: avg, field: f}, {fn: variance, field: x}",
        "{fn: max, field: x}, {fn: count, field: note, distinct: true, as: notes}",
        "{fn: first, field: x}, {fn: last, field: note}",
        "{fn: median, field: x}",
    ];
    for aggs in aggs {
        let view = format!("pipe: {{op: aggregate, keys: g, aggs: [{aggs}]}}");
        check_view(Engine::builder, &view, |_| {});
    }
    check_stages(&["{op: aggregate, aggs: [{fn: min, field: id}, {fn: median, field: x}]}"]);
    let by_row = "pipe: {op: aggregate, keys: [id, note], aggs: {fn: sum, field: x}}";
    check_view(|| Engine::builder().cache_bytes(100_000), by_row, |_| {});
}

#[test]
fn joins() {
    let count = "{op: aggregate, aggs: {fn: count, field: few, distinct: true}}";
    let link = |op: &str, on: &str| format!("{{op: {op}, dataset: t, prefix: r_, on: {on}}}, {count}");
    check_stages(&[
        &link("join", "{left: g, right: id}"),
        &link("join", "{left: x, right: id}"),
        &link("join", "{left: id, right: g}"),
        &link("join", "{left: id, right: few}"),
        &link("lookup", "{left: id, right: g}"),
        &link("lookup", "{left: g, right: g}, asOf: {left: at, right: at}"),
        &format!("{{op: filter, where: x > 9}}, {}", link("join", "{left: g, right: id}")),
        "{op: related, dataset: t, on: {left: id, right: g}, aggs: {fn: count}, regime: lazy}",
    ]);
}

#[test]
fn orders_and_windows() {
    check_stages(&[
        "{op: sort, by: x}, {op: limit, n: 5}",
        "{op: topPerGroup, n: 2, partitionBy: g, by: x}",
        "{op: window, fn: lag, field: x, as: y, orderBy: x}",
        "{op: window, fn: lag, field: x, as: y, orderBy: x, partitionBy: g}",
        "{op: window, fn: max, field: f, as: y, orderBy: id, frame: {preceding: 500}}",
        "{op: window, fn: median, field: x, as: y, partitionBy: g}",
    ]);
    let running = "pipe: {op: window, fn: running_sum, field: f, as: y, orderBy: x}";
    check_view(Engine::builder, running, |engine| drop(engine.view("main").unwrap().snapshot().unwrap()));
}

#[test]
fn sheets() {
    let mean = "{op: sheet, formulas: [{as: mean, reduce: avg(x)}, {as: double, expr: x * 2}]}";
    check_stages(&[
        mean,
        &format!("{mean}, {{op: filter, where: x > mean}}"),
        &format!("{mean}, {{op: limit, n: 1}}"),
    ]);
}

#[test]
fn stores_and_failing_rows() {
    fn read_some(engine: &Engine<Inline>) {
        let main = || engine.view("main").unwrap();
        for query in [main().limit(5), main().matching("g", 7), main().matching("id", 7)] {
            query.snapshot().unwrap();
        }
    }
    for pipe in
        ["[]", "{op: compute, as: y, expr: x + 1}", "{op: window, fn: lag, field: x, as: y, orderBy: x}"]
    {
        check_view(Engine::builder, &format!("pipe: {pipe}"), |_| {});
        check_view(Engine::builder, &format!("pipe: {pipe}"), read_some);
    }
    check_view(Engine::builder, "onError: skip, pipe: {op: filter, where: x / 0 > 1}", |_| {});
}

#[test]
fn the_operators_of_final_views() {
    let bucket = "{op: timeBucket, field: at, interval: 1h, as: hour}";
    let pipes = [
        ("1000d", "[]".into()),
        ("1000d", format!("[{bucket}, {{op: aggregate, keys: [hour, g], aggs: {{fn: sum, field: x}}}}]")),
        (
            "0s",
            "{op: window, fn: sum, field: x, as: y, partitionBy: g, orderBy: at, frame: {mode: range, preceding: 1d}}"
                .into(),
        ),
        (
            "0s",
            "{op: lookup, dataset: t, prefix: r_, on: {left: g, right: g}, asOf: {left: at, right: at}}"
                .into(),
        ),
    ];
    for (lateness, pipe) in pipes {
        for width in [Width::Short, Width::Long] {
            let mut limits = tallyflow::Limits::default();
            limits.history_rows = 1;
            let stream = format!("keepRows: false, time: {{field: at, lateness: {lateness}}}");
            let engine = start(Engine::builder().limits(limits), &stream);
            install(&engine, &format!("emit: final, pipe: {pipe}"));
            let load = || write(&engine, |all, id| all.insert("t", row(id, width)));
            assert_close(both(&engine, load), &format!("{pipe}, {width:?}"));
        }
    }
}
