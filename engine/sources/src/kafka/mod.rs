//! The source `kafka`: a topic of rows, changes or Debezium envelopes.
//!
//! It joins no group and commits nothing to the brokers. Its offsets are its position, stored with the rows that they gave.

mod batch;
mod client;
mod connect;
mod debezium;
mod decoder;
mod message;
mod partitions;
mod position;
mod reader;
mod resume;
mod status;
mod survey;
mod topic;
mod truncate;

use tallyflow::extend::Failure;
use tallyflow::source::{Opened, Request, Source};

use self::decoder::Format;
use self::topic::Topic;

/// The source of `{kafka: BROKERS, topic, format, config, onExpired}`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Kafka;

impl Source for Kafka {
    fn keys(&self) -> &[&str] {
        &["topic", "format", "config", "onExpired"]
    }

    fn check(&self, key: &str, value: &str) -> Result<(), Failure> {
        match key {
            "format" => _ = Format::named(value)?,
            "onExpired" if value != "stop" && value != "skip" => {
                return Err(format!("`onExpired` must be `stop` or `skip`, not `{value}`").into());
            }
            _ => {}
        }
        Ok(())
    }

    fn open(&self, request: Request) -> Result<Opened, Failure> {
        Ok(Opened::Reader(Box::new(Topic::open(request)?)))
    }
}
