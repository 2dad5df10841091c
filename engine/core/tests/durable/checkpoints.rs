//! What a checkpoint spares the next opening, and when it is not believed.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::json;
use tallyflow::extend::{Accumulator, Aggregate, Failure};
use tallyflow::{Code, Engine, EngineBuilder, Inline, Limits, Pipeline, Transaction, Value};
use tempfile::tempdir;

use crate::{checkpoint, files_named, insert, install, journal, open, rows};

const VIEW: &str = "
datasets: {t: {key: id}, groups: {key: g}}
from: t
pipe:
  - {op: compute, as: x, expr: counted(x)}
  - {op: lookup, dataset: groups, on: {left: g, right: g}, select: region}
  - {op: window, fn: sum, field: x, as: running, partitionBy: g, orderBy: id}
  - {op: aggregate, keys: region, aggs: [{fn: max, field: running}, {fn: count}]}
";

/// A folder that has had a clean stop, with a view that counts the rows which it has had to work on.
struct Counted {
    folder: tempfile::TempDir,
    calls: Arc<AtomicU64>,
    warnings: Arc<Mutex<Vec<String>>>,
    rows: String,
}

impl Counted {
    const ROWS: u64 = 30_000;

    fn new() -> Counted {
        let mut counted = Counted {
            folder: tempdir().unwrap(),
            calls: Arc::default(),
            warnings: Arc::default(),
            rows: String::new(),
        };
        let engine = counted.builder().functions_version("1").build_inline().unwrap();
        engine.install(&Pipeline::from_yaml(VIEW).unwrap()).unwrap();
        let groups =
            (0..50).fold(Transaction::new(), |all, g| all.insert("groups", json!({"g": g, "region": g % 3})));
        let row = |id| json!({"id": id, "g": id % 50, "x": id % 7});
        engine.commit((0..Counted::ROWS).fold(groups, |all, id| all.insert("t", row(id)))).unwrap();
        counted.rows = rows(&engine, "main");
        counted
    }

    fn builder(&self) -> EngineBuilder {
        let (calls, warnings) = (Arc::clone(&self.calls), Arc::clone(&self.warnings));
        let counted = move |arguments: &[Value]| {
            calls.fetch_add(1, Ordering::Relaxed);
            Ok(arguments[0].clone())
        };
        let builder = Engine::builder().dir(self.folder.path()).function("counted", 1, counted);
        builder.on_warning(move |warning| warnings.lock().unwrap().push(warning.to_string()))
    }

    /// The calls that it takes to open it, which must give the same rows.
    fn calls_to_open(&self, builder: EngineBuilder) -> u64 {
        self.calls.store(0, Ordering::Relaxed);
        let engine = builder.build().unwrap();
        assert_eq!(format!("{:?}", engine.view("main").unwrap().snapshot().unwrap().rows), self.rows);
        self.calls.load(Ordering::Relaxed)
    }
}

fn flip_a_bit(path: &Path) {
    let mut bytes = std::fs::read(path).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 4;
    std::fs::write(path, bytes).unwrap();
}

#[test]
fn opening_works_only_on_the_rows_that_came_after_the_checkpoint() {
    let mut counted = Counted::new();
    assert_eq!(counted.calls_to_open(counted.builder().functions_version("1")), 0);

    let (engine, crashed) =
        (counted.builder().functions_version("1").build_inline().unwrap(), tempdir().unwrap());
    engine.commit(Transaction::new().insert("t", json!({"id": -1, "g": 1, "x": 500}))).unwrap();
    engine.backup().unwrap().write_to(crashed.path()).unwrap();
    counted.rows = rows(&engine, "main");
    assert_eq!(counted.calls_to_open(counted.builder().dir(crashed.path()).functions_version("1")), 1);
}

#[test]
fn views_are_built_again_under_other_functions_or_workers() {
    let counted = Counted::new();
    assert_eq!(counted.calls_to_open(counted.builder().functions_version("2")), Counted::ROWS);
    assert_eq!(counted.calls_to_open(counted.builder().functions_version("2")), 0);
    assert_eq!(counted.calls_to_open(counted.builder().functions_version("2").workers(3)), Counted::ROWS);
    assert_eq!(counted.calls_to_open(counted.builder().functions_version("2").workers(3)), 0);
    for _ in 0..2 {
        assert_eq!(counted.calls_to_open(counted.builder()), Counted::ROWS);
    }
}

#[test]
fn cache_that_is_damaged_or_missing_is_built_again() {
    let counted = Counted::new();
    for damage in [flip_a_bit, |path: &Path| std::fs::remove_file(path).unwrap()] {
        files_named(counted.folder.path(), "cache").iter().for_each(|cache| damage(cache));
        counted.calls_to_open(counted.builder().functions_version("1"));
        let warnings = std::mem::take(&mut *counted.warnings.lock().unwrap());
        assert!(warnings[0].contains("view `main` is built again"), "{warnings:?}");
        assert_eq!(counted.calls_to_open(counted.builder().functions_version("1")), 0);
        assert!(counted.warnings.lock().unwrap().is_empty());
    }
}

#[test]
fn only_copy_that_is_damaged_or_has_no_journal_is_refused_and_left_as_it_is() {
    let counted = Counted::new();
    let state = files_named(counted.folder.path(), "state").remove(0);
    flip_a_bit(&state);
    for error in
        [counted.builder().build().unwrap_err(), tallyflow::repair(counted.folder.path()).unwrap_err()]
    {
        assert!(error.code() == Code::Damaged && error.message().contains(".state"), "{error}");
    }
    std::fs::remove_file(journal(counted.folder.path())).unwrap();
    assert!(counted.builder().build().unwrap_err().message().contains("its journal is missing"));
    assert!(state.exists());
}

#[test]
fn checkpoint_writes_only_what_has_changed() {
    let folder = tempdir().unwrap();
    let engine = install(
        folder.path(),
        "{datasets: {still: {key: id}, t: {key: id}}, from: still, pipe: {op: window, fn: row_number, as: n, orderBy: text}}",
    );
    let row = |id| json!({"id": id, "text": format!("{id:040}")});
    engine.commit((0..70_000).fold(Transaction::new(), |all, id| all.insert("still", row(id)))).unwrap();
    drop(engine);
    let files = || [files_named(folder.path(), "state"), files_named(folder.path(), "cache")].concat();
    let bytes = |files: &[PathBuf]| files.iter().map(|file| file.metadata().unwrap().len()).sum::<u64>();
    let first = bytes(&files());
    let written_for = |transaction| {
        let before = files();
        open(folder.path()).unwrap().commit(transaction).unwrap();
        bytes(&Vec::from_iter(files().into_iter().filter(|file| !before.contains(file))))
    };
    assert!(written_for(Transaction::new().insert("t", row(1))) < 1_000);
    assert!((1_000..first / 2).contains(&written_for(Transaction::new().insert("still", row(70_000)))));
    assert_eq!(open(folder.path()).unwrap().view("main").unwrap().snapshot().unwrap().rows.len(), 70_001);
}

/// A sum, which may be able to save itself.
#[derive(Clone)]
struct Sum(i64, bool);

impl Accumulator for Sum {
    fn add(&mut self, value: &Value) -> Result<(), Failure> {
        let Value::Int(int) = value else { return Err("it takes ints".into()) };
        self.0 += int;
        Ok(())
    }

    fn remove(&mut self, _value: &Value) -> Result<(), Failure> {
        Err("a stream has no deletes".into())
    }

    fn value(&self) -> Result<Value, Failure> {
        Ok(self.0.into())
    }

    fn save(&self) -> Option<Value> {
        self.1.then_some(self.0.into())
    }

    fn load(&mut self, saved: &Value) -> Result<(), Failure> {
        self.add(saved)
    }
}

#[test]
fn rows_of_a_stream_stay_on_disk_only_for_an_accumulator_that_cannot_be_saved() {
    for can_be_saved in [true, false] {
        let folder = tempdir().unwrap();
        let builder = Engine::builder()
            .dir(folder.path())
            .aggregate("own", Aggregate::invertible(Sum(0, can_be_saved)));
        let engine: Engine<Inline> = builder.clone().build_inline().unwrap();
        let document = "{datasets: {t: {columns: {x: int}, closed: true, keepRows: false}}, from: t, pipe: {op: aggregate, aggs: {fn: own, field: x}}}";
        engine.install(&Pipeline::from_yaml(document).unwrap()).unwrap();
        engine.commit((1..=10_000).fold(Transaction::new(), |all, x| all.then(insert(x)))).unwrap();
        checkpoint(&engine);
        assert_eq!(engine.stats().unwrap().storage.unwrap().bytes < 2_000, can_be_saved);
        drop(engine);
        let engine = builder.workers(2).build().unwrap();
        engine.commit(insert(1)).unwrap();
        assert_eq!(engine.view("main").unwrap().read::<(i64,)>().unwrap(), [(50_005_001,)]);
    }
}

#[test]
fn view_whose_rows_multiply_opens_in_the_memory_that_it_ran_in() {
    let (folder, crashed, mut limits) = (tempdir().unwrap(), tempdir().unwrap(), Limits::default());
    limits.memory_bytes = 16 << 20;
    let builder = Engine::builder().limits(limits);
    let engine = builder.clone().dir(folder.path()).build_inline().unwrap();
    let document = "{datasets: {t: {key: id}}, from: t, pipe: [{op: join, dataset: t, on: {left: k, right: k}, prefix: r}, {op: aggregate, aggs: {fn: count}}]}";
    engine.install(&Pipeline::from_yaml(document).unwrap()).unwrap();
    for first in (0..4_000).step_by(10) {
        engine
            .commit(
                (first..first + 10)
                    .fold(Transaction::new(), |all, id| all.insert("t", json!({"id": id, "k": 1}))),
            )
            .unwrap();
    }
    engine.backup().unwrap().write_to(crashed.path()).unwrap();
    drop(engine);
    for folder in [folder, crashed] {
        let allocated = allocation_counter::measure(|| {
            let engine = builder.clone().dir(folder.path()).build_inline().unwrap();
            assert_eq!(rows(&engine, "main"), r#"[{"count":16000000}]"#);
            engine
                .install(&Pipeline::from_yaml("{from: t, pipe: {op: aggregate, aggs: {fn: count}}}").unwrap())
                .unwrap();
        });
        assert!(allocated.bytes_max < 21 << 20, "{allocated:?}");
    }
}

#[test]
fn window_that_has_been_loaded_sheds_its_rows_as_ever() {
    let document = "{datasets: {t: {columns: {ts: timestamp, card: int}, closed: true, keepRows: false, time: {field: ts}}}, from: t, emit: final,
                     pipe: [{op: window, fn: count, as: n, partitionBy: card, orderBy: ts, frame: {mode: range, preceding: 5m}}, {op: filter, where: n > 1}]}";
    let folder = tempdir().unwrap();
    let partitions = Vec::from_iter((0..3).map(|round| {
        let engine = install(folder.path(), document);
        let payment = |card: i64| json!({"card": card, "ts": crate::at(card / 100)});
        let cards = if round == 0 { 0..30_000 } else { 20_000 + round * 10_000..30_000 + round * 10_000 };
        engine.commit(cards.fold(Transaction::new(), |all, card| all.insert("t", payment(card)))).unwrap();
        engine.stats().unwrap().views[0].stages[0].groups
    }));
    assert_eq!(partitions, [29_900, 30_000, 30_000]);
}
