//! Sources: where a dataset's rows come from, when its declaration has a `source`.
//!
//! The crate `tallyflow-sources` has files, SQLite, PostgreSQL and Kafka, all built on this module.
//! A host's own is registered with [`EngineBuilder::source`](crate::EngineBuilder::source):
//!
//! ```
//! use tallyflow::extend::Failure;
//! use tallyflow::source::{Feed, Opened, Reader, Request, Source};
//! use tallyflow::{Engine, Pipeline, Transaction};
//!
//! struct Counter;
//! struct Counting(Request);
//!
//! impl Source for Counter {
//!     fn open(&self, request: Request) -> Result<Opened, Failure> {
//!         Ok(Opened::Reader(Box::new(Counting(request))))
//!     }
//! }
//!
//! impl Reader for Counting {
//!     fn load(&mut self, _feed: &Feed<'_>, transaction: &mut Transaction) -> Result<(), Failure> {
//!         let mut load = transaction.load(self.0.datasets()[0].name(), "the counter");
//!         (1..=self.0.target().parse()?).for_each(|n| load.insert(n, serde_json::json!({"n": n})));
//!         Ok(())
//!     }
//! }
//!
//! let pipeline = Pipeline::from_yaml("{datasets: {t: {source: {count: 3}}}, from: t}")?;
//! let engine = Engine::builder().source("count", Counter).build()?;
//! engine.install(&pipeline)?;
//! engine.intake(&pipeline).load(Transaction::new())?;
//! assert_eq!(engine.view("main")?.read::<(i64,)>()?, [(1,), (2,), (3,)]);
//! # Ok::<(), tallyflow::Error>(())
//! ```

mod database;
mod delegate;
mod feed;
mod intake;
mod registry;
mod request;
mod spelling;
mod sql;

pub use database::{Database, Dialect, Table};
pub(crate) use delegate::places;
pub use feed::Feed;
pub use intake::{Following, Intake};
pub(crate) use registry::Registry;
pub(crate) use request::is_producer_of;
pub use request::{Binding, Notice, Request};

use crate::Transaction;
use crate::extend::Failure;

/// A kind of source, such as files or one make of database.
pub trait Source: Send + Sync + 'static {
    /// The keys that a `source` of this kind may have, besides its own name and `onBadRecord`.
    fn keys(&self) -> &[&str] {
        &[]
    }

    /// Refuses a key's value when the document is installed, so that the mistake is shown in its place.
    fn check(&self, _key: &str, _value: &str) -> Result<(), Failure> {
        Ok(())
    }

    /// Whether the datasets that have the same target are opened together, as the tables of one database must be.
    fn shares_targets(&self) -> bool {
        false
    }

    /// Opens it for some datasets.
    fn open(&self, request: Request) -> Result<Opened, Failure>;
}

/// A source that is open.
#[non_exhaustive]
pub enum Opened {
    /// One that gives its own changes.
    Reader(Box<dyn Reader>),
    /// One that the engine reads once, in SQL, and that may do some of a view's work. Its keys are `table` and `maxRows`.
    Database(Box<dyn Database>),
}

/// Gives the rows and the changes of an open source.
///
/// To carry on after a restart, it puts its [position](Request::remember) in each transaction.
pub trait Reader: Send {
    /// Adds what the source has now, or has gained since its [last position](Request::position), to the transaction that all sources share.
    fn load(&mut self, feed: &Feed<'_>, transaction: &mut Transaction) -> Result<(), Failure>;

    /// Commits the source's later changes until it [is stopped](Request::is_stopped). It is called on a thread of
    /// its own, once the load is committed, and only if the request [follows](Request::follows).
    fn follow(&mut self, _feed: &Feed<'_>) -> Result<(), Failure> {
        Ok(())
    }
}
