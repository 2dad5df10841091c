//! Tables that are read once, all in one snapshot.

use tallyflow::extend::Failure;
use tallyflow::source::{Database, Dialect, Table};
use tallyflow::{Type, Value};

use super::catalog::{self, BOOL, DATE, FLOAT8, INTS, NUMERIC, Relation, TEXTS, TIMESTAMPS};
use super::client::Client;
use super::error::Result;

pub(super) struct Snapshot {
    client: Client,
    relations: Vec<Relation>,
    /// Whether a query has failed, which leaves the transaction unable to run another.
    is_spoilt: bool,
}

impl Snapshot {
    pub fn new(mut client: Client) -> Result<Snapshot> {
        client.execute("begin isolation level repeatable read, read only; select 1; savepoint sound")?;
        Ok(Snapshot { client, relations: Vec::new(), is_spoilt: false })
    }

    fn attempt<T>(&mut self, work: impl FnOnce(&mut Client) -> Result<T>) -> Result<T> {
        if self.is_spoilt {
            self.client.execute("rollback to sound")?;
        }
        let outcome = work(&mut self.client);
        self.is_spoilt = outcome.is_err();
        outcome
    }
}

impl Database for Snapshot {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    fn table(&mut self, name: &str) -> std::result::Result<Table, Failure> {
        let relation = self
            .attempt(|client| catalog::find(client, name).and_then(|oid| catalog::describe(client, oid)))?;
        Ok(self.relations.push_mut(relation).table.clone())
    }

    fn is_plain(&mut self, table: &Table, column: usize) -> std::result::Result<bool, Failure> {
        let relation = self
            .relations
            .iter()
            .find(|known| known.table.name == table.name)
            .ok_or("it is not a known table")?;
        let name = Table::quote(&table.columns[column].0);
        let none =
            |odd: String| format!("select not exists (select from {} where {odd})", table.quoted_name());
        let sql = match relation.columns[column].base {
            (oid, _) if oid == BOOL || INTS.contains(&oid) => return Ok(true),
            (oid, _) if TEXTS.contains(&oid) => "select current_setting('server_encoding') = 'UTF8'".into(),
            (FLOAT8, _) => none(format!("{name} = 'NaN'")),
            (NUMERIC, modifier) if modifier >> 16 <= 38 => none(format!("{name} = 'NaN'")),
            (oid, _) if oid == DATE || TIMESTAMPS.contains(&oid) => {
                none(format!("{name} < '0001-01-01' or {name} >= '10000-01-01'"))
            }
            // The rest are not compared as their text is: a `real` is widened, and a `char` trimmed.
            _ => return Ok(false),
        };
        Ok(self.attempt(|client| client.row(&sql, &[]))? == ["t"])
    }

    fn query(
        &mut self,
        sql: &str,
        values: &[Value],
        types: &[Type],
        visit: &mut dyn FnMut(&mut [Value]) -> std::result::Result<(), Failure>,
    ) -> std::result::Result<(), Failure> {
        let (texts, mut row) =
            (Vec::from_iter(values.iter().map(Value::to_string)), vec![Value::Null; types.len()]);
        Ok(self.attempt(|client| {
            client.query(sql, &Vec::from_iter(texts.iter().map(String::as_str)), &mut |cells| {
                row.iter_mut()
                    .zip(cells.iter().zip(types))
                    .for_each(|(value, (cell, ty))| *value = catalog::value(*cell, *ty));
                Ok(visit(&mut row)?)
            })
        })?)
    }
}
