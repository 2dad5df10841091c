//! Copies a folder as of one version, whether or not an engine has it open.
//!
//! A journal only grows until another takes its name, and a checkpoint's files never change. So it is enough to have
//! them all open at once, and the engine need not know.

use std::fmt;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::faults::{damaged, io_error};
use super::files::{File, FileSystem, Native, Span};
use super::folder::Folder;
use super::frames::{HEADER, Header};
use super::journal::{BACKLOG, Records};
use super::manifest::{FileId, JOURNAL};
use super::record::Record;
use crate::data::{Code, Error, Result};

/// How often to start again, if checkpoints keep replacing the files as they are opened.
const TRIES: usize = 8;

/// A consistent copy of a durable engine's folder. [`Engine::backup`](crate::Engine::backup) gives one.
///
/// It has every transaction that had been acknowledged when it was made. Until it is dropped, the disk cannot free the
/// files that the engine has since replaced.
///
/// ```
/// # let temporary = tempfile::tempdir().unwrap();
/// # let [folder, copy] = ["folder", "copy"].map(|name| temporary.path().join(name));
/// let engine = tallyflow::Engine::builder().dir(folder).build()?;
/// engine.backup()?.write_to(&copy)?;
/// let restored = tallyflow::Engine::builder().dir(copy).build()?;
/// # Ok::<(), tallyflow::Error>(())
/// ```
pub struct Backup {
    version: u64,
    system: Arc<dyn FileSystem>,
    /// The journal is last, so that a copy which is cut short is never taken for a whole one.
    files: Vec<BackupFile>,
}

/// One file of a [`Backup`], to be read once.
pub struct BackupFile {
    name: String,
    size: u64,
    bytes: io::Chain<Cursor<Vec<u8>>, Span>,
}

impl Backup {
    /// That of a folder, which an engine in any process may be using.
    pub fn of(folder: impl Into<PathBuf>) -> Result<Backup> {
        Backup::take(&Folder { files: Arc::new(Native), path: folder.into() })
    }

    pub(crate) fn take(folder: &Folder) -> Result<Backup> {
        let mut outcome = Backup::try_to_take(folder);
        for _ in 1..TRIES {
            outcome = outcome.or_else(|_| Backup::try_to_take(folder));
        }
        outcome
    }

    fn try_to_take(folder: &Folder) -> Result<Backup> {
        let (header, records) = Records::of(&folder.journal(), &folder.open_file(JOURNAL, false)?)?;
        let mut files = Vec::new();
        let mut version = 0;
        records.read(|record, _| {
            match record {
                Record::Version(reached) => version = reached,
                Record::Checkpoint { files: listed, .. } => {
                    for (file, size) in listed {
                        files.extend(BackupFile::of_checkpoint(folder, file, size)?);
                    }
                }
                _ => {}
            }
            Ok(())
        })?;
        let header = Header { confirmed: records.end, ..header }.to_bytes();
        let groups = Span { file: records.file, offset: HEADER, end: records.end };
        files.push(BackupFile {
            name: JOURNAL.into(),
            size: records.end,
            bytes: Cursor::new(header).chain(groups),
        });
        Ok(Backup { version, system: Arc::clone(&folder.files), files })
    }

    /// The version that it has.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// Its files, which make a folder that an engine can open.
    pub fn into_files(self) -> Vec<BackupFile> {
        self.files
    }

    /// Writes it to a folder, which is created if need be and must have no journal. It returns when that is on disk.
    pub fn write_to(self, folder: impl AsRef<Path>) -> Result<()> {
        let folder = Folder { files: self.system, path: folder.as_ref().into() };
        folder.create_folder()?;
        let _lock = folder.lock()?;
        if folder.has_journal() {
            let message =
                format!("{} has an engine's data already; give a new folder", folder.path.display());
            return Err(Error::new(Code::InUse, message));
        }
        for mut file in self.files {
            let path = folder.path.join(&file.name);
            let target = folder.create_file(&file.name)?;
            copy(&mut file, &*target).map_err(|error| io_error("copy to", &path, &error))?;
        }
        folder.sync()
    }
}

/// Copies some bytes to an empty file, and syncs that.
pub(super) fn copy(from: &mut impl Read, to: &dyn File) -> io::Result<()> {
    let mut bytes = vec![0; BACKLOG as usize];
    let mut offset = 0;
    while let count @ 1.. = from.read(&mut bytes)? {
        to.write_at(offset, &bytes[..count])?;
        to.write_back()?;
        offset += count as u64;
    }
    to.sync()
}

impl BackupFile {
    /// A cache that cannot be had whole is left out.
    fn of_checkpoint(folder: &Folder, id: FileId, size: u64) -> Result<Option<BackupFile>> {
        let name = id.name();
        match folder.open_file(&name, false).map(|file| (file.size().is_ok_and(|found| found >= size), file))
        {
            Ok((true, file)) => Ok(Some(BackupFile {
                name,
                size,
                bytes: Cursor::default().chain(Span { file, offset: 0, end: size }),
            })),
            _ if matches!(id, FileId::Cache(_)) => Ok(None),
            Ok(_) => Err(damaged(&folder.path.join(name), "it has been cut off")),
            Err(error) => Err(error),
        }
    }

    /// Its name in the folder.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its length in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }
}

impl Read for BackupFile {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.bytes.read(bytes)
    }
}

impl fmt::Debug for Backup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backup").field("version", &self.version).field("files", &self.files).finish()
    }
}

impl fmt::Debug for BackupFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BackupFile")
            .field("name", &self.name)
            .field("size", &self.size)
            .finish_non_exhaustive()
    }
}
