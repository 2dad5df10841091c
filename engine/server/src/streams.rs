//! What all event streams share: their quota, their heartbeat, and the subscriptions that they leave behind.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tallyflow::EventStream;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::quota::Quota;

/// The state that is common to a server's event streams.
///
/// When a stream closes, its subscription is parked here, so that the engine keeps the events that its client needs to
/// resume. No more are parked than may be open, and the oldest goes first.
pub struct Streams {
    /// The streams that are open.
    pub quota: Quota,
    /// The version at the last heartbeat, or `None` once the server is stopping.
    heartbeat: watch::Sender<Option<u64>>,
    /// The oldest is at the front.
    parked: Mutex<VecDeque<Parked>>,
    max_parked: usize,
}

/// The subscription of a stream that has closed.
struct Parked {
    since: Instant,
    _events: EventStream,
}

impl Streams {
    pub fn new(max_subscribers: usize) -> Streams {
        Streams {
            quota: Quota::new("subscribers", max_subscribers),
            heartbeat: watch::Sender::new(Some(0)),
            parked: Mutex::default(),
            max_parked: max_subscribers,
        }
    }

    /// A receiver of each heartbeat's version, and then of `None` when the server stops.
    pub fn heartbeats(&self) -> watch::Receiver<Option<u64>> {
        self.heartbeat.subscribe()
    }

    pub fn send_heartbeat(&self, version: u64) {
        self.heartbeat.send_replace(Some(version));
    }

    /// Ends every stream, and any that is opened later.
    pub fn end(&self) {
        self.heartbeat.send_replace(None);
    }

    pub fn have_ended(&self) -> bool {
        self.heartbeat.borrow().is_none()
    }

    pub fn park(&self, mut events: EventStream) {
        events.park();
        let mut parked = self.parked();
        parked.push_back(Parked { since: Instant::now(), _events: events });
        if parked.len() > self.max_parked {
            parked.pop_front();
        }
    }

    /// Drops the subscriptions that have been parked for this long, or longer.
    pub fn drop_parked_for(&self, duration: Duration) {
        self.parked().retain(|parked| parked.since.elapsed() < duration);
    }

    fn parked(&self) -> MutexGuard<'_, VecDeque<Parked>> {
        self.parked.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
