//! What the server counts as it runs. `routes::metrics` gives it to Prometheus.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

/// The names and the values of a series' labels.
pub type Labels<const N: usize> = [(&'static str, String); N];

/// The counters of one server. Any thread may add to them, and their number is bounded by that of the routes.
pub struct Metrics {
    /// The requests that were answered, by method, route and status.
    pub requests: Family<Labels<3>, Counter>,
    /// The time that they took, by method and route.
    pub seconds: Family<Labels<2>, Histogram>,
    pub events: Counter,
    pub records_skipped: Counter,
    pub sources_stopped: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        Metrics {
            requests: Family::default(),
            seconds: Family::new_with_constructor(latency_histogram),
            events: Counter::default(),
            records_skipped: Counter::default(),
            sources_stopped: Counter::default(),
        }
    }
}

impl Metrics {
    pub fn record_request(&self, method: String, route: String, status: u16, seconds: f64) {
        let method = ("method", method);
        let route = ("route", route);
        self.seconds.get_or_create(&[method.clone(), route.clone()]).observe(seconds);
        self.requests.get_or_create(&[method, route, ("status", status.to_string())]).inc();
    }
}

/// Its buckets go from a quarter of a millisecond to 16 seconds.
fn latency_histogram() -> Histogram {
    Histogram::new(exponential_buckets(0.000_25, 4.0, 9))
}
