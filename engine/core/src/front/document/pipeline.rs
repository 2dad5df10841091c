//! A whole document: its datasets and its views.

use std::fmt;
use std::sync::Arc;

use super::dataset::{Declaration, Schema};
use super::fields::require_distinct;
use super::tree::{self, Node};
use super::view::{Definition, VIEW_KEYS, read_view};
use crate::data::{CLOCK, Code, Error, Limits, Result};
use crate::front::syntax::Sql;
use crate::front::text::Text;

/// Datasets and views, ready to install. It prints as its document.
///
/// Reading one checks its form. Names and expressions are checked when it is installed.
#[derive(Clone)]
pub struct Pipeline {
    pub(crate) document: Arc<str>,
    pub(crate) datasets: Vec<Declaration>,
    pub(crate) views: Vec<Arc<Definition>>,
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
            Ok((Vec::new(), vec![read_view(name, &root.fields("a view", VIEW_KEYS)?, definition, limits)?]))
        })
    }

    /// Reads what a document has under one name of its `datasets`. A `source` is refused, so this text cannot make
    /// an engine open a file or a connection.
    pub fn of_dataset(name: &str, definition: &str, limits: &Limits) -> Result<Pipeline> {
        Pipeline::of_one(name, definition, limits, |name, root| {
            let entries = root.entries().unwrap_or_default();
            if let Some((key, _)) = entries.iter().find(|(key, _)| key.value == "source") {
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

    /// Makes a view called `main` of a query. Each path that it names in single quotes, as in `from 'sales.csv'`,
    /// becomes a dataset whose source is that file, with these options. So the query must come from someone who may
    /// read files. The places in errors are places in the query.
    pub fn from_sql(query: &str, file_options: &[(&str, &str)], limits: &Limits) -> Result<Pipeline> {
        limits.validate()?;
        let whole = Text { value: query.into(), span: 0..query.len() };
        let sql = Sql::of_view(&whole, query, limits).map_err(|error| error.located_in(query))?;
        let declare = |path: &Text| {
            let text = |value: &str| Text { value: value.into(), span: path.span.clone() };
            let keys = [("file", &*path.value)].into_iter().chain(file_options.iter().copied());
            let source = keys.map(|(key, value)| (text(key), text(value))).collect();
            Declaration { name: path.clone(), schema: Schema::default(), text: "{}".into(), source }
        };
        let datasets = sql.files.iter().map(declare).collect();
        let view = Definition::of_sql(Text { value: "main".into(), span: 0..0 }, sql, false);
        Ok(Pipeline { datasets, ..Pipeline::of_definition(query, view) })
    }

    /// One that has just a view, whose places are in a `document`.
    pub(crate) fn of_definition(document: &str, view: Definition) -> Pipeline {
        Pipeline { document: document.into(), datasets: Vec::new(), views: vec![Arc::new(view)] }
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
            let late_bags = self.datasets.iter().filter_map(|dataset| dataset.schema.late());
            let datasets = self.datasets.iter().map(Declaration::name).chain(late_bags);
            datasets.chain(self.views()).chain(supplied.iter().copied()).chain([CLOCK])
        };
        for view in &self.views {
            for input in view.inputs() {
                if !known().any(|name| name == input.value) {
                    let others = known().filter(|name| *name != view.name.value);
                    let error = Error::unknown(Code::UnknownDataset, "dataset", &input.value, others);
                    return Err(error.at(&input.span).located_in(&self.document));
                }
            }
        }
        Ok(())
    }

    fn read(document: &str, limits: &Limits) -> Result<Pipeline> {
        let root = tree::parse(document, limits)?;
        let fields = root.fields("a document", &[&["datasets", "views"], VIEW_KEYS].concat())?;
        let mut datasets = Vec::new();
        for (name, node) in fields.optional("datasets", Node::entries)?.unwrap_or_default() {
            datasets.push(Declaration::read(name, node, limits)?);
        }

        let has_main = ["from", "pipe", "sql"].into_iter().any(|key| fields.written(key).is_some());
        let views = match fields.optional("views", Node::entries)? {
            Some(_) if has_main && fields.written("sql").is_none() => {
                return Err(fields.refuse(Code::InvalidParameter, "has either `from` and `pipe`, or `views`"));
            }
            Some(entries) => {
                fields.called("a document with `views`").forbid(VIEW_KEYS.iter().copied())?;
                let mut views = Vec::new();
                for (name, node) in entries {
                    views.push(read_view(
                        name.clone(),
                        &node.fields("a view", VIEW_KEYS)?,
                        document,
                        limits,
                    )?);
                }
                views
            }
            None if has_main || datasets.is_empty() => {
                vec![read_view(
                    Text { value: "main".into(), span: fields.span.clone() },
                    &fields,
                    document,
                    limits,
                )?]
            }
            None => Vec::new(),
        };
        let names = datasets.iter().map(|dataset| &dataset.name).chain(views.iter().map(|view| &view.name));
        require_distinct(names, "datasets or views")?;
        Ok(Pipeline { document: document.into(), datasets, views })
    }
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
