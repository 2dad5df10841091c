//! Prints rows, events and errors.

use std::collections::HashMap;
use std::io::{self, Write};

use comfy_table::{Cell, CellAlignment, Table, presets};
use tallyflow::{Change, Column, Event, Row, Snapshot, Value, ViewErrors};

use crate::args::Format;
use crate::screen::{printable, say};

/// A table is laid out in memory, so more cells than this are printed as several tables.
const TABLE_CELLS: usize = 50_000;
/// About how much CSV is gathered before it is written.
const CSV_BYTES: usize = 1 << 16;

/// Prints rows, all at once or as they come.
pub struct Printer {
    format: Format,
    raw_text: bool,
    /// How many rows have been printed.
    count: usize,
    /// The last CSV header that was printed.
    header: Option<Vec<Column>>,
}

impl Printer {
    pub fn new(format: Format, raw_text: bool) -> Self {
        Printer { format, raw_text, count: 0, header: None }
    }

    /// Prints some rows. In the table format, each call prints a table of its own.
    pub fn rows(&mut self, rows: &[&Row], out: &mut impl Write) -> io::Result<()> {
        match rows.first() {
            Some(first) => self.print(first.columns(), rows, out),
            None => Ok(()),
        }
    }

    /// Prints these last rows, and ends the output.
    pub fn all(&mut self, snapshot: &Snapshot, out: &mut impl Write) -> io::Result<()> {
        for rows in snapshot.rows.chunks(rows_in_table(snapshot.columns.len())) {
            self.rows(&Vec::from_iter(rows), out)?;
        }
        self.finish(&snapshot.columns, out)
    }

    /// Ends the output. If there have been no rows, it has only these columns.
    pub fn finish(&mut self, columns: &[Column], out: &mut impl Write) -> io::Result<()> {
        match (self.format, self.count) {
            (Format::Json, 0) => writeln!(out, "[]"),
            (Format::Json, _) => writeln!(out, "\n]"),
            (_, 0) => self.print(columns, &[], out),
            _ => Ok(()),
        }
    }

    fn print(&mut self, columns: &[Column], rows: &[&Row], out: &mut impl Write) -> io::Result<()> {
        let printed_before = self.count;
        self.count += rows.len();
        match self.format {
            Format::Ndjson => rows.iter().try_for_each(|row| writeln!(out, "{row}")),
            Format::Json => {
                for (row, index) in rows.iter().zip(printed_before..) {
                    let separator = if index == 0 { '[' } else { ',' };
                    write!(out, "{separator}\n  {row}")?;
                }
                Ok(())
            }
            // An open dataset that has never had a row has no columns.
            _ if columns.is_empty() => Ok(()),
            Format::Csv => self.csv(columns, rows, out).map_err(|error| match error.into_kind() {
                csv::ErrorKind::Io(error) => error,
                other => io::Error::other(format!("{other:?}")),
            }),
            Format::Table => {
                let cells = |row: &&Row| row.values().map(|value| cell(None, &value)).collect();
                print_tables(&Vec::from_iter(names(columns)), rows.iter().map(cells), out)
            }
        }
    }

    fn csv(&mut self, columns: &[Column], rows: &[&Row], out: &mut impl Write) -> csv::Result<()> {
        // A spreadsheet would run such text as a formula, unless an apostrophe comes first.
        let guarded = |text: String| {
            let looks_like_formula = text.starts_with(['=', '+', '-', '@', '\t', '\r']);
            if looks_like_formula && !self.raw_text { format!("'{text}") } else { text }
        };
        // The CSV goes to a buffer first, because a writer on `out` would flush it when dropped.
        let mut writer = csv::Writer::from_writer(Vec::new());
        if self.header.as_deref() != Some(columns) {
            if self.header.is_some() {
                say(
                    "warning: the columns have changed, so the CSV has another header; declare them all, or use `--format ndjson`",
                );
            }
            writer.write_record(columns.iter().map(|column| guarded(column.name.clone())))?;
            self.header = Some(columns.into());
        }
        for row in rows {
            writer.write_record(row.values().map(|value| match value {
                Value::Null => String::new(),
                Value::Text(text) => guarded(text),
                other => other.to_string(),
            }))?;
            if writer.get_ref().len() >= CSV_BYTES {
                writer.flush()?;
                out.write_all(writer.get_ref())?;
                writer = csv::Writer::from_writer(Vec::new());
            }
        }
        writer.flush()?;
        Ok(out.write_all(writer.get_ref())?)
    }
}

/// Prints an event as a table of its changes, or as a line of JSON in any other format.
pub fn event(event: &Event, format: Format, out: &mut impl Write) -> io::Result<()> {
    if format != Format::Table {
        serde_json::to_writer(&mut *out, event)?;
        return writeln!(out);
    }
    let mut title = format!("{}, version {}", event.view(), event.version());
    for stale in event.stale() {
        title += &format!(" ({stale})");
    }
    let title = printable(&title);
    if let Some(failure) = event.errors() {
        return writeln!(out, "{title}: failed\n{}\n", errors(failure));
    }
    let mut changes: Vec<&Change> = event.changes().iter().collect();
    changes.sort_by_cached_key(|change| change.row().position());
    let Some(columns) = event.columns().or(changes.first().map(|change| change.row().columns())) else {
        return writeln!(out, "{title}: the same rows as before\n");
    };
    let header = Vec::from_iter([String::new()].into_iter().chain(names(columns)));
    let rows = changes.into_iter().map(|change| {
        let (sign, old) = match change {
            Change::Add { .. } => ("+", None),
            Change::Edit { old, .. } => ("~", Some(old)),
            Change::Remove { .. } => ("-", None),
        };
        let [mut values, mut old_values] = [Some(change.row()), old].map(by_name);
        let cells = columns.iter().map(|column| {
            let value = values.remove(&*column.name).unwrap_or_default();
            let old_value = old_values.remove(&*column.name);
            cell(old_value.filter(|old_value| *old_value != value), &value)
        });
        [Cell::new(sign)].into_iter().chain(cells).collect()
    });
    writeln!(out, "{title}")?;
    print_tables(&header, rows, out)?;
    writeln!(out)
}

/// Prints rows as a table, or as several if they are many.
fn print_tables(
    header: &[String],
    rows: impl Iterator<Item = Vec<Cell>>,
    out: &mut impl Write,
) -> io::Result<()> {
    let mut rows = rows.peekable();
    loop {
        let mut table = table(header.iter().cloned());
        table.add_rows(rows.by_ref().take(rows_in_table(header.len())));
        for line in table.lines() {
            writeln!(out, "{line}")?;
        }
        if rows.peek().is_none() {
            return Ok(());
        }
    }
}

fn rows_in_table(columns: usize) -> usize {
    TABLE_CELLS.div_ceil(columns.max(1))
}

/// The values of a row, if there is one, by their columns. An old row may have others than the view has now.
fn by_name(row: Option<&Row>) -> HashMap<&str, Value> {
    let Some(row) = row else { return HashMap::new() };
    row.columns().iter().map(|column| &*column.name).zip(row.values()).collect()
}

/// Lists the first few errors, one to a line, and counts the rest.
pub fn errors(errors: &ViewErrors) -> String {
    const SHOWN: usize = 10;
    let mut lines: Vec<_> = errors
        .first()
        .iter()
        .take(SHOWN)
        .map(|error| printable(&format!("  [{}] {error}", error.code)))
        .collect();
    if errors.count() > SHOWN as u64 {
        lines.push(format!("  and {} more", errors.count() - SHOWN as u64));
    }
    lines.join("\n")
}

pub fn table(header: impl IntoIterator<Item = String>) -> Table {
    let mut table = Table::new();
    table.load_style(presets::UTF8_FULL_CONDENSED).set_header(header.into_iter().collect::<Vec<_>>());
    table
}

fn names(columns: &[Column]) -> impl Iterator<Item = String> {
    columns.iter().map(|column| printable(&column.name))
}

/// Makes a table cell that shows a value, after the old value if there is one.
fn cell(old: Option<Value>, value: &Value) -> Cell {
    let shown = |value: &Value| printable(&value.to_string());
    let text = match old {
        Some(old) => format!("{} → {}", shown(&old), shown(value)),
        None if matches!(value, Value::Null) => String::new(),
        None => shown(value),
    };
    let is_number = matches!(value, Value::Int(_) | Value::Float(_) | Value::Decimal(_));
    Cell::new(text).set_alignment(if is_number { CellAlignment::Right } else { CellAlignment::Left })
}
