//! Stands in for `durable` when that feature is off, and stores nothing.

use super::idempotency::Use;
use super::{Coordinator, Occasion, Work};
use crate::connector::Provenance;
use crate::data::{Name, Result, StorageStats, Value};

impl Coordinator {
    pub(super) fn record_work(&mut self, _work: &Work) {}

    pub(super) fn record_outcome(&mut self, _written: &[Name], _views: &[usize], _occasion: Occasion) {}

    pub(super) fn record_position(&mut self, _producer: &str, _position: &Value) {}

    pub(super) fn record_epoch(&mut self, _id: u64) {}

    pub(super) fn record_key(&mut self, _key: &str, _used: Use) {}

    pub(super) fn record_declaration(&mut self, _dataset: &str, _declaration: &str) {}

    pub(super) fn record_provenance(&mut self, _dataset: &str, _provenance: Option<&Provenance>) {}

    pub(crate) fn owes_sync(&self) -> bool {
        false
    }

    pub(crate) fn has_open_group(&self) -> bool {
        false
    }

    pub(crate) fn sync(&mut self) -> Result<()> {
        Ok(())
    }

    pub(crate) fn end_group(&mut self) -> Result<impl FnOnce() -> Result<()> + Send + use<>> {
        Ok(|| Ok(()))
    }

    pub(crate) fn compact(&mut self) {}

    pub(super) fn storage_stats(&self) -> Option<StorageStats> {
        None
    }
}
