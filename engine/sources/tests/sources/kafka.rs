//! Topics on librdkafka's mock cluster.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use serde_json::json;
use tempfile::TempDir;

use crate::support::{Live, damage, once};

struct Topic {
    producer: BaseProducer,
    cluster: MockCluster<'static, DefaultProducerContext>,
}

impl Topic {
    fn new() -> Topic {
        let cluster = MockCluster::new(2).unwrap();
        cluster.create_topic("t", 2, 2).unwrap();
        let producer =
            ClientConfig::new().set("bootstrap.servers", cluster.bootstrap_servers()).create().unwrap();
        Topic { producer, cluster }
    }

    /// Each message is a key and a value, where empty text is none.
    fn send<V: AsRef<[u8]>>(&self, partition: i32, messages: &[(&str, V)]) {
        for (key, value) in messages {
            let (key, payload) = (
                Some(*key).filter(|key| !key.is_empty()),
                Some(value.as_ref()).filter(|value| !value.is_empty()),
            );
            self.producer
                .send(BaseRecord { key, payload, ..BaseRecord::to("t").partition(partition) })
                .unwrap();
        }
        self.producer.flush(Duration::from_secs(30)).unwrap();
    }

    fn document(&self, keys: &str, options: &str) -> String {
        let brokers = self.cluster.bootstrap_servers();
        format!(
            "{{datasets: {{t: {{source: {{kafka: '{brokers}', topic: t, {options}}}, {keys}}}}}, from: t}}"
        )
    }
}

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
fn debezium_envelopes_may_come_twice_and_without_a_before_image() {
    let topic = Topic::new();
    let live = Live::start(&topic.document("key: id", "format: debezium"), None).unwrap();
    let row = |id, n, big| json!({"id": id, "n": n, "text": big});
    let envelope =
        |op, before, after| json!({"op": op, "before": before, "after": after, "source": {}}).to_string();
    let (none, unavailable) = (|| json!(null), "__debezium_unavailable_value");
    let snapshot = [1, 2, 3].map(|id| ("", envelope("r", none(), row(id, 0, "a"))));
    let update = ("", envelope("u", none(), row(1, 5, unavailable)));
    topic.send(0, &[&snapshot[..], &snapshot, &[update.clone(), update]].concat());
    live.becomes("1,5,a 2,0,a 3,0,a");
    let hstore = json!({unavailable: unavailable});
    let uuids = json!(["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]);
    let marks =
        [json!([unavailable]), json!(unavailable.as_bytes()), uuids, json!(hstore.to_string()), hstore];
    for (mark, n) in marks.into_iter().zip(6..) {
        topic.send(0, &[("", envelope("u", none(), json!({"id": 1, "n": n, "text": mark})))]);
        live.becomes(&format!("1,{n},a 2,0,a 3,0,a"));
    }
    topic.send(0, &[(r#"{"id": 2}"#, envelope("d", none(), none())), (r#"{"id": 2}"#, String::new())]);
    topic.send(
        0,
        &[
            ("", envelope("u", row(3, 0, "a"), row(1003, 1, unavailable))),
            ("", envelope("d", json!({"id": 1, "n": null}), none())),
        ],
    );
    live.becomes("1003,1,a");
    topic.send(0, &[("", envelope("t", none(), none()))]);
    live.becomes("");
}

fn with_schema() -> String {
    let field = |name, ty, logical: &str| json!({"field": name, "type": ty, "name": logical, "optional": true, "parameters": {"scale": "2"}});
    let fields = json!([
        {"field": "id", "type": "int32"},
        field("d", "bytes", "org.apache.kafka.connect.data.Decimal"),
        field("day", "int32", "io.debezium.time.Date"),
        field("j", "string", "io.debezium.data.Json"),
        field("t", "int64", "io.debezium.time.MicroTimestamp"),
        field("v", "struct", "io.debezium.data.VariableScaleDecimal"),
        {"field": "x", "type": "double"},
    ]);
    let after = json!({"id": 1, "d": "+x4=", "day": 1, "j": "[1]", "t": 1_500_000, "v": {"scale": 1, "value": "AIA="}, "x": 2});
    let schema =
        json!({"type": "struct", "fields": [{"field": "after", "type": "struct", "fields": fields}]});
    json!({"schema": schema, "payload": {"op": "c", "before": null, "after": after}}).to_string()
}

#[test]
fn a_schema_gives_values_their_types() {
    let topic = Topic::new();
    topic.send(0, &[("", with_schema())]);
    let live = Live::start(&topic.document("key: id", "format: debezium"), None).unwrap();
    assert_eq!(live.rows(), "-12.50,1970-01-02,1,[1],1970-01-01T00:00:01.5Z,12.8,2.0");
    topic.send(
        0,
        &[(
            r#"{"schema": {"type": "struct"}, "payload": {"id": 1}}"#,
            r#"{"schema": null, "payload": null}"#,
        )],
    );
    live.becomes("");
}

#[test]
fn each_message_counts_once_through_faults_and_restarts() {
    let (topic, store) = (Topic::new(), TempDir::new().unwrap());
    let document = topic
        .document("", "")
        .replace("from: t", "from: t, pipe: {op: aggregate, aggs: [{fn: count}, {fn: sum, field: x}]}");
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
        topic.cluster.request_errors(RDKafkaApiKey::Fetch, &faults);
        live.becomes(&send());
        [1, 2].into_iter().for_each(|broker| topic.cluster.broker_down(broker).unwrap());
        live.says("trying again");
        topic.cluster.partition_leader("t", 0, Some(leader)).unwrap();
        [1, 2].into_iter().for_each(|broker| topic.cluster.broker_up(broker).unwrap());
        live.becomes(&send());
    }
}

#[test]
fn a_bad_message_stops_the_source_at_its_offset_or_is_counted() {
    let (topic, store) = (Topic::new(), TempDir::new().unwrap());
    let start =
        |options| Live::start(&topic.document("columns: {x: int}", options), Some(store.path())).unwrap();
    let live = start("");
    topic.send(0, &[("", r#"{"x": 1}"#), ("", r#"{"x": "two"}"#), ("", "{"), ("", r#"{"x": 4}"#)]);
    live.says("stopped: the source of `t`: topic `t`, partition 0, offset 1: column `x`");
    assert_eq!(live.rows(), "1");
    drop(live);
    let live = start("onBadRecord: skip");
    assert_eq!(live.rows(), "1 4");
    live.says("skipped 2: the source of `t`: topic `t`, partition 0, offset 2: not JSON");
}

#[test]
fn offsets_that_the_topic_does_not_have_stop_the_source() {
    let ([old, new], store) = ([Topic::new(), Topic::new()], TempDir::new().unwrap());
    old.send(0, &[("", "{}"); 3]);
    drop(Live::start(&old.document("", ""), Some(store.path())).unwrap());
    assert!(
        Live::start(&new.document("", ""), Some(store.path()))
            .err()
            .unwrap()
            .contains("no longer has the offsets")
    );
}

#[test]
fn damaged_messages_are_taken_or_counted() {
    let (topic, sample, mut rng) = (Topic::new(), with_schema(), fastrand::Rng::with_seed(4));
    topic.send(0, &Vec::from_iter((0..1_000).map(|_| ("1", damage(sample.as_bytes(), &mut rng)))));
    let live = Live::start(&topic.document("key: id", "format: debezium, onBadRecord: skip"), None).unwrap();
    assert!((100..950).contains(&live.notices().matches("skipped").count()), "{}", live.notices());
}
