//! A database that the engine reads once, in SQL.

use crate::data::{Dialect, Failure, Table, Type, Value};

/// A connection in which every query sees the same snapshot, even after one has failed.
pub trait Database: Send {
    /// The SQL that it speaks.
    fn dialect(&self) -> Dialect;

    /// Finds the table or the view that a `source` names.
    fn table(&mut self, name: &str) -> Result<Table, Failure>;

    /// Whether every value of a column is null or has the column's type, and is compared and added up as the engine would.
    fn is_plain(&mut self, table: &Table, column: usize) -> Result<bool, Failure>;

    /// Runs a query with these values bound, and visits its rows. `types` has the type that is expected of each column.
    fn query(
        &mut self,
        sql: &str,
        values: &[Value],
        types: &[Type],
        visit: &mut dyn FnMut(&mut [Value]) -> Result<(), Failure>,
    ) -> Result<(), Failure>;
}
