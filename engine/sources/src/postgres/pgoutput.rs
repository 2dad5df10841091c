//! The messages of logical replication, in version 1 of the `pgoutput` protocol.

use super::error::{Error, Result};
use super::wire::Wire;

pub(super) enum Message<'a> {
    Begin,
    /// With the position just after the transaction.
    Commit(u64),
    /// Comes before a table's first change, and again when it may have been altered. A column has its name, type and modifier.
    Relation(u32, Vec<(String, (u32, i32))>),
    /// An insert has only a new row and a delete only an old one. An update may have both.
    Change {
        table: u32,
        is_insert: bool,
        old: Option<Tuple<'a>>,
        new: Option<Tuple<'a>>,
    },
    Truncate(Vec<u32>),
    /// The server has sent all that it has before this position. The flag asks for an answer.
    Keepalive(u64, bool),
    Other,
}

pub(super) struct Tuple<'a> {
    /// `None` for a large value that an update left as it was, and so did not send.
    pub cells: Vec<Option<Option<&'a str>>>,
    /// Whether it has only the key, with nulls for the rest.
    pub is_key: bool,
}

/// Reads the body of a `CopyData`.
pub(super) fn parse(body: &[u8]) -> Result<Message<'_>> {
    let mut wire = Wire(body);
    if wire.u8()? == b'k' {
        let (position, _time) = (wire.u64()?, wire.u64()?);
        return Ok(Message::Keepalive(position, wire.u8()? == 1));
    }
    let _positions_and_time: [u8; 24] = wire.bytes()?;
    Ok(match wire.u8()? {
        b'B' => Message::Begin,
        b'C' => {
            let (_flags, _start) = (wire.u8()?, wire.u64()?);
            Message::Commit(wire.u64()?)
        }
        b'R' => {
            let (table, _schema, _name, _identity) = (wire.u32()?, wire.name()?, wire.name()?, wire.u8()?);
            let columns = (0..wire.u16()?).map(|_| {
                let _is_key = wire.u8()?;
                Ok((wire.name()?, (wire.u32()?, wire.u32()?.cast_signed())))
            });
            Message::Relation(table, columns.collect::<Result<_>>()?)
        }
        tag @ (b'I' | b'U' | b'D') => {
            let (table, mut old, mut new) = (wire.u32()?, None, None);
            while !wire.0.is_empty() {
                let kind = wire.u8()?;
                let cells = (0..wire.u16()?).map(|_| match wire.u8()? {
                    b'n' => Ok(Some(None)),
                    b'u' => Ok(None),
                    b't' => wire.cell().map(Some),
                    _ => Err(Error::garbled()),
                });
                let tuple = Tuple { cells: cells.collect::<Result<_>>()?, is_key: kind == b'K' };
                *if kind == b'N' { &mut new } else { &mut old } = Some(tuple);
            }
            Message::Change { table, is_insert: tag == b'I', old, new }
        }
        b'T' => {
            let (count, _options) = (wire.u32()?, wire.u8()?);
            Message::Truncate((0..count).map(|_| wire.u32()).collect::<Result<_>>()?)
        }
        _ => Message::Other,
    })
}

/// Tells the server that it may forget all before a position, and asks it to say where it has got to.
pub(super) fn status(position: u64) -> Vec<u8> {
    let position = position.to_be_bytes();
    // The time is used only to show a lag.
    [&b"r"[..], &position, &position, &position, &[0; 8], &[1]].concat()
}

/// A position as SQL writes it.
pub(super) fn spell(position: u64) -> String {
    format!("{:X}/{:X}", position >> 32, position as u32)
}

pub(super) fn position(text: &str) -> Option<u64> {
    let (high, low) = text.split_once('/')?;
    Some(u64::from_str_radix(high, 16).ok()? << 32 | u64::from_str_radix(low, 16).ok()?)
}
