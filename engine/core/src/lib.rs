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

mod api;
mod cluster;
mod compile;
mod connector;
mod data;
mod direct;
pub mod extend;
mod front;
mod logical;
mod optimize;
mod physical;
mod publish;
mod runtime;
pub mod source;
#[cfg(feature = "durable")]
mod storage;
mod worker;

#[doc(inline)]
pub use tallyflow_operators::value::{Date, Decimal, Interval, Timestamp, Type};

pub use crate::api::{
    Answer, Engine, EngineBuilder, Health, Host, Inline, Install, Query, Receipt, Running, Statement,
    Threaded,
};
pub use crate::connector::Cancel;
pub use crate::data::{
    Budget, Code, Column, Comparator, Counters, DatasetCounters, DatasetStats, Dropped, Error, EvalError,
    IndexStats, Json, Limits, Load, Reservation, Result, Row, Snapshot, StageStats, Stale, Stats,
    StorageStats, Transaction, Value, ValueRef, ViewCounters, ViewErrors, ViewStats,
};
pub use crate::front::document::{Declaration, Pipeline, build};
pub use crate::publish::{Change, Event, EventStream, JsonPieces, Subscription};
pub use crate::runtime::{DatasetInfo, Definition, Listing, ViewInfo};
#[cfg(feature = "durable")]
pub use crate::storage::{
    backup::{Backup, BackupFile},
    files::{File, FileSystem},
    repair::{Repair, repair, repair_on},
};
