//! An incremental dataflow engine.
//!
//! Install a [`Pipeline`], commit [`Transaction`]s, and read or subscribe to its views. After every
//! transaction each view equals what its pipeline gives from scratch, to the last bit of every number,
//! at a cost that follows the change and not the data.
//!
//! ```
//! use serde::{Deserialize, Serialize};
//! use tallyflow::{Engine, Pipeline, Transaction};
//!
//! #[derive(Serialize)]
//! struct Sale { id: i64, region: &'static str, revenue: i64 }
//!
//! #[derive(Deserialize, Debug, PartialEq)]
//! struct Total { region: String, total: i64 }
//!
//! let engine = Engine::builder().workers(2).build()?;
//! engine.install(&Pipeline::from_yaml("
//!     datasets:
//!       sales: { key: [id] }
//!     views:
//!       totals:
//!         from: sales
//!         pipe:
//!           - { op: aggregate, keys: [region], aggs: [{ fn: sum, field: revenue, as: total }] }
//! ")?)?;
//! let totals = engine.subscribe("totals")?;
//!
//! let version = engine.commit(Transaction::new().insert("sales", &Sale { id: 7, region: "north", revenue: 120 }))?;
//!
//! let rows: Vec<Total> = engine.view("totals")?.read()?;
//! assert_eq!(rows, [Total { region: "north".into(), total: 120 }]);
//! assert_eq!(totals.try_iter().map(|event| event.version()).collect::<Vec<_>>(), [0, version]);
//! # Ok::<(), tallyflow::Error>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | start an engine, on threads or inline, in memory or durable | [`EngineBuilder`] |
//! | define datasets and views | [`Pipeline`], and [`build`] to do so in code |
//! | write | [`Transaction`] |
//! | read a page, or follow one | [`Query`], [`Subscription`] |
//! | add functions and aggregates, or sources | [`extend`], [`source`] |
//!
//! The one feature, `durable`, is on by default, and gives the builder its `dir`.

mod builder;
mod cluster;
mod comparator;
mod deserialize;
mod engine;
mod error;
pub mod extend;
mod host;
mod limits;
mod listing;
mod live;
mod pipeline;
mod plan;
mod query;
mod receipt;
mod row;
mod runtime;
pub mod source;
mod stats;
mod syntax;
mod transaction;
mod value;
mod worker;

#[doc(inline)]
pub use tallyflow_operators::value::{Date, Decimal, Timestamp, Type};

pub use crate::builder::{Cancel, EngineBuilder};
pub use crate::comparator::Comparator;
pub use crate::engine::Engine;
pub use crate::error::{Code, Error, EvalError, Result, ViewErrors};
pub use crate::host::{Host, Inline, Threaded};
pub use crate::limits::Limits;
pub use crate::listing::{DatasetInfo, Definition, Listing, ViewInfo};
pub use crate::live::{Change, Event, EventStream, Subscription};
pub use crate::pipeline::{Declaration, Pipeline, build};
pub use crate::query::Query;
pub use crate::receipt::Receipt;
pub use crate::row::{Column, Row, Snapshot};
pub use crate::stats::{DatasetStats, IndexStats, StageStats, Stats, StorageStats, ViewStats};
pub use crate::transaction::{Load, Transaction, ValueRef};
pub use crate::value::{Json, Value};
