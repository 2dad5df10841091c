//! A query that is built a stage at a time. Every value in it is bound, and a name appears only once, quoted:
//!
//! ```sql
//! select c1 from (select "id" as c0, "x" as c1 from "t") as t where (c1 > ?1) order by c0 nulls last
//! ```

use crate::data::{Dialect, Table, Type, Value};

#[derive(Clone)]
pub(crate) struct Select {
    pub dialect: Dialect,
    pub values: Vec<Value>,
    /// A subquery, whose columns are `c0`, `c1` and so on, one for each field.
    from: String,
    pub fields: Vec<Field>,
    /// The name and the field of each column that the rows have.
    pub names: Vec<(String, usize)>,
    conditions: Vec<String>,
    /// Each a term of `order by`.
    pub order: Vec<String>,
    skip: usize,
    limit: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Field {
    pub ty: Type,
    /// The table's column, unless it is the result of an aggregate.
    pub column: Option<usize>,
}

pub(super) fn list(items: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(items).join(", ")
}

fn aliased(terms: impl IntoIterator<Item = String>) -> String {
    list(terms.into_iter().enumerate().map(|(at, term)| format!("{term} as c{at}")))
}

impl Select {
    /// All of a table, in its own order.
    pub fn new(table: &Table, dialect: Dialect) -> Select {
        let terms =
            table.columns.iter().map(|(name, _)| name).chain(&table.order).map(|name| Table::quote(name));
        let columns = table.columns.iter().zip(0..);
        Select {
            dialect,
            values: Vec::new(),
            from: format!("select {} from {}", aliased(terms), table.quoted_name()),
            fields: columns.clone().map(|((_, ty), at)| Field { ty: *ty, column: Some(at) }).collect(),
            names: columns.map(|((name, _), at)| (name.clone(), at)).collect(),
            conditions: Vec::new(),
            order: (0..table.order.len()).map(|at| format!("c{}", table.columns.len() + at)).collect(),
            skip: 0,
            limit: usize::MAX,
        }
    }

    pub fn columns(&self) -> impl Iterator<Item = (&str, Field)> {
        self.names.iter().map(|(name, field)| (&**name, self.fields[*field]))
    }

    /// A field as it is to be compared: text by its bytes, whatever its column's collation.
    pub fn term(&self, field: usize) -> String {
        match (self.fields[field].ty, self.dialect) {
            (Type::Text, Dialect::Sqlite) => format!("c{field} collate binary"),
            (Type::Text, Dialect::Postgres) => format!("c{field} collate \"C\""),
            _ => format!("c{field}"),
        }
    }

    pub fn bind(&mut self, value: Value) -> String {
        let ty = match value {
            Value::Null => return "null".into(),
            Value::Bool(_) => "bool",
            Value::Int(_) => "int8",
            Value::Float(_) => "float8",
            Value::Decimal(_) => "numeric",
            Value::Date(_) | Value::Timestamp(_) => "timestamptz",
            _ => "text",
        };
        self.values.push(value);
        match self.dialect {
            Dialect::Sqlite => format!("?{}", self.values.len()),
            Dialect::Postgres => format!("${}::{ty}", self.values.len()),
        }
    }

    pub fn is_clipped(&self) -> bool {
        self.skip > 0 || self.limit < usize::MAX
    }

    /// SQL would apply a limit after whatever comes next, so the rows so far become a subquery.
    fn close(&mut self) {
        if self.is_clipped() {
            self.from = self.query("*");
            self.conditions.clear();
            self.skip = 0;
            self.limit = usize::MAX;
        }
    }

    pub fn filter(&mut self, condition: String) {
        self.close();
        self.conditions.push(condition);
    }

    /// Ties fall to the order so far.
    pub fn sort(&mut self, keys: impl IntoIterator<Item = (usize, bool)>) {
        self.close();
        let terms = keys.into_iter().map(|(field, descends)| {
            format!("{}{} nulls last", self.term(field), if descends { " desc" } else { "" })
        });
        self.order = terms.chain(self.order.iter().cloned()).collect();
    }

    pub fn take(&mut self, skip: usize, limit: usize) {
        let left = if self.limit == usize::MAX { usize::MAX } else { self.limit.saturating_sub(skip) };
        self.skip = self.skip.saturating_add(skip);
        self.limit = left.min(limit);
    }

    /// Makes the rows those of the groups, with no names. Each key is a field, and each aggregate is its SQL and its type.
    pub fn group(&mut self, keys: Vec<usize>, aggregates: Vec<(String, Type)>) {
        self.close();
        let grouped = Vec::from_iter(keys.iter().map(|field| self.term(*field)));
        let terms = grouped.iter().chain(aggregates.iter().map(|(sql, _)| sql)).cloned();
        self.from = self.unordered(&aliased(terms));
        if !keys.is_empty() {
            self.from += &format!(" group by {}", list(grouped));
        }
        let results = aggregates.iter().map(|(_, ty)| Field { ty: *ty, column: None });
        self.fields = keys.iter().map(|field| self.fields[*field]).chain(results).collect();
        self.names.clear();
        self.conditions.clear();
        self.order.clear();
        self.sort((0..keys.len()).map(|field| (field, false)));
    }

    /// The query for these terms over the rows, which must not be clipped.
    pub fn unordered(&self, terms: &str) -> String {
        let conditions = if self.conditions.is_empty() {
            String::new()
        } else {
            format!(" where {}", self.conditions.join(" and "))
        };
        format!("select {terms} from ({}) as t{conditions}", self.from)
    }

    fn query(&self, terms: &str) -> String {
        let mut sql = self.unordered(terms);
        if !self.order.is_empty() {
            sql += &format!(" order by {}", self.order.join(", "));
        }
        if self.is_clipped() {
            // SQLite adds the two up.
            let [limit, skip] = [self.limit, self.skip].map(|count| (count as u64).min(1 << 61));
            sql += &format!(" limit {limit} offset {skip}");
        }
        sql
    }

    /// The query for the rows, in order.
    pub fn rows(&self) -> String {
        self.query(&list(self.names.iter().map(|(_, field)| format!("c{field}"))))
    }
}
