//! Expressions, with names already resolved to positions, and their interpreter.

mod arguments;
mod arithmetic;
mod bucket;
mod calendar;
mod cast;
mod compare;
mod eval;
mod fallible;
mod function;
mod hazard;
pub mod hosted;
mod infer;
mod kind;
mod logic;
mod math;
mod pattern;
mod scratch;
mod signature;
mod text;
mod tree;

pub use arithmetic::Arithmetic;
pub use bucket::{TimeBucket, Zone};
pub use calendar::{Interval, Part, Period};
pub use compare::Comparison;
pub use eval::Scope;
pub use function::Function;
pub use infer::Kinds;
pub use kind::{Kind, Need};
pub use pattern::{Pattern, Syntax};
pub use scratch::Scratch;
pub use signature::Signature;
pub use tree::{Expr, Op};
