//! Tables that are read once, all in one snapshot.

use std::collections::HashMap;

use tallyflow::extend::Failure;
use tallyflow::source::{Database, Dialect, Request, Table};
use tallyflow::{Type, Value};

use super::catalog::Relation;
use super::connection::{Address, Client};
use super::error::Result;
use super::format::{BOOL, DATE, FLOAT8, Format, INTS, NUMERIC, TEXTS, TIMESTAMPS};

/// A connection within a read-only transaction, so that every query sees the same rows.
pub(super) struct Snapshot {
    client: Client,
    request: Request,
    relations: Vec<Relation>,
    /// How to read each type of array that those have, by its OID.
    arrays: HashMap<u32, Format>,
    /// Whether a query has failed, which leaves the transaction unable to run another.
    is_aborted: bool,
}

impl Snapshot {
    pub fn take(address: &Address, request: Request) -> Result<Snapshot> {
        let mut client = Client::connect(address, &request)?;
        client.execute("begin isolation level repeatable read, read only; select 1; savepoint sound")?;
        Ok(Snapshot { client, request, relations: Vec::new(), arrays: HashMap::new(), is_aborted: false })
    }

    /// Runs some queries, after going back to the savepoint if the last one failed.
    fn attempt<T>(&mut self, work: impl FnOnce(&mut Client) -> Result<T>) -> Result<T> {
        if self.is_aborted {
            self.client.execute("rollback to sound")?;
        }
        let outcome = work(&mut self.client);
        self.is_aborted = outcome.is_err();
        outcome
    }
}

impl Database for Snapshot {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    fn table(&mut self, name: &str) -> std::result::Result<Table, Failure> {
        let relation = self.attempt(|client| {
            // The server overrates the catalog's query, and would take far longer to compile it than to run it.
            client.execute("set local jit = off")?;
            let relation = Relation::find(client, name)?;
            client.execute("set local jit to default")?;
            Ok(relation)
        })?;
        let readers = self.request.datasets().iter().filter(|dataset| dataset.option("table") == Some(name));
        // Datasets of the same table ask for it in turn.
        let turn = self.relations.iter().filter(|known| known.oid == relation.oid).count();
        let dataset = readers.take(turn + 1).last().ok_or("no dataset reads it")?;
        let mut table = Table::default();
        table.name = relation.name.to_vec();
        table.key = relation.key().into();
        table.order = relation.order();
        for attribute in &relation.attributes {
            let column = relation.column(&attribute.name, attribute.type_id, dataset.declaration());
            // A composite is like JSON in that SQL calls some values null that are not.
            let ty = if relation.is_composite(column.type_id) { Type::Json } else { column.format.ty() };
            table.columns.push((column.name.clone(), ty));
            if ty == Type::Any {
                table.numbers.push(column.name.clone());
            }
            if !column.order.is_empty() {
                table.orders.push((column.name, column.order));
            }
            if let Format::Array { .. } = column.format {
                self.arrays.insert(relation.base(column.type_id).0, column.format);
            }
        }
        self.relations.push(relation);
        Ok(table)
    }

    fn is_plain(&mut self, table: &Table, column: usize) -> std::result::Result<bool, Failure> {
        let relation = self
            .relations
            .iter()
            .find(|known| known.name[..] == table.name)
            .ok_or("it is not a known table")?;
        let name = Table::quote(&table.columns[column].0);
        let no_row_has =
            |condition: String| format!("not exists (select from {} where {condition})", table.quoted_name());
        let condition = match relation.base(relation.attributes[column].type_id) {
            (oid, _) if oid == BOOL || INTS.contains(&oid) => return Ok(true),
            (oid, _) if TEXTS.contains(&oid) => "current_setting('server_encoding') = 'UTF8'".into(),
            (FLOAT8, _) => no_row_has(format!("{name} = 'NaN'")),
            (NUMERIC, modifier) if modifier >> 16 <= 38 => no_row_has(format!("{name} = 'NaN'")),
            (oid, _) if oid == DATE || TIMESTAMPS.contains(&oid) => {
                no_row_has(format!("{name} < '0001-01-01' or {name} >= '10000-01-01'"))
            }
            // The rest are not compared as their text is: a `real` is widened, and a `char` trimmed.
            _ => return Ok(false),
        };
        Ok(self.attempt(|client| client.holds(&condition))?)
    }

    fn query(
        &mut self,
        sql: &str,
        values: &[Value],
        types: &[Type],
        visit: &mut dyn FnMut(&mut [Value]) -> std::result::Result<(), Failure>,
    ) -> std::result::Result<(), Failure> {
        let texts = Vec::from_iter(values.iter().map(Value::to_string));
        let arrays = self.arrays.clone();
        let format_of = |(ty, oid): (&Type, &u32)| match arrays.get(oid) {
            Some(array) if *ty == Type::Json => array.clone(),
            _ => Format::Scalar(*ty),
        };
        let mut formats = None;
        let mut values = Vec::new();
        Ok(self.attempt(|client| {
            client.query(sql, &Vec::from_iter(texts.iter().map(String::as_str)), &mut |row| {
                let formats =
                    formats.get_or_insert_with(|| Vec::from_iter(types.iter().zip(row.types).map(format_of)));
                values.clear();
                values.extend(formats.iter().zip(row.cells).map(|(format, cell)| format.read(*cell)));
                Ok(visit(&mut values)?)
            })
        })?)
    }
}
