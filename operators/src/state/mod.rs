//! The one home of all state, and the edits that change it.
//!
//! Whatever keeps rows or groups is made of two things: a [table in partitions](partitioned), for keys, and a
//! [tree], for orders. Both grow a small part at a time, [know their bytes](memory::HeapSize), and can be
//! [scanned in slices](scan) between changes.

pub mod address_index;
pub mod debris;
pub mod edit;
pub mod expiry;
pub mod failure;
pub mod hash;
pub mod index;
pub mod ledger;
pub mod measure;
pub mod memory;
pub mod partitioned;
pub mod persist;
pub mod read;
pub mod row_set;
pub mod scan;
pub mod sorter;
pub mod spill;
pub mod table;
pub mod tracker;
pub mod tree;
pub mod valve;
