//! Writes a subscription as server-sent events.
//!
//! Each stream has its own subscription, and takes from it only as fast as its socket does. So it is the engine
//! that merges a slow reader's events, and an event's JSON is written once for all who share it.

use std::convert::Infallible;
use std::fmt::Write;
use std::sync::Arc;

use axum::body::Body;
use futures_lite::{StreamExt, future, stream};
use serde_json::json;
use tallyflow::{EvalError, Event, EventStream, Subscription, ViewErrors};
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::{Instant, sleep_until};

use crate::access::Grant;
use crate::app::App;

/// Events that are waiting go out together, up to about this many bytes.
const BATCH_BYTES: usize = 1 << 16;
/// An event with more changes than this is written on another thread.
const MAX_INLINE_CHANGES: usize = 2_000;

/// One client's open event stream. Dropping it parks its subscription, so that the client can resume.
struct Subscriber {
    app: Arc<App>,
    /// It is `None` only while this is being dropped.
    events: Option<EventStream>,
    heartbeats: watch::Receiver<Option<u64>>,
    /// The version of the last event that was written.
    version: u64,
    /// When its URL token expires, if it has one.
    expires: Option<Instant>,
    /// Its share of the limit `subscribers`.
    _permit: OwnedSemaphorePermit,
}

/// The body of a reply that has a subscription's events, and heartbeats between them.
pub fn body(
    app: Arc<App>,
    subscription: Subscription,
    grant: Option<&Grant>,
    permit: OwnedSemaphorePermit,
) -> Body {
    let subscriber = Subscriber {
        events: Some(subscription.into_stream()),
        heartbeats: app.streams.heartbeats(),
        version: 0,
        expires: grant.and_then(|grant| Instant::now().checked_add(grant.time_left())),
        app,
        _permit: permit,
    };
    let chunks = stream::unfold(subscriber, |mut subscriber| async {
        let chunk = subscriber.next_chunk().await?;
        Some((chunk, subscriber))
    });
    // This also gets the headers through a proxy that waits for a body.
    let first = stream::once("retry: 1000\n".to_owned());
    Body::from_stream(first.chain(chunks).map(Ok::<_, Infallible>))
}

impl Subscriber {
    /// Waits for the next text to send, which is a heartbeat or some events. `None` ends the stream.
    async fn next_chunk(&mut self) -> Option<String> {
        let is_stopping = self.heartbeats.borrow().is_none();
        let has_expired = self.expires.is_some_and(|expires| expires <= Instant::now());
        if is_stopping || has_expired {
            return None;
        }
        // Events come first. Those up to a heartbeat's version are queued before it, and so are sent before it.
        tokio::select! {
            biased;
            event = self.events.as_mut()?.next() => self.batch_from(event?).await,
            _ = self.heartbeats.changed() => self.heartbeat(),
            () = expiry(self.expires) => None,
        }
    }

    /// The text of a heartbeat, or `None` if the server is stopping.
    fn heartbeat(&self) -> Option<String> {
        let engine_version = (*self.heartbeats.borrow())?;
        // A later event may have been sent since the engine was asked, and versions must not go back.
        let version = self.version.max(engine_version);
        Some(format!("event: heartbeat\ndata: {}\n\n", json!({"version": version})))
    }

    /// The text of an event, and of those that are already waiting behind it.
    async fn batch_from(&mut self, first: Event) -> Option<String> {
        let mut text = String::new();
        self.write(first, &mut text).await?;
        while text.len() < BATCH_BYTES {
            let waiting = future::poll_once(self.events.as_mut()?.next()).await;
            let Some(event) = waiting.flatten() else { break };
            self.write(event, &mut text).await?;
        }
        Some(text)
    }

    /// Appends an event to `text`, or returns `None` if it cannot be written.
    async fn write(&mut self, event: Event, text: &mut String) -> Option<()> {
        self.version = event.version();
        self.app.metrics.events.inc();
        write!(text, "id: {}\ndata: ", event.id()?).ok()?;
        let has_url_token = self.expires.is_some();
        if has_url_token && let Some(errors) = event.errors() {
            write!(text, "{}", redacted_failure(&event, errors)).ok()?;
        } else if event.changes().len() > MAX_INLINE_CHANGES {
            let json = self.app.blocking(move |_| Ok(event.to_string())).await.ok()?;
            text.push_str(&json);
        } else {
            write!(text, "{event}").ok()?;
        }
        text.push_str("\n\n");
        Some(())
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        if let Some(events) = self.events.take() {
            self.app.streams.park(events);
        }
    }
}

/// Is ready at the given time, or never if there is none.
async fn expiry(expires: Option<Instant>) {
    match expires {
        Some(time) => sleep_until(time).await,
        None => future::pending().await,
    }
}

/// A failed view's event without its errors' rows and messages, which may be outside what a URL token grants.
fn redacted_failure(event: &Event, errors: &ViewErrors) -> serde_json::Value {
    let EvalError { code, stage, op, .. } = &errors.first()[0];
    let error = json!({"code": code.as_str(), "stage": stage, "op": op, "message": "the view is failed"});
    let mut failure =
        json!({"view": event.view(), "version": event.version(), "errors": [error], "errorCount": 1});
    if !event.stale().is_empty() {
        failure["stale"] = json!(event.stale());
    }
    failure
}
