//! What the coordinator takes from the machine: the time of day, and random numbers.

use std::hash::BuildHasher;
use std::time::SystemTime;

pub(super) fn random() -> u64 {
    std::hash::RandomState::new().hash_one(SystemTime::now())
}

/// The machine's clock, in microseconds since 1970.
pub(super) fn wall_clock() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64
}
