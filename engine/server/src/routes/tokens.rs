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
use crate::body;
use crate::problem::Problem;
use crate::request::{self, must_be};

const USUAL_SECONDS: u64 = 3_600;
const MOST_SECONDS: u64 = 30 * 86_400;

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "an object with `view`, `match` and `expiresIn`"
)]
struct Asked {
    view: String,
    r#match: Option<Box<RawValue>>,
    expires_in: Option<u64>,
}

pub async fn mint(
    State(app): State<Arc<App>>,
    Extension(minter): Extension<Access>,
    body: Body,
) -> Result<Response, Problem> {
    let received = body::receive(&app, body, true).await?;
    let Asked { view, r#match, expires_in } = serde_json::from_str(body::text(&received.bytes)?)
        .map_err(|cause| Problem::bad(Code::InvalidParameter, cause.to_string()))?;
    let seconds =
        Some(expires_in.unwrap_or(USUAL_SECONDS)).filter(|seconds| (1..=MOST_SECONDS).contains(seconds));
    let seconds =
        seconds.ok_or_else(|| must_be("expiresIn", &format!("from 1 to {MOST_SECONDS} seconds")))?;
    let matching = r#match.map(|json| json.get().to_owned());
    request::matching(matching.as_deref())?;
    app.blocking(move |app| {
        Kind::View.require(app, &view)?;
        // Rounded up, so that it lasts for as long as was asked.
        let grant = Grant { view, matching, expires: access::now().as_secs() + 1 + seconds };
        let expires_at = Timestamp::from_micros(grant.expires as i64 * 1_000_000);
        Ok(body::json(&json!({"token": app.keys.mint(&grant, &minter), "expiresAt": expires_at})))
    })
    .await
}
