//! The idempotency keys of recent transactions, and the version that each took.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::SystemTime;

use crate::Limits;

#[derive(Default)]
pub(super) struct Repeats {
    versions: HashMap<Arc<str>, u64>,
    /// Oldest first, each with its version and its time.
    by_age: VecDeque<(Arc<str>, u64, u64)>,
}

/// Seconds since 1970.
pub(super) fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

impl Repeats {
    pub fn find(&mut self, key: &str, now: u64, limits: &Limits) -> Option<u64> {
        self.forget(now, limits);
        self.versions.get(key).copied()
    }

    pub fn add(&mut self, key: &str, version: u64, now: u64, limits: &Limits) {
        let key = Arc::<str>::from(key);
        self.versions.insert(Arc::clone(&key), version);
        self.by_age.push_back((key, version, now));
        self.forget(now, limits);
    }

    fn forget(&mut self, now: u64, limits: &Limits) {
        while let Some((key, version, time)) = self.by_age.front()
            && (self.by_age.len() > limits.idempotency_keys
                || now.saturating_sub(*time) > limits.idempotency_seconds as u64)
        {
            // A journal has a key twice if it was used again after it had been forgotten under a tighter limit.
            if self.versions.get(key) == Some(version) {
                self.versions.remove(key);
            }
            self.by_age.pop_front();
        }
    }

    #[cfg(feature = "durable")]
    pub fn iter(&self) -> impl Iterator<Item = (&str, u64, u64)> {
        self.by_age.iter().map(|(key, version, time)| (&**key, *version, *time))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn key_is_kept_for_its_time_and_no_longer() {
        let (mut repeats, limits) =
            (Repeats::default(), Limits { idempotency_seconds: 10, ..Limits::default() });
        repeats.add("a", 1, 100, &limits);
        repeats.add("b", 2, 105, &limits);
        assert_eq!([repeats.find("a", 110, &limits), repeats.find("a", 111, &limits)], [Some(1), None]);
        assert_eq!(repeats.find("b", 90, &limits), Some(2), "the clock may go back");
    }
}
