//! Outages, restarts, backlogs, and topics that lose their messages.

use std::time::Duration;

use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use serde_json::json;
use tallyflow::extend::Failure;
use tallyflow::source::{Feed, Opened, Reader, Request, Source};
use tallyflow::{Engine, Pipeline, Transaction};
use tempfile::TempDir;

use super::simulated::Broker;
use super::{Topic, becomes_current, becomes_stale, staleness};
use crate::support::Live;

/// Messages whose keys and rows have these ids.
fn rows(ids: &[&'static str]) -> Vec<(&'static str, String)> {
    ids.iter().map(|id| (*id, json!({"id": id}).to_string())).collect()
}

fn start(document: &str, store: &TempDir) -> Live {
    Live::start(document, Some(store.path())).unwrap()
}

fn refusal(document: &str, store: &TempDir) -> String {
    Live::start(document, Some(store.path())).err().unwrap()
}

#[test]
fn each_message_counts_once_through_faults_and_restarts() {
    let (topic, store) = (Topic::mock(), TempDir::new().unwrap());
    let document = topic
        .document("", "")
        .replace("from: t", "from: t, pipe: {op: aggregate, aggs: [{fn: count}, {fn: sum, field: x}]}");
    let cluster = topic.mock.as_ref().unwrap();
    let mut sent = 0;
    let mut send = || {
        [0, 1].into_iter().for_each(|partition| topic.send(partition, &[("", r#"{"x": 2}"#); 50]));
        sent += 100;
        format!("{sent},{}", 2 * sent)
    };
    for leader in [1, 2] {
        let expected = send();
        let live = Live::start(&document, Some(store.path())).unwrap();
        assert_eq!(live.rows(), expected);
        use RDKafkaRespErr::*;
        let faults = [
            RD_KAFKA_RESP_ERR__TRANSPORT,
            RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION,
            RD_KAFKA_RESP_ERR_REQUEST_TIMED_OUT,
        ];
        cluster.request_errors(RDKafkaApiKey::Fetch, &faults);
        live.becomes(&send());
        [1, 2].into_iter().for_each(|broker| cluster.broker_down(broker).unwrap());
        live.says("trying again");
        becomes_stale(&live, "cannot reach the brokers");
        assert!(!staleness(&live).contains("end of partition"), "{}", staleness(&live));
        cluster.partition_leader("t", 0, Some(leader)).unwrap();
        [1, 2].into_iter().for_each(|broker| cluster.broker_up(broker).unwrap());
        becomes_current(&live, &send());
    }
}

#[test]
fn a_restart_carries_on_from_where_it_was() {
    let (topic, store) = (Topic::new(), TempDir::new().unwrap());
    let document = topic.document("", "");
    topic.send(0, &rows(&["a", "b"]));
    drop(start(&document, &store));
    topic.send(0, &rows(&["c"]));
    let live = start(&document, &store);
    assert_eq!(live.rows(), "a b c");
    topic.send(1, &rows(&["d"]));
    becomes_current(&live, "a b c d");
    let version = live.engine.version().unwrap();
    drop(live);
    let live = start(&document, &store);
    assert_eq!((live.engine.version().unwrap(), live.notices()), (version, String::new()));
}

#[test]
fn a_restart_while_the_brokers_are_away_is_stale_until_the_backlog_is_read() {
    let (broker, store) = (Broker::new(1), TempDir::new().unwrap());
    let document = broker.document("", "");
    broker.send(0, &rows(&["a"]));
    drop(start(&document, &store));
    broker.send(0, &rows(&["b"]));
    broker.log().is_down = true;
    let live = start(&document, &store);
    assert!(live.rows() == "a" && staleness(&live).contains("cannot reach the brokers"));
    broker.log().partitions[0].is_held = true;
    broker.log().is_down = false;
    // Even the message that shows this to be the same topic is held back.
    assert_ne!(staleness(&live), "");
    broker.log().partitions[0].is_held = false;
    becomes_current(&live, "a b");
}

#[test]
fn partitions_that_replay_a_backlog_lose_no_row() {
    let broker = Broker::new(2);
    let stream = "time: {field: at, idle: 1s}";
    let document =
        broker.document(stream, "").replace("from: t", "from: t, pipe: {op: aggregate, aggs: {fn: count}}");
    let minutes = |hour: u32| {
        Vec::from_iter(
            (0..60).map(|minute| ("", format!(r#"{{"at": "2026-03-01T0{hour}:{minute:02}:00Z"}}"#))),
        )
    };
    broker.send(0, &minutes(0));
    let live = Live::start(&document, None).unwrap();
    broker.log().is_down = true;
    becomes_stale(&live, "cannot reach the brokers");
    {
        let mut log = broker.log();
        log.send(0, &minutes(2));
        log.send(1, &minutes(1));
        log.partitions[1].is_held = true;
        log.is_down = false;
    }
    live.becomes("120");
    becomes_stale(&live, "backlog");
    // The second partition has been silent for longer than `idle`, but has messages waiting.
    std::thread::sleep(Duration::from_millis(1_500));
    broker.send(0, &minutes(3));
    live.becomes("180");
    broker.log().partitions[1].is_held = false;
    becomes_current(&live, "240");
}

#[test]
fn a_new_partition_is_read_from_its_start() {
    let broker = Broker::new(1);
    broker.send(0, &rows(&["a"]));
    let live = Live::start(&broker.document("", ""), None).unwrap();
    broker.log().partitions.push(Default::default());
    broker.send(1, &rows(&["b"]));
    becomes_current(&live, "a b");
}

#[test]
fn a_topic_that_is_made_again_while_stopped_is_read_afresh() {
    let (broker, store) = (Broker::new(2), TempDir::new().unwrap());
    let document = broker.document("", "");
    broker.send(1, &rows(&["a", "b"]));
    drop(start(&document, &store));
    // It has as many messages as before, then more, then fewer, and then fewer partitions.
    for (partitions, ids) in [(2, &["c", "d"][..]), (2, &["e", "f", "g"]), (2, &["h"]), (1, &["i"])] {
        broker.log().create(partitions);
        broker.send(partitions - 1, &rows(ids));
        let live = start(&document, &store);
        assert_eq!(live.rows(), ids.join(" "));
        live.says("read again from the start");
    }
    // A transaction's marker is where the message that was read used to be.
    broker.send(0, &rows(&["j"]));
    drop(start(&document, &store));
    broker.log().create(1);
    broker.log().commit(0, r#"{"id": "k"}"#);
    assert_eq!(start(&document, &store).rows(), "k");
}

#[test]
fn a_topic_that_is_made_again_while_followed_is_read_afresh() {
    let broker = Broker::new(1);
    broker.send(0, &rows(&["a", "b"]));
    let live = Live::start(&broker.document("key: id", ""), None).unwrap();
    broker.log().partitions.clear();
    becomes_stale(&live, "cannot read the topic `t`");
    broker.log().create(1);
    broker.send(0, &rows(&["c"]));
    becomes_current(&live, "c");
    // No request sees it missing, or shorter than it was.
    for ids in [["d", "e"], ["f", "g"]] {
        let mut log = broker.log();
        log.create(1);
        log.send(0, &rows(&ids));
        drop(log);
        becomes_current(&live, &ids.join(" "));
    }
    assert!(!live.notices().contains("stopped"), "{}", live.notices());
}

#[test]
fn another_topic_replaces_the_rows_whether_or_not_it_has_the_same_name() {
    let ([old, mut new], store) = ([Topic::new(), Topic::new()], TempDir::new().unwrap());
    old.send(0, &rows(&["a"]));
    new.send(0, &rows(&["b", "c"]));
    drop(start(&old.document("", ""), &store));
    assert_eq!(start(&new.document("", ""), &store).rows(), "b c");
    new.make_again();
    new.send(0, &rows(&["d", "e", "f"]));
    assert_eq!(start(&new.document("", ""), &store).rows(), "d e f");
}

#[test]
fn a_stream_cannot_start_over_and_says_so() {
    let (broker, store) = (Broker::new(1), TempDir::new().unwrap());
    let document = broker.document("time: {field: at}", "");
    broker.send(0, &[("", r#"{"at": "2026-03-01"}"#)]);
    let live = start(&document, &store);
    broker.log().create(1);
    becomes_stale(&live, "it cannot start over, since the dataset takes inserts only");
    drop(live);
    assert!(refusal(&document, &store).contains("it cannot start over"));
}

#[test]
fn changes_to_other_datasets_cannot_be_undone() {
    let (broker, store) = (Broker::new(1), TempDir::new().unwrap());
    let document = broker.document("", "format: changes").replace("datasets: {", "datasets: {u: {}, ");
    broker.send(0, &[("", r#"{"op": "insert", "dataset": "u", "row": {"x": 1}}"#)]);
    drop(start(&document, &store));
    broker.log().create(1);
    assert!(refusal(&document, &store).contains("its messages have changed other datasets"));
}

#[test]
fn messages_that_expire_unread_stop_the_source_even_in_a_partition_that_had_given_none() {
    let (broker, store) = (Broker::new(2), TempDir::new().unwrap());
    // What has expired before the first reading is not missed.
    broker.send(0, &rows(&["old"]));
    broker.log().expire(0);
    broker.send(0, &rows(&["a"]));
    drop(start(&broker.document("", ""), &store));
    broker.send(1, &rows(&["b", "c"]));
    broker.log().expire(1);
    broker.send(1, &rows(&["d"]));
    let refusal = refusal(&broker.document("", ""), &store);
    assert!(refusal.contains("no longer has the offsets 0 to 1 of partition 1"), "{refusal}");
    let live = start(&broker.document("", "onExpired: skip"), &store);
    assert_eq!(live.rows(), "a d");
    live.says("expired before they were read");
}

#[test]
fn messages_that_expire_while_followed_leave_the_dataset_stale() {
    let broker = Broker::new(1);
    let live = Live::start(&broker.document("", ""), None).unwrap();
    let mut log = broker.log();
    log.send(0, &rows(&["a"]));
    log.expire(0);
    drop(log);
    live.says("stopped: the source of `t`: the topic `t` no longer has the offsets 0 to 0 of partition 0");
    becomes_stale(&live, "expired");
}

#[test]
fn an_expired_marker_of_a_transaction_is_no_missed_message() {
    let (broker, store) = (Broker::new(2), TempDir::new().unwrap());
    let document = broker.document("", "");
    // One is loaded, and the other is followed.
    broker.log().commit(0, r#"{"id": "a"}"#);
    let live = start(&document, &store);
    broker.log().commit(1, r#"{"id": "b"}"#);
    live.becomes("a b");
    drop(live);
    broker.log().expire(0);
    broker.log().expire(1);
    broker.log().commit(0, r#"{"id": "c"}"#);
    let live = start(&document, &store);
    assert_eq!((live.rows(), live.notices()), ("a b c".into(), String::new()));
}

#[test]
fn a_compacted_topic_is_read_afresh_only_if_tombstones_may_be_gone() {
    let (broker, store) = (Broker::new(1), TempDir::new().unwrap());
    let document = broker.document("key: id", "");
    broker.log().tombstone_life = Some(3_600_000);
    broker.send(0, &rows(&["a", "b"]));
    drop(start(&document, &store));
    broker.send(0, &rows(&["b", "c"]));
    broker.log().compact(0, &[1]);
    let live = start(&document, &store);
    assert_eq!((live.rows(), live.notices()), ("a b c".into(), String::new()));
    drop(live);

    broker.log().tombstone_life = Some(0);
    broker.send(0, &[("a", "")]);
    broker.send(0, &rows(&["d"]));
    broker.log().compact(0, &[0, 4]);
    assert_eq!(start(&document, &store).rows(), "b c d");
}

/// Stores what the first release did after the first message of the first partition.
struct FirstRelease(Option<Request>);

impl Source for FirstRelease {
    fn keys(&self) -> &[&str] {
        &["topic"]
    }

    fn open(&self, request: Request) -> Result<Opened, Failure> {
        Ok(Opened::Reader(Box::new(FirstRelease(Some(request)))))
    }
}

impl Reader for FirstRelease {
    fn load(&mut self, _feed: &Feed<'_>, transaction: &mut Transaction) -> Result<(), Failure> {
        let row = Transaction::new().insert("t", json!({"id": "a"}));
        *transaction = self.0.as_ref().unwrap().remember(row, r#"{"topic":"t","offsets":{"0":1}}"#);
        Ok(())
    }
}

#[test]
fn a_position_of_the_first_release_carries_on() {
    let (broker, store) = (Broker::new(2), TempDir::new().unwrap());
    let document = broker.document("", "");
    broker.send(0, &rows(&["a", "b"]));
    broker.send(1, &rows(&["c"]));
    let pipeline = Pipeline::from_yaml(&document).unwrap();
    let engine = Engine::builder().source("kafka", FirstRelease(None)).dir(store.path()).build().unwrap();
    engine.install(&pipeline).unwrap();
    engine.intake(&pipeline).load(Transaction::new()).unwrap();
    drop(engine);
    let live = start(&document.replace("from: t", "from: t, pipe: {op: sort, by: id}"), &store);
    assert_eq!((live.rows(), live.notices()), ("a b c".into(), String::new()));
}
