//! CSV and TSV, in two passes: the first infers the undeclared columns' types, and the second inserts the rows.

use std::collections::HashSet;

use csv::{ReaderBuilder, StringRecord};
use serde::ser::{Error as _, Serialize, SerializeMap, Serializer};
use serde_json::value::RawValue;
use tallyflow::{Load, Type};

use crate::error::{Lines, Problem};
use crate::infer::{self, Inference};

struct Column {
    name: String,
    declared: Type,
    inferred: Option<Type>,
}

pub(crate) fn read(
    text: &str,
    delimiter: u8,
    declared: impl Fn(&str) -> Type,
    load: &mut Load<'_>,
) -> Result<(), Problem> {
    let mut records = Records::new(text, delimiter);
    let Some((line, header)) = records.next()? else { return Ok(()) };
    let names = column_names(header, delimiter).map_err(|cause| Problem::new(line, cause))?;
    let mut columns: Vec<_> =
        names.into_iter().map(|name| Column { declared: declared(&name), name, inferred: None }).collect();

    if columns.iter().any(|column| column.declared == Type::Any) {
        let mut inferences = vec![Inference::default(); columns.len()];
        while let Some((_, record)) = records.next()? {
            let cells = inferences.iter_mut().zip(record).zip(&columns);
            cells
                .filter(|(_, column)| column.declared == Type::Any)
                .for_each(|((inference, cell), _)| inference.see(cell));
        }
        for (column, inference) in columns.iter_mut().zip(inferences) {
            column.inferred = inference.finish();
            column.inferred.into_iter().for_each(|ty| load.inferred(&column.name, ty));
        }
        records = Records::new(text, delimiter);
        records.next()?;
    }

    while let Some((line, record)) = records.next()? {
        if record.len() != columns.len() {
            let cause = format!("the header has {} cells, but this row has {}", columns.len(), record.len());
            return Err(Problem::new(line, cause));
        }
        load.insert(line, Row { columns: &columns, record });
    }
    Ok(())
}

fn column_names(header: &StringRecord, delimiter: u8) -> Result<Vec<String>, String> {
    let names: Vec<String> = header.iter().map(|name| name.trim().into()).collect();
    if let [only] = &names[..]
        && let Some(other) = only.chars().find(|character| matches!(character, ';' | '\t' | '|' | ','))
        && other != delimiter.into()
    {
        return Err(format!(
            "the header is split by {other:?}, but cells must be split by {:?}",
            char::from(delimiter)
        ));
    }
    let mut seen = HashSet::new();
    match names.iter().position(|name| name.is_empty() || !seen.insert(name)) {
        Some(at) if names[at].is_empty() => Err(format!("column {} has no name in the header", at + 1)),
        Some(at) => Err(format!("two columns are called `{}`", names[at])),
        None => Ok(names),
    }
}

/// A file's records, each with the line on which it starts. Blank rows are passed over.
struct Records<'a> {
    text: &'a str,
    delimiter: u8,
    reader: csv::Reader<&'a [u8]>,
    record: StringRecord,
    lines: Lines<'a>,
}

impl<'a> Records<'a> {
    fn new(text: &'a str, delimiter: u8) -> Self {
        let reader = ReaderBuilder::new()
            .delimiter(delimiter)
            .has_headers(false)
            .flexible(true)
            .from_reader(text.as_bytes());
        Records { text, delimiter, reader, record: StringRecord::new(), lines: Lines::new(text.as_bytes()) }
    }

    fn next(&mut self) -> Result<Option<(u64, &StringRecord)>, Problem> {
        while let Some((line, written)) = self.read()? {
            if self.record.iter().any(|cell| !cell.trim().is_empty()) || written.contains('"') {
                return Ok(Some((line, &self.record)));
            }
        }
        Ok(None)
    }

    /// Reads a record, and returns its line and its text.
    fn read(&mut self) -> Result<Option<(u64, &'a str)>, Problem> {
        let start = self.reader.position().byte() as usize;
        let found = self.reader.read_record(&mut self.record);
        let written =
            self.text[start..self.reader.position().byte() as usize].trim_start_matches(['\r', '\n']);
        let line = self.lines.at(self.reader.position().byte() as usize - written.len());
        if !found.map_err(|error| Problem::new(line, error))? {
            return Ok(None);
        }
        check_quotes(written.as_bytes(), self.delimiter).map_err(|cause| Problem::new(line, cause))?;
        Ok(Some((line, written)))
    }
}

/// The `csv` crate forgives a stray quote, and lets it swallow the rows up to the next one.
fn check_quotes(mut record: &[u8], delimiter: u8) -> Result<(), &'static str> {
    if !record.contains(&b'"') {
        return Ok(());
    }
    loop {
        let is_quoted = record.starts_with(b"\"");
        // A doubled quote closes the cell and opens it again.
        while let Some(inside) = record.strip_prefix(b"\"") {
            record = &inside[inside
                .iter()
                .position(|byte| *byte == b'"')
                .ok_or("a quote in this row is never closed")?
                + 1..];
        }
        let end = record.iter().position(|byte| *byte == delimiter);
        if is_quoted && !record[..end.unwrap_or(record.len())].trim_ascii().is_empty() {
            return Err(
                "a quoted cell in this row has text after its closing quote; write a quote within it twice",
            );
        }
        let Some(end) = end else { return Ok(()) };
        record = &record[end + 1..];
    }
}

struct Row<'a> {
    columns: &'a [Column],
    record: &'a StringRecord,
}

impl Serialize for Row<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut row = serializer.serialize_map(Some(self.columns.len()))?;
        for (Column { name, declared, inferred }, cell) in self.columns.iter().zip(self.record) {
            let bare = cell.trim();
            match inferred.unwrap_or(*declared) {
                _ if cell.is_empty() => row.serialize_entry(name, &()),
                Type::Text | Type::Any => row.serialize_entry(name, cell),
                _ if infer::is_missing(bare) => row.serialize_entry(name, &()),
                Type::Json => match serde_json::from_str::<&RawValue>(bare) {
                    Ok(json) => row.serialize_entry(name, json),
                    Err(_) => {
                        Err(S::Error::custom(format_args!("column `{name}`: `{bare:.60}` is not JSON")))
                    }
                },
                // A declared column converts text itself, and words the refusal if it cannot.
                ty => {
                    match (inferred.is_some() || ty == Type::Bool).then(|| infer::value(bare, ty)).flatten() {
                        Some(value) => row.serialize_entry(name, &value),
                        None => row.serialize_entry(name, bare),
                    }
                }
            }?;
        }
        row.end()
    }
}
