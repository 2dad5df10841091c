//! An index of a dataset's rows that keeps none of them: for each key, only the hashes by which the table finds them.
//!
//! State: four bytes for a row, where an [`Index`](crate::state::index::Index) has the row again. It lies beside its table,
//! so each worker has some of every key's rows.
//! Cost: O(1) for a change, or O(log rows of its key) if those are many, and nothing unless the key changes.

use smallvec::SmallVec;

use crate::state::debris::Debris;
use crate::state::edit::Edit;
use crate::state::hash::KeyHash;
use crate::state::memory::{HeapSize, STRIDE, is_sparse};
use crate::state::partitioned::{Lookahead, Partitioned, Spot};
use crate::state::table::Table;
use crate::state::tree::Tree;
use crate::value::{Key, KeyBuf, Row, SortKey, prefetch};

/// The most addresses that are kept in one list.
const FEW: usize = 256;

/// Finds the rows of a table by some of their columns.
///
/// It compares only hashes, and so leads to a few rows of other keys. Those are left out as they are read.
pub struct AddressIndex {
    columns: Vec<SortKey>,
    /// By the hash of their key. None is empty.
    groups: Partitioned<AddressList>,
    keys: KeyBuf,
}

/// The hashes of some rows' addresses, in order and with repeats.
enum AddressList {
    Few(SmallVec<[u32; 4]>),
    /// A tree of such small items takes a third of the memory of a hash table.
    Many(Box<Tree<u32>>),
}

/// Grows a full list by a quarter, since doubling would often leave half of it unused.
#[inline]
fn make_room(list: &mut SmallVec<[u32; 4]>) {
    if list.len() == list.capacity() {
        list.reserve_exact((list.len() / 4).max(2));
    }
}

impl AddressList {
    fn len(&self) -> usize {
        match self {
            AddressList::Few(list) => list.len(),
            AddressList::Many(tree) => tree.len(),
        }
    }

    #[inline]
    fn prefetch(&self) {
        if let AddressList::Few(list) = self {
            prefetch(&list[..]);
        }
    }

    fn insert(&mut self, address: u32) {
        match self {
            AddressList::Few(list) => {
                make_room(list);
                list.insert(list.partition_point(|held| *held < address), address);
                if list.len() > FEW {
                    *self = AddressList::Many(Box::new(Tree::from_sorted(list.drain(..))));
                }
            }
            AddressList::Many(tree) => _ = tree.insert(address),
        }
    }

    /// Adds one to a list that is being filled, and must then be sorted.
    #[inline]
    fn push(&mut self, address: u32) {
        let AddressList::Few(list) = self else { unreachable!("it has yet to be sorted") };
        make_room(list);
        list.push(address);
    }

    fn sort(&mut self) {
        if let AddressList::Few(list) = self {
            list.sort_unstable();
            if list.len() > FEW {
                *self = AddressList::Many(Box::new(Tree::from_sorted(list.drain(..))));
            }
        }
    }

    fn remove(&mut self, address: u32) {
        match self {
            AddressList::Few(list) => {
                list.remove(list.binary_search(&address).expect("a row that leaves was there"));
                if is_sparse(list.len(), list.capacity()) {
                    list.shrink_to_fit();
                }
            }
            AddressList::Many(tree) => _ = tree.remove(&address),
        }
    }

    /// Each once.
    fn distinct(&self) -> Vec<u32> {
        let mut addresses = match self {
            AddressList::Few(list) => list.to_vec(),
            AddressList::Many(tree) => tree.iter().copied().collect(),
        };
        addresses.dedup();
        addresses
    }
}

impl HeapSize for AddressList {
    #[inline]
    fn heap_size(&self) -> usize {
        match self {
            AddressList::Few(list) if list.spilled() => list.capacity() * size_of::<u32>(),
            AddressList::Few(_) => 0,
            AddressList::Many(tree) => tree.heap_size(),
        }
    }
}

/// What is kept of one row.
#[derive(Clone, Copy, PartialEq)]
struct Entry {
    key: KeyHash,
    address: KeyHash,
}

impl AddressIndex {
    /// An index of no rows, by these columns.
    pub fn new(columns: Vec<SortKey>) -> Self {
        AddressIndex { columns, groups: Partitioned::default(), keys: KeyBuf::default() }
    }

    /// The columns of its key.
    pub fn columns(&self) -> &[SortKey] {
        &self.columns
    }

    /// Gives an empty index all of a table's rows at once, which takes a fraction of the time of [`apply`](Self::apply).
    pub fn fill(&mut self, table: &Table) {
        table.for_each_with_hash(|address, row| {
            let key = KeyHash::of(&self.keys.position(row, &self.columns));
            let spot = self.group(key);
            self.groups.update(spot, |list| list.push(address.0));
        });
        self.groups.update_each(AddressList::sort);
    }

    /// Follows the edits that a table has given out.
    pub fn apply(&mut self, edits: &[Edit], table: &Table) {
        let mut changes = SmallVec::<[(Entry, i64); 2]>::new();
        for edit in edits {
            let old = edit.old.as_ref().map(|row| KeyHash::of(&self.keys.position(row, &self.columns)));
            let new = edit.new.as_ref().map(|row| KeyHash::of(&self.keys.position(row, &self.columns)));
            // Both forms of a row have the same address.
            if let Some(row) = edit.new.as_ref().or(edit.old.as_ref()).filter(|_| old != new) {
                let address = table.hash_of(row);
                changes.extend(old.map(|key| (Entry { key, address }, -1)));
                changes.extend(new.map(|key| (Entry { key, address }, 1)));
            }
        }
        let hashes = SmallVec::<[_; 2]>::from_iter(changes.iter().map(|(entry, _)| entry.key));
        let mut lookahead = Lookahead::new(&hashes, &self.groups, AddressList::prefetch);
        for (entry, diff) in changes {
            lookahead.next(&self.groups, AddressList::prefetch);
            if diff > 0 { self.insert(entry) } else { self.remove(entry) }
        }
    }

    fn insert(&mut self, Entry { key, address }: Entry) {
        let spot = self.group(key);
        self.groups.update(spot, |list| list.insert(address.0));
    }

    /// Where the list of a key is, which is added if it is new.
    #[inline]
    fn group(&mut self, key: KeyHash) -> Spot {
        let held = self.groups.find_hash(key, |_| true);
        held.unwrap_or_else(|| self.groups.insert(key, AddressList::Few(SmallVec::new())))
    }

    fn remove(&mut self, Entry { key, address }: Entry) {
        let spot = self.groups.find_hash(key, |_| true).expect("a row that leaves was there");
        self.groups.update(spot, |list| list.remove(address.0));
        if self.groups[spot].len() == 0 {
            self.groups.remove(spot);
        }
    }

    /// Takes all that it has.
    pub fn crumble(&mut self) -> Debris {
        self.groups.crumble()
    }

    /// The table's rows that have a key.
    pub fn rows(&self, key: &Key, table: &Table) -> Vec<Row> {
        let Some(list) = self.groups.with_hash(KeyHash::of(key)).next() else { return Vec::new() };
        let mut keys = KeyBuf::default();
        let mut rows = Vec::with_capacity(list.len());
        for stride in list.distinct().chunks(STRIDE) {
            let addresses = || stride.iter().copied().map(KeyHash);
            table.warm(addresses());
            let candidates = addresses().flat_map(|address| table.with_hash(address));
            rows.extend(candidates.filter(|row| keys.position(row, &self.columns) == *key).cloned());
        }
        rows
    }
}

impl HeapSize for AddressIndex {
    fn heap_size(&self) -> usize {
        self.groups.heap_size()
    }
}
