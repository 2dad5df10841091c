//! Reads the body of a request, within the limits.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use futures_lite::StreamExt;
use tallyflow::Code;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use crate::app::App;
use crate::problem::Problem;

/// How long a client may fall silent within a body.
const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// A request's whole body. It counts towards `pending_bytes` for as long as its `permit` is kept.
pub struct Received {
    pub bytes: Vec<u8>,
    pub permit: OwnedSemaphorePermit,
}

/// Reads a body of rows or changes, which may be as long as `request_bytes`.
pub async fn receive_data(app: &App, body: Body) -> Result<Received, Problem> {
    receive(app, body, "request_bytes", app.options.limits.request_bytes).await
}

/// Reads a body that must also be no longer than `document_bytes`.
pub async fn receive_document(app: &App, body: Body) -> Result<Received, Problem> {
    let limits = &app.options.limits;
    if limits.engine.document_bytes < limits.request_bytes {
        receive(app, body, "document_bytes", limits.engine.document_bytes).await
    } else {
        receive_data(app, body).await
    }
}

async fn receive(app: &App, body: Body, limit_name: &str, limit: usize) -> Result<Received, Problem> {
    let too_long = || {
        let detail = format!("the body is past the limit `{limit_name}`, which is {limit}");
        Problem::bad(Code::Limit, detail).with_status(StatusCode::PAYLOAD_TOO_LARGE)
    };
    // A `Content-Length` lets it be refused before any of it is read.
    if body.size_hint().lower() > limit as u64 {
        return Err(too_long());
    }

    // The permit grows as bytes arrive, so that a client cannot use up the quota by merely announcing a length.
    let mut received = Received { bytes: Vec::new(), permit: app.pending_bytes.take(0)? };
    let mut chunks = body.into_data_stream();
    while let Some(chunk) = timeout(READ_TIMEOUT, chunks.next()).await.map_err(|_| timed_out())? {
        let chunk =
            chunk.map_err(|cause| Problem::bad(Code::Syntax, format!("the body is cut off: {cause}")))?;
        if received.bytes.len() + chunk.len() > limit {
            return Err(too_long());
        }
        received.permit.merge(app.pending_bytes.take(chunk.len())?);
        received.bytes.extend_from_slice(&chunk);
    }
    Ok(received)
}

fn timed_out() -> Problem {
    let detail = format!("none of the body came for {READ_TIMEOUT:?}");
    Problem::new(StatusCode::REQUEST_TIMEOUT, "timeout", detail)
}

/// A body as text, without any byte order mark.
pub fn text(bytes: &[u8]) -> Result<&str, Problem> {
    let text = str::from_utf8(bytes).map_err(|cause| {
        Problem::bad(Code::Syntax, format!("the body is not UTF-8 text, from byte {}", cause.valid_up_to()))
    })?;
    Ok(text.trim_start_matches('\u{feff}'))
}
