//! What passes between a host and its engine: values, rows, transactions, errors, limits and statistics.

pub(crate) mod abridge;
mod budget;
pub(crate) mod comparator;
mod counters;
pub(crate) mod deserialize;
pub(crate) mod dropped;
pub(crate) mod error;
mod inferred;
pub(crate) mod limits;
mod machine;
pub(crate) mod producer;
pub(crate) mod program;
pub(crate) mod row;
mod snapshot;
mod stale;
pub(crate) mod stats;
pub(crate) mod table;
pub(crate) mod transaction;
pub(crate) mod value;

pub use budget::{Budget, Reservation};
pub use comparator::Comparator;
pub use counters::{Counters, DatasetCounters, ViewCounters};
pub use dropped::Dropped;
pub use error::{Code, Error, EvalError, Failure, Result, ViewErrors};
pub(crate) use inferred::{Inferred, Spread};
pub use limits::Limits;
pub(crate) use producer::Producer;
pub use row::{Column, Row};
pub use snapshot::Snapshot;
pub use stale::Stale;
pub use stats::{DatasetStats, IndexStats, StageStats, Stats, StorageStats, ViewStats};
pub use table::{Dialect, Table};
pub use tallyflow_operators::value::{Date, Decimal, Interval, Timestamp, Type};
pub use transaction::{Load, Transaction, ValueRef};
pub use value::{Json, Value};

/// The name of a dataset or a view.
pub(crate) type Name = std::sync::Arc<str>;
pub(crate) use self::program::Program;

/// The name of the dataset whose one row has the value of `now()`. No listing shows it.
pub(crate) const CLOCK: &str = "now()";
