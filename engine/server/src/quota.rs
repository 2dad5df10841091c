//! Limits on how much may be in use at once.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::problem::Problem;

/// A limit on something that requests hold for a while, such as bytes or event streams.
///
/// The permits that are out never add up to more than the limit. Nobody waits for one: a request that would pass the
/// limit is refused at once.
pub struct Quota {
    /// The limit's name, as `--limit` spells it.
    name: &'static str,
    limit: usize,
    free: Arc<Semaphore>,
}

impl Quota {
    pub fn new(name: &'static str, limit: usize) -> Quota {
        let limit = limit.min(Semaphore::MAX_PERMITS);
        Quota { name, limit, free: Arc::new(Semaphore::new(limit)) }
    }

    /// Takes an amount, which is given back when the permit is dropped.
    pub fn take(&self, amount: usize) -> Result<OwnedSemaphorePermit, Problem> {
        if let Ok(amount) = u32::try_from(amount)
            && let Ok(permit) = Arc::clone(&self.free).try_acquire_many_owned(amount)
        {
            return Ok(permit);
        }
        let detail = format!("the server is at its limit `{}`, which is {}", self.name, self.limit);
        Err(Problem::overloaded(detail))
    }

    pub fn taken(&self) -> usize {
        self.limit - self.free.available_permits()
    }
}
