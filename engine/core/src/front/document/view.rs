//! A view, as it is written.

use std::sync::Arc;

use super::fields::{Fields, quoted};
use super::stage::{self, Stage};
use super::tree::Node;
use crate::data::{Code, Limits, Result};
use crate::front::syntax::Sql;
use crate::front::text::{Span, Text};

/// A view, as it is written.
#[derive(Clone, Debug)]
pub(crate) struct Definition {
    pub name: Text,
    pub body: Body,
    /// Whether it has `onError: skip`.
    pub skips_errors: bool,
    /// Whether it has `emit: final`.
    pub is_final: bool,
    /// Its `start: now`, if it has that.
    pub starts_now: Option<Span>,
    /// Its keys and their values, in a form that is the same however the document is laid out.
    pub text: String,
    pub delegated: DelegatedStages,
    /// Whether it is there only while a statement or a subscriber needs it. It is then neither listed nor stored.
    pub is_transient: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Body {
    Pipe(Pipe),
    Sql(Sql),
}

#[derive(Clone, Debug)]
pub(crate) struct Pipe {
    pub from: Text,
    pub stages: Vec<Stage>,
}

/// What a database has done of a view, in a one-off run.
#[derive(Clone, Debug, Default)]
pub(crate) struct DelegatedStages {
    /// How many stages the rows have been through.
    pub stages: usize,
    /// What was left to it and what was not, in words.
    pub notes: Vec<String>,
}

pub(super) const VIEW_KEYS: &[&str] = &["from", "pipe", "sql", "onError", "emit", "start"];

impl Definition {
    /// The view of a query that comes in no document.
    pub fn of_sql(name: Text, sql: Sql, is_transient: bool) -> Definition {
        Definition {
            text: format!(
                "{{\"sql\": {}}}",
                quoted(if is_transient { &name.value } else { &sql.text.value })
            ),
            name,
            body: Body::Sql(sql),
            skips_errors: false,
            is_final: false,
            starts_now: None,
            delegated: DelegatedStages::default(),
            is_transient,
        }
    }

    /// The datasets and views that it reads, `from` first, and each once.
    pub fn inputs(&self) -> Vec<&Text> {
        let pipe = match &self.body {
            Body::Pipe(pipe) => pipe,
            Body::Sql(sql) => return sql.inputs.iter().collect(),
        };
        let mut inputs = vec![&pipe.from];
        for input in pipe.stages.iter().flat_map(Stage::other_sources) {
            if !inputs.contains(&input) {
                inputs.push(input);
            }
        }
        inputs
    }

    /// SQL has none.
    pub fn stages(&self) -> &[Stage] {
        if let Body::Pipe(pipe) = &self.body { &pipe.stages } else { &[] }
    }

    /// The same view of the same input, with other stages.
    pub fn with_stages(&self, stages: &[Stage]) -> Definition {
        let body = Body::Pipe(Pipe { from: self.inputs()[0].clone(), stages: stages.to_vec() });
        Definition { body, ..self.clone() }
    }
}

fn read_body(fields: &Fields<'_>, document: &str, limits: &Limits) -> Result<Body> {
    if let Some(text) = fields.optional("sql", Node::text)? {
        fields.called("a view with `sql`").forbid(["from", "pipe"])?;
        return Ok(Body::Sql(Sql::of_view(&text, document, limits)?));
    }
    let from = fields.required("from", |from| {
        if from.is_map() {
            from.fields("`from`", &["dataset"])?.required("dataset", Node::text)
        } else {
            from.text()
        }
    })?;
    Ok(Body::Pipe(Pipe { from, stages: fields.optional("pipe", stage::read_pipe)?.unwrap_or_default() }))
}

pub(super) fn read_view(
    name: Text,
    fields: &Fields<'_>,
    document: &str,
    limits: &Limits,
) -> Result<Arc<Definition>> {
    // Reads a key that has two modes, and is off unless it is given.
    let is_on = |key, off: &str, on: &str| {
        let modes = [(off, false), (on, true)];
        let mode = fields.optional(key, |mode| mode.choice(Code::InvalidParameter, "mode", &modes))?;
        Ok(mode.unwrap_or(false))
    };
    Ok(Arc::new(Definition {
        name,
        body: read_body(fields, document, limits)?,
        skips_errors: is_on("onError", "fail", "skip")?,
        is_final: is_on("emit", "changes", "final")?,
        starts_now: fields.optional("start", |start| {
            start.choice(Code::InvalidParameter, "start", &[("now", start.span.clone())])
        })?,
        text: fields.canonical(VIEW_KEYS),
        delegated: DelegatedStages::default(),
        is_transient: false,
    }))
}
