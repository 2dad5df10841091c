//! The types of generated expressions, and the columns that one may use.

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Int,
    Decimal,
    /// Only floats that are exact.
    Float,
    Text,
    Date,
    Time,
    Bool,
    /// A value that is shown, but never compared or sorted: a rounded float, a long quotient, an interval or JSON.
    Opaque,
}

impl Kind {
    pub fn of(sql_type: &str) -> Kind {
        match sql_type {
            "bigint" => Kind::Int,
            "numeric(12,2)" => Kind::Decimal,
            "float8" => Kind::Float,
            "text" => Kind::Text,
            "date" => Kind::Date,
            "timestamptz" => Kind::Time,
            "boolean" => Kind::Bool,
            _ => unreachable!("no table has a column of {sql_type}"),
        }
    }

    pub fn sql_type(self) -> &'static str {
        match self {
            Kind::Int => "bigint",
            Kind::Decimal => "numeric",
            Kind::Float => "float8",
            Kind::Text => "text",
            Kind::Date => "date",
            Kind::Time => "timestamptz",
            Kind::Bool => "boolean",
            Kind::Opaque => unreachable!("nothing is cast to an opaque type"),
        }
    }
}

/// A column of a row. After grouping, that is a key or an aggregate.
#[derive(Clone)]
pub struct Column {
    pub sql: String,
    pub kind: Kind,
    /// Whether it is a name with its table's alias. Nothing else means the same inside a subquery.
    pub is_qualified: bool,
}

impl Column {
    pub fn computed(sql: String, kind: Kind) -> Column {
        Column { sql, kind, is_qualified: false }
    }
}

#[derive(Clone, Default)]
pub struct Scope {
    pub columns: Vec<Column>,
    /// The columns of the queries around this one.
    pub outer: Vec<Column>,
    /// Expressions that tell every row from the others, if any are known to.
    pub key: Option<Vec<String>>,
    pub is_grouped: bool,
}

impl Scope {
    /// The columns that a subquery may use.
    pub fn visible(&self) -> Vec<Column> {
        self.columns.iter().chain(&self.outer).filter(|column| column.is_qualified).cloned().collect()
    }

    pub fn joined(&self, right: &Scope) -> Scope {
        Scope {
            columns: [&self.columns[..], &right.columns].concat(),
            key: self.key.clone().zip(right.key.clone()).map(|(left, right)| [left, right].concat()),
            ..self.clone()
        }
    }
}

/// A table, or a query that `with` has named.
#[derive(Clone)]
pub struct Relation {
    pub name: String,
    pub columns: Vec<(String, Kind)>,
    /// The places of its key's columns, if it has any.
    pub key: Vec<usize>,
}

impl Relation {
    /// A query's result, whose columns are `c1`, `c2` and so on.
    pub fn of_query(name: &str, kinds: &[Kind]) -> Relation {
        let columns = (1..).zip(kinds).map(|(number, kind)| (format!("c{number}"), *kind)).collect();
        Relation { name: name.into(), columns, key: Vec::new() }
    }

    pub fn column_names(&self) -> String {
        crate::answers::listed(self.columns.iter().map(|(name, _)| name))
    }

    pub fn scope(&self, alias: &str, outer: &[Column]) -> Scope {
        let mut columns = Vec::new();
        for (name, kind) in &self.columns {
            columns.push(Column { sql: format!("{alias}.{name}"), kind: *kind, is_qualified: true });
        }
        let key = Vec::from_iter(self.key.iter().map(|&at| columns[at].sql.clone()));
        Scope { columns, outer: outer.into(), key: (!key.is_empty()).then_some(key), is_grouped: false }
    }
}
