//! One file of records, appended in groups that are each there whole or not at all.
//!
//! ```text
//! header | frame, frame (ends a group) | frame (ends a group) | what a crash left half written, or zeros
//! ```
//!
//! The header has a length that is known to be on disk, and is brought up to date after a sync. So a bad
//! frame before that length is damage, and one after it is a write that a crash cut short.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::disk::Disk;
use super::faults::{damaged, io_error, is_for_want_of_room};
use super::files::{File, Span};
use super::frames::{FORMAT, FRAME, Frames, HEADER, Header, seal};
use super::record::Record;
use crate::data::{Code, Error, Result};

/// Records go to the file once there are this many bytes of them.
const BUFFER: usize = 1 << 18;
/// Groups are written over zeros. A full disk then refuses the zeros, before any work is done, and a sync is faster since
/// it need not record a new length.
static ZEROS: [u8; 1 << 17] = [0; 1 << 17];
/// A new header is a second page for the next sync to write, so in a run of small groups it is left this far behind.
const LAG: Duration = Duration::from_millis(10);

/// The most of a draft that is left for a later sync to wait behind.
pub(super) const BACKLOG: u64 = 4 << 20;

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
    /// The length of its first group, which has its checkpoint.
    base: u64,
    /// The frame that is being filled.
    frame: Vec<u8>,
    /// The first failure since the last sync.
    error: Option<io::Error>,
}

impl Journal {
    fn new(path: &Path, file: Arc<dyn File>, len: u64, base: u64) -> Journal {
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

    /// One in an empty file, which is to be filled, [completed](Journal::complete) and [put in place](super::folder::Folder::adopt).
    pub fn create(path: &Path, file: Arc<dyn File>) -> Journal {
        Journal::new(path, file, HEADER, HEADER)
    }

    /// Opens one, and takes off whatever follows its last whole group. If it is refused, it is left as it is.
    pub fn open(path: &Path, file: Arc<dyn File>) -> Result<Journal> {
        let failed = |error| io_error("open", path, &error);
        let (header, records) = Records::of(path, &file)?;
        let mut journal = Journal::new(path, file, records.end, header.base);
        journal.format = header.format;
        let has_more = journal.disk.file.size().map_err(failed)? > header.confirmed;
        if has_more {
            journal.disk.file.set_size(records.end).map_err(failed)?;
        }
        // The last engine may not have synced its last groups, or the removal of one that failed.
        journal.disk.file.sync().map_err(failed)?;
        if has_more {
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
        self.confirm().map_err(|error| self.cannot_write(&error))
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

    /// Sees that so many more bytes can be written, or refuses if the disk is full.
    #[inline]
    pub fn reserve(&mut self, bytes: u64) -> Result<()> {
        if self.len() + bytes <= self.padded { Ok(()) } else { self.pad(self.len() + bytes) }
    }

    fn pad(&mut self, needed: u64) -> Result<()> {
        let start = self.padded.max(self.written);
        let mut outcome = self.write_zeros(start, needed + ZEROS.len() as u64);
        if outcome.as_ref().is_err_and(is_for_want_of_room) {
            outcome = self.write_zeros(start, needed);
        }
        match outcome {
            Ok(()) => Ok(()),
            Err(error) if is_for_want_of_room(&error) => {
                let message = format!("there is no room to store it in {}: {error}", self.path.display());
                Err(Error::new(Code::DiskFull, message))
            }
            Err(error) => Err(self.cannot_write(&error)),
        }
    }

    /// Writes them between two offsets, or else gives back the room that it has taken.
    fn write_zeros(&mut self, start: u64, end: u64) -> io::Result<()> {
        for offset in (start..end).step_by(ZEROS.len()) {
            let zeros = &ZEROS[..(end - offset).min(ZEROS.len() as u64) as usize];
            self.disk.file.write_at(offset, zeros).inspect_err(|_| _ = self.disk.file.set_size(start))?;
        }
        self.padded = end;
        Ok(())
    }

    /// Gives back the room that it has reserved.
    pub fn release_room(&mut self) {
        if self.padded > self.len() && self.disk.file.set_size(self.len()).is_ok() {
            self.padded = self.len();
        }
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
        seal(&mut self.frame, ends_group);
        if self.error.is_none() {
            self.error = self.disk.file.write_at(self.written, &self.frame).err();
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
        self.disk.file.write_at(
            0,
            &Header { format: self.format, confirmed: self.confirmed, base: self.base }.to_bytes(),
        )
    }

    fn cannot_write(&self, error: &io::Error) -> Error {
        io_error("write to", &self.path, error)
    }

    /// Has what a draft has written so far go to the disk, if that is much.
    pub fn flush_draft(&mut self) -> Result<()> {
        if self.written - self.synced() >= BACKLOG {
            self.disk.file.write_back().map_err(|error| self.cannot_write(&error))?;
            self.set_synced();
        }
        Ok(())
    }

    /// Ends a draft's first group.
    pub fn complete(&mut self) -> Result<()> {
        self.write_frame(true);
        self.base = self.written;
        match self.error.take() {
            Some(error) => Err(self.cannot_write(&error)),
            None => self.flush_draft(),
        }
    }

    /// Has a complete draft follow on with the groups that another journal has from an offset on.
    pub fn copy_groups(&mut self, from: &Records, offset: u64) -> Result<()> {
        let mut groups = Span { file: Arc::clone(&from.file), offset, end: from.end };
        let mut bytes = vec![0; BUFFER];
        while let count @ 1.. =
            groups.read(&mut bytes).map_err(|error| io_error("read", &from.path, &error))?
        {
            self.disk
                .file
                .write_at(self.written, &bytes[..count])
                .map_err(|error| self.cannot_write(&error))?;
            self.written += count as u64;
            self.flush_draft()?;
        }
        Ok(())
    }

    /// Confirms and syncs all of a complete draft.
    pub fn seal(&mut self) -> Result<()> {
        self.set_synced();
        self.confirm().map_err(|error| self.cannot_write(&error))?;
        self.disk.file.sync().map_err(|error| self.cannot_write(&error))
    }

    /// Notes that it has been renamed.
    pub(super) fn set_path(&mut self, path: PathBuf) {
        self.path = path;
    }

    /// What it has on disk now, for any thread to read while it goes on growing.
    pub fn records(&self) -> Records {
        Records { path: self.path.clone(), file: Arc::clone(&self.disk.file), end: self.synced() }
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
    pub(super) path: PathBuf,
    pub(super) file: Arc<dyn File>,
    pub(super) end: u64,
}

impl Records {
    /// The header and the whole groups of a journal, which is left as it is.
    pub(super) fn of(path: &Path, file: &Arc<dyn File>) -> Result<(Header, Records)> {
        let failed = |error| io_error("read", path, &error);
        let header = Header::read(&**file, path)?;
        let len = file.size().map_err(failed)?;
        if len < header.confirmed {
            return Err(damaged(
                path,
                format_args!("it is cut off at {len} of its {} bytes", header.confirmed),
            ));
        }
        // A crash leaves the header behind, so whole groups may follow the length that it has.
        let end = Frames::new(file, header.confirmed, len).last_group_end().map_err(failed)?;
        Ok((header, Records { path: path.into(), file: Arc::clone(file), end }))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn len(&self) -> u64 {
        self.end
    }

    /// Visits every record, with the offset of its end.
    pub fn read(&self, mut visit: impl FnMut(Record<'_>, u64) -> Result<()>) -> Result<()> {
        let failed = |error| io_error("read", &self.path, &error);
        let mut frames = Frames::new(&self.file, HEADER, self.end);
        while frames.offset < self.end {
            let start = frames.offset;
            let bad =
                || damaged(&self.path, format_args!("the frame at byte {start} is not as it was written"));
            frames.next().map_err(failed)?.ok_or_else(bad)?;
            let mut rest = &frames.payload[..];
            while !rest.is_empty() {
                let (record, after) = postcard::take_from_bytes(rest).map_err(|_| bad())?;
                rest = after;
                visit(record, frames.offset - rest.len() as u64)?;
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
            _ = self.disk.file.set_size(self.synced());
        }
        if self.confirmed < self.synced() {
            _ = self.confirm();
        }
    }
}
