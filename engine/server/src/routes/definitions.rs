//! Lists, reads, installs and drops datasets and views.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{self, MethodRouter};
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;
use tallyflow::{Code, Column, Definition, Pipeline};

use crate::app::App;
use crate::body;
use crate::problem::Problem;
use crate::request::{Name, Parameters, header};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Dataset,
    View,
}

impl Kind {
    fn noun(self) -> &'static str {
        if self == Kind::View { "view" } else { "dataset" }
    }

    fn find(self, app: &App, name: &str) -> Result<Option<Definition>, Problem> {
        let listing = app.engine.list()?;
        Ok(match self {
            Kind::Dataset => listing.datasets.into_iter().find(|it| it.name == name).map(|it| it.definition),
            Kind::View => listing.views.into_iter().find(|it| it.name == name).map(|it| it.definition),
        })
    }

    pub fn require(self, app: &App, name: &str) -> Result<Definition, Problem> {
        self.find(app, name)?.ok_or_else(|| self.unknown(name))
    }

    pub fn unknown(self, name: &str) -> Problem {
        let code = if self == Kind::View { Code::UnknownView } else { Code::UnknownDataset };
        Problem::bad(code, format!("unknown {} `{name:.100}`", self.noun()))
            .with_status(StatusCode::NOT_FOUND)
    }

    fn require_unsourced(self, app: &App, name: &str) -> Result<(), Problem> {
        if self == Kind::View || !app.options.sourced.iter().any(|sourced| sourced == name) {
            return Ok(());
        }
        let detail = format!("dataset `{name}` has a source, so only the server's document can change it");
        Err(Problem::bad(Code::InUse, detail).with_status(StatusCode::CONFLICT))
    }
}

/// The routes of one dataset or view.
pub fn of(kind: Kind) -> MethodRouter<Arc<App>> {
    routing::get(move |app, name, headers| get(kind, app, name, headers))
        .put(move |app, name, uri, headers, body| put(kind, app, name, uri, headers, body))
        .delete(move |app, name, uri| delete(kind, app, name, uri))
}

async fn get(
    kind: Kind,
    State(app): State<Arc<App>>,
    Name(name): Name,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    app.blocking(move |app| Ok(written(&kind.require(app, &name)?, &headers))).await
}

async fn put(
    kind: Kind,
    State(app): State<Arc<App>>,
    Name(name): Name,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let is_dry = Parameters::of(&uri, &["dryRun"])?.flag("dryRun")?;
    let received = body::receive(&app, body, true).await?;
    app.blocking(move |app| {
        let (read, body::Received { bytes, room: _room }) =
            (if kind == Kind::View { Pipeline::of_view } else { Pipeline::of_dataset }, received);
        let pipeline = read(&name, body::text(&bytes)?, &app.options.limits.engine)?;
        kind.require_unsourced(app, &name)?;
        if is_dry {
            app.engine.check(&pipeline)?;
            return Ok(StatusCode::NO_CONTENT.into_response());
        }
        let status = if kind.find(app, &name)?.is_some() { StatusCode::OK } else { StatusCode::CREATED };
        app.engine.install(&pipeline)?;
        tracing::info!(kind = kind.noun(), name, "installed");
        Ok((status, written(&kind.require(app, &name)?, &headers)).into_response())
    })
    .await
}

async fn delete(
    kind: Kind,
    State(app): State<Arc<App>>,
    Name(name): Name,
    uri: Uri,
) -> Result<StatusCode, Problem> {
    Parameters::of(&uri, &[])?;
    app.blocking(move |app| {
        kind.require(app, &name).and(kind.require_unsourced(app, &name))?;
        match kind {
            Kind::Dataset => _ = app.engine.drop_dataset(&name)?,
            Kind::View => app.engine.drop_view(&name)?,
        }
        tracing::info!(kind = kind.noun(), name, "dropped");
        Ok(StatusCode::NO_CONTENT)
    })
    .await
}

fn written(definition: &Definition, headers: &HeaderMap) -> Response {
    match header(headers, "accept") {
        Some(accepted) if accepted.contains("yaml") => body::typed("application/yaml", definition.to_yaml()),
        _ => body::typed("application/json", definition.to_json() + "\n"),
    }
}

fn as_json<S: Serializer>(definition: &Definition, serializer: S) -> Result<S::Ok, S::Error> {
    RawValue::from_string(definition.to_json()).map_err(serde::ser::Error::custom)?.serialize(serializer)
}

pub async fn datasets(State(app): State<Arc<App>>) -> Result<Response, Problem> {
    #[derive(Serialize)]
    struct Datasets<'a> {
        version: u64,
        datasets: Vec<Dataset<'a>>,
    }
    #[derive(Serialize)]
    struct Dataset<'a> {
        name: &'a str,
        columns: &'a [Column],
        key: &'a [String],
        rows: u64,
        dropped: u64,
        sourced: bool,
        #[serde(serialize_with = "as_json")]
        definition: &'a Definition,
    }
    app.blocking(|app| {
        let listing = app.engine.list()?;
        let datasets = listing.datasets.iter().map(|it| Dataset {
            name: &it.name,
            columns: &it.columns,
            key: &it.key,
            rows: it.rows,
            dropped: it.dropped,
            sourced: app.options.sourced.contains(&it.name),
            definition: &it.definition,
        });
        Ok(body::json(&Datasets { version: listing.version, datasets: datasets.collect() }))
    })
    .await
}

pub async fn views(State(app): State<Arc<App>>) -> Result<Response, Problem> {
    #[derive(Serialize)]
    struct Views<'a> {
        version: u64,
        views: Vec<View<'a>>,
    }
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct View<'a> {
        name: &'a str,
        columns: &'a [Column],
        inputs: &'a [String],
        r#final: bool,
        error_count: u64,
        #[serde(serialize_with = "as_json")]
        definition: &'a Definition,
    }
    app.blocking(|app| {
        let listing = app.engine.list()?;
        let views = listing.views.iter().map(|it| View {
            name: &it.name,
            columns: &it.columns,
            inputs: &it.inputs,
            r#final: it.is_final,
            error_count: it.errors,
            definition: &it.definition,
        });
        Ok(body::json(&Views { version: listing.version, views: views.collect() }))
    })
    .await
}
