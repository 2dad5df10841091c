//! What all requests share: the engine, the keys and the quotas.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use tallyflow::{Code, Engine};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::access::Keys;
use crate::figures::LatestFigures;
use crate::metrics::Metrics;
use crate::options::{Limits, Options};
use crate::problem::Problem;
use crate::quota::Quota;
use crate::streams::Streams;

/// The most threads that work or wait for the engine at once. It does one thing at a time anyway.
const THREADS: usize = 16;

/// The longest time between two looks at whether a view has been built.
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// The state of a running server. There is one, and every handler has it through an `Arc`.
pub struct App {
    pub engine: Engine,
    pub options: Options,
    pub keys: Keys,
    pub metrics: Arc<Metrics>,
    pub figures: LatestFigures,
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
            figures: LatestFigures::default(),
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

    /// Does such work again for as long as it is refused because a view is being built. No thread is held meanwhile,
    /// and the waiting ends if the client hangs up or the server stops.
    pub async fn once_built<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl Fn(&App) -> Result<T, Problem> + Send + Sync + 'static,
    ) -> Result<T, Problem> {
        let work = Arc::new(work);
        let mut pause = Duration::from_millis(1);
        loop {
            let work = Arc::clone(&work);
            match self.blocking(move |app| work(app)).await {
                Err(problem) if problem.code == Code::Building.as_str() => sleep(pause).await,
                outcome => return outcome,
            }
            if self.streams.have_ended() {
                let detail = "the server is stopping, and the view is still being built";
                return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, Code::Stopped.as_str(), detail));
            }
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }
}
