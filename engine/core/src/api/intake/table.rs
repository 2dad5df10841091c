//! The reading of one of a database's tables.

use crate::connector::{Binding, Database, Request};
use crate::data::{Failure, Load, Table, Transaction, Type, ValueRef};
use crate::front::document::Definition;
use crate::front::language::Language;
use crate::optimize::delegate::{Delegator, Select, exactly};
use crate::runtime::Delegated;

/// How far databases may be left to do a view's work.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Delegation {
    Off,
    On,
    /// What they would do is worked out, but no rows are read.
    Planned,
}

/// Reads one dataset's table from a database.
pub(crate) struct TableReader<'a> {
    pub database: &'a mut dyn Database,
    pub request: &'a Request,
    pub dataset: &'a Binding,
    pub language: &'a Language,
    pub delegation: Delegation,
}

impl TableReader<'_> {
    /// Loads the rows, having the database do what it can for the `view` that alone reads them.
    pub fn read(
        mut self,
        view: Option<&Definition>,
        transaction: &mut Transaction,
    ) -> Result<Option<Delegated>, Failure> {
        let name = self.dataset.required("table")?;
        let table = self.database.table(name)?;
        let most = match self.dataset.option("maxRows") {
            Some(text) => Some(text.parse().map_err(|_| "`maxRows` must be a whole number")?),
            None => None,
        };
        let mut whole = Select::new(&table, self.database.dialect());
        let rows = self.count(&table, most.unwrap_or(0))?;
        if let Some(most) = most.filter(|most| rows > *most) {
            self.request.warn(format_args!(
                "`{name}` has more rows than `maxRows`, so only the first {most} are read"
            ));
            whole.take(0, most);
        }
        let mut load = transaction.load(self.dataset.name(), &format!("table `{name}`"));
        load.count_rows();
        let Some(view) = view else {
            self.fetch(&table, &whole, &mut load)?;
            return Ok(None);
        };

        let mut delegator =
            Delegator::new(&table, self.dataset.declaration(), self.language, view, whole.clone());
        delegator.stages(self.database);
        if let Err(failure) = self.fetch(&table, delegator.select(), &mut load) {
            let is_too_large = load.require_within_budget().is_err();
            if delegator.view.delegated.stages == 0 || self.request.is_stopped() || is_too_large {
                return Err(failure);
            }
            // The database could not run the stages, so the whole table is read and the engine runs them.
            load.discard();
            self.fetch(&table, &whole, &mut load)?;
            delegator.fall_back(whole);
        }
        delegator.totals(self.database, self.delegation == Delegation::On);
        let columns = table.columns.iter().map(|(name, _)| name.clone()).collect();
        Ok(Some(Delegated { view: delegator.view, columns, has_rows: rows > 0 }))
    }

    /// How many rows a table has, counting no further than one past `most`.
    fn count(&mut self, table: &Table, most: usize) -> Result<usize, Failure> {
        let limit = i64::try_from(most).unwrap_or(i64::MAX).saturating_add(1);
        let sql = format!("select count(*) from (select 1 from {} limit {limit}) as t", table.quoted_name());
        let mut count = 0;
        self.database.query(&sql, &[], &[Type::Int], &mut |row| {
            count = row[0].as_f64().unwrap_or(0.0) as usize;
            Ok(())
        })?;
        Ok(count)
    }

    fn fetch(&mut self, table: &Table, select: &Select, load: &mut Load<'_>) -> Result<(), Failure> {
        let (names, fields): (Vec<_>, Vec<_>) = select.columns().unzip();
        for (name, field) in names.iter().zip(&fields) {
            load.column(name, field.ty);
            let column = field.column.map(|at| &table.columns[at].0);
            if let Some((_, labels)) = table.orders.iter().find(|(ordered, _)| Some(ordered) == column) {
                load.order(name, labels);
            }
            if column.is_some_and(|column| table.numbers.contains(column)) {
                load.numbers(name);
            }
        }
        if self.delegation == Delegation::Planned {
            return Ok(());
        }
        let types = Vec::from_iter(fields.iter().map(|field| field.ty));
        let mut count = 0;
        self.database.query(&select.rows(), &select.values, &types, &mut |row| {
            for (value, field) in row.iter_mut().zip(&fields).filter(|(_, field)| field.column.is_none()) {
                *value = exactly(value, field.ty)?;
            }
            count += 1;
            load.push(count, row.iter().map(ValueRef::from));
            load.require_within_budget()?;
            if count % 8_192 == 0 { self.request.progress(count, None) } else { Ok(()) }
        })
    }
}
