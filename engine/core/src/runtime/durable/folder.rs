//! A durable engine's folder, which one engine has at a time.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use super::journal::{Journal, io_error};
use crate::{Code, Error, Result};

const LOCK: &str = "tallyflow.lock";
const JOURNAL: &str = "tallyflow.journal";
const DRAFT: &str = "tallyflow.journal.new";

pub(super) struct Folder {
    path: PathBuf,
    /// The system lets go of it however the process ends.
    lock: File,
}

impl Folder {
    /// Takes the folder and opens its journal, creating either if need be.
    pub fn open(path: &Path) -> Result<(Folder, Journal)> {
        let failed = |error| io_error("use the folder", path, &error);
        create(path).map_err(failed)?;
        let lock =
            File::options().write(true).create(true).truncate(false).open(path.join(LOCK)).map_err(failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                Error::new(Code::Locked, format!("{} is in use by another engine", path.display()))
            }
            TryLockError::Error(error) => failed(error),
        })?;
        let folder = Folder { path: path.into(), lock };
        folder.discard_draft();
        if !fs::exists(path.join(JOURNAL)).map_err(failed)? {
            folder.adopt(&mut folder.draft()?)?;
        }
        // The last engine may have been killed just after it had renamed a journal.
        folder.sync()?;
        Ok((folder, Journal::open(&path.join(JOURNAL))?))
    }

    /// Starts a journal that may take the place of the present one.
    pub fn draft(&self) -> Result<Journal> {
        Journal::create(&self.path.join(DRAFT))
    }

    pub fn adopt(&self, draft: &mut Journal) -> Result<()> {
        draft.replace(&self.path.join(JOURNAL))
    }

    pub fn discard_draft(&self) {
        _ = fs::remove_file(self.path.join(DRAFT));
    }

    /// Waits until the names in it are on disk.
    pub fn sync(&self) -> Result<()> {
        sync(&self.path).map_err(|error| io_error("write to", &self.path, &error))
    }
}

impl Drop for Folder {
    /// Closing would not do while a child process that is being started has a copy of the handle.
    fn drop(&mut self) {
        _ = self.lock.unlock();
    }
}

/// Creates a folder and those above it, so that they outlast a loss of power.
fn create(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = Vec::from_iter(path.ancestors().take_while(|folder| !folder.exists()));
    fs::create_dir_all(&path)?;
    missing.into_iter().filter_map(Path::parent).try_for_each(sync)
}

fn sync(folder: &Path) -> io::Result<()> {
    // Elsewhere a folder cannot be opened as a file.
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}
