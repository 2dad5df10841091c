//! Views, indexes and large reads are made in slices, while everything else goes on.
//!
//! An inline engine with small slices does one of them in each call, so a test decides what comes between.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::json;
use tallyflow::{Cancel, Code, Engine, Host, Inline, Install, Pipeline, Transaction};

use crate::support::*;

const TOTAL: &str = "{op: aggregate, aggs: {fn: sum, field: x}}";

/// The dataset `t`, with so many rows of `x: 1`, in an engine whose slices have ten rows.
fn sliced(rows: i64) -> Fixture {
    let fixture = built(Engine::builder().slice_rows(10), "datasets: {t: {key: id}}");
    fixture.fill(rows, |id| json!({"id": id, "g": id % 7, "x": 1}));
    fixture
}

fn start<H: Host>(engine: &Engine<H>, document: &str) -> Install<H> {
    engine.start_install(&Pipeline::from_yaml(document).unwrap()).unwrap()
}

fn is_ready(install: &Install<Inline>) -> bool {
    install.wait_timeout(Duration::ZERO).unwrap()
}

fn names(fixture: &Fixture) -> Vec<String> {
    fixture.engine.list().unwrap().views.into_iter().map(|view| view.name).collect()
}

#[test]
fn a_new_view_is_listed_with_its_progress_and_a_read_waits_for_it() {
    let fixture = sliced(300);
    let install = start(&fixture.engine, &format!("{{from: t, pipe: {TOTAL}}}"));
    let progress = || fixture.engine.view_info("main").unwrap().unwrap().building.unwrap();
    let (first, _, second) = (progress(), fixture.update(r#"{"id": 0, "x": 101}"#), progress());
    assert!(0.0 < first && first < second && second < 0.5, "{first} {second}");
    assert_eq!(fixture.main().without_waiting().snapshot().unwrap_err().code(), Code::Building);

    assert_eq!(fixture.rows(), "400");
    assert!(is_ready(&install) && install.progress() == 1.0);
    assert_eq!(fixture.engine.view_info("main").unwrap().unwrap().building, None);
}

#[test]
fn the_old_definition_serves_until_the_new_one_takes_over_at_one_version() {
    let fixture = sliced(300);
    fixture.install("{from: t, pipe: {op: aggregate, aggs: {fn: count, as: n}}}").unwrap();
    let events = fixture.main().subscribe().unwrap();
    let install =
        start(&fixture.engine, "{from: t, pipe: {op: aggregate, aggs: {fn: sum, field: x, as: n}}}");
    let mut rows = 300;
    while !is_ready(&install) {
        fixture.insert(&format!(r#"[{{"id": {rows}, "x": 1000}}]"#));
        rows += 1;
    }

    let seen = Vec::from_iter(
        events.try_iter().map(|event| event.changes()[0].row().deserialize::<(i64,)>().unwrap().0),
    );
    let (counts, sums) = seen.split_at(seen.partition_point(|n| *n < 1_000));
    assert!(counts.len() > 10 && counts.iter().copied().eq(300..300 + counts.len() as i64), "{seen:?}");
    assert_eq!(sums[0], 300 + 1_000 * (counts.len() as i64 - 1));
    assert_eq!(fixture.rows(), (300 + 1_000 * (rows - 300)).to_string());
}

#[test]
fn each_way_to_stop_a_build_leaves_nothing() {
    let document =
        "{datasets: {u: {key: id}}, from: t, pipe: [{op: join, dataset: u, on: {left: g, right: id}}]}";
    let fixture = sliced(100_000);
    let bytes = fixture.engine.counters().unwrap().bytes;
    let stops: [&dyn Fn(Install<Inline>); 3] = [
        &drop,
        &|install| {
            fixture.engine.drop_view("main").unwrap();
            assert_eq!(install.wait().unwrap_err().code(), Code::Cancelled);
        },
        &|install| {
            let cancel = Cancel::new();
            cancel.cancel();
            assert_eq!(install.wait_unless(&cancel).unwrap_err().code(), Code::Cancelled);
        },
    ];
    for stop in stops {
        let install = start(&fixture.engine, document);
        assert!((0..20).all(|_| !is_ready(&install)));
        assert!(fixture.engine.counters().unwrap().bytes > bytes);
        stop(install);
        fixture.engine.version().unwrap();
        assert_eq!(fixture.engine.counters().unwrap().bytes, bytes);
        let listing = fixture.engine.list().unwrap();
        assert_eq!((listing.views.len(), listing.datasets.len()), (0, 1));
    }
}

#[test]
fn a_later_definition_supersedes_one_that_is_being_built_and_the_same_one_joins_it() {
    let fixture = sliced(300);
    let first = start(&fixture.engine, "{from: t}");
    let second = start(&fixture.engine, &format!("{{from: t, pipe: {TOTAL}}}"));
    let third = start(&fixture.engine, &format!("{{from: t, pipe: {TOTAL}}}"));
    assert_eq!(first.wait().unwrap_err().code(), Code::Cancelled);
    drop(second);
    third.wait().unwrap();
    assert_eq!((fixture.rows(), fixture.stage(1).accumulator_updates), ("300".into(), 300));
}

#[test]
fn a_view_can_be_installed_over_one_that_is_being_built_and_goes_if_that_does() {
    for is_finished in [true, false] {
        let fixture = sliced(300);
        let below = start(&fixture.engine, "views: {below: {from: t}}");
        let above = start(&fixture.engine, &format!("{{from: below, pipe: {TOTAL}}}"));
        assert_eq!(fixture.engine.drop_dataset("t").unwrap_err().code(), Code::InUse);
        assert_eq!(fixture.engine.drop_view("below").unwrap_err().code(), Code::InUse);
        if is_finished {
            below.detach();
            above.wait().unwrap();
            assert_eq!(
                (fixture.rows(), names(&fixture)),
                ("300".into(), vec!["below".into(), "main".into()])
            );
        } else {
            drop(below);
            assert!(above.wait().unwrap_err().message().contains("`below`"));
            assert_eq!((names(&fixture).len(), fixture.engine.list().unwrap().datasets.len()), (0, 1));
        }
    }
}

#[test]
fn a_small_build_does_not_wait_behind_a_large_one() {
    let fixture = sliced(3_000);
    let large = start(&fixture.engine, "{from: t}");
    fixture.install("datasets: {u: {}}").unwrap();
    fixture.insert_into("u", r#"[{"x": 1}]"#).install("views: {small: {from: u}}").unwrap();
    assert!(!is_ready(&large));
}

#[test]
fn no_operator_goes_over_its_rows_again_for_each_slice() {
    const ROWS: u64 = 3_000;
    let stages = [
        // The rank is read, and so is stored.
        "{op: window, fn: rank, orderBy: id, as: r}, {op: filter, where: r > 0}",
        "{op: window, fn: share, field: x, as: s}",
        "{op: compute, as: y, expr: x + 1}, {op: sheet, formulas: [{as: all, reduce: sum(y)}, {as: s, expr: y / all}]}, {op: sort, by: s}",
    ];
    for (at, stages) in stages.into_iter().enumerate() {
        // Slices of ten rows would not be let grow.
        let fixture = if at == 1 { document("datasets: {t: {key: id}}") } else { sliced(0) };
        fixture.fill(ROWS as i64, |id| json!({"id": id, "x": 1}));
        fixture.install(&format!("{{from: t, pipe: [{stages}]}}")).unwrap();
        let stats = fixture.main().stats().unwrap();
        let work: u64 = stats.stages.iter().map(|stage| stage.rows_touched + stage.cells_evaluated).sum();
        assert!((ROWS..10 * ROWS).contains(&work), "{stages}: {work}");
    }
}

#[test]
fn a_write_to_a_stream_waits_for_the_views_that_must_see_it() {
    let fixture = built(
        Engine::builder().slice_rows(10),
        "datasets: {s: {keepRows: false, closed: true, columns: {k: int}}, t: {key: id, closed: true, columns: {id: int, g: int}}}",
    );
    fixture.fill(300, |id| json!({"id": id, "g": id % 3}));
    let pipe = "[{op: join, dataset: t, on: {left: k, right: g}}, {op: aggregate, aggs: {fn: count}}]";
    let install = start(&fixture.engine, &format!("{{from: s, pipe: {pipe}}}"));
    assert!(!is_ready(&install));
    fixture.insert_into("s", r#"[{"k": 1}]"#);
    assert!(is_ready(&install));
    assert_eq!(fixture.rows(), "100");
}

#[test]
fn a_final_view_that_is_replaced_in_slices_sends_each_row_once() {
    let dataset = "datasets: {t: {time: {field: ts, lateness: 0s}, columns: {ts: timestamp}}}";
    let view = |stage: &str| format!("{{from: t, emit: final, pipe: [{stage}]}}");
    let fixture = built(Engine::builder().slice_rows(10), dataset);
    fixture.install(&view("")).unwrap();
    let events = fixture.main().subscribe().unwrap();
    let add =
        |n: i64| fixture.engine.commit(Transaction::new().insert("t", json!({"n": n, "ts": at(n)}))).unwrap();
    for n in 0..200 {
        add(n);
    }
    let install = start(&fixture.engine, &view("{op: filter, where: n >= 0}"));
    for n in 200..300 {
        add(n);
    }
    assert!(is_ready(&install));
    let sent = events
        .try_iter()
        .flat_map(|event| Vec::from_iter(event.changes().iter().map(|change| change.row().get("n"))));
    assert_eq!(Vec::from_iter(sent), Vec::from_iter((0..299).map(|n| Some(n.into()))));
}

#[test]
fn large_reads_and_snapshots_are_of_one_version_while_writes_go_on() {
    const ROWS: i64 = 400;
    let stages = [
        "",
        "{op: window, fn: row_number, orderBy: id, as: r}",
        "{op: aggregate, keys: [id, g], aggs: {fn: sum, field: x, as: x}, regime: lazy}",
    ];
    for (workers, stage) in [1, 3].into_iter().flat_map(|workers| stages.map(|stage| (workers, stage))) {
        let engine = Engine::builder().workers(workers).slice_rows(5).build().unwrap();
        start(&engine, &format!("{{datasets: {{t: {{key: id}}}}, from: t, pipe: [{stage}]}}"))
            .wait()
            .unwrap();
        // At each version, the values of `x` in either group add up to that version.
        let row = |id: i64, x: i64| json!({"id": id, "g": id % 2, "x": x});
        engine
            .commit(
                (0..ROWS).fold(Transaction::new(), |rows, id| rows.insert("t", row(id, i64::from(id < 2)))),
            )
            .unwrap();
        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let mut xs = Vec::from_iter((0..ROWS).map(|id| i64::from(id < 2)));
                for step in (0..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                    let mut pair = Transaction::new();
                    for id in [0, 1].map(|g| (step * 74 + g) % ROWS) {
                        xs[id as usize] += 1;
                        pair = pair.insert("t", row(id, xs[id as usize]));
                    }
                    engine.commit(pair).unwrap();
                }
            });
            let total = |rows: &mut dyn Iterator<Item = &tallyflow::Row>| {
                rows.map(|row| row.get("x").unwrap().as_f64().unwrap() as u64).sum::<u64>()
            };
            let read = || {
                let whole = engine.view("main").unwrap().snapshot().unwrap();
                let half = engine.view("main").unwrap().matching("g", 1).snapshot().unwrap();
                let first = engine.subscribe("main").unwrap().recv().unwrap();
                [
                    (whole.rows.len(), total(&mut whole.rows.iter()), 2 * whole.version),
                    (2 * half.rows.len(), total(&mut half.rows.iter()), half.version),
                    (
                        first.changes().len(),
                        total(&mut first.changes().iter().map(|change| change.row())),
                        2 * first.version(),
                    ),
                ]
            };
            let read_through_many_writes = || {
                let mut reads = Vec::from(read());
                let first = engine.version().unwrap();
                while engine.version().unwrap() < first + 50 {
                    reads.extend(read());
                }
                reads
            };
            let reads = std::panic::catch_unwind(std::panic::AssertUnwindSafe(read_through_many_writes));
            is_done.store(true, Ordering::Relaxed);
            for (rows, total, expected) in reads.unwrap() {
                assert_eq!((rows, total), (ROWS as usize, expected), "{workers} {stage}");
            }
        });
    }
}
