//! The engine under test. Its errors and panics both come back as text, so that a suite can go on to its next query.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tallyflow::{Engine, EngineBuilder, Event, Inline, Row, Subscription, Value};

use crate::tables::Changes;

pub type Rows = Vec<Vec<Value>>;

pub enum Subject {
    Inline(Engine<Inline>),
    Threaded(Engine),
}

impl Subject {
    /// With no workers, the engine is inline.
    pub fn new(workers: usize) -> Subject {
        Subject::built(Engine::builder(), workers)
    }

    pub fn built(builder: EngineBuilder, workers: usize) -> Subject {
        match workers {
            0 => Subject::Inline(builder.build_inline().unwrap()),
            _ => Subject::Threaded(builder.workers(workers).build().unwrap()),
        }
    }

    /// Subscribes to a query, and gives the rows of its snapshot too.
    pub fn watch(&self, query: &str) -> Result<(Subscription, Rows), String> {
        let subscription = attempt(|| match self {
            Subject::Inline(engine) => engine.watch(query, &[]),
            Subject::Threaded(engine) => engine.watch(query, &[]),
        })?;
        let first = subscription.try_recv().filter(Event::is_snapshot).ok_or("there is no snapshot")?;
        let rows = first.changes().iter().map(|change| change.row().values().collect()).collect();
        Ok((subscription, rows))
    }

    pub fn sql(&self, text: &str) -> Result<Rows, String> {
        let answer = attempt(|| match self {
            Subject::Inline(engine) => engine.sql(text, &[]),
            Subject::Threaded(engine) => engine.sql(text, &[]),
        })?;
        Ok(values(&answer.rows))
    }

    pub fn install(&self, view: &str, query: &str) -> Result<(), String> {
        self.sql(&format!("create view {view} as {query}"))?;
        Ok(())
    }

    pub fn read(&self, view: &str) -> Result<Rows, String> {
        let snapshot = attempt(|| match self {
            Subject::Inline(engine) => engine.view(view)?.snapshot(),
            Subject::Threaded(engine) => engine.view(view)?.snapshot(),
        })?;
        Ok(values(&snapshot.rows))
    }

    pub fn commit(&self, changes: &Changes) -> Result<(), String> {
        attempt(|| match self {
            Subject::Inline(engine) => engine.commit(changes.transaction.clone()),
            Subject::Threaded(engine) => engine.commit(changes.transaction.clone()),
        })?;
        Ok(())
    }
}

pub fn values(rows: &[Row]) -> Rows {
    rows.iter().map(|row| row.values().collect()).collect()
}

fn attempt<T>(call: impl FnOnce() -> tallyflow::Result<T>) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(outcome) => outcome.map_err(|error| format!("error: {error}")),
        Err(panic) => {
            let formatted = panic.downcast_ref::<String>().map(String::as_str);
            let message = formatted.or(panic.downcast_ref::<&str>().copied());
            Err(format!("panic: {}", message.unwrap_or("no message")))
        }
    }
}
