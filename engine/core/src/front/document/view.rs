//! A view, as it is written.

use std::sync::Arc;

use super::fields::{Fields, quoted};
use super::stage::{self, Stage};
use super::tree::Node;
use crate::data::{CLOCK, Code, Limits, Result};
use crate::front::syntax::{Sql, may_read_clock};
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
    /// The dataset that has the value of `now()`, if its text may call that.
    pub clock: Option<Text>,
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
            clock: clock_for(&sql.text.value, &name).filter(|_| sql.now.is_none()),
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

    /// The datasets and views that it reads, `from` first and any clock last, and each once.
    pub fn inputs(&self) -> Vec<&Text> {
        let mut inputs = self.named_inputs();
        let clock = self.clock.as_ref().filter(|clock| !inputs.contains(clock));
        inputs.extend(clock);
        inputs
    }

    /// Those of them that it names.
    pub fn named_inputs(&self) -> Vec<&Text> {
        let mut inputs = Vec::new();
        match &self.body {
            Body::Pipe(pipe) => {
                for input in [&pipe.from].into_iter().chain(pipe.stages.iter().flat_map(Stage::other_sources))
                {
                    if !inputs.contains(&input) {
                        inputs.push(input);
                    }
                }
            }
            Body::Sql(sql) => inputs.extend(&sql.inputs),
        }
        inputs
    }

    /// Where a stage is written, counting from 1. Anything else is placed at its first input.
    pub fn place_of_stage(&self, stage: usize) -> &Span {
        match stage.checked_sub(1).and_then(|at| self.stages().get(at)) {
            Some(written) => &written.span,
            None => self.inputs().first().map_or(&self.name.span, |input| &input.span),
        }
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

/// Errs towards a clock, since a view's inputs must be known before its expressions are parsed.
fn clock_for(text: &str, view: &Text) -> Option<Text> {
    may_read_clock(text).then(|| Text { value: CLOCK.into(), span: view.span.clone() })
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
    let text = fields.canonical(VIEW_KEYS);
    Ok(Arc::new(Definition {
        clock: clock_for(&text, &name),
        name,
        body: read_body(fields, document, limits)?,
        skips_errors: is_on("onError", "fail", "skip")?,
        is_final: is_on("emit", "changes", "final")?,
        starts_now: fields.optional("start", |start| {
            start.choice(Code::InvalidParameter, "start", &[("now", start.span.clone())])
        })?,
        text,
        delegated: DelegatedStages::default(),
        is_transient: false,
    }))
}
