//! What an engine holds, and how much work each stage has done.

use crate::ViewErrors;

/// An engine's statistics at one version.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// The version.
    pub version: u64,
    /// The datasets, in the order in which they were first installed.
    pub datasets: Vec<DatasetStats>,
    /// The views, likewise.
    pub views: Vec<ViewStats>,
    /// The indexes that views share.
    pub indexes: Vec<IndexStats>,
}

impl Stats {
    /// The statistics of the view with this name.
    pub fn view(&self, name: &str) -> Option<&ViewStats> {
        self.views.iter().find(|view| view.name == name)
    }
}

/// What a dataset holds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DatasetStats {
    /// Its name.
    pub name: String,
    /// Its rows.
    pub rows: u64,
    /// About how much memory they take.
    pub bytes: u64,
}

/// An index of a dataset or a view, which joins and lazy aggregates read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct IndexStats {
    /// The dataset or view whose rows it has.
    pub source: String,
    /// The columns of its key.
    pub columns: Vec<String>,
    /// The views that read it. It goes with the last.
    pub views: Vec<String>,
    /// About how much memory it takes.
    pub bytes: u64,
}

/// What a view holds and has done.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ViewStats {
    /// Its name.
    pub name: String,
    /// Its stages, in order.
    pub stages: Vec<StageStats>,
    /// About how much memory it takes for reads, beyond what its stages hold.
    pub bytes: u64,
    /// How many subscriptions it has.
    pub subscribers: usize,
}

/// What a stage holds, and what it has done since its view was installed or its dataset last gained a column.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StageStats {
    /// Its number, counting from 1.
    pub stage: usize,
    /// Its op.
    pub op: &'static str,
    /// Adds, edits and removes that came in.
    pub rows_in: u64,
    /// Adds, edits and removes that went out.
    pub rows_out: u64,
    /// Formulas and computed values evaluated, deferred ones included.
    pub cells_evaluated: u64,
    /// How often a window function was evaluated for a row, whether or not its value changed.
    pub rows_touched: u64,
    /// How often a row was added to a group or a frame, or taken from one.
    pub accumulator_updates: u64,
    /// How often a group was not in the cache, and was read from the arrangement.
    pub arrangement_reads: u64,
    /// Groups or partitions held now. A lazy stage counts its slots, with rows or without.
    pub groups: u64,
    /// About how much memory its state takes now.
    pub bytes: u64,
    /// How much of that is typed columns, which a sheet's `columnBudgetBytes` caps.
    pub column_bytes: u64,
    /// The bytes of typed columns that are in a temporary file instead.
    pub spilled_bytes: u64,
    /// The errors behind the cells that are null now because of `onError: null`.
    pub blanked: ViewErrors,
}
