//! Admits each request within the limit `requests`, and counts and logs its answer.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::Method;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::app::App;
use crate::problem::Problem;

const USUAL_METHODS: [Method; 6] =
    [Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::DELETE, Method::OPTIONS];

/// These do not count towards the limit, since a busy server must not look dead or go unwatched.
const EXEMPT_ROUTES: [&str; 3] = ["/healthz", "/readyz", "/metrics"];

pub async fn admit_and_record(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    // Each distinct label is a series that is kept for good, so a client must not be able to make them up.
    let route = request.extensions().get::<MatchedPath>().map_or("other", MatchedPath::as_str).to_owned();
    let method =
        if USUAL_METHODS.contains(request.method()) { request.method().to_string() } else { "other".into() };
    let uri = request.uri().clone();
    let start = Instant::now();

    let weight = if EXEMPT_ROUTES.contains(&route.as_str()) { 0 } else { 1 };
    let response = match app.requests.take(weight) {
        Ok(_permit) => next.run(request).await,
        Err(problem) => problem.into_response(),
    };

    // The query may have a token, so only the path is logged.
    let path = uri.path();
    let status = response.status().as_u16();
    let seconds = start.elapsed().as_secs_f64();
    match response.extensions().get::<Problem>() {
        Some(problem) => tracing::info!(method, path, status, seconds, code = problem.code, "refused"),
        None => tracing::debug!(method, path, status, seconds, "answered"),
    }
    app.metrics.record_request(method, route, status, seconds);
    response
}
