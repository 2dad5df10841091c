//! A view, as it is written.

use std::sync::Arc;

use super::fields::Fields;
use super::stage::{self, Stage};
use super::tree::{Node, Text};
use crate::data::{Code, Result};

/// A view, as it is written.
#[derive(Clone, Debug)]
pub(crate) struct Definition {
    pub name: Text,
    pub from: Text,
    pub stages: Vec<Stage>,
    /// `onError: skip`.
    pub skips_errors: bool,
    /// `emit: final`.
    pub is_final: bool,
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

pub(super) const VIEW_KEYS: &[&str] = &["from", "pipe", "onError", "emit"];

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
    let from = fields.required("from", |from| match from.is_map() {
        true => from.fields("`from`", &["dataset"])?.required("dataset", Node::text),
        false => from.text(),
    })?;
    let mode = |key, modes: [&str; 2]| {
        let modes = [(modes[0], false), (modes[1], true)];
        Ok(fields.optional(key, |mode| mode.choice(Code::InvalidParameter, "mode", &modes))? == Some(true))
    };
    Ok(Arc::new(Definition {
        name,
        from,
        stages: fields.optional("pipe", stage::read_pipe)?.unwrap_or_default(),
        skips_errors: mode("onError", ["fail", "skip"])?,
        is_final: mode("emit", ["changes", "final"])?,
        text: fields.canonical(VIEW_KEYS),
        delegated: DelegatedStages::default(),
    }))
}
