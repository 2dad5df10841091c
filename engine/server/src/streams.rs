//! Server-sent events.
//!
//! Each stream has its own subscription, and takes from it only as fast as its socket does. So it is the engine
//! that merges a slow reader's events, and an event's JSON is written once for all who share it.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::fmt::Write;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::body::Body;
use futures_lite::{StreamExt, future, stream};
use serde_json::json;
use tallyflow::{EvalError, Event, EventStream, Subscription};
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::{Instant, sleep, sleep_until};

use crate::access::Grant;
use crate::app::{App, Room};

/// Events that are waiting go out together, up to about this many bytes.
const BATCH: usize = 1 << 16;
/// An event with more changes than this is written on another thread.
const LARGE: usize = 2_000;

pub struct Streams {
    pub room: Room,
    /// The version at the last heartbeat, or `None` once the server is stopping.
    pulse: watch::Sender<Option<u64>>,
    /// The subscriptions of streams that have closed, and since when.
    parked: Mutex<VecDeque<(Instant, EventStream)>>,
}

impl Streams {
    pub fn new(most: usize) -> Streams {
        Streams {
            room: Room::new("subscribers", most),
            pulse: watch::Sender::new(Some(0)),
            parked: Mutex::default(),
        }
    }

    pub fn end(&self) {
        self.pulse.send_replace(None);
    }

    fn parked(&self) -> MutexGuard<'_, VecDeque<(Instant, EventStream)>> {
        self.parked.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Gives the streams their heartbeats, and lets go of those that have been parked too long.
pub async fn beat(app: &Arc<App>) -> Infallible {
    let limits = &app.options.limits;
    loop {
        sleep(Duration::from_secs(limits.heartbeat_seconds as u64)).await;
        app.streams.parked().retain(|(since, _)| since.elapsed().as_secs() < limits.resume_seconds as u64);
        if let Ok(version) = app.blocking(|app| Ok(app.engine.version()?)).await {
            app.streams.pulse.send_replace(Some(version));
        }
    }
}

struct Stream {
    app: Arc<App>,
    /// Until it is parked.
    events: Option<EventStream>,
    pulse: watch::Receiver<Option<u64>>,
    version: u64,
    /// If it has a URL token.
    expires: Option<Instant>,
    _room: OwnedSemaphorePermit,
}

pub fn body(
    app: Arc<App>,
    subscription: Subscription,
    grant: Option<&Grant>,
    room: OwnedSemaphorePermit,
) -> Body {
    let (events, pulse) = (Some(subscription.into_stream()), app.streams.pulse.subscribe());
    let expires = grant.and_then(|grant| Instant::now().checked_add(grant.time_left()));
    let open = Stream { app, events, pulse, version: 0, expires, _room: room };
    let texts = stream::unfold(open, |mut open| async { Some((open.next().await?, open)) });
    // This also gets the headers through a proxy that waits for a body.
    let first = stream::once("retry: 1000\n".to_owned());
    Body::from_stream(first.chain(texts).map(Ok::<_, Infallible>))
}

impl Stream {
    /// The next text to send, or `None` at the end.
    async fn next(&mut self) -> Option<String> {
        if self.pulse.borrow().is_none() || self.expires.is_some_and(|expires| expires <= Instant::now()) {
            return None;
        }
        let mut text = String::new();
        let expiry = async { sleep_until(self.expires.expect("it is awaited only if so")).await };
        // Events come first. Those up to a heartbeat's version are queued before it, and so are sent before it.
        let mut next = tokio::select! {
            biased;
            event = self.events.as_mut()?.next() => Some(event?),
            _ = self.pulse.changed() => {
                let version = self.version.max((*self.pulse.borrow())?);
                _ = write!(text, "event: heartbeat\ndata: {}\n\n", json!({"version": version}));
                None
            }
            () = expiry, if self.expires.is_some() => return None,
        };
        while let Some(event) = next.take() {
            self.write(event, &mut text).await?;
            if text.len() < BATCH {
                next = future::poll_once(self.events.as_mut()?.next()).await.flatten();
            }
        }
        Some(text)
    }

    async fn write(&mut self, event: Event, text: &mut String) -> Option<()> {
        self.version = event.version();
        self.app.metrics.events.inc();
        _ = write!(text, "id: {}\ndata: ", event.id()?);
        match event.errors() {
            // The errors' rows and messages may be outside what a URL token grants.
            Some(errors) if self.expires.is_some() => {
                let EvalError { code, stage, op, .. } = &errors.first()[0];
                let bare =
                    json!({"code": code.as_str(), "stage": stage, "op": op, "message": "the view is failed"});
                _ = write!(
                    text,
                    "{}",
                    json!({"view": event.view(), "version": self.version, "errors": [bare], "errorCount": 1})
                );
            }
            _ if event.changes().len() > LARGE => {
                *text += &self.app.blocking(move |_| Ok(event.to_string())).await.ok()?
            }
            _ => _ = write!(text, "{event}"),
        }
        *text += "\n\n";
        Some(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let Some(mut events) = self.events.take() else { return };
        events.park();
        let mut parked = self.app.streams.parked();
        parked.push_back((Instant::now(), events));
        if parked.len() > self.app.options.limits.subscribers {
            parked.pop_front();
        }
    }
}
