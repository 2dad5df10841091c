//! Makes sure that a server and its tables can be followed, or says what to set.

use tallyflow::source::{Binding, Request, Table};

use super::catalog::{self, Relation};
use super::client::Client;
use super::error::{Error, Result};

/// A dataset's table, and the publication that has its changes.
pub(super) struct Published {
    pub oid: u32,
    pub publication: String,
}

/// One for each of the request's datasets.
pub(super) fn prepare(client: &mut Client, request: &Request) -> Result<Vec<Published>> {
    let [version, level, user, may_replicate] = client.row(
        "select current_setting('server_version_num')::int >= 130000, current_setting('wal_level'), quote_ident(rolname), \
         rolreplication or rolsuper or exists (select from pg_roles where rolname = 'rds_replication' and pg_has_role(oid, 'member')) \
         from pg_roles where rolname = session_user",
        &[],
    )?;
    if version != "t" {
        return Err(Error::new("following a table needs PostgreSQL 13 or later"));
    }
    if level != "logical" {
        return Err(Error::new(format!(
            "the server has `wal_level = {level}`; run `ALTER SYSTEM SET wal_level = logical` and restart it"
        )));
    }
    if may_replicate != "t" {
        return Err(Error::new(format!("the user may not replicate; run `ALTER ROLE {user} REPLICATION`")));
    }
    // Publishing a table that has no identity makes the server refuse its updates, so all are checked first.
    let mut tables = Vec::new();
    for dataset in request.datasets() {
        if dataset.option("maxRows").is_some() {
            return Err(Error::new(
                "`maxRows` is for a table that is read once, and not for one that is followed",
            ));
        }
        let oid = catalog::find(client, dataset.required("table")?)?;
        let relation = catalog::describe(client, oid)?;
        let has_identity = require_followable(client, &relation, dataset)?;
        tables.push((relation, dataset, has_identity));
    }
    let published = tables.into_iter().map(|(relation, dataset, has_identity)| {
        Ok(Published { oid: relation.oid, publication: publish(client, &relation, dataset, has_identity)? })
    });
    published.collect()
}

/// Returns whether the server can publish the table's updates and deletes.
fn require_followable(client: &mut Client, relation: &Relation, dataset: &Binding) -> Result<bool> {
    let (name, oid, key) = (relation.table.quoted_name(), relation.oid, dataset.declaration().key());
    let refuse = |message: String| Err(Error::new(message));
    if relation.kind != "p" && (relation.kind != "r" || relation.has_children) {
        return refuse(format!(
            "{name} is a view, a foreign table or inherited from, so it can be read once but not followed"
        ));
    }
    let is_sent = |wanted: &String| {
        relation.columns.iter().any(|column| column.name == *wanted && !column.is_generated)
    };
    if let Some(missing) = key.iter().find(|column| !is_sent(column)) {
        return refuse(format!("the key `{missing}` is not a column of {name}, or is a generated one"));
    }
    let mut indexes = catalog::unique_indexes(client, oid)?;
    indexes.retain(|index| !index.is_deferrable);
    let is_within_key = |columns: &[String]| columns.iter().all(|column| key.contains(column));
    if !key.is_empty() && !indexes.iter().any(|index| is_within_key(&index.columns)) {
        let columns = Vec::from_iter(key.iter().map(|column| Table::quote(column))).join(", ");
        return refuse(format!(
            "{name} does not keep the dataset's key unique; declare the table's own key, or run `CREATE UNIQUE INDEX ON {name} ({columns})`"
        ));
    }

    let parts = format!(
        "select oid, oid::regclass, relreplident, relpersistence from pg_class \
         where oid = {oid} or oid in (select relid from pg_partition_tree({oid}))"
    );
    let mut has_identity = true;
    for [oid, name, identity, persistence] in client.rows(&parts, &[])? {
        if persistence != "p" {
            return refuse(format!("{name} is not logged; run `ALTER TABLE {name} SET LOGGED`"));
        }
        let index = catalog::unique_indexes(client, oid.parse().map_err(|_| Error::garbled())?)?
            .into_iter()
            .find(|index| {
                !index.is_deferrable
                    && ((identity == "d" && index.is_primary) || (identity == "i" && index.is_identity))
            });
        let full = format!("run `ALTER TABLE {name} REPLICA IDENTITY FULL`");
        match index.map(|index| index.columns) {
            _ if identity == "f" => {}
            columns if dataset.declaration().takes_inserts_only() => has_identity &= columns.is_some(),
            Some(columns) if columns.len() == key.len() && is_within_key(&columns) => {}
            Some(columns) => {
                let columns = columns.join(", ");
                return refuse(format!(
                    "the changes of {name} name a row only by its key; declare `key: [{columns}]`, or {full}"
                ));
            }
            None => return refuse(format!("the changes of {name} do not say which row they are of; {full}")),
        }
    }
    Ok(has_identity)
}

/// The one that is named, or else one of our own, which every follower of the table shares.
fn publish(
    client: &mut Client,
    relation: &Relation,
    dataset: &Binding,
    has_identity: bool,
) -> Result<String> {
    let own = format!("tallyflow_{}{}", relation.oid, if has_identity { "" } else { "_inserts" });
    let (name, table) = (dataset.option("publication").unwrap_or(&own), &relation.table);
    let create = format!(
        "CREATE PUBLICATION {} FOR TABLE {} WITH (publish_via_partition_root = true{})",
        Table::quote(name),
        table.quoted_name(),
        if has_identity { "" } else { ", publish = 'insert'" }
    );
    // A filter or a list of columns would make the changes disagree with the snapshot.
    let about = format!(
        "select pubinsert and ({} or pubupdate and pubdelete and pubtruncate) and exists ( \
           select from pg_publication_tables t where t.pubname = $1 and schemaname = $2 and tablename = $3) \
         and not exists (select from pg_publication_rel r where prpubid = p.oid and prrelid = {} \
           and coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') is not null) \
         from pg_publication p where pubname = $1",
        dataset.declaration().takes_inserts_only(),
        relation.oid
    );
    match client.rows(&about, &[name, &table.name[0], &table.name[1]])?.pop() {
        Some([is_whole]) if is_whole == "t" => {}
        Some(_) => {
            let table = table.quoted_name();
            return Err(Error::new(format!(
                "the publication `{name}` does not have every change of {table}, as `{create}` would"
            )));
        }
        None => match client.execute(&create) {
            // Another follower was quicker.
            Err(error) if error.has_state("42710") || error.has_state("23505") => {}
            outcome => outcome.map_err(|error| {
                error.advising("42501", format_args!("have the table's owner run `{create}`"))
            })?,
        },
    }
    Ok(name.into())
}
