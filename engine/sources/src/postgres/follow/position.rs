//! How far a follower has got. It is stored as JSON, in the same commit as the rows.

use serde::{Deserialize, Serialize};
use tallyflow::source::Request;
use tallyflow::{Transaction, Value};

use super::fingerprint::{self, Fingerprint, Verdict};
use super::pgoutput::Commit;
use super::plan::Plan;
use super::publication::{self, Publication};
use super::server::Server;
use crate::postgres::error::{Error, Result};

/// A place in a server's log, the slot that keeps the changes after it, and the datasets that have reached
/// it.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(super) struct Position {
    /// The cluster's identifier.
    pub system: String,
    pub slot: String,
    pub lsn: u64,
    /// When the server had last been started, at the time that the position was known to be in its history.
    pub started: Option<String>,
    /// The last transaction that the slot has sent with any changes.
    pub last: Option<Commit>,
    #[serde(default)]
    pub datasets: Vec<Followed>,
    /// Slots that this one has replaced, and that may still have to be dropped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaces: Vec<String>,
    /// The tables' OIDs, which the oldest stored form has in place of `datasets`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tables: Vec<u32>,
}

/// A dataset, and what its rows have come from.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(super) struct Followed {
    pub name: String,
    /// The table, as the document names it.
    pub table: String,
    pub publication: String,
    pub fingerprint: Fingerprint,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub takes_inserts_only: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_old_forms: bool,
    /// Why it differs from its table for good, since it takes inserts only and so cannot be loaded again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gap: Option<String>,
}

impl Position {
    /// Parses a stored position. A table that was read once has none of this kind.
    pub fn read(stored: Option<&Value>) -> Result<Option<Position>> {
        let Some(Value::Text(json)) = stored else { return Ok(None) };
        serde_json::from_str(json)
            .map_err(|error| Error::new(format!("its stored position cannot be read: {error}")))
    }

    pub fn to_transaction(&self, request: &Request) -> Transaction {
        request.remember(Transaction::new(), serde_json::to_string(self).expect("it is plain data"))
    }

    pub fn followed(&self, dataset: &str) -> Option<&Followed> {
        self.datasets.iter().find(|followed| followed.name == dataset)
    }

    pub fn publications(&self) -> Vec<String> {
        self.datasets.iter().map(|followed| followed.publication.clone()).collect()
    }

    /// Names the shared publications that may have been made for a position in the oldest stored form.
    pub fn shared_publications(&self) -> Vec<String> {
        self.tables.iter().flat_map(|table| publication::shared_names(*table)).collect()
    }

    /// Its slot, and those that it has replaced.
    pub fn slots(&self) -> Vec<String> {
        [std::slice::from_ref(&self.slot), &self.replaces].concat()
    }

    /// Whether its slot is of use only to spare a snapshot.
    pub fn can_be_loaded_again(&self) -> bool {
        self.tables.is_empty() && !self.datasets.iter().any(|followed| followed.takes_inserts_only)
    }

    /// Compares a dataset with its table as that is now, and names the publication that has its changes since.
    pub fn judge(&self, plan: &Plan, server: &mut Server) -> Result<(Verdict, String)> {
        if let Some(followed) = self.followed(plan.name()) {
            let publication = Publication::find(server, &followed.publication, &plan.table)?;
            return Ok((
                followed.fingerprint.judge(plan, publication.as_ref()),
                followed.publication.clone(),
            ));
        }
        // Under the oldest stored form some changes were missed and some types read in other ways, so a
        // dataset is loaded again if it can be.
        if !plan.takes_inserts_only() {
            return Ok((Verdict::Lost("its rows were stored by an earlier release"), String::new()));
        }
        if !self.tables.contains(&plan.table.oid) {
            return Ok((Verdict::Lost(fingerprint::OTHER_TABLE), String::new()));
        }
        let names = match plan.dataset.option("publication") {
            Some(name) => vec![name.to_owned()],
            None => publication::shared_names(plan.table.oid).into(),
        };
        for name in names {
            if Publication::find(server, &name, &plan.table)?.is_some_and(|found| found.is_enough(true)) {
                return Ok((Verdict::Extended, name));
            }
        }
        Ok((Verdict::Lost(fingerprint::UNPUBLISHED), String::new()))
    }
}
