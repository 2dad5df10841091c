//! What `counters` says of an engine. `tests/bytes.rs` holds its bytes to an allocator's.

use std::sync::{Arc, Barrier};
use std::time::Duration;

use serde_json::json;
use tallyflow::{Engine, Pipeline, Transaction};

use crate::support::*;

const BY_G: &str = "{op: aggregate, keys: g, aggs: {fn: count}}";

#[test]
fn rows_and_bytes_are_added_up_over_the_workers_and_a_shared_part_counts_once() {
    let engine = Engine::builder().workers(3).build().unwrap();
    let install = |name: &str| {
        let document =
            format!("{{datasets: {{t: {{key: id}}}}, views: {{{name}: {{from: t, pipe: {BY_G}}}}}}}");
        engine.install(&Pipeline::from_yaml(&document).unwrap()).unwrap();
    };
    install("one");
    engine
        .commit(
            (0..900).fold(Transaction::new(), |all, id| all.insert("t", json!({"id": id, "g": id % 300}))),
        )
        .unwrap();
    let alone = engine.counters().unwrap();
    assert_eq!((alone.version, alone.rows, alone.datasets[0].rows, alone.views[0].rows), (1, 900, 900, 300));
    assert_eq!(alone.bytes, alone.datasets[0].bytes + alone.views[0].bytes);

    install("two");
    let both = engine.counters().unwrap();
    let two = both.view("two").unwrap();
    assert_eq!((both.bytes, two.bytes, two.rows), (alone.bytes, alone.views[0].bytes, 300));
}

#[test]
fn lag_is_that_of_the_slowest_subscriber_even_once_its_events_have_merged() {
    let fixture = pipe(BY_G);
    let lag = || fixture.engine.counters().unwrap().views[0].lag;
    let [quick, slow] = [100, 2].map(|buffer| fixture.main().buffer(buffer).subscribe().unwrap());
    assert_eq!((drain(&quick).len(), drain(&slow).len(), lag()), (1, 1, 0));
    for id in 0..10 {
        fixture.insert(&format!(r#"{{"id": {id}, "g": 1}}"#));
    }
    drain(&quick);
    let lags = [0; 3].map(|_| (lag(), slow.try_recv()).0);
    assert_eq!((lags, lag()), ([10, 9, 8], 0));
}

#[test]
fn time_goes_to_the_views_that_a_change_concerns() {
    let fixture = document(&format!("views: {{busy: {{from: t, pipe: {BY_G}}}, idle: {{from: u}}}}"));
    let times = || ["busy", "idle"].map(|name| fixture.engine.counters().unwrap().view(name).unwrap().time);
    fixture.insert(r#"{"g": 1}"#);
    let before = times();
    let after = (fixture.insert(r#"{"g": 2}"#), times()).1;
    assert!(after[0] > before[0] && after[1] == before[1], "{before:?} and {after:?}");
}

#[test]
fn the_queues_depth_is_the_work_that_was_waiting() {
    let gate = Arc::new(Barrier::new(2));
    let held = Arc::clone(&gate);
    let hold = move |_: &[tallyflow::Value]| {
        held.wait();
        held.wait();
        Ok(tallyflow::Value::Null)
    };
    let engine = Engine::builder().function("hold", 1, hold).build().unwrap();
    engine
        .install(&Pipeline::from_yaml("{from: t, pipe: {op: compute, as: y, expr: hold(x)}}").unwrap())
        .unwrap();
    _ = engine.send(Transaction::new().insert("t", json!({"x": 1})));
    gate.wait();
    for _ in 0..3 {
        _ = engine.send(Transaction::new());
    }
    let depth = std::thread::scope(|scope| {
        let counters = scope.spawn(|| engine.counters().unwrap());
        // The call can only be seen to have been made by its joining the queue.
        std::thread::sleep(Duration::from_millis(500));
        gate.wait();
        counters.join().unwrap().queue_depth
    });
    assert_eq!((depth, engine.counters().unwrap().queue_depth), (3, 0));
}

#[test]
fn rows_that_are_skipped_count_at_their_stage_and_only_the_first_are_shown() {
    let fixture =
        document("{datasets: {t: {key: id}}, from: t, onError: skip, pipe: {op: filter, where: 1 / x > 0}}");
    fixture.fill(5_000, |id| json!({"id": id, "x": 0})).delete(0..50);
    let stage = fixture.stage(1);
    let shown = Vec::from_iter(
        stage.blanked.first().iter().map(|error| error.row.as_ref().unwrap().get("id").unwrap()),
    );
    assert_eq!((stage.blanked.count(), shown), (4_950, Vec::from_iter((50..150).map(Into::into))));
    assert!(stage.bytes > 4_950 * 100, "{}", stage.bytes);
    assert_eq!(fixture.delete(0..5_000).stage(1).bytes, 0);
}
