//! All that a running engine keeps of its folder, and when its journal is due to be written anew.

use std::collections::HashMap;

use super::folder::Folder;
use super::journal::Journal;
use crate::data::{Name, Result, StorageStats};

/// A journal that is no longer than this is never worth it.
const SLACK: u64 = 1 << 20;

pub(crate) struct Store {
    pub journal: Journal,
    /// After the journal, so that it is let go last.
    pub folder: Folder,
    /// The rows and the bytes that each dataset had in the journal when that was last written anew.
    pub sizes: HashMap<Name, (usize, u64)>,
    /// Whether a dataset has been dropped since then, whose values must not stay on disk.
    pub has_dropped_data: bool,
    /// Whether a view has gone since then, for which the rows of a stream may have been kept.
    pub has_lost_reader: bool,
    /// After a rewrite has failed, the length at which to try again.
    pub retry_at: u64,
    pub stats: StorageStats,
}

impl Store {
    /// Whether the journal should be written anew, given how many rows each dataset has now.
    pub fn is_due(&self, rows_of: impl Fn(&Name) -> usize) -> bool {
        // The bytes of the rows that a dataset has lost since the last rewrite, taking them to be of average size.
        let deleted = |(name, &(rows, bytes)): (&Name, &(usize, u64))| {
            let lost_rows = rows.saturating_sub(rows_of(name)) as u64;
            let bytes_per_row = bytes / rows.max(1) as u64;
            lost_rows * bytes_per_row
        };
        let live = || self.journal.base().saturating_sub(self.sizes.iter().map(deleted).sum());
        let len = self.journal.len();
        let is_wasteful = len > SLACK && (self.has_lost_reader || len > 2 * live() + SLACK);
        len > self.retry_at && (self.has_dropped_data || is_wasteful)
    }

    /// Goes on with a new journal, and returns the old. If this fails, nobody can say which file has the journal's name.
    pub fn adopt(&mut self, mut journal: Journal, sizes: HashMap<Name, (usize, u64)>) -> Result<Journal> {
        self.folder.adopt(&mut journal)?;
        self.stats.syncs += self.journal.syncs();
        self.sizes = sizes;
        self.retry_at = 0;
        self.stats.rewrites += 1;
        self.stats.rewrite_error = None;
        Ok(std::mem::replace(&mut self.journal, journal))
    }
}
