//! Turns the text of an expression into an operator tree. Pipelines and SQL share all but what a name means.

mod call;
mod convert;
mod formula;
mod literal;
mod operators;
mod parse;
mod parsed;
mod prepare;
mod references;
mod tokens;
mod typing;

pub(super) use call::plain_arguments;
pub(super) use convert::{Context, Converter};
pub(super) use literal::{array_literal, is_wall_clock, type_named};
pub(super) use operators::comparison;
pub(crate) use parsed::{AggregateCall, Parsed, Reference};
pub(super) use typing::{type_operation, type_operations};
