//! A truncate on a topic of several partitions.
//!
//! Debezium sends it to one partition, and Kafka keeps no order among partitions. So changes from before it
//! may come later, and are passed over. And changes from after it may have come already, so that the truncate
//! clears their rows: they are read again. The database's own order, in each envelope's `source`, tells which.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// Where a change comes among those of its table.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Order {
    /// Its place in the database's log: the file's number, the offset in the file, and the row at that
    /// offset.
    log: Option<[u64; 3]>,
    /// When the database made it, in microseconds.
    made: Option<i64>,
    /// When it was sent to Kafka, in milliseconds.
    sent: Option<i64>,
}

/// The latest truncate that has been applied.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Truncate {
    pub partition: i32,
    pub order: Order,
}

/// The keys of an envelope's `source` that give an order. Connectors write a number with or without quotes.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Origin {
    /// PostgreSQL's log sequence number.
    lsn: serde_json::Value,
    /// Oracle's system change number.
    scn: serde_json::Value,
    /// These three are MySQL's and MariaDB's. The file is named like `binlog.000042`.
    file: serde_json::Value,
    pos: serde_json::Value,
    row: serde_json::Value,
    ts_ms: Option<i64>,
    ts_us: Option<i64>,
}

impl Origin {
    fn place_in_log(&self) -> Option<[u64; 3]> {
        let number = |json: &serde_json::Value| json.as_u64().or_else(|| json.as_str()?.parse().ok());
        if let Some(offset) = number(&self.lsn).or_else(|| number(&self.scn)) {
            return Some([0, offset, 0]);
        }
        let file = self.file.as_str()?.rsplit('.').next()?.parse().ok()?;
        Some([file, number(&self.pos)?, number(&self.row).unwrap_or(0)])
    }
}

impl Order {
    pub fn new(source: Option<&RawValue>, sent: Option<i64>) -> Order {
        let origin: Origin =
            source.and_then(|json| serde_json::from_str(json.get()).ok()).unwrap_or_default();
        let made = origin.ts_us.or_else(|| origin.ts_ms?.checked_mul(1_000));
        Order { log: origin.place_in_log(), made, sent }
    }

    /// Orders two changes. They are `Equal` if nothing tells them apart.
    fn compare(&self, other: &Order) -> Ordering {
        // A log is numbered anew when its database is restored or moved, so a clear difference in time counts first.
        const HOUR: u64 = 3_600_000_000;
        let by_log = self.log.zip(other.log).map_or(Ordering::Equal, |(ours, theirs)| ours.cmp(&theirs));
        match (self.made.zip(other.made), self.sent.zip(other.sent)) {
            (Some((ours, theirs)), _) if ours.abs_diff(theirs) > HOUR => ours.cmp(&theirs),
            (Some((ours, theirs)), _) => by_log.then(ours.cmp(&theirs)),
            (None, Some((ours, theirs))) if self.log.is_none() || other.log.is_none() => ours.cmp(&theirs),
            (None, _) => by_log,
        }
    }
}

impl Truncate {
    /// Whether a change that is read after this truncate was made before it, or `None` if that cannot be told.
    pub fn undoes(&self, partition: i32, order: &Order) -> Option<bool> {
        match order.compare(&self.order) {
            Ordering::Less => Some(true),
            Ordering::Greater => Some(false),
            // Its own partition is in order.
            Ordering::Equal if partition == self.partition => Some(false),
            Ordering::Equal => None,
        }
    }
}
