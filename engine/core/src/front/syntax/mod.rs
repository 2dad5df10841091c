//! Text to syntax trees, by `sqlparser`. Nothing here knows what a name means.

mod rewording;
mod sql;
mod statement;
mod tables;
mod tokens;

pub(super) use rewording::EXCLUSION;
pub(in crate::front) use sql::CLOCK_WORDS;
pub(crate) use sql::{Sql, may_read_clock};
pub(super) use tables::{
    folded, function_of_table, table_argument, table_name, tables_of_body, write_after_with,
};
pub(super) use tokens::{
    most_levels, place, place_of, reworded, tokenize, too_deep, too_long, with_stack, word,
};
