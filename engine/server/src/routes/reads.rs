//! A view's rows, its changes, and its plan.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::{HeaderMap, Uri};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::json;
use tallyflow::{Column, Query, Row, StageStats, Value};

use crate::access::{Access, Grant};
use crate::app::App;
use crate::problem::{Errors, Problem};
use crate::request::{self, Name, Parameters, header};
use crate::{body, streams};

/// The rows that a request asks for, within what its token grants.
struct Asked {
    view: String,
    matching: BTreeMap<String, Value>,
    offset: usize,
    limit: usize,
    grant: Option<Grant>,
}

impl Asked {
    fn new(view: String, parameters: &Parameters, access: Access) -> Result<Asked, Problem> {
        let grant = if let Access::Granted(grant) = access { Some(grant) } else { None };
        let mut matching = request::matching(parameters.text("match"))?;
        if let Some(grant) = &grant {
            if grant.view != view {
                return Err(Problem::forbidden("this URL token is for another view"));
            }
            for (column, value) in request::matching(grant.matching.as_deref())? {
                if matching.insert(column.clone(), value.clone()).is_some_and(|asked| asked != value) {
                    return Err(Problem::forbidden(format!(
                        "this URL token is for another value of `{column}`"
                    )));
                }
            }
        }
        let (offset, limit) =
            (parameters.count("offset")?.unwrap_or(0), parameters.count("limit")?.unwrap_or(usize::MAX));
        Ok(Asked { view, matching, offset, limit, grant })
    }

    fn query(&self, app: &App) -> Result<Query, Problem> {
        let query = app.engine.view(&self.view)?.offset(self.offset).limit(self.limit);
        Ok(self.matching.iter().fold(query, |query, (column, value)| query.matching(column, value.clone())))
    }
}

pub async fn rows(
    State(app): State<Arc<App>>,
    Extension(access): Extension<Access>,
    Name(view): Name,
    uri: Uri,
) -> Result<Response, Problem> {
    #[derive(Serialize)]
    struct Rows<'a> {
        version: u64,
        columns: &'a [Column],
        rows: &'a [Row],
        #[serde(flatten)]
        skipped: Option<Errors<'a>>,
    }
    let asked = Asked::new(view, &Parameters::of(&uri, &["match", "offset", "limit", "token"])?, access)?;
    let is_granted = asked.grant.is_some();
    let read = app.blocking(move |app| {
        let read = asked.query(app)?.snapshot()?;
        let skipped = (read.errors.count() > 0 && !is_granted).then(|| Errors::from(&read.errors));
        Ok(body::json(&Rows { version: read.version, columns: &read.columns, rows: &read.rows, skipped }))
    });
    read.await.map_err(|problem| if is_granted { problem.discreet() } else { problem })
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
    let (asked, positions) = (Asked::new(view, &parameters, access)?, parameters.flag("positions")?);
    let (room, grant) = (app.streams.room.take(1)?, asked.grant.clone());
    let subscribe = move |app: &App| {
        let query =
            asked.query(app)?.resumable(header(&headers, "last-event-id").or(parameters.text("lastEventId")));
        Ok(if positions { query.positions() } else { query }.subscribe()?)
    };
    let subscription = app.blocking(subscribe).await?;
    let events = streams::body(app, subscription, grant.as_ref(), room);
    // nginx would otherwise hold events back.
    Ok(([("x-accel-buffering", "no")], body::typed("text/event-stream", events)).into_response())
}

pub async fn explain(State(app): State<Arc<App>>, Name(view): Name) -> Result<Response, Problem> {
    let stage = |stage: &StageStats| {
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
    };
    app.blocking(move |app| {
        let (plan, stats) = (app.engine.explain(&view)?, app.engine.view(&view)?.stats()?);
        let stages = Vec::from_iter(stats.stages.iter().map(stage));
        Ok(body::json(&json!({"view": view, "plan": plan, "stages": stages, "bytes": stats.bytes, "subscribers": stats.subscribers})))
    })
    .await
}
