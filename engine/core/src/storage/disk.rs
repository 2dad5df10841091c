//! Waits until a journal's groups are on disk, on any thread.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use super::files::File;

/// A journal's file, and how much of it has been written and synced.
pub(super) struct Disk {
    pub file: Arc<dyn File>,
    /// The length up to the end of the last group that has been written.
    pub ended: AtomicU64,
    /// The length that is known to be on disk.
    pub synced: AtomicU64,
    pub syncs: AtomicU64,
    /// It is held during a sync. After one has failed, a later one could succeed without the lost pages, so none is tried.
    failure: Mutex<Option<io::Error>>,
}

impl Disk {
    /// A file that is on disk up to a length.
    pub fn new(file: Arc<dyn File>, len: u64) -> Disk {
        Disk { file, ended: len.into(), synced: len.into(), syncs: 0.into(), failure: Mutex::default() }
    }

    /// Waits until the groups up to a length are on disk. Any that have been written since share the sync.
    pub fn sync(&self, len: u64) -> Result<(), String> {
        let mut failure = self.failure.lock().unwrap_or_else(PoisonError::into_inner);
        if self.synced.load(Ordering::SeqCst) >= len {
            return Ok(());
        }
        if failure.is_none() {
            let ended = self.ended.load(Ordering::SeqCst);
            self.syncs.fetch_add(1, Ordering::Relaxed);
            match self.file.sync() {
                Ok(()) => self.synced.store(ended, Ordering::SeqCst),
                Err(error) => *failure = Some(error),
            }
        }
        failure.as_ref().map_or(Ok(()), |error| Err(error.to_string()))
    }

    /// Waits for any sync that is under way, and has no later one succeed.
    pub fn close(&self) {
        let mut failure = self.failure.lock().unwrap_or_else(PoisonError::into_inner);
        failure.get_or_insert(io::Error::other("it has been closed"));
    }
}
