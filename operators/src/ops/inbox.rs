//! The way into a dataflow for the edits that its worker has.
//!
//! Timely's own input is an operator and a channel, whose progress it must track, at a third of the cost of a small change.
//! No other operator waits for a dataflow's last circuit, so whatever only that one reads can be handed to it directly.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use timely::dataflow::InputHandleVec;
use timely::scheduling::Activator;

use crate::ops::operator::{Edit, Tick};
use crate::state::edit::move_edits;

/// Takes the edits of one input of a dataflow, a tick at a time. Dropping it ends that input.
pub enum Inbox {
    /// For an input that any operator may read.
    Stream(InputHandleVec<Tick, Edit>),
    /// For one that only the last circuit does.
    Direct(Sender),
}

impl Inbox {
    /// Says that all the ticks before this one are complete, and that the next edits are of this one.
    #[inline]
    pub fn advance_to(&mut self, tick: Tick) {
        match self {
            Inbox::Stream(handle) => handle.advance_to(tick),
            Inbox::Direct(sender) => sender.advance_to(tick),
        }
    }

    /// Adds some edits to the present tick.
    #[inline]
    pub fn send(&mut self, mut edits: Vec<Edit>) {
        match self {
            Inbox::Stream(handle) => handle.send_batch(&mut edits),
            Inbox::Direct(sender) => sender.send(edits),
        }
    }
}

/// The worker's end of a direct input.
pub struct Sender {
    queue: Rc<Queue>,
    waker: Rc<Waker>,
}

impl Sender {
    pub(crate) fn new(queue: Rc<Queue>, waker: Rc<Waker>) -> Self {
        Sender { queue, waker }
    }

    fn advance_to(&self, tick: Tick) {
        self.queue.frontier.set(tick);
        self.waker.wake();
    }

    fn send(&self, mut edits: Vec<Edit>) {
        move_edits(&mut edits, &mut self.queue.edits.borrow_mut());
        self.queue.tick.set(Some(self.queue.frontier.get()));
        self.waker.wake();
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.advance_to(Tick::MAX);
    }
}

/// The edits that a circuit has yet to take from a direct input.
#[derive(Default)]
pub(crate) struct Queue {
    edits: RefCell<Vec<Edit>>,
    /// Their tick, if there are any.
    tick: Cell<Option<Tick>>,
    frontier: Cell<Tick>,
}

impl Queue {
    /// Moves its edits to a list, and returns their tick, if it has any.
    pub fn take(&self, list: &mut Vec<Edit>) -> Option<Tick> {
        let tick = self.tick.take()?;
        move_edits(&mut self.edits.take(), list);
        Some(tick)
    }

    /// The first tick that may yet have more edits.
    pub fn frontier(&self) -> Tick {
        self.frontier.get()
    }
}

/// Has timely schedule a circuit, once for however many of its inputs have news.
#[derive(Default)]
pub(crate) struct Waker {
    pub activator: OnceCell<Activator>,
    /// Whether the circuit has yet to run since it was last woken.
    pub is_woken: Cell<bool>,
}

impl Waker {
    fn wake(&self) {
        if !self.is_woken.replace(true)
            && let Some(activator) = self.activator.get()
        {
            activator.activate();
        }
    }
}
