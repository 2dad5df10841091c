//! What an engine holds, and how much work each stage has done.

use crate::data::{Error, Timestamp, ViewErrors};

/// An engine's statistics at one version.
///
/// ```
/// # use tallyflow::{Engine, Pipeline, Transaction};
/// # let engine = Engine::builder().build_inline()?;
/// engine.install(&Pipeline::from_yaml("{ from: clicks, pipe: { op: aggregate, keys: page, aggs: { fn: count } } }")?)?;
/// for page in ["home", "help", "home"] {
///     engine.commit(Transaction::new().insert("clicks", serde_json::json!({"page": page})))?;
/// }
///
/// let stats = engine.stats()?;
/// assert_eq!((stats.datasets[0].rows, stats.views[0].stages[0].groups), (3, 2));
/// # Ok::<(), tallyflow::Error>(())
/// ```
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
    /// What is on disk, if the engine is durable.
    pub storage: Option<StorageStats>,
}

/// What a durable engine has on disk, and has done there since it was opened.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StorageStats {
    /// The length of its journal and of its checkpoint's files.
    pub bytes: u64,
    /// How often it has waited for the disk to take a group of commits.
    pub syncs: u64,
    /// How many checkpoints it has taken, each of which starts the journal anew.
    pub rewrites: u64,
    /// Why the last try at that failed, if it did. Nothing is lost, and the journal grows until a later one succeeds.
    pub rewrite_error: Option<Error>,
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
    /// The rows that it holds.
    pub rows: u64,
    /// The rows that it has ever been given, whether or not it still holds them.
    pub inserted: u64,
    /// About how much memory they take.
    pub bytes: u64,
    /// Its watermark, from when it has one until its stream is ended.
    pub watermark: Option<Timestamp>,
    /// The rows that it has dropped for being behind its watermark.
    pub dropped_late: u64,
    /// Those that it has dropped for having no time.
    pub dropped_untimed: u64,
    /// Those that it has dropped for being further ahead than `maxAhead`.
    pub dropped_ahead: u64,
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
    /// About how much memory it takes for reads or for resuming, beyond what its stages hold.
    pub bytes: u64,
    /// How many subscriptions it has.
    pub subscribers: usize,
    /// How often it has been brought up to date: when it was built, and for each change that could concern it.
    pub ticks: u64,
}

/// What a stage holds, and what it has done since it was built.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StageStats {
    /// Its number, counting from 1.
    pub stage: usize,
    /// Its op.
    pub op: &'static str,
    /// If it keeps groups: `eager`, `lazy`, `global` or `final`, and after a comma the reason if that is not what it asked for.
    pub regime: Option<String>,
    /// Adds, edits and removes that came in.
    pub rows_in: u64,
    /// Adds, edits and removes that went out.
    pub rows_out: u64,
    /// Formulas and computed values evaluated, deferred ones included.
    pub cells_evaluated: u64,
    /// How often a window function was evaluated for a row, whether or not its value changed, or a join fetched one
    /// again to find what a right row's change does.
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
    /// The errors that have left a cell null or a row out, because of `onError`.
    pub blanked: ViewErrors,
}
