//! The handles that a host holds: the builder, the engine, its queries and its receipts.

pub(crate) mod builder;
mod courier;
pub(crate) mod engine;
mod group_commit;
mod health;
pub(crate) mod host;
mod install;
mod intake;
pub(crate) mod query;
pub(crate) mod receipt;
pub(crate) mod refusals;
mod running;
mod sql;
mod statement;

pub use builder::EngineBuilder;
pub use engine::Engine;
pub use health::Health;
pub use host::{Host, Inline, Threaded};
pub use install::Install;
pub use intake::{Following, Intake};
pub use query::Query;
pub use receipt::Receipt;
pub use running::Running;
pub use statement::{Answer, Statement};
