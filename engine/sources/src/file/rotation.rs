//! The files that a log leaves beside it when it is rotated, and the order in which they were written.

use std::fs::{self, DirEntry, Metadata};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

const BACKUPS: [&str; 5] = ["~", ".bak", ".orig", ".swp", ".tmp"];
/// The extensions of compressed files. Only the first can be unpacked.
const PACKINGS: [&str; 5] = [".gz", ".zst", ".xz", ".bz2", ".lz4"];
/// A name with so many digits has a date in it. One with fewer has a counter.
const DATE_DIGITS: usize = 6;

/// A file beside the log, with a name like `app.log.1`, `app.log.2.gz` or `app-2026-01-31.log`.
#[derive(Clone)]
pub(super) struct Generation {
    pub path: PathBuf,
    pub identity: Option<(u64, u64)>,
    /// In microseconds since 1970.
    pub modified: u64,
    packing: Option<&'static str>,
    /// The runs of digits in its name, after the log's stem and before any packing.
    numbers: Vec<u64>,
    /// That part of its name without the digits.
    pattern: String,
    is_dated: bool,
}

impl Generation {
    /// Lists a log's generations, from the one that was modified first.
    pub fn all(log: &Path) -> Vec<Generation> {
        let folder = log.parent().filter(|folder| *folder != "").unwrap_or(".".as_ref());
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let mut all = Vec::from_iter(entries.filter_map(|entry| Generation::of(log, &entry)));
        all.sort_by_key(|generation| generation.modified);
        all
    }

    fn of(log: &Path, entry: &DirEntry) -> Option<Generation> {
        let name = entry.file_name().into_string().ok()?;
        if *name == *log.file_name()? || BACKUPS.iter().any(|end| name.ends_with(end)) {
            return None;
        }
        let rest = name.strip_prefix(log.file_stem()?.to_str()?)?;
        let packing = PACKINGS.into_iter().find(|packing| rest.ends_with(packing));
        let rest = &rest[..rest.len() - packing.map_or(0, str::len)];
        let about = entry.metadata().ok().filter(Metadata::is_file)?;
        let is_digit = |character: char| character.is_ascii_digit();
        Some(Generation {
            path: log.with_file_name(&name),
            identity: identity(&about),
            modified: modified(&about),
            packing,
            numbers: rest
                .split(|character| !is_digit(character))
                .filter_map(|run| run.parse().ok())
                .collect(),
            pattern: rest.replace(is_digit, ""),
            is_dated: rest.matches(is_digit).count() >= DATE_DIGITS,
        })
    }

    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().display().to_string()
    }

    /// Whether it is packed and numbered, as a rotated log is and a copy that somebody keeps seldom is.
    pub fn is_archive(&self) -> bool {
        self.packing.is_some() && !self.numbers.is_empty()
    }

    pub fn can_be_read(&self) -> bool {
        self.packing.is_none_or(|packing| packing == PACKINGS[0])
    }

    /// Lists the generations that were rotated after this one, in order. `seen` is when this one was last
    /// seen to be written to.
    pub fn successors(&self, all: &[Generation], seen: Option<u64>) -> Vec<Generation> {
        // Packing a file may give it a later time than it had.
        let since = self.modified.min(seen.unwrap_or(u64::MAX));
        let is_later = |other: &&Generation| {
            if self.is_dated {
                other.numbers > self.numbers
            } else if other.numbers < self.numbers {
                // Most programs move each file up one number, so that `.1` is the latest.
                other.modified >= since
            } else {
                // Others count up. That shows only in times that packing has not changed in between.
                other.numbers > self.numbers
                    && other.modified > self.modified
                    && other.packing == self.packing
            }
        };
        let is_alike = |other: &&Generation| other.pattern == self.pattern && other.is_dated == self.is_dated;
        let mut later = Vec::from_iter(all.iter().filter(is_alike).filter(is_later).cloned());

        let counts_down = later.iter().any(|other| other.numbers < self.numbers);
        if counts_down {
            later.retain(|other| other.numbers < self.numbers);
        }
        // A file that is being packed is there twice, and only the plain one is whole.
        later.sort_by_key(|other| (other.numbers.clone(), other.packing));
        later.dedup_by(|one, other| one.numbers == other.numbers);
        if counts_down {
            later.reverse();
        }
        later
    }
}

/// When a file was last written to, in microseconds since 1970.
pub(super) fn modified(about: &Metadata) -> u64 {
    let since = about.modified().ok().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    since.map_or(0, |since| since.as_micros() as u64)
}

/// A file's device and inode.
#[cfg(unix)]
pub(super) fn identity(about: &Metadata) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    Some((about.dev(), about.ino()))
}

#[cfg(not(unix))]
pub(super) fn identity(_about: &Metadata) -> Option<(u64, u64)> {
    None
}
