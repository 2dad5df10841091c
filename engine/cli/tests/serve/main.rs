//! `tallyflow serve` and `tallyflow worker`, as real processes on loopback.
#![cfg(unix)]

mod api;
mod bodies;
mod browser;
mod buffers;
mod builds;
mod cluster;
mod console;
mod edges;
mod events;
mod guards;
#[path = "../../../core/tests/library/loopback.rs"]
mod loopback;
mod memory;
mod sql;
mod support;
mod upkeep;
