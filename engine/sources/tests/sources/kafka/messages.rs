//! Rows, changes and tombstones, and how they may be packed.

use serde_json::json;
use tallyflow::Transaction;
use tempfile::TempDir;

use super::{Topic, becomes_stale};
use crate::support::{Live, once};

#[test]
fn rows_and_their_tombstones() {
    let topic = Topic::new();
    assert_eq!(once(&topic.document("", "")).unwrap(), "");
    topic.send(
        0,
        &[("1", r#"{"id": 1}"#), ("2", r#"{"id": 2}"#), ("1", ""), ("2", r#"{"id": 2, "x": 0.50}"#)],
    );
    topic.send(1, &[("", r#"{"id": "k"}"#), ("", r#"{"id": 3}"#), ("k", ""), (r#"{"id": 3}"#, "")]);
    assert_eq!(
        once(&topic.document("key: id, columns: {x: decimal(2)}", "")).unwrap(),
        r#"{"x":0.50,"id":2}"#
    );
}

#[test]
fn changes() {
    let topic = Topic::new();
    let change = |op, row| json!({"op": op, "dataset": "t", "row": row});
    let list =
        json!([change("insert", json!({"id": 1, "x": 1})), change("insert", json!({"id": 2, "x": 2}))]);
    topic.send(0, &[("", list.to_string()), ("", change("update", json!({"id": 2, "x": 3})).to_string())]);
    let live = Live::start(&topic.document("key: id", "format: changes"), None).unwrap();
    assert_eq!(live.rows(), "1,1 2,3");
    topic.send(0, &[("", change("delete", json!({"id": 1})).to_string())]);
    live.becomes("2,3");
}

#[test]
fn a_bad_message_stops_the_source_at_its_offset_or_is_counted() {
    let (topic, store) = (Topic::new(), TempDir::new().unwrap());
    let start =
        |options| Live::start(&topic.document("columns: {x: int}", options), Some(store.path())).unwrap();
    let live = start("");
    topic.send(0, &[("", r#"{"x": 1}"#), ("", r#"{"x": "two"}"#), ("", "{"), ("", r#"{"x": 4}"#)]);
    let place = format!("the source of `t`: topic `{}`, partition 0", topic.name);
    live.says(&format!("stopped: {place}, offset 1: column `x`"));
    becomes_stale(&live, "offset 1: column `x`");
    assert_eq!(live.rows(), "1");
    drop(live);
    let live = start("onBadRecord: skip");
    assert_eq!(live.rows(), "1 4");
    live.says(&format!("skipped 2: {place}, offset 2: not JSON"));
}

#[test]
fn a_tombstone_finds_its_row_whether_the_key_is_a_number_or_text() {
    let topic = Topic::new();
    let date = r#"{"schema": {"type": "int32", "name": "io.debezium.time.Date"}, "payload": 1}"#;
    let dated =
        r#"{"schema": {"fields": [{"field": "id", "name": "io.debezium.time.Date"}]}, "payload": {"id": 1}}"#;
    topic.send(0, &[("", r#"{"id": "kept"}"#), (date, dated), (date, "")]);
    let keys = [
        ("42", json!("42")),
        ("43", json!(43)),
        (r#""44""#, json!("44")),
        (r#""45""#, json!(45)),
        ("1.50", json!("1.50")),
        ("007", json!("007")),
        ("12e999", json!("12e999")),
        ("true", json!("true")),
        ("null", json!("null")),
        (r#"{"schema": {"type": "int32"}, "payload": 46}"#, json!("46")),
    ];
    for (key, id) in keys {
        topic.send(0, &[(key, json!({"id": id}).to_string()), (key, String::new())]);
    }
    assert_eq!(once(&topic.document("key: id", "")).unwrap(), r#"{"id":"kept"}"#);
}

#[test]
fn a_tombstone_whose_key_cannot_name_a_row_is_refused() {
    let topic = Topic::new();
    topic.send(0, &[("42", "")]);
    assert!(once(&topic.document("key: [a, b]", "")).unwrap_err().contains("its key is one value"));
    // This is 42 as Java's `IntegerSerializer` writes it.
    topic.send(1, &[("\0\0\0*", "")]);
    assert!(once(&topic.document("key: id", "")).unwrap_err().contains("its key: this is not UTF-8 text"));
}

#[test]
fn json_is_read_within_schema_registrys_framing_and_avro_is_named() {
    let topic = Topic::new();
    let framed = |json: &str| format!("\0\0\0\x01\x02{json}");
    topic.send(0, &[("", framed(r#"{"id": 1}"#)), ("", framed(r#"{"id": 2}"#))]);
    topic.send(0, &[(&framed(r#"{"id": 1}"#), "")]);
    assert_eq!(once(&topic.document("key: id", "")).unwrap(), r#"{"id":2}"#);
    topic.send(0, &[("", framed("\x02\x06abc"))]);
    let refusal = once(&topic.document("key: id", "")).unwrap_err();
    assert!(
        refusal.contains("Schema Registry's framing, for schema 258") && refusal.contains("Avro"),
        "{refusal}"
    );
}

#[test]
fn every_compression_is_read() {
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        // tansu cannot give back Snappy from the storage that `.ci/kafka` uses.
        let mut topic = if codec == "snappy" { Topic::mock() } else { Topic::new() };
        topic.producer = topic.config().set("compression.type", codec).create().unwrap();
        // A batch that would not get shorter is sent as it is.
        let row = json!({"padding": "x".repeat(1_000)}).to_string();
        topic.send(0, &[("", &row)]);
        assert_eq!(once(&topic.document("", "")).unwrap(), row, "{codec}");
    }
}

#[test]
fn a_dataset_that_follows_a_topic_refuses_other_writes() {
    let topic = Topic::new();
    topic.send(0, &[("", r#"{"id": 1}"#)]);
    let live = Live::start(&topic.document("key: id", ""), None).unwrap();
    assert!(live.engine.commit(Transaction::new().insert("t", json!({"id": 2}))).is_err());
    assert_eq!(live.rows(), "1");
}
