//! The values, rows, expressions, accumulators and dataflow operators inside `tallyflow`.
//!
//! This crate knows nothing of documents, files or threads, and its API is not stable: programs
//! use the `tallyflow` crate.

pub mod expr;
pub mod ops;
pub mod state;
pub mod value;

#[cfg(test)]
mod testing;
