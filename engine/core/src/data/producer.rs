//! Producers: the named writers whose positions an engine stores, and whose progress a watermark waits for.

use serde::{Deserialize, Serialize};

/// It is part of the stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Producer {
    /// How far it lets the dataset's watermark go, unless it is idle.
    pub watermark: Option<i64>,
    /// The time of its last row, if that leapt further than `maxAhead` and no other has agreed yet.
    pub doubted: Option<i64>,
}

impl Producer {
    /// Raises its watermark, if it has one.
    #[inline]
    pub fn reach(&mut self, watermark: i64) {
        self.watermark = self.watermark.map(|earlier| earlier.max(watermark));
    }
}

/// The producer under which a source of this kind keeps its position for these datasets, such as
/// `source kafka of ["clicks"]`. The name is stored, so its form cannot change.
pub(crate) fn source_producer(kind: &str, mut datasets: Vec<&str>) -> String {
    datasets.sort_unstable();
    format!("source {kind} of {datasets:?}")
}

/// Whether a name is one that [`source_producer`] gives.
pub(crate) fn is_source_producer(name: &str) -> bool {
    name.starts_with("source ") && name.contains(" of [\"") && name.ends_with("\"]")
}
