//! The typed columns of one stage, under a budget: past it, the least recently used go to a file.
//!
//! The file has no name, so the system reclaims it however the process ends. If it cannot be
//! written or read, nothing is lost and the view is failed until a later try succeeds.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use crate::state::failure::Failures;
use crate::state::measure::{Measure, Site};
use crate::state::memory::HeapSize;
use crate::state::tree::Tree;
use crate::value::Row;
use crate::value::fault::{Cause, Fault};

/// How many bytes of typed columns may stay in memory. Reduces with the same site share it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Budget {
    /// The bytes.
    pub bytes: usize,
    /// The site that a failure to spill is attributed to.
    pub site: Site,
}

/// Holds the typed columns that share a budget, each either in memory or in the file.
#[derive(Debug)]
pub struct SpillPool {
    budget: Budget,
    columns: Vec<PooledColumn>,
    /// How many times a column has been used, which tells the least recent.
    clock: u64,
    file: SpillFile,
    failures: Failures,
    /// The fault that is failing the view now.
    reported: Option<Fault>,
}

#[derive(Debug, Default)]
struct PooledColumn {
    /// `None` while it is in the file.
    tree: Option<Tree<u64>>,
    /// The pool's clock when it was last used.
    used: u64,
    extent: FileExtent,
    unreadable: Option<Fault>,
}

/// A column's place in the file, which it keeps until it outgrows it.
#[derive(Clone, Copy, Debug, Default)]
struct FileExtent {
    offset: u64,
    room: usize,
    len: usize,
}

/// One column of a pool.
pub(crate) struct Lease {
    pool: Rc<RefCell<SpillPool>>,
    column: usize,
}

impl Lease {
    pub fn new(pool: &Rc<RefCell<SpillPool>>) -> Lease {
        let columns = &mut pool.borrow_mut().columns;
        columns.push(PooledColumn { tree: Some(Tree::default()), ..PooledColumn::default() });
        Lease { pool: Rc::clone(pool), column: columns.len() - 1 }
    }

    /// Lends the column to `work`. `None` if it cannot be read back.
    pub fn with<R>(&self, work: impl FnOnce(&mut Tree<u64>) -> R) -> Option<R> {
        let pool = &mut *self.pool.borrow_mut();
        pool.clock += 1;
        let entry = &mut pool.columns[self.column];
        entry.used = pool.clock;
        if entry.tree.is_none() {
            match pool.file.read(entry.extent) {
                Ok(words) => {
                    entry.tree = Some(Tree::from_sorted(words));
                    entry.unreadable = None;
                }
                Err(error) => entry.unreadable = Some(pool.file.fault("read a column back from", &error)),
            }
        }
        let result = entry.tree.as_mut().map(work);
        let spilled = pool.keep_to_budget();
        let unwritable = spilled.err().map(|error| pool.file.fault("spill a column to", &error));
        pool.report(unwritable);
        result
    }
}

impl SpillPool {
    /// An empty pool, whose file will be made in `folder` when a column first spills.
    pub fn new(budget: Budget, folder: PathBuf, failures: Failures) -> Self {
        let file = SpillFile { folder, file: None, end: 0 };
        SpillPool { budget, columns: Vec::new(), clock: 0, file, failures, reported: None }
    }

    fn resident(&self) -> usize {
        self.columns.iter().flat_map(|entry| &entry.tree).map(Tree::heap_size).sum()
    }

    fn spilled(&self) -> impl Iterator<Item = &PooledColumn> {
        self.columns.iter().filter(|entry| entry.tree.is_none())
    }

    /// Spills the least recently used columns until the rest fit.
    fn keep_to_budget(&mut self) -> io::Result<()> {
        while self.resident() > self.budget.bytes {
            let held = self
                .columns
                .iter_mut()
                .filter(|entry| entry.tree.as_ref().is_some_and(|tree| !tree.is_empty()));
            let Some(PooledColumn { tree, extent, .. }) = held.min_by_key(|entry| entry.used) else { break };
            self.file.write(extent, tree.iter().flat_map(Tree::iter))?;
            *tree = None;
        }
        if self.spilled().next().is_none() && self.file.is_open() {
            self.file.close();
            for entry in &mut self.columns {
                entry.extent = FileExtent::default();
            }
        }
        Ok(())
    }

    /// Replaces the reported fault with the present one, if they differ.
    fn report(&mut self, unwritable: Option<Fault>) {
        let fault = self.columns.iter().find_map(|entry| entry.unreadable.clone()).or(unwritable);
        if fault == self.reported {
            return;
        }
        if let Some(old) = std::mem::replace(&mut self.reported, fault.clone()) {
            self.failures.record(self.budget.site, Row::default(), old, -1);
        }
        if let Some(new) = fault {
            self.failures.record(self.budget.site, Row::default(), new, 1);
        }
    }

    /// Sets the measure of its site, which has nothing else, so that every Reduce that shares it may do so.
    pub(crate) fn measure(&self, sites: &mut [Measure]) {
        let bytes = self.resident() as u64;
        let spilled_bytes = self.spilled().map(|entry| entry.extent.len as u64).sum();
        sites[self.budget.site] = Measure { bytes, column_bytes: bytes, spilled_bytes, ..Measure::default() };
    }
}

#[derive(Debug)]
struct SpillFile {
    folder: PathBuf,
    file: Option<File>,
    /// Where the last extent ends.
    end: u64,
}

impl SpillFile {
    /// The file, positioned at `offset`. It is made on first use.
    fn at(&mut self, offset: u64) -> io::Result<&mut File> {
        let file = match self.file.take() {
            Some(file) => file,
            None => tempfile::tempfile_in(&self.folder)?,
        };
        let file = self.file.insert(file);
        file.seek(SeekFrom::Start(offset))?;
        Ok(file)
    }

    fn write<'a>(&mut self, extent: &mut FileExtent, words: impl Iterator<Item = &'a u64>) -> io::Result<()> {
        let bytes: Vec<u8> = words.flat_map(|word| word.to_ne_bytes()).collect();
        if bytes.len() > extent.room {
            // Doubling keeps the extents that are left behind smaller than those in use.
            *extent = FileExtent { offset: self.end, room: 2 * bytes.len(), len: 0 };
            self.end += extent.room as u64;
        }
        extent.len = bytes.len();
        self.at(extent.offset)?.write_all(&bytes)
    }

    fn read(&mut self, extent: FileExtent) -> io::Result<Vec<u64>> {
        let mut bytes = vec![0; extent.len];
        self.at(extent.offset)?.read_exact(&mut bytes)?;
        Ok(bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect())
    }

    fn is_open(&self) -> bool {
        self.file.is_some()
    }

    /// Gives the disk space back.
    fn close(&mut self) {
        self.file = None;
        self.end = 0;
    }

    fn fault(&self, doing: &str, error: &io::Error) -> Fault {
        // An error from making the file has its random name in it, and would differ at every try.
        let cause = if error.kind() == io::ErrorKind::NotFound {
            "there is no such folder".into()
        } else {
            error.kind().to_string()
        };
        let message = format!(
            "cannot {doing} a file in {}: {cause}; `TMPDIR` or `spill_dir` names the folder",
            self.folder.display()
        );
        Fault::new(Cause::Spill, message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leases<const N: usize>(bytes: usize) -> ([Lease; N], Failures) {
        let failures = Failures::default();
        let pool = SpillPool::new(Budget { bytes, site: 0 }, std::env::temp_dir(), failures.clone());
        let pool = Rc::new(RefCell::new(pool));
        let leases = std::array::from_fn(|_| Lease::new(&pool));
        (leases, failures)
    }

    fn fill(lease: &Lease) {
        lease.with(|tree| *tree = Tree::from_sorted([1, 2, 3, 4])).unwrap();
    }

    #[test]
    fn the_least_recently_used_column_is_the_one_that_spills() {
        let ([first, second, third], _) = leases(64);
        [&first, &second, &first, &third].into_iter().for_each(fill);
        assert!(first.pool.borrow().columns.iter().map(|entry| entry.tree.is_some()).eq([true, false, true]));
        assert_eq!(second.with(|tree| Vec::from_iter(tree.iter().copied())).unwrap(), [1, 2, 3, 4]);
    }

    #[test]
    fn a_column_that_cannot_be_read_back_is_a_failure_and_not_a_shorter_column() {
        let ([column], failures) = leases(0);
        fill(&column);
        column.pool.borrow().file.file.as_ref().unwrap().set_len(8).unwrap();
        assert_eq!(column.with(|tree| tree.len()), None);
        let [(failure, 1)] = &failures.take()[..] else { panic!("one failure comes") };
        assert!(failure.fault.message().starts_with("cannot read a column back"));
    }
}
