//! A durable engine's files.

mod disk;
pub(crate) mod folder;
pub(crate) mod journal;
pub(crate) mod record;
pub(crate) mod scribe;
pub(crate) mod store;
