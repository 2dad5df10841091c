//! Reads and subscriptions.

use std::fmt;

use serde::de::DeserializeOwned;

use crate::api::host::{Host, Threaded};
use crate::data::{Code, Error, Result, Snapshot, Value, ViewStats};
use crate::publish::{Gathered, Id, Match, PageRequest, Subscribing, Subscription};
use crate::runtime::{Attempt, Coordinator, Wakeup};

/// One attempt at a call on a view, given the number of any rows that are being gathered for it.
type Try<T> = fn(&mut Coordinator, &str, Subscribing, Option<u64>) -> Result<Attempt<T>>;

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
    is_final: bool,
    asked: Subscribing,
    waits: bool,
}

impl<H: Host> Query<H> {
    pub(crate) fn new(host: H, view: String, is_final: bool) -> Self {
        let asked = Subscribing {
            matching: Match::default(),
            window: PageRequest::WHOLE,
            buffer: 1024,
            after: None,
            last: None,
            is_gathered: false,
            is_hurried: false,
        };
        Query { host, view, is_final, asked, waits: true }
    }

    /// Whether the view had `emit: final` when this was made. Such a view keeps no rows, so it can be read only with
    /// a limit of 0, for its columns and its errors.
    pub fn is_final(&self) -> bool {
        self.is_final
    }

    /// Takes only the rows in which a column equals a value, or is null if that is. Any offset and limit come after.
    ///
    /// The value is converted to the column's type if it fits, so a date may be given as text, and one that
    /// the column could never hold is refused. Matching every key of a lazy `aggregate` folds only that group.
    pub fn matching(mut self, column: &str, value: impl Into<Value>) -> Self {
        self.asked.matching.0.insert(column.into(), value.into());
        self
    }

    /// Makes the match a boundary, for a reader who may see no other rows.
    ///
    /// A column that a view lacks is null in all its rows. So here a match of null on such a column is refused, and a
    /// subscription ends if a new definition drops a column that it matches. Nor is the reader told why a dataset
    /// is stale.
    pub fn confined(mut self) -> Self {
        self.asked.window.is_confined = true;
        self
    }

    /// Passes over the first rows.
    pub fn offset(mut self, offset: usize) -> Self {
        self.asked.window.offset = offset;
        self
    }

    /// Takes at most so many rows.
    pub fn limit(mut self, limit: usize) -> Self {
        self.asked.window.limit = limit;
        self
    }

    /// Has a subscription report a row that only moved as an edit, and write `pos` and `oldPos` in its JSON.
    pub fn positions(mut self) -> Self {
        self.asked.window.positions = true;
        self
    }

    /// How many events may wait for a subscriber, 1,024 unless set, before later ones merge into one net change.
    /// They may also take only 4 KiB each on average, or 4 MiB in all if that is more, not counting the first.
    /// Those of a final view never merge, and its subscriber is told that it [lagged](crate::Event::is_lagged).
    pub fn buffer(mut self, events: usize) -> Self {
        self.asked.buffer = events;
        self
    }

    /// Has a subscription to a final view start with the events that came after a version, so that no row is missed
    /// or repeated. It is refused if they are past the limit [`history_rows`](crate::Limits::history_rows).
    pub fn after(mut self, version: u64) -> Self {
        self.asked.after = Some(version);
        self
    }

    /// Gives a subscription's events [ids](crate::Event::id), and has it carry on after the `last` one that an earlier
    /// subscription to the same rows handled. It then has no snapshot, and misses and repeats nothing.
    ///
    /// That needs the events in between. A final view keeps its own. Another's are kept while it has some such
    /// subscriber, even a [parked](crate::EventStream::park) one, up to the limit
    /// [`history_rows`](crate::Limits::history_rows).
    /// If any is gone, or the id is not one of these rows', the subscription starts with a snapshot as usual.
    pub fn resumable(mut self, last: Option<&str>) -> Self {
        self.asked.window.is_resumable = true;
        self.asked.last = last.and_then(Id::parse);
        self
    }

    /// Has a call be refused with [`Code::Building`] where it would wait for the view, or for an index or a cell that
    /// it needs. That work goes on for as long as the call is made again at least every quarter of a second.
    pub fn without_waiting(self) -> Self {
        Query { waits: false, ..self }
    }

    /// What the whole view holds and has done.
    pub fn stats(&self) -> Result<ViewStats> {
        let attempt = |engine: &mut Coordinator, view: &str, _, _| match engine.view_stats(view) {
            Err(error) if error.code() == Code::Building => Ok(Attempt::Building(engine.wakeup())),
            stats => Ok(Attempt::Done(stats?, None)),
        };
        Ok(self.until_done(attempt)?.0)
    }

    /// The rows as a serde type, in order. A failed view gives an error that has its evaluation errors.
    pub fn read<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        self.snapshot()?.deserialize()
    }

    /// The rows, with their columns and the version that they are as of.
    pub fn snapshot(&self) -> Result<Snapshot> {
        let (mut snapshot, gathered) = self.until_done(Coordinator::read)?;
        let Some(gathered) = gathered else { return Ok(snapshot) };
        let tick = gathered.tick;
        let fill = |rows| {
            let view = self.view.clone();
            self.host.run(move |engine| engine.fill_ranks(&view, tick, rows)).ok()?
        };
        if let Some(rows) = gathered.into_rows(fill) {
            snapshot.rows = rows;
            return Ok(snapshot);
        }
        // The view has changed before all its ranks were filled in, and might at every try.
        let mut hurried = self.clone();
        hurried.asked.is_hurried = true;
        hurried.snapshot()
    }

    /// Subscribes. The first event, which is the snapshot or the view's errors unless it resumes, is waiting when
    /// this returns.
    pub fn subscribe(&self) -> Result<Subscription> {
        let (subscription, gathered) = self.until_done(Coordinator::subscribe)?;
        if let Some(gathered) = gathered {
            gathered.complete_snapshot(&subscription);
        }
        Ok(subscription)
    }

    /// Frees the group of a lazy `aggregate` that reads have left behind: the one that is matched, or with no
    /// match all of them. A group that has a subscriber stays, and any other view has nothing to free.
    pub fn evict(&self) -> Result<()> {
        let Query { view, asked: Subscribing { matching, .. }, .. } = self.clone();
        self.host.run(move |engine| engine.evict(&view, &matching))
    }

    /// Makes an attempt again and again, until the long jobs that it needs are done.
    fn until_done<T: Send + 'static>(&self, attempt: Try<T>) -> Result<(T, Option<Gathered>)> {
        let mut gathering = None;
        loop {
            let (view, asked) = (self.view.clone(), self.asked.clone());
            let wakeup;
            (wakeup, gathering) =
                match self.host.run(move |engine| attempt(engine, &view, asked, gathering))? {
                    Attempt::Done(answer, gathered) => return Ok((answer, gathered)),
                    Attempt::Building(_) if !self.waits => return Err(Error::building(&self.view)),
                    Attempt::Building(wakeup) => (wakeup, None),
                    Attempt::Gathering(wakeup, number) => (wakeup, number),
                };
            self.host.wait(&wakeup, Wakeup::PATIENCE)?;
        }
    }
}

impl<H: Host> fmt::Debug for Query<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Query")
            .field("view", &self.view)
            .field("matching", &self.asked.matching.0)
            .field("window", &self.asked.window)
            .finish_non_exhaustive()
    }
}
