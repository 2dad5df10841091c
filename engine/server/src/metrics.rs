//! Metrics for Prometheus, and a line of the log for each request.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::Method;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tallyflow::Listing;

use crate::app::App;
use crate::body;
use crate::problem::Problem;

type Labels<const N: usize> = [(&'static str, String); N];

pub struct Metrics {
    requests: Family<Labels<3>, Counter>,
    seconds: Family<Labels<2>, Histogram>,
    pub events: Counter,
    pub records_skipped: Counter,
    pub sources_stopped: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        let (requests, events, records_skipped, sources_stopped) = Default::default();
        let seconds = Family::new_with_constructor(
            (|| Histogram::new(exponential_buckets(0.000_25, 4.0, 9))) as fn() -> _,
        );
        Metrics { requests, seconds, events, records_skipped, sources_stopped }
    }
}

/// Takes a request if there is room for it, and counts and logs its answer.
pub async fn observe(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    // Labels must not be whatever a client sends. The query may have a token, so it is never logged.
    let route = request.extensions().get::<MatchedPath>().map_or("other", MatchedPath::as_str).to_owned();
    let is_usual = [Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::DELETE, Method::OPTIONS]
        .contains(request.method());
    let method = if is_usual { request.method().to_string() } else { "other".into() };
    let (uri, start) = (request.uri().clone(), Instant::now());
    // A busy server must not look dead, or go unwatched.
    let response = match app.requests.take(usize::from(!["/healthz", "/metrics"].contains(&&*route))) {
        Ok(_room) => next.run(request).await,
        Err(problem) => problem.into_response(),
    };

    let (path, status, seconds) = (uri.path(), response.status().as_u16(), start.elapsed().as_secs_f64());
    match response.extensions().get::<Problem>() {
        Some(problem) => tracing::info!(method, path, status, seconds, code = problem.code, "refused"),
        None => tracing::debug!(method, path, status, seconds, "answered"),
    }
    let (method, route) = (("method", method), ("route", route));
    app.metrics.seconds.get_or_create(&[method.clone(), route.clone()]).observe(seconds);
    app.metrics.requests.get_or_create(&[method, route, ("status", status.to_string())]).inc();
    response
}

pub async fn scrape(State(app): State<Arc<App>>) -> Result<Response, Problem> {
    app.blocking(|app| {
        let (mut registry, mut text) = (Registry::with_prefix("tallyflow"), String::new());
        register_server(&mut registry, app);
        register_engine(&mut registry, &app.engine.list()?);
        prometheus_client::encoding::text::encode(&mut text, &registry).expect("a string takes any text");
        Ok(body::typed("application/openmetrics-text; version=1.0.0; charset=utf-8", text))
    })
    .await
}

fn register_server(registry: &mut Registry, app: &App) {
    let Metrics { requests, seconds, events, records_skipped, sources_stopped } = &*app.metrics;
    registry.register("http_requests", "Requests answered", requests.clone());
    registry.register(
        "http_request_seconds",
        "The time to answer a request, or to start its stream",
        seconds.clone(),
    );
    registry.register(
        "pending_bytes",
        "The bodies of requests under way",
        ConstGauge::new(app.bytes.taken() as u64),
    );
    registry.register("subscribers", "Open event streams", ConstGauge::new(app.streams.room.taken() as u64));
    registry.register("events", "Events sent to subscribers", events.clone());
    registry.register(
        "source_records_skipped",
        "Records that sources have passed over",
        records_skipped.clone(),
    );
    registry.register("sources_stopped", "Sources that have failed for good", sources_stopped.clone());
    if let Some(memory) = memory_stats::memory_stats() {
        registry.register(
            "resident_bytes",
            "The memory of this process",
            ConstGauge::new(memory.physical_mem as u64),
        );
    }
}

fn register_engine(registry: &mut Registry, Listing { version, datasets, views, storage, .. }: &Listing) {
    // The encoder writes a label's value as it is.
    let label =
        |key, name: &str| [(key, name.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n"))];
    let (rows, errors): (Family<Labels<1>, Gauge>, Family<Labels<1>, Gauge>) = Default::default();
    let dropped = Family::<Labels<1>, Counter>::default();
    for dataset in datasets {
        rows.get_or_create(&label("dataset", &dataset.name)).set(dataset.rows as i64);
        dropped.get_or_create(&label("dataset", &dataset.name)).inc_by(dataset.dropped);
    }
    for view in views {
        errors.get_or_create(&label("view", &view.name)).set(view.errors as i64);
    }
    registry.register("version", "The version of the last transaction", ConstGauge::new(*version));
    registry.register("dataset_rows", "The rows that a dataset holds", rows);
    registry.register("dataset_dropped_rows", "Rows dropped for their times", dropped);
    registry.register("view_errors", "The evaluation errors that fail a view", errors);
    if let Some(storage) = storage {
        registry.register("journal_bytes", "The length of the journal", ConstGauge::new(storage.bytes));
        registry.register("journal_syncs", "Waits for the disk", ConstCounter::new(storage.syncs));
        let is_failing = u64::from(storage.rewrite_error.is_some());
        registry.register(
            "journal_rewrite_failing",
            "1 if the journal could not be written anew",
            ConstGauge::new(is_failing),
        );
    }
}
