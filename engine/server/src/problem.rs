//! Refusals, as RFC 9457 writes them.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use tallyflow::{Code, Error, EvalError, Stale};

use crate::reply;

/// Why a request is refused. Every handler and guard fails with one, and it becomes the reply.
#[derive(Clone, Debug)]
pub struct Problem {
    status: StatusCode,
    pub code: &'static str,
    detail: String,
    /// The engine's error, if it came from one. That may have a place in a document, or a view's errors.
    cause: Option<Error>,
    /// The stale datasets under the view, if it is about a failed view.
    stale: Vec<Stale>,
}

/// The body of a refusal.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ProblemJson<'a> {
    r#type: &'static str,
    title: Option<&'static str>,
    status: u16,
    code: &'static str,
    detail: &'a str,
    #[serde(flatten)]
    place: Option<Place>,
    #[serde(flatten)]
    errors: Option<Errors<'a>>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    stale: &'a [Stale],
}

/// Where the mistake is in the document that was sent. The span is in bytes.
#[derive(Serialize)]
struct Place {
    line: usize,
    column: usize,
    span: [usize; 2],
}

impl Place {
    fn of(error: &Error) -> Option<Place> {
        let (line, column) = error.line_and_column()?;
        let span = error.span()?;
        Some(Place { line, column, span: [span.start, span.end] })
    }
}

/// A view's evaluation errors, as in an event.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Errors<'a> {
    errors: &'a [EvalError],
    error_count: u64,
}

impl<'a> From<&'a tallyflow::ViewErrors> for Errors<'a> {
    fn from(errors: &'a tallyflow::ViewErrors) -> Self {
        Errors { errors: errors.first(), error_count: errors.count() }
    }
}

impl Problem {
    pub fn new(status: StatusCode, code: &'static str, detail: impl Into<String>) -> Problem {
        Problem { status, code, detail: detail.into(), cause: None, stale: Vec::new() }
    }

    pub fn bad(code: Code, detail: impl Into<String>) -> Problem {
        Problem::new(StatusCode::BAD_REQUEST, code.as_str(), detail)
    }

    pub fn forbidden(detail: impl Into<String>) -> Problem {
        Problem::new(StatusCode::FORBIDDEN, "forbidden", detail)
    }

    pub fn overloaded(detail: impl Into<String>) -> Problem {
        Problem::new(StatusCode::TOO_MANY_REQUESTS, "overloaded", detail)
    }

    pub fn with_status(self, status: StatusCode) -> Problem {
        Problem { status, ..self }
    }

    /// Leaves out what a URL token does not grant: a failed view's errors, whose rows may be anybody's, and other views' names.
    pub fn redacted(self) -> Problem {
        let detail = match self.cause.as_ref().map(Error::code) {
            Some(Code::ViewFailed) => "the view is failed",
            Some(Code::MemoryLimit) => "the view would pass the limit `memory_bytes`",
            Some(Code::UnknownView) => "there is no such view",
            _ => return self,
        };
        Problem { detail: detail.into(), cause: None, ..self }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Problem {
        let status = match error.code() {
            Code::UnknownView => StatusCode::NOT_FOUND,
            Code::InUse | Code::ViewFailed | Code::Cancelled => StatusCode::CONFLICT,
            Code::KeyReused => StatusCode::UNPROCESSABLE_ENTITY,
            Code::Limit => StatusCode::PAYLOAD_TOO_LARGE,
            Code::MemoryLimit | Code::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
            Code::Storage | Code::Damaged | Code::Cluster | Code::Stopped => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        Problem {
            status,
            code: error.code().as_str(),
            detail: error.to_string(),
            stale: error.stale().to_vec(),
            cause: Some(error),
        }
    }
}

impl From<tokio::task::JoinError> for Problem {
    fn from(cause: tokio::task::JoinError) -> Problem {
        tracing::error!("{cause}");
        Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", "the server failed; its log says how")
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let json = ProblemJson {
            r#type: "about:blank",
            title: self.status.canonical_reason(),
            status: self.status.as_u16(),
            code: self.code,
            detail: &self.detail,
            place: self.cause.as_ref().and_then(Place::of),
            errors: self.cause.as_ref().and_then(Error::view_errors).map(Errors::from),
            stale: &self.stale,
        };
        let mut response = (self.status, reply::json_as("application/problem+json", &json)).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        } else if self.status == StatusCode::TOO_MANY_REQUESTS {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        // `middleware::observe` finds it here, and logs its code.
        response.extensions_mut().insert(self);
        response
    }
}
