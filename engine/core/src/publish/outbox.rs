//! The engine's end of subscriptions. Events are held here until what they tell of is on disk, or for another thread.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Weak;

use crossbeam_channel::{Receiver, Sender};
use tallyflow_operators::state::ledger::Ledger;

use super::Match;
use super::backlogs::Backlogs;
use super::resume::Log;
use super::subscription::{Mailbox, Message};
use crate::data::{Limits, Name};
use crate::publish::{Event, Subscription};

pub(crate) struct Outbox {
    /// The view and the match of each subscription that has been dropped, so that the engine need not look for them.
    pub departures: Receiver<(Name, Match)>,
    departing: Sender<(Name, Match)>,
    held: Held,
    backlogs: Backlogs,
    pub log: Rc<RefCell<Log>>,
}

/// `None` while messages go straight out.
type Held = Rc<RefCell<Option<Vec<(Weak<Mailbox>, Message)>>>>;

/// The engine's end of one subscription, which ends when this is dropped.
pub(crate) struct EventSender {
    mailbox: Weak<Mailbox>,
    held: Held,
    has_begun: Cell<bool>,
}

/// A statement's claim on the view that answers it.
pub(crate) struct Lease {
    pub view: Name,
    departures: Sender<(Name, Match)>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        _ = self.departures.send((self.view.clone(), Match::default()));
    }
}

impl Outbox {
    /// One that keeps as much for subscribers who resume as the limits allow.
    pub fn new(limits: &Limits, state: &Ledger) -> Self {
        let (departing, departures) = crossbeam_channel::unbounded();
        Outbox {
            departures,
            departing,
            held: Held::default(),
            backlogs: Backlogs::beside(state),
            log: Rc::new(RefCell::new(Log::new(limits))),
        }
    }

    /// Something whose dropping the engine hears of as it does of a view's subscriber.
    pub fn lease(&self, view: Name) -> Lease {
        Lease { view, departures: self.departing.clone() }
    }

    /// Opens a subscription whose queue holds so many events.
    pub fn open(
        &self,
        view: Name,
        matching: Match,
        capacity: usize,
        is_final: bool,
    ) -> (EventSender, Subscription) {
        let (mailbox, subscription) = Mailbox::open(
            (view, matching),
            self.departing.clone(),
            capacity,
            is_final,
            self.backlogs.share(),
        );
        (EventSender { mailbox, held: Rc::clone(&self.held), has_begun: Cell::new(false) }, subscription)
    }
}

impl Outbox {
    /// Holds messages from now on.
    #[inline]
    pub fn hold(&self) {
        self.held.borrow_mut().get_or_insert_default();
    }

    #[inline]
    pub fn is_holding(&self) -> bool {
        self.held.borrow().is_some()
    }

    /// How many it is holding.
    pub fn held(&self) -> usize {
        self.held.borrow().as_ref().map_or(0, Vec::len)
    }

    /// Stops holding messages, and returns those that it has held.
    pub fn take_held(&self) -> Messages {
        Messages(self.held.take().unwrap_or_default())
    }
}

/// Messages that have been held, for any thread to deliver.
pub(crate) struct Messages(Vec<(Weak<Mailbox>, Message)>);

impl Messages {
    /// If what they tell of `is_stored` they go out, and otherwise only those that end a subscription.
    pub fn deliver(self, is_stored: bool) {
        for (mailbox, message) in self.0 {
            if is_stored || matches!(message, Message::Close) {
                deliver(&mailbox, message);
            }
        }
    }
}

fn deliver(mailbox: &Weak<Mailbox>, message: Message) {
    if let Some(mailbox) = mailbox.upgrade() {
        mailbox.deliver(message);
    }
}

impl EventSender {
    /// Whether its subscription has yet to be dropped.
    pub fn is_heard(&self) -> bool {
        self.mailbox.strong_count() > 0
    }

    /// Whether it is heard, and not parked.
    pub fn is_open(&self) -> bool {
        self.mailbox.upgrade().is_some_and(|mailbox| mailbox.is_open())
    }

    /// The version of the first event that its subscriber has yet to take, if any.
    pub fn first_waiting(&self) -> Option<u64> {
        self.mailbox.upgrade()?.first_waiting()
    }

    /// Whether it has been sent a snapshot, or needs none.
    pub fn has_begun(&self) -> bool {
        self.has_begun.get()
    }

    /// Notes that it needs a snapshot again.
    pub fn begin_again(&self) {
        self.has_begun.set(false);
    }

    pub fn send(&self, event: &Event) {
        self.has_begun.set(self.has_begun() || event.is_snapshot());
        self.dispatch(Message::Event(event.clone()));
    }

    /// Starts it off with the events that it has missed, in place of a snapshot.
    pub fn replay(&self, events: Vec<Event>) {
        self.has_begun.set(true);
        self.dispatch(Message::Replay(events));
    }

    /// Delivers a message, or holds it if the outbox is holding them.
    fn dispatch(&self, message: Message) {
        if let Some(held) = &mut *self.held.borrow_mut() {
            held.push((self.mailbox.clone(), message));
            return;
        }
        deliver(&self.mailbox, message);
    }
}

impl Drop for EventSender {
    fn drop(&mut self) {
        self.dispatch(Message::Close);
    }
}
