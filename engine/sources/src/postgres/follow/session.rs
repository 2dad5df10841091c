//! The connections of one stretch of following, and where it starts from.

use std::time::Instant;

use tallyflow::Transaction;
use tallyflow::source::{Feed, Request};

use super::fingerprint::Verdict;
use super::plan::{self, Plan};
use super::position::Position;
use super::publication::{self, Claim, Guard};
use super::server::{self, Server};
use super::{slot, snapshot};
use crate::postgres::connection::{Address, Client};
use crate::postgres::error::Result;

/// The connection that replicates, with the temporary slot and the publications that go when it does.
pub(super) struct Replication {
    pub client: Client,
    /// It comes after the connection, so as to be dropped after it.
    pub claim: Option<Claim>,
}

/// What a session can start from.
pub(super) struct Past<'a> {
    /// Each dataset's position.
    pub stored: &'a [Option<Position>],
    /// The last session's connection, if their slot is its temporary one and it has been kept open.
    pub slot_owner: Option<&'a mut Client>,
}

/// The connections to one server, and the plan for each of a request's datasets there.
pub(super) struct Link {
    pub replication: Replication,
    pub server: Server,
    pub guard: Option<Guard>,
    /// The cluster's identifier.
    pub system: String,
    pub plans: Vec<Plan>,
}

pub(super) struct Session {
    pub link: Link,
    pub position: Position,
    /// A position in the log, and a time when that was its end.
    pub end_of_log: (u64, Instant),
    /// What is left to do once a durable engine has stored a new snapshot.
    pub handover: Option<Handover>,
}

pub(super) struct Handover {
    /// The slot that took the snapshot.
    pub temporary: String,
    /// The first release's publications, which the datasets have now left.
    pub shared: Vec<String>,
}

impl Session {
    /// Connects, and returns the transaction that brings the datasets to the session's position.
    ///
    /// It carries on from the stored position if nothing has changed and it `may_resume`.
    pub fn open(
        address: &Address,
        request: &Request,
        past: Past<'_>,
        may_resume: bool,
        feed: &Feed<'_>,
    ) -> Result<(Session, Transaction)> {
        let mut link = Link::connect(address, request, past.stored)?;
        if may_resume
            && let [Some(position), others @ ..] = past.stored
            && others.iter().all(|other| other.as_ref() == Some(position))
            && link.can_resume(position)?
        {
            let position = Position { started: Some(link.server.facts.started.clone()), ..position.clone() };
            let end_of_log = (link.server.end_of_log()?, Instant::now());
            return Ok((Session { link, position, end_of_log, handover: None }, Transaction::new()));
        }
        snapshot::take(link, request, past, feed)
    }

    /// Makes a new snapshot's slot permanent, in place of the old ones. It is called once the snapshot is committed.
    pub fn settle(&mut self) -> Result<()> {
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
            publication::tidy(&mut server.client)?;
        }
        replication.request.clone_from(&request);
        server.client.request = request;
        Ok(())
    }
}

impl Link {
    fn connect(address: &Address, request: &Request, stored: &[Option<Position>]) -> Result<Link> {
        let mut server = Server::connect(address, request)?;
        // This comes first, since a table that is refused below may be one whose publication does harm.
        if server.facts.is_writable {
            publication::tidy(&mut server.client)?;
        }
        let mut plans = Vec::new();
        for (dataset, position) in request.datasets().iter().zip(stored) {
            let followed = position.as_ref().and_then(|position| position.followed(dataset.name()));
            let has_old_forms = match followed {
                Some(followed) => followed.has_old_forms,
                None => position.is_some() && dataset.declaration().takes_inserts_only(),
            };
            match Plan::make(&mut server, dataset, has_old_forms) {
                Ok(plan) => plans.push(plan),
                Err(error) => {
                    // The table will need a new snapshot once it is mended, so the server need not keep its log till then.
                    let is_same_table =
                        followed.is_some_and(|followed| dataset.option("table") == Some(&followed.table));
                    if let Some(position) =
                        position.as_ref().filter(|position| position.can_be_loaded_again())
                        && is_same_table
                        && !error.is_passing()
                    {
                        super::free(&mut server.client, position)?;
                    }
                    return Err(error);
                }
            }
        }
        plan::require_distinct(&mut server, &plans)?;

        let mut replication = server.connect_to_replicate(request)?;
        let system = server::system(&mut replication)?;
        let mut guard = None;
        if plans.iter().any(|plan| plan.publication.is_none()) {
            guard = Some(Guard::start(&server, publication::process_id(&mut replication)?, request)?);
        }
        Ok(Link {
            replication: Replication { client: replication, claim: None },
            server,
            guard,
            system,
            plans,
        })
    }

    /// Whether a position is that of just these datasets, and their tables' changes since then tell all.
    fn can_resume(&mut self, position: &Position) -> Result<bool> {
        if position.system != self.system || position.datasets.len() != self.plans.len() {
            return Ok(false);
        }
        for plan in &self.plans {
            let (verdict, publication) = position.judge(plan, &mut self.server)?;
            let is_alike = position.followed(plan.name()).is_some_and(|followed| {
                followed.takes_inserts_only == plan.takes_inserts_only()
                    && plan.dataset.option("table") == Some(&followed.table)
            });
            if !is_alike || verdict != Verdict::Same || publication != plan.publication_name(&position.slot) {
                return Ok(false);
            }
        }
        slot::can_resume(&mut self.server, position)
    }
}
