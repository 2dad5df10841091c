//! The idempotency keys of recent transactions, and what became of each.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::Committed;
use crate::data::{Code, Error, Limits, Result};

#[derive(Default)]
pub(super) struct IdempotencyKeys {
    uses: HashMap<Arc<str>, Use>,
    /// Oldest first, each with the version that it took.
    by_age: VecDeque<(Arc<str>, u64)>,
}

/// The transaction that had a key.
#[derive(Clone, Copy)]
pub(crate) struct Use {
    pub committed: Committed,
    /// When it was committed, in seconds since 1970.
    pub time: u64,
    /// The checksum of its changes. A journal of format 1 has none.
    pub checksum: Option<u32>,
}

impl IdempotencyKeys {
    /// What became of the earlier transaction that had this key, which must have had the same changes.
    pub fn find(&mut self, key: &str, checksum: u32, now: u64, limits: &Limits) -> Result<Option<Committed>> {
        self.forget(now, limits);
        match self.uses.get(key) {
            Some(earlier) if earlier.checksum.is_some_and(|earlier| earlier != checksum) => {
                let version = earlier.committed.version;
                let message = format!(
                    "the idempotency key `{key:.255}` was used for other changes, at version {version}; give these a new one"
                );
                Err(Error::new(Code::KeyReused, message))
            }
            earlier => Ok(earlier.map(|earlier| earlier.committed)),
        }
    }

    pub fn add(&mut self, key: &str, used: Use, limits: &Limits) {
        let key = Arc::<str>::from(key);
        self.uses.insert(Arc::clone(&key), used);
        self.by_age.push_back((key, used.committed.version));
        self.forget(used.time, limits);
    }

    /// Forgets the oldest keys, while they are too old or too many.
    fn forget(&mut self, now: u64, limits: &Limits) {
        while let Some((key, version)) = self.by_age.front() {
            // A journal has a key twice if it was used again after it had been forgotten under a tighter limit.
            if let Some(used) = self.uses.get(key).filter(|used| used.committed.version == *version) {
                let is_recent = now.saturating_sub(used.time) <= limits.idempotency_seconds as u64;
                if is_recent && self.by_age.len() <= limits.idempotency_keys {
                    return;
                }
                self.uses.remove(key);
            }
            self.by_age.pop_front();
        }
    }

    /// Oldest first.
    #[cfg(feature = "durable")]
    pub fn iter(&self) -> impl Iterator<Item = (&str, Use)> {
        self.by_age.iter().filter_map(|(key, version)| {
            let used = self.uses.get(key).filter(|used| used.committed.version == *version)?;
            Some((&**key, *used))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn key_is_kept_for_its_time_and_no_longer() {
        let limits = Limits { idempotency_seconds: 10, ..Limits::default() };
        let mut keys = IdempotencyKeys::default();
        for (key, version, time) in [("a", 1, 100), ("b", 2, 105)] {
            let committed = Committed { version, ..Committed::default() };
            keys.add(key, Use { committed, time, checksum: Some(0) }, &limits);
        }
        let mut version =
            |key, now| keys.find(key, 0, now, &limits).unwrap().map(|committed| committed.version);
        assert_eq!([version("a", 110), version("a", 111)], [Some(1), None]);
        assert_eq!(version("b", 90), Some(2), "the clock may go back");
    }
}
