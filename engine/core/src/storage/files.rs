//! All that storage asks of a file system, so that tests can put a simulated disk in its place.
//!
//! What the real one creates is for its owner alone.

use std::fmt::Debug;
use std::fs::{self, DirBuilder, OpenOptions, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

/// Nothing that it is asked to change need outlast a loss of power until it has been synced.
#[doc(hidden)]
pub trait FileSystem: Debug + Send + Sync {
    fn exists(&self, path: &Path) -> io::Result<bool>;

    /// Creates a folder, and those above it.
    fn create_folder(&self, path: &Path) -> io::Result<()>;

    /// The names in a folder.
    fn list(&self, folder: &Path) -> io::Result<Vec<String>>;

    /// Waits until those are on disk.
    #[track_caller]
    fn sync_folder(&self, folder: &Path) -> io::Result<()>;

    /// Locks a file until what it returns is dropped. It fails with `WouldBlock` if another has the lock.
    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>>;

    /// Creates an empty file, which those may use who may use the one that it is `like`, if that is there.
    fn create(&self, path: &Path, like: &Path) -> io::Result<Arc<dyn File>>;

    fn open(&self, path: &Path, is_to_write: bool) -> io::Result<Arc<dyn File>>;

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Closes a file to others, if everybody can read it.
    fn make_private(&self, _path: &Path) -> io::Result<()> {
        Ok(())
    }
}

#[doc(hidden)]
pub trait File: Send + Sync {
    fn size(&self) -> io::Result<u64>;

    /// Fills all of `bytes`.
    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()>;

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    fn set_size(&self, size: u64) -> io::Result<()>;

    /// Waits until it is on disk.
    #[track_caller]
    fn sync(&self) -> io::Result<()>;

    /// Has what has been written go to the disk, only so that no later sync waits behind it.
    fn write_back(&self) -> io::Result<()> {
        Ok(())
    }
}

/// Reads a part of a file, in order.
pub(crate) struct Span {
    pub file: Arc<dyn File>,
    pub offset: u64,
    pub end: u64,
}

impl Read for Span {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let count = (self.end - self.offset).min(bytes.len() as u64) as usize;
        self.file.read_at(self.offset, &mut bytes[..count])?;
        self.offset += count as u64;
        Ok(count)
    }
}

/// The machine's own.
#[derive(Debug)]
pub(crate) struct Native;

struct NativeFile {
    file: fs::File,
    /// It is held from a seek to the end of its read or write.
    position: Mutex<()>,
}

struct NativeLock(fs::File);

impl Drop for NativeLock {
    /// Closing would not do while a child process that is being started has a copy of the handle.
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}

fn private_file() -> OpenOptions {
    let mut options = fs::File::options();
    #[cfg(unix)]
    options.mode(0o600);
    options.read(true).write(true).create(true);
    options
}

fn shared(file: fs::File) -> Arc<dyn File> {
    Arc::new(NativeFile { file, position: Mutex::default() })
}

impl FileSystem for Native {
    fn exists(&self, path: &Path) -> io::Result<bool> {
        fs::exists(path)
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        if let Some(parent) = path.parent() {
            fs::create_dir_all(parent)?;
        }
        let mut folder = DirBuilder::new();
        #[cfg(unix)]
        folder.mode(0o700);
        folder.recursive(true).create(path)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        // Elsewhere a folder cannot be opened as a file.
        if cfg!(unix) { fs::File::open(folder)?.sync_all() } else { Ok(()) }
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        let file = private_file().truncate(false).open(path)?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::ErrorKind::WouldBlock.into(),
            TryLockError::Error(error) => error,
        })?;
        Ok(Box::new(NativeLock(file)))
    }

    fn create(&self, path: &Path, like: &Path) -> io::Result<Arc<dyn File>> {
        let file = private_file().truncate(true).open(path)?;
        if let Ok(model) = fs::metadata(like) {
            // The mode means what it did only for the same group.
            #[cfg(unix)]
            if file.metadata()?.gid() != model.gid()
                && std::os::unix::fs::fchown(&file, None, Some(model.gid())).is_err()
            {
                return Ok(shared(file));
            }
            file.set_permissions(model.permissions())?;
        }
        Ok(shared(file))
    }

    fn open(&self, path: &Path, is_to_write: bool) -> io::Result<Arc<dyn File>> {
        fs::File::options().read(true).write(is_to_write).open(path).map(shared)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    #[cfg(unix)]
    fn make_private(&self, path: &Path) -> io::Result<()> {
        let is_public = fs::metadata(path)?.mode() & 0o004 != 0;
        if is_public { fs::set_permissions(path, fs::Permissions::from_mode(0o600)) } else { Ok(()) }
    }
}

impl NativeFile {
    fn at(&self, offset: u64, work: impl FnOnce(&fs::File) -> io::Result<()>) -> io::Result<()> {
        let _position = self.position.lock().unwrap_or_else(PoisonError::into_inner);
        (&self.file).seek(SeekFrom::Start(offset))?;
        work(&self.file)
    }
}

impl File for NativeFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.at(offset, |mut file| file.read_exact(bytes))
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.at(offset, |mut file| file.write_all(bytes))
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.file.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn write_back(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}
