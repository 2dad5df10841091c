//! What the coordinator does around every job of the host's.

use super::{Coordinator, Occasion, Work};
use crate::data::Result;

impl Coordinator {
    /// Runs a job for the host, having first dropped the subscribers who have gone.
    ///
    /// While the coordinator [owes a sync](Coordinator::owes_sync), the outcome must be kept from the host.
    #[inline]
    pub(crate) fn serve<T>(&mut self, job: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        while let Ok((view, matching)) = self.outbox.departures.try_recv() {
            if let Some(at) = self.catalog.views.get_index_of(&view) {
                self.catalog.ask(at, |view| view.drop_subscribers(&matching));
            }
        }
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        if let Err(error) = self.workers.halt().check() {
            return Err(self.fail(error));
        }
        self.meet_demand(Occasion::Aside)?;
        job(self)
    }

    /// Runs a tick if the demand for any lazy view has changed.
    #[inline]
    pub(super) fn meet_demand(&mut self, occasion: Occasion) -> Result<()> {
        if self.catalog.asked.is_empty() {
            Ok(())
        } else {
            self.advance(Work { occasion, ..Work::default() })
        }
    }
}
