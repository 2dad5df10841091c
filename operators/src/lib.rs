//! The values, rows, expressions, accumulators and dataflow operators inside `tallyflow`.
//!
//! This crate knows nothing of documents, files or threads, and its API is not stable: programs
//! use the `tallyflow` crate.

pub mod cells;
pub mod circuit;
pub mod exact;
pub mod exchange;
pub mod expiry;
pub mod expr;
pub mod fault;
pub mod flatten;
pub mod gate;
pub mod hold;
pub mod hosted;
pub mod index;
pub mod join;
pub mod map;
pub mod operator;
pub mod pair;
pub mod reduce;
pub mod table;
pub mod take;
pub mod tree;
pub mod union;
pub mod value;
pub mod window;

#[cfg(test)]
mod testing;
