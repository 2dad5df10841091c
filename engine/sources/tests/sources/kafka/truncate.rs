//! Debezium's truncate, among partitions that have no order between them.

use serde_json::{Value as Json, json};
use tempfile::TempDir;

use super::simulated::Broker;
use super::{Topic, becomes_current};
use crate::support::{Live, once};

fn insert(id: u32, source: Json) -> (&'static str, String) {
    ("", json!({"op": "c", "after": {"id": id}, "source": source}).to_string())
}

fn truncate(source: Json) -> (&'static str, String) {
    ("", json!({"op": "t", "source": source}).to_string())
}

#[test]
fn it_removes_just_the_earlier_rows_whichever_partition_is_read_first() {
    let sources: [fn(u32) -> Json; 4] = [
        |at| json!({"lsn": at, "ts_ms": 5}),
        |at| json!({"file": format!("binlog.{:06}", at / 4), "pos": at % 4, "row": 0}),
        |at| json!({"scn": at.to_string()}),
        |at| json!({"ts_ms": at}),
    ];
    for source in sources {
        let (topic, store) = (Topic::new(), TempDir::new().unwrap());
        let document = topic.document("key: id", "format: debezium");
        let insert = |at| insert(at, source(at));
        let live = Live::start(&document, Some(store.path())).unwrap();
        topic.send(0, &[insert(1), insert(4), insert(5)]);
        live.becomes("1 4 5");
        topic.send(1, &[insert(2), truncate(source(3)), insert(6)]);
        becomes_current(&live, "4 5 6");

        topic.send(1, &[truncate(source(10))]);
        becomes_current(&live, "");
        drop(live);
        topic.send(0, &[insert(9), insert(11)]);
        assert_eq!(Live::start(&document, Some(store.path())).unwrap().rows(), "11");
        assert_eq!(once(&document).unwrap(), r#"{"id":11}"#);
    }
}

#[test]
fn a_change_that_cannot_be_placed_beside_it_is_refused() {
    let broker = Broker::new(2);
    let live = Live::start(&broker.document("key: id", "format: debezium"), None).unwrap();
    broker.send(0, &[truncate(json!({"ts_ms": 1})), insert(1, json!({"ts_ms": 1}))]);
    live.becomes("1");
    broker.send(1, &[insert(2, json!({"ts_ms": 1}))]);
    live.says("does not tell whether it is from before the truncate");
}

#[test]
fn a_log_that_is_numbered_anew_is_not_taken_to_be_earlier() {
    let topic = Topic::new();
    topic.send(0, &[truncate(json!({"lsn": 900, "ts_ms": 0}))]);
    topic.send(1, &[insert(1, json!({"lsn": 5, "ts_ms": 86_400_000}))]);
    assert_eq!(once(&topic.document("key: id", "format: debezium")).unwrap(), r#"{"id":1}"#);
}

#[test]
fn random_changes_in_a_random_order_of_partitions_give_the_table() {
    for seed in 0..4 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut table = std::collections::BTreeMap::new();
        let mut partitions = [Vec::new(), Vec::new(), Vec::new()];
        for lsn in 0..90 {
            let (id, source) = (rng.usize(..12), json!({"lsn": lsn}));
            let (key, row) = (id.to_string(), json!({"id": id, "lsn": lsn}));
            let partition = &mut partitions[id % 3];
            match rng.u32(..20) {
                0 => {
                    table.clear();
                    partition.push((String::new(), truncate(source).1));
                }
                1..=4 => {
                    table.remove(&id);
                    partition
                        .push((key.clone(), json!({"op": "d", "before": row, "source": source}).to_string()));
                    partition.push((key, String::new()));
                }
                _ => {
                    table.insert(id, format!("{id},{lsn}"));
                    partition.push((key, json!({"op": "u", "after": row, "source": source}).to_string()));
                }
            }
        }
        let broker = Broker::new(3);
        let live = Live::start(&broker.document("key: id", "format: debezium"), None).unwrap();
        while partitions.iter().any(|unsent| !unsent.is_empty()) {
            let id = rng.usize(..3);
            let count = rng.usize(..15).min(partitions[id].len());
            for (key, value) in partitions[id].drain(..count) {
                broker.send(id, &[(&key, value)]);
            }
            std::thread::sleep(std::time::Duration::from_millis(40));
        }
        becomes_current(&live, &Vec::from_iter(table.into_values()).join(" "));
    }
}
