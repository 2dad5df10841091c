//! Finds a log that has been renamed.

use std::fs::{self, DirEntry, Metadata};
use std::path::Path;

const BACKUPS: [&str; 5] = ["~", ".bak", ".orig", ".swp", ".tmp"];

/// A file that is now beside its old place, under a name like `app.log.1` or `app-2026.log`.
pub(super) struct Rotation {
    pub file: fs::File,
    pub name: String,
    /// Others with such names that were written after it.
    pub passed: Vec<String>,
}

impl Rotation {
    pub fn find(path: &Path, wanted: (u64, u64)) -> Option<Rotation> {
        let (stem, own) = (path.file_stem()?.to_str()?, path.file_name()?.to_str()?);
        let kindred = |entry: DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            let is_alike =
                name.starts_with(stem) && name != own && !BACKUPS.iter().any(|end| name.ends_with(end));
            is_alike.then(|| Some((name, entry.metadata().ok().filter(Metadata::is_file)?)))?
        };
        let folder = path.parent().filter(|folder| *folder != "").unwrap_or(".".as_ref());
        let files = Vec::from_iter(fs::read_dir(folder).ok()?.flatten().filter_map(kindred));
        let (name, about) = files.iter().find(|(_, about)| identity(about) == Some(wanted))?;
        let passed = files.iter().filter(|(_, other)| other.modified().ok() > about.modified().ok());
        let passed = passed.map(|(name, _)| name.clone()).collect();
        Some(Rotation { file: fs::File::open(folder.join(name)).ok()?, name: name.clone(), passed })
    }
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
