//! One file of records, appended in groups that are each there whole or not at all.
//!
//! ```text
//! header | frame, frame (ends a group) | frame (ends a group) | what a crash left half written, or zeros
//! ```
//!
//! The header has a length that is known to be on disk, and is brought up to date after a sync. So a bad
//! frame before that length is damage, and one after it is a write that a crash cut short.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::disk::Disk;
use super::record::Record;
use crate::data::{Code, Error, Result};

const MAGIC: &[u8; 12] = b"tallyflow\r\n\0";
const FORMAT: u32 = 2;
/// The magic and the format, and then the two lengths, each pair with its checksum.
const HALF: usize = 20;
const HEADER: u64 = 2 * HALF as u64;
/// A frame starts with its checksum, its payload's length, and whether it ends a group.
const FRAME: usize = 13;
/// Records go to the file once there are this many bytes of them.
const BUFFER: usize = 1 << 18;
/// A sync is faster if it need not also record a new length, so small groups are written over zeros.
const PADDING: usize = 1 << 17;
/// A new header is a second page for the next sync to write, so in a run of small groups it is left this far behind.
const LAG: Duration = Duration::from_millis(10);

/// The most that a draft writes between two syncs.
const BACKLOG: u64 = 4 << 20;

pub(crate) struct Journal {
    path: PathBuf,
    disk: Arc<Disk>,
    format: u32,
    /// The length to which frames have been written.
    written: u64,
    /// The length to which zeros have been written after them.
    padded: u64,
    /// The length that the header has.
    confirmed: u64,
    /// When the header was last written.
    confirmed_at: Instant,
    /// The length that it had when it was last written anew.
    base: u64,
    /// The frame that is being filled.
    frame: Vec<u8>,
    /// The first failure since the last sync.
    error: Option<io::Error>,
}

pub(crate) fn io_error(doing: &str, path: &Path, error: &impl Display) -> Error {
    Error::new(Code::Storage, format!("cannot {doing} {}: {error}", path.display()))
}

impl Journal {
    fn new(path: &Path, file: File, len: u64, base: u64) -> Journal {
        Journal {
            path: path.into(),
            disk: Arc::new(Disk::new(file, len)),
            format: FORMAT,
            written: len,
            padded: len,
            confirmed: len,
            confirmed_at: Instant::now(),
            base,
            frame: vec![0; FRAME],
            error: None,
        }
    }

    /// One in an empty file, which is to be filled, [completed](Journal::complete) and [put in place](Journal::rename).
    pub fn create(path: &Path, file: File) -> Journal {
        Journal::new(path, file, HEADER, HEADER)
    }

    /// Opens one, and takes off whatever follows its last whole group. If it is refused, it is left as it is.
    pub fn open(path: &Path) -> Result<Journal> {
        let failed = |error| io_error("open", path, &error);
        let mut file = File::options().read(true).write(true).open(path).map_err(failed)?;
        let len = file.metadata().map_err(failed)?.len();
        let mut header = Vec::new();
        (&mut file).take(HEADER).read_to_end(&mut header).map_err(failed)?;
        let (format, confirmed, base) = read_header(&header, path)?;
        if len < confirmed {
            return Err(damaged(path, format_args!("it is cut off at {len} of its {confirmed} bytes")));
        }

        // A crash leaves the header behind, so whole groups may follow the length that it has.
        let mut frames = Frames::new(&file, confirmed, len).map_err(failed)?;
        let mut end = confirmed;
        while let Some(ends_group) = frames.next().map_err(failed)? {
            if ends_group {
                end = frames.offset;
            }
        }
        let mut journal = Journal::new(path, file, end, base);
        journal.format = format;
        if len > confirmed {
            journal.disk.file.set_len(end).map_err(failed)?;
            journal.disk.file.sync_data().map_err(failed)?;
            journal.confirm().map_err(failed)?;
        }
        Ok(journal)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its length, with all that has been appended.
    pub fn len(&self) -> u64 {
        self.written + (self.frame.len() - FRAME) as u64
    }

    pub fn needs_migration(&self) -> bool {
        self.format < FORMAT
    }

    /// Syncs what a migration has appended, and only then has the header name the present format.
    pub fn raise_format(&mut self) -> Result<()> {
        self.sync()?;
        self.format = FORMAT;
        self.confirm().map_err(|error| self.cannot_write(&error))?;
        self.disk.file.sync_data().map_err(|error| self.cannot_write(&error))
    }

    pub fn base(&self) -> u64 {
        self.base
    }

    /// The length that is known to be on disk.
    #[inline]
    fn synced(&self) -> u64 {
        self.disk.synced.load(Ordering::SeqCst)
    }

    /// Notes that all that has been written is, or will be before anything relies on that.
    fn set_synced(&mut self) {
        self.disk.ended.store(self.written, Ordering::SeqCst);
        self.disk.synced.store(self.written, Ordering::SeqCst);
    }

    #[inline]
    pub fn is_synced(&self) -> bool {
        self.len() == self.synced() && self.error.is_none()
    }

    /// Whether anything has been appended since the last group ended.
    pub fn has_open_group(&self) -> bool {
        self.len() > self.disk.ended.load(Ordering::SeqCst)
    }

    /// How many times it has waited for the disk.
    pub fn syncs(&self) -> u64 {
        self.disk.syncs.load(Ordering::Relaxed)
    }

    /// Adds a record to the open group. If that fails, the next sync says so.
    pub fn append(&mut self, record: &Record<'_>) {
        if self.frame.len() >= BUFFER {
            self.write_frame(false);
        }
        self.frame =
            postcard::to_extend(record, std::mem::take(&mut self.frame)).expect("a record serialises");
    }

    /// Adds some records to the open group, likewise.
    pub fn append_all(&mut self, records: Encoded) {
        for frame in records.frames {
            if self.frame.len() >= BUFFER {
                self.write_frame(false);
            }
            self.frame.extend(frame);
        }
    }

    /// Fills in the head of the open frame, and writes it out. A failure is kept for the next sync.
    fn write_frame(&mut self, ends_group: bool) {
        let len = self.frame.len();
        self.frame[4..12].copy_from_slice(&((len - FRAME) as u64).to_le_bytes());
        self.frame[12] = ends_group.into();
        let checksum = crc32fast::hash(&self.frame[4..]);
        self.frame[..4].copy_from_slice(&checksum.to_le_bytes());
        if self.error.is_none() {
            self.error = write_at(&self.disk.file, self.written, &self.frame).err();
        }
        self.written += len as u64;
        self.frame.truncate(FRAME);
        self.frame.shrink_to(2 * BUFFER);
    }

    /// Ends the open group, and waits until it is on disk. After a failure the journal must only be dropped.
    pub fn sync(&mut self) -> Result<()> {
        self.write_group()?()?;
        self.confirm_if_due();
        Ok(())
    }

    /// Ends the open group, and returns a way for any thread to wait until it is on disk.
    pub fn end_group(&mut self) -> Result<impl FnOnce() -> Result<()> + Send + use<>> {
        self.confirm_if_due();
        self.write_group()
    }

    fn write_group(&mut self) -> Result<impl FnOnce() -> Result<()> + Send + use<>> {
        if self.has_open_group() {
            self.write_frame(true);
            let is_small_group = self.written - self.disk.ended.load(Ordering::SeqCst) < PADDING as u64 / 16;
            if self.written > self.padded && is_small_group {
                // A full disk may have room for the group and none for this.
                _ = write_at(&self.disk.file, self.written, &vec![0; PADDING]);
                self.padded = self.written + PADDING as u64;
            }
        }
        if let Some(error) = self.error.take() {
            return Err(self.cannot_write(&error));
        }
        self.disk.ended.store(self.written, Ordering::SeqCst);
        let (disk, path, len) = (Arc::clone(&self.disk), self.path.clone(), self.written);
        Ok(move || disk.sync(len).map_err(|cause| io_error("write to", &path, &cause)))
    }

    fn confirm_if_due(&mut self) {
        if self.confirmed < self.synced() && self.confirmed_at.elapsed() >= LAG {
            // The groups are safe without this, which the next sync takes to the disk.
            _ = self.confirm();
        }
    }

    /// Writes a header that has the synced length. It does not wait for the disk.
    fn confirm(&mut self) -> io::Result<()> {
        self.confirmed = self.synced();
        self.confirmed_at = Instant::now();
        let identity = [&MAGIC[..], &self.format.to_le_bytes()].concat();
        let lengths = [self.confirmed, self.base].map(u64::to_le_bytes).concat();
        let with_checksum = |half: &[u8]| [half, &crc32fast::hash(half).to_le_bytes()].concat();
        let header = [with_checksum(&identity), with_checksum(&lengths)].concat();
        write_at(&self.disk.file, 0, &header)
    }

    fn cannot_write(&self, error: &io::Error) -> Error {
        io_error("write to", &self.path, error)
    }

    /// Has what a draft has written so far go to the disk, if that is much. A large backlog would hold up other syncs.
    pub fn flush_draft(&mut self) -> Result<()> {
        if self.written - self.synced() >= BACKLOG {
            self.disk.file.sync_data().map_err(|error| self.cannot_write(&error))?;
            self.set_synced();
        }
        Ok(())
    }

    /// Syncs all of a new journal.
    pub fn complete(&mut self) -> Result<()> {
        self.write_frame(true);
        self.set_synced();
        self.base = self.written;
        if let Some(error) = self.error.take() {
            return Err(self.cannot_write(&error));
        }
        self.confirm().map_err(|error| self.cannot_write(&error))?;
        self.disk.file.sync_all().map_err(|error| self.cannot_write(&error))
    }

    /// Gives it the name of the one that it replaces. The caller then syncs the folder.
    pub fn rename(&mut self, path: &Path) -> Result<()> {
        std::fs::rename(&self.path, path).map_err(|error| io_error("replace", path, &error))?;
        self.path = path.into();
        Ok(())
    }

    /// What it has on disk now, for any thread to read while it goes on growing.
    pub fn records(&self) -> Result<Records> {
        let file = File::open(&self.path).map_err(|error| io_error("read", &self.path, &error))?;
        Ok(Records { path: self.path.clone(), file, end: self.synced() })
    }

    /// Has a complete draft follow on with the groups that another journal has from an offset on.
    pub fn copy_groups(&mut self, from: &Records, offset: u64) -> Result<()> {
        let copy = || {
            (&from.file).seek(SeekFrom::Start(offset))?;
            (&self.disk.file).seek(SeekFrom::Start(self.written))?;
            io::copy(&mut (&from.file).take(from.end - offset), &mut &self.disk.file)
        };
        if copy().map_err(|error| self.cannot_write(&error))? != from.end - offset {
            return Err(damaged(&from.path, "it has been cut off"));
        }
        self.written += from.end - offset;
        self.set_synced();
        self.confirm().map_err(|error| self.cannot_write(&error))?;
        self.disk.file.sync_data().map_err(|error| self.cannot_write(&error))
    }
}

/// Records that are ready for a journal on another thread.
#[derive(Default)]
pub(crate) struct Encoded {
    /// Each has whole records, and is about as long as a frame.
    frames: Vec<Vec<u8>>,
}

impl Encoded {
    pub fn append(&mut self, record: &Record<'_>) {
        let frame = self.frames.pop_if(|frame| frame.len() < BUFFER).unwrap_or_default();
        self.frames.push(postcard::to_extend(record, frame).expect("a record serialises"));
    }
}

/// The part of a journal that was on disk at some time.
pub(crate) struct Records {
    path: PathBuf,
    file: File,
    end: u64,
}

impl Records {
    pub fn len(&self) -> u64 {
        self.end
    }

    /// Visits every record, with the length of the journal up to the end of its frame.
    pub fn read(&self, mut visit: impl FnMut(Record<'_>, u64) -> Result<()>) -> Result<()> {
        let failed = |error| io_error("read", &self.path, &error);
        let mut frames = Frames::new(&self.file, HEADER, self.end).map_err(failed)?;
        while frames.offset < self.end {
            let start = frames.offset;
            let bad =
                || damaged(&self.path, format_args!("the frame at byte {start} is not as it was written"));
            frames.next().map_err(failed)?.ok_or_else(bad)?;
            let mut rest = &frames.payload[..];
            while !rest.is_empty() {
                let (record, after) = postcard::take_from_bytes(rest).map_err(|_| bad())?;
                rest = after;
                visit(record, frames.offset)?;
            }
        }
        Ok(())
    }
}

impl Drop for Journal {
    /// Takes off the zeros, and any group that failed, and confirms the rest. Opening does the same if this cannot.
    fn drop(&mut self) {
        self.disk.close();
        if self.written.max(self.padded) > self.synced() {
            _ = self.disk.file.set_len(self.synced());
        }
        if self.confirmed < self.synced() {
            _ = self.confirm();
        }
    }
}

fn write_at(mut file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    file.seek(SeekFrom::Start(offset))?;
    file.write_all(bytes)
}

pub(crate) fn damaged(path: &Path, cause: impl Display) -> Error {
    Error::new(Code::Damaged, format!("{} is damaged: {cause}; restore it from a copy", path.display()))
}

/// The format, the confirmed length, and the base.
fn read_header(header: &[u8], path: &Path) -> Result<(u32, u64, u64)> {
    let half = |at: usize| {
        let (half, checksum) = header.get(at..at + HALF)?.split_first_chunk::<16>()?;
        (crc32fast::hash(half).to_le_bytes() == checksum).then_some(*half)
    };
    let bad = || damaged(path, "it does not start with a journal's header");
    let [magic @ .., a, b, c, d] = half(0).ok_or_else(bad)?;
    let format = u32::from_le_bytes([a, b, c, d]);
    if magic != *MAGIC {
        return Err(bad());
    }
    if !(1..=FORMAT).contains(&format) {
        let message = format!(
            "{} is in format {format}, but this release reads only formats up to {FORMAT}; open it with a later one",
            path.display()
        );
        return Err(Error::new(Code::UnknownFormat, message));
    }
    let lengths = u128::from_le_bytes(half(HALF).ok_or_else(bad)?);
    let confirmed = lengths as u64;
    let base = (lengths >> 64) as u64;
    Ok((format, confirmed, base))
}

/// Reads the frames between two offsets.
struct Frames<'a> {
    reader: BufReader<&'a File>,
    offset: u64,
    end: u64,
    payload: Vec<u8>,
}

impl<'a> Frames<'a> {
    fn new(mut file: &'a File, offset: u64, end: u64) -> io::Result<Self> {
        file.seek(SeekFrom::Start(offset))?;
        Ok(Frames { reader: BufReader::with_capacity(1 << 16, file), offset, end, payload: Vec::new() })
    }

    /// Moves past the next frame and returns whether it ends a group, unless there is no whole and sound one.
    fn next(&mut self) -> io::Result<Option<bool>> {
        let Some(room) = self.end.checked_sub(self.offset + FRAME as u64) else { return Ok(None) };
        let mut head = [0; FRAME];
        self.reader.read_exact(&mut head)?;
        let [a, b, c, d, len @ .., ends_group] = head;
        let len = u64::from_le_bytes(len);
        if len > room {
            return Ok(None);
        }
        self.payload.resize(len as usize, 0);
        self.reader.read_exact(&mut self.payload)?;
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(&head[4..]);
        checksum.update(&self.payload);
        if checksum.finalize() != u32::from_le_bytes([a, b, c, d]) {
            return Ok(None);
        }
        self.offset += FRAME as u64 + len;
        Ok(Some(ends_group != 0))
    }
}
