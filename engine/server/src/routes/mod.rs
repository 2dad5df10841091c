//! The routes, and the guards that stand before them.

mod definitions;
mod pages;
mod reads;
mod tokens;
mod writes;

use std::sync::Arc;

use axum::Router;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::from_fn_with_state;
use axum::response::Response;
use axum::routing::{get, post};

use self::definitions::Kind;
use crate::app::App;
use crate::problem::Problem;
use crate::{access, body, metrics, origin};

pub const ROWS: &str = "/v1/views/{name}/rows";
pub const CHANGES: &str = "/v1/views/{name}/changes";
pub const TOKENS: &str = "/v1/tokens";

pub fn router(app: &Arc<App>) -> Router {
    Router::new()
        .route("/v1/transactions", post(writes::transaction))
        .route("/v1/datasets", get(definitions::datasets))
        .route("/v1/datasets/{name}", definitions::of(Kind::Dataset))
        .route("/v1/datasets/{name}/rows", post(writes::rows))
        .route("/v1/views", get(definitions::views))
        .route("/v1/views/{name}", definitions::of(Kind::View))
        .route(ROWS, get(reads::rows))
        .route(CHANGES, get(reads::changes))
        .route("/v1/views/{name}/explain", get(reads::explain))
        .route(TOKENS, post(tokens::mint))
        .route("/metrics", get(metrics::scrape))
        // Those above need a token, if there is one. Those below show no data.
        .route_layer(from_fn_with_state(Arc::clone(app), access::guard))
        .route("/healthz", get(health))
        .merge(pages::router())
        .fallback(async |uri: Uri| {
            let detail = format!("there is no route `{:.200}`; `/openapi.json` lists them", uri.path());
            Problem::new(StatusCode::NOT_FOUND, "unknown_route", detail)
        })
        .method_not_allowed_fallback(async |method: Method| {
            Problem::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "unknown_method",
                format!("this route does not take `{method}`"),
            )
        })
        .layer(from_fn_with_state(Arc::clone(app), origin::guard))
        .layer(from_fn_with_state(Arc::clone(app), metrics::observe))
        .with_state(Arc::clone(app))
}

/// It does not wait for the engine, so that a long commit is not taken for a hang. If that fails, the server stops.
async fn health() -> Response {
    body::json(&serde_json::json!({"status": "ok"}))
}
