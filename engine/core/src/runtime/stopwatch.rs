//! The clock on which producers' silences are measured.

use std::time::{Duration, Instant};

/// Counts the time for which the engine has run with no input known to be waiting.
pub(super) struct Stopwatch {
    counted: Duration,
    running_since: Option<Instant>,
}

impl Stopwatch {
    pub fn start() -> Stopwatch {
        Stopwatch { counted: Duration::ZERO, running_since: Some(Instant::now()) }
    }

    pub fn read(&self) -> Duration {
        self.counted + self.running_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    #[inline]
    pub fn set_running(&mut self, is_running: bool) {
        if is_running != self.running_since.is_some() {
            self.counted = self.read();
            self.running_since = is_running.then(Instant::now);
        }
    }
}
