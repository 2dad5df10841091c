//! The partitions that are being read, and how far behind each one is.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use tallyflow::extend::Failure;

use super::client::{self, Client};
use super::decoder::{Content, Decoder};
use super::message;
use super::position::{Fingerprint, Position};
use super::survey::{Offsets, Survey};

/// The most messages in a batch. While a topic is followed, each batch is one version.
const BATCH: usize = 10_000;
/// A batch also ends once its messages have this many bytes.
const BATCH_BYTES: usize = 4 << 20;
/// How long a poll waits for the first message of a batch.
const WAIT: Duration = Duration::from_millis(100);

/// A consumer that has been assigned every partition, from a position's offsets.
pub(super) struct Partitions {
    client: Client,
    states: BTreeMap<i32, Partition>,
}

struct Partition {
    /// The first offset that the brokers had at the last survey.
    start: i64,
    /// The offset after the last that they had then.
    end: i64,
    /// Its end when it was assigned. The messages before that are the backlog.
    backlog_end: i64,
    /// Whether the consumer has met the end, which may be past the last message's offset.
    is_at_end: bool,
    /// When it last gave a message or had none to give.
    last_progress: Instant,
}

/// A message that has been polled and decoded.
pub(super) struct Record {
    /// Identifies the message, and has its partition and offset.
    pub fingerprint: Fingerprint,
    pub content: Result<Content, String>,
}

/// The messages of one poll.
#[derive(Default)]
pub(super) struct Batch {
    pub records: Vec<Record>,
    /// Whether a partition came to its end.
    pub met_end: bool,
    /// What cut it short.
    pub interruption: Option<Interruption>,
}

/// An error that ends a batch early, but from which the reading can recover.
pub(super) enum Interruption {
    /// Some request failed. librdkafka tries again by itself.
    Transient,
    BrokersDown(String),
    /// The brokers do not have the next offset of a partition, which is no longer read.
    OutOfRange,
    /// The brokers have lost messages that were read, as they can when a replica that lags becomes the leader.
    LogTruncated,
}

impl Partitions {
    /// Makes a consumer that reads from the position, which must have an offset for every partition of the
    /// survey.
    pub fn assign(
        config: &ClientConfig,
        position: &Position,
        survey: &Survey,
    ) -> Result<Partitions, Failure> {
        let mut assignment = TopicPartitionList::new();
        let mut states = BTreeMap::new();
        for (id, offsets) in &survey.partitions {
            assignment.add_partition_offset(&position.topic, *id, Offset::Offset(position.offsets[id]))?;
            let partition = Partition {
                start: offsets.start,
                end: offsets.end,
                backlog_end: offsets.end,
                is_at_end: false,
                last_progress: Instant::now(),
            };
            states.insert(*id, partition);
        }
        let client = client::create(config)?;
        client.assign(&assignment)?;
        Ok(Partitions { client, states })
    }

    /// Whether the survey has the same partitions.
    pub fn are_those_of(&self, survey: &Survey) -> bool {
        self.states.keys().eq(survey.partitions.keys())
    }

    /// Records the first and last offsets that a survey has found.
    pub fn update(&mut self, survey: &Survey, position: &Position) {
        for (id, partition) in &mut self.states {
            let offsets = &survey.partitions[id];
            if offsets.end > partition.end && offsets.end > position.offsets[id] {
                partition.is_at_end = false;
            }
            partition.start = offsets.start;
            partition.end = offsets.end;
        }
    }

    /// The offsets that each partition is known to have, which include those that have been read.
    pub fn known_offsets(&self, position: &Position) -> Offsets {
        let known = |(id, partition): (&i32, &Partition)| {
            (*id, partition.start..partition.end.max(position.offsets[id]))
        };
        self.states.iter().map(known).collect()
    }

    /// Takes the messages that are waiting, after a short wait if there are none.
    pub fn poll(&mut self, decoder: &Decoder) -> Result<Batch, Failure> {
        let mut batch = Batch::default();
        let mut bytes = 0;
        while batch.records.len() < BATCH && bytes < BATCH_BYTES && batch.interruption.is_none() {
            let is_first = batch.records.is_empty() && !batch.met_end;
            let (id, is_at_end) = match self.client.poll(if is_first { WAIT } else { Duration::ZERO }) {
                None => break,
                Some(Ok(message)) => {
                    bytes += message.key_len() + message.payload_len();
                    let content = message::read(decoder, &message);
                    batch.records.push(Record { fingerprint: Fingerprint::of(&message), content });
                    (message.partition(), false)
                }
                Some(Err(KafkaError::PartitionEOF(id))) => {
                    batch.met_end = true;
                    (id, true)
                }
                Some(Err(error)) => {
                    batch.interruption = Some(self.interruption(error)?);
                    continue;
                }
            };
            let partition = self.states.get_mut(&id).expect("only assigned partitions are read");
            partition.is_at_end = is_at_end;
            partition.last_progress = Instant::now();
            if is_at_end {
                // Compaction may have removed the backlog's last messages.
                partition.backlog_end = 0;
            }
        }
        Ok(batch)
    }

    /// Classifies a consumer's error. It fails if trying again would be of no use.
    fn interruption(&self, error: KafkaError) -> Result<Interruption, Failure> {
        use RDKafkaErrorCode::*;
        let cause = || self.client.context().get().map_or_else(|| error.to_string(), |(_, reason)| reason);
        match &error {
            KafkaError::MessageConsumption(AutoOffsetReset | OffsetOutOfRange) => {
                Ok(Interruption::OutOfRange)
            }
            KafkaError::MessageConsumption(LogTruncation) => Ok(Interruption::LogTruncated),
            KafkaError::MessageConsumption(AllBrokersDown) => Ok(Interruption::BrokersDown(cause())),
            KafkaError::MessageConsumptionFatal(_)
            | KafkaError::MessageConsumption(
                TopicAuthorizationFailed | BadCompression | BadMessage | NotImplemented,
            ) => Err(format!("the topic cannot be read: {}", cause()).into()),
            _ => Ok(Interruption::Transient),
        }
    }

    /// Moves the position past the transactions' markers that have been polled. Each takes an offset but is no
    /// message, and would look like a missed one once it had expired. Every polled message must have been taken.
    pub fn pass_markers(&self, position: &mut Position) -> Result<(), Failure> {
        for polled in self.client.position()?.elements() {
            if let (Offset::Offset(offset), Some(next)) =
                (polled.offset(), position.offsets.get_mut(&polled.partition()))
            {
                *next = offset.max(*next);
            }
        }
        Ok(())
    }

    pub fn has_backlog(&self, position: &Position) -> bool {
        self.states.iter().any(|(id, partition)| position.offsets[id] < partition.backlog_end)
    }

    /// Lists each partition, and whether it is known to have messages that have not been taken.
    pub fn unread(&self, position: &Position) -> impl Iterator<Item = (i32, bool)> {
        self.states.iter().map(|(id, partition)| (*id, partition.has_unread(position.offsets[id])))
    }

    /// Finds a partition that has had unread messages for longer than `patience` without giving any.
    pub fn stalled(&mut self, position: &Position, patience: Duration) -> Option<i32> {
        let mut stalled = None;
        for (id, partition) in &mut self.states {
            if !partition.has_unread(position.offsets[id]) {
                partition.last_progress = Instant::now();
            } else if partition.last_progress.elapsed() > patience {
                stalled = Some(*id);
            }
        }
        stalled
    }
}

impl Partition {
    fn has_unread(&self, next: i64) -> bool {
        !self.is_at_end && next < self.end
    }
}
