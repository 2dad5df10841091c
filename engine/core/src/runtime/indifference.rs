//! Tells, without planning a view again, that some new columns of a dataset would change nothing in it.
//!
//! Only the rows that its errors show could differ. So such a view is planned again when it next has an error.

use std::sync::Arc;

use super::catalog::Catalog;
use super::dataset::Dataset;
use super::view::View;
use crate::compile::Usage;
use crate::data::{Name, Result};
use crate::front::language::Language;
use crate::physical::Plan;

impl Catalog {
    /// Whether `new` only adds columns to a dataset, and no view over that need hear of them.
    pub fn can_ignore(&self, name: &str, new: &Dataset, most_columns: usize) -> bool {
        let Some(added) = new.columns_added_to(&self.datasets[name]) else { return false };
        let readers = self.readers.get(name).into_iter().flat_map(|readers| readers.all());
        readers.map(|reader| &self.views[reader]).all(|view| self.is_indifferent(view, &added, most_columns))
    }

    fn is_indifferent(&self, view: &View, added: &[&str], most_columns: usize) -> bool {
        let Some(names) = &view.plan.names_that_matter else { return false };
        if view.has_failing_rows() {
            return false;
        }
        // Its datasets may have gained other columns since it was planned, with which these could clash.
        let datasets = view.inputs.iter().filter_map(|input| self.datasets.get(input));
        let present = datasets.flat_map(|dataset| dataset.columns.keys()).map(|name| &**name);
        let known = Vec::from_iter(names.known.iter().map(|name| &**name).chain(present));
        let may_clash = |one: &str, other: &str| {
            if names.has_prefixes { one.ends_with(other) || other.ends_with(one) } else { one == other }
        };
        known.len() + added.len() <= most_columns
            && !added.iter().any(|new| known.iter().any(|known| may_clash(new, known)))
    }

    /// Plans a view again if it has ignored new columns, so that the rows in its errors show them.
    pub fn catch_up(&mut self, at: usize, language: &Language) -> Result<()> {
        let view = &self.views[at];
        let Some(names) = &view.plan.names_that_matter else { return Ok(()) };
        let has_grown = |(name, count): &(Name, usize)| self.datasets[name].columns.len() != *count;
        if !names.column_counts.iter().any(has_grown) {
            return Ok(());
        }
        let shape_of = |input: &str| match self.datasets.get(input) {
            Some(dataset) => Arc::new(dataset.shape(input)),
            None => Arc::clone(&self.views[input].plan.shape),
        };
        let Plan { matched, watched, stores_joins, has_all_groups, .. } = &view.plan;
        let usage = Usage {
            matched: matched.clone(),
            watched: *watched,
            stores_joins: *stores_joins,
            has_all_groups: *has_all_groups,
            ..Usage::default()
        };
        let plan = self.planning.plan(&view.definition, usage, &shape_of, language)?;
        debug_assert_eq!(
            plan.fingerprint, view.plan.fingerprint,
            "the new columns were thought to change nothing"
        );
        if plan.fingerprint == view.plan.fingerprint {
            let definition = Arc::clone(&view.definition);
            self.views[at].replan(definition, plan);
        }
        Ok(())
    }
}
