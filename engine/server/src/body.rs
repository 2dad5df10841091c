//! The bodies of requests, read within the limits, and of replies.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_lite::StreamExt;
use serde::Serialize;
use tallyflow::Code;
use tokio::sync::OwnedSemaphorePermit;

use crate::app::App;
use crate::problem::Problem;

/// How long a sender may fall silent within a body.
const PATIENCE: Duration = Duration::from_secs(30);

/// A request's body, which counts towards `pending_bytes` for as long as its `room` is kept.
pub struct Received {
    pub bytes: Vec<u8>,
    pub room: OwnedSemaphorePermit,
}

/// Reads a body that is no longer than `request_bytes`, nor than a document if it `is_document`.
pub async fn receive(app: &App, body: Body, is_document: bool) -> Result<Received, Problem> {
    let limits = &app.options.limits;
    let (limit, name) = match (limits.request_bytes, limits.engine.document_bytes) {
        (request, document) if is_document && document < request => (document, "document_bytes"),
        (request, _) => (request, "request_bytes"),
    };
    let require_within = |length: u64| {
        let detail = || format!("the body is past the limit `{name}`, which is {limit}");
        if length > limit as u64 {
            Err(Problem::bad(Code::Limit, detail()).with_status(StatusCode::PAYLOAD_TOO_LARGE))
        } else {
            Ok(())
        }
    };
    require_within(body.size_hint().lower())?;

    let (mut received, mut chunks) =
        (Received { bytes: Vec::new(), room: app.bytes.take(0)? }, body.into_data_stream());
    let silent = |_| {
        Problem::new(
            StatusCode::REQUEST_TIMEOUT,
            "timeout",
            format!("none of the body came for {PATIENCE:?}"),
        )
    };
    while let Some(chunk) = tokio::time::timeout(PATIENCE, chunks.next()).await.map_err(silent)? {
        let chunk =
            chunk.map_err(|cause| Problem::bad(Code::Syntax, format!("the body is cut off: {cause}")))?;
        require_within((received.bytes.len() + chunk.len()) as u64)?;
        received.room.merge(app.bytes.take(chunk.len())?);
        received.bytes.extend_from_slice(&chunk);
    }
    Ok(received)
}

pub fn text(bytes: &[u8]) -> Result<&str, Problem> {
    let refusal = |cause: std::str::Utf8Error| {
        Problem::bad(Code::Syntax, format!("the body is not UTF-8 text, from byte {}", cause.valid_up_to()))
    };
    Ok(str::from_utf8(bytes).map_err(refusal)?.trim_start_matches('\u{feff}'))
}

pub fn typed(media_type: &'static str, body: impl Into<Body>) -> Response {
    ([(header::CONTENT_TYPE, media_type)], body.into()).into_response()
}

pub fn json(value: &impl Serialize) -> Response {
    json_as("application/json", value)
}

pub fn json_as(media_type: &'static str, value: &impl Serialize) -> Response {
    typed(media_type, serde_json::to_string(value).expect("a reply serialises") + "\n")
}
