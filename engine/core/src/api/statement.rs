//! A statement of SQL, and its answer.

use std::sync::Arc;

use crate::data::{Column, Dropped, Limits, Result, Row, Snapshot, Stale, Value};
use crate::front::sql::{Action, Parsed};

/// One statement of SQL that has been parsed, with the values of its parameters. Its names are checked when it is
/// [started](crate::Engine::start_sql).
#[derive(Clone, Debug)]
pub struct Statement(pub(super) Arc<Parsed>);

impl Statement {
    /// Parses a statement, in which `$1` is the first of the values.
    pub fn new(text: &str, params: &[Value], limits: &Limits) -> Result<Statement> {
        limits.validate()?;
        Ok(Statement(Arc::new(Parsed::new(text, params, limits)?)))
    }

    /// Whether it is a query or an `explain`, and so can change nothing.
    pub fn only_reads(&self) -> bool {
        matches!(self.0.action, Action::Query | Action::Explain)
    }
}

/// What a statement has given or done.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Answer {
    /// Its kind: `select`, `explain`, `insert`, `update`, `delete`, `truncate`, `create table`, `create view`,
    /// `create index`, `drop table` or `drop view`.
    pub command: &'static str,
    /// The version that it read, or that it made.
    pub version: u64,
    /// How many rows it gave or changed.
    pub count: u64,
    /// Those of an `insert` that a stream has dropped for their times.
    pub dropped: Dropped,
    /// The columns of a query, or of a `returning`.
    pub columns: Vec<Column>,
    /// Their rows, in order.
    pub rows: Vec<Row>,
    /// The datasets under a query that may differ from their sources.
    pub stale: Vec<Stale>,
}

impl Answer {
    pub(super) fn done(command: &'static str, version: u64) -> Answer {
        Answer {
            command,
            version,
            count: 0,
            dropped: Dropped::default(),
            columns: Vec::new(),
            rows: Vec::new(),
            stale: Vec::new(),
        }
    }

    pub(super) fn of_query(Snapshot { version, columns, rows, stale, .. }: Snapshot) -> Answer {
        Answer { count: rows.len() as u64, columns, rows, stale, ..Answer::done("select", version) }
    }

    /// Converts every row to a serde type.
    pub fn deserialize<'a, T: serde::Deserialize<'a>>(&'a self) -> Result<Vec<T>> {
        self.rows.iter().map(Row::deserialize).collect()
    }
}
