//! Stands in for `durable` when that feature is off, and stores nothing.

use tallyflow_operators::value::Row;

use super::idempotency::Use;
use super::{Coordinator, Occasion, Work};
use crate::connector::Provenance;
use crate::data::{Name, Result, StorageStats, Value};
use crate::worker::ViewId;

impl Coordinator {
    pub(super) fn record_work(&mut self, _work: &Work) {}

    pub(super) fn record_outcome(&mut self, _written: &[Name], _views: &[usize], _occasion: Occasion) {}

    pub(super) fn record_position(&mut self, _producer: &str, _position: &Value) {}

    pub(super) fn record_epoch(&mut self, _id: u64) {}

    pub(super) fn record_key(&mut self, _key: &str, _used: Use) {}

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

    pub(crate) fn close(&mut self) {}

    pub(super) fn record_reservoirs(&mut self, _views: &[usize]) -> Result<()> {
        Ok(())
    }

    pub(super) fn record_loss_of(&mut self, _view: &str) {}

    pub(super) fn require_disk_room<'r>(
        &mut self,
        _rows: impl Iterator<Item = &'r Row>,
        _frees: bool,
    ) -> Result<()> {
        Ok(())
    }

    pub(super) fn load_draft(&mut self, _id: ViewId) -> Result<bool> {
        Ok(true)
    }

    pub(super) fn storage_stats(&self) -> Option<StorageStats> {
        None
    }
}
