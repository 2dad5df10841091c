//! How far a topic has been read.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use rdkafka::Message;
use serde::{Deserialize, Serialize};

use super::decoder::Format;
use super::truncate::Truncate;

/// How far a topic has been read. It is stored as JSON, and the oldest stored form has only `topic` and
/// `offsets`.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Position {
    pub topic: String,
    /// The next offset of each partition. The oldest stored form leaves out those that have given no message.
    pub offsets: BTreeMap<i32, i64>,
    pub format: Option<Format>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<Fingerprint>,
    /// When there was last no backlog, in milliseconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caught_up: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub truncate: Option<Truncate>,
    /// Whether its messages have changed other datasets than its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub wrote_elsewhere: bool,
}

/// Identifies a message that has been read. A topic that is made again has the same name and offsets, but
/// other messages.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Fingerprint {
    pub partition: i32,
    pub offset: i64,
    /// The CRC-32 of its timestamp, its key and its value.
    checksum: u32,
}

impl Position {
    /// Returns the position of a topic of which nothing has been read.
    pub fn new(topic: &str, format: Format) -> Position {
        Position {
            topic: topic.into(),
            offsets: BTreeMap::new(),
            format: Some(format),
            fingerprint: None,
            caught_up: None,
            truncate: None,
            wrote_elsewhere: false,
        }
    }

    /// Where a partition is read from, given the first offset that it still has.
    pub fn next(&self, partition: i32, start: i64) -> i64 {
        let lists_every_partition = self.format.is_some() && !self.offsets.is_empty();
        match self.offsets.get(&partition) {
            Some(next) => *next,
            // It has been added since, so all that it ever had is wanted.
            None if lists_every_partition => 0,
            None => start,
        }
    }

    pub fn note_caught_up(&mut self) {
        self.caught_up = Some(now());
    }

    pub fn time_since_caught_up(&self) -> Option<Duration> {
        Some(Duration::from_millis(now().saturating_sub(self.caught_up?)))
    }
}

impl Fingerprint {
    pub fn of(message: &impl Message) -> Fingerprint {
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(&message.timestamp().to_millis().unwrap_or(-1).to_be_bytes());
        checksum.update(message.key().unwrap_or_default());
        checksum.update(message.payload().unwrap_or_default());
        Fingerprint {
            partition: message.partition(),
            offset: message.offset(),
            checksum: checksum.finalize(),
        }
    }
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64)
}
