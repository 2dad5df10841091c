//! Tables that are followed: a snapshot, and then every transaction after it.
//!
//! The snapshot is taken with a temporary slot, which goes with its connection. Only once a durable engine has
//! stored the rows is that copied to a slot that stays, so a run that fails or is killed leaves none that nobody knows of.
//! Whenever the changes since the stored position cannot be had, or no longer tell all, a new snapshot replaces the rows.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use postgres_protocol::message::frontend::CopyData;
use serde::{Deserialize, Serialize};
use tallyflow::extend::Failure;
use tallyflow::source::{Feed, Reader, Request, Table};
use tallyflow::{Transaction, Value, ValueRef};

use super::address::Address;
use super::catalog::{self, Column, Relation};
use super::changes::{Changes, Mirror};
use super::client::Client;
use super::error::{Error, Result};
use super::pgoutput::{self, Message};
use super::ready;
use crate::typed::Entries;

/// How often the server is told the position, and how long it may be silent.
const HEARTBEAT: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(60);
/// The first and the longest wait before connecting again.
const RETRY: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(5));

/// It is stored, as JSON, as the source's position.
#[derive(Clone, Serialize, Deserialize)]
struct Position {
    /// The cluster's identifier, and each dataset's table.
    system: String,
    tables: Vec<u32>,
    /// The CRC-32 of their columns' names and types, when the snapshot was taken.
    columns: u32,
    slot: String,
    lsn: u64,
}

pub(super) struct Follower {
    address: Address,
    request: Request,
    position: Option<Position>,
    /// Whether the datasets have had rows from it.
    has_loaded: bool,
    /// Whether a change has come with other columns than the snapshot had.
    is_altered: bool,
    session: Option<Session>,
}

struct Session {
    client: Client,
    mirrors: Vec<Arc<Mirror>>,
    publications: Vec<String>,
    /// The slot that took the snapshot, if this connection did.
    temporary: Option<String>,
}

impl Reader for Follower {
    fn load(&mut self, feed: &Feed<'_>, transaction: &mut Transaction) -> std::result::Result<(), Failure> {
        *transaction = std::mem::take(transaction).then(self.attach(feed)?);
        Ok(())
    }

    fn follow(&mut self, feed: &Feed<'_>) -> std::result::Result<(), Failure> {
        let mut pause = RETRY.0;
        loop {
            let start = Instant::now();
            let error = match self.session.take() {
                Some(session) => self.stream(session, feed).err(),
                None => self.attach(feed).and_then(|snapshot| Ok(feed.commit(snapshot)?)).err(),
            };
            match error {
                Some(error) if error.is_passing() => {
                    pause = if start.elapsed() > 4 * RETRY.1 { RETRY.0 } else { pause };
                    if pause < RETRY.1 {
                        self.request.warn(format_args!("{error}; connecting again"));
                    }
                    if !self.request.wait(pause) {
                        return Ok(());
                    }
                    pause = RETRY.1.min(4 * pause);
                }
                Some(error) => return Err(error.into()),
                None => {}
            }
        }
    }
}

impl Follower {
    pub fn new(address: Address, request: Request) -> Result<Follower> {
        let position = match request.position() {
            Some(Value::Text(position)) => Some(serde_json::from_str(position).map_err(Error::new)?),
            _ => None,
        };
        Ok(Follower {
            address,
            has_loaded: request.position().is_some(),
            is_altered: false,
            position,
            request,
            session: None,
        })
    }

    fn can_start_again(&self) -> bool {
        !self.request.datasets().iter().any(|dataset| dataset.declaration().takes_inserts_only())
    }

    fn remember(&self, position: &Position) -> Transaction {
        self.request.remember(Transaction::new(), serde_json::to_string(position).expect("it is plain data"))
    }

    /// Starts a session, and returns the snapshot if it needs one.
    fn attach(&mut self, feed: &Feed<'_>) -> Result<Transaction> {
        let published =
            ready::prepare(&mut Client::connect(&self.address, false, &self.request)?, &self.request)?;
        let mut client = Client::connect(&self.address, true, &self.request)
            .map_err(|error| error.advising("53300", "raise `max_wal_senders` and restart the server"))?;
        let [system] = client.row("IDENTIFY_SYSTEM", &[])?;
        let (tables, publications): (Vec<_>, Vec<_>) =
            published.into_iter().map(|table| (table.oid, table.publication)).unzip();
        let mut session = Session { client, mirrors: Vec::new(), publications, temporary: None };
        self.describe(&mut session, &tables)?;

        let obstacle = match &self.position {
            None => Some("it has no position"),
            Some(old) if old.system != system || old.tables != tables => {
                Some("its tables are not the same ones")
            }
            Some(old)
                if self.is_altered
                    || (old.columns != checksum(&session.mirrors) && self.can_start_again()) =>
            {
                Some("a table's columns have changed")
            }
            Some(old) => (!has_changes(&mut session.client, old)?)
                .then_some("the server no longer has the changes that it missed"),
        };
        let snapshot = match obstacle {
            None => Transaction::new(),
            Some(obstacle) if self.has_loaded && !self.can_start_again() => {
                return Err(Error::new(format!(
                    "{obstacle}, and a dataset that takes inserts only cannot be loaded again"
                )));
            }
            Some(obstacle) => {
                if self.position.is_some() {
                    self.request.warn(format_args!("{obstacle}, so it takes a new snapshot"));
                }
                self.snapshot(&mut session, system, tables, feed)?
            }
        };
        self.session = Some(session);
        Ok(snapshot)
    }

    fn describe(&self, session: &mut Session, tables: &[u32]) -> Result<Vec<Relation>> {
        let relations = tables
            .iter()
            .map(|oid| catalog::describe(&mut session.client, *oid))
            .collect::<Result<Vec<_>>>()?;
        let mirrors = self.request.datasets().iter().zip(&relations).map(|(dataset, relation)| Mirror {
            dataset: dataset.name().into(),
            oid: relation.oid,
            columns: relation.columns.iter().filter(|column| !column.is_generated).cloned().collect(),
            key: dataset.declaration().key().into(),
        });
        session.mirrors = mirrors.map(Arc::new).collect();
        Ok(relations)
    }

    fn snapshot(
        &mut self,
        session: &mut Session,
        system: String,
        tables: Vec<u32>,
        feed: &Feed<'_>,
    ) -> Result<Transaction> {
        let new_name =
            || format!("tallyflow_{:016x}", RandomState::new().hash_one(std::time::SystemTime::now()));
        let temporary = new_name();
        // Replication ignores row security, so a snapshot that it would filter is to be refused.
        session.client.execute("set row_security = off; set statement_timeout = 0")?;
        session.client.execute("begin isolation level repeatable read, read only")?;
        let create = format!("CREATE_REPLICATION_SLOT {temporary} TEMPORARY LOGICAL pgoutput USE_SNAPSHOT");
        let [_, lsn] = session.client.row(&create, &[]).map_err(more_slots)?;

        let (relations, mut transaction) = (self.describe(session, &tables)?, Transaction::new());
        for (at, relation) in relations.iter().enumerate() {
            if self.has_loaded {
                transaction = transaction.clear(&session.mirrors[at].dataset);
            }
            self.copy(session, at, relation, &mut transaction, feed)?;
        }
        session.client.execute("commit")?;

        let slot = match &self.position {
            _ if !self.request.is_durable() => temporary.clone(),
            Some(old) if old.system == system => old.slot.clone(),
            _ => new_name(),
        };
        let lsn = pgoutput::position(&lsn).ok_or_else(Error::garbled)?;
        let position = Position { system, tables, columns: checksum(&session.mirrors), slot, lsn };
        let transaction = transaction.then(self.remember(&position));
        (self.position, session.temporary) = (Some(position), Some(temporary));
        (self.has_loaded, self.is_altered) = (true, false);
        Ok(transaction)
    }

    fn copy(
        &self,
        session: &mut Session,
        at: usize,
        relation: &Relation,
        transaction: &mut Transaction,
        feed: &Feed<'_>,
    ) -> Result<()> {
        let (Mirror { dataset, columns, .. }, binding) =
            (&*session.mirrors[at], &self.request.datasets()[at]);
        for column in relation.columns.iter().filter(|column| column.is_generated) {
            self.request.warn(format_args!(
                "`{}` is a generated column, which replication does not send, so it is left out",
                column.name
            ));
        }
        let list = |names: &mut dyn Iterator<Item = &String>| {
            Vec::from_iter(names.map(|name| Table::quote(name))).join(", ")
        };
        let (names, order) =
            (list(&mut columns.iter().map(|column| &column.name)), list(&mut relation.table.order.iter()));
        let origin = format!("table `{}`", binding.required("table")?);
        let (mut load, mut count) = (transaction.load(dataset, &origin), 0);
        load.count_rows();
        columns.iter().for_each(|column| load.column(&column.name, column.ty));
        session.client.query(
            &format!("select {names} from {} order by {order}", relation.table.quoted_name()),
            &[],
            &mut |cells| {
                let values = Vec::from_iter(
                    columns.iter().zip(cells).map(|(column, cell)| catalog::value(*cell, column.ty)),
                );
                let row = Entries(columns.iter().map(|column| &column.name).zip(&values));
                count += 1;
                if binding.skips_bad_records()
                    && let Err(refusal) = feed.check(Transaction::new().insert(dataset, &row))
                {
                    let cause = crate::typed::cause(&refusal);
                    return Ok(self
                        .request
                        .bad_record(dataset, format_args!("{origin}, row {count}: {cause}"))?);
                }
                load.push(count, values.iter().map(ValueRef::from));
                Ok(if count.is_multiple_of(8_192) { self.request.progress(count, None) } else { Ok(()) }?)
            },
        )
    }

    /// Commits the server's transactions. It returns without an error when it needs a new snapshot.
    fn stream(&mut self, mut session: Session, feed: &Feed<'_>) -> Result<()> {
        let (mut position, is_durable) =
            (self.position.clone().expect("a session has a position"), self.request.is_durable());
        start(&mut session, &position, is_durable)?;
        let Session { client, mirrors, .. } = &mut session;
        // The open transaction, and how far the server has got with nothing for us.
        let (mut open, mut passed, mut last_told) = (None::<Changes>, position.lsn, Instant::now());
        loop {
            let body = match client.receive()? {
                Some((b'd', body)) => Some(body),
                Some(_) => return Err(std::io::Error::other("the server ended the replication").into()),
                None => client.require_heard(PATIENCE).and(Ok(None))?,
            };
            let mut is_asked = false;
            match body.as_deref().map_or(Ok(Message::Other), pgoutput::parse)? {
                Message::Begin => open = Some(Changes::default()),
                Message::Relation(oid, sent) => {
                    for mirror in mirrors.iter_mut().filter(|mirror| mirror.oid == oid) {
                        let known = mirror.columns.iter().map(|column| (&column.name, &column.declared));
                        if known.eq(sent.iter().map(|(name, declared)| (name, declared))) {
                            continue;
                        }
                        // A default fills a new column in every row, and no change says so.
                        if self.can_start_again() {
                            self.is_altered = true;
                            return Ok(());
                        }
                        self.request.warn(format_args!(
                            "the columns of `{}` have changed, and its older rows stay as they were",
                            mirror.dataset
                        ));
                        Arc::make_mut(mirror).adopt(&sent);
                    }
                }
                Message::Change { table, is_insert, old, new } => {
                    for mirror in mirrors.iter().filter(|mirror| mirror.oid == table) {
                        open.as_mut().ok_or_else(Error::garbled)?.push(
                            mirror,
                            is_insert,
                            old.as_ref(),
                            new.as_ref(),
                        )?;
                    }
                }
                Message::Truncate(tables) => {
                    for mirror in mirrors.iter().filter(|mirror| tables.contains(&mirror.oid)) {
                        open.as_mut().ok_or_else(Error::garbled)?.clear(mirror);
                    }
                }
                Message::Commit(lsn) => match open.take().filter(|changes| !changes.is_empty()) {
                    Some(changes) => {
                        position.lsn = lsn;
                        changes.commit(
                            || self.remember(&position),
                            &pgoutput::spell(lsn),
                            &self.request,
                            feed,
                        )?;
                        self.position = Some(position.clone());
                    }
                    None => passed = lsn,
                },
                Message::Keepalive(lsn, asks) => {
                    (passed, is_asked) = (if open.is_none() { lsn } else { passed }, asks)
                }
                Message::Other => {}
            }
            if is_asked || last_told.elapsed() >= HEARTBEAT {
                // Without this, writes to other tables would pile up behind the slot.
                if passed > position.lsn {
                    position.lsn = passed;
                    feed.commit(if is_durable { self.remember(&position) } else { Transaction::new() })?;
                    self.position = Some(position.clone());
                }
                let status = CopyData::new(bytes::Bytes::from(pgoutput::status(position.lsn)))?;
                client.send(|out| {
                    status.write(out);
                    Ok(())
                })?;
                last_told = Instant::now();
            }
        }
    }
}

/// Makes the slot one that stays if it must, and starts to replicate.
fn start(session: &mut Session, Position { slot, lsn, .. }: &Position, is_durable: bool) -> Result<()> {
    let (client, slot_text) = (&mut session.client, literal(slot));
    if let Some(temporary) = session.temporary.take().filter(|_| is_durable) {
        if !client
            .rows::<0>(&format!("select from pg_replication_slots where slot_name = {slot_text}"), &[])?
            .is_empty()
        {
            client.execute(&format!("DROP_REPLICATION_SLOT {} WAIT", Table::quote(slot)))?;
        }
        client
            .execute(&format!("select pg_copy_logical_replication_slot('{temporary}', {slot_text}, false)"))
            .map_err(more_slots)?;
        client.execute(&format!("DROP_REPLICATION_SLOT {temporary}"))?;
    }
    let publications = Vec::from_iter(session.publications.iter().map(|name| Table::quote(name))).join(",");
    client.execute(&format!(
        "START_REPLICATION SLOT {} LOGICAL {} (proto_version '1', publication_names {})",
        Table::quote(slot),
        pgoutput::spell(*lsn),
        literal(&publications)
    ))
}

/// Whether the slot is there, and has every change after the position.
fn has_changes(client: &mut Client, Position { slot, lsn, .. }: &Position) -> Result<bool> {
    let sql = format!(
        "select from pg_replication_slots where slot_name = {} and not temporary and wal_status <> 'lost' \
         and confirmed_flush_lsn <= '{lsn}' and pg_current_wal_lsn() >= '{lsn}'",
        literal(slot),
        lsn = pgoutput::spell(*lsn)
    );
    Ok(!client.rows::<0>(&sql, &[])?.is_empty())
}

fn more_slots(error: Error) -> Error {
    error.advising("53400", "raise `max_replication_slots` and restart the server, or drop a slot")
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn checksum(mirrors: &[Arc<Mirror>]) -> u32 {
    let columns = mirrors.iter().flat_map(|mirror| &mirror.columns);
    let spelt =
        columns.map(|Column { name, declared: (ty, modifier), .. }| format!("{name}\0{ty} {modifier}\0"));
    crc32fast::hash(String::from_iter(spelt).as_bytes())
}
