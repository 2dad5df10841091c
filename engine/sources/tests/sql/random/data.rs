//! The tables, and random changes to them. Their domains are small, so that values often match.

use fastrand::Rng;
use tallyflow::{Date, Decimal, Timestamp, Value};

use super::scope::Kind;
use crate::tables::{Changes, Table};

const MOST_ROWS: usize = 9;

const DECIMALS: &[&str] = &["-1.25", "0.00", "0.10", "1.00", "1.50", "2.00", "3.33", "12.05"];
const TEXTS: &[&str] = &["a", "a", "b", "ab", "B", "", "b a", "a%c"];
const DATES: &[&str] = &["2023-12-31", "2024-01-01", "2024-01-31", "2024-02-28", "2024-02-29", "2024-03-01"];
const TIMES: &[&str] = &[
    "2023-12-31T23:59:59Z",
    "2024-01-01T00:00:00Z",
    "2024-01-31T12:30:00Z",
    "2024-02-29T00:00:00Z",
    "2024-02-29T06:15:30.5Z",
    "2024-03-01T06:00:00Z",
];

pub fn tables() -> Vec<Table> {
    vec![
        Table::new("items", "id bigint, a bigint, b bigint, n numeric(12,2), s text", &[0]),
        Table::new("events", "id bigint, a bigint, d date, ts timestamptz, ok boolean", &[0]),
        Table::new("pairs", "a bigint, s text, n numeric(12,2), f float8, d date", &[0, 1]),
        Table::new("bag", "a bigint, b bigint, s text, ok boolean", &[]),
    ]
}

/// A value that is not null.
pub fn value(kind: Kind, rng: &mut Rng) -> Value {
    match kind {
        Kind::Int => rng.i64(-1..5).into(),
        Kind::Decimal => Decimal::parse(rng.choice(DECIMALS).unwrap()).into(),
        // Sums and products of quarters are exact, in whatever order they are taken.
        Kind::Float => (f64::from(rng.i32(-4..10)) / 4.0).into(),
        Kind::Text => (*rng.choice(TEXTS).unwrap()).into(),
        Kind::Date => Date::parse(rng.choice(DATES).unwrap()).into(),
        Kind::Time => Timestamp::parse(rng.choice(TIMES).unwrap()).into(),
        Kind::Bool => rng.bool().into(),
        Kind::Opaque => unreachable!("no column or literal is opaque"),
    }
}

fn cell(table: &Table, column: usize, rng: &mut Rng) -> Value {
    let (name, sql_type) = &table.columns[column];
    if name == "id" {
        rng.i64(0..10).into()
    } else if !table.key.contains(&column) && rng.u8(..6) == 0 {
        Value::Null
    } else {
        value(Kind::of(sql_type), rng)
    }
}

fn insert(table: &mut Table, rng: &mut Rng, changes: &mut Changes) {
    let is_duplicate = table.key.is_empty() && !table.rows.is_empty() && rng.u8(..3) == 0;
    let row = if is_duplicate {
        rng.choice(&table.rows).unwrap().clone()
    } else {
        (0..table.columns.len()).map(|column| cell(table, column, rng)).collect()
    };
    if table.rows.len() < MOST_ROWS && !table.has_key_of(&row) {
        table.insert(vec![row], changes);
    }
}

fn refill(table: &mut Table, rng: &mut Rng, changes: &mut Changes) {
    for _ in 0..rng.usize(4..=MOST_ROWS) {
        insert(table, rng, changes);
    }
}

pub fn fill(tables: &mut [Table], rng: &mut Rng) -> Changes {
    let mut changes = Changes::default();
    for table in tables {
        refill(table, rng, &mut changes);
    }
    changes
}

pub fn change(tables: &mut [Table], rng: &mut Rng) -> Changes {
    let mut changes = Changes::default();
    for _ in 0..rng.usize(1..=12) {
        let table = &mut tables[rng.usize(..tables.len())];
        if table.rows.is_empty() {
            refill(table, rng, &mut changes);
            continue;
        }
        let index = rng.usize(..table.rows.len());
        match rng.u8(..50) {
            0 => table.clear(&mut changes),
            1..12 => {
                table.delete(index, &mut changes);
            }
            12..30 => insert(table, rng, &mut changes),
            _ => {
                // A key is the first columns of its table.
                let column = rng.usize(table.key.len()..table.columns.len());
                table.update(index, column, cell(table, column, rng), &mut changes);
            }
        }
    }
    changes
}
