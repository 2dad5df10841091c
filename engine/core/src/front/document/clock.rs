//! How a dataset tells the time, as its `time` or its `expire` declares.

use std::time::Duration;

use crate::front::text::Text;

/// The column by which a dataset tells the time. Durations are in microseconds.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Clock {
    pub field: String,
    pub timing: Timing,
    pub max_ahead: Option<i64>,
    /// The rows that are further behind than this are deleted.
    pub expires_after: Option<i64>,
}

/// What a dataset does as its time goes on.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Timing {
    /// Only has rows expire.
    Expiry,
    /// Moves a watermark that is `lateness` behind its slowest producer.
    Watermark {
        lateness: i64,
        /// The column whose values are producers.
        by: Option<String>,
        /// The producers that are waited for before their first row.
        producers: Vec<String>,
        /// For how long a silent producer is waited for.
        idle: Duration,
        /// The bag that takes the rows that are dropped.
        late: Option<Text>,
        /// After how long a silence its time goes on with the machine's clock.
        advance_after: Option<Duration>,
    },
}
