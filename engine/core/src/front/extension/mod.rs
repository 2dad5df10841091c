//! The code that a host adds to the language: functions, aggregates and a compiler for formulas.

mod aggregate;
mod compiler;
mod hosted;

pub use aggregate::{Accumulator, Aggregate};
pub(super) use compiler::CompiledForm;
pub use compiler::{Compiled, Compiler};
pub(crate) use hosted::{framewise, scalar};
