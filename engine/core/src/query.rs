//! Reads and subscriptions.

use std::fmt;

use serde::de::DeserializeOwned;

use crate::host::{Host, Threaded};
use crate::live::{Match, Window};
use crate::{Result, Snapshot, Subscription, Value};

/// Some or all of a view's rows, to read or to subscribe to. [`Engine::view`](crate::Engine::view) starts one.
///
/// ```
/// # let engine = tallyflow::Engine::builder().build()?;
/// # engine.install(&tallyflow::Pipeline::from_yaml("{views: {issues: {from: t}}}")?)?;
/// let second_page = engine.view("issues")?.offset(50).limit(50).positions().subscribe()?;
/// # Ok::<(), tallyflow::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Query<H: Host = Threaded> {
    host: H,
    view: String,
    matching: Match,
    window: Window,
    buffer: usize,
}

impl<H: Host> Query<H> {
    pub(crate) fn new(host: H, view: String) -> Self {
        Query { host, view, matching: Match::default(), window: Window::WHOLE, buffer: 1024 }
    }

    /// Takes only the rows in which a column equals a value, or is null if that is. Any offset and limit come after.
    ///
    /// The value is converted to the column's type if it fits, so a date may be given as text. Matching every key of
    /// a lazy `aggregate` folds only that group.
    pub fn matching(mut self, column: &str, value: impl Into<Value>) -> Self {
        self.matching.0.insert(column.into(), value.into());
        self
    }

    /// Passes over the first rows.
    pub fn offset(mut self, offset: usize) -> Self {
        self.window.offset = offset;
        self
    }

    /// Takes at most so many rows.
    pub fn limit(mut self, limit: usize) -> Self {
        self.window.limit = limit;
        self
    }

    /// Has a subscription report a row that only moved as an edit, and write `pos` and `oldPos` in its JSON.
    pub fn positions(mut self) -> Self {
        self.window.positions = true;
        self
    }

    /// How many events may wait for a subscriber, 1,024 unless set, before later ones merge into one net change.
    pub fn buffer(mut self, events: usize) -> Self {
        self.buffer = events;
        self
    }

    /// The rows as a serde type, in order. A failed view gives an error that has its evaluation errors.
    pub fn read<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        self.snapshot()?.deserialize()
    }

    /// The rows, with their columns and the version that they are as of.
    pub fn snapshot(&self) -> Result<Snapshot> {
        let Query { view, matching, window, .. } = self.clone();
        self.host.run(move |engine| engine.read(&view, &matching, window))
    }

    /// Subscribes. The first event, which is the snapshot or the view's errors, is waiting when this returns.
    pub fn subscribe(&self) -> Result<Subscription> {
        let Query { view, matching, window, buffer, .. } = self.clone();
        self.host.run(move |engine| engine.subscribe(&view, matching, window, buffer))
    }

    /// Frees the group of a lazy `aggregate` that reads have left behind: the one that is matched, or with no
    /// match all of them. A group that has a subscriber stays, and any other view has nothing to free.
    pub fn evict(&self) -> Result<()> {
        let Query { view, matching, .. } = self.clone();
        self.host.run(move |engine| engine.evict(&view, &matching))
    }
}

impl<H: Host> fmt::Debug for Query<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Query")
            .field("view", &self.view)
            .field("matching", &self.matching.0)
            .field("window", &self.window)
            .finish_non_exhaustive()
    }
}
