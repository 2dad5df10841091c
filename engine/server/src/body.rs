//! Reads the body of a request, within the limits.

use std::fmt::Display;
use std::ops::Deref;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use futures_lite::StreamExt;
use tallyflow::{Code, Reservation};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use crate::app::App;
use crate::problem::Problem;

/// How long a client may fall silent within a body.
const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// A request's whole body. It counts towards `pending_bytes` for as long as its `permit` is kept.
pub struct Received {
    pub bytes: Buffer,
    pub permit: OwnedSemaphorePermit,
}

/// Bytes that count towards the engine's budget for input, until they are dropped.
pub struct Buffer {
    bytes: Vec<u8>,
    reservation: Reservation,
}

impl Buffer {
    pub fn new(app: &App) -> Buffer {
        Buffer { bytes: Vec::new(), reservation: app.engine.budget().empty_reservation() }
    }

    pub fn append(&mut self, chunk: &[u8]) -> Result<(), Problem> {
        self.reservation.make_room(&mut self.bytes, chunk.len()).map_err(too_large)?;
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }

    /// Gives back its spare capacity.
    fn finish(&mut self) -> Result<(), Problem> {
        self.bytes.shrink_to_fit();
        Ok(self.reservation.resize(self.bytes.capacity())?)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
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

    let announced = body.size_hint().lower() as usize;
    if announced > app.engine.budget().size() {
        drop(app.engine.budget().reserve(announced).map_err(too_large)?);
    }

    // Both shares grow as bytes arrive, so that a client cannot use them up by merely announcing a length.
    let mut permit = app.pending_bytes.take(0)?;
    let mut bytes = Buffer::new(app);
    let mut chunks = body.into_data_stream();
    while let Some(chunk) = timeout(READ_TIMEOUT, chunks.next()).await.map_err(|_| timed_out())? {
        let chunk =
            chunk.map_err(|cause| Problem::bad(Code::Syntax, format!("the body is cut off: {cause}")))?;
        if bytes.len() + chunk.len() > limit {
            return Err(too_long());
        }
        permit.merge(app.pending_bytes.take(chunk.len())?);
        if let Err(problem) = bytes.append(&chunk) {
            drop(bytes);
            return Err(unless_crowded(app, problem));
        }
    }
    bytes.finish()?;
    Ok(Received { bytes, permit })
}

/// Words a refusal of the body for want of memory.
pub fn too_large(refusal: impl Display) -> Problem {
    Problem::new(StatusCode::INSUFFICIENT_STORAGE, Code::MemoryLimit.as_str(), format!("the body: {refusal}"))
}

/// Turns a refusal for want of memory into one that asks for another try, if other input holds much of the budget.
/// The refused request must have given back its own share.
pub fn unless_crowded(app: &App, problem: Problem) -> Problem {
    let budget = app.engine.budget();
    if problem.code == Code::MemoryLimit.as_str() && budget.reserved() > budget.size() / 4 {
        return Problem::overloaded(
            "other input is taking the share that it has of the limit `memory_bytes`",
        );
    }
    problem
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
