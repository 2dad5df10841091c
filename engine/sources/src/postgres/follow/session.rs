//! One stretch of following, and where it starts from.

use std::time::Instant;

use super::link::{Link, Replication};
use super::position::Position;
use super::{publication, server, slot};
use crate::postgres::connection::Client;
use crate::postgres::error::Result;

/// What a session can start from.
pub(super) struct Past<'a> {
    /// Each dataset's position.
    pub stored: &'a [Option<Position>],
    /// The last session's connection, if their slot is its temporary one and it has been kept open.
    pub slot_owner: Option<&'a mut Client>,
}

/// One stretch of following: its connections, and the position that it starts from.
pub(super) struct Session {
    pub link: Link,
    pub position: Position,
    /// A position in the log, and a time when that was its end.
    pub end_of_log: (u64, Instant),
    /// What is left to do once a durable engine has stored a new snapshot.
    pub handover: Option<Handover>,
}

/// What is needed to make a new snapshot's slot permanent.
pub(super) struct Handover {
    /// The slot that took the snapshot.
    pub temporary: String,
    /// The shared publications of the old positions, which the datasets have now left.
    pub shared: Vec<String>,
}

impl Session {
    /// Starts a session that carries on from a stored position.
    pub fn resume(mut link: Link, position: &Position) -> Result<Session> {
        let position = Position { started: Some(link.server.facts.started.clone()), ..position.clone() };
        let end_of_log = (link.server.end_of_log()?, Instant::now());
        Ok(Session { link, position, end_of_log, handover: None })
    }

    /// Makes a new snapshot's slot permanent, in place of the old ones. It is called once the snapshot is committed.
    pub fn finish_handover(&mut self) -> Result<()> {
        let Some(Handover { temporary, shared }) = self.handover.take() else { return Ok(()) };
        let Link { replication: Replication { client: replication, claim }, server, .. } = &mut self.link;
        // The stored position is of no use without this, so it is finished even if the source has been stopped.
        let request = server.client.request.take();
        replication.request = None;
        replication.patience = server::PATIENCE;

        // The old slots go first, to make room. One that is still in use is left to the watcher.
        match slot::drop_all(&mut server.client, &self.position.replaces) {
            Ok(()) => self.position.replaces.clear(),
            Err(error) if error.is_contention() => {}
            Err(error) => return Err(error),
        }
        slot::make_permanent(replication, &temporary, &self.position.slot)?;
        if let Some(claim) = claim {
            claim.is_permanent = true;
        }
        if server.facts.is_writable {
            publication::drop_shared(&mut server.client, &shared, &self.position.slot)?;
            publication::drop_unused(&mut server.client)?;
        }
        replication.request.clone_from(&request);
        server.client.request = request;
        Ok(())
    }
}
