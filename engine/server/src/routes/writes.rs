//! Transactions, as lists of changes or as the rows of a file.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::Response;
use serde::Serialize;
use tallyflow::{Code, Pipeline, Transaction, Type};
use tallyflow_sources::File;
use tokio::sync::OwnedSemaphorePermit;

use super::definitions::Kind;
use crate::app::App;
use crate::body::{self, Received};
use crate::problem::Problem;
use crate::request::{Name, Parameters, header, must_be};

/// A longer list of changes is parsed on another thread.
const SMALL: usize = 1 << 16;
const LONGEST_KEY: usize = 255;

#[derive(Serialize)]
struct Committed {
    version: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

pub async fn transaction(
    State(app): State<Arc<App>>,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    Parameters::of(&uri, &[])?;
    let start = start(&headers)?;
    let Received { bytes, room } = body::receive(&app, body, false).await?;
    let is_small = bytes.len() <= SMALL;
    let parse = move |_: &App| Ok(start.then(Transaction::from_json(body::text(&bytes)?)?));
    let transaction = if is_small { parse(&app) } else { app.blocking(parse).await }?;
    commit(&app, transaction, room, Vec::new()).await
}

pub async fn rows(
    State(app): State<Arc<App>>,
    Name(dataset): Name,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let options = Parameters::of(&uri, &["encoding", "delimiter", "headerRow", "decimal", "dateOrder"])?;
    let mut transaction = start(&headers)?;
    let Received { bytes, room } = body::receive(&app, body, false).await?;
    let format = format(&headers, &bytes)?;
    let load = move |app: &App| {
        let pipeline = declaration(app, &dataset)?;
        let mut options = options.iter().chain(format.map(|format| ("format", format)));
        let warnings = File::read("the body", &bytes[..])
            .and_then(|file| options.try_fold(file, |file, (key, value)| file.option(key, value)))
            .and_then(|file| file.load(&pipeline, &dataset, &mut transaction))
            .map_err(|error| Problem::bad(Code::InvalidChange, error.to_string()))?;
        if transaction.is_empty() && !bytes.contains(&b'\n') && bytes.iter().any(u8::is_ascii_alphanumeric) {
            let detail = "the body is one line, with no rows below it; with curl, send a file by `--data-binary`, since `-d` drops its line ends";
            return Err(Problem::bad(Code::InvalidChange, detail));
        }
        Ok((transaction, warnings))
    };
    let (transaction, warnings) = app.blocking(load).await?;
    commit(&app, transaction, room, warnings).await
}

/// The dataset, with the columns that earlier rows have shown to be text declared so. Otherwise `12` would be text in one body and a number in the next.
fn declaration(app: &App, name: &str) -> Result<Pipeline, Problem> {
    let dataset = app.engine.list()?.datasets.into_iter().find(|dataset| dataset.name == name);
    let dataset = dataset.ok_or_else(|| Kind::Dataset.unknown(name))?;
    let mut declaration: serde_json::Value =
        serde_json::from_str(&dataset.definition.to_json()).expect("it is JSON");
    for column in dataset.columns.iter().filter(|column| column.ty == Type::Text) {
        declaration["columns"][&column.name] = "text".into();
    }
    Ok(Pipeline::of_dataset(name, &declaration.to_string(), &app.options.limits.engine)?)
}

/// The format that the headers name. Without one, the text shows whether it is JSON.
fn format(headers: &HeaderMap, bytes: &[u8]) -> Result<Option<&'static str>, Problem> {
    // `request_bytes` would not bound what these unpack to.
    if [&b"\x1f\x8b"[..], b"PK\x03\x04", b"PAR1"].iter().any(|magic| bytes.starts_with(magic)) {
        let detail = "the body must be CSV, JSON or JSON Lines, and not compressed";
        return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported", detail));
    }
    let media_type = header(headers, "content-type").and_then(|value| value.split(';').next());
    Ok(match &*media_type.unwrap_or_default().trim().to_ascii_lowercase() {
        "text/csv" => Some("csv"),
        "text/tab-separated-values" => Some("tsv"),
        "application/json" | "application/jsonl" | "application/x-ndjson" => Some("json"),
        _ => None,
    })
}

/// An empty transaction, with the request's idempotency key.
fn start(headers: &HeaderMap) -> Result<Transaction, Problem> {
    let Some(key) = headers.get("idempotency-key") else { return Ok(Transaction::new()) };
    let key = key.to_str().ok().filter(|key| (1..=LONGEST_KEY).contains(&key.len()));
    let key = key
        .ok_or_else(|| must_be("Idempotency-Key", &format!("from 1 to {LONGEST_KEY} characters of ASCII")))?;
    Ok(Transaction::new().idempotency_key(key))
}

async fn commit(
    app: &App,
    transaction: Transaction,
    room: OwnedSemaphorePermit,
    warnings: Vec<String>,
) -> Result<Response, Problem> {
    let receipt =
        app.engine.try_send(transaction).map_err(|_| Problem::overloaded("the engine's queue is full"))?;
    // The transaction takes up its room until it is applied, even if its sender hangs up.
    let version = tokio::spawn(async move { (receipt.await, room).0 }).await??;
    Ok(body::json(&Committed { version, warnings }))
}
