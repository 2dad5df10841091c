//! A durable engine's files.

pub(crate) mod backup;
pub(crate) mod chunks;
mod disk;
pub(crate) mod faults;
pub(crate) mod files;
pub(crate) mod folder;
mod frames;
pub(crate) mod journal;
pub(crate) mod manifest;
pub(crate) mod record;
pub(crate) mod repair;
pub(crate) mod scribe;
pub(crate) mod store;
