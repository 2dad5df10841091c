//! Input that would take more memory than it may.

use std::io::Write;

use tallyflow::{Code, Engine, Pipeline, Transaction};
use tallyflow_sources::{File, register};

/// An engine whose input may take 5 MB.
pub fn small_engine() -> Engine {
    let mut limits = tallyflow::Limits::default();
    limits.memory_bytes = 10_000_000;
    register(Engine::builder()).limits(limits).build().unwrap()
}

/// A file must be refused for its memory, by name, and leave nothing reserved.
#[track_caller]
pub fn assert_too_large(name: &str, bytes: impl AsRef<[u8]>) {
    let engine = small_engine();
    let pipeline = Pipeline::from_yaml("from: t").unwrap();
    let file = File::read_within(name, bytes.as_ref(), engine.budget()).unwrap();
    let error = file.load(&pipeline, "t", &mut Transaction::new()).unwrap_err();
    let message = error.to_string();
    assert!(error.code() == Code::MemoryLimit && message.contains("`memory_bytes`"), "{message}");
    assert!(message.starts_with(name) && message.matches(name).count() == 1, "{message}");
    assert_eq!(engine.budget().reserved(), 0);
}

/// A document's source must be refused for its memory, in a message that has these words.
#[track_caller]
pub fn assert_source_too_large(document: &str, words: &str, follows: bool) {
    let engine = small_engine();
    let pipeline = Pipeline::from_yaml(document).unwrap();
    engine.install(&pipeline).unwrap();
    let intake = engine.intake(&pipeline);
    let outcome = if follows {
        intake.follow(Transaction::new()).map(drop)
    } else {
        intake.load(Transaction::new()).map(drop)
    };
    let error = outcome.unwrap_err();
    assert!(error.code() == Code::MemoryLimit && error.message().contains(words), "{error:?}");
    assert_eq!((engine.version().unwrap(), engine.budget().reserved()), (0, 0));
}

#[test]
fn text_that_swells_as_it_is_read_is_refused() {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(&[b'1'; 100_000]).unwrap();
    assert_too_large("packed.csv.gz", packed.finish().unwrap().repeat(1_000));
    assert_too_large("short.csv", format!("x\n{}", "1\n".repeat(500_000)));
    assert_too_large("wide.csv", "a,".repeat(50_000));
    assert_too_large("marked.csv", [&b"\xff\xfe"[..], &b"\xac\x20".repeat(1_200_000)].concat());
    assert_too_large("short.jsonl", "{}\n".repeat(500_000));
    assert_too_large("names.jsonl", String::from_iter((0..50_000).map(|n| format!("{{\"k{n}\": 1}}\n"))));
    assert_too_large("list.json", format!("[{{\"x\": [{}0]}}]", "0,".repeat(500_000)));
}

#[test]
fn stream_that_never_ends_is_refused() {
    let error = File::read_within("input", std::io::repeat(b'1'), small_engine().budget()).unwrap_err();
    assert_eq!(error.code(), Code::MemoryLimit);
}

#[test]
fn bad_rows_that_are_passed_over_count_too() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("bad.csv");
    std::fs::write(&path, format!("a,b\n1,2\n{}", "1,2,3\n".repeat(100_000))).unwrap();
    let document = format!("{{datasets: {{t: {{source: {{file: {path:?}, onBadRecord: skip}}}}}}, from: t}}");
    assert_source_too_large(&document, "bad.csv", false);
}

#[test]
#[cfg(feature = "xlsx")]
fn workbook_that_swells_is_refused() {
    let workbook = |fill: &dyn Fn(&mut rust_xlsxwriter::Worksheet)| {
        let mut book = rust_xlsxwriter::Workbook::new();
        fill(book.add_worksheet());
        book.save_to_buffer().unwrap()
    };
    let long = "x".repeat(30_000);
    let repeated = workbook(&|sheet| (0..500).for_each(|row| _ = sheet.write(row, 0, &long).unwrap()));
    assert_too_large("repeated.xlsx", repeated);
    let distinct =
        workbook(&|sheet| (0..200).for_each(|row| _ = sheet.write(row, 0, format!("{row}{long}")).unwrap()));
    assert_too_large("distinct.xlsx", distinct);
    let sparse = workbook(&|sheet| {
        sheet.write_row(0, 0, (0..2_000).map(|column| format!("c{column}"))).unwrap();
        (1..3_000).for_each(|row| _ = sheet.write_row(row, 0, [1, 2]).unwrap());
    });
    assert_too_large("sparse.xlsx", sparse);
}

#[test]
#[cfg(feature = "sqlite")]
fn sqlite_view_that_never_ends_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("db");
    let sql =
        "create view t as with recursive n(x) as (select 1 union all select x + 1 from n) select x from n";
    rusqlite::Connection::open(&path).unwrap().execute_batch(sql).unwrap();
    let document = format!("{{datasets: {{t: {{source: {{sqlite: {path:?}, table: t}}}}}}, from: t}}");
    assert_source_too_large(&document, "table `t`, row ", false);
}
