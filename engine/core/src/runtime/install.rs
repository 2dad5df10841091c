//! Works out, without changing anything, what an install or a new column means for the catalog.
//!
//! Both come to the same thing: some datasets change, and some views are planned again. Each such
//! view's dataflow is then built afresh and filled, and its subscribers get the difference.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;

use super::catalog::Catalog;
use super::dataset::Dataset;
use crate::extend::Language;
use crate::pipeline::{Definition, Text};
use crate::plan::{Name, Plan, dependency_order};
use crate::{Code, Error, Pipeline, Result};

#[derive(Default)]
pub(super) struct Revision {
    /// New datasets, and new forms of old ones.
    pub datasets: Vec<(Name, Dataset)>,
    /// Each after its inputs.
    pub views: Vec<(Arc<Definition>, Plan)>,
}

impl Revision {
    pub fn installing(pipeline: &Pipeline, catalog: &Catalog, language: &Language) -> Result<Revision> {
        let taken = |name: &Text, by: &str| {
            Err(Error::new(Code::NameClash, format!("`{}` is already the name of a {by}", name.value))
                .at(&name.span))
        };
        let mut datasets = IndexMap::<Name, Dataset>::new();
        for declaration in &pipeline.datasets {
            let (name, schema) = (&declaration.name, &declaration.schema);
            match catalog.datasets.get(&*name.value) {
                _ if catalog.views.contains_key(&*name.value) => return taken(name, "view"),
                Some(old) if old.schema == *schema && (old.declared || old.rows > 0) => {}
                Some(old) if old.rows > 0 => {
                    let message =
                        format!("dataset `{}` has rows, so it cannot be declared differently", name.value);
                    return Err(Error::new(Code::InUse, message).at(&name.span));
                }
                _ => _ = datasets.insert(name.value.as_str().into(), Dataset::declared(schema, language)?),
            }
        }
        let defined: std::collections::HashSet<&str> = pipeline.views().collect();
        for view in &pipeline.views {
            if catalog.datasets.contains_key(&*view.name.value) {
                return taken(&view.name, "dataset");
            }
            for input in view.inputs().into_iter().map(|input| &*input.value) {
                if !(defined.contains(input)
                    || catalog.views.contains_key(input)
                    || catalog.datasets.contains_key(input))
                {
                    datasets.entry(input.into()).or_insert_with(Dataset::open_bag);
                }
            }
        }
        Revision::new(datasets.into_iter().collect(), &pipeline.views, catalog, language)
    }

    /// For datasets that a transaction has changed in more than their rows.
    pub fn widening(
        datasets: Vec<(Name, Dataset)>,
        catalog: &Catalog,
        language: &Language,
    ) -> Result<Revision> {
        let inferred =
            |dataset: &Dataset| Vec::from_iter(dataset.columns.values().map(|field| field.inferred));
        if datasets.iter().all(|(name, new)| inferred(new) == inferred(&catalog.datasets[name])) {
            return Ok(Revision { datasets, views: Vec::new() });
        }
        Revision::new(datasets, &[], catalog, language)
    }

    /// For a view that must now store a column that it has deferred.
    pub fn replanning(view: &Arc<Definition>, catalog: &Catalog, language: &Language) -> Result<Revision> {
        Revision::new(Vec::new(), std::slice::from_ref(view), catalog, language)
    }

    /// Plans the views `written`, and plans again every installed view that depends on them or on `datasets`.
    fn new(
        datasets: Vec<(Name, Dataset)>,
        written: &[Arc<Definition>],
        catalog: &Catalog,
        language: &Language,
    ) -> Result<Revision> {
        let mut views: IndexMap<&str, &Arc<Definition>> =
            written.iter().map(|view| (&*view.name.value, view)).collect();
        let changed: Vec<Name> = datasets.iter().map(|(name, _)| name.clone()).collect();
        let replaced: Vec<Name> = views.keys().map(|name| Name::from(*name)).collect();
        for at in catalog.downstream(&changed, &replaced) {
            views.entry(&catalog.views[at].name).or_insert(&catalog.views[at].definition);
        }

        let names: Vec<&Text> = views.values().map(|view| &view.name).collect();
        let position = |input: &Text| views.get_index_of(&*input.value);
        let reads = Vec::from_iter(
            views.values().map(|view| view.inputs().into_iter().filter_map(position).collect()),
        );
        let (mut planned, mut positions) =
            (Vec::<(Arc<Definition>, Plan)>::new(), HashMap::<&str, usize>::new());
        for at in dependency_order(&names, "views", &reads)? {
            let view = views[at];
            let shape_of = |input: &str| {
                let staged = datasets.iter().find(|(name, _)| **name == *input).map(|(_, dataset)| dataset);
                match (staged.or(catalog.datasets.get(input)), positions.get(input)) {
                    (Some(dataset), _) => dataset.shape(),
                    (None, Some(at)) => planned[*at].1.shape.clone(),
                    (None, None) => catalog.views[input].plan.shape.clone(),
                }
            };
            let matched = catalog.views.get(&*view.name.value).map_or(&[][..], |old| &old.matched);
            let plan =
                Plan::new(view, matched, &shape_of, language).map_err(|error| match at < written.len() {
                    true => error,
                    // Its place is in some other document.
                    false => Error::new(error.code(), error.message())
                        .about(format_args!("view `{}` would break", view.name.value)),
                })?;
            positions.insert(&view.name.value, planned.len());
            planned.push((Arc::clone(view), plan));
        }
        Ok(Revision { datasets, views: planned })
    }
}
