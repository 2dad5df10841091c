//! Writes a subscription as server-sent events.
//!
//! Each stream has its own subscription, and takes from it only as fast as its socket does. So it is the engine
//! that merges a slow reader's events, and a small event's JSON is written once for all who share it. A large one's is
//! written a piece at a time.

use std::convert::Infallible;
use std::io::Write;
use std::sync::Arc;

use axum::body::Body;
use futures_lite::{StreamExt, future, stream};
use serde_json::json;
use tallyflow::{EvalError, Event, EventStream, JsonPieces, Subscription, ViewErrors};
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::{Instant, sleep_until};

use crate::access::Grant;
use crate::app::App;

/// Events that are waiting go out together, up to about this many bytes.
const BATCH_BYTES: usize = 1 << 16;
/// An event with more changes than this is put in order on another thread.
const MAX_INLINE_CHANGES: usize = 2_000;

/// One client's open event stream. Dropping it parks its subscription, so that the client can resume.
struct Subscriber {
    app: Arc<App>,
    /// It is `None` only while this is being dropped.
    events: Option<EventStream>,
    /// The rest of an event that has been written in part.
    unfinished: Option<JsonPieces>,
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
        unfinished: None,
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
    let first = stream::once(b"retry: 1000\n".to_vec());
    Body::from_stream(first.chain(chunks).map(Ok::<_, Infallible>))
}

impl Subscriber {
    /// Waits for the next text to send, which is a heartbeat or some events. `None` ends the stream.
    async fn next_chunk(&mut self) -> Option<Vec<u8>> {
        let is_stopping = self.heartbeats.borrow().is_none();
        let has_expired = self.expires.is_some_and(|expires| expires <= Instant::now());
        if is_stopping || has_expired {
            return None;
        }
        if let Some(pieces) = self.unfinished.take() {
            let mut text = Vec::new();
            self.unfinished = write_piece(pieces, &mut text);
            return Some(text);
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
    fn heartbeat(&self) -> Option<Vec<u8>> {
        let engine_version = (*self.heartbeats.borrow())?;
        // A later event may have been sent since the engine was asked, and versions must not go back.
        let version = self.version.max(engine_version);
        Some(format!("event: heartbeat\ndata: {}\n\n", json!({"version": version})).into())
    }

    /// The text of an event, and of those that are already waiting behind it.
    async fn batch_from(&mut self, first: Event) -> Option<Vec<u8>> {
        let mut text = Vec::new();
        self.write(first, &mut text).await?;
        while text.len() < BATCH_BYTES && self.unfinished.is_none() {
            let waiting = future::poll_once(self.events.as_mut()?.next()).await;
            let Some(event) = waiting.flatten() else { break };
            self.write(event, &mut text).await?;
        }
        Some(text)
    }

    /// Appends an event to `text`, or its first piece. It returns `None` if the event cannot be written.
    async fn write(&mut self, event: Event, text: &mut Vec<u8>) -> Option<()> {
        self.version = event.version();
        self.app.metrics.events.inc();
        write!(text, "id: {}\ndata: ", event.id()?).ok()?;
        let has_url_token = self.expires.is_some();
        if has_url_token && let Some(errors) = event.errors() {
            return write!(text, "{}\n\n", redacted_failure(&event, errors)).ok();
        }
        let is_large = event.changes().len() > MAX_INLINE_CHANGES;
        let pieces = event.into_json_pieces();
        if !is_large {
            self.unfinished = write_piece(pieces, text);
            return Some(());
        }
        let mut so_far = std::mem::take(text);
        let start = move |_: &App| Ok((write_piece(pieces, &mut so_far), so_far));
        (self.unfinished, *text) = self.app.blocking(start).await.ok()?;
        Some(())
    }
}

/// Appends the next piece of an event to `text`. It returns the rest, or else ends the event.
fn write_piece(mut pieces: JsonPieces, text: &mut Vec<u8>) -> Option<JsonPieces> {
    if pieces.write_next(text) {
        return Some(pieces);
    }
    text.extend_from_slice(b"\n\n");
    None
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
