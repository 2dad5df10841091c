//! A view, as it is written.

use std::sync::Arc;

use super::fields::Fields;
use super::stage::{self, Stage};
use super::tree::{Node, Span, Text};
use crate::data::{Code, Result};

/// A view, as it is written.
#[derive(Clone, Debug)]
pub(crate) struct Definition {
    pub name: Text,
    pub from: Text,
    pub stages: Vec<Stage>,
    /// Whether it has `onError: skip`.
    pub skips_errors: bool,
    /// Whether it has `emit: final`.
    pub is_final: bool,
    /// Its `start: now`, if it has that.
    pub starts_now: Option<Span>,
    /// Its keys and their values, in a form that is the same however the document is laid out.
    pub text: String,
    pub delegated: DelegatedStages,
}

/// What a database has done of a view, in a one-off run.
#[derive(Clone, Debug, Default)]
pub(crate) struct DelegatedStages {
    /// How many stages the rows have been through.
    pub stages: usize,
    /// What was left to it and what was not, in words.
    pub notes: Vec<String>,
}

pub(super) const VIEW_KEYS: &[&str] = &["from", "pipe", "onError", "emit", "start"];

impl Definition {
    /// The datasets and views that it reads, `from` first, and each once.
    pub fn inputs(&self) -> Vec<&Text> {
        let mut inputs = vec![&self.from];
        for input in self.stages.iter().flat_map(Stage::other_sources) {
            if !inputs.contains(&input) {
                inputs.push(input);
            }
        }
        inputs
    }
}

pub(super) fn read_view(name: Text, fields: &Fields<'_>) -> Result<Arc<Definition>> {
    let from = fields.required("from", |from| {
        if from.is_map() {
            from.fields("`from`", &["dataset"])?.required("dataset", Node::text)
        } else {
            from.text()
        }
    })?;
    // Reads a key that has two modes, and is off unless it is given.
    let is_on = |key, off: &str, on: &str| {
        let modes = [(off, false), (on, true)];
        let mode = fields.optional(key, |mode| mode.choice(Code::InvalidParameter, "mode", &modes))?;
        Ok(mode.unwrap_or(false))
    };
    Ok(Arc::new(Definition {
        name,
        from,
        stages: fields.optional("pipe", stage::read_pipe)?.unwrap_or_default(),
        skips_errors: is_on("onError", "fail", "skip")?,
        is_final: is_on("emit", "changes", "final")?,
        starts_now: fields.optional("start", |start| {
            start.choice(Code::InvalidParameter, "start", &[("now", start.span.clone())])
        })?,
        text: fields.canonical(VIEW_KEYS),
        delegated: DelegatedStages::default(),
    }))
}
