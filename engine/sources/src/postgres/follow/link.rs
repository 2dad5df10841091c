//! A follower's connections to a server, and its plans for the tables there.

use tallyflow::source::Request;

use super::fingerprint::Verdict;
use super::plan::{self, Plan};
use super::position::Position;
use super::publication::{self, Claim, Guard};
use super::server::{self, Server};
use super::{release, slot};
use crate::postgres::connection::{Address, Client};
use crate::postgres::error::Result;

/// The connection that replicates, with the temporary slot and the publications that go when it does.
pub(super) struct Replication {
    pub client: Client,
    /// This field comes after the connection, so that it is dropped after it.
    pub claim: Option<Claim>,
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

impl Link {
    /// Connects, and makes a plan for each dataset.
    pub fn connect(address: &Address, request: &Request, stored: &[Option<Position>]) -> Result<Link> {
        let mut server = Server::connect(address, request)?;
        // This comes first, since a table that is refused below may be one whose publication does harm.
        if server.facts.is_writable {
            publication::drop_unused(&mut server.client)?;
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
                        && !error.is_transient()
                    {
                        release::free(&mut server.client, position)?;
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

    /// Whether a position is that of just these datasets, and its slot has every change to their tables since.
    pub fn can_resume(&mut self, position: &Position) -> Result<bool> {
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
