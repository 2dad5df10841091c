//! What all requests share: the engine, the keys and the quotas.

use std::sync::Arc;

use tallyflow::Engine;
use tokio::sync::Semaphore;

use crate::access::Keys;
use crate::metrics::Metrics;
use crate::options::{Limits, Options};
use crate::problem::Problem;
use crate::quota::Quota;
use crate::streams::Streams;

/// The most threads that work or wait for the engine at once. It does one thing at a time anyway.
const THREADS: usize = 16;

/// The state of a running server. There is one, and every handler has it through an `Arc`.
pub struct App {
    pub engine: Engine,
    pub options: Options,
    pub keys: Keys,
    pub metrics: Arc<Metrics>,
    pub streams: Streams,
    /// The requests that have yet to be answered.
    pub requests: Quota,
    /// The bytes of their bodies.
    pub pending_bytes: Quota,
    threads: Arc<Semaphore>,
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
            requests: Quota::new("requests", requests),
            pending_bytes: Quota::new("pending_bytes", pending_bytes.max(request_bytes)),
            threads: Arc::new(Semaphore::new(THREADS)),
        }
    }

    /// Does work that blocks or takes long, on another thread.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&App) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Problem> {
        let app = Arc::clone(self);
        let permit = Arc::clone(&self.threads).acquire_owned().await;
        let task = tokio::task::spawn_blocking(move || {
            // The work goes on even if the client hangs up, so it holds the permit itself.
            let _permit = permit;
            work(&app)
        });
        task.await?
    }
}
