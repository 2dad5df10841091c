//! The thread that waits for the disk, and then delivers events and answers, while the coordinator gets on with more.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::JoinHandle;

use crossbeam_channel::Sender;

use crate::data::Result;
use crate::publish::Messages;
use crate::worker::Halt;

/// Gives a caller its answer, unless what that tells of could not be stored.
pub(super) type Answer = Box<dyn FnOnce(Result<()>) + Send>;

/// What has come of some jobs.
pub(super) struct Parcel {
    /// Waits until their work is on disk.
    pub sync: Box<dyn FnOnce() -> Result<()> + Send>,
    pub messages: Messages,
    pub answers: Vec<Answer>,
}

impl Parcel {
    /// Events go first, since a commit returns only once its subscribers have them.
    fn deliver(self, halt: &Halt) {
        let synced = (self.sync)();
        if let Err(error) = &synced {
            halt.blame(error.clone());
            halt.raise();
        }
        self.messages.deliver(synced.is_ok());
        for answer in self.answers {
            answer(synced.clone());
        }
    }
}

/// Delivers parcels in order. Its thread is started when it is first needed.
pub(super) struct Courier {
    thread: Option<(Sender<Parcel>, JoinHandle<()>)>,
    undelivered: Arc<AtomicUsize>,
    halt: Halt,
}

impl Courier {
    pub fn new(halt: Halt) -> Courier {
        Courier { thread: None, undelivered: Arc::default(), halt }
    }

    /// Whether it has delivered all that it was given, so that anything delivered without it comes after that.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.undelivered.load(Ordering::Acquire) == 0
    }

    /// Takes a parcel. If one is waiting already, so does the caller, which bounds how far it can run ahead.
    pub fn send(&mut self, parcel: Parcel) {
        if self.thread.is_none() {
            self.thread = self.start();
        }
        let Some((parcels, _)) = &self.thread else { return parcel.deliver(&self.halt) };
        self.undelivered.fetch_add(1, Ordering::AcqRel);
        _ = parcels.send(parcel);
    }

    fn start(&self) -> Option<(Sender<Parcel>, JoinHandle<()>)> {
        let (parcels, inbox) = crossbeam_channel::bounded::<Parcel>(1);
        let (undelivered, halt) = (Arc::clone(&self.undelivered), self.halt.clone());
        let work = move || {
            for parcel in inbox {
                parcel.deliver(&halt);
                undelivered.fetch_sub(1, Ordering::AcqRel);
            }
        };
        Some((parcels, std::thread::Builder::new().name("tallyflow courier".into()).spawn(work).ok()?))
    }
}

impl Drop for Courier {
    fn drop(&mut self) {
        if let Some((parcels, thread)) = self.thread.take() {
            drop(parcels);
            _ = thread.join();
        }
    }
}
