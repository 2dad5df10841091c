//! A durable engine's folder, which one engine has at a time.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::faults::io_error;
use super::files::{File, FileSystem};
use super::journal::Journal;
use super::manifest::{FileId, JOURNAL};
use crate::data::{Code, Error, Result};

const LOCK: &str = "tallyflow.lock";
const DRAFT: &str = "tallyflow.journal.new";

/// A folder and the file system that has it. Any thread may have a copy.
#[derive(Clone, Debug)]
pub(crate) struct Folder {
    pub files: Arc<dyn FileSystem>,
    pub path: PathBuf,
}

/// The system lets go of it however the process ends.
pub(crate) type Lock = Box<dyn Send + Sync>;

impl Folder {
    /// Takes the folder and opens its journal, creating either if need be.
    pub fn open(&self) -> Result<(Lock, Journal)> {
        self.create_folder()?;
        let lock = self.lock()?;
        self.discard_draft();
        if !self.files.exists(&self.journal()).map_err(|error| self.unusable(&error))? {
            self.require_no_orphans()?;
            let mut journal = self.draft()?;
            journal.complete()?;
            journal.seal()?;
            self.adopt(&mut journal)?;
        }
        // The last engine may have been killed just after it had renamed a journal.
        self.sync()?;
        Ok((lock, Journal::open(&self.journal(), self.open_file(JOURNAL, true)?)?))
    }

    /// Refuses it if it has a checkpoint's files, but no journal.
    pub(super) fn require_no_orphans(&self) -> Result<()> {
        let has_journal = self.files.exists(&self.journal()).map_err(|error| self.unusable(&error))?;
        let Some(file) = self.checkpoint_files().pop().filter(|_| !has_journal) else { return Ok(()) };
        let (folder, file) = (self.path.display(), file.name());
        let message = format!(
            "{folder} has {file}, but its journal is missing; restore a whole backup, or give an empty folder"
        );
        Err(Error::new(Code::Damaged, message))
    }

    /// Creates it and those above it, so that they outlast a loss of power.
    pub(super) fn create_folder(&self) -> Result<()> {
        let create = || {
            let path = std::path::absolute(&self.path)?;
            let is_new = !self.files.exists(&path.join(JOURNAL))?;
            self.files.create_folder(&path)?;
            // A folder's name is stored in the one above it. An earlier try may have made any of them.
            for above in path.ancestors().skip(1).filter(|_| is_new) {
                match self.files.sync_folder(above) {
                    // One that cannot be opened or synced is none that this user has just made.
                    Err(error) if is_anothers(&error) => break,
                    outcome => outcome?,
                }
            }
            Ok(())
        };
        create().map_err(|error| self.unusable(&error))
    }

    pub(super) fn lock(&self) -> Result<Lock> {
        self.files.lock(&self.path.join(LOCK)).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => {
                Error::new(Code::Locked, format!("{} is in use by another engine", self.path.display()))
            }
            _ => self.unusable(&error),
        })
    }

    fn unusable(&self, error: &io::Error) -> Error {
        io_error("use the folder", &self.path, error)
    }

    pub fn journal(&self) -> PathBuf {
        self.path.join(JOURNAL)
    }

    pub fn has_journal(&self) -> bool {
        self.files.exists(&self.journal()).unwrap_or(false)
    }

    pub(super) fn open_file(&self, name: &str, is_to_write: bool) -> Result<Arc<dyn File>> {
        let path = self.path.join(name);
        self.files.open(&path, is_to_write).map_err(|error| io_error("open", &path, &error))
    }

    /// Creates a file, with any mode that somebody has set on the journal.
    pub(super) fn create_file(&self, name: &str) -> Result<Arc<dyn File>> {
        let path = self.path.join(name);
        self.files.create(&path, &self.journal()).map_err(|error| io_error("create", &path, &error))
    }

    /// Starts a journal that may take the place of the present one.
    pub fn draft(&self) -> Result<Journal> {
        Ok(Journal::create(&self.path.join(DRAFT), self.create_file(DRAFT)?))
    }

    /// Puts a sealed draft in the journal's place. That is on disk once the folder has been synced.
    pub fn adopt(&self, draft: &mut Journal) -> Result<()> {
        self.files
            .rename(draft.path(), &self.journal())
            .map_err(|error| io_error("replace", &self.journal(), &error))?;
        draft.set_path(self.journal());
        Ok(())
    }

    /// Closes a journal to others if everybody can read it, as one of format 1 mostly could.
    pub fn make_private(&self) -> Result<()> {
        self.files
            .make_private(&self.journal())
            .map_err(|error| io_error("set the mode of", &self.journal(), &error))
    }

    pub fn discard_draft(&self) {
        _ = self.files.remove(&self.path.join(DRAFT));
    }

    /// The files of checkpoints that are in it.
    pub fn checkpoint_files(&self) -> Vec<FileId> {
        self.files
            .list(&self.path)
            .unwrap_or_default()
            .iter()
            .filter_map(|name| FileId::named(name))
            .collect()
    }

    /// Removes some of those. One that stays is tried again after the next checkpoint.
    pub fn remove(&self, files: &[FileId]) {
        for file in files {
            _ = self.files.remove(&self.path.join(file.name()));
        }
    }

    /// Waits until the names in it are on disk.
    #[track_caller]
    pub fn sync(&self) -> Result<()> {
        self.files.sync_folder(&self.path).map_err(|error| io_error("write to", &self.path, &error))
    }
}

fn is_anothers(error: &io::Error) -> bool {
    use io::ErrorKind::*;
    matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem | InvalidInput | Unsupported)
}
