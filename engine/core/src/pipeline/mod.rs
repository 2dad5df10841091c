//! Pipelines: the datasets and views of a document, with the place of every key for messages.

mod bucket;
pub mod build;
mod condition;
mod dataset;
mod fields;
mod join;
mod print;
mod schema;
mod stage;
mod stream;
mod tree;
mod window;

use std::fmt;
use std::sync::Arc;

pub(crate) use bucket::{Bucket, label_order};
pub(crate) use condition::Condition;
pub use dataset::Declaration;
pub(crate) use dataset::{ColumnType, Order, Schema, unknown_type};
#[cfg(feature = "durable")]
pub(crate) use fields::map_key;
pub(crate) use join::{AsOf, Join, Link, Mode, Related};
pub(crate) use print::{to_json, to_yaml};
pub(crate) use schema::schema;
pub(crate) use stage::{Action, Agg, Flatten, Formula, Input, Sheet, Stage, stage_ops};
pub(crate) use stream::{Clock, Timing};
pub(crate) use tree::{Span, Text};
pub(crate) use window::{Recipe, Window, window_functions};

use self::fields::{Fields, require_distinct};
use self::tree::Node;
use crate::{Code, Error, Limits, Result};

/// Datasets and views, ready to install. It prints as its document.
///
/// Reading one checks its form. Names and expressions are checked when it is installed.
#[derive(Clone)]
pub struct Pipeline {
    pub(crate) document: Arc<str>,
    pub(crate) datasets: Vec<Declaration>,
    pub(crate) views: Vec<Arc<Definition>>,
}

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
    /// In a one-off run over a database, what was left to that and what was not, in words.
    pub delegation: Vec<String>,
}

const VIEW_KEYS: &[&str] = &["from", "pipe", "onError", "emit"];

impl Definition {
    /// The datasets and views that it reads, `from` first, and each once.
    pub fn inputs(&self) -> Vec<&Text> {
        let mut inputs = vec![&self.from];
        for input in self.stages.iter().filter_map(Stage::other_input) {
            inputs.extend((!inputs.contains(&input)).then_some(input));
        }
        inputs
    }
}

impl Pipeline {
    /// Reads a document in YAML 1.2 or JSON.
    ///
    /// ```
    /// let pipeline = tallyflow::Pipeline::from_yaml("
    ///     from: sales
    ///     pipe:
    ///       - { op: filter, where: revenue > 100 }
    /// ")?;
    /// assert!(pipeline.views().eq(["main"]));
    /// # Ok::<(), tallyflow::Error>(())
    /// ```
    pub fn from_yaml(document: &str) -> Result<Pipeline> {
        Pipeline::from_yaml_with(document, &Limits::default())
    }

    /// As [`Pipeline::from_yaml`], within other limits than the default ones.
    pub fn from_yaml_with(document: &str, limits: &Limits) -> Result<Pipeline> {
        limits.validate()?;
        Pipeline::read(document, limits).map_err(|error| error.located_in(document))
    }

    /// Reads what a document has under one name of its `views`. The places in errors are places in that text.
    pub fn of_view(name: &str, definition: &str, limits: &Limits) -> Result<Pipeline> {
        Pipeline::of_one(name, definition, limits, |name, root| {
            Ok((Vec::new(), vec![read_view(name, &root.fields("a view", VIEW_KEYS)?)?]))
        })
    }

    /// Likewise for its `datasets`, but a `source` is refused. So this text cannot make an engine open a file or a connection.
    pub fn of_dataset(name: &str, definition: &str, limits: &Limits) -> Result<Pipeline> {
        Pipeline::of_one(name, definition, limits, |name, root| {
            if let Some((key, _)) =
                root.entries().into_iter().flatten().find(|(key, _)| key.value == "source")
            {
                let message = "a dataset that is defined on its own cannot have a `source`, which names a file or a \
                               connection; declare it in the document, or send its rows";
                return Err(Error::new(Code::Unavailable, message).at(&key.span));
            }
            Ok((vec![Declaration::read(&name, root, limits)?], Vec::new()))
        })
    }

    fn of_one(
        name: &str,
        document: &str,
        limits: &Limits,
        read: impl FnOnce(Text, &Node) -> Result<(Vec<Declaration>, Vec<Arc<Definition>>)>,
    ) -> Result<Pipeline> {
        limits.validate()?;
        let parts = tree::parse(document, limits)
            .and_then(|root| read(Text { value: name.into(), span: 0..0 }, &root));
        let (datasets, views) = parts.map_err(|error| error.located_in(document))?;
        Ok(Pipeline { document: document.into(), datasets, views })
    }

    /// Starts a pipeline in code.
    pub fn builder() -> build::Builder {
        build::Builder::default()
    }

    /// The names of its views, in the order written.
    pub fn views(&self) -> impl Iterator<Item = &str> {
        self.views.iter().map(|view| &*view.name.value)
    }

    /// The datasets that it declares.
    pub fn datasets(&self) -> &[Declaration] {
        &self.datasets
    }

    /// Refuses a name that a view reads, if the pipeline does not define it and it is not among those `supplied`.
    ///
    /// Installing takes such a name for an open bag, so this is how to catch a misspelt one.
    pub fn require_inputs(&self, supplied: &[&str]) -> Result<()> {
        let known = || {
            self.datasets.iter().map(Declaration::name).chain(self.views()).chain(supplied.iter().copied())
        };
        let mut inputs =
            self.views.iter().flat_map(|view| view.inputs().into_iter().map(move |input| (view, input)));
        match inputs.find(|(_, input)| !known().any(|name| name == input.value)) {
            Some((view, input)) => {
                let others = known().filter(|name| *name != view.name.value);
                let error = Error::unknown(Code::UnknownDataset, "dataset", &input.value, others);
                Err(error.at(&input.span).located_in(&self.document))
            }
            None => Ok(()),
        }
    }

    fn read(document: &str, limits: &Limits) -> Result<Pipeline> {
        let root = tree::parse(document, limits)?;
        let fields = root.fields("a document", &[&["datasets", "views"], VIEW_KEYS].concat())?;
        let declared = fields.optional("datasets", Node::entries)?.unwrap_or_default();
        let datasets: Vec<_> = declared
            .iter()
            .map(|(name, node)| Declaration::read(name, node, limits))
            .collect::<Result<_>>()?;

        let has_main = fields.written("from").or(fields.written("pipe")).is_some();
        let views = match fields.optional("views", Node::entries)? {
            Some(_) if has_main => {
                return Err(fields.refuse(Code::InvalidParameter, "has either `from` and `pipe`, or `views`"));
            }
            Some(views) => {
                fields.called("a document with `views`").forbid(VIEW_KEYS.iter().copied())?;
                (views.iter())
                    .map(|(name, view)| read_view(name.clone(), &view.fields("a view", VIEW_KEYS)?))
                    .collect::<Result<_>>()?
            }
            None if has_main || datasets.is_empty() => {
                vec![read_view(Text { value: "main".into(), span: fields.span.clone() }, &fields)?]
            }
            None => Vec::new(),
        };
        let names = datasets.iter().map(|dataset| &dataset.name).chain(views.iter().map(|view| &view.name));
        require_distinct(names, "datasets or views")?;
        Ok(Pipeline { document: document.into(), datasets, views })
    }
}

fn read_view(name: Text, fields: &Fields<'_>) -> Result<Arc<Definition>> {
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
        delegation: Vec::new(),
    }))
}

impl fmt::Display for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.document)
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pipeline").field(&self.document).finish()
    }
}
