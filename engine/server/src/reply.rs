//! Replies that have a body.

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

pub fn typed(media_type: &'static str, body: impl Into<Body>) -> Response {
    ([(header::CONTENT_TYPE, media_type)], body.into()).into_response()
}

pub fn json(value: &impl Serialize) -> Response {
    json_as("application/json", value)
}

pub fn json_as(media_type: &'static str, value: &impl Serialize) -> Response {
    typed(media_type, serde_json::to_string(value).expect("a reply serialises") + "\n")
}
