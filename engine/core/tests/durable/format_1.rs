//! The journals that format 1 was released with, which every release must open. Never write them again.
//!
//! Between them they have every kind of record and of value, as they are written anew and as they are appended.

use serde_json::json;
use tallyflow::{Engine, Limits, Transaction, Value};
use tempfile::tempdir;

use crate::{at, first_id, insert, journal, open, rows};

#[test]
fn format_1_opens_whole() {
    let folder = tempdir().unwrap();
    std::fs::write(journal(folder.path()), include_bytes!("format-1.journal")).unwrap();
    let engine = open(folder.path()).unwrap();
    assert_eq!((engine.version().unwrap(), engine.position("log").unwrap()), (4, Some(Value::Int(42))));
    let things = engine.view("things").unwrap().read::<(String,)>().unwrap();
    assert_eq!(
        Vec::from_iter(things.into_iter().map(|(thing,)| thing)).join("; "),
        "1 false; 2 true; 3 -5; 4 300; 5 70000; 6 1099511627776; 7 0.1; 8 1.50; 9 12345678901.5; \
         10 123456789012345678901.5; 11 2026-03-01; 12 1970-01-01T00:00:01Z; 13 é; 14 longlonglonglonglonglong; \
         15 high1; 17 {\"a\":[1,null]}"
    );
    assert_eq!(rows(&engine, "notes"), r#"[{"price":1.5}]"#);
    assert_eq!(rows(&engine, "recent"), r#"[{"id":2}]"#);
    let stats = engine.stats().unwrap();
    let payments = stats.datasets.iter().find(|dataset| dataset.name == "payments").unwrap();
    assert_eq!((payments.watermark, payments.dropped_late, stats.views.len()), (Some(at(125)), 1, 4));

    let events = engine.view("totals").unwrap().after(0).subscribe().unwrap();
    engine.commit(Transaction::new().insert("bag", json!({"price": 2})).end_streams()).unwrap();
    let sent = events.try_iter().map(|event| format!("{} {}", event.version(), event.changes()[0].row()));
    assert_eq!(
        Vec::from_iter(sent),
        [
            r#"1 {"minute":"1970-01-01T00:00:00Z","sum":1.25}"#,
            r#"4 {"minute":"1970-01-01T00:01:00Z","sum":2.50}"#,
            r#"5 {"minute":"1970-01-01T00:02:00Z","sum":4.00}"#
        ]
    );
    assert!(rows(&engine, "notes").ends_with(r#"{"price":2.00}]"#));
}

#[test]
fn format_1_keeps_its_idempotency_keys_and_its_event_ids() {
    let (folder, mut limits) = (tempdir().unwrap(), Limits::default());
    std::fs::write(journal(folder.path()), include_bytes!("format-1-keys.journal")).unwrap();
    limits.idempotency_seconds = usize::MAX;
    let engine = Engine::builder().limits(limits).dir(folder.path()).build_inline().unwrap();
    assert_eq!(engine.commit(insert(2).idempotency_key("once")).unwrap(), 1);
    assert_eq!(first_id(&engine, Some("0e8ba86fe961da7f-1")), None);
}

#[test]
fn migration_that_a_crash_cut_short_is_done_again() {
    let (folder, original) = (tempdir().unwrap(), include_bytes!("format-1.journal"));
    std::fs::write(journal(folder.path()), original).unwrap();
    let views = |engine: &Engine<_>| ["things", "notes", "recent"].map(|view| rows(engine, view));
    let wanted = views(&open(folder.path()).unwrap());
    let migrated = std::fs::read(journal(folder.path())).unwrap();
    assert_eq!((original[12], migrated[12]), (1, 2));
    // The header is written last, so it is still the old one.
    for length in (original.len()..migrated.len()).step_by(16).chain([migrated.len()]) {
        std::fs::write(journal(folder.path()), [&original[..], &migrated[original.len()..length]].concat())
            .unwrap();
        for _ in 0..2 {
            assert_eq!(views(&open(folder.path()).unwrap()), wanted, "{length}");
        }
    }
}
