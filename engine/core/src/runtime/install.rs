//! Works out, without changing anything, what an install or a new column means for the catalog.
//!
//! Both come to the same thing: some datasets change, and some views are planned again. Whatever differs in such a
//! view's dataflow is then built and filled, and its subscribers get the difference.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;

use super::catalog::Catalog;
use super::dataset::Dataset;
use super::view::{Handover, View};
use crate::data::{CLOCK, Code, Error, Name, Result};
use crate::front::dependencies::dependency_order;
use crate::front::document::{Body, Declaration, Definition, Pipeline, Schema, Timing};
use crate::front::language::Language;
use crate::front::text::Text;
use crate::logical::Past;
use crate::physical::{Plan, Watched};

/// A change to the catalog that has been checked and planned, and has yet to be made.
#[derive(Default)]
pub(super) struct Revision {
    /// New datasets, and new forms of old ones.
    pub datasets: Vec<(Name, Dataset)>,
    /// Those of them that keep their rows under another declaration.
    pub redeclared: Vec<Name>,
    /// The views that are new or planned again, each after its inputs.
    pub views: Vec<(Arc<Definition>, Plan)>,
    /// How the reservoirs of those begin. It is worked out as the revision is made.
    pub handovers: HashMap<Name, Handover>,
}

impl Revision {
    /// One that plans no view.
    pub fn of_datasets(datasets: Vec<(Name, Dataset)>) -> Revision {
        Revision { datasets, ..Revision::default() }
    }

    /// Plans the installing of a pipeline. What is installed already, in the same form, is left out.
    ///
    /// It may read the views that are `awaited`, which other installs are building. The datasets that are
    /// `redeclared` have been checked.
    pub fn installing(
        pipeline: &Pipeline,
        redeclared: Vec<(Name, Dataset)>,
        awaited: &[Arc<Definition>],
        catalog: &Catalog,
        language: &Language,
    ) -> Result<Revision> {
        let written = pipeline.datasets.iter().map(|dataset| &dataset.name);
        if let Some(name) =
            written.chain(pipeline.views.iter().map(|view| &view.name)).find(|name| name.value == CLOCK)
        {
            return Err(name_taken(name, "function"));
        }
        let names = Vec::from_iter(redeclared.iter().map(|(name, _)| name.clone()));
        let mut datasets = IndexMap::<Name, Dataset>::from_iter(redeclared);
        datasets.extend(created_datasets(pipeline, catalog, language)?);
        let defined: HashSet<&str> =
            pipeline.views().chain(awaited.iter().map(|view| &*view.name.value)).collect();
        let is_view = |name: &str| defined.contains(name) || catalog.views.contains_key(name);

        // A bag that `time.late` names is created if it is not there.
        for Declaration { name, schema, .. } in &pipeline.datasets {
            if catalog.late_source(&name.value).is_some() {
                require_plain_bag(name, schema)?;
            }
            let Some(clock) = &schema.clock else { continue };
            let Timing::Watermark { late: Some(bag), .. } = &clock.timing else { continue };
            if is_view(&bag.value) {
                return Err(name_taken(bag, "view"));
            }
            if let Some(existing) = datasets.get(&*bag.value).or(catalog.datasets.get(&*bag.value)) {
                require_plain_bag(bag, &existing.schema)?;
            } else {
                datasets.insert(bag.value.as_str().into(), Dataset::open_bag());
            }
        }

        // So is an open bag for each name that a view reads and nothing defines.
        for view in &pipeline.views {
            if catalog.datasets.contains_key(&*view.name.value) {
                return Err(name_taken(&view.name, "dataset"));
            }
            for input in view.inputs().into_iter().map(|input| &*input.value) {
                if is_view(input) || catalog.datasets.contains_key(input) || datasets.contains_key(input) {
                    continue;
                }
                let known = datasets.keys().chain(catalog.datasets.keys()).chain(catalog.views.keys());
                require_meant_as_new(view, input, known.map(|name| &**name).chain(defined.iter().copied()))?;
                let dataset = if input == CLOCK { Dataset::clock(language) } else { Dataset::open_bag() };
                datasets.insert(input.into(), dataset);
            }
        }

        let revision = Revision::writing(
            datasets.into_iter().collect(),
            &catalog.news_in(pipeline),
            awaited,
            catalog,
            language,
        )?;
        Ok(Revision { redeclared: names, ..revision })
    }

    /// Plans the views that a pipeline has `written`, with those that are `awaited`.
    pub fn writing(
        datasets: Vec<(Name, Dataset)>,
        written: &[Arc<Definition>],
        awaited: &[Arc<Definition>],
        catalog: &Catalog,
        language: &Language,
    ) -> Result<Revision> {
        let blame = |view: &str| would_break(view, written);
        Revision::blaming(
            datasets,
            &[written, awaited].concat(),
            blame,
            None,
            catalog,
            [&language.installing(), language],
        )
    }

    /// Plans for datasets that a transaction has changed in more than their rows.
    pub fn widening(
        datasets: Vec<(Name, Dataset)>,
        catalog: &Catalog,
        language: &Language,
    ) -> Result<Revision> {
        let mut changed = datasets.iter().filter(|(name, new)| !new.has_columns_of(&catalog.datasets[name]));
        let concerns_no_view = match (changed.next(), changed.next()) {
            (None, _) => true,
            (Some((name, new)), None) => catalog.can_ignore(name, new, language.limits.columns),
            _ => false,
        };
        if concerns_no_view {
            return Ok(Revision::of_datasets(datasets));
        }
        Revision::new(datasets, &[], catalog, language)
    }

    /// Plans a view again, because it must now store something that it has done without.
    pub fn replanning(view: &Arc<Definition>, catalog: &Catalog, language: &Language) -> Result<Revision> {
        Revision::new(Vec::new(), std::slice::from_ref(view), catalog, language)
    }

    /// Plans all the views that a durable engine had.
    #[cfg(feature = "durable")]
    pub fn restoring(
        views: &[Arc<Definition>],
        pasts: &HashMap<Name, Past>,
        catalog: &Catalog,
        language: &Language,
    ) -> Result<Revision> {
        let blame = |view: &str| Some(format!("the stored view `{view}` cannot be restored"));
        Revision::blaming(Vec::new(), views, blame, Some(pasts), catalog, [language; 2])
    }

    /// Plans the views `written`, and plans again every installed view that depends on them or on `datasets`.
    pub fn new(
        datasets: Vec<(Name, Dataset)>,
        written: &[Arc<Definition>],
        catalog: &Catalog,
        language: &Language,
    ) -> Result<Revision> {
        Revision::blaming(datasets, written, |view| would_break(view, written), None, catalog, [language; 2])
    }

    /// Does the work of [`Revision::new`].
    ///
    /// `blame` says what a view's refusal is about, if its place is not in the document at hand. The first language is
    /// for the views that are `written`, and the second for the others. Views that are being opened have their pasts `stored`.
    fn blaming(
        datasets: Vec<(Name, Dataset)>,
        written: &[Arc<Definition>],
        blame: impl Fn(&str) -> Option<String>,
        stored: Option<&HashMap<Name, Past>>,
        catalog: &Catalog,
        languages: [&Language; 2],
    ) -> Result<Revision> {
        let mut views: IndexMap<&str, &Arc<Definition>> =
            written.iter().map(|view| (&*view.name.value, view)).collect();
        let changed: Vec<Name> = datasets.iter().map(|(name, _)| name.clone()).collect();
        let replaced: Vec<Name> = views.keys().map(|name| Name::from(*name)).collect();
        for at in catalog.downstream(&changed, &replaced) {
            views.entry(&catalog.views[at].name).or_insert(&catalog.views[at].definition);
        }

        // A view that another reads must store its ranks, and have all its groups.
        let inputs = HashSet::<&str>::from_iter(
            views.values().flat_map(|view| view.inputs()).map(|input| &*input.value),
        );
        let lacks_something = |view: &View| {
            view.plan.defers_ranks || (!view.has_all_rows() && catalog.needs_slices(&view.definition))
        };
        for input in written.iter().flat_map(|view| view.inputs()) {
            if let Some(read) = catalog.views.get(&*input.value).filter(|read| lacks_something(read)) {
                views.entry(&read.name).or_insert(&read.definition);
            }
        }

        let names: Vec<&Text> = views.values().map(|view| &view.name).collect();
        let position = |input: &Text| views.get_index_of(&*input.value);
        let reads = Vec::from_iter(
            views.values().map(|view| view.inputs().into_iter().filter_map(position).collect()),
        );
        let is_staged = |name: &Name| datasets.iter().any(|(staged, _)| staged == name);
        let present = catalog.datasets.iter().filter(|(name, _)| !is_staged(name));
        let lost = datasets.iter().map(|(name, dataset)| (name, dataset)).chain(present);
        let lost = Vec::from_iter(
            lost.filter(|(_, dataset)| dataset.may_have_lost_rows()).map(|(name, _)| name.clone()),
        );

        let has_other_orders = |(name, new): &(Name, Dataset)| {
            catalog.datasets.get(name).is_some_and(|old| old.schema.orders != new.schema.orders)
        };
        let is_reordered = datasets.iter().any(has_other_orders);

        let [written_language, other_language] = languages;
        let mut planned = Vec::<(Arc<Definition>, Plan)>::new();
        let mut positions = HashMap::<&str, usize>::new();
        for at in dependency_order(&names, "views", &reads)? {
            let view = views[at];
            let language = if at < written.len() { written_language } else { other_language };
            // Each of these looks in the revision first, and then in the catalog.
            let dataset = |name: &str| {
                let staged =
                    datasets.iter().find(|(staged, _)| **staged == *name).map(|(_, dataset)| dataset);
                staged.or(catalog.datasets.get(name))
            };
            let shape_of = |input: &str| match (dataset(input), positions.get(input)) {
                (Some(dataset), _) => Arc::new(dataset.shape(input)),
                (None, Some(at)) => planned[*at].1.shape.clone(),
                (None, None) => catalog.views[input].plan.shape.clone(),
            };
            let old = catalog.views.get(&*view.name.value);
            let is_large = catalog.needs_slices(view);
            let mut usage =
                old.map(|old| old.usage(old.definition.text == view.text, is_large)).unwrap_or_default();
            if inputs.contains(&*view.name.value) {
                usage.watched = Watched::ALL;
                usage.has_all_groups |= is_large || old.is_some_and(|old| old.plan.has_all_groups);
            }
            usage.past = match stored {
                Some(stored) => stored.get(&*view.name.value).cloned().unwrap_or_default(),
                None => past_of(view, &lost, is_reordered, catalog),
            };
            let plan = require_stream_to_start(view, dataset)
                .and_then(|()| catalog.planning.plan(view, usage, &shape_of, language))
                .map_err(|error| match blame(&view.name.value) {
                    Some(subject) => Error::new(error.code(), error.message()).about(subject),
                    None => error,
                })?;
            positions.insert(&view.name.value, planned.len());
            planned.push((Arc::clone(view), plan));
        }
        Ok(Revision { datasets, views: planned, ..Revision::default() })
    }
}

/// The datasets that a pipeline declares and that must be created afresh.
fn created_datasets(
    pipeline: &Pipeline,
    catalog: &Catalog,
    language: &Language,
) -> Result<IndexMap<Name, Dataset>> {
    let mut datasets = IndexMap::new();
    for declaration in &pipeline.datasets {
        let Declaration { name, schema, .. } = declaration;
        if catalog.views.contains_key(&*name.value) {
            return Err(name_taken(name, "view"));
        }
        let stays = |old: &Dataset| {
            old.is_redeclared_by(schema)
                || (old.schema == *schema && (old.declaration.is_some() || old.has_data()))
        };
        if !catalog.datasets.get(&*name.value).is_some_and(stays) {
            datasets.insert(name.value.as_str().into(), Dataset::declared(declaration, language)?);
        }
    }
    Ok(datasets)
}

/// Refuses a name in SQL that nothing defines, if it cannot be meant for a new bag.
fn require_meant_as_new<'k>(
    view: &Definition,
    name: &str,
    known: impl Iterator<Item = &'k str>,
) -> Result<()> {
    let Body::Sql(sql) = &view.body else { return Ok(()) };
    sql.misnamed(name, known).map_or(Ok(()), Err)
}

pub(super) fn name_taken(name: &Text, noun: &str) -> Error {
    Error::new(Code::NameClash, format!("`{}` is already the name of a {noun}", name.value)).at(&name.span)
}

/// What the refusal of a view is about, unless it is one of those `written`, which have their places in a document.
fn would_break(view: &str, written: &[Arc<Definition>]) -> Option<String> {
    written.iter().all(|written| written.name.value != view).then(|| format!("view `{view}` would break"))
}

/// Refuses a dataset for `time.late` that could lose a row, by its key or by its time.
fn require_plain_bag(name: &Text, schema: &Schema) -> Result<()> {
    if schema.key.is_empty() && schema.clock.is_none() {
        return Ok(());
    }
    let message = format!("`{}` takes late rows, so it can have no `key`, `time` or `expire`", name.value);
    Err(Error::new(Code::InvalidParameter, message).at(&name.span))
}

/// What a view's reservoirs could take over, given the datasets that may have `lost` rows.
fn past_of(view: &Definition, lost: &[Name], is_reordered: bool, catalog: &Catalog) -> Past {
    let old = catalog.views.get(&*view.name.value);
    let mut lost = lost.to_vec();
    lost.extend(old.iter().flat_map(|old| catalog.looked_up_on_arrival(old)).cloned());
    if lost.is_empty() {
        return Past::Nothing;
    }
    // One that is suspended has no state in memory.
    let old = old.filter(|old| old.suspension.is_none() && old.definition.is_final == view.is_final);
    let reservoirs = old.iter().flat_map(|old| {
        let begun = old.plan.reservoirs.iter().zip(&old.origins);
        begun.map(|(plan, origin)| old.backlogs.describe(plan, origin, |name| &catalog.datasets[name]))
    });
    Past::Running {
        lost,
        old: reservoirs.collect(),
        has_same_text: old.is_some_and(|old| old.definition.text == view.text),
        is_reordered,
        has_same_on_error: old.is_some_and(|old| old.definition.skips_errors == view.skips_errors),
    }
}

/// Refuses `start: now` in a view that would see every row anyway.
fn require_stream_to_start<'a>(
    view: &Definition,
    dataset: impl Fn(&str) -> Option<&'a Dataset>,
) -> Result<()> {
    let is_stream = |input: &Text| dataset(&input.value).is_some_and(|dataset| dataset.schema.passes_rows);
    match &view.starts_now {
        Some(span) if !view.inputs().into_iter().any(is_stream) => {
            let message = "`start: now` is for a view that reads a dataset with `keepRows: false`; any other has all the rows that are stored";
            Err(Error::new(Code::InvalidParameter, message).at(span))
        }
        _ => Ok(()),
    }
}
