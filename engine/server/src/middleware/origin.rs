//! Keeps other sites' pages out, unless their origins are allowed.
//!
//! A browser sends a page's `Origin` with all that could write, or read the reply. But a site can also point its
//! own name at this machine, and so pass for the same origin. A server with no token therefore answers only to
//! the names of this machine itself.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::app::App;
use crate::options::{Options, origin_authority};
use crate::problem::Problem;
use crate::request::header;

/// The headers of every reply.
const ALWAYS: [(&str, &str); 5] = [
    ("cache-control", "no-store"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("vary", "Origin"),
    ("x-content-type-options", "nosniff"),
];

/// The answer to a browser that asks what a page from an allowed origin may send.
const PREFLIGHT: [(&str, &str); 3] = [
    ("access-control-allow-methods", "GET, POST, PUT, DELETE"),
    ("access-control-allow-headers", "Authorization, Content-Type, Idempotency-Key, Last-Event-ID"),
    ("access-control-max-age", "600"),
];

/// Refuses a request from a page that is not allowed, and gives the reply to any other the headers that CORS needs.
pub async fn guard(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let mut response = match answer(&app.options, request, next).await {
        Ok(response) => response,
        Err(problem) => problem.into_response(),
    };
    for (name, value) in ALWAYS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn answer(options: &Options, request: Request, next: Next) -> Result<Response, Problem> {
    require_own_host(options, request.headers())?;
    let Some(origin) = other_origin(options, &request)? else {
        return Ok(next.run(request).await);
    };
    let mut response = if request.method() == Method::OPTIONS {
        (StatusCode::NO_CONTENT, PREFLIGHT).into_response()
    } else {
        next.run(request).await
    };
    let headers = response.headers_mut();
    headers.insert("access-control-allow-origin", origin);
    headers.insert("access-control-expose-headers", HeaderValue::from_static("Retry-After"));
    Ok(response)
}

fn require_own_host(options: &Options, headers: &HeaderMap) -> Result<(), Problem> {
    if options.token.is_some() || headers.get_all("host").iter().all(is_loopback_host) {
        return Ok(());
    }
    Err(Problem::forbidden("with no token, the `Host` header must be `localhost` or a loopback address"))
}

fn is_loopback_host(host: &HeaderValue) -> bool {
    let Ok(authority) = Authority::try_from(host.as_bytes()) else { return false };
    // An IPv6 address is written in brackets.
    let name = authority.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost")
        || name.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
}

/// The origin of the page that sent a request, if it is an allowed one and not the server's own. Any other is refused.
fn other_origin(options: &Options, request: &Request) -> Result<Option<HeaderValue>, Problem> {
    let headers = request.headers();
    let site = header(headers, "sec-fetch-site");
    let Some(origin) = headers.get("origin") else {
        // An image or a frame has no `Origin`. Another site may still link to the console.
        let is_foreign = matches!(site, Some("cross-site" | "same-site")) && request.uri().path() != "/";
        return if is_foreign { Err(refusal("another site")) } else { Ok(None) };
    };
    let text = String::from_utf8_lossy(origin.as_bytes());
    // The browser's word counts first, since a proxy may have changed the `Host`.
    let is_same_origin = match site {
        Some(site) => site == "same-origin",
        None => origin_authority(&text)
            .zip(header(headers, "host"))
            .is_some_and(|(theirs, ours)| theirs.eq_ignore_ascii_case(ours)),
    };
    if is_same_origin {
        Ok(None)
    } else if options.origins.iter().any(|allowed| allowed == "*" || allowed.eq_ignore_ascii_case(&text)) {
        Ok(Some(origin.clone()))
    } else {
        Err(refusal(&format!("`{text:.200}`")))
    }
}

fn refusal(origin: &str) -> Problem {
    Problem::forbidden(format!(
        "a page from {origin} may not use this server, unless `--allow-origin` lists its origin"
    ))
}
