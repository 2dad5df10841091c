//! What the engine says of itself: what it has, how it plans that, and what that holds.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::Coordinator;
use super::dataset::Dataset;
use super::view::View;
use crate::data::{Counters, DatasetCounters, IndexStats, Name, Result, Stats, ViewStats};
use crate::front::document;
use crate::optimize::delegate::places;
use crate::physical::Plan;
use crate::runtime::{DatasetInfo, Definition, Listing, ViewInfo};
use crate::worker::Holding;

impl Coordinator {
    pub(crate) fn list(&self) -> Listing {
        let datasets =
            self.catalog.listed_datasets().map(|(name, dataset)| self.describe_dataset(name, dataset));
        let building = self.builds.progress_by_view();
        let mut views = Vec::from_iter(self.catalog.lasting_views().map(|(_, view)| describe_view(view)));
        let mut listed = HashSet::new();
        for (view, plan) in self.builds.being_installed().filter(|(view, _)| !view.is_transient) {
            if !self.catalog.views.contains_key(&*view.name.value) && listed.insert(&view.name.value) {
                views.push(describe_plan(view, plan));
            }
        }
        for view in &mut views {
            view.building = building.get(&*view.name).copied();
        }
        Listing { version: self.version, datasets: datasets.collect(), views, storage: self.storage_stats() }
    }

    pub(crate) fn dataset_info(&self, name: &str) -> Option<DatasetInfo> {
        let dataset = self.catalog.datasets.get(name)?;
        Some(self.describe_dataset(name, dataset))
    }

    pub(crate) fn view_info(&self, name: &str) -> Option<ViewInfo> {
        let planned = || self.being_installed(name).map(|(view, plan)| describe_plan(view, plan));
        let info = self.catalog.views.get(name).map(describe_view).or_else(planned)?;
        Some(ViewInfo { building: self.builds.progress_by_view().get(name).copied(), ..info })
    }

    fn describe_dataset(&self, name: &str, dataset: &Dataset) -> DatasetInfo {
        DatasetInfo {
            name: name.to_string(),
            definition: Definition(dataset.declaration.clone().unwrap_or_else(|| "{}".into())),
            columns: dataset.listed_columns(),
            key: dataset.schema.key.clone(),
            rows: dataset.rows as u64,
            dropped: dataset.progress.dropped.total(),
            stale: self.catalog.stale.get(name).cloned(),
        }
    }

    pub(crate) fn view_stats(&mut self, name: &str) -> Result<ViewStats> {
        let view = &self.catalog.views[self.find_view(name)?];
        view.stats(&mut self.workers)
    }

    pub(crate) fn explain(&self, name: &str) -> Result<String> {
        let (definition, plan) = match (self.find_view(name), self.being_installed(name)) {
            (Ok(at), _) => (&self.catalog.views[at].definition, &self.catalog.views[at].plan),
            (Err(_), Some((definition, plan))) => (definition, plan),
            (Err(error), None) => return Err(error),
        };
        let places = places(definition).into_iter().map(|place| format!("  runs:     {place}\n"));
        Ok(format!("view {name}\n{plan}{}", String::from_iter(places)))
    }

    pub(crate) fn counters(&mut self, queue_depth: usize) -> Result<Counters> {
        let datasets = Vec::from_iter(self.catalog.listed_datasets().map(|(name, _)| name.clone()));
        let views = &self.catalog.views;
        let held = self.workers.count(datasets.clone(), views.values().map(View::id).collect())?;
        let (in_datasets, in_views) = held.each.split_at(datasets.len());
        let of_dataset = |(name, held): (&Name, &Holding)| DatasetCounters {
            name: name.to_string(),
            rows: held.rows,
            bytes: held.bytes,
        };
        Ok(Counters {
            version: self.version,
            rows: in_datasets.iter().map(|held| held.rows).sum(),
            bytes: held.bytes + views.values().map(View::history_bytes).sum::<u64>(),
            queue_depth,
            datasets: datasets.iter().zip(in_datasets).map(of_dataset).collect(),
            views: views
                .values()
                .zip(in_views)
                .filter(|(view, _)| !view.definition.is_transient)
                .map(|(view, held)| view.counters(*held, self.version))
                .collect(),
        })
    }

    pub(crate) fn stats(&mut self) -> Result<Stats> {
        let mut stats = Stats {
            version: self.version,
            datasets: Vec::new(),
            views: Vec::new(),
            indexes: Vec::new(),
            storage: self.storage_stats(),
        };
        for (name, dataset) in self.catalog.listed_datasets() {
            stats.datasets.push(dataset.stats(name));
        }
        let mut indexes = IndexMap::new();
        for (name, view) in &self.catalog.views {
            stats.views.push(view.stats(&mut self.workers)?);
            for index in view.plan.indexes.iter().filter(|_| view.suspension.is_none()) {
                let (_, readers) = indexes.entry(index.id).or_insert((index, Vec::new()));
                readers.push(name.to_string());
            }
        }
        for (id, (index, mut views)) in indexes {
            views.dedup();
            stats.indexes.push(IndexStats {
                source: index.source.to_string(),
                columns: index.columns.clone(),
                views,
                bytes: self.workers.measure_segment(id)?[0].bytes,
            });
        }
        Ok(stats)
    }
}

fn describe_view(view: &View) -> ViewInfo {
    ViewInfo {
        errors: view.error_count(),
        stale: view.stale.clone(),
        is_suspended: view.suspension.is_some(),
        ..describe_plan(&view.definition, &view.plan)
    }
}

/// What can be said of a view that has yet to have any rows.
fn describe_plan(view: &document::Definition, plan: &Plan) -> ViewInfo {
    ViewInfo {
        name: view.name.value.clone(),
        definition: Definition(view.text.clone()),
        columns: plan.output.layout.columns.clone(),
        inputs: view.named_inputs().into_iter().map(|input| input.value.clone()).collect(),
        is_final: view.is_final,
        errors: 0,
        stale: Vec::new(),
        warnings: plan.warnings.clone(),
        building: None,
        is_suspended: false,
    }
}
