//! What all requests share: the engine, and the room that there is for them.

use std::sync::Arc;

use tallyflow::Engine;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::access::Keys;
use crate::metrics::Metrics;
use crate::problem::Problem;
use crate::streams::Streams;
use crate::{Limits, Options};

/// The most threads that work or wait for the engine at once. It does one thing at a time anyway.
const THREADS: usize = 16;

pub struct App {
    pub engine: Engine,
    pub options: Options,
    pub keys: Keys,
    pub metrics: Arc<Metrics>,
    pub streams: Streams,
    pub requests: Room,
    pub bytes: Room,
    threads: Arc<Semaphore>,
}

/// What a limit leaves.
pub struct Room {
    name: &'static str,
    limit: usize,
    free: Arc<Semaphore>,
}

impl Room {
    pub fn new(name: &'static str, limit: usize) -> Room {
        let limit = limit.min(Semaphore::MAX_PERMITS);
        Room { name, limit, free: Arc::new(Semaphore::new(limit)) }
    }

    /// Takes some until the permit is dropped, or says at once that there is too little.
    pub fn take(&self, amount: usize) -> Result<OwnedSemaphorePermit, Problem> {
        let permit = amount
            .try_into()
            .ok()
            .and_then(|amount| Arc::clone(&self.free).try_acquire_many_owned(amount).ok());
        permit.ok_or_else(|| {
            Problem::overloaded(format!(
                "the server is at its limit `{}`, which is {}",
                self.name, self.limit
            ))
        })
    }

    pub fn taken(&self) -> usize {
        self.limit - self.free.available_permits()
    }
}

impl App {
    pub fn new(engine: Engine, options: Options, metrics: Arc<Metrics>) -> App {
        let Limits { request_bytes, pending_bytes, requests, subscribers, .. } = options.limits;
        App {
            engine,
            keys: Keys::new(&options),
            options,
            metrics,
            streams: Streams::new(subscribers),
            requests: Room::new("requests", requests),
            bytes: Room::new("pending_bytes", pending_bytes.max(request_bytes)),
            threads: Arc::new(Semaphore::new(THREADS)),
        }
    }

    /// Does work that blocks or takes long, on another thread.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&App) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let (app, thread) = (Arc::clone(self), Arc::clone(&self.threads).acquire_owned().await);
        tokio::task::spawn_blocking(move || (work(&app), thread).0).await?
    }
}
