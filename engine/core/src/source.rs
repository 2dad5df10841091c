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

pub use crate::api::{Following, Intake};
pub use crate::connector::{Binding, Database, Feed, Notice, Opened, Reader, Request, Source};
pub use crate::data::{Dialect, Table};
