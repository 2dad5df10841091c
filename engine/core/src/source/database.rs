//! A database that is read once, and the reading of one of its tables.

use tallyflow_operators::value::convert;

use super::delegate::Delegator;
use super::intake::Delegation;
use super::sql::Select;
use super::{Binding, Request};
use crate::extend::{Failure, Language};
use crate::pipeline::Definition;
use crate::runtime::Delegated;
use crate::{Load, Transaction, Type, Value, ValueRef};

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

/// A kind of SQL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// SQLite's.
    Sqlite,
    /// PostgreSQL's.
    Postgres,
}

/// A table of a [`Database`].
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

/// The reading of one dataset's table.
pub(super) struct Reading<'a> {
    pub database: &'a mut dyn Database,
    pub request: &'a Request,
    pub dataset: &'a Binding,
    pub language: &'a Language,
    pub delegation: Delegation,
}

impl Reading<'_> {
    /// Loads the rows, having the database do what it can for the `view` that alone reads them.
    pub fn read(
        mut self,
        view: Option<&Definition>,
        transaction: &mut Transaction,
    ) -> Result<Option<Delegated>, Failure> {
        let name = self.dataset.required("table")?;
        let (table, dialect) = (self.database.table(name)?, self.database.dialect());
        let most = self
            .dataset
            .option("maxRows")
            .map(|most| most.parse().map_err(|_| "`maxRows` must be a whole number"));
        let (most, mut whole) = (most.transpose()?, Select::new(&table, dialect));
        let rows = self.count(&table, most.unwrap_or(0))?;
        if let Some(most) = most.filter(|most| rows > *most) {
            self.request.warn(format_args!(
                "`{name}` has more rows than `maxRows`, so only the first {most} are read"
            ));
            whole.take(0, most);
        }
        let mut load = transaction.load(self.dataset.name(), &format!("table `{name}`"));
        load.count_rows();
        let Some(view) = view else { return self.fetch(&whole, &mut load).and(Ok(None)) };

        let mut delegator =
            Delegator::new(&table, self.dataset.declaration(), self.language, view, whole.clone());
        delegator.stages(self.database);
        if let Err(failure) = self.fetch(&delegator.select, &mut load) {
            if delegator.done == 0 || self.request.is_stopped() {
                return Err(failure);
            }
            load.discard();
            self.fetch(&whole, &mut load)?;
            delegator.fall_back(view, whole);
        }
        delegator.reduces(self.database, self.delegation == Delegation::On);
        let columns = table.columns.iter().map(|(name, _)| name.clone()).collect();
        Ok(Some(Delegated { stages: delegator.done, view: delegator.view, columns, has_rows: rows > 0 }))
    }

    /// How many rows a table has, counting no further than one past `most`.
    fn count(&mut self, table: &Table, most: usize) -> Result<usize, Failure> {
        let limit = i64::try_from(most).unwrap_or(i64::MAX).saturating_add(1);
        let (sql, mut count) =
            (format!("select count(*) from (select 1 from {} limit {limit}) as t", table.quoted_name()), 0);
        self.database.query(&sql, &[], &[Type::Int], &mut |row| {
            count = row[0].as_f64().unwrap_or(0.0) as usize;
            Ok(())
        })?;
        Ok(count)
    }

    fn fetch(&mut self, select: &Select, load: &mut Load<'_>) -> Result<(), Failure> {
        let (names, fields): (Vec<_>, Vec<_>) = select.columns().unzip();
        names.iter().zip(&fields).for_each(|(name, field)| load.column(name, field.ty));
        if self.delegation == Delegation::Planned {
            return Ok(());
        }
        let (types, mut count) = (Vec::from_iter(fields.iter().map(|field| field.ty)), 0);
        self.database.query(&select.rows(), &select.values, &types, &mut |row| {
            for (value, field) in row.iter_mut().zip(&fields).filter(|(_, field)| field.column.is_none()) {
                *value = exactly(value, field.ty)?;
            }
            count += 1;
            load.push(count, row.iter().map(ValueRef::from));
            if count % 8_192 == 0 { self.request.progress(count, None) } else { Ok(()) }
        })
    }
}

/// An aggregate's result as the type that the engine's own would have. One that is too large for that is the engine's error to give.
pub(super) fn exactly(value: &Value, ty: Type) -> Result<Value, Failure> {
    Ok(convert::losslessly(value.datum(), ty).map(Value::owning).ok_or("a result does not fit its type")?)
}
