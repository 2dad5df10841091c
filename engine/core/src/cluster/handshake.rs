//! Connects each process to every other, and refuses one that is not alike.
//!
//! A process calls those before it and waits for those after it. On each connection both ends then send
//! one line of JSON. Timely's own set-up is not used, since it prints to standard output and waits for ever.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tallyflow_operators::ops::operator::Settings;

use super::Cluster;
use crate::data::{Code, Error, Program, Result};

/// How many workers each process has, and their settings.
pub(super) type Terms = (usize, Settings);

/// The longest pause between two tries.
const PAUSE: Duration = Duration::from_millis(100);
/// How long a caller has to say who it is.
const PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_LINE: usize = 1 << 20;

/// The part of a greeting that every release must understand, so as to refuse the others.
#[derive(Serialize, Deserialize)]
struct Greeting {
    /// The release, and the length and the checksum of the program.
    tallyflow: String,
    process: usize,
    processes: usize,
    registered: BTreeSet<String>,
    terms: serde_json::Value,
}

/// Connects this process to the others, within the cluster's timeout.
struct Handshake<'a> {
    cluster: &'a Cluster,
    ours: Greeting,
    start: Instant,
}

/// A socket for each process but this one, and the terms of process 0.
pub(super) fn meet(
    cluster: &Cluster,
    process: usize,
    mut terms: Terms,
    registered: BTreeSet<String>,
) -> Result<(Vec<Option<TcpStream>>, Terms)> {
    let processes = cluster.addresses.len();
    // Nobody calls the last process.
    let listener = if process + 1 < processes { Some(listen(&cluster.addresses[process])?) } else { None };
    let tallyflow = Program::open().build().map(str::to_owned).map_err(|cause| {
        refusal(format!("cannot read this program, to compare it with the others: {cause}"))
    })?;
    let ours = Greeting { tallyflow, process, processes, registered, terms: serde_json::json!(terms) };
    let handshake = Handshake { cluster, ours, start: Instant::now() };

    let mut sockets = Vec::from_iter((0..processes).map(|_| None));
    for (earlier, slot) in sockets.iter_mut().enumerate().take(process) {
        let (socket, theirs) = handshake.keep_trying(earlier, || handshake.call(earlier))?;
        handshake.require_alike(&theirs, theirs.process == earlier)?;
        if earlier == 0 {
            terms = serde_json::from_value(theirs.terms).map_err(|cause| refusal(cause.to_string()))?;
        }
        *slot = Some(socket);
    }
    while let Some(listener) = &listener
        && let Some(missing) = (process + 1..processes).find(|at| sockets[*at].is_none())
    {
        let (socket, theirs) = handshake.keep_trying(missing, || handshake.answer(listener))?;
        let is_expected =
            theirs.process > process && sockets.get(theirs.process).is_some_and(Option::is_none);
        handshake.require_alike(&theirs, is_expected)?;
        sockets[theirs.process] = Some(socket);
    }
    Ok((sockets, terms))
}

impl Handshake<'_> {
    fn time_left(&self) -> Duration {
        self.cluster.timeout.saturating_sub(self.start.elapsed()).max(PAUSE)
    }

    /// Repeats an attempt to reach a process, with growing pauses, until it succeeds or the time is up.
    fn keep_trying<T>(&self, process: usize, mut attempt: impl FnMut() -> io::Result<T>) -> Result<T> {
        loop {
            match attempt() {
                Ok(outcome) => return Ok(outcome),
                Err(cause) if self.start.elapsed() >= self.cluster.timeout => {
                    let process = self.cluster.describe(process);
                    let timeout = self.cluster.timeout;
                    let cause = if cause.kind() == io::ErrorKind::WouldBlock {
                        String::new()
                    } else {
                        format!(": {cause}")
                    };
                    return Err(refusal(format!(
                        "{process} did not join the cluster within {timeout:?}{cause}"
                    )));
                }
                Err(_) => std::thread::sleep((self.start.elapsed() / 8).clamp(PAUSE / 50, PAUSE)),
            }
        }
    }

    fn call(&self, process: usize) -> io::Result<(TcpStream, Greeting)> {
        let mut socket = Err(io::Error::other("its name has no address"));
        for address in self.cluster.addresses[process].to_socket_addrs()? {
            socket = TcpStream::connect_timeout(&address, self.time_left().min(PATIENCE));
            if socket.is_ok() {
                break;
            }
        }
        // It answers only once it has reached those before it.
        self.greet(socket?, self.time_left())
    }

    fn answer(&self, listener: &TcpListener) -> io::Result<(TcpStream, Greeting)> {
        let (socket, _) = listener.accept()?;
        self.greet(socket, self.time_left().min(PATIENCE))
    }

    fn greet(&self, mut socket: TcpStream, patience: Duration) -> io::Result<(TcpStream, Greeting)> {
        socket.set_nonblocking(false)?;
        socket.set_read_timeout(Some(patience))?;
        socket.write_all((serde_json::to_string(&self.ours)? + "\n").as_bytes())?;
        // A byte at a time, since what follows the line is timely's.
        let mut line = Vec::new();
        BufReader::with_capacity(1, (&socket).take(LONGEST_LINE as u64)).read_until(b'\n', &mut line)?;
        let theirs = serde_json::from_slice(&line)
            .map_err(|_| io::Error::other("what answered is not part of a cluster"))?;
        Ok((socket, theirs))
    }

    fn require_alike(&self, theirs: &Greeting, is_expected: bool) -> Result<()> {
        let ours = &self.ours;
        let difference = if theirs.tallyflow != ours.tallyflow {
            format!(
                "it is another build ({}, and this is {}); run the same program everywhere",
                theirs.tallyflow, ours.tallyflow
            )
        } else if theirs.processes != ours.processes {
            format!("it was given {} addresses, and this process {}", theirs.processes, ours.processes)
        } else if !is_expected {
            "another has that number, or its addresses are in another order".into()
        } else if let Some(code) = theirs.registered.difference(&ours.registered).next() {
            format!("it has registered {code}, and this process has not")
        } else if let Some(code) = ours.registered.difference(&theirs.registered).next() {
            format!("it has not registered {code}, and this process has")
        } else {
            return Ok(());
        };
        Err(refusal(format!("process {} of the cluster is refused: {difference}", theirs.process)))
    }
}

fn listen(address: &str) -> Result<TcpListener> {
    let failed = |cause: io::Error| refusal(format!("cannot listen for the cluster on {address}: {cause}"));
    let listener = TcpListener::bind(address).map_err(failed)?;
    listener.set_nonblocking(true).map_err(failed)?;
    Ok(listener)
}

fn refusal(message: String) -> Error {
    Error::new(Code::Cluster, message)
}
