//! The server's and the engine's metrics, for Prometheus.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use axum::extract::State;
use axum::response::Response;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use tallyflow::{Counters, Health, Listing};

use crate::app::App;
use crate::metrics::{Labels, Metrics};
use crate::problem::Problem;
use crate::reply;

pub async fn scrape(State(app): State<Arc<App>>) -> Result<Response, Problem> {
    // This goes first, so that it sees the engine as the scrape found it.
    let health = app.engine.health();
    let figures = app.figures.get(&app.engine).await;
    // The threads for requests may all be waiting for the engine.
    let text = tokio::task::spawn_blocking(move || {
        // A new registry for each scrape, so that a dropped dataset or view leaves no series behind.
        let mut registry = Registry::with_prefix("tallyflow");
        register_server(&mut registry, &app);
        register_health(&mut registry, health, app.options.limits.engine.memory_bytes);
        if let Some(figures) = figures {
            let age = ConstGauge::new(figures.taken.elapsed().as_secs_f64());
            registry.register("figures_age_seconds", "How old the engine's other figures are", age);
            register_counters(&mut registry, &figures.counters);
            register_engine(&mut registry, &figures.listing);
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).expect("a string takes any text");
        text
    });
    Ok(reply::typed("application/openmetrics-text; version=1.0.0; charset=utf-8", text.await?))
}

fn register_health(registry: &mut Registry, health: Health, memory_bytes: usize) {
    let busy = ConstGauge::new(health.busy_for.as_secs_f64());
    registry.register("busy_seconds", "For how long the engine has been at one job", busy);
    registry.register(
        "queue_depth",
        "Calls that wait for the engine",
        ConstGauge::new(health.queue_depth as u64),
    );
    registry.register("memory_limit_bytes", "The limit `memory_bytes`", ConstGauge::new(memory_bytes as u64));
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
        ConstGauge::new(app.pending_bytes.taken() as u64),
    );
    registry.register("subscribers", "Open event streams", ConstGauge::new(app.streams.quota.taken() as u64));
    registry.register("events", "Events sent to subscribers", events.clone());
    registry.register(
        "source_records_skipped",
        "Records that sources have passed over",
        records_skipped.clone(),
    );
    registry.register(
        "sources_stopped",
        "Failures of sources, which are then tried again",
        sources_stopped.clone(),
    );
    if let Some(memory) = memory_stats::memory_stats() {
        registry.register(
            "resident_bytes",
            "The memory of this process",
            ConstGauge::new(memory.physical_mem as u64),
        );
    }
}

fn register_engine(registry: &mut Registry, listing: &Listing) {
    let Listing { version, datasets, views, storage, .. } = listing;
    let rows = Family::<Labels<1>, Gauge>::default();
    let errors = Family::<Labels<1>, Gauge>::default();
    let stale = Family::<Labels<1>, Gauge>::default();
    let building = Family::<Labels<1>, Gauge>::default();
    let suspended = Family::<Labels<1>, Gauge>::default();
    let dropped = Family::<Labels<1>, Counter>::default();
    for dataset in datasets {
        let labels = label("dataset", &dataset.name);
        rows.get_or_create(&labels).set(dataset.rows as i64);
        dropped.get_or_create(&labels).inc_by(dataset.dropped);
        stale.get_or_create(&labels).set(dataset.stale.is_some().into());
    }
    for view in views {
        let labels = label("view", &view.name);
        errors.get_or_create(&labels).set(view.errors as i64);
        building.get_or_create(&labels).set(view.building.is_some().into());
        suspended.get_or_create(&labels).set(view.is_suspended.into());
    }
    registry.register("version", "The version of the last transaction", ConstGauge::new(*version));
    registry.register("dataset_rows", "The rows that a dataset holds", rows);
    registry.register("dataset_dropped_rows", "Rows dropped for their times", dropped);
    registry.register("dataset_stale", "1 if a dataset may differ from the source that it follows", stale);
    registry.register("view_errors", "The evaluation errors that fail a view", errors);
    registry.register("view_building", "1 if a view is being built", building);
    registry.register("view_suspended", "1 if a view is suspended for want of memory", suspended);
    if let Some(storage) = storage {
        registry.register("journal_bytes", "The length of the journal", ConstGauge::new(storage.bytes));
        registry.register("journal_syncs", "Waits for the disk", ConstCounter::new(storage.syncs));
        let is_failing = u64::from(storage.rewrite_error.is_some());
        registry.register(
            "journal_rewrite_failing",
            "1 if the last checkpoint failed",
            ConstGauge::new(is_failing),
        );
    }
}

fn register_counters(registry: &mut Registry, counters: &Counters) {
    let [dataset_bytes, rows, bytes, subscribers, lag] =
        [(); 5].map(|()| Family::<Labels<1>, Gauge>::default());
    let seconds = Family::<Labels<1>, Counter<f64, AtomicU64>>::default();
    for dataset in &counters.datasets {
        dataset_bytes.get_or_create(&label("dataset", &dataset.name)).set(dataset.bytes as i64);
    }
    for view in &counters.views {
        let labels = label("view", &view.name);
        rows.get_or_create(&labels).set(view.rows as i64);
        bytes.get_or_create(&labels).set(view.bytes as i64);
        subscribers.get_or_create(&labels).set(view.subscribers as i64);
        lag.get_or_create(&labels).set(view.lag as i64);
        seconds.get_or_create(&labels).inc_by(view.time.as_secs_f64());
    }
    registry.register("state_bytes", "The memory of all datasets and views", ConstGauge::new(counters.bytes));
    registry.register("dataset_bytes", "The memory of a dataset's rows", dataset_bytes);
    registry.register("view_rows", "The rows that a view has", rows);
    registry.register("view_bytes", "The memory of a view's state, with what it shares", bytes);
    registry.register("view_subscribers", "The subscriptions to a view", subscribers);
    registry.register("view_lag_versions", "How far behind a view's slowest subscriber is", lag);
    registry.register("view_seconds", "The time spent on a view", seconds);
}

/// One label, with its value escaped, which the encoder does not do.
fn label(key: &'static str, value: &str) -> Labels<1> {
    let escaped = value.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
    [(key, escaped)]
}
