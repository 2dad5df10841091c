//! A connection to another process, as timely's threads use it.
//!
//! Those threads panic when a socket fails. So a link gives them only whole messages, and makes a loss look
//! to them like an orderly end. It is the engine that hears of it, as the cause of a halt.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;

use timely::communication::allocator::zero_copy::stream::Stream;
use timely::communication::networking::MessageHeader;

use super::Cluster;
use super::heartbeat::{HEARTBEAT, LONGEST_SILENCE, Outgoing};
use crate::data::{Code, Error};
use crate::worker::Halt;

/// The message with which a process says that it has no more.
const END: MessageHeader =
    MessageHeader { channel: 0, source: 0, target_lower: 0, target_upper: 0, length: 0, seqno: 0 };
const READ: usize = 1 << 16;

/// All the connections of one process.
struct Mesh {
    connections: Vec<Option<Connection>>,
    cluster: Cluster,
    halt: Halt,
}

struct Connection {
    socket: TcpStream,
    outgoing: Outgoing,
}

impl Mesh {
    fn connection(&self, process: usize) -> &Connection {
        self.connections[process].as_ref().expect("a link has a connection")
    }
}

impl Connection {
    fn new(socket: TcpStream) -> io::Result<Connection> {
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(LONGEST_SILENCE))?;
        // This is for a process that freezes after its last message, when nobody reads from it any more.
        socket.set_write_timeout(Some(2 * LONGEST_SILENCE))?;
        Ok(Connection { outgoing: Outgoing::start(socket.try_clone()?)?, socket })
    }
}

pub(super) struct Link {
    mesh: Arc<Mesh>,
    process: usize,
    /// What has come is `buffer[given..filled]`, of which the messages up to `whole` are complete.
    buffer: Vec<u8>,
    given: usize,
    whole: usize,
    filled: usize,
    has_ended: bool,
}

impl Link {
    /// Makes a link of each socket, and starts its heartbeats.
    pub fn all(
        sockets: Vec<Option<TcpStream>>,
        cluster: &Cluster,
        halt: &Halt,
    ) -> io::Result<Vec<Option<Link>>> {
        let connections = sockets.into_iter().map(|socket| socket.map(Connection::new).transpose());
        let connections = connections.collect::<io::Result<_>>()?;
        let mesh = Arc::new(Mesh { connections, cluster: cluster.clone(), halt: halt.clone() });
        let connections = mesh.connections.iter().enumerate();
        Ok(connections
            .map(|(process, connection)| connection.as_ref().map(|_| Link::new(&mesh, process)))
            .collect())
    }

    fn new(mesh: &Arc<Mesh>, process: usize) -> Link {
        Link {
            mesh: Arc::clone(mesh),
            process,
            buffer: Vec::new(),
            given: 0,
            whole: 0,
            filled: 0,
            has_ended: false,
        }
    }

    fn socket(&self) -> &TcpStream {
        &self.mesh.connection(self.process).socket
    }

    /// Closes every connection before the workers stop, so that no other process takes that for an orderly end.
    fn lose(&self, cause: impl std::fmt::Display) {
        let Mesh { connections, cluster, halt } = &*self.mesh;
        halt.blame(Error::new(
            Code::Cluster,
            format!("{} of the cluster was lost: {cause}", cluster.describe(self.process)),
        ));
        for connection in connections.iter().flatten() {
            _ = connection.socket.shutdown(Shutdown::Both);
        }
        halt.raise();
    }

    /// Waits until there is at least one more whole message.
    fn fill(&mut self) -> io::Result<()> {
        // Every whole message has been given, so only the start of the next is kept.
        self.buffer.copy_within(self.whole..self.filled, 0);
        self.filled -= self.whole;
        self.given = 0;
        self.whole = 0;
        while self.whole == 0 {
            self.buffer.resize(self.buffer.len().max(self.filled + READ), 0);
            let mut socket = &self.mesh.connection(self.process).socket;
            match socket.read(&mut self.buffer[self.filled..]) {
                Ok(0) => return Err(io::Error::other("its connection closed")),
                Ok(read) => self.filled += read,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) if matches!(cause.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut) => {
                    return Err(io::Error::other(format!(
                        "nothing has come from it for {LONGEST_SILENCE:?}"
                    )));
                }
                Err(cause) => return Err(cause),
            }
            while let Some(header) = MessageHeader::try_read(&self.buffer[self.whole..self.filled]) {
                if header == HEARTBEAT {
                    // timely must not see it.
                    self.buffer.copy_within(self.whole + header.required_bytes()..self.filled, self.whole);
                    self.filled -= header.required_bytes();
                    continue;
                }
                self.whole += header.required_bytes();
                self.has_ended |= header.length == 0;
            }
        }
        if self.has_ended {
            self.mesh.halt.raise();
        }
        Ok(())
    }
}

impl Read for Link {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.given == self.whole
            && !self.has_ended
            && let Err(cause) = self.fill()
        {
            self.lose(cause);
            // timely is given the message that an orderly end would have sent.
            self.buffer.clear();
            END.write_to(&mut self.buffer)?;
            self.whole = self.buffer.len();
            self.has_ended = true;
        }
        let read = (&self.buffer[self.given..self.whole]).read(into)?;
        self.given += read;
        Ok(read)
    }
}

impl Write for Link {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // timely writes whole messages, and its buffer splits none, since this always takes all that it is given.
        if let Err(cause) = self.mesh.connection(self.process).outgoing.send(bytes) {
            self.lose(cause);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream for Link {
    fn try_clone(&self) -> io::Result<Self> {
        Ok(Link::new(&self.mesh, self.process))
    }

    fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        self.socket().set_nonblocking(nonblocking)
    }

    fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        _ = self.socket().shutdown(how);
        Ok(())
    }
}

impl Drop for Link {
    /// A worker's panic spreads to timely's threads. The other processes must not be left waiting for them.
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.lose("a worker here has panicked");
        }
    }
}
