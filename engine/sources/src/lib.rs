//! Sources for tallyflow datasets: files, SQLite, PostgreSQL and Kafka.
//!
//! ```no_run
//! use tallyflow::{Engine, Pipeline, Transaction};
//!
//! let pipeline = Pipeline::from_yaml("{datasets: {sales: {source: {file: sales.csv}}}, from: sales}")?;
//! let engine = tallyflow_sources::register(Engine::builder()).build()?;
//! engine.install(&pipeline)?;
//! let following = engine.intake(&pipeline).follow(Transaction::new())?;
//! # Ok::<(), tallyflow::Error>(())
//! ```
//!
//! The features `postgres`, `sqlite` and `xlsx` are on by default, and `kafka` and `parquet` are not.

mod file;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(any(feature = "kafka", feature = "parquet", feature = "postgres", feature = "sqlite"))]
mod typed;

use tallyflow::EngineBuilder;

pub use file::{Error, File, Files};
#[cfg(feature = "kafka")]
pub use kafka::Kafka;
#[cfg(feature = "postgres")]
pub use postgres::Postgres;
#[cfg(feature = "sqlite")]
pub use sqlite::Sqlite;

/// Gives an engine every source that this build has, as `file`, `sqlite`, `postgres` and `kafka`.
pub fn register(builder: EngineBuilder) -> EngineBuilder {
    let builder = builder.source("file", Files);
    #[cfg(feature = "sqlite")]
    let builder = builder.source("sqlite", Sqlite);
    #[cfg(feature = "postgres")]
    let builder = builder.source("postgres", Postgres);
    #[cfg(feature = "kafka")]
    let builder = builder.source("kafka", Kafka);
    builder
}
