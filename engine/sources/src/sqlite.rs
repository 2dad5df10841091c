//! The source `sqlite`: a table or a view, read once.
//!
//! SQLite lets any column hold any value, so a declared type is only what a value is read as if it can be.

use rusqlite::types::{Value as Stored, ValueRef};
use rusqlite::{Connection, OpenFlags, OptionalExtension};
use tallyflow::extend::Failure;
use tallyflow::source::{Database, Dialect, Opened, Request, Source, Table};
use tallyflow::{Date, Decimal, Timestamp, Type, Value};

use crate::typed;

/// The source of `{sqlite: PATH, table, maxRows}`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sqlite;

/// A connection that is within a transaction.
struct Snapshot(Connection);

impl Source for Sqlite {
    fn keys(&self) -> &[&str] {
        &["table", "maxRows"]
    }

    fn shares_targets(&self) -> bool {
        true
    }

    fn open(&self, request: Request) -> Result<Opened, Failure> {
        let path = request.path();
        let open = || -> Result<_, Failure> {
            // SQLite's own message does not say why a file cannot be opened. Only SQLite may open it, though:
            // closing any descriptor of a file drops all of this process's locks on it, the host's included.
            if std::fs::metadata(&path)?.is_dir() {
                return Err("this is a folder, and not a database".into());
            }
            let connection = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
            // The snapshot is taken at the first read.
            connection.execute_batch("begin")?;
            connection.query_row("select count(*) from sqlite_schema", [], |_| Ok(()))?;
            Ok(connection)
        };
        let connection = open().map_err(|error| format!("{}: {error}", path.display()))?;
        Ok(Opened::Database(Box::new(Snapshot(connection))))
    }
}

impl Database for Snapshot {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn table(&mut self, name: &str) -> Result<Table, Failure> {
        let about = "select type = 'table', wr from pragma_table_list(?1)";
        let found = self.0.query_row(about, [name], |row| <(bool, bool)>::try_from(row)).optional()?;
        let Some((is_stored, lacks_rowid)) = found else {
            let names = "select group_concat('`' || name || '`', ', ') from sqlite_schema \
                         where type in ('table', 'view') and name not like 'sqlite_%'";
            let names: Option<String> = self.0.query_row(names, [], |row| row.get(0))?;
            return Err(format!(
                "there is no table `{name}`; the database has {}",
                names.as_deref().unwrap_or("none")
            )
            .into());
        };
        let mut columns = self.0.prepare(
            "select name, upper(type), pk, \"notnull\" from pragma_table_xinfo(?1) where hidden <> 1",
        )?;
        let columns = columns.query_map([name], |row| <(String, String, u32, bool)>::try_from(row))?;
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        let mut key = Vec::from_iter(columns.iter().filter(|(_, _, place, _)| *place > 0));
        key.sort_by_key(|(_, _, place, _)| place);
        let key_names = || Vec::from_iter(key.iter().map(|(name, ..)| name.clone()));

        let mut table = Table::default();
        table.name = vec![name.into()];
        table.columns =
            columns.iter().map(|(name, declared, ..)| (name.clone(), type_of(declared))).collect();
        for (name, declared, ..) in &columns {
            if type_of(declared) == Type::Any
                && ["DECIMAL", "NUMERIC"].iter().any(|word| declared.contains(word))
            {
                table.numbers.push(name.clone());
            }
        }
        // Any key can be null, unless it is the rowid, which alone has no index.
        let has_index = "select count(*) > 0 from pragma_index_list(?1) where origin = 'pk'";
        if key.iter().all(|(.., is_required)| *is_required)
            || !self.0.query_row(has_index, [name], |row| row.get::<_, bool>(0))?
        {
            table.key = key_names();
        }
        let is_free = |alias: &&str| columns.iter().all(|(name, ..)| !name.eq_ignore_ascii_case(alias));
        table.order = match (is_stored, lacks_rowid) {
            (true, true) => key_names(),
            (true, false) => {
                // The rowid has three names, and a column may have taken any of them.
                let alias = ["rowid", "_rowid_", "oid"].into_iter().find(is_free);
                Vec::from_iter(alias.map(String::from))
            }
            (false, _) => Vec::new(),
        };
        Ok(table)
    }

    fn is_plain(&mut self, table: &Table, column: usize) -> Result<bool, Failure> {
        let (name, ty) = &table.columns[column];
        let encoding: String = self.0.pragma_query_value(None, "encoding", |row| row.get(0))?;
        let class = match ty {
            Type::Int => "integer",
            Type::Float => "real",
            // Text is compared by its bytes as they are stored.
            Type::Text if encoding == "UTF-8" => "text",
            _ => return Ok(false),
        };
        let column = Table::quote(name);
        let table = table.quoted_name();
        // SQLite cannot tell whether text is UTF-8, so every value of a text column is fetched and checked.
        let doubtful = format!("select {column} from {table} where typeof({column}) not in ('null', ?1)");
        let mut statement = self.0.prepare(&doubtful)?;
        let mut rows = statement.query([if class == "text" { "null" } else { class }])?;
        while let Some(row) = rows.next()? {
            if class != "text" || row.get_ref(0)?.as_str().is_err() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn query(
        &mut self,
        sql: &str,
        values: &[Value],
        types: &[Type],
        visit: &mut dyn FnMut(&mut [Value]) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mut statement = self.0.prepare(sql)?;
        for (value, at) in values.iter().zip(1..=statement.parameter_count()) {
            let stored = match value {
                Value::Int(int) => Stored::Integer(*int),
                Value::Float(float) => Stored::Real(*float),
                Value::Text(text) => Stored::Text(text.clone()),
                other => return Err(format!("SQLite has no value like {other}").into()),
            };
            statement.raw_bind_parameter(at, stored)?;
        }
        let mut rows = statement.raw_query();
        let mut cells = vec![Value::Null; types.len()];
        while let Some(row) = rows.next()? {
            for (at, (cell, ty)) in cells.iter_mut().zip(types).enumerate() {
                *cell = value(row.get_ref(at)?, *ty);
            }
            visit(&mut cells)?;
        }
        Ok(())
    }
}

/// What a declared type means, by SQLite's own rules where it has any.
fn type_of(declared: &str) -> Type {
    let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
    // It is written as in `DECIMAL(10, 2)`.
    let scale = || {
        let (_, scale) = declared.strip_suffix(')')?.split_once(',')?;
        scale.trim().parse().ok().filter(|scale| *scale <= 38)
    };
    match declared {
        _ if has(&["INT"]) => Type::Int,
        _ if has(&["CHAR", "CLOB", "TEXT"]) => Type::Text,
        _ if has(&["REAL", "FLOA", "DOUB"]) => Type::Float,
        _ if has(&["DECIMAL", "NUMERIC"]) => scale().map_or(Type::Any, Type::Decimal),
        _ if has(&["DATETIME", "TIMESTAMP"]) => Type::Timestamp,
        "DATE" => Type::Date,
        "BOOL" | "BOOLEAN" => Type::Bool,
        "JSON" => Type::Json,
        _ => Type::Any,
    }
}

/// Reads a stored value as its column's type if it can be, and otherwise as it is stored.
fn value(stored: ValueRef<'_>, ty: Type) -> Value {
    let exact = |number: String, scale: u8| {
        let written = Decimal::parse(&number)?;
        let factor = 10i128.pow(scale.checked_sub(written.scale())?.into());
        Decimal::new(written.units().checked_mul(factor)?, scale).map(Value::from)
    };
    match (stored, ty) {
        (ValueRef::Null, _) => Value::Null,
        (ValueRef::Integer(bit @ 0..=1), Type::Bool) => Value::Bool(bit == 1),
        (ValueRef::Integer(int), Type::Decimal(scale)) => exact(int.to_string(), scale).unwrap_or(int.into()),
        (ValueRef::Real(float), Type::Decimal(scale)) => {
            exact(float.to_string(), scale).unwrap_or(float.into())
        }
        (ValueRef::Integer(int), _) => int.into(),
        (ValueRef::Real(float), _) => float.into(),
        (ValueRef::Blob(bytes), _) => typed::binary(bytes),
        (ValueRef::Text(bytes), _) => {
            let Ok(text) = str::from_utf8(bytes) else { return typed::binary(bytes) };
            let read = match ty {
                Type::Date => Date::parse(text).map(Value::from),
                Type::Timestamp => Timestamp::parse(text).map(Value::from),
                Type::Json => Value::from_json(text).ok(),
                _ => None,
            };
            read.unwrap_or_else(|| text.into())
        }
    }
}
