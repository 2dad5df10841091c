//! One statement of SQL.

use std::sync::{Arc, Mutex, PoisonError};

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, Uri};
use axum::response::Response;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tallyflow::{Answer, Code, Column, Decimal, Dropped, Stale, Statement, Value};

use crate::access::Access;
use crate::app::App;
use crate::body::{self, Received};
use crate::problem::Problem;
use crate::reply;
use crate::request::Parameters;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WithParams<'a> {
    sql: String,
    /// The raw text keeps every digit of a number.
    #[serde(default, borrow)]
    params: Vec<&'a RawValue>,
}

/// What comes before the rows. A query has just what `rows` gives.
#[derive(Serialize)]
struct Head<'a> {
    version: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    command: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dropped: Option<Dropped>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    stale: &'a [Stale],
    columns: &'a [Column],
}

pub async fn run(
    State(app): State<Arc<App>>,
    Extension(access): Extension<Access>,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    Parameters::require_none(&uri)?;
    if headers.contains_key("idempotency-key") {
        let detail = "a statement takes no `Idempotency-Key`; send a write that must be safe to repeat to `/v1/transactions`";
        return Err(Problem::bad(Code::Unsupported, detail));
    }
    let Received { bytes, permit: _permit } = body::receive_document(&app, body).await?;
    let statement = app.blocking(move |app| parse(app, body::text(&bytes)?)).await?;
    let only_reads = statement.only_reads();
    if !only_reads && !matches!(access, Access::Write) {
        return Err(Problem::forbidden("this token may only read, and so only `select`"));
    }
    // If the client hangs up, this is dropped, which cancels the statement.
    let running = Mutex::new(app.engine.start_sql(&statement));
    app.once_built(move |_| match running.lock().unwrap_or_else(PoisonError::into_inner).try_wait()? {
        Some(answer) => Ok(reply_with(answer, only_reads)),
        None => Err(Problem::bad(Code::Building, "the statement is still running")),
    })
    .await
}

/// No statement starts as a JSON object does, so the body itself says which it is.
fn parse(app: &App, body: &str) -> Result<Statement, Problem> {
    let limits = &app.options.limits.engine;
    if !body.trim_start().starts_with('{') {
        return Ok(Statement::new(body, &[], limits)?);
    }
    let refuse = |cause| {
        Problem::bad(Code::Syntax, format!("the body must be SQL, or JSON with `sql` and `params`: {cause}"))
    };
    let WithParams { sql, params } = serde_json::from_str(body).map_err(refuse)?;
    let params = params.iter().map(|value| parameter(value.get())).collect::<Result<Vec<_>, _>>()?;
    Ok(Statement::new(&sql, &params, limits)?)
}

/// A number with a point is a decimal, as it would be in the statement, so it keeps every digit.
fn parameter(json: &str) -> tallyflow::Result<Value> {
    match Decimal::parse(json) {
        Some(number) if json.contains('.') => Ok(number.into()),
        _ => Value::from_json(json),
    }
}

fn reply_with(
    Answer { command, version, count, dropped, columns, rows, stale, .. }: Answer,
    is_query: bool,
) -> Response {
    let (command, count) = if is_query { (None, None) } else { (Some(command), Some(count)) };
    let dropped = Some(dropped).filter(|dropped| dropped.total() > 0);
    reply::json_with_list(
        &Head { version, command, count, dropped, stale: &stale, columns: &columns },
        "rows",
        rows,
    )
}
