//! Lists, reads, installs and drops datasets and views.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{self, MethodRouter};
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;
use tallyflow::{Code, Column, Definition, Pipeline, Stale};

use crate::app::App;
use crate::problem::Problem;
use crate::request::{Name, Parameters, header};
use crate::{body, reply};

/// Whether a route is about a dataset or a view. The two have the same handlers.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Dataset,
    View,
}

impl Kind {
    fn noun(self) -> &'static str {
        match self {
            Kind::Dataset => "dataset",
            Kind::View => "view",
        }
    }

    /// Reads the definition of one dataset or view, as a pipeline that has nothing else.
    fn parse(self, app: &App, name: &str, text: &str) -> tallyflow::Result<Pipeline> {
        let limits = &app.options.limits.engine;
        match self {
            Kind::Dataset => Pipeline::of_dataset(name, text, limits),
            Kind::View => Pipeline::of_view(name, text, limits),
        }
    }

    fn find(self, app: &App, name: &str) -> Result<Option<Definition>, Problem> {
        Ok(match self {
            Kind::Dataset => app.engine.dataset_info(name)?.map(|dataset| dataset.definition),
            Kind::View => app.engine.view_info(name)?.map(|view| view.definition),
        })
    }

    pub fn require(self, app: &App, name: &str) -> Result<Definition, Problem> {
        self.find(app, name)?.ok_or_else(|| self.unknown(name))
    }

    pub fn unknown(self, name: &str) -> Problem {
        let code = match self {
            Kind::Dataset => Code::UnknownDataset,
            Kind::View => Code::UnknownView,
        };
        Problem::bad(code, format!("unknown {} `{name:.100}`", self.noun()))
            .with_status(StatusCode::NOT_FOUND)
    }

    /// Refuses to change a dataset that a source is filling.
    fn require_unsourced(self, app: &App, name: &str) -> Result<(), Problem> {
        if self == Kind::View || !app.options.sourced.iter().any(|sourced| sourced == name) {
            return Ok(());
        }
        let detail = format!("dataset `{name}` has a source, so only the server's document can change it");
        Err(Problem::bad(Code::InUse, detail).with_status(StatusCode::CONFLICT))
    }
}

/// The routes of one dataset or view.
pub fn router(kind: Kind) -> MethodRouter<Arc<App>> {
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
    app.blocking(move |app| {
        let definition = kind.require(app, &name)?;
        Ok(definition_reply(&definition, &headers))
    })
    .await
}

async fn put(
    kind: Kind,
    State(app): State<Arc<App>>,
    Name(name): Name,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let known: &[&str] = if kind == Kind::View { &["dryRun", "wait"] } else { &["dryRun"] };
    let parameters = Parameters::of(&uri, known)?;
    let is_dry_run = parameters.flag("dryRun")?;
    let waits = parameters.text("wait").is_none() || parameters.flag("wait")?;
    let received = body::receive_document(&app, body).await?;
    let start = move |app: &App| {
        // Naming the permit moves it here, so that it is held for as long as the bytes are.
        let body::Received { bytes, permit: _permit } = received;
        let pipeline = kind.parse(app, &name, body::text(&bytes)?)?;
        kind.require_unsourced(app, &name)?;
        if is_dry_run {
            app.engine.check(&pipeline)?;
            return Ok(None);
        }
        let status = if kind.find(app, &name)?.is_some() { StatusCode::OK } else { StatusCode::CREATED };
        Ok(Some((app.engine.start_install(&pipeline)?, status, name)))
    };
    let Some((install, status, name)) = app.blocking(start).await? else {
        return Ok(StatusCode::NO_CONTENT.into_response());
    };
    if !waits {
        install.detach();
        tracing::info!(kind = kind.noun(), name, "accepted");
        return Ok(StatusCode::ACCEPTED.into_response());
    }

    // If the client hangs up this is dropped, and with it the install, which cancels that.
    app.once_built(move |app| {
        if !install.wait_timeout(Duration::ZERO)? {
            return Err(Problem::bad(Code::Building, "the view is still being built"));
        }
        tracing::info!(kind = kind.noun(), name, "installed");
        let installed = kind.require(app, &name)?;
        Ok((status, definition_reply(&installed, &headers)).into_response())
    })
    .await
}

async fn delete(
    kind: Kind,
    State(app): State<Arc<App>>,
    Name(name): Name,
    uri: Uri,
) -> Result<StatusCode, Problem> {
    Parameters::require_none(&uri)?;
    app.blocking(move |app| {
        kind.require(app, &name)?;
        kind.require_unsourced(app, &name)?;
        match kind {
            Kind::Dataset => {
                app.engine.drop_dataset(&name)?;
            }
            Kind::View => app.engine.drop_view(&name)?,
        }
        tracing::info!(kind = kind.noun(), name, "dropped");
        Ok(StatusCode::NO_CONTENT)
    })
    .await
}

/// A definition as JSON, or as YAML if the request accepts that.
fn definition_reply(definition: &Definition, headers: &HeaderMap) -> Response {
    match header(headers, "accept") {
        Some(accepted) if accepted.contains("yaml") => reply::typed("application/yaml", definition.to_yaml()),
        _ => reply::typed("application/json", definition.to_json() + "\n"),
    }
}

/// Embeds a definition as JSON, and not as a string that holds JSON.
fn as_json<S: Serializer>(definition: &Definition, serializer: S) -> Result<S::Ok, S::Error> {
    let json = RawValue::from_string(definition.to_json()).map_err(serde::ser::Error::custom)?;
    json.serialize(serializer)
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
        #[serde(skip_serializing_if = "<[_]>::is_empty")]
        stale: &'a [Stale],
        #[serde(serialize_with = "as_json")]
        definition: &'a Definition,
    }
    app.blocking(|app| {
        let listing = app.engine.list()?;
        let datasets = listing.datasets.iter().map(|dataset| Dataset {
            name: &dataset.name,
            columns: &dataset.columns,
            key: &dataset.key,
            rows: dataset.rows,
            dropped: dataset.dropped,
            sourced: app.options.sourced.contains(&dataset.name),
            stale: dataset.stale.as_slice(),
            definition: &dataset.definition,
        });
        Ok(reply::json(&Datasets { version: listing.version, datasets: datasets.collect() }))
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
    struct Building {
        progress: f64,
    }
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct View<'a> {
        name: &'a str,
        columns: &'a [Column],
        inputs: &'a [String],
        r#final: bool,
        error_count: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        building: Option<Building>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        suspended: bool,
        #[serde(skip_serializing_if = "<[_]>::is_empty")]
        warnings: &'a [String],
        #[serde(skip_serializing_if = "<[_]>::is_empty")]
        stale: &'a [Stale],
        #[serde(serialize_with = "as_json")]
        definition: &'a Definition,
    }
    app.blocking(|app| {
        let listing = app.engine.list()?;
        let views = listing.views.iter().map(|view| View {
            name: &view.name,
            columns: &view.columns,
            inputs: &view.inputs,
            r#final: view.is_final,
            error_count: view.errors,
            building: view.building.map(|progress| Building { progress }),
            suspended: view.is_suspended,
            warnings: &view.warnings,
            stale: &view.stale,
            definition: &view.definition,
        });
        Ok(reply::json(&Views { version: listing.version, views: views.collect() }))
    })
    .await
}
