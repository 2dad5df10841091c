//! Publications: a follower's own, and those that others have made.
//!
//! Each snapshot has a new slot, `tallyflow_ID`, and a publication `tallyflow_ID_OID` for each table, so no follower
//! depends on another's. One is needed while its follower holds the advisory lock `ID`, or its slot is permanent.
//! `cleanup.sql` drops the rest. It runs in the server, so it does that even after the follower is killed.

use std::time::Duration;

use serde::Deserialize;
use tallyflow::source::{Request, Table};

use super::server::{PATIENCE, Server};
use crate::postgres::catalog::Relation;
use crate::postgres::connection::{Address, Client};
use crate::postgres::error::{Error, Result};

/// What a publication has of one table.
#[derive(Debug, Deserialize, PartialEq)]
pub(super) struct Publication {
    pub oid: u32,
    /// The transaction that last changed its options.
    pub version: u32,
    /// The OIDs of the entries that bring the table in. They are new if it is taken out and put back.
    pub entries: Vec<u32>,
    /// Whether the table is in it by name. The server then keeps it logged.
    pub names_table: bool,
    is_for_all_tables: bool,
    has_inserts: bool,
    has_other_changes: bool,
    /// Whether it leaves rows or columns out.
    is_filtered: bool,
    pub has_generated_columns: bool,
    /// Whether a partition's changes come as those of the topmost table that it has.
    pub is_via_root: bool,
    /// Whether it has a table that this one is a partition of.
    pub has_ancestor: bool,
}

impl Publication {
    /// Looks up what the publication of this name has of a table.
    pub fn find(server: &mut Server, name: &str, table: &Relation) -> Result<Option<Publication>> {
        let oids =
            |oids: Vec<u32>| format!("{{{}}}", Vec::from_iter(oids.iter().map(u32::to_string)).join(","));
        let lineage = oids([&table.ancestors[..], &[table.oid]].concat());
        let leaves = oids(table.leaves.iter().map(|leaf| leaf.oid).collect());
        let schemas = if server.facts.version < 15 {
            ""
        } else {
            "union all select n.oid, c.oid from pg_publication_namespace n join pg_class c on relnamespace = pnnspid \
             where pnpubid = p.oid and c.oid = any ($3::oid[])"
        };
        let sql = format!(
            "select ( \
               select json_build_object( \
                 'oid', p.oid::int8, 'version', p.xmin::text::int8, \
                 'entries', coalesce(array_agg(entry::int8 order by entry), '{{}}'), \
                 'names_table', exists (select from pg_publication_rel where prpubid = p.oid and prrelid = $2::oid), \
                 'is_for_all_tables', puballtables, \
                 'has_inserts', pubinsert, 'has_other_changes', pubupdate and pubdelete and pubtruncate, \
                 'is_filtered', exists ( \
                   select from pg_publication_rel r where prpubid = p.oid and prrelid = any ($3::oid[] || $4::oid[]) \
                   and coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') is not null), \
                 'has_generated_columns', to_jsonb(p) ->> 'pubgencols' is not distinct from 's', \
                 'is_via_root', pubviaroot, \
                 'has_ancestor', puballtables and cardinality($3::oid[]) > 1 or coalesce(bool_or(relation <> $2::oid), false)) \
               from (select oid, prrelid from pg_publication_rel where prpubid = p.oid and prrelid = any ($3::oid[]) {schemas}) \
                 as entries (entry, relation)) \
             from pg_publication p where pubname = $1"
        );
        Ok(server.client.json(&sql, &[name, &table.oid.to_string(), &lineage, &leaves])?.pop())
    }

    /// Whether it sends every change that a dataset needs, and says that they are of this table.
    pub fn is_enough(&self, takes_inserts_only: bool) -> bool {
        let has_table = self.is_for_all_tables || !self.entries.is_empty();
        let has_changes = self.has_inserts && (takes_inserts_only || self.has_other_changes);
        has_table && has_changes && !self.is_filtered && !self.hides_table()
    }

    /// Whether it sends the table's changes as those of an ancestor.
    pub fn hides_table(&self) -> bool {
        self.is_via_root && self.has_ancestor
    }
}

/// The name of a follower's own publication of a table.
pub(super) fn own_name(slot: &str, table: u32, takes_inserts_only: bool) -> String {
    format!("{slot}_{table}{}", if takes_inserts_only { "_inserts" } else { "" })
}

/// The names of the publications that a table's owner can make for all who follow it: of every change, and of inserts.
pub(super) fn shared_names(table: u32) -> [String; 2] {
    [format!("tallyflow_{table}"), format!("tallyflow_{table}_inserts")]
}

/// Returns the statement that makes a publication. It publishes updates and deletes only if `has_updates` is
/// set.
pub(super) fn creation(name: &str, table: &Relation, has_updates: bool, version: u32) -> String {
    format!(
        "CREATE PUBLICATION {} FOR TABLE ONLY {} WITH (publish = '{}'{})",
        Table::quote(name),
        table.quoted_name(),
        if has_updates { "insert, update, delete, truncate" } else { "insert, truncate" },
        if version >= 18 { ", publish_generated_columns = stored" } else { "" }
    )
}

/// The key of the advisory lock that keeps a slot's publications, in SQL.
fn lock_key(slot: &str) -> String {
    format!("'x{}'::bit(64)::int8", slot.trim_start_matches("tallyflow_"))
}

/// Drops the followers' publications that are no longer needed, by running `cleanup.sql` once.
pub(super) fn drop_unused(client: &mut Client) -> Result<()> {
    client.execute(&include_str!("cleanup.sql").replace(":pid", "0"))
}

/// A connection that runs `cleanup.sql` for as long as the replication's connection lasts.
pub(super) struct Guard {
    client: Client,
    /// The server's process for the replication connection.
    follower: u32,
    /// The server's process for this connection.
    pid: u32,
}

impl Guard {
    pub fn start(server: &Server, follower: u32, request: &Request) -> Result<Guard> {
        let mut client = server.connect_again(request)?;
        // Sending a notice would show the server that the client has gone, and end the work.
        client.execute(
            "set client_min_messages = error; set default_transaction_isolation = 'read committed'",
        )?;
        let pid = process_id(&mut client)?;
        client.submit(&include_str!("cleanup.sql").replace(":pid", &follower.to_string()), &[])?;
        Ok(Guard { client, follower, pid })
    }

    /// Starts it again if it has been cancelled or cut off.
    pub fn keep_running(&mut self, server: &mut Server, request: &Request) -> Result<()> {
        let is_running = format!(
            "exists (select from pg_stat_get_activity({}) where state in ('active', 'disabled'))",
            self.pid
        );
        if !server.client.holds(&is_running)? {
            if let Err(error @ Error::Server(..)) = self.client.receive()
                && !error.is_transient()
            {
                return Err(error);
            }
            *self = Guard::start(server, self.follower, request)?;
        }
        Ok(())
    }
}

pub(super) fn process_id(client: &mut Client) -> Result<u32> {
    let [pid] = client.row("select pg_backend_pid()", &[])?;
    pid.parse().map_err(|_| Error::garbled())
}

/// A follower's hold on its own publications. Dropping it drops them, unless their slot has been made permanent.
///
/// It must be dropped after the connection that took it. The guard would do the same, but only after the engine has ended.
pub(super) struct Claim {
    address: Address,
    slot: String,
    pub is_permanent: bool,
}

impl Claim {
    pub fn take(replication: &mut Client, server: &Server, slot: &str) -> Result<Claim> {
        replication.execute(&format!("select pg_advisory_lock({})", lock_key(slot)))?;
        Ok(Claim { address: server.address.clone(), slot: slot.into(), is_permanent: false })
    }

    fn give_up(&self) -> Result<()> {
        let mut client = Client::connect_to_finish(&self.address)?;
        client.execute(&format!(
            "set lock_timeout = '2s'; select pg_advisory_lock({})",
            lock_key(&self.slot)
        ))?;
        drop_unused(&mut client)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // If the server cannot be reached, this is left to the guard, or to the next follower.
        if !self.is_permanent {
            _ = self.give_up();
        }
    }
}

/// Makes a follower's own publication, unless another of its datasets has just done so.
pub(super) fn create(server: &mut Server, name: &str, table: &Relation, has_updates: bool) -> Result<()> {
    if Publication::find(server, name, table)?.is_some() {
        return Ok(());
    }
    // It waits for a vacuum or an index that is being built, and holds up no reads or writes meanwhile.
    server.client.patience = Duration::MAX;
    let outcome = server.client.execute(&creation(name, table, has_updates, server.facts.version));
    server.client.patience = PATIENCE;
    outcome.map_err(Error::or_altered)
}

/// Drops the shared publications of a position in the oldest stored form, unless another follower may be
/// using them.
pub(super) fn drop_shared(client: &mut Client, names: &[String], own_slot: &str) -> Result<()> {
    let sql = "select quote_ident(pubname) from pg_publication where pubname = $1 and pg_has_role(pubowner, 'USAGE') \
               and not pg_is_in_recovery() and not exists ( \
                 select from pg_replication_slots where database = current_database() and slot_name <> $2 \
                 and slot_name ~ '^tallyflow_[0-9a-f]{16}$' \
                 and not exists (select from pg_publication own where starts_with(own.pubname, slot_name)))";
    for name in names {
        for [name] in client.rows(sql, &[name, own_slot])? {
            client.execute(&format!("drop publication if exists {name}"))?;
        }
    }
    Ok(())
}
