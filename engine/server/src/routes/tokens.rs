//! Mints URL tokens.

use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use tallyflow::{Code, Timestamp};

use super::definitions::Kind;
use crate::access::{self, Access, Grant};
use crate::app::App;
use crate::problem::Problem;
use crate::request::{self, must_be};
use crate::{body, reply};

/// How long a token lasts unless the request says, and how long it may last.
const DEFAULT_SECONDS: u64 = 3_600;
const MAX_SECONDS: u64 = 30 * 86_400;

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "an object with `view`, `match` and `expiresIn`"
)]
/// The body of `POST /v1/tokens`.
struct TokenRequest {
    view: String,
    r#match: Option<Box<RawValue>>,
    expires_in: Option<u64>,
}

pub async fn mint(
    State(app): State<Arc<App>>,
    Extension(minter): Extension<Access>,
    body: Body,
) -> Result<Response, Problem> {
    let received = body::receive_document(&app, body).await?;
    let TokenRequest { view, r#match, expires_in } = serde_json::from_str(body::text(&received.bytes)?)
        .map_err(|cause| Problem::bad(Code::InvalidParameter, cause.to_string()))?;
    let seconds = expires_in.unwrap_or(DEFAULT_SECONDS);
    if !(1..=MAX_SECONDS).contains(&seconds) {
        return Err(must_be("expiresIn", &format!("from 1 to {MAX_SECONDS} seconds")));
    }
    let matching = r#match.map(|json| json.get().to_owned());
    // The grant keeps the match as text. It is parsed here so that a bad one is refused now, and not at each use.
    request::matching(matching.as_deref())?;
    app.blocking(move |app| {
        Kind::View.require(app, &view)?;
        // Rounded up, so that it lasts for as long as was asked.
        let grant = Grant { view, matching, expires: access::now().as_secs() + 1 + seconds };
        let expires_at = Timestamp::from_micros(grant.expires as i64 * 1_000_000);
        Ok(reply::json(&json!({"token": app.keys.mint(&grant, &minter), "expiresAt": expires_at})))
    })
    .await
}
