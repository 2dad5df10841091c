//! Refusals, as RFC 9457 writes them.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use tallyflow::{Code, Error, EvalError};

#[derive(Clone, Debug)]
pub struct Problem {
    status: StatusCode,
    pub code: &'static str,
    detail: String,
    /// If it is the engine's, which may have a place or a view's errors.
    cause: Option<Error>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Written<'a> {
    r#type: &'static str,
    title: Option<&'static str>,
    status: u16,
    code: &'static str,
    detail: &'a str,
    #[serde(flatten)]
    place: Option<Place>,
    #[serde(flatten)]
    errors: Option<Errors<'a>>,
}

#[derive(Serialize)]
struct Place {
    line: usize,
    column: usize,
    span: [usize; 2],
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
        Problem { status, code, detail: detail.into(), cause: None }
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

    /// Without a failed view's errors, whose rows and messages may be anybody's.
    pub fn discreet(self) -> Problem {
        match self.cause.as_ref().and_then(Error::view_errors) {
            Some(_) => Problem::new(self.status, self.code, "the view is failed"),
            None => self,
        }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Problem {
        let status = match error.code() {
            Code::UnknownView => StatusCode::NOT_FOUND,
            Code::InUse | Code::ViewFailed => StatusCode::CONFLICT,
            Code::Limit => StatusCode::PAYLOAD_TOO_LARGE,
            Code::Storage | Code::Damaged | Code::Cluster | Code::Stopped => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        Problem { status, code: error.code().as_str(), detail: error.to_string(), cause: Some(error) }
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
        let place = self.cause.as_ref().and_then(|cause| cause.line_and_column().zip(cause.span()));
        let written = Written {
            r#type: "about:blank",
            title: self.status.canonical_reason(),
            status: self.status.as_u16(),
            code: self.code,
            detail: &self.detail,
            place: place.map(|((line, column), span)| Place { line, column, span: [span.start, span.end] }),
            errors: self.cause.as_ref().and_then(Error::view_errors).map(Errors::from),
        };
        let mut response =
            (self.status, crate::body::json_as("application/problem+json", &written)).into_response();
        let extra = match self.status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS => Some((header::RETRY_AFTER, "1")),
            _ => None,
        };
        response.headers_mut().extend(extra.map(|(name, value)| (name, HeaderValue::from_static(value))));
        // For the log.
        response.extensions_mut().insert(self);
        response
    }
}
