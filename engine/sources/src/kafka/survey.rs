//! Asks the brokers about a topic, on a client of its own so that the reading goes on meanwhile.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::OwnedMessage;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::client::{self, Client};
use super::position::{Fingerprint, Position};

/// How long the brokers have to answer one question.
const TIMEOUT: Duration = Duration::from_secs(5);

/// A client that asks the brokers for a topic's partitions, offsets and settings, and for single messages.
pub(super) struct Surveyor {
    topic: String,
    brokers: String,
    config: ClientConfig,
    client: Mutex<Client>,
}

/// The offsets that each partition has.
pub(super) type Offsets = BTreeMap<i32, Range<i64>>;

/// What the brokers have of a topic, and whether that is the topic that a position was read from.
pub(super) struct Survey {
    pub partitions: Offsets,
    pub identity: Identity,
}

/// Whether a topic is the one that a position was read from, or another of the same name.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Identity {
    /// It has the position's offsets, and its messages were not looked at.
    Unchecked,
    /// It has the message of the position's fingerprint, or has grown so far that this has expired.
    Same,
    /// That message's offset is empty. Compaction does that, and so may a transaction's marker in another topic.
    Doubtful,
    Different,
}

/// What the brokers do with a topic's old messages.
pub(super) struct Cleanup {
    pub compacts: bool,
    /// How long compaction keeps a tombstone.
    pub tombstone_life: Duration,
}

/// Why the brokers gave no answer.
pub(super) struct Unanswered {
    pub reason: String,
    /// Whether they turned the question down, so that asking again at once is of no use.
    pub is_refusal: bool,
}

impl Surveyor {
    pub fn new(topic: &str, brokers: &str, config: &ClientConfig) -> Result<Surveyor, String> {
        // It wants one message at a time. A broker sends a whole batch even if that is over the limit.
        let mut sparing = config.clone();
        sparing.set("queued.min.messages", "1").set("max.partition.fetch.bytes", "16384");
        sparing.set("fetch.wait.max.ms", "10").set("fetch.queue.backoff.ms", "10");
        let client = Mutex::new(client::create(&sparing)?);
        Ok(Surveyor { topic: topic.into(), brokers: brokers.into(), config: config.clone(), client })
    }

    /// Lists the topic's offsets. If `verifies` is set, it also fetches the message of the position's
    /// fingerprint and compares the two.
    pub fn survey(&self, position: &Position, verifies: bool) -> Result<Survey, Unanswered> {
        let partitions = self.partitions()?;
        let is_different = position.topic != self.topic || self.has_shrunk(position, &partitions)?;
        let identity = match position.fingerprint {
            _ if is_different => Identity::Different,
            Some(fingerprint) if verifies => self.identify(fingerprint, &partitions)?,
            _ => Identity::Unchecked,
        };
        Ok(Survey { partitions, identity })
    }

    /// Whether a partition ends before the position.
    fn has_shrunk(&self, position: &Position, partitions: &Offsets) -> Result<bool, Unanswered> {
        for (partition, next) in &position.offsets {
            let offsets = partitions.get(partition).cloned().unwrap_or_default();
            // The end that a broker lists may lag behind its messages, so that alone is no proof.
            if offsets.end < *next && self.message_from(*partition, &offsets, next - 1)?.is_none() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn identify(&self, fingerprint: Fingerprint, partitions: &Offsets) -> Result<Identity, Unanswered> {
        let Fingerprint { partition, offset, .. } = fingerprint;
        let Some(offsets) = partitions.get(&partition) else { return Ok(Identity::Different) };
        if offset < offsets.start {
            return Ok(Identity::Same);
        }
        let message = self.message_from(partition, offsets, offset)?;
        Ok(match message.filter(|message| message.offset() == offset) {
            Some(message) if Fingerprint::of(&message) == fingerprint => Identity::Same,
            Some(_) => Identity::Different,
            None => Identity::Doubtful,
        })
    }

    fn partitions(&self) -> Result<Offsets, Unanswered> {
        let client = self.client();
        let unanswered = |error| self.unanswered(&client, error);
        let metadata = client.fetch_metadata(Some(&self.topic), TIMEOUT).map_err(unanswered)?;
        let topic = metadata.topics().first();
        let ids: Vec<i32> = topic.iter().flat_map(|topic| topic.partitions()).map(|one| one.id()).collect();
        if ids.is_empty() {
            let code = topic.and_then(|topic| topic.error());
            let code = code.map_or(RDKafkaErrorCode::UnknownTopicOrPartition, RDKafkaErrorCode::from);
            return Err(Unanswered {
                reason: format!("cannot read the topic `{}`: {code}", self.topic),
                is_refusal: true,
            });
        }
        let starts = self.offsets(&client, &ids, Offset::Beginning).map_err(unanswered)?;
        let ends = self.offsets(&client, &ids, Offset::End).map_err(unanswered)?;
        // Whatever went wrong earlier is over, and must not be given as the cause of a later failure.
        poll_errors(&client);
        client.context().clear();
        let ranges = starts.into_iter().zip(ends).map(|(start, end)| start..end);
        Ok(ids.into_iter().zip(ranges).collect())
    }

    /// Asks for the offset at one end of each of these partitions.
    fn offsets(&self, client: &Client, partitions: &[i32], end: Offset) -> Result<Vec<i64>, KafkaError> {
        let mut asked = TopicPartitionList::new();
        for partition in partitions {
            asked.add_partition_offset(&self.topic, *partition, end)?;
        }
        // In place of a time, the brokers take either end.
        let answered = client.offsets_for_times(asked, TIMEOUT)?;
        let mut offsets = Vec::new();
        for answer in answered.elements() {
            answer.error()?;
            match answer.offset() {
                Offset::Offset(offset) => offsets.push(offset),
                _ => return Err(KafkaError::OffsetFetch(RDKafkaErrorCode::LeaderNotAvailable)),
            }
        }
        Ok(offsets)
    }

    /// Fetches the first message at an offset or after it, from a partition that is listed as having
    /// `offsets`.
    pub fn message_from(
        &self,
        partition: i32,
        offsets: &Range<i64>,
        offset: i64,
    ) -> Result<Option<OwnedMessage>, Unanswered> {
        if offsets.is_empty() {
            return Ok(None);
        }
        let first = offset.clamp(offsets.start, offsets.end - 1);
        let client = self.client();
        let fetch = || {
            let mut assignment = TopicPartitionList::new();
            assignment.add_partition_offset(&self.topic, partition, Offset::Offset(first))?;
            client.assign(&assignment)?;
            let deadline = Instant::now() + TIMEOUT;
            while let Some(left) = deadline.checked_duration_since(Instant::now()) {
                match client.poll(left) {
                    Some(Ok(message)) if message.offset() < offset => {}
                    Some(Ok(message)) => return Ok(Some(message.detach())),
                    Some(Err(KafkaError::PartitionEOF(_))) => return Ok(None),
                    Some(Err(error @ KafkaError::MessageConsumption(RDKafkaErrorCode::AutoOffsetReset))) => {
                        return Err(error);
                    }
                    // librdkafka tries again by itself.
                    Some(Err(_)) | None => {}
                }
            }
            Err(KafkaError::MessageConsumption(RDKafkaErrorCode::OperationTimedOut))
        };
        let message = fetch();
        client.unassign().and(message).map_err(|error| self.unanswered(&client, error))
    }

    /// Asks for the topic's cleanup policy. Returns `None` if the brokers do not say, as to a user who may
    /// not describe the topic's configuration.
    pub fn cleanup(&self) -> Option<Cleanup> {
        // It counts as a producer, whose questions would otherwise create a topic that has just been deleted.
        let admin: AdminClient<DefaultClientContext> =
            self.config.clone().set("allow.auto.create.topics", "false").create().ok()?;
        // Any broker can tell. Unless one is named, librdkafka waits for the cluster to have a controller.
        let metadata = admin.inner().fetch_metadata(Some(&self.topic), TIMEOUT).ok()?;
        let leader = metadata.topics().first()?.partitions().first()?.leader();
        let options = AdminOptions::new().request_timeout(Some(TIMEOUT)).broker_id(leader);
        let topic = ResourceSpecifier::Topic(&self.topic);
        let answer = admin.describe_configs([&topic], &options);
        let mut resources = futures_lite::future::block_on(answer).ok()?;
        let settings = resources.pop()?.ok()?;
        let setting = |name| settings.get(name)?.value.as_deref();
        let tombstone_life = setting("delete.retention.ms").and_then(|millis| millis.parse().ok());
        Some(Cleanup {
            compacts: setting("cleanup.policy")?.contains("compact"),
            tombstone_life: tombstone_life.map_or(Cleanup::USUAL_TOMBSTONE_LIFE, Duration::from_millis),
        })
    }

    fn client(&self) -> MutexGuard<'_, Client> {
        self.client.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn unanswered(&self, client: &Client, error: KafkaError) -> Unanswered {
        poll_errors(client);
        let last = client.context().get();
        let is_refusal = matches!(last, Some((RDKafkaErrorCode::Authentication | RDKafkaErrorCode::SSL, _)));
        let cause = last.map_or_else(|| error.to_string(), |(_, reason)| reason);
        Unanswered { reason: format!("cannot reach the brokers {}: {cause}", self.brokers), is_refusal }
    }
}

impl Cleanup {
    /// Kafka's default.
    pub const USUAL_TOMBSTONE_LIFE: Duration = Duration::from_secs(24 * 60 * 60);
}

/// Passes the queued errors to the client's context. With no wait at all, a poll would stop at a line of the
/// client's log.
fn poll_errors(client: &Client) {
    while client.poll(Duration::from_millis(5)).is_some() {}
}
