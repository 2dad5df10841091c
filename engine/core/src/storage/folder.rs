//! A durable engine's folder, which one engine has at a time.
//!
//! What it creates is for its owner alone. A mode that somebody has set on the journal is kept.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::journal::{Journal, io_error};
use crate::data::{Code, Error, Result};

const LOCK: &str = "tallyflow.lock";
const JOURNAL: &str = "tallyflow.journal";
const DRAFT: &str = "tallyflow.journal.new";

pub(crate) struct Folder {
    path: PathBuf,
    /// The system lets go of it however the process ends.
    lock: File,
}

impl Folder {
    /// Takes the folder and opens its journal, creating either if need be.
    pub fn open(path: &Path) -> Result<(Folder, Journal)> {
        let failed = |error| io_error("use the folder", path, &error);
        create(path).map_err(failed)?;
        let lock = private_file().create(true).truncate(false).open(path.join(LOCK)).map_err(failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                Error::new(Code::Locked, format!("{} is in use by another engine", path.display()))
            }
            TryLockError::Error(error) => failed(error),
        })?;
        let folder = Folder { path: path.into(), lock };
        folder.discard_draft();
        if !fs::exists(path.join(JOURNAL)).map_err(failed)? {
            let mut journal = folder.draft()?;
            journal.complete()?;
            folder.adopt(&mut journal)?;
        }
        // The last engine may have been killed just after it had renamed a journal.
        folder.sync()?;
        Ok((folder, Journal::open(&path.join(JOURNAL))?))
    }

    /// Starts a journal that may take the place of the present one.
    pub fn draft(&self) -> Result<Journal> {
        let path = self.path.join(DRAFT);
        let failed = |error| io_error("create", &path, &error);
        let file = private_file().create(true).truncate(true).open(&path).map_err(failed)?;
        if let Ok(present) = fs::metadata(self.path.join(JOURNAL)) {
            // The mode means what it did only for the same group.
            #[cfg(unix)]
            if file.metadata().map_err(failed)?.gid() != present.gid() {
                let regrouped = std::os::unix::fs::fchown(&file, None, Some(present.gid()));
                if regrouped.is_err() {
                    return Ok(Journal::create(&path, file));
                }
            }
            file.set_permissions(present.permissions()).map_err(failed)?;
        }
        Ok(Journal::create(&path, file))
    }

    /// Puts a complete draft in the journal's place, and waits until that is on disk.
    pub fn adopt(&self, draft: &mut Journal) -> Result<()> {
        draft.rename(&self.path.join(JOURNAL))?;
        self.sync()
    }

    pub fn has_journal(&self) -> bool {
        self.path.join(JOURNAL).is_file()
    }

    /// Closes a journal to others if everybody can read it, as one of format 1 mostly could.
    pub fn make_private(&self) -> Result<()> {
        #[cfg(unix)]
        {
            let path = self.path.join(JOURNAL);
            let failed = |error| io_error("set the mode of", &path, &error);
            if fs::metadata(&path).map_err(failed)?.mode() & 0o004 != 0 {
                fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).map_err(failed)?;
            }
        }
        Ok(())
    }

    pub fn discard_draft(&self) {
        _ = fs::remove_file(self.path.join(DRAFT));
    }

    /// Waits until the names in it are on disk.
    fn sync(&self) -> Result<()> {
        sync(&self.path).map_err(|error| io_error("write to", &self.path, &error))
    }
}

impl Drop for Folder {
    /// Closing would not do while a child process that is being started has a copy of the handle.
    fn drop(&mut self) {
        _ = self.lock.unlock();
    }
}

fn private_file() -> OpenOptions {
    let mut options = File::options();
    #[cfg(unix)]
    options.mode(0o600);
    options.read(true).write(true);
    options
}

/// Creates a folder and those above it, so that they outlast a loss of power.
fn create(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = Vec::from_iter(path.ancestors().take_while(|folder| !folder.exists()));
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent)?;
    }
    let mut folder = DirBuilder::new();
    #[cfg(unix)]
    folder.mode(0o700);
    folder.recursive(true).create(&path)?;
    // A folder's name is stored in the folder above it.
    missing.into_iter().filter_map(Path::parent).try_for_each(sync)
}

fn sync(folder: &Path) -> io::Result<()> {
    // Elsewhere a folder cannot be opened as a file.
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}
