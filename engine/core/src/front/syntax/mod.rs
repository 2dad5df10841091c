//! Text to syntax trees, by `sqlparser`. Nothing here knows what a name means.

mod sql;
mod statement;
mod tables;
mod tokens;

pub(crate) use sql::Sql;
pub(super) use statement::EXCLUSION;
pub(super) use tables::{folded, table_name, tables_of_body};
pub(super) use tokens::{
    most_levels, place, place_of, reworded, tokenize, too_deep, too_long, with_stack, word,
};
