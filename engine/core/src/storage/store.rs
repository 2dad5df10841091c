//! All that a running engine keeps of its folder, and when a checkpoint is due.
//!
//! One is due once opening would have to redo about as much as the last one wrote. So its cost for each change is constant.

use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::folder::{Folder, Lock};
use super::journal::Journal;
use super::manifest::{FileId, Manifest, SavedName};
use crate::data::{Error, Name, Program, Result, StorageStats};
use crate::worker::Member;

/// So many bytes of journal are never worth a checkpoint while the engine runs.
const SLACK: u64 = 1 << 20;

/// A folder that has had no checkpoint stays a plain journal on a clean stop, if that has no more than this.
const PLAIN: u64 = 1 << 18;

/// The least and the most time between two tries that fail.
const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub(crate) struct Store {
    pub journal: Journal,
    pub folder: Folder,
    pub manifest: Manifest,
    pub program: Program,
    /// The number of the last checkpoint that was begun.
    pub last_number: u64,
    pub debts: Debts,
    /// How many bytes of journal are worth the next checkpoint, beyond the slack.
    worth: u64,
    pub retry: Option<Retry>,
    pub stats: StorageStats,
    /// Tests have checkpoints be due sooner.
    pub slack: u64,
    /// What removes the files that the last checkpoint has replaced.
    sweeper: Option<JoinHandle<()>>,
    /// Last, so that it is let go last.
    _lock: Lock,
}

/// What the next checkpoint would mend, besides the length of the journal.
#[derive(Default)]
pub(crate) struct Debts {
    /// About the bytes of the views that have been built or dropped.
    pub bytes: u64,
    /// Whether a dataset has been dropped, whose values must not stay on disk.
    pub has_dropped_data: bool,
}

/// When to try again after a checkpoint has failed: in time, or once the engine holds less.
pub(crate) struct Retry {
    pub at: Instant,
    wait: Duration,
    memory: usize,
}

impl Retry {
    fn has_shrunk_to(&self, memory: usize) -> bool {
        memory < self.memory - self.memory / 4
    }
}

impl Store {
    pub fn new(folder: Folder, lock: Lock, journal: Journal, manifest: Manifest, program: Program) -> Store {
        let mut store = Store {
            journal,
            folder,
            last_number: manifest.number,
            manifest,
            program,
            debts: Debts::default(),
            worth: 0,
            retry: None,
            stats: StorageStats { bytes: 0, syncs: 0, rewrites: 0, rewrite_error: None },
            slack: SLACK,
            sweeper: None,
            _lock: lock,
        };
        store.weigh();
        store.folder.remove(&store.unused_files());
        store
    }

    /// Works out what the next checkpoint is worth from what the last one wrote. A change costs several times as much
    /// under a view, both to commit and to replay.
    fn weigh(&mut self) {
        let number = self.manifest.number;
        let [state, cache] = [FileId::State(number), FileId::Cache(number)]
            .map(|file| self.manifest.files.get(&file).copied().unwrap_or(0));
        self.worth = self.journal.base() + if cache > state / 16 { (state + cache) / 4 } else { state };
    }

    fn owed(&self) -> u64 {
        self.journal.len() - self.journal.base() + self.debts.bytes
    }

    /// Whether a checkpoint is due, given the engine's memory and how many rows each dataset has now.
    pub fn is_due(&self, memory: usize, rows_now: impl Iterator<Item = (Name, usize)>) -> bool {
        if let Some(retry) = &self.retry {
            return retry.at <= Instant::now() || retry.has_shrunk_to(memory);
        }
        let is_half_gone =
            || self.manifest.bytes() > self.slack && 2 * self.bytes_deleted(rows_now) > self.table_bytes();
        self.debts.has_dropped_data || self.owed() > self.slack + self.worth || is_half_gone()
    }

    /// The bytes of the rows that datasets have lost since the checkpoint, taking them to be of average size.
    fn bytes_deleted(&self, rows_now: impl Iterator<Item = (Name, usize)>) -> u64 {
        let deleted = |(name, rows): (Name, usize)| {
            let saved = self
                .manifest
                .member(&SavedName::Table(name), Member::Rows)
                .filter(|saved| saved.rows > rows)?;
            Some((saved.rows - rows) as u64 * (saved.bytes() / saved.rows as u64))
        };
        rows_now.filter_map(deleted).sum()
    }

    fn table_bytes(&self) -> u64 {
        self.manifest
            .files
            .iter()
            .filter(|(file, _)| matches!(file, FileId::State(_)))
            .map(|(_, len)| len)
            .sum()
    }

    /// Whether one is due as the engine stops.
    pub fn is_due_at_stop(&self) -> bool {
        self.debts.has_dropped_data
            || self.owed() > if self.manifest.number > 0 { 0 } else { PLAIN.min(self.slack) }
    }

    /// The room that only deletes and drops may use, so that a full disk can be emptied.
    pub fn margin(&self) -> u64 {
        ((self.journal.len() + self.manifest.bytes()) / 8).clamp(1 << 14, 1 << 20)
    }

    /// If the last try failed and much has been deleted since, gives the next the room that was kept for the deletes.
    pub fn prepare_to_retry(&mut self, memory: usize) {
        if self.retry.as_ref().is_some_and(|retry| retry.has_shrunk_to(memory)) {
            self.journal.release_room();
        }
    }

    /// Has the next checkpoint come as soon as it can, if it could make room.
    pub fn note_full_disk(&mut self) {
        if self.journal.len() > self.journal.base() {
            self.debts.bytes = self.debts.bytes.max(self.slack + self.worth);
        }
    }

    /// Removes the files of a checkpoint that will not be finished, and takes back its debts.
    pub fn abandon_checkpoint(&mut self, debts: Debts) {
        self.folder.discard_draft();
        self.folder.remove(&self.unused_files());
        self.debts.bytes += debts.bytes;
        self.debts.has_dropped_data |= debts.has_dropped_data;
    }

    /// Notes that a checkpoint has failed while the engine held so much. Returns whether the cause is new.
    pub fn note_failure(&mut self, error: &Error, memory: usize) -> bool {
        let wait = self.retry.as_ref().map_or(FIRST_WAIT, |retry| (2 * retry.wait).min(LONGEST_WAIT));
        self.retry = Some(Retry { at: Instant::now() + wait, wait, memory });
        self.stats.rewrite_error.replace(error.clone()).is_none()
    }

    /// Goes on with a checkpoint and its sealed journal. If this fails, nobody can say which file has the journal's name.
    pub fn adopt(&mut self, mut journal: Journal, manifest: Manifest, has_thread: bool) -> Result<()> {
        self.folder.adopt(&mut journal)?;
        self.folder.sync()?;
        self.stats.syncs += self.journal.syncs();
        self.stats.rewrites += 1;
        self.stats.rewrite_error = None;
        self.retry = None;
        let is_large = self.journal.len() + self.manifest.bytes() > 16 * SLACK;
        let old = std::mem::replace(&mut self.journal, journal);
        self.manifest = manifest;
        self.weigh();

        let (folder, unused) = (self.folder.clone(), self.unused_files());
        let sweep = move || {
            drop(old);
            folder.remove(&unused);
        };
        // Removing a large file takes as long as freeing its blocks.
        if has_thread && is_large {
            self.finish_sweeping();
            self.sweeper = std::thread::Builder::new().name("tallyflow sweeper".into()).spawn(sweep).ok();
        } else {
            sweep();
        }
        Ok(())
    }

    fn finish_sweeping(&mut self) {
        if let Some(sweeper) = self.sweeper.take() {
            _ = sweeper.join();
        }
    }

    fn unused_files(&self) -> Vec<FileId> {
        let mut files = self.folder.checkpoint_files();
        files.retain(|file| !self.manifest.files.contains_key(file));
        files
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.finish_sweeping();
    }
}
