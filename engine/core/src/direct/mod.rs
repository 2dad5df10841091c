//! Answers a statement with no dataflow of its own, if its rows are at hand: those that it spells out, the row of a
//! table that has a key, or rows that a view has already.

mod program;
mod source;

pub(crate) use program::Program;
pub(crate) use source::{Direct, Source};
