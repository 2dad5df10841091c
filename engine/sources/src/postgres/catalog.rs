//! What the server says of a table, and how its columns' text becomes values.

use tallyflow::source::Table;
use tallyflow::{Date, Decimal, Timestamp, Type, Value};

use super::client::Client;
use super::error::{Error, Result};

pub(super) const BOOL: u32 = 16;
pub(super) const INTS: [u32; 3] = [20, 21, 23];
pub(super) const TEXTS: [u32; 2] = [25, 1043];
const JSONS: [u32; 2] = [114, 3802];
const FLOAT4: u32 = 700;
pub(super) const FLOAT8: u32 = 701;
pub(super) const DATE: u32 = 1082;
pub(super) const TIMESTAMPS: [u32; 2] = [1114, 1184];
pub(super) const NUMERIC: u32 = 1700;

pub(super) struct Relation {
    pub oid: u32,
    /// `relkind`.
    pub kind: String,
    pub has_children: bool,
    pub columns: Vec<Column>,
    pub table: Table,
}

#[derive(Clone)]
pub(super) struct Column {
    pub name: String,
    /// Its type and that type's modifier, as replication gives them.
    pub declared: (u32, i32),
    /// The same, or what they stand for if the type is a domain.
    pub base: (u32, i32),
    pub ty: Type,
    pub is_generated: bool,
}

impl Column {
    pub fn new(name: String, declared: (u32, i32), base: (u32, i32)) -> Column {
        let ty = match base {
            (BOOL, _) => Type::Bool,
            (oid, _) if INTS.contains(&oid) => Type::Int,
            (FLOAT4 | FLOAT8, _) => Type::Float,
            // Past the first four, the high half is the precision and the low the scale.
            (NUMERIC, modifier @ 4..) if (modifier - 4) & 0xffff <= 38 => Type::Decimal((modifier - 4) as u8),
            (NUMERIC, _) => Type::Any,
            (DATE, _) => Type::Date,
            (oid, _) if TIMESTAMPS.contains(&oid) => Type::Timestamp,
            (oid, _) if JSONS.contains(&oid) => Type::Json,
            _ => Type::Text,
        };
        Column { name, declared, base, ty, is_generated: false }
    }
}

/// A cell as a type, where [`Type::Any`] is a `numeric` of any scale. What the type cannot hold stays text.
pub(super) fn value(cell: Option<&str>, ty: Type) -> Value {
    let Some(text) = cell else { return Value::Null };
    let read = match ty {
        Type::Bool => Some((text == "t").into()),
        Type::Int => text.parse::<i64>().ok().map(Value::from),
        Type::Float => text.parse::<f64>().ok().map(Value::from),
        Type::Decimal(_) | Type::Any if text.ends_with(['N', 'y']) => {
            text.parse::<f64>().ok().map(Value::from)
        }
        Type::Decimal(_) | Type::Any => Decimal::parse(text).map(Value::from),
        Type::Date => Date::parse(text).map(Value::from),
        Type::Timestamp => Timestamp::parse(text).map(Value::from),
        Type::Json => Value::from_json(text).ok(),
        _ => None,
    };
    read.unwrap_or_else(|| text.into())
}

fn number<T: std::str::FromStr>(text: &str) -> Result<T> {
    text.parse().map_err(|_| Error::garbled())
}

/// The table that a name means: just as it is spelt, after its schema and a dot or on the search path, or else as SQL would read it.
pub(super) fn find(client: &mut Client, name: &str) -> Result<u32> {
    let spelt = "select c.oid from pg_class c join pg_namespace n on n.oid = relnamespace \
                 where relkind in ('r', 'p', 'v', 'm', 'f') \
                 and (relname = $1 and pg_table_is_visible(c.oid) or nspname || '.' || relname = $1) order by relname = $1";
    let missing = || Error::new(format!("there is no table `{name}`"));
    if let Some([oid]) = client.rows(spelt, &[name])?.pop() {
        return number(&oid);
    }
    match client.row::<1>("select to_regclass($1)::oid", &[name]) {
        Err(error) if !error.is_passing() => Err(missing()),
        outcome => outcome?[0].parse().map_err(|_| missing()),
    }
}

pub(super) fn describe(client: &mut Client, oid: u32) -> Result<Relation> {
    let [schema, name, kind, has_children] = client.row(
        &format!(
            "select nspname, relname, relkind, exists (select from pg_inherits where inhparent = c.oid) \
             from pg_class c join pg_namespace n on n.oid = relnamespace where c.oid = {oid}"
        ),
        &[],
    )?;
    let attributes = format!(
        "with recursive types (attnum, base, modifier) as ( \
           select attnum, atttypid, atttypmod from pg_attribute where attrelid = {oid} and attnum > 0 and not attisdropped \
           union all select attnum, typbasetype, typtypmod from types join pg_type on oid = base and typtype = 'd') \
         select attname, atttypid, atttypmod, base, modifier, typtype, attgenerated \
         from types join pg_type on oid = base and typtype <> 'd' \
         join pg_attribute a on attrelid = {oid} and a.attnum = types.attnum order by a.attnum"
    );
    let (mut columns, mut table) = (Vec::new(), Table::default());
    for [name, ty, modifier, base, base_modifier, kind, generated] in client.rows(&attributes, &[])? {
        let column =
            Column::new(name, (number(&ty)?, number(&modifier)?), (number(&base)?, number(&base_modifier)?));
        // A composite is like JSON in that SQL calls some values null that are not.
        table.columns.push((column.name.clone(), if kind == "c" { Type::Json } else { column.ty }));
        columns.push(Column { is_generated: !generated.is_empty(), ..column });
    }
    let has_children = has_children == "t";
    let primary = unique_indexes(client, oid)?.into_iter().find(|index| index.is_primary);
    // Children do not inherit it, as partitions do.
    table.key = primary.filter(|_| kind == "p" || !has_children).map_or_else(Vec::new, |index| index.columns);
    table.order = match &*kind {
        _ if !table.key.is_empty() => table.key.clone(),
        "r" | "p" | "m" => vec!["tableoid".into(), "ctid".into()],
        _ => Vec::new(),
    };
    table.name = vec![schema, name];
    Ok(Relation { oid, kind, has_children, columns, table })
}

pub(super) struct UniqueIndex {
    pub columns: Vec<String>,
    pub is_primary: bool,
    pub is_identity: bool,
    pub is_deferrable: bool,
}

/// Those on plain columns that hold for every row.
pub(super) fn unique_indexes(client: &mut Client, oid: u32) -> Result<Vec<UniqueIndex>> {
    let sql = format!(
        "select json_agg(attname order by place), indisprimary, indisreplident, not indimmediate \
         from pg_index, unnest(indkey::int2[]) with ordinality as keys (number, place), pg_attribute \
         where indrelid = {oid} and attrelid = {oid} and attnum = number and place <= indnkeyatts \
         and indisunique and indisvalid and indpred is null and indexprs is null group by indexrelid, 2, 3, 4"
    );
    let indexes = client.rows(&sql, &[])?.into_iter().map(|[columns, flags @ ..]: [String; 4]| {
        let [is_primary, is_identity, is_deferrable] = flags.map(|flag| flag == "t");
        let columns = serde_json::from_str(&columns).map_err(|_| Error::garbled())?;
        Ok(UniqueIndex { columns, is_primary, is_identity, is_deferrable })
    });
    indexes.collect()
}
