//! Divides a worker's time among the views that it works for, with one reading of the clock at each change of work.

use std::time::{Duration, Instant};

pub(super) struct Laps(Instant);

impl Laps {
    pub fn start() -> Laps {
        Laps(Instant::now())
    }

    /// The time since the last lap ended.
    #[inline]
    pub fn lap(&mut self) -> Duration {
        let start = std::mem::replace(&mut self.0, Instant::now());
        self.0 - start
    }
}
