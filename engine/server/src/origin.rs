//! Keeps other sites' pages out, unless their origins are allowed.
//!
//! A browser sends a page's `Origin` with all that could write, or read the reply. But a site can also point its
//! own name at this machine, and so pass for the same origin. A server with no token therefore answers only to
//! the names of this machine itself.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::Options;
use crate::app::App;
use crate::problem::Problem;
use crate::request::header;

const ALWAYS: [(&str, &str); 5] = [
    ("cache-control", "no-store"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("vary", "Origin"),
    ("x-content-type-options", "nosniff"),
];

const PREFLIGHT: [(&str, &str); 3] = [
    ("access-control-allow-methods", "GET, POST, PUT, DELETE"),
    ("access-control-allow-headers", "Authorization, Content-Type, Idempotency-Key, Last-Event-ID"),
    ("access-control-max-age", "600"),
];

pub async fn guard(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let allowed =
        require_own_host(&app.options, request.headers()).and_then(|()| other_origin(&app.options, &request));
    let mut response = match &allowed {
        Err(problem) => problem.clone().into_response(),
        Ok(Some(_)) if request.method() == Method::OPTIONS => {
            (StatusCode::NO_CONTENT, PREFLIGHT).into_response()
        }
        Ok(_) => next.run(request).await,
    };
    let headers = response.headers_mut();
    headers
        .extend(ALWAYS.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value))));
    if let Ok(Some(origin)) = allowed {
        headers.insert("access-control-allow-origin", origin);
        headers.insert("access-control-expose-headers", HeaderValue::from_static("Retry-After"));
    }
    response
}

fn require_own_host(options: &Options, headers: &HeaderMap) -> Result<(), Problem> {
    let is_own = |host: &HeaderValue| {
        Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
            let host = authority.host().trim_matches(['[', ']']);
            host.eq_ignore_ascii_case("localhost")
                || host.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
        })
    };
    if options.token.is_some() || headers.get_all("host").iter().all(is_own) {
        return Ok(());
    }
    Err(Problem::forbidden("with no token, the `Host` header must be `localhost` or a loopback address"))
}

/// The origin of the page that sent a request, if it is an allowed one and not the server's own.
fn other_origin(options: &Options, request: &Request) -> Result<Option<HeaderValue>, Problem> {
    let headers = request.headers();
    let site = header(headers, "sec-fetch-site");
    let Some(origin) = headers.get("origin") else {
        // An image or a frame has no `Origin`. Another site may still link to the console.
        let is_foreign = matches!(site, Some("cross-site" | "same-site")) && request.uri().path() != "/";
        return if is_foreign { Err(refusal("another site")) } else { Ok(None) };
    };
    let text = String::from_utf8_lossy(origin.as_bytes());
    let has_own_host = || {
        authority(&text)
            .zip(header(headers, "host"))
            .is_some_and(|(theirs, ours)| theirs.eq_ignore_ascii_case(ours))
    };
    // The browser knows better, behind a proxy that changes the `Host`.
    if site.map_or_else(has_own_host, |site| site == "same-origin") {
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

fn authority(origin: &str) -> Option<&str> {
    Some(origin.split_once("://")?.1)
}

pub fn is_origin(text: &str) -> bool {
    authority(text)
        .is_some_and(|authority| Authority::try_from(authority).is_ok() && !authority.contains(['*', '@']))
}
