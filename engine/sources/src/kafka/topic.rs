//! The state of a topic that is being read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::ClientConfig;
use tallyflow::Value;
use tallyflow::extend::Failure;
use tallyflow::source::Request;

use super::client;
use super::decoder::{Decoder, Format};
use super::partitions::Partitions;
use super::position::{Fingerprint, Position};
use super::survey::Surveyor;

/// How long the brokers may give nothing before a load fails, or a dataset that is followed is stale.
pub(super) const PATIENCE: Duration = Duration::from_secs(15);

/// A topic that is being read into a dataset.
pub(super) struct Topic {
    pub request: Request,
    pub name: String,
    pub config: ClientConfig,
    pub decoder: Decoder,
    pub surveyor: Arc<Surveyor>,
    /// `None` until the brokers have first answered.
    pub partitions: Option<Partitions>,
    pub position: Position,
    /// The offsets of the last position that was put in a transaction. `None` if more than those has changed.
    pub stored_offsets: Option<BTreeMap<i32, i64>>,
    /// The last message that was read. It becomes the position's fingerprint once a later survey finds the
    /// topic to be the same.
    pub last_read: Option<Fingerprint>,
    pub is_log_truncated: bool,
    /// Why the topic cannot be read just now. It lasts until a survey that began later is answered.
    pub outage: Option<String>,
    /// The reason for being stale that the engine was last given.
    pub reported_stale: Option<String>,
    /// Whether each partition has unread messages, as the engine was last told.
    pub reported_unread: Vec<(i32, bool)>,
}

impl Topic {
    pub fn open(request: Request) -> Result<Topic, Failure> {
        let dataset = &request.datasets()[0];
        let name = dataset.required("topic")?.to_owned();
        let decoder = Decoder::new(dataset)?;
        let config = client::config(request.target(), dataset.option("config").unwrap_or_default())?;
        let mut position = Position::new(&name, decoder.format);
        let mut stored_offsets = None;
        if let Some(Value::Text(stored)) = request.position() {
            position = serde_json::from_str(stored)?;
            // The oldest stored form does not say which datasets its messages have changed.
            position.wrote_elsewhere |= position.format.is_none() && decoder.format == Format::Changes;
            stored_offsets = Some(position.offsets.clone());
        }
        Ok(Topic {
            surveyor: Arc::new(Surveyor::new(&name, request.target(), &config)?),
            request,
            name,
            config,
            decoder,
            partitions: None,
            position,
            stored_offsets,
            last_read: None,
            is_log_truncated: false,
            outage: None,
            reported_stale: None,
            reported_unread: Vec::new(),
        })
    }

    /// Returns a partition's name as a producer of the dataset's watermark.
    pub fn producer(&self, partition: i32) -> String {
        format!("{}-{partition}", self.name)
    }

    pub fn has_backlog(&self) -> bool {
        self.partitions.as_ref().is_none_or(|partitions| partitions.has_backlog(&self.position))
    }
}
