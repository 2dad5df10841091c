//! A durable engine's files.

pub(crate) mod folder;
pub(crate) mod journal;
pub(crate) mod record;
pub(crate) mod store;
