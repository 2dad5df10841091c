//! A table of a database, and the kind of SQL that the database speaks.

use crate::data::Type;

/// A kind of SQL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// SQLite's.
    Sqlite,
    /// PostgreSQL's.
    Postgres,
}

/// A table of a [`Database`](crate::source::Database).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Table {
    /// Its name, after that of its schema if it has one.
    pub name: Vec<String>,
    /// Each column's name, and its type or [`Type::Any`].
    pub columns: Vec<(String, Type)>,
    /// The columns of its primary key, if it has one and that is never null.
    pub key: Vec<String>,
    /// Columns, which may be hidden ones, that put its rows in a total order. A view has none.
    pub order: Vec<String>,
    /// The text columns that sort by a list of labels, as an enum does, each with its labels in order.
    pub orders: Vec<(String, Vec<String>)>,
    /// The columns of [`Type::Any`] that have numbers, each with a scale of its own.
    pub numbers: Vec<String>,
}

impl Table {
    /// A name as SQL quotes it.
    pub fn quote(name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    /// Its own name, quoted.
    pub fn quoted_name(&self) -> String {
        Vec::from_iter(self.name.iter().map(|part| Table::quote(part))).join(".")
    }
}
