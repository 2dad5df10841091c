//! The coordinator: it checks what the host asks, has the workers carry it out, and tells the subscribers.
//!
//! It runs on the first worker's thread and does one thing at a time, so every read and every
//! snapshot falls exactly between two versions. A long job is done in slices, between which it does others.

mod admission;
mod background;
mod backlogs;
mod build;
mod builds;
mod catalog;
mod check;
#[cfg(feature = "durable")]
mod checkpointing;
mod clock;
mod commit;
mod committed;
mod coordinator;
mod dataset;
mod define;
mod demand;
mod drafts;
#[cfg(feature = "durable")]
mod durable;
mod failures;
mod gather;
mod gathering;
mod handover;
mod idempotency;
mod indifference;
mod info;
mod install;
mod leftovers;
mod listing;
mod memory;
mod once;
mod outflow;
mod pace;
mod producers;
mod progress;
mod readers;
mod reads;
mod redeclare;
mod serve;
mod sources;
mod statements;
mod stopwatch;
mod survey;
mod suspension;
mod swelling;
mod system;
mod tasks;
mod tick;
mod ticket;
mod view;
#[cfg(not(feature = "durable"))]
mod volatile;
mod warnings;
mod waste;
mod watermarks;
mod writes;

pub(crate) use self::committed::Committed;
pub(crate) use self::coordinator::Coordinator;
pub use self::info::{DatasetInfo, Definition, Listing, ViewInfo};
pub(crate) use self::once::Delegated;
pub(crate) use self::reads::Attempt;
pub(crate) use self::sources::{Loaded, NOT_FOLLOWED};
use self::system::{random, wall_clock};
pub(crate) use self::tasks::Wakeup;
use self::tick::{Occasion, Work};
pub(crate) use self::ticket::Ticket;
pub(crate) use self::warnings::Warnings;
pub(crate) use self::writes::Writing;
