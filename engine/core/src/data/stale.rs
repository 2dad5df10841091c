//! What is said of a dataset that may no longer equal its source.

use std::fmt;

use serde::Serialize;

use crate::data::Timestamp;

/// A dataset that may differ from the source that it follows. Reads and events of every view over it carry this.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Stale {
    /// The dataset's name.
    pub dataset: String,
    /// When this engine found that it could not keep up with the source.
    pub since: Timestamp,
    /// Why, as of the latest try.
    pub reason: String,
}

impl Stale {
    /// The same without its reason, which may quote anybody's row.
    pub(crate) fn without_reason(&self) -> Stale {
        Stale { reason: "its source is not being kept up with".into(), ..self.clone() }
    }
}

impl fmt::Display for Stale {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "dataset `{}` has been stale since {}: {}", self.dataset, self.since, self.reason)
    }
}
