//! A channel from each worker to every other, for commands or for replies.
//!
//! Between processes a large message goes in parts, because timely's buffers grow to hold the largest that
//! they have seen, and never shrink.

use std::collections::HashMap;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use timely::communication::{Pull, Push};
use timely::worker::Worker;
use timely::{Bincode, ExchangeData};

use super::shard::Shard;
use crate::data::Result;

/// The most bytes of a message that go to another process in one part.
const PART: usize = 1 << 18;

#[derive(Serialize, Deserialize)]
enum Parcel<T> {
    Whole(T),
    Part { sender: usize, bytes: Vec<u8>, length: usize },
}

pub(super) struct Channel<T> {
    senders: Vec<Box<dyn Push<Bincode<Parcel<T>>>>>,
    receiver: Box<dyn Pull<Bincode<Parcel<T>>>>,
    /// This worker's index, if some of the others are in other processes.
    networked: Option<usize>,
    /// The parts that have come so far of each sender's large message.
    unfinished: HashMap<usize, Vec<u8>>,
}

impl<T: ExchangeData> Channel<T> {
    pub fn new(worker: &Worker, address: Rc<[usize]>, is_networked: bool) -> Self {
        let (senders, receiver) = worker.allocate(worker.new_identifier(), address);
        Channel {
            senders,
            receiver,
            networked: is_networked.then(|| worker.index()),
            unfinished: HashMap::new(),
        }
    }

    pub fn workers(&self) -> usize {
        self.senders.len()
    }

    pub fn is_networked(&self) -> bool {
        self.networked.is_some()
    }

    pub fn send(&mut self, worker: usize, message: T) {
        let is_large = || bincode::serialized_size(&message).is_ok_and(|size| size > PART as u64);
        let to = &mut self.senders[worker];
        if let Some(sender) = self.networked
            && is_large()
        {
            let bytes = bincode::serialize(&message).expect("it has a size");
            drop(message);
            for part in bytes.chunks(PART) {
                to.send(Parcel::Part { sender, bytes: part.into(), length: bytes.len() }.into());
            }
        } else {
            to.send(Parcel::Whole(message).into());
        }
        to.done();
    }

    /// Waits for the next whole message, from any worker.
    pub fn receive(&mut self, shard: &mut Shard) -> Result<T> {
        loop {
            let (sender, bytes, length) = match shard.wait(|_| self.receiver.recv())?.payload {
                Parcel::Whole(message) => return Ok(message),
                Parcel::Part { sender, bytes, length } => (sender, bytes, length),
            };
            let mut so_far = self.unfinished.remove(&sender).unwrap_or_else(|| Vec::with_capacity(length));
            so_far.extend(bytes);
            if so_far.len() == length {
                return Ok(bincode::deserialize(&so_far).expect("the same build wrote it"));
            }
            self.unfinished.insert(sender, so_far);
        }
    }
}
