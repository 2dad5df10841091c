//! Text to syntax trees, by `sqlparser`. Nothing here knows what a name means.

mod rewording;
mod sql;
mod statement;
mod tables;
mod tokens;

pub(super) use rewording::EXCLUSION;
pub(crate) use sql::Sql;
pub(super) use tables::{folded, table_name, tables_of_body, write_after_with};
pub(super) use tokens::{
    most_levels, place, place_of, reworded, tokenize, too_deep, too_long, with_stack, word,
};
