//! A one-off run. No change will come after its one transaction, so rows need not be kept, and a database may
//! have done a view's first stages. The engine is then sealed, since it no longer has what the document says.

use std::sync::Arc;

use super::dataset::Dataset;
use super::install::Revision;
use super::progress::Progress;
use super::{Coordinator, Work};
use crate::compile::Usage;
use crate::data::Name;
use crate::data::{Code, Error, Result, Transaction};
use crate::front::document::{Body, ColumnType, Definition};
use crate::physical::Watched;

/// What a database has done for the one view that reads a dataset.
pub(crate) struct Delegated {
    /// The view, which says how much of it that is.
    pub view: Definition,
    /// The table's columns, and whether it has rows.
    pub columns: Vec<String>,
    pub has_rows: bool,
}

impl Coordinator {
    pub(super) fn require_unsealed(&self) -> Result<()> {
        if self.is_sealed {
            let message = "this engine has made a one-off run, and its views can now only be read";
            return Err(Error::new(Code::Unavailable, message));
        }
        Ok(())
    }

    /// The view whose first stages a database could do, because nothing else reads the dataset.
    pub(crate) fn sole_reader(&self, dataset: &str) -> Option<Arc<Definition>> {
        let view = &self.catalog.sole_reader(dataset)?.definition;
        let reads_it_again =
            view.stages().iter().flat_map(|stage| stage.other_sources()).any(|input| input.value == dataset);
        let is_untouched = self.catalog.datasets[dataset].progress == Progress::START;
        if is_untouched && !reads_it_again && matches!(view.body, Body::Pipe(_)) {
            Some(Arc::clone(view))
        } else {
            None
        }
    }

    pub(crate) fn run_once(&mut self, transaction: Transaction, delegated: Vec<Delegated>) -> Result<u64> {
        self.require_unsealed()?;
        let mut datasets = Vec::<(Name, Dataset)>::new();
        let mut views = Vec::new();
        for Delegated { view, columns, has_rows } in delegated {
            let stages = view.delegated.stages;
            if stages > 0 {
                let dataset = self.after_stages(&view, stages, columns)?;
                datasets.push((view.inputs()[0].value.as_str().into(), dataset.read_once(has_rows)));
            }
            views.push(Arc::new(view));
        }
        // Nor need any other dataset keep its rows, if one load is all that it ever gets.
        for (name, dataset) in &self.catalog.datasets {
            let is_plain = dataset.progress == Progress::START
                && dataset.schema.clock.is_none()
                && !dataset.schema.passes_rows;
            if is_plain
                && let Some(rows) = transaction.draft().loaded_alone(name)
                && !self.may_need_slices(name, rows)
                && datasets.iter().all(|(delegated, _)| delegated != name)
            {
                datasets.push((name.clone(), dataset.clone().read_once(rows > 0)));
            }
        }
        // The engine is sealed even if the run fails.
        let outcome = self.install_and_commit(datasets, &views, transaction);
        self.is_sealed = true;
        outcome
    }

    /// Whether a view might run out of memory over so many rows of a dataset in one tick, and yet fit if it were built
    /// in slices, for which the rows must be kept.
    fn may_need_slices(&self, dataset: &Name, rows: usize) -> bool {
        const MOST_BYTES_OF_A_ROW: usize = 1_024;
        let views = self.catalog.downstream(std::slice::from_ref(dataset), &[]);
        rows.saturating_mul(MOST_BYTES_OF_A_ROW) > self.workers.ledger().limit()
            && views.iter().any(|at| self.catalog.views[*at].plan.dataflow.waits_to_settle())
    }

    fn install_and_commit(
        &mut self,
        datasets: Vec<(Name, Dataset)>,
        views: &[Arc<Definition>],
        transaction: Transaction,
    ) -> Result<u64> {
        let revision = Revision::new(datasets, views, &self.catalog, &self.language)?;
        self.advance(Work::installing(revision))?;
        Ok(self.commit(transaction)?.version)
    }

    /// A bag of the rows that a view has after so many stages, over a table with these columns.
    fn after_stages(&self, view: &Definition, stages: usize, columns: Vec<String>) -> Result<Dataset> {
        let name = &*view.inputs()[0].value;
        let installed = &self.catalog.datasets[name];
        let mut table = installed.clone();
        for column in &columns {
            if !installed.columns.contains_key(column) {
                table.add_column(column, ColumnType::ANY);
            }
        }
        let written = &self.catalog.views[&*view.name.value].definition;
        let first = written.with_stages(&written.stages()[..stages]);
        let plan = self.catalog.planning.plan(
            &first,
            Usage { watched: Watched::ALL, ..Usage::default() },
            &|_| Arc::new(table.shape(name)),
            &self.language,
        )?;
        let mut bag = Dataset::open_bag();
        bag.schema.closed = plan.shape.heading.is_fixed;
        for column in &plan.output.layout.columns {
            bag.add_column(&column.name, ColumnType { ty: column.ty, ..ColumnType::ANY });
        }
        Ok(bag)
    }
}
