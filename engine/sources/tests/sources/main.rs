//! The sources, through the public API.

mod budget;
#[cfg(all(feature = "postgres", feature = "sqlite"))]
mod delegation;
#[cfg(feature = "sqlite")]
mod documents;
mod files;
mod following;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "parquet")]
mod parquet;
#[cfg(feature = "postgres")]
mod postgres;
mod saved;
#[cfg(feature = "postgres")]
mod server;
mod spellings;
#[cfg(feature = "sqlite")]
mod sqlite;
mod support;
mod tables;
