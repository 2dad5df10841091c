//! Reading sqllogictest's files, and comparing rows with the results that they record.

use std::path::{Path, PathBuf};

use md5::{Digest, Md5};
use tallyflow::Value;

pub struct Record {
    /// Its file and line.
    pub place: String,
    pub sql: String,
    pub expected: Expected,
}

pub enum Expected {
    Success,
    Refusal,
    Rows(Recorded),
}

pub struct Recorded {
    /// A letter for each column: `I`, `R` or `T`.
    types: String,
    /// `nosort`, `rowsort` or `valuesort`.
    sorting: String,
    /// A value on each line, or one line with their count and hash.
    lines: Vec<String>,
}

/// The records of each file in `TALLYFLOW_SQLLOGICTEST`, or else in `../shared/sqllogictest` from the workspace.
pub fn read_all() -> Vec<Vec<Record>> {
    let usual = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/sqllogictest");
    let folder = std::env::var_os("TALLYFLOW_SQLLOGICTEST").map_or(usual, PathBuf::from);
    let entries = folder.read_dir().unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let mut paths = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "test"));
    paths.sort();
    assert!(!paths.is_empty(), "{} has no .test files", folder.display());
    paths.iter().map(|path| read(path)).collect()
}

fn read(path: &Path) -> Vec<Record> {
    let text = std::fs::read_to_string(path).unwrap();
    let mut lines = (1..).zip(text.lines()).filter(|(_, line)| !line.starts_with('#'));
    let mut records = Vec::new();
    let mut applies = true;
    while let Some((number, line)) = lines.next() {
        let place = format!("{}:{number}", path.file_name().unwrap().display());
        let words = Vec::from_iter(line.split_whitespace());
        match words[..] {
            [] | ["hash-threshold", _] => {}
            ["skipif", database, ..] => applies &= database != "postgresql",
            ["onlyif", database, ..] => applies &= database == "postgresql",
            ["halt"] if applies => break,
            _ => {
                let body = lines.by_ref().map(|(_, line)| line).take_while(|line| !line.is_empty());
                let body = Vec::from_iter(body);
                if applies {
                    records.push(record(place, &words, &body));
                }
                applies = true;
            }
        }
    }
    records
}

fn record(place: String, header: &[&str], body: &[&str]) -> Record {
    let divider = body.iter().position(|line| *line == "----").unwrap_or(body.len());
    let expected = match header {
        ["statement", "ok"] => Expected::Success,
        ["statement", "error", ..] => Expected::Refusal,
        ["query", types, rest @ ..] => Expected::Rows(Recorded {
            types: types.to_string(),
            sorting: rest.first().unwrap_or(&"nosort").to_string(),
            lines: body.iter().skip(divider + 1).map(ToString::to_string).collect(),
        }),
        _ => panic!("{place}: an unknown kind of record"),
    };
    Record { place, sql: body[..divider].join("\n"), expected }
}

impl Recorded {
    pub fn check(&self, rows: &[Vec<Value>]) -> Result<(), String> {
        if let Some(row) = rows.iter().find(|row| row.len() != self.types.len()) {
            return Err(format!("{} columns where there should be {}", row.len(), self.types.len()));
        }
        let spell_row = |row: &Vec<Value>| row.iter().zip(self.types.chars()).map(spell).collect();
        let mut rows: Vec<Vec<String>> = rows.iter().map(spell_row).collect();
        if self.sorting == "rowsort" {
            rows.sort();
        }
        let mut values = rows.concat();
        if self.sorting == "valuesort" {
            values.sort();
        }
        let summary = summarize(&values);
        if self.lines == values || self.lines == [summary.as_str()] {
            return Ok(());
        }
        values.truncate(60);
        Err(format!("expected: {}\nactual: {summary}: {}", self.lines.join(" | "), values.join(" | ")))
    }
}

fn spell((value, letter): (&Value, char)) -> String {
    match (value, letter, value.as_f64()) {
        (Value::Null, ..) => "NULL".into(),
        (Value::Bool(truth), ..) => u8::from(*truth).to_string(),
        (Value::Float(_) | Value::Decimal(_), 'I', Some(number)) => (number as i64).to_string(),
        (_, 'R', Some(number)) => format!("{number:.3}"),
        (Value::Text(text), ..) if text.is_empty() => "(empty)".into(),
        _ => value.to_string().replace(|letter| !(' '..='~').contains(&letter), "@"),
    }
}

fn summarize(values: &[String]) -> String {
    let mut hasher = Md5::new();
    for value in values {
        hasher.update(value);
        hasher.update("\n");
    }
    let hash = String::from_iter(hasher.finalize().iter().map(|byte| format!("{byte:02x}")));
    format!("{} values hashing to {hash}", values.len())
}
