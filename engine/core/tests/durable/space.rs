//! The disk follows what is still needed, and not the history.

use std::sync::{Arc, Mutex};

use serde_json::json;
use tallyflow::{Code, Engine, Inline, Limits, Pipeline, Transaction};
use tempfile::tempdir;

use crate::disk::Disk;
use crate::{at, checkpoint, install, open, rows};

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
    checkpoint(&engine);
    drop(engine);
    let engine = open(folder.path()).unwrap();
    assert!(bytes(&engine) > 4 * MEGABYTE);
    engine.commit(Transaction::new().advance("t", at(1_000_000))).unwrap();
    assert!(bytes(&engine) < 1_000);
}

#[test]
fn rows_of_a_stream_take_no_room_under_any_view() {
    let stream =
        "{columns: {id: int, ts: timestamp, text: text}, closed: true, keepRows: false, time: {field: ts}}";
    for view in [
        "emit: final, pipe: [{op: timeBucket, field: ts, interval: 1m, as: m}, {op: aggregate, keys: m}]",
        "emit: final, pipe: {op: window, fn: count, as: n, orderBy: ts, frame: {mode: range, preceding: 1m}}",
        "emit: final, pipe: {op: lookup, dataset: t, on: {left: id, right: id}, prefix: r, asOf: {left: ts, right: ts}}",
        "emit: final, pipe: {op: window, fn: lag, field: id, as: n, orderBy: ts}",
        "pipe: {op: aggregate, keys: id, aggs: [{fn: count}, {fn: max, field: ts}, {fn: last, field: text}]}",
        "pipe: [{op: sort, by: {field: ts, dir: desc}}, {op: limit, n: 5}]",
        "pipe: {op: distinct, by: id}",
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
        checkpoint(&engine);
        assert!(bytes(&engine) < 300_000, "{view}: {}", bytes(&engine));
    }
}

#[test]
fn checkpoint_that_fails_is_told_of_once_and_tried_again_with_no_write() {
    let (folder, (warn, warnings)) = (tempdir().unwrap(), std::sync::mpsc::channel());
    let builder = Engine::builder().on_warning(move |warning| warn.send(warning.to_string()).unwrap());
    let engine = builder.dir(folder.path()).checkpoint_bytes(0).build().unwrap();
    let obstacle = folder.path().join("tallyflow.journal.new");
    std::fs::create_dir(&obstacle).unwrap();
    engine.install(&Pipeline::from_yaml("datasets: {t: {}}").unwrap()).unwrap();
    (0..20).for_each(|x| _ = engine.commit(crate::insert(x)).unwrap());
    assert_eq!(engine.stats().unwrap().storage.unwrap().rewrite_error.unwrap().code(), Code::Storage);
    assert!(
        matches!(&Vec::from_iter(warnings.try_iter())[..], [only] if only.contains("a checkpoint has failed"))
    );
    std::fs::remove_dir(obstacle).unwrap();
    let has_checkpoint = |_| {
        std::thread::sleep(std::time::Duration::from_millis(50));
        !crate::files_named(folder.path(), "state").is_empty()
    };
    assert!((0..400).any(has_checkpoint));
}

#[test]
fn full_disk_refuses_writes_serves_reads_and_heals_when_rows_are_deleted() {
    let (disk, warnings) = (Disk::default(), Arc::new(Mutex::new(Vec::new())));
    let told = Arc::clone(&warnings);
    let builder = Engine::builder().on_warning(move |warning| told.lock().unwrap().push(warning.to_string()));
    let engine = builder.dir_on(Arc::new(disk.clone()), "/data").build_inline().unwrap();
    let document = "{datasets: {t: {key: id}}, from: t, pipe: {op: aggregate, aggs: {fn: count}}}";
    engine.install(&Pipeline::from_yaml(document).unwrap()).unwrap();
    disk.state().capacity = Some(6 * MEGABYTE as usize);
    let add = |id: i64| {
        engine.commit(Transaction::new().insert("t", json!({"id": id, "text": "x".repeat(10_000)})))
    };
    let fill = |first| (first..).take_while(|id| add(*id).is_ok()).count() as i64;

    for _ in 0..2 {
        let count = fill(0);
        assert!(count > 400, "{count}");
        assert_eq!(add(count).unwrap_err().code(), Code::DiskFull);
        assert_eq!(rows(&engine, "main"), format!(r#"[{{"count":{count}}}]"#));
        assert!(warnings.lock().unwrap().pop().unwrap().contains("a checkpoint has failed"));
        (0..count).for_each(|id| _ = engine.commit(Transaction::new().delete("t", id)).unwrap());
        assert!(disk.state().used() < 2 * MEGABYTE as usize, "{}", disk.state().used());
    }
    let count = fill(0);
    disk.state().capacity = None;
    add(count).unwrap();
}
