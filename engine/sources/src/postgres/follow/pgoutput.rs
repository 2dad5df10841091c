//! The messages of logical replication, in version 1 of the `pgoutput` protocol.

use serde::{Deserialize, Serialize};

use crate::postgres::error::{Error, Result};
use crate::postgres::format::TypeId;
use crate::postgres::wire::Wire;

/// What a server that is replicating sends.
pub(super) enum Packet<'a> {
    Message(Message<'a>),
    /// The server has sent all that it has before this position.
    Keepalive {
        lsn: u64,
        wants_answer: bool,
    },
}

/// A message of `pgoutput`.
pub(super) enum Message<'a> {
    Begin,
    Commit(Commit),
    /// Comes before a table's first change, and again when it may have been altered.
    Relation {
        table: u32,
        has_full_identity: bool,
        columns: Vec<SentColumn>,
    },
    Change {
        table: u32,
        change: Change<'a>,
    },
    Truncate(Vec<u32>),
    Other,
}

/// Where and when a transaction was committed, which tells it from any in another history of the same server.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub(super) struct Commit {
    /// The position of its commit record.
    pub start: u64,
    /// The position just after that record.
    pub end: u64,
    pub time: u64,
}

pub(super) struct SentColumn {
    pub name: String,
    pub type_id: TypeId,
    /// Whether it is part of the replica identity.
    pub identifies: bool,
}

/// A change to one row. An old row has nulls outside the replica identity.
pub(super) enum Change<'a> {
    Insert(Tuple<'a>),
    /// The old row is left out if the identity is an index whose columns have not changed.
    Update(Option<Tuple<'a>>, Tuple<'a>),
    Delete(Tuple<'a>),
}

pub(super) type Tuple<'a> = Vec<Cell<'a>>;

#[derive(Clone, Copy)]
pub(super) enum Cell<'a> {
    Sent(Option<&'a str>),
    /// A large value that an update left as it was.
    Unchanged,
}

impl<'a> Packet<'a> {
    /// Reads the body of a `CopyData`.
    pub fn parse(body: &'a [u8]) -> Result<Packet<'a>> {
        let mut wire = Wire(body);
        if wire.u8()? == b'k' {
            let lsn = wire.u64()?;
            let _time = wire.u64()?;
            return Ok(Packet::Keepalive { lsn, wants_answer: wire.u8()? == 1 });
        }
        let _positions_and_time: [u8; 24] = wire.bytes()?;
        Message::parse(wire.0).map(Packet::Message)
    }
}

impl<'a> Message<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Message<'a>> {
        let mut wire = Wire(bytes);
        Ok(match wire.u8()? {
            b'B' => Message::Begin,
            b'C' => {
                let _flags = wire.u8()?;
                Message::Commit(Commit { start: wire.u64()?, end: wire.u64()?, time: wire.u64()? })
            }
            b'R' => {
                let table = wire.u32()?;
                let _schema = wire.name()?;
                let _name = wire.name()?;
                let identity = wire.u8()?;
                let mut columns = Vec::new();
                for _ in 0..wire.u16()? {
                    let identifies = wire.u8()? & 1 == 1;
                    let name = wire.name()?;
                    let oid = wire.u32()?;
                    let modifier = wire.u32()?.cast_signed();
                    columns.push(SentColumn { name, type_id: (oid, modifier), identifies });
                }
                Message::Relation { table, has_full_identity: identity == b'f', columns }
            }
            tag @ (b'I' | b'U' | b'D') => {
                let table = wire.u32()?;
                let first = tuple(&mut wire)?;
                let change = match tag {
                    b'I' => Change::Insert(first),
                    b'D' => Change::Delete(first),
                    _ if wire.0.is_empty() => Change::Update(None, first),
                    _ => Change::Update(Some(first), tuple(&mut wire)?),
                };
                Message::Change { table, change }
            }
            b'T' => {
                let count = wire.u32()?;
                let _options = wire.u8()?;
                let mut tables = Vec::new();
                for _ in 0..count {
                    tables.push(wire.u32()?);
                }
                Message::Truncate(tables)
            }
            _ => Message::Other,
        })
    }
}

fn tuple<'a>(wire: &mut Wire<'a>) -> Result<Tuple<'a>> {
    // This says whether an old row is whole, but goes by the root of a partitioned table, and so may be wrong.
    let _kind = wire.u8()?;
    let mut cells = Vec::new();
    for _ in 0..wire.u16()? {
        cells.push(match wire.u8()? {
            b'n' => Cell::Sent(None),
            b'u' => Cell::Unchanged,
            b't' => Cell::Sent(wire.cell()?),
            _ => return Err(Error::garbled()),
        });
    }
    Ok(cells)
}

/// Makes the message which tells the server that it may forget all before a position, and asks for a reply.
pub(super) fn status(lsn: u64) -> Vec<u8> {
    let lsn = lsn.to_be_bytes();
    // The time is used only to show a lag.
    [&b"r"[..], &lsn, &lsn, &lsn, &[0; 8], &[1]].concat()
}

/// Writes a position as SQL does, such as `16/B374D848`.
pub(super) fn format_lsn(lsn: u64) -> String {
    format!("{:X}/{:X}", lsn >> 32, lsn as u32)
}

pub(super) fn parse_lsn(text: &str) -> Result<u64> {
    let half = |digits| u64::from_str_radix(digits, 16).map_err(|_| Error::garbled());
    let (high, low) = text.split_once('/').ok_or_else(Error::garbled)?;
    Ok(half(high)? << 32 | half(low)?)
}
