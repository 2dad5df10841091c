//! One subscriber's queue of events.
//!
//! Sending never blocks, and the queue never grows without bound: once it is full, in events or in bytes, later
//! events merge into one net change, which is no larger than the view before and after. If there is no memory
//! for that, the subscriber is instead told that it lagged, and the queue is closed. So is that of a final view, whose
//! rows only pile up.

use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crossbeam_channel::Sender;
use futures_core::Stream;

use super::backlogs::Share;
use super::event::Body;
use super::net::NetChanges;
use super::{Id, Match};
use crate::data::row::Layout;
use crate::data::{Code, Error, Name, Result, Stale};
use crate::publish::Event;

/// The events behind a queue's first may have so many bytes for each event that it is allowed. The first is not counted,
/// since it may be as large as the view.
const BYTES_PER_EVENT: usize = 4 << 10;
/// They may have this many in all, however few it is allowed.
const LEAST_BYTES: usize = 4 << 20;

/// A view's events: a snapshot, and then one for each version that changes what the subscriber sees.
///
/// It ends, once its events have been taken, when the view is dropped, the engine stops, or it has
/// [lagged](Event::is_lagged). Dropping it
/// unsubscribes. As an iterator it blocks, so with an inline engine use [`Subscription::try_iter`].
///
/// ```
/// # use serde_json::json;
/// use tallyflow::{Change, Engine, Pipeline, Transaction};
///
/// let engine = Engine::builder().build()?;
/// engine.install(&Pipeline::from_yaml("{ datasets: { stock: { key: item } }, from: stock }")?)?;
/// let events = engine.subscribe("main")?;
/// for left in [3, 2] {
///     engine.commit(Transaction::new().insert("stock", json!({"item": "tea", "left": left})))?;
/// }
///
/// let last = events.try_iter().last().unwrap();
/// let [Change::Edit { old, row }] = last.changes() else { panic!("{last}") };
/// assert_eq!((old.get("left"), row.get("left")), (Some(3.into()), Some(2.into())));
/// # Ok::<(), tallyflow::Error>(())
/// ```
pub struct Subscription(Arc<Mailbox>);

/// A [`Subscription`] as a [`Stream`]. It needs no particular runtime, or any.
#[derive(Debug)]
#[must_use = "a stream does nothing unless it is polled"]
pub struct EventStream(Subscription);

pub(super) struct Mailbox {
    queue: Mutex<Queue>,
    filled: Condvar,
    address: (Name, Match),
    departures: Sender<(Name, Match)>,
}

/// What the engine puts in a mailbox.
pub(super) enum Message {
    Event(Event),
    /// Events from before it subscribed, which take up none of its buffer.
    Replay(Vec<Event>),
    Close,
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        _ = self.departures.send(std::mem::take(&mut self.address));
    }
}

#[derive(Default)]
struct Queue {
    capacity: usize,
    is_final: bool,
    /// The version and the id of the last event that was queued.
    last: (u64, Option<Id>),
    replayed: std::vec::IntoIter<Event>,
    events: VecDeque<Event>,
    /// The bytes of those events.
    bytes: usize,
    /// Whether the last event that was queued is a failure, and what it said was stale.
    is_failed: bool,
    stale: Vec<Stale>,
    /// All that came after the queue filled.
    backlog: Option<Backlog>,
    /// The memory that the backlog may take.
    share: Option<Share>,
    waiters: usize,
    waker: Option<Waker>,
    closed: bool,
}

/// The net effect of the events that came while the queue was full.
#[derive(Default)]
struct Backlog {
    /// The version of the first.
    since: u64,
    net: NetChanges,
    layout: Option<Arc<Layout>>,
    /// The latest event without errors, emptied, and any failure that came after it.
    good: Option<Event>,
    failure: Option<Event>,
}

impl Queue {
    fn push(&mut self, event: Event) {
        self.bytes += event.bytes();
        self.is_failed = event.errors().is_some();
        self.stale = event.stale().to_vec();
        self.last = (event.version(), event.cursor());
        self.events.push_back(event);
    }

    fn most_bytes(&self) -> usize {
        self.capacity.saturating_mul(BYTES_PER_EVENT).max(LEAST_BYTES)
    }

    /// Whether it has room for so many more bytes.
    fn has_room_for(&self, bytes: usize) -> bool {
        self.events.front().is_none_or(|first| self.bytes - first.bytes() + bytes <= self.most_bytes())
    }

    fn accept(&mut self, message: Message) {
        if self.closed {
            return;
        }
        match message {
            Message::Close => self.closed = true,
            Message::Replay(events) if self.is_final => self.replayed = events.into_iter(),
            Message::Replay(events) => self.replay(events),
            Message::Event(event) if self.is_final => self.push_or_lag(event),
            Message::Event(event) if event.is_snapshot() => self.push_snapshot(event),
            Message::Event(event) => self.push_or_merge(event),
        }
    }

    fn push_or_lag(&mut self, event: Event) {
        // One large event is no sign that its subscriber is slow, so only those that are waiting are counted.
        let is_full = self.events.len() >= self.capacity.max(1) || !self.has_room_for(0);
        if is_full && !event.is_snapshot() {
            self.lag(&event);
        } else {
            self.push(event);
        }
    }

    /// Ends it after the events that it has queued, since this one cannot be kept.
    fn lag(&mut self, event: &Event) {
        self.take_backlog();
        self.push(event.lagged(self.last));
        self.closed = true;
    }

    fn take_backlog(&mut self) -> Option<Backlog> {
        let backlog = self.backlog.take()?;
        self.resize_share(0);
        Some(backlog)
    }

    fn resize_share(&self, changes: usize) -> bool {
        self.share.as_ref().is_none_or(|share| share.resize(changes))
    }

    fn push_or_merge(&mut self, event: Event) {
        if self.backlog.is_none() && self.events.len() < self.capacity && self.has_room_for(event.bytes()) {
            return self.push(event);
        }
        // The backlog will have at least as many changes as the larger of the two.
        let merged = self.backlog.as_ref().map_or(0, |backlog| backlog.net.len());
        if self.resize_share(merged.max(event.changes().len())) {
            self.merge(&event);
        } else {
            self.lag(&event);
        }
    }

    fn merge(&mut self, event: &Event) {
        let new = || Backlog { since: event.version(), ..Backlog::default() };
        self.backlog.get_or_insert_with(new).merge(event);
    }

    /// A snapshot keeps its order by never being merged. It replaces all before it, so those go if there is no room.
    fn push_snapshot(&mut self, snapshot: Event) {
        if self.backlog.is_some() || !self.has_room_for(snapshot.bytes()) {
            self.replayed = Default::default();
            self.events.clear();
            self.bytes = 0;
            self.take_backlog();
        }
        self.push(snapshot);
    }

    /// Starts with the events that its subscriber has missed. Those for whose bytes there is no room are merged.
    fn replay(&mut self, mut events: Vec<Event>) {
        let last_snapshot = events.iter().rposition(Event::is_snapshot);
        events.drain(..last_snapshot.unwrap_or(0));
        let mut bytes = 0;
        for at in 1..events.len() {
            bytes += events[at].bytes();
            if bytes > self.most_bytes() {
                for event in events.split_off(at) {
                    self.merge(&event);
                }
                // The last that is kept may tell of a failure or of staleness, which the net change must then end.
                self.is_failed = events[at - 1].errors().is_some();
                self.stale = events[at - 1].stale().to_vec();
                break;
            }
        }
        if let Some(last) = events.last() {
            self.last = (last.version(), last.cursor());
        }
        self.replayed = events.into_iter();
    }

    fn pop(&mut self) -> Option<Event> {
        if self.events.is_empty()
            && let Some(backlog) = self.take_backlog()
        {
            for event in backlog.into_events(self.is_failed, &self.stale) {
                self.push(event);
            }
        }
        if let Some(event) = self.replayed.next() {
            return Some(event);
        }
        let event = self.events.pop_front()?;
        self.bytes -= event.bytes();
        Some(event)
    }
}

impl Backlog {
    fn merge(&mut self, event: &Event) {
        match event.body() {
            Body::Failed(_) | Body::Lagged => self.failure = Some(event.clone()),
            Body::Changed { layout, changes, .. } => {
                self.net.merge(changes.iter().cloned());
                if layout.is_some() {
                    self.layout = layout.clone();
                }
                self.good = Some(event.with_body(Body::UNCHANGED));
                self.failure = None;
            }
        }
    }

    /// The net change, unless it would tell the subscriber nothing, and then the failure, if there is one.
    fn into_events(mut self, was_failed: bool, was_stale: &[Stale]) -> impl Iterator<Item = Event> + use<> {
        let mut net_change = None;
        if let Some(good) = self.good {
            let layout = self.layout;
            let changes = self.net.take(good.has_positions());
            let is_news = was_failed || layout.is_some() || !changes.is_empty() || good.stale() != was_stale;
            if is_news {
                net_change = Some(good.with_body(Body::Changed { snapshot: false, layout, changes }));
            }
        }
        net_change.into_iter().chain(self.failure)
    }
}

impl Mailbox {
    /// One whose queue holds so many events, and its subscriber's end.
    pub fn open(
        address: (Name, Match),
        departures: Sender<(Name, Match)>,
        capacity: usize,
        is_final: bool,
        share: Share,
    ) -> (Weak<Mailbox>, Subscription) {
        let queue = Mutex::new(Queue { capacity, is_final, share: Some(share), ..Queue::default() });
        let mailbox = Arc::new(Mailbox { queue, filled: Condvar::new(), address, departures });
        (Arc::downgrade(&mailbox), Subscription(mailbox))
    }

    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_open(&self) -> bool {
        !self.lock().closed
    }

    /// The version of the first event that has yet to be taken, if any has.
    pub fn first_waiting(&self) -> Option<u64> {
        let queue = self.lock();
        let first = queue.replayed.as_slice().first().or(queue.events.front());
        first.map(Event::version).or(queue.backlog.as_ref().map(|backlog| backlog.since))
    }

    pub fn deliver(&self, message: Message) {
        let mut queue = self.lock();
        queue.accept(message);
        // Notifying is a system call even when nobody waits.
        if queue.waiters > 0 {
            self.filled.notify_all();
        }
        // A waker may poll at once, so the lock goes first.
        let waker = queue.waker.take();
        drop(queue);
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}

impl Subscription {
    /// Waits for the next event. `None` means that the subscription has ended.
    pub fn recv(&self) -> Option<Event> {
        self.recv_timeout(Duration::MAX).ok().flatten()
    }

    /// Waits up to `timeout` for the next event. An error means that the subscription has ended.
    pub fn recv_timeout(&self, timeout: Duration) -> Result<Option<Event>> {
        let mut queue = self.0.lock();
        queue.waiters += 1;
        // The event is taken by the same test that ends the wait.
        let mut event = None;
        let nothing_yet = |queue: &mut Queue| {
            event = queue.pop();
            event.is_none() && !queue.closed
        };
        let waited = self.0.filled.wait_timeout_while(queue, timeout, nothing_yet);
        let (mut queue, _) = waited.unwrap_or_else(PoisonError::into_inner);
        queue.waiters -= 1;
        if event.is_none() && queue.closed {
            return Err(Error::new(
                Code::Stopped,
                "the view was dropped, the engine has stopped, or the subscriber lagged",
            ));
        }
        Ok(event)
    }

    /// The next event, if one is waiting. A commit's events are waiting by the time that it returns.
    pub fn try_recv(&self) -> Option<Event> {
        self.0.lock().pop()
    }

    /// Makes an event that has just been taken the next again. None may have been replayed.
    pub(super) fn put_back(&self, event: Event) {
        self.0.lock().replayed = vec![event].into_iter();
    }

    /// The events that are waiting.
    pub fn try_iter(&self) -> impl Iterator<Item = Event> {
        std::iter::from_fn(|| self.try_recv())
    }

    /// The same events, for asynchronous code.
    pub fn into_stream(self) -> EventStream {
        EventStream(self)
    }
}

impl EventStream {
    /// Ends it and frees its events, but keeps its place: until it is dropped, the engine goes on keeping those
    /// from which a [resumable](crate::Query::resumable) subscriber can carry on.
    pub fn park(&mut self) {
        *self.0.0.lock() = Queue { closed: true, ..Queue::default() };
    }
}

impl Stream for EventStream {
    type Item = Event;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Event>> {
        let mut queue = self.0.0.lock();
        match queue.pop() {
            None if !queue.closed => {
                queue.waker = Some(context.waker().clone());
                Poll::Pending
            }
            next => Poll::Ready(next),
        }
    }
}

impl Iterator for Subscription {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        self.recv()
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(version: u64, snapshot: bool) -> Event {
        let body = Body::Changed { snapshot, layout: Some(Arc::default()), changes: Vec::new() };
        Event::new("main".into(), version, None, false, Vec::new(), body)
    }

    /// The versions that a stalled subscriber is left with, if every fifth event is a snapshot.
    fn versions_left(capacity: usize, sent: u64) -> Vec<u64> {
        let mut queue = Queue { capacity, ..Queue::default() };
        for version in 0..sent {
            queue.accept(Message::Event(event(version, version % 5 == 0)));
        }
        std::iter::from_fn(|| queue.pop()).map(|event| event.version()).collect()
    }

    #[test]
    fn later_snapshot_replaces_what_is_waiting_only_once_the_queue_is_full() {
        assert_eq!(versions_left(10, 7), [0, 1, 2, 3, 4, 5, 6]);
        assert_eq!(versions_left(2, 1_004), [1_000, 1_001, 1_003]);
    }
}
