//! The source `kafka`: a topic of rows, changes or Debezium envelopes.
//!
//! It joins no group and commits nothing to the brokers. Its offsets are its position, stored with the rows that they gave.

mod connect;
mod message;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};
use tallyflow::extend::Failure;
use tallyflow::source::{Feed, Opened, Reader, Request, Source};
use tallyflow::{Transaction, Value};

use self::message::Format;
use crate::typed;

const BEAT: Duration = Duration::from_millis(100);
/// How long the brokers may fail to answer before a load does.
const PATIENCE: Duration = Duration::from_secs(15);
/// How often it looks for new partitions.
const SURVEY: Duration = Duration::from_secs(10);
/// The most messages in a version, when following.
const BATCH: usize = 10_000;
/// The most in a load that will be followed. The rest of a backlog comes in batches.
const LOAD: usize = 1_000_000;

/// The source of `{kafka: BROKERS, topic, format, config}`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Kafka;

/// It is stored, as JSON, as the source's position.
#[derive(Serialize, Deserialize)]
struct Position {
    topic: String,
    /// The next offset of each partition that has given a message.
    offsets: BTreeMap<i32, i64>,
}

struct Topic {
    request: Request,
    consumer: BaseConsumer,
    format: Format,
    position: Position,
    assigned: Vec<i32>,
    /// The last trouble that was reported, until a message comes.
    trouble: Option<String>,
}

/// A message's changes, or why it has none.
struct Record {
    partition: i32,
    offset: i64,
    changes: Result<Transaction, String>,
}

enum Polled {
    Record(Record),
    End(i32),
    Nothing,
}

impl Source for Kafka {
    fn keys(&self) -> &[&str] {
        &["topic", "format", "config"]
    }

    fn check(&self, key: &str, value: &str) -> Result<(), Failure> {
        Ok(if key == "format" { Format::named(value).map(drop) } else { Ok(()) }?)
    }

    fn open(&self, request: Request) -> Result<Opened, Failure> {
        let dataset = &request.datasets()[0];
        let (topic, format) = (dataset.required("topic")?, Format::of(dataset)?);
        let position = match request.position() {
            Some(Value::Text(position)) => serde_json::from_str(position)?,
            _ => Position { topic: topic.into(), offsets: BTreeMap::new() },
        };
        if position.topic != topic {
            return Err(
                format!("it has read the topic `{}`, and cannot go on with another", position.topic).into()
            );
        }
        let mut config = ClientConfig::new();
        config.set("group.id", "tallyflow").set("client.id", "tallyflow").set("fetch.wait.max.ms", "100");
        for setting in dataset
            .option("config")
            .unwrap_or_default()
            .split([';', '\n'])
            .filter(|setting| !setting.trim().is_empty())
        {
            let (key, value) = setting.split_once('=').ok_or("write `config` as `key=value; key=value`")?;
            config.set(key.trim(), value.trim());
        }
        config.set("bootstrap.servers", request.target()).set("enable.auto.commit", "false");
        config.set("enable.partition.eof", "true").set("auto.offset.reset", "error");
        let consumer = config.create().map_err(|error| match error {
            // Its own wording has the value, which may be a password.
            KafkaError::ClientConfig(_, _, key, _) => {
                format!("`config` has `{key}`, which is unknown, wrong or not in this build")
            }
            other => other.to_string(),
        })?;
        Ok(Opened::Reader(Box::new(Topic {
            request,
            consumer,
            format,
            position,
            assigned: Vec::new(),
            trouble: None,
        })))
    }
}

impl Reader for Topic {
    fn load(&mut self, feed: &Feed<'_>, transaction: &mut Transaction) -> Result<(), Failure> {
        self.assign(PATIENCE)?;
        let mut ends = BTreeMap::new();
        for partition in &self.assigned {
            ends.insert(
                *partition,
                self.consumer.fetch_watermarks(&self.position.topic, *partition, PATIENCE)?.1,
            );
        }
        let (mut records, mut count, mut last_heard) = (Vec::new(), 0, Instant::now());
        loop {
            let is_done = ends.is_empty() || (self.request.follows() && count >= LOAD);
            if is_done || records.len() == BATCH {
                let (changes, outcome) = self.gather(std::mem::take(&mut records), feed);
                *transaction = std::mem::take(transaction).then(changes);
                outcome.and_then(|()| self.request.progress(count as u64, None))?;
            }
            if is_done {
                return Ok(());
            }
            match self.poll(BEAT)? {
                Polled::Record(record) => {
                    ends.retain(|partition, end| *partition != record.partition || *end > record.offset + 1);
                    records.push(record);
                    (count, last_heard) = (count + 1, Instant::now());
                }
                Polled::End(partition) => _ = ends.remove(&partition),
                Polled::Nothing if self.request.is_stopped() || last_heard.elapsed() > PATIENCE => {
                    return Err(self.trouble.take().unwrap_or("the brokers do not answer".into()).into());
                }
                Polled::Nothing => {}
            }
        }
    }

    fn follow(&mut self, feed: &Feed<'_>) -> Result<(), Failure> {
        let mut last_survey = Instant::now();
        while !self.request.is_stopped() {
            let mut records = Vec::new();
            while records.len() < BATCH {
                match self.poll(if records.is_empty() { BEAT } else { Duration::ZERO })? {
                    Polled::Record(record) => records.push(record),
                    Polled::End(_) => {}
                    Polled::Nothing => break,
                }
            }
            let (changes, outcome) = self.gather(records, feed);
            feed.commit(changes)?;
            outcome?;
            if last_survey.elapsed() > SURVEY {
                // Brokers that are away are reported by the polls.
                _ = self.assign(10 * BEAT);
                last_survey = Instant::now();
            }
        }
        Ok(())
    }
}

impl Topic {
    /// Starts on the partitions that are new to it.
    fn assign(&mut self, patience: Duration) -> Result<(), Failure> {
        let (name, mut new) = (&self.position.topic, TopicPartitionList::new());
        let metadata = self.consumer.fetch_metadata(Some(name), patience);
        let metadata = metadata
            .map_err(|error| format!("cannot reach the brokers {}: {error}", self.request.target()))?;
        let topic = metadata.topics().first().ok_or("the brokers name no topic")?;
        if let Some(error) = topic.error().filter(|_| topic.partitions().is_empty()) {
            return Err(format!("cannot read the topic `{name}`: {}", RDKafkaErrorCode::from(error)).into());
        }
        for partition in topic.partitions().iter().map(|partition| partition.id()) {
            if !self.assigned.contains(&partition) {
                let offset = self
                    .position
                    .offsets
                    .get(&partition)
                    .map_or(Offset::Beginning, |next| Offset::Offset(*next));
                new.add_partition_offset(name, partition, offset)?;
                self.assigned.push(partition);
            }
        }
        Ok(if new.count() > 0 { self.consumer.incremental_assign(&new) } else { Ok(()) }?)
    }

    fn poll(&mut self, timeout: Duration) -> Result<Polled, Failure> {
        use RDKafkaErrorCode::*;
        Ok(match self.consumer.poll(timeout) {
            None => Polled::Nothing,
            Some(Ok(message)) => {
                let changes = self.format.changes(
                    message.key(),
                    message.payload(),
                    self.request.datasets()[0].declaration(),
                );
                self.trouble = None;
                Polled::Record(Record { partition: message.partition(), offset: message.offset(), changes })
            }
            Some(Err(KafkaError::PartitionEOF(partition))) => Polled::End(partition),
            Some(Err(KafkaError::MessageConsumption(AutoOffsetReset | OffsetOutOfRange))) => {
                let Position { topic, offsets } = &self.position;
                return Err(format!(
                    "the topic `{topic}` no longer has the offsets {offsets:?}, so messages have been missed"
                )
                .into());
            }
            Some(Err(
                error @ (KafkaError::MessageConsumptionFatal(_)
                | KafkaError::MessageConsumption(
                    TopicAuthorizationFailed | BadCompression | BadMessage | NotImplemented,
                )),
            )) => return Err(error.into()),
            Some(Err(error)) => {
                if self.trouble.replace(error.to_string()).is_none() {
                    self.request.warn(format_args!("{error}; trying again"));
                }
                Polled::Nothing
            }
        })
    }

    /// The changes of some records with the position after them, up to a bad one that stops the source.
    fn gather(&mut self, records: Vec<Record>, feed: &Feed<'_>) -> (Transaction, Result<(), Failure>) {
        let parsed = records.iter().filter_map(|record| record.changes.clone().ok());
        let are_sound = feed.check(parsed.fold(Transaction::new(), Transaction::then)).is_ok();
        let (mut all, before) = (Transaction::new(), self.position.offsets.clone());
        let outcome = records.into_iter().try_for_each(|Record { partition, offset, changes }| {
            let checked = |changes: Transaction| {
                feed.check(changes.clone()).and(Ok(changes)).map_err(|refusal| typed::cause(&refusal))
            };
            match if are_sound { changes } else { changes.and_then(checked) } {
                Ok(changes) => all = std::mem::take(&mut all).then(changes),
                Err(cause) => {
                    let (dataset, topic) = (self.request.datasets()[0].name(), &self.position.topic);
                    self.request.bad_record(
                        dataset,
                        format_args!("topic `{topic}`, partition {partition}, offset {offset}: {cause}"),
                    )?;
                }
            }
            self.position.offsets.insert(partition, offset + 1);
            Ok(())
        });
        if self.position.offsets != before {
            all =
                self.request.remember(all, serde_json::to_string(&self.position).expect("it is plain data"));
        }
        (all, outcome)
    }
}
