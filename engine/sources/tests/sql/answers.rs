//! Comparing the engine's rows with PostgreSQL's.

use std::collections::VecDeque;
use std::fmt;

use tallyflow::{Timestamp, Value};

/// A decimal with more places than this is taken to be a quotient that was cut short.
const EXACT_PLACES: usize = 10;
const QUOTIENT_TOLERANCE: f64 = 1e-12;
const FLOAT_TOLERANCE: f64 = 1e-9;

/// A value from either side. An interval is its text, and a date is its midnight.
#[derive(Clone, Debug, PartialEq, PartialOrd)]
pub enum Cell {
    Null,
    Bool(bool),
    /// An int or a decimal also has its digits, with no zeros at the end of its fraction.
    Number(f64, Option<String>),
    Text(String),
    Time(Timestamp),
    List(Vec<Cell>),
    /// Its names and values in turn, in the order of the names.
    Object(Vec<Cell>),
}

impl Cell {
    pub fn exact(text: &str) -> Cell {
        let digits = if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text };
        Cell::Number(text.parse().unwrap(), Some(digits.into()))
    }

    pub fn float(float: f64) -> Cell {
        Cell::Number(float, None)
    }

    pub fn json(text: &str) -> Cell {
        Cell::of_json(serde_json::from_str(text).unwrap())
    }

    fn of_json(json: serde_json::Value) -> Cell {
        match json {
            serde_json::Value::Null => Cell::Null,
            serde_json::Value::Bool(truth) => Cell::Bool(truth),
            serde_json::Value::Number(number) => Cell::float(number.as_f64().unwrap()),
            serde_json::Value::String(text) => Cell::Text(text),
            serde_json::Value::Array(items) => Cell::List(items.into_iter().map(Cell::of_json).collect()),
            serde_json::Value::Object(mut fields) => {
                fields.sort_keys();
                let pairs = fields.into_iter().map(|(name, value)| [Cell::Text(name), Cell::of_json(value)]);
                Cell::Object(pairs.flatten().collect())
            }
        }
    }

    fn of_value(value: &Value) -> Cell {
        match value {
            Value::Null => Cell::Null,
            Value::Bool(truth) => Cell::Bool(*truth),
            Value::Int(_) | Value::Decimal(_) => Cell::exact(&value.to_string()),
            Value::Float(float) => Cell::float(*float),
            Value::Date(date) => Cell::Time(date.midnight()),
            Value::Timestamp(instant) => Cell::Time(*instant),
            Value::Json(json) => Cell::json(&json.to_string()),
            _ => Cell::Text(value.to_string()),
        }
    }

    /// Whether the engine's value is near enough to this one, which is PostgreSQL's.
    fn accepts(&self, actual: &Cell) -> bool {
        match (self, actual) {
            (Cell::Number(expected, Some(digits)), Cell::Number(actual, Some(actual_digits))) => {
                let places = digits.split_once('.').map_or(0, |(_, fraction)| fraction.len());
                let is_near = (expected - actual).abs() <= QUOTIENT_TOLERANCE * expected.abs();
                digits == actual_digits || (places > EXACT_PLACES && is_near)
            }
            (Cell::Number(expected, _), Cell::Number(actual, _)) => {
                (expected - actual).abs() <= FLOAT_TOLERANCE * expected.abs().max(1.0)
            }
            (Cell::List(expected), Cell::List(actual)) | (Cell::Object(expected), Cell::Object(actual)) => {
                all_accept(expected, actual)
            }
            _ => self == actual,
        }
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Cell::Null => write!(f, "null"),
            Cell::Bool(truth) => write!(f, "{truth}"),
            Cell::Number(_, Some(digits)) => write!(f, "{digits}"),
            Cell::Number(float, None) => write!(f, "{float:?}"),
            Cell::Text(text) => write!(f, "'{text}'"),
            Cell::Time(instant) => write!(f, "{instant}"),
            Cell::List(items) => write!(f, "[{}]", listed(items)),
            Cell::Object(fields) => write!(f, "{{{}}}", listed(fields)),
        }
    }
}

/// PostgreSQL's answer, and how much of it a query decides.
pub struct Expected<'a> {
    /// With a `limit`, these include every row that ties with the last.
    pub rows: &'a [Vec<Cell>],
    /// The columns whose values must come in the same order. With none, the rows are a multiset.
    pub ordered_columns: &'a [usize],
    pub limit: Option<usize>,
}

impl Expected<'_> {
    /// If the engine's rows differ, the error says how and shows both answers.
    pub fn check(&self, actual: &[Vec<Value>]) -> Result<(), String> {
        let actual = Vec::from_iter(actual.iter().map(|row| row.iter().map(Cell::of_value).collect()));
        let Some(difference) = self.difference(&actual) else { return Ok(()) };
        Err(format!("{difference}\nPostgreSQL:\n{}tallyflow:\n{}", self.show(self.rows), self.show(&actual)))
    }

    fn difference(&self, actual: &[Vec<Cell>]) -> Option<String> {
        let count = self.rows.len().min(self.limit.unwrap_or(usize::MAX));
        if actual.len() != count {
            return Some(format!("{} rows where there should be {count}", actual.len()));
        }
        // Numbers that are only near each other may sort apart, so sorting just makes each search short.
        let mut unmatched = VecDeque::from(sorted(self.rows));
        for row in sorted(actual) {
            let Some(index) = unmatched.iter().position(|expected| all_accept(expected, row)) else {
                return Some(format!("a row that should not be there: {}", listed(row)));
            };
            unmatched.remove(index);
        }
        for (index, (expected, actual)) in self.rows.iter().zip(actual).enumerate() {
            if !self.ordered_columns.iter().all(|&column| expected[column].accepts(&actual[column])) {
                return Some(format!("row {} is out of order", index + 1));
            }
        }
        None
    }

    fn show(&self, rows: &[Vec<Cell>]) -> String {
        const SHOWN: usize = 30;
        let rows = if self.ordered_columns.is_empty() { sorted(rows) } else { rows.iter().collect() };
        let mut text = String::new();
        for row in rows.iter().take(SHOWN) {
            text += &format!("  {}\n", listed(*row));
        }
        if rows.len() > SHOWN {
            text += &format!("  and {} more\n", rows.len() - SHOWN);
        }
        text
    }
}

/// Whether an answer has anything in it. An aggregate of no rows gives one row of nulls, which does not count.
pub fn has_values(rows: &[Vec<Cell>]) -> bool {
    rows.iter().flatten().any(|cell| *cell != Cell::Null)
}

fn all_accept(expected: &[Cell], actual: &[Cell]) -> bool {
    expected.len() == actual.len() && expected.iter().zip(actual).all(|(left, right)| left.accepts(right))
}

fn sorted(rows: &[Vec<Cell>]) -> Vec<&Vec<Cell>> {
    let mut rows = Vec::from_iter(rows);
    rows.sort_by(|left, right| left.partial_cmp(right).expect("no query gives NaN"));
    rows
}

/// The items, with commas between them.
pub fn listed<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

#[test]
fn answers_differ_by_a_value_a_duplicate_or_an_order_but_not_by_a_tie() {
    let rows = [["1", "0.50"], ["2", "0.33333333333333333333"], ["2", "7"]];
    let rows = rows.map(|row| Vec::from(row.map(Cell::exact)));
    let agrees = |ordered_columns: &[usize], limit, actual: &[(i64, &str)]| {
        let row = |&(key, amount)| vec![Value::Int(key), tallyflow::Decimal::parse(amount).into()];
        Expected { rows: &rows, ordered_columns, limit }
            .check(&Vec::from_iter(actual.iter().map(row)))
            .is_ok()
    };
    let third = "0.3333333333333333";
    assert!(agrees(&[], None, &[(2, "7.0"), (1, "0.5"), (2, third)]));
    assert!(agrees(&[0], None, &[(1, "0.5"), (2, "7"), (2, third)]));
    assert!(agrees(&[0], Some(2), &[(1, "0.5"), (2, "7")]));
    assert!(!agrees(&[0], None, &[(2, "7"), (1, "0.5"), (2, third)]));
    assert!(!agrees(&[], None, &[(1, "0.5"), (2, "7")]));
    assert!(!agrees(&[], None, &[(1, "0.5"), (2, "7"), (2, "7")]));
    assert!(!agrees(&[], None, &[(1, "0.50000000000000001"), (2, "7"), (2, third)]));
    assert!(!agrees(&[], None, &[(1, "0.5"), (2, "7"), (2, "0.333333")]));
}
