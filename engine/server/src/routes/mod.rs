//! The routes, and the guards that stand before them.

mod backup;
mod definitions;
mod events;
mod metrics;
mod pages;
mod probes;
mod reads;
mod rows_body;
mod sql;
mod tokens;
mod writes;

use std::sync::Arc;

use axum::Router;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::Response;
use axum::routing::{get, post};

use self::definitions::Kind;
use crate::access::Access;
use crate::app::App;
use crate::middleware::{observe, origin, preconditions, unread};
use crate::problem::Problem;

const ROWS: &str = "/v1/views/{name}/rows";
const CHANGES: &str = "/v1/views/{name}/changes";
const SQL: &str = "/v1/sql";
const TOKENS: &str = "/v1/tokens";

/// A layer wraps all that is above it, so a request meets the last one first.
pub fn router(app: &Arc<App>) -> Router {
    Router::new()
        .route("/v1/transactions", post(writes::transaction))
        .route(SQL, post(sql::run))
        .route("/v1/datasets", get(definitions::datasets))
        .route("/v1/datasets/{name}", definitions::router(Kind::Dataset))
        .route("/v1/datasets/{name}/rows", post(writes::rows))
        .route("/v1/views", get(definitions::views))
        .route("/v1/views/{name}", definitions::router(Kind::View))
        .route(ROWS, get(reads::rows))
        .route(CHANGES, get(reads::changes))
        .route("/v1/views/{name}/explain", get(reads::explain))
        .route(TOKENS, post(tokens::mint))
        .route("/v1/backup", get(backup::send))
        .route("/metrics", get(metrics::scrape))
        .route_layer(from_fn(preconditions::refuse))
        // Those above need a token, if there is one. Those below show no data.
        .route_layer(from_fn_with_state(Arc::clone(app), authorize))
        .route("/healthz", get(probes::alive))
        .route("/readyz", get(probes::ready))
        .merge(pages::router())
        .fallback(unknown_route)
        .method_not_allowed_fallback(unknown_method)
        .layer(from_fn_with_state(Arc::clone(app), origin::guard))
        .layer(from_fn_with_state(Arc::clone(app), observe::admit_and_record))
        .layer(from_fn(unread::announce_close))
        .with_state(Arc::clone(app))
}

/// Lets a request through only if its token allows its route. A handler that takes a grant checks the rest of it.
async fn authorize(
    State(app): State<Arc<App>>,
    route: MatchedPath,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let access = app
        .keys
        .authenticate(&request)
        .map_err(|cause| Problem::new(StatusCode::UNAUTHORIZED, "unauthorized", cause))?;
    let is_read = [Method::GET, Method::HEAD].contains(request.method());
    match &access {
        Access::Write => {}
        // Both are a `POST`. What is minted can only read, and a statement is checked once it has been parsed.
        Access::Read if is_read || [TOKENS, SQL].contains(&route.as_str()) => {}
        Access::Read => return Err(Problem::forbidden("this token may only read")),
        Access::Granted(_) if is_read && [ROWS, CHANGES].contains(&route.as_str()) => {}
        Access::Granted(_) => {
            return Err(Problem::forbidden("a URL token may only read its view's rows and changes"));
        }
    }
    request.extensions_mut().insert(access);
    Ok(next.run(request).await)
}

async fn unknown_route(uri: Uri) -> Problem {
    let detail = format!("there is no route `{:.200}`; `/openapi.json` lists them", uri.path());
    Problem::new(StatusCode::NOT_FOUND, "unknown_route", detail)
}

async fn unknown_method(method: Method) -> Problem {
    let detail = format!("this route does not take `{method}`");
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, "unknown_method", detail)
}
