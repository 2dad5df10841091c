//! Tells another process that this one is alive, however long its workers are busy.
//!
//! TCP cannot: the kernel of a frozen process goes on acknowledging. So a thread sends a heartbeat whenever nothing
//! else has been sent for a while, and a process that hears nothing for long takes the other to be lost.

use std::io::{self, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use timely::communication::networking::MessageHeader;

/// A message with no body, on a channel that timely never reaches.
pub(super) const HEARTBEAT: MessageHeader =
    MessageHeader { channel: usize::MAX, source: 0, target_lower: 0, target_upper: 0, length: 0, seqno: 0 };
/// A process from which nothing has come for this long is lost.
pub(super) const LONGEST_SILENCE: Duration = Duration::from_secs(10);
/// A heartbeat is sent once a whole interval has passed with nothing else.
const INTERVAL: Duration = Duration::from_secs(1);
const STACK_BYTES: usize = 1 << 17;

/// The sending half of a connection, which has heartbeats between its messages until it is dropped.
pub(super) struct Outgoing {
    wire: Arc<Mutex<Wire>>,
    /// Nothing is sent on this. Dropping it is what ends the thread.
    _alive: Sender<()>,
}

struct Wire {
    socket: TcpStream,
    /// Whether it has carried a message since the thread last looked.
    was_used: bool,
}

impl Outgoing {
    pub fn start(socket: TcpStream) -> io::Result<Outgoing> {
        let wire = Arc::new(Mutex::new(Wire { socket, was_used: false }));
        let (alive, dropped) = crossbeam_channel::bounded(0);
        let shared = Arc::clone(&wire);
        let thread = std::thread::Builder::new().name("tallyflow heartbeat".into()).stack_size(STACK_BYTES);
        thread.spawn(move || beat(&shared, &dropped))?;
        Ok(Outgoing { wire, _alive: alive })
    }

    /// Sends some messages. They must be whole, since a heartbeat may follow them.
    pub fn send(&self, messages: &[u8]) -> io::Result<()> {
        let mut wire = lock(&self.wire);
        wire.was_used = true;
        wire.socket.write_all(messages)
    }
}

/// Sends heartbeats until the connection is dropped or shut down. It is for the reader to notice a loss.
fn beat(wire: &Mutex<Wire>, dropped: &Receiver<()>) -> io::Result<()> {
    while dropped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
        let mut wire = lock(wire);
        if !std::mem::take(&mut wire.was_used) {
            HEARTBEAT.write_to(&mut wire.socket)?;
        }
    }
    Ok(())
}

fn lock(wire: &Mutex<Wire>) -> MutexGuard<'_, Wire> {
    wire.lock().unwrap_or_else(PoisonError::into_inner)
}
