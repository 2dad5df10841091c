//! Transactions, as lists of changes or as the rows of a file.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, Uri};
use axum::response::Response;
use serde::Serialize;
use tallyflow::{Code, Dropped, Transaction};
use tokio::sync::OwnedSemaphorePermit;

use super::rows_body;
use crate::app::App;
use crate::body::{self, Received};
use crate::problem::Problem;
use crate::reply;
use crate::request::{Name, Parameters, must_be};

/// A longer list of changes is parsed on another thread.
const MAX_INLINE_BYTES: usize = 1 << 16;
const IDEMPOTENCY_KEY: &str = "idempotency-key";
const MAX_KEY_BYTES: usize = 255;

/// The reply to a write.
#[derive(Serialize)]
struct Committed {
    version: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    dropped: Option<Dropped>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

pub async fn transaction(
    State(app): State<Arc<App>>,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    Parameters::require_none(&uri)?;
    let empty = empty_transaction(&headers)?.within(app.engine.budget());
    let Received { bytes, permit } = body::receive_data(&app, body).await?;
    let is_small = bytes.len() <= MAX_INLINE_BYTES;
    let parse = move |_: &App| {
        empty.with_json(body::text(&bytes)?).map_err(|error| match error.code() {
            Code::MemoryLimit => body::too_large(error),
            _ => error.into(),
        })
    };
    let parsed = if is_small { parse(&app) } else { app.blocking(parse).await };
    let transaction = parsed.map_err(|problem| body::unless_crowded(&app, problem))?;
    commit(&app, transaction, permit, Vec::new()).await
}

pub async fn rows(
    State(app): State<Arc<App>>,
    Name(dataset): Name,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let options = Parameters::of(&uri, rows_body::OPTIONS)?;
    let mut transaction = empty_transaction(&headers)?;
    let Received { bytes, permit } = body::receive_data(&app, body).await?;
    let load = move |app: &App| {
        // A retry is recognised by what was sent, since the same bytes may be read otherwise once the dataset has columns.
        if headers.contains_key(IDEMPOTENCY_KEY) {
            let query = uri.query().unwrap_or_default();
            transaction = transaction.made_from(&[dataset.as_bytes(), query.as_bytes(), &bytes]);
        }
        let warnings = rows_body::load(app, &dataset, &options, &headers, bytes, &mut transaction)?;
        Ok((transaction, warnings))
    };
    let loaded = app.blocking(load).await;
    let (transaction, warnings) = loaded.map_err(|problem| body::unless_crowded(&app, problem))?;
    commit(&app, transaction, permit, warnings).await
}

/// An empty transaction, with the request's idempotency key.
fn empty_transaction(headers: &HeaderMap) -> Result<Transaction, Problem> {
    let Some(key) = headers.get(IDEMPOTENCY_KEY) else { return Ok(Transaction::new()) };
    match key.to_str() {
        Ok(key) if (1..=MAX_KEY_BYTES).contains(&key.len()) => Ok(Transaction::new().idempotency_key(key)),
        _ => Err(must_be("Idempotency-Key", &format!("from 1 to {MAX_KEY_BYTES} characters of ASCII"))),
    }
}

async fn commit(
    app: &App,
    transaction: Transaction,
    permit: OwnedSemaphorePermit,
    warnings: Vec<String>,
) -> Result<Response, Problem> {
    let mut receipt =
        app.engine.try_send(transaction).map_err(|_| Problem::overloaded("the engine's queue is full"))?;
    // The transaction counts towards `pending_bytes` until it is applied. This task holds the permit even if the
    // client hangs up, which drops the handler.
    let applied = tokio::spawn(async move {
        let version = (&mut receipt).await;
        drop(permit);
        version.map(|version| (version, receipt.dropped()))
    });
    let (version, dropped) = applied.await??;
    let dropped = (dropped.total() > 0).then_some(dropped);
    Ok(reply::json(&Committed { version, dropped, warnings }))
}
