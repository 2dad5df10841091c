//! The coordinator: it checks what the host asks, has the workers carry it out, and tells the subscribers.
//!
//! It runs on the first worker's thread and does one thing at a time, so every read and every
//! snapshot falls exactly between two versions.

mod catalog;
mod check;
mod commit;
mod committed;
mod coordinator;
mod dataset;
mod define;
mod demand;
#[cfg(feature = "durable")]
mod durable;
mod failures;
mod idempotency;
mod indifference;
mod info;
mod install;
mod listing;
mod once;
mod outflow;
mod producers;
mod progress;
mod readers;
mod reads;
mod serve;
mod sources;
mod stopwatch;
mod survey;
mod system;
mod tick;
mod view;
#[cfg(not(feature = "durable"))]
mod volatile;
mod warnings;
mod waste;
mod watermarks;

pub(crate) use self::committed::Committed;
pub(crate) use self::coordinator::Coordinator;
pub use self::info::{DatasetInfo, Definition, Listing, ViewInfo};
pub(crate) use self::once::Delegated;
pub(crate) use self::sources::{Loaded, NOT_FOLLOWED};
use self::system::{random, wall_clock};
use self::tick::{Occasion, Work};
pub(crate) use self::warnings::Warnings;
