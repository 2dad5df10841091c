//! Replication slots: making one, reading ahead in one, and dropping one.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant, SystemTime};

use postgres_protocol::escape::escape_literal;
use tallyflow::source::Table;

use super::pgoutput::{self, Message};
use super::plan::quoted;
use super::position::Position;
use super::server::{PATIENCE, Server};
use crate::postgres::connection::Client;
use crate::postgres::error::{Error, Result};

/// How long the server's process for a closed connection may take to let go of its slot.
const LINGERING: Duration = Duration::from_secs(3);

pub(super) fn new_name() -> String {
    format!("tallyflow_{:016x}", RandomState::new().hash_one(SystemTime::now()))
}

fn advise_more_slots(error: Error) -> Error {
    error.with_advice("53400", "raise `max_replication_slots` and restart the server, or drop a slot")
}

/// Makes a slot that goes with its connection, and begins a transaction that sees all before the position returned.
pub(super) fn create(replication: &mut Client, name: &str) -> Result<u64> {
    replication.execute("begin isolation level repeatable read, read only")?;
    let create = format!("CREATE_REPLICATION_SLOT {name} TEMPORARY LOGICAL pgoutput USE_SNAPSHOT");
    let [_, lsn] = replication.row(&create, &[]).map_err(advise_more_slots)?;
    pgoutput::parse_lsn(&lsn)
}

/// Replaces a temporary slot by a copy that stays.
pub(super) fn make_permanent(replication: &mut Client, temporary: &str, name: &str) -> Result<()> {
    let copy = format!("select pg_copy_logical_replication_slot('{temporary}', '{name}', false)");
    replication.execute(&copy).map_err(advise_more_slots)?;
    replication.execute(&format!("DROP_REPLICATION_SLOT {temporary}"))
}

pub(super) fn start_replication(replication: &mut Client, position: &Position) -> Result<()> {
    // This command's strings have no escapes but the doubled quote.
    replication.execute(&format!(
        "START_REPLICATION SLOT {} LOGICAL {} (proto_version '1', publication_names '{}')",
        Table::quote(&position.slot),
        pgoutput::format_lsn(position.lsn),
        quoted(&position.publications()).replace('\'', "''")
    ))
}

/// Returns the `from` and `where` of a query that finds a permanent slot of this database.
fn named(slot: &str) -> String {
    format!(
        "from pg_replication_slots s where slot_name = {} and database = current_database() and not temporary",
        escape_literal(slot)
    )
}

pub(super) fn exists(client: &mut Client, slot: &str) -> Result<bool> {
    client.holds(&format!("exists (select {})", named(slot)))
}

/// Waits a moment for a slot not to be in use.
fn await_idle(client: &mut Client, slot: &str) -> Result<()> {
    let start = Instant::now();
    let is_active = format!("exists (select {} and active)", named(slot));
    while client.holds(&is_active)? && start.elapsed() < LINGERING {
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// Drops slots as [`drop_idle`] does, but first waits a moment for each to fall idle.
pub(super) fn drop_all(client: &mut Client, slots: &[String]) -> Result<()> {
    for slot in slots {
        await_idle(client, slot)?;
    }
    drop_idle(client, slots)
}

/// Drops those of these slots that are there. It fails if one is in use.
pub(super) fn drop_idle(client: &mut Client, slots: &[String]) -> Result<()> {
    for slot in slots {
        match client.execute(&format!("select pg_drop_replication_slot(slot_name) {}", named(slot))) {
            Err(error) if error.has_state(Error::UNDEFINED_OBJECT) => {}
            outcome => outcome?,
        }
    }
    Ok(())
}

/// Visits a slot's messages from its confirmed position to about `end`, and leaves the slot where it is.
///
/// Returns false if they cannot be had, because the slot or a publication has gone.
pub(super) fn peek(
    client: &mut Client,
    slot: &str,
    publications: &[String],
    end: u64,
    visit: &mut dyn FnMut(Message<'_>) -> Result<()>,
) -> Result<bool> {
    await_idle(client, slot)?;
    let sql = format!(
        "select encode(data, 'hex') from pg_logical_slot_peek_binary_changes( \
         {}, '{}', null, 'proto_version', '1', 'publication_names', {})",
        escape_literal(slot),
        pgoutput::format_lsn(end),
        escape_literal(&quoted(publications))
    );
    // The server decodes it all before it sends any.
    client.patience = Duration::MAX;
    let outcome = client.query(&sql, &[], &mut |row| {
        let [Some(hex)] = row.cells else { return Err(Error::garbled()) };
        let byte = |at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok();
        let bytes: Option<Vec<u8>> = (0..hex.len()).step_by(2).map(byte).collect();
        let bytes = bytes.ok_or_else(Error::garbled)?;
        visit(Message::parse(&bytes)?)
    });
    client.patience = PATIENCE;
    match outcome {
        Err(error) if error.is_loss_of_changes() => Ok(false),
        Err(error) => Err(error),
        Ok(()) => Ok(true),
    }
}

/// Whether a position is in this server's history, and its slot has every change after it.
pub(super) fn can_resume(server: &mut Server, position: &Position) -> Result<bool> {
    let sql = format!(
        "select confirmed_flush_lsn {} and wal_status <> 'lost' and to_jsonb(s) ->> 'invalidation_reason' is null \
         and to_jsonb(s) ->> 'conflicting' is distinct from 'true'",
        named(&position.slot)
    );
    let Some([confirmed]) = server.client.rows(&sql, &[])?.pop() else { return Ok(false) };
    let confirmed = pgoutput::parse_lsn(&confirmed)?;
    if confirmed > position.lsn || server.end_of_log()? < position.lsn {
        return Ok(false);
    }
    let has_restarted = position.started.as_ref().is_some_and(|started| *started != server.facts.started);
    if confirmed == position.lsn || !has_restarted {
        return Ok(true);
    }

    // A slot falls behind when its server crashes, but also when that is restored from a backup and has written another
    // history since. It is the same one if the last transaction before the position is the one that was last received.
    let mut last = None;
    let mut has_changes = false;
    let is_whole =
        peek(&mut server.client, &position.slot, &position.publications(), position.lsn, &mut |message| {
            match message {
                Message::Begin => has_changes = false,
                Message::Change { .. } | Message::Truncate(_) => has_changes = true,
                Message::Commit(commit) if has_changes && commit.start < position.lsn => last = Some(commit),
                _ => {}
            }
            Ok(())
        })?;
    Ok(is_whole && last == position.last.filter(|commit| commit.start >= confirmed))
}
