//! The bytes of a journal: its header, and the frames that hold its records.

use std::io::{self, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use super::faults::{damaged, io_error};
use super::files::{File, Span};
use crate::data::{Code, Error, Result};

const MAGIC: &[u8; 12] = b"tallyflow\r\n\0";
pub(super) const FORMAT: u32 = 2;

/// The magic and the format, and then the two lengths, each pair with its checksum.
const HALF: usize = 20;
pub(super) const HEADER: u64 = 2 * HALF as u64;

/// A frame starts with its checksum, its payload's length, and whether it ends a group.
pub(super) const FRAME: usize = 13;

#[derive(Clone, Copy)]
pub(super) struct Header {
    pub format: u32,
    /// A length that is known to be on disk.
    pub confirmed: u64,
    /// The end of the first group, which a checkpoint wrote.
    pub base: u64,
}

impl Header {
    pub fn to_bytes(self) -> Vec<u8> {
        let identity = [&MAGIC[..], &self.format.to_le_bytes()].concat();
        let lengths = [self.confirmed, self.base].map(u64::to_le_bytes).concat();
        let with_checksum = |half: &[u8]| [half, &crc32fast::hash(half).to_le_bytes()].concat();
        [with_checksum(&identity), with_checksum(&lengths)].concat()
    }

    pub fn read(file: &dyn File, path: &Path) -> Result<Header> {
        let bad = || damaged(path, "it does not start with a journal's header");
        let format = Header::read_format(file, path)?.ok_or_else(bad)?;
        let lengths = u128::from_le_bytes(read_half(file, HALF, path)?.ok_or_else(bad)?);
        Ok(Header { format, confirmed: lengths as u64, base: (lengths >> 64) as u64 })
    }

    /// The format alone, unless that is damaged. It refuses a later one.
    pub fn read_format(file: &dyn File, path: &Path) -> Result<Option<u32>> {
        let Some([magic @ .., a, b, c, d]) = read_half(file, 0, path)? else { return Ok(None) };
        let format = u32::from_le_bytes([a, b, c, d]);
        if magic == *MAGIC && !(1..=FORMAT).contains(&format) {
            let message = format!(
                "{} is in format {format}, but this release reads only formats up to {FORMAT}; open it with a later one",
                path.display()
            );
            return Err(Error::new(Code::UnknownFormat, message));
        }
        Ok((magic == *MAGIC).then_some(format))
    }
}

fn read_half(file: &dyn File, at: usize, path: &Path) -> Result<Option<[u8; 16]>> {
    let mut bytes = [0; HALF];
    match file.read_at(at as u64, &mut bytes) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
        outcome => outcome.map_err(|error| io_error("read", path, &error))?,
    }
    let [half @ .., a, b, c, d] = bytes;
    Ok((crc32fast::hash(&half).to_le_bytes() == [a, b, c, d]).then_some(half))
}

/// Fills in the head of a frame, whose payload follows that.
pub(super) fn seal(frame: &mut [u8], ends_group: bool) {
    let len = (frame.len() - FRAME) as u64;
    frame[4..12].copy_from_slice(&len.to_le_bytes());
    frame[12] = ends_group.into();
    let checksum = crc32fast::hash(&frame[4..]);
    frame[..4].copy_from_slice(&checksum.to_le_bytes());
}

/// The length of the payload that a frame's head gives.
pub(super) fn payload_len([_, _, _, _, len @ .., _]: [u8; FRAME]) -> u64 {
    u64::from_le_bytes(len)
}

/// Reads the frames between two offsets.
pub(super) struct Frames {
    reader: BufReader<Span>,
    pub offset: u64,
    end: u64,
    pub payload: Vec<u8>,
}

impl Frames {
    pub fn new(file: &Arc<dyn File>, offset: u64, end: u64) -> Frames {
        let span = Span { file: Arc::clone(file), offset, end: end.max(offset) };
        Frames { reader: BufReader::with_capacity(1 << 16, span), offset, end, payload: Vec::new() }
    }

    /// Moves past the next frame and returns whether it ends a group, unless there is no whole and sound one.
    pub fn next(&mut self) -> io::Result<Option<bool>> {
        let Some(room) = self.end.checked_sub(self.offset + FRAME as u64) else { return Ok(None) };
        let mut head = [0; FRAME];
        self.reader.read_exact(&mut head)?;
        let len = payload_len(head);
        if len > room {
            return Ok(None);
        }
        self.payload.resize(len as usize, 0);
        self.reader.read_exact(&mut self.payload)?;
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(&head[4..]);
        checksum.update(&self.payload);
        if checksum.finalize().to_le_bytes() != head[..4] {
            return Ok(None);
        }
        self.offset += FRAME as u64 + len;
        Ok(Some(head[12] != 0))
    }

    /// Goes through the sound frames, and returns the end of the last whole group.
    pub fn last_group_end(mut self) -> io::Result<u64> {
        let mut end = self.offset;
        while let Some(ends_group) = self.next()? {
            if ends_group {
                end = self.offset;
            }
        }
        Ok(end)
    }
}
