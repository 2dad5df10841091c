//! The figures by which an engine is watched as it runs.

use std::time::Duration;

/// How much an engine holds, and how far behind anything is. [`Engine::counters`](crate::Engine::counters) gives it.
///
/// ```
/// # use tallyflow::{Engine, Pipeline, Transaction};
/// # let engine = Engine::builder().build_inline()?;
/// engine.install(&Pipeline::from_yaml("{ from: clicks, pipe: { op: aggregate, keys: page, aggs: { fn: count } } }")?)?;
/// let events = engine.subscribe("main")?;
/// events.try_recv();
/// for page in ["home", "help", "home"] {
///     engine.commit(Transaction::new().insert("clicks", serde_json::json!({"page": page})))?;
/// }
///
/// let counters = engine.counters()?;
/// let main = counters.view("main").unwrap();
/// assert_eq!((counters.rows, main.rows, main.lag), (3, 2, 3));
/// # Ok::<(), tallyflow::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Counters {
    /// The version.
    pub version: u64,
    /// The rows of all the datasets.
    pub rows: u64,
    /// The memory that the datasets and all the views' state take, with whatever views share counted once.
    pub bytes: u64,
    /// How many transactions and other calls were waiting for the engine when this one was made.
    pub queue_depth: usize,
    /// The datasets, in the order in which they were first installed.
    pub datasets: Vec<DatasetCounters>,
    /// The views, likewise.
    pub views: Vec<ViewCounters>,
}

impl Counters {
    /// Those of the view with this name.
    pub fn view(&self, name: &str) -> Option<&ViewCounters> {
        self.views.iter().find(|view| view.name == name)
    }
}

/// What a dataset holds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DatasetCounters {
    /// Its name.
    pub name: String,
    /// Its rows.
    pub rows: u64,
    /// The memory that they take.
    pub bytes: u64,
}

/// What a view holds and costs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ViewCounters {
    /// Its name.
    pub name: String,
    /// The rows that it has now: none if it is final, and only those in demand if it is lazy.
    pub rows: u64,
    /// The memory that its state takes, with the indexes and the parts that it shares.
    pub bytes: u64,
    /// How many subscriptions it has.
    pub subscribers: usize,
    /// By how many versions the slowest of those is behind: from that of the first event that it has yet to take.
    pub lag: u64,
    /// The time spent building it, bringing it up to date and making its events. Shared work goes to its first reader.
    pub time: Duration,
}
