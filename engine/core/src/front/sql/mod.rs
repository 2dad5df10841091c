//! Binds SQL to a logical plan: the same kind that a pipeline has.
//!
//! A `select` is bound from its tables outwards. An aggregate, a window function or a subquery in an expression gets a
//! column at once, and the steps that fill that column when its clause's turn comes. A subquery may read the columns
//! of the queries around it, until [`lateral`] makes joins of that.

mod aggregates;
mod binder;
mod calls;
mod casts;
mod conditions;
mod definitions;
mod domain;
mod equalities;
mod event_time;
mod expression;
mod exprs;
mod finish;
mod frames;
mod from;
mod grouping;
mod join;
mod join_order;
mod lateral;
mod level;
mod names;
mod query;
mod recursion;
mod refusals;
mod scope;
mod select;
mod sets;
mod statement;
mod steps;
mod subqueries;
mod table_functions;
mod typing;
mod view;
mod windows;
mod writes;

pub(crate) use binder::Shapes;
pub(crate) use definitions::{Dropping, IfThere};
pub(crate) use statement::{Action, Bound, Parsed};
pub(crate) use view::bind;
pub(crate) use writes::{Conflict, Verb, Write};
