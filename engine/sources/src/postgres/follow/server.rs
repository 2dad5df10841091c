//! A connection for looking at the catalog, and what the server as a whole allows.

use std::time::Duration;

use serde::Deserialize;
use tallyflow::source::Request;

use super::pgoutput;
use crate::postgres::connection::{Address, Client};
use crate::postgres::error::{Error, Result};

/// How long the server may be silent before a connection counts as lost.
pub(super) const PATIENCE: Duration = Duration::from_secs(60);

/// Lifts the limits that are set for an application's statements, where this version of the server has them.
const UNLIMITED: &str = "select set_config(name, '0', false) from pg_settings where name in ( \
                         'statement_timeout', 'lock_timeout', 'transaction_timeout', 'idle_session_timeout', \
                         'idle_in_transaction_session_timeout', 'client_connection_check_interval', 'jit')";

const FACTS: &str = "select json_build_object( \
    'version', current_setting('server_version_num')::int / 10000, \
    'wal_level', current_setting('wal_level'), \
    'started', extract(epoch from pg_postmaster_start_time())::text, \
    'is_writable', not current_setting('transaction_read_only')::bool, \
    'may_create', has_database_privilege(current_database(), 'CREATE'), \
    'user', quote_ident(rolname), \
    'may_replicate', rolreplication or rolsuper \
      or exists (select from pg_roles where rolname = 'rds_replication' and pg_has_role(oid, 'member'))) \
    from pg_roles where rolname = session_user";

/// A connection for queries to a server that can be followed.
pub(super) struct Server {
    pub client: Client,
    /// The address, narrowed to the host that answered.
    pub address: Address,
    pub facts: Facts,
}

/// The server's version and settings, and what the user may do there.
#[derive(Deserialize)]
pub(super) struct Facts {
    /// The major version.
    pub version: u32,
    wal_level: String,
    /// When the server was last started.
    pub started: String,
    pub is_writable: bool,
    pub may_create: bool,
    user: String,
    may_replicate: bool,
}

impl Server {
    /// Connects, and refuses a server that cannot be followed.
    pub fn connect(address: &Address, request: &Request) -> Result<Server> {
        let mut client = Client::connect(address, request)?;
        client.patience = PATIENCE;
        client.execute(UNLIMITED)?;
        // The catalog is looked at every second, so that must not take longer as it grows.
        client.execute("set enable_seqscan = off; set enable_hashjoin = off; set enable_mergejoin = off")?;
        client.keep_statements()?;
        let facts: Facts = client.json(FACTS, &[])?.pop().ok_or_else(Error::garbled)?;
        if facts.version < 13 {
            return Err(Error::new("following a table needs PostgreSQL 13 or later"));
        }
        if facts.wal_level != "logical" {
            return Err(Error::new(format!(
                "the server has `wal_level = {}`; run `ALTER SYSTEM SET wal_level = logical` and restart it",
                facts.wal_level
            )));
        }
        if !facts.may_replicate {
            return Err(Error::new(format!(
                "the user may not replicate; run `ALTER ROLE {} REPLICATION`",
                facts.user
            )));
        }
        Ok(Server { address: address.narrowed_to(&client.host), client, facts })
    }

    /// Opens another connection to the same host.
    pub fn connect_again(&self, request: &Request) -> Result<Client> {
        let mut client = Client::connect(&self.address, request)?;
        client.execute(UNLIMITED)?;
        Ok(client)
    }

    /// Opens a replication connection to the same host.
    pub fn connect_to_replicate(&self, request: &Request) -> Result<Client> {
        let mut client = Client::connect_to_replicate(&self.address, request)
            .map_err(|error| error.with_advice("53300", "raise `max_wal_senders` and restart the server"))?;
        client.execute(UNLIMITED)?;
        Ok(client)
    }

    /// Returns the position up to which the log can be decoded.
    pub fn end_of_log(&mut self) -> Result<u64> {
        let sql = "select case when pg_is_in_recovery() then pg_last_wal_replay_lsn() else pg_current_wal_flush_lsn() end";
        let [lsn] = self.client.row(sql, &[])?;
        pgoutput::parse_lsn(&lsn)
    }
}

/// Asks a replication connection for the cluster's identifier.
pub(super) fn system(replication: &mut Client) -> Result<String> {
    let [system] = replication.row("IDENTIFY_SYSTEM", &[])?;
    Ok(system)
}
