//! The tables, indexes and trees that hold rows, the edits that change them, and the ways to read and measure them.

pub mod edit;
pub mod expiry;
pub mod failure;
pub mod index;
pub mod measure;
pub mod memory;
pub mod read;
pub mod spill;
pub mod table;
pub mod tree;
