//! A simulated disk. When it loses power, each sector and each change of a name that has not been synced is kept or lost.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Error, ErrorKind, Result};
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fastrand::Rng;
use tallyflow::{File, FileSystem};

/// Far smaller than a real one, so that small writes are torn too.
const SECTOR: usize = 64;

/// Where in the engine a sync is called.
pub type Site = &'static Location<'static>;

#[derive(Clone, Debug, Default)]
pub struct Disk(Arc<Mutex<State>>);

#[derive(Debug, Default)]
pub struct State {
    /// The calls that will still succeed, and then whether all fail or only the next.
    pub fuse: Option<(u32, Fault)>,
    /// Whether a file that is renamed burns it down at once, since that is when most hangs on the order of syncs.
    pub is_blown_by_renaming: bool,
    /// How many bytes all files may have.
    pub capacity: Option<usize>,
    /// A sync that does nothing, and all that have been called.
    pub ignored: Option<Site>,
    pub syncs: BTreeSet<Site>,
    names: Names,
    synced_names: Names,
    renamings: Vec<Renaming>,
    contents: Vec<Content>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    OneCall,
    EveryCall,
}

/// The number of each file's content. A folder has none.
type Names = BTreeMap<PathBuf, Option<usize>>;

/// A name that goes, and one that comes, both at once and in one folder.
#[derive(Debug)]
struct Renaming {
    from: Option<PathBuf>,
    to: Option<(PathBuf, Option<usize>)>,
}

#[derive(Debug, Default)]
struct Content {
    bytes: Vec<u8>,
    synced: Vec<u8>,
    changes: Vec<Change>,
}

#[derive(Debug)]
enum Change {
    Write(usize, Vec<u8>),
    Size(usize),
}

struct OpenFile(Disk, usize);

impl Disk {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Begins a call, which fails if the fuse has burnt down.
    fn call(&self) -> Result<MutexGuard<'_, State>> {
        let mut state = self.state();
        match &mut state.fuse {
            Some((0, fault)) => {
                if *fault == Fault::OneCall {
                    state.fuse = None;
                }
                return Err(Error::other("the simulated disk has failed"));
            }
            Some((calls, _)) => *calls -= 1,
            None => {}
        }
        Ok(state)
    }
}

impl State {
    pub fn lose_power(&mut self, rng: &mut Rng) {
        let odds = rng.choice([0.0, 0.5, 0.5, 0.95, 1.0]).unwrap();
        for content in &mut self.contents {
            for change in content.changes.drain(..) {
                change.apply(&mut content.synced, || rng.f64() < odds);
            }
            content.bytes.clone_from(&content.synced);
        }
        for renaming in self.renamings.drain(..).filter(|_| rng.f64() < odds) {
            renaming.apply(&mut self.synced_names);
        }
        let names = self.synced_names.clone();
        let is_there = |folder: &Path| folder.parent().is_none() || names.contains_key(folder);
        self.synced_names.retain(|path, _| path.ancestors().all(is_there));
        self.names = self.synced_names.clone();
    }

    pub fn used(&self) -> usize {
        self.names.values().flatten().map(|number| self.contents[*number].bytes.len()).sum()
    }

    pub fn bytes(&self, path: &Path) -> Option<&[u8]> {
        Some(&self.contents[(*self.names.get(path)?)?].bytes)
    }

    /// Has a file be on the disk with these bytes, as if by decay or from long ago.
    pub fn put(&mut self, path: &Path, bytes: Vec<u8>) {
        for names in [&mut self.names, &mut self.synced_names] {
            names.extend(path.ancestors().map(|folder| (folder.into(), None)));
            names.insert(path.into(), Some(self.contents.len()));
        }
        self.contents.push(Content { synced: bytes.clone(), bytes, changes: Vec::new() });
    }

    fn rename(&mut self, renaming: Renaming) {
        renaming.apply(&mut self.names);
        self.renamings.push(renaming);
    }

    fn change(&mut self, number: usize, change: Change) {
        let content = &mut self.contents[number];
        change.apply(&mut content.bytes, || true);
        content.changes.push(change);
    }

    fn number(&self, path: &Path) -> Result<usize> {
        self.names.get(path).copied().flatten().ok_or(ErrorKind::NotFound.into())
    }

    fn heeds(&mut self, site: Site) -> bool {
        self.syncs.insert(site);
        self.ignored != Some(site)
    }
}

impl Renaming {
    fn apply(&self, names: &mut Names) {
        if let Some(from) = &self.from {
            names.remove(from);
        }
        names.extend(self.to.clone());
    }

    fn is_in(&self, folder: &Path) -> bool {
        self.from.iter().chain(self.to.as_ref().map(|(to, _)| to)).any(|path| path.parent() == Some(folder))
    }
}

impl Change {
    /// Makes those parts of it that are kept.
    fn apply(&self, bytes: &mut Vec<u8>, mut is_kept: impl FnMut() -> bool) {
        match self {
            Change::Size(size) if is_kept() => bytes.resize(*size, 0),
            Change::Size(_) => {}
            Change::Write(offset, written) => {
                let (head, rest) = written.split_at(written.len().min(SECTOR - offset % SECTOR));
                let mut start = *offset;
                for sector in [head].into_iter().chain(rest.chunks(SECTOR)) {
                    let end = start + sector.len();
                    if is_kept() {
                        bytes.resize(end.max(bytes.len()), 0);
                        bytes[start..end].copy_from_slice(sector);
                    }
                    start = end;
                }
            }
        }
    }
}

impl FileSystem for Disk {
    fn exists(&self, path: &Path) -> Result<bool> {
        Ok(self.call()?.names.contains_key(path))
    }

    fn create_folder(&self, path: &Path) -> Result<()> {
        let mut state = self.call()?;
        for folder in path.ancestors().filter(|folder| folder.parent().is_some()) {
            if !state.names.contains_key(folder) {
                state.rename(Renaming { from: None, to: Some((folder.into(), None)) });
            }
        }
        Ok(())
    }

    fn list(&self, folder: &Path) -> Result<Vec<String>> {
        let state = self.call()?;
        let paths = state.names.keys().filter(|path| path.parent() == Some(folder));
        Ok(paths.map(|path| path.file_name().unwrap().to_string_lossy().into()).collect())
    }

    fn sync_folder(&self, folder: &Path) -> Result<()> {
        let state = &mut *self.call()?;
        if state.heeds(Location::caller()) {
            for renaming in state.renamings.extract_if(.., |renaming| renaming.is_in(folder)) {
                renaming.apply(&mut state.synced_names);
            }
        }
        Ok(())
    }

    fn lock(&self, _path: &Path) -> Result<Box<dyn Send + Sync>> {
        self.call().map(|_| Box::new(()) as _)
    }

    fn create(&self, path: &Path, _like: &Path) -> Result<Arc<dyn File>> {
        let mut state = self.call()?;
        let number = state.number(path).unwrap_or_else(|_| {
            let number = state.contents.len();
            state.contents.push(Content::default());
            state.rename(Renaming { from: None, to: Some((path.into(), Some(number))) });
            number
        });
        state.change(number, Change::Size(0));
        Ok(Arc::new(OpenFile(self.clone(), number)))
    }

    fn open(&self, path: &Path, _is_to_write: bool) -> Result<Arc<dyn File>> {
        Ok(Arc::new(OpenFile(self.clone(), self.call()?.number(path)?)))
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        let mut state = self.call()?;
        let number = state.number(from)?;
        state.rename(Renaming { from: Some(from.into()), to: Some((to.into(), Some(number))) });
        if state.is_blown_by_renaming {
            state.fuse = state.fuse.map(|(_, fault)| (0, fault));
        }
        Ok(())
    }

    fn remove(&self, path: &Path) -> Result<()> {
        let mut state = self.call()?;
        state.number(path)?;
        state.rename(Renaming { from: Some(path.into()), to: None });
        Ok(())
    }
}

impl File for OpenFile {
    fn size(&self) -> Result<u64> {
        Ok(self.0.call()?.contents[self.1].bytes.len() as u64)
    }

    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let state = self.0.call()?;
        let found = state.contents[self.1].bytes.get(offset as usize..offset as usize + bytes.len());
        bytes.copy_from_slice(found.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    /// If there is too little room, it writes as much as fits.
    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let (mut state, offset) = (self.0.call()?, offset as usize);
        let mut count = bytes.len();
        if let Some(capacity) = state.capacity {
            let furthest = state.contents[self.1].bytes.len() + capacity.saturating_sub(state.used());
            count = count.min(furthest.saturating_sub(offset));
        }
        if count > 0 {
            state.change(self.1, Change::Write(offset, bytes[..count].to_vec()));
        }
        if count < bytes.len() { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn set_size(&self, size: u64) -> Result<()> {
        self.0.call()?.change(self.1, Change::Size(size as usize));
        Ok(())
    }

    fn sync(&self) -> Result<()> {
        let mut state = self.0.call()?;
        if state.heeds(Location::caller()) {
            let content = &mut state.contents[self.1];
            content.changes.clear();
            content.synced.clone_from(&content.bytes);
        }
        Ok(())
    }
}
