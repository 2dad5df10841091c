//! Takes a snapshot with a new slot, and brings every dataset to it in one transaction.
//!
//! A dataset whose table is as it was catches up from its old slot. Any other is loaded again, if it can be.

use std::time::Instant;

use tallyflow::source::{Feed, Request};
use tallyflow::{Transaction, Type, ValueRef};

use super::catch_up::{self, Start};
use super::fingerprint::Fingerprint;
use super::link::Link;
use super::plan::{Plan, quoted};
use super::position::{Followed, Position};
use super::publication::{self, Claim, Publication};
use super::session::{Handover, Past, Session};
use super::slot;
use crate::postgres::catalog::Relation;
use crate::postgres::connection::Client;
use crate::postgres::error::{Error, Result};
use crate::typed::Entries;

/// Returns a session that starts at a new snapshot, and the transaction that brings the datasets there.
pub(super) fn take(
    mut link: Link,
    request: &Request,
    past: Past<'_>,
    feed: &Feed<'_>,
) -> Result<(Session, Transaction)> {
    let slot = slot::new_name();
    // A slot that stays is made only once the rows are stored, so a run that fails leaves none that nobody knows of.
    let temporary = if request.is_durable() { format!("{slot}_new") } else { slot.clone() };
    publish(&mut link, &slot)?;
    let publications = find_publications(&mut link, &slot)?;
    // Replication ignores row security, so a snapshot that it would filter is to be refused.
    link.replication.client.execute("set row_security = off")?;
    let lsn = slot::create(&mut link.replication.client, &temporary)?;
    hold_tables(&mut link)?;
    if find_publications(&mut link, &slot)? != publications {
        return Err(Error::Altered);
    }

    let stored = past.stored;
    let (starts, mut transaction) = catch_up::to(lsn, &mut link, request, past, feed)?;
    let mut datasets = Vec::new();
    for ((plan, start), publication) in link.plans.iter().zip(starts).zip(&publications) {
        if start.is_from_nothing && !plan.takes_inserts_only() {
            transaction = transaction.clear(plan.name());
        }
        if start.is_from_nothing {
            warn_of_omissions(plan, request);
        }
        copy(&mut link.replication.client, plan, &start, &mut transaction, request, feed)?;
        datasets.push(Followed {
            name: plan.name().into(),
            table: plan.dataset.required("table")?.into(),
            publication: plan.publication_name(&slot),
            fingerprint: Fingerprint::of(plan, publication),
            takes_inserts_only: plan.takes_inserts_only(),
            has_old_forms: plan.has_old_forms,
            gap: start.gap,
        });
    }
    link.replication.client.execute("commit")?;

    let mut position = Position {
        system: link.system.clone(),
        slot,
        lsn,
        started: Some(link.server.facts.started.clone()),
        last: None,
        datasets,
        replaces: Vec::new(),
        tables: Vec::new(),
    };
    // The old slots and shared publications are dropped once the new position is stored.
    let mut shared = Vec::new();
    for old in stored.iter().flatten().filter(|old| old.system == link.system) {
        for slot in old.slots() {
            if !position.replaces.contains(&slot) && slot::exists(&mut link.server.client, &slot)? {
                position.replaces.push(slot);
            }
        }
        shared.extend(old.shared_publications());
    }
    shared.retain(|name| !position.publications().contains(name));
    let transaction = transaction.then(position.to_transaction(request));
    let handover = request.is_durable().then_some(Handover { temporary, shared });
    Ok((Session { link, position, end_of_log: (lsn, Instant::now()), handover }, transaction))
}

/// Makes the follower's own publications. They must be older than the slot.
fn publish(link: &mut Link, slot: &str) -> Result<()> {
    for plan in link.plans.iter().filter(|plan| plan.publication.is_none()) {
        if link.replication.claim.is_none() {
            link.replication.claim = Some(Claim::take(&mut link.replication.client, &link.server, slot)?);
        }
        let has_updates = plan.can_publish_updates(link.server.facts.version);
        publication::create(&mut link.server, &plan.publication_name(slot), &plan.table, has_updates)?;
    }
    Ok(())
}

fn find_publications(link: &mut Link, slot: &str) -> Result<Vec<Publication>> {
    let mut publications = Vec::new();
    for plan in &link.plans {
        let found = Publication::find(&mut link.server, &plan.publication_name(slot), &plan.table)?;
        match found {
            Some(found) if found.is_enough(plan.takes_inserts_only()) => publications.push(found),
            _ => return Err(Error::Altered),
        }
    }
    Ok(publications)
}

/// Keeps the tables from being altered, and makes sure that they have not been since they were planned.
fn hold_tables(link: &mut Link) -> Result<()> {
    // It gives way before the server would look for a deadlock, which might end one of the application's transactions.
    link.replication.client.execute(
        "select set_config('lock_timeout', greatest(setting::int / 4, 1)::text, true) from pg_settings where name = 'deadlock_timeout'",
    )?;
    for plan in &link.plans {
        let lock = format!("select from {} limit 0", plan.table.quoted_name());
        link.replication.client.execute(&lock).map_err(Error::or_altered)?;
    }
    for plan in &link.plans {
        if Relation::find(&mut link.server.client, plan.dataset.required("table")?)? != plan.table {
            return Err(Error::Altered);
        }
    }
    Ok(())
}

fn warn_of_omissions(plan: &Plan, request: &Request) {
    for attribute in plan.table.attributes.iter().filter(|attribute| !plan.takes(attribute)) {
        request.warn(format_args!(
            "`{}` is a generated column, which replication does not send, so it is left out",
            attribute.name
        ));
    }
    if let Some(name) = plan.dataset.option("publication")
        && plan.publication.is_none()
    {
        request.warn(format_args!("there is no publication `{name}`, so it makes one of its own"));
    }
}

/// Gives a dataset its table's columns, and the rows that it has to take from the snapshot.
fn copy(
    replication: &mut Client,
    plan: &Plan,
    start: &Start,
    transaction: &mut Transaction,
    request: &Request,
    feed: &Feed<'_>,
) -> Result<()> {
    if !start.is_from_nothing && !plan.takes_inserts_only() {
        return Ok(());
    }
    let dataset = plan.name();
    let columns = plan.columns();
    let origin = format!("table `{}`", plan.dataset.required("table")?);
    let mut load = transaction.load(dataset, &origin);
    load.count_rows();
    for column in &columns {
        load.column(&column.name, column.format.ty());
        if column.format.ty() == Type::Any {
            load.numbers(&column.name);
        }
        if !column.order.is_empty() {
            load.order(&column.name, &column.order);
        }
    }
    if start.leaves.is_empty() {
        return Ok(());
    }

    // A partition can be attached even now. Its rows are for the next snapshot.
    let leaves = Vec::from_iter(start.leaves.iter().map(u32::to_string)).join(",");
    let filter = if plan.table.is_partitioned() {
        format!("where tableoid = any ('{{{leaves}}}')")
    } else {
        String::new()
    };
    let names = Vec::from_iter(columns.iter().map(|column| column.name.clone()));
    let sql = format!(
        "select {} from {} {filter} order by {}",
        quoted(&names),
        plan.table.quoted_name(),
        quoted(&plan.table.order())
    );
    let mut count = 0;
    replication.query(&sql, &[], &mut |row| {
        let values =
            Vec::from_iter(columns.iter().zip(row.cells).map(|(column, cell)| column.format.read(*cell)));
        count += 1;
        if plan.dataset.skips_bad_records()
            && let Err(refusal) =
                feed.check(Transaction::new().insert(dataset, Entries(names.iter().zip(&values))))
        {
            let cause = crate::typed::cause(&refusal);
            return Ok(request.bad_record(dataset, format_args!("{origin}, row {count}: {cause}"))?);
        }
        load.push(count, values.iter().map(ValueRef::from));
        load.require_within_budget()?;
        if count.is_multiple_of(8_192) {
            request.progress(count, None)?;
        }
        Ok(())
    })
}
