//! A view's rows, its changes, and its plan.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::{HeaderMap, Uri};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::json;
use tallyflow::{Code, Column, Error, Query, StageStats, Stale, Value};

use super::events;
use crate::access::{Access, Grant};
use crate::app::App;
use crate::problem::{Errors, Problem};
use crate::reply;
use crate::request::{self, Name, Parameters, header};

/// The rows that a request asks for, within what its token grants.
struct Selection {
    view: String,
    matching: BTreeMap<String, Value>,
    offset: usize,
    limit: usize,
    grant: Option<Grant>,
}

impl Selection {
    fn new(view: String, parameters: &Parameters, access: Access) -> Result<Selection, Problem> {
        let grant = if let Access::Granted(grant) = access { Some(grant) } else { None };
        let mut matching = request::matching(parameters.text("match"))?;
        if let Some(grant) = &grant {
            if grant.view != view {
                return Err(Problem::forbidden("this URL token is for another view"));
            }
            // The request may narrow the grant by other columns, or repeat it, but may not contradict it.
            for (column, granted) in request::matching(grant.matching.as_deref())? {
                if matching.get(&column).is_some_and(|asked| *asked != granted) {
                    return Err(Problem::forbidden(format!(
                        "this URL token is for another value of `{column}`"
                    )));
                }
                matching.insert(column, granted);
            }
        }
        let offset = parameters.count("offset")?.unwrap_or(0);
        let limit = parameters.count("limit")?.unwrap_or(usize::MAX);
        Ok(Selection { view, matching, offset, limit, grant })
    }

    /// Has `action` read or subscribe. If that fails, the holder of a URL token is told no more than the token grants.
    fn run<T>(&self, app: &App, action: impl FnOnce(Query) -> tallyflow::Result<T>) -> Result<T, Problem> {
        let error = match self.query(app, &self.matching).and_then(action) {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        let Some(grant) = &self.grant else { return Err(error.into()) };
        // The fault may be in the request's own match. It is the token's only if the token's match fails by itself.
        if is_mismatch(&error) && self.is_mismatch_alone(app, grant)? {
            return Err(Problem::forbidden(
                "this URL token matches a column that the view lacks, or has as another type",
            ));
        }
        Err(Problem::from(error).redacted())
    }

    /// Whether the view refuses a grant's match, without anything that the request added.
    fn is_mismatch_alone(&self, app: &App, grant: &Grant) -> Result<bool, Problem> {
        let matching = request::matching(grant.matching.as_deref())?;
        let trial = self.query(app, &matching).and_then(|query| query.limit(0).snapshot());
        Ok(trial.is_err_and(|error| is_mismatch(&error)))
    }

    fn query(&self, app: &App, matching: &BTreeMap<String, Value>) -> tallyflow::Result<Query> {
        let mut query = app.engine.view(&self.view)?.without_waiting().offset(self.offset).limit(self.limit);
        for (column, value) in matching {
            query = query.matching(column, value.clone());
        }
        Ok(if self.grant.is_some() { query.confined() } else { query })
    }
}

/// Whether an error says that a match does not suit the view's columns.
fn is_mismatch(error: &Error) -> bool {
    matches!(error.code(), Code::UnknownColumn | Code::WrongType)
}

pub async fn rows(
    State(app): State<Arc<App>>,
    Extension(access): Extension<Access>,
    Name(view): Name,
    uri: Uri,
) -> Result<Response, Problem> {
    #[derive(Serialize)]
    struct Head<'a> {
        version: u64,
        #[serde(skip_serializing_if = "<[_]>::is_empty")]
        stale: &'a [Stale],
        columns: &'a [Column],
        #[serde(flatten)]
        skipped: Option<Errors<'a>>,
    }
    let parameters = Parameters::of(&uri, &["match", "offset", "limit", "token"])?;
    let selection = Selection::new(view, &parameters, access)?;
    app.once_built(move |app| {
        let snapshot = selection.run(app, |query| query.snapshot())?;
        // The rows of the errors that were passed over may be outside what a URL token grants.
        let shows_errors = snapshot.errors.count() > 0 && selection.grant.is_none();
        let skipped = shows_errors.then(|| Errors::from(&snapshot.errors));
        let head =
            Head { version: snapshot.version, stale: &snapshot.stale, columns: &snapshot.columns, skipped };
        Ok(reply::json_with_list(&head, "rows", snapshot.rows))
    })
    .await
}

pub async fn changes(
    State(app): State<Arc<App>>,
    Extension(access): Extension<Access>,
    Name(view): Name,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let parameters =
        Parameters::of(&uri, &["match", "offset", "limit", "positions", "lastEventId", "token"])?;
    let selection = Selection::new(view, &parameters, access)?;
    let wants_positions = parameters.flag("positions")?;
    let permit = app.streams.quota.take(1)?;
    let grant = selection.grant.clone();
    let subscribe = move |app: &App| {
        // A browser that reconnects sends the header, which is then newer than the parameter in its URL.
        let last_id = header(&headers, "last-event-id").or(parameters.text("lastEventId"));
        selection.run(app, |query| {
            let mut query = query.resumable(last_id);
            if wants_positions {
                query = query.positions();
            }
            query.subscribe()
        })
    };
    let subscription = app.once_built(subscribe).await?;
    let body = events::body(app, subscription, grant.as_ref(), permit);
    // nginx would otherwise hold events back.
    Ok(([("x-accel-buffering", "no")], reply::typed("text/event-stream", body)).into_response())
}

pub async fn explain(State(app): State<Arc<App>>, Name(view): Name) -> Result<Response, Problem> {
    app.once_built(move |app| {
        let stats = app.engine.view(&view)?.without_waiting().stats()?;
        let plan = app.engine.explain(&view)?;
        let stages = Vec::from_iter(stats.stages.iter().map(stage_json));
        Ok(reply::json(&json!({
            "view": view,
            "plan": plan,
            "stages": stages,
            "bytes": stats.bytes,
            "subscribers": stats.subscribers,
        })))
    })
    .await
}

fn stage_json(stage: &StageStats) -> serde_json::Value {
    json!({
        "stage": stage.stage,
        "op": stage.op,
        "regime": stage.regime,
        "rowsIn": stage.rows_in,
        "rowsOut": stage.rows_out,
        "cellsEvaluated": stage.cells_evaluated,
        "groups": stage.groups,
        "bytes": stage.bytes,
        "spilledBytes": stage.spilled_bytes,
        "skippedErrors": stage.blanked.count(),
    })
}
