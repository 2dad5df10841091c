//! The journal follows what is still needed, and not the history.

use serde_json::json;
use tallyflow::{Code, Engine, Inline, Limits, Pipeline, Transaction};
use tempfile::tempdir;

use crate::{at, install, open, rewrite, rows};

const MEGABYTE: u64 = 1 << 20;

fn bytes(engine: &Engine<Inline>) -> u64 {
    engine.stats().unwrap().storage.unwrap().bytes
}

/// A hundred rows of about a kilobyte each.
fn write(engine: &Engine<Inline>, dataset: &str, first: i64, id: impl Fn(i64) -> i64) {
    let row = |at_second| json!({"id": id(at_second), "ts": at(at_second), "text": "x".repeat(1_000)});
    engine
        .commit((first..first + 100).fold(Transaction::new(), |all, second| all.insert(dataset, row(second))))
        .unwrap();
}

#[test]
fn rows_that_are_written_over_take_no_room() {
    let folder = tempdir().unwrap();
    let engine = install(
        folder.path(),
        "{datasets: {t: {key: id}}, from: t, pipe: {op: aggregate, aggs: {fn: max, field: ts}}}",
    );
    for round in 0..100 {
        write(&engine, "t", round * 100, |second| second % 100);
        assert!(bytes(&engine) < 3 * MEGABYTE / 2);
    }
    drop(engine);
    assert_eq!(rows(&open(folder.path()).unwrap(), "main"), r#"[{"max":"1970-01-01T02:46:39Z"}]"#);
}

#[test]
fn room_comes_back_when_rows_expire_even_after_a_restart() {
    let folder = tempdir().unwrap();
    let engine = install(folder.path(), "datasets: {t: {expire: {field: ts, after: 1d}}}");
    (0..50).for_each(|round| write(&engine, "t", round * 100, |second| second));
    rewrite(&engine);
    drop(engine);
    let engine = open(folder.path()).unwrap();
    assert!(bytes(&engine) > 4 * MEGABYTE);
    engine.commit(Transaction::new().advance("t", at(1_000_000))).unwrap();
    assert!(bytes(&engine) < 1_000);
}

#[test]
fn rows_of_a_stream_stay_only_while_a_view_needs_them() {
    let stream =
        "{columns: {id: int, ts: timestamp, text: text}, closed: true, keepRows: false, time: {field: ts}}";
    for (view, is_for_ever) in [
        (
            "emit: final, pipe: [{op: timeBucket, field: ts, interval: 1m, as: m}, {op: aggregate, keys: m}]",
            false,
        ),
        (
            "emit: final, pipe: {op: window, fn: count, as: n, orderBy: ts, frame: {mode: range, preceding: 1m}}",
            false,
        ),
        (
            "emit: final, pipe: {op: lookup, dataset: t, on: {left: id, right: id}, prefix: r, asOf: {left: ts, right: ts}}",
            false,
        ),
        ("emit: final, pipe: {op: window, fn: lag, field: id, as: n, orderBy: ts}", true),
        ("pipe: {op: aggregate, aggs: {fn: count}}", true),
    ] {
        let (folder, mut limits) = (tempdir().unwrap(), Limits::default());
        limits.history_rows = 0;
        let engine = Engine::builder().limits(limits).dir(folder.path()).build_inline().unwrap();
        engine
            .install(
                &Pipeline::from_yaml(&format!("{{datasets: {{t: {stream}}}, from: t, {view}}}")).unwrap(),
            )
            .unwrap();
        (0..30).for_each(|round| write(&engine, "t", round * 100, |second| second % 7));
        rewrite(&engine);
        assert!(
            if is_for_ever { bytes(&engine) > 3_000_000 } else { bytes(&engine) < 400_000 },
            "{view}: {}",
            bytes(&engine)
        );
        engine.drop_view("main").unwrap();
        assert!(bytes(&engine) < MEGABYTE, "{view}");
    }
}

#[test]
fn rewrite_that_fails_loses_nothing_and_is_tried_again() {
    let folder = tempdir().unwrap();
    let engine = install(folder.path(), "datasets: {t: {key: id}}");
    let (obstacle, storage) =
        (folder.path().join("tallyflow.journal.new"), || engine.stats().unwrap().storage.unwrap());
    std::fs::create_dir(&obstacle).unwrap();
    (0..20).for_each(|round| write(&engine, "t", round * 100, |_| 1));
    assert!(storage().rewrites == 0 && storage().rewrite_error.unwrap().code() == Code::Storage);
    std::fs::remove_dir(obstacle).unwrap();
    (0..8).for_each(|round| write(&engine, "t", round * 100, |_| 1));
    assert!(storage().rewrites == 1 && storage().rewrite_error.is_none());
}
