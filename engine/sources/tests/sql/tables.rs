//! A table's rows as a test knows them, and changes to them that both the engine and PostgreSQL can take.

use std::collections::BTreeMap;

use tallyflow::{Transaction, Value};

use crate::answers::listed;

/// One transaction, for the engine and as SQL.
#[derive(Default)]
pub struct Changes {
    pub transaction: Transaction,
    pub sql: String,
}

impl Changes {
    fn add(&mut self, statement: &str, change: impl FnOnce(Transaction) -> Transaction) {
        self.transaction = change(std::mem::take(&mut self.transaction));
        self.sql += statement;
        self.sql += ";\n";
    }
}

pub struct Table {
    pub name: String,
    /// Each column's name and SQL type.
    pub columns: Vec<(String, String)>,
    /// The places of the primary key's columns. A bag has none.
    pub key: Vec<usize>,
    pub rows: Vec<Vec<Value>>,
}

impl Table {
    /// `columns` is as in `create table`, with a space after each comma that ends a column.
    pub fn new(name: &str, columns: &str, key: &[usize]) -> Table {
        let columns = columns.split(", ").map(|column| column.trim().split_once(' ').unwrap());
        let columns = columns.map(|(name, sql_type)| (name.into(), sql_type.into())).collect();
        Table { name: name.into(), columns, key: key.into(), rows: Vec::new() }
    }

    pub fn definition(&self) -> String {
        let mut parts =
            Vec::from_iter(self.columns.iter().map(|(name, sql_type)| format!("{name} {sql_type}")));
        if !self.key.is_empty() {
            parts.push(format!("primary key ({})", listed(self.key.iter().map(|&at| &self.columns[at].0))));
        }
        format!("create table {} ({})", self.name, listed(parts))
    }

    /// The statements that make the table as it is now.
    pub fn dump(&self) -> String {
        if self.rows.is_empty() {
            return format!("{};\n", self.definition());
        }
        format!("{};\n{};\n", self.definition(), self.insertion(&self.rows))
    }

    pub fn has_key_of(&self, row: &[Value]) -> bool {
        !self.key.is_empty() && self.rows.iter().any(|other| self.key.iter().all(|&at| other[at] == row[at]))
    }

    /// The rows' keys must be new.
    pub fn insert(&mut self, rows: Vec<Vec<Value>>, changes: &mut Changes) {
        if rows.is_empty() {
            return;
        }
        changes.add(&self.insertion(&rows), |mut transaction| {
            for row in &rows {
                transaction = transaction.insert(&self.name, self.named(row, &self.every_column()));
            }
            transaction
        });
        self.rows.extend(rows);
    }

    /// Sets one column, which is not part of the key. A bag's row is deleted and inserted again.
    pub fn update(&mut self, index: usize, column: usize, value: Value, changes: &mut Changes) {
        if self.key.is_empty() {
            let mut row = self.delete(index, changes);
            row[column] = value;
            return self.insert(vec![row], changes);
        }
        let assignment = format!("{} = {}", self.columns[column].0, literal(&value));
        self.rows[index][column] = value;
        let row = &self.rows[index];
        let statement = format!("update {} set {assignment} where {}", self.name, self.finding(row));
        let patch = self.named(row, &[&self.key[..], &[column]].concat());
        changes.add(&statement, |transaction| transaction.update(&self.name, patch));
    }

    pub fn delete(&mut self, index: usize, changes: &mut Changes) -> Vec<Value> {
        let row = self.rows.swap_remove(index);
        let statement = format!("delete from {} where {}", self.name, self.finding(&row));
        changes.add(&statement, |transaction| {
            transaction.delete(&self.name, self.named(&row, &self.identifying_columns()))
        });
        row
    }

    pub fn clear(&mut self, changes: &mut Changes) {
        self.rows.clear();
        changes.add(&format!("delete from {}", self.name), |transaction| transaction.clear(&self.name));
    }

    fn every_column(&self) -> Vec<usize> {
        (0..self.columns.len()).collect()
    }

    fn identifying_columns(&self) -> Vec<usize> {
        if self.key.is_empty() { self.every_column() } else { self.key.clone() }
    }

    fn named<'a>(&'a self, row: &'a [Value], columns: &[usize]) -> BTreeMap<&'a str, &'a Value> {
        columns.iter().map(|&at| (self.columns[at].0.as_str(), &row[at])).collect()
    }

    fn insertion(&self, rows: &[Vec<Value>]) -> String {
        let tuples = rows.iter().map(|row| format!("({})", listed(row.iter().map(literal))));
        format!("insert into {} values {}", self.name, listed(tuples))
    }

    /// A condition that holds for exactly one row in PostgreSQL, even among duplicates.
    fn finding(&self, row: &[Value]) -> String {
        let test = |(name, value): (&str, &Value)| match value {
            Value::Null => format!("{name} is null"),
            _ => format!("{name} = {}", literal(value)),
        };
        let tests = self.named(row, &self.identifying_columns()).into_iter().map(test);
        let tests = Vec::from_iter(tests).join(" and ");
        if self.key.is_empty() {
            return format!("ctid = (select ctid from {} where {tests} limit 1)", self.name);
        }
        tests
    }
}

pub fn literal(value: &Value) -> String {
    match value {
        Value::Null => "null".into(),
        Value::Bool(_) | Value::Int(_) | Value::Float(_) | Value::Decimal(_) => value.to_string(),
        _ => format!("'{}'", value.to_string().replace('\'', "''")),
    }
}
