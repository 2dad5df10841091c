//! A host's own aggregates and expression compiler.
//!
//! They are registered on an [`EngineBuilder`](crate::EngineBuilder), as scalar functions are, for that
//! engine only. All must be deterministic, because the engine may run them again to undo a row. An error
//! or a panic in one is an evaluation error of the view that called it.

pub use crate::data::Failure;
pub use crate::front::capabilities::{AggregateInfo, Capabilities};
pub use crate::front::extension::{Accumulator, Aggregate, Compiled, Compiler};
