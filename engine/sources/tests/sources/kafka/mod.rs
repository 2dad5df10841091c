//! Topics on librdkafka's mock cluster, on a simulated broker, and on a real one if `TALLYFLOW_KAFKA` has its address.
//! `TALLYFLOW_KAFKA_CONFIG` then has any settings that its clients need, as `key=value; key=value`.

mod debezium;
mod messages;
mod recovery;
mod security;
mod simulated;
mod truncate;

use std::time::Duration;

use futures_lite::future::block_on;
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};

use crate::support::{Live, eventually};

/// A topic of two partitions.
struct Topic {
    name: String,
    brokers: String,
    settings: String,
    producer: BaseProducer,
    mock: Option<MockCluster<'static, DefaultProducerContext>>,
}

impl Topic {
    /// One on the real broker, if there is one.
    fn new() -> Topic {
        let Ok(brokers) = std::env::var("TALLYFLOW_KAFKA") else { return Topic::mock() };
        let name = format!("tallyflow-test-{:x}", fastrand::u64(..));
        let settings = std::env::var("TALLYFLOW_KAFKA_CONFIG").unwrap_or_default();
        let config = client_config(&brokers, &settings);
        let topic = Topic { name, brokers, settings, producer: config.create().unwrap(), mock: None };
        topic.create();
        topic
    }

    fn mock() -> Topic {
        let cluster = MockCluster::new(2).unwrap();
        cluster.create_topic("t", 2, 2).unwrap();
        let brokers = cluster.bootstrap_servers();
        let producer = client_config(&brokers, "").create().unwrap();
        Topic { name: "t".into(), brokers, settings: String::new(), producer, mock: Some(cluster) }
    }

    fn config(&self) -> ClientConfig {
        client_config(&self.brokers, &self.settings)
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config().create().unwrap()
    }

    fn create(&self) {
        let new = NewTopic::new(&self.name, 2, TopicReplication::Fixed(1));
        block_on(self.admin().create_topics([&new], &AdminOptions::new())).unwrap().remove(0).unwrap();
    }

    /// Deletes it and creates it again. The mock cluster cannot delete a topic, so another cluster has the new one.
    fn make_again(&mut self) {
        if self.mock.is_some() {
            *self = Topic::mock();
            return;
        }
        block_on(self.admin().delete_topics(&[&self.name], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.create();
        self.producer = self.config().create().unwrap();
    }

    /// Each message is a key and a value, where empty text is none.
    fn send<V: AsRef<[u8]>>(&self, partition: i32, messages: &[(&str, V)]) {
        for (key, value) in messages {
            let key = Some(*key).filter(|key| !key.is_empty());
            let payload = Some(value.as_ref()).filter(|value| !value.is_empty());
            let record = BaseRecord { key, payload, ..BaseRecord::to(&self.name).partition(partition) };
            self.producer.send(record).unwrap();
        }
        self.producer.flush(Duration::from_secs(30)).unwrap();
    }

    fn document(&self, keys: &str, options: &str) -> String {
        let source = format!(
            "kafka: '{}', topic: {}, config: '{};', {options}",
            self.brokers, self.name, self.settings
        );
        format!("{{datasets: {{t: {{source: {{{source}}}, {keys}}}}}, from: t}}")
    }
}

fn client_config(brokers: &str, settings: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers);
    for (key, value) in settings.split(';').filter_map(|setting| setting.split_once('=')) {
        config.set(key.trim(), value.trim());
    }
    config
}

/// Why the view `main` is stale, which is empty if it is not.
fn staleness(live: &Live) -> String {
    let snapshot = live.engine.view("main").unwrap().snapshot().unwrap();
    snapshot.stale.iter().map(|stale| stale.reason.as_str()).collect()
}

#[track_caller]
fn becomes_stale(live: &Live, words: &str) {
    eventually(|| Some(staleness(live)).filter(|reason| !reason.contains(words)), None);
}

#[track_caller]
fn becomes_current(live: &Live, rows: &str) {
    eventually(|| (staleness(live), live.rows()), (String::new(), rows.to_owned()));
}
