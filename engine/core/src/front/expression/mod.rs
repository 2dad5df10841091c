//! Turns the text of an expression into an operator tree and the names that it reads.

mod call;
mod convert;
mod formula;
mod parse;
mod parsed;
mod prepare;
mod tokens;

pub(crate) use parsed::{AggregateCall, Parsed, Reference};
