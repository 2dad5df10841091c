//! Prints rows, events and errors.

use std::io::{self, Write};

use comfy_table::{Cell, CellAlignment, Table, presets};
use tallyflow::{Change, Column, Event, Snapshot, Value, ViewErrors};

use crate::args::Format;

pub fn rows(snapshot: &Snapshot, format: Format, raw_text: bool, out: &mut impl Write) -> io::Result<()> {
    match format {
        Format::Ndjson => snapshot.rows.iter().try_for_each(|row| writeln!(out, "{row}")),
        Format::Json => {
            write!(out, "[")?;
            for (at, row) in snapshot.rows.iter().enumerate() {
                write!(out, "{}\n  {row}", if at > 0 { "," } else { "" })?;
            }
            writeln!(out, "{}]", if snapshot.rows.is_empty() { "" } else { "\n" })
        }
        // An open dataset that has never had a row has no columns.
        _ if snapshot.columns.is_empty() => Ok(()),
        Format::Csv => csv(snapshot, raw_text, out).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        }),
        Format::Table => {
            let mut table = table(names(&snapshot.columns));
            table.add_rows(
                snapshot
                    .rows
                    .iter()
                    .map(|row| row.values().map(|value| cell(None, &value)).collect::<Vec<_>>()),
            );
            writeln!(out, "{table}")
        }
    }
}

fn csv(snapshot: &Snapshot, raw_text: bool, out: &mut impl Write) -> csv::Result<()> {
    let guarded = |text: String| match !raw_text && text.starts_with(['=', '+', '-', '@', '\t', '\r']) {
        true => format!("'{text}"),
        false => text,
    };
    let mut writer = csv::Writer::from_writer(out);
    writer.write_record(snapshot.columns.iter().map(|column| guarded(column.name.clone())))?;
    for row in &snapshot.rows {
        writer.write_record(row.values().map(|value| match value {
            Value::Null => String::new(),
            Value::Text(text) => guarded(text),
            other => other.to_string(),
        }))?;
    }
    Ok(writer.flush()?)
}

pub fn event(event: &Event, format: Format, out: &mut impl Write) -> io::Result<()> {
    if format != Format::Table {
        serde_json::to_writer(&mut *out, event)?;
        return writeln!(out);
    }
    let title = format!("{}, version {}", event.view(), event.version());
    if let Some(failure) = event.errors() {
        return writeln!(out, "{title}: failed\n{}\n", errors(failure));
    }
    let mut changes: Vec<&Change> = event.changes().iter().collect();
    changes.sort_by_cached_key(|change| change.row().position());
    let Some(columns) = event.columns().or(changes.first().map(|change| change.row().columns())) else {
        return writeln!(out, "{title}: healed, with the same rows as before\n");
    };
    let mut table = table([String::new()].into_iter().chain(names(columns)));
    for change in changes {
        let (sign, old) = match change {
            Change::Add { .. } => ("+", None),
            Change::Edit { old, .. } => ("~", Some(old)),
            Change::Remove { .. } => ("-", None),
        };
        let cells = columns.iter().map(|column| {
            let value = change.row().get(&column.name).unwrap_or_default();
            cell(old.and_then(|old| old.get(&column.name)).filter(|old| *old != value), &value)
        });
        table.add_row([Cell::new(sign)].into_iter().chain(cells).collect::<Vec<_>>());
    }
    writeln!(out, "{title}\n{table}\n")
}

pub fn errors(errors: &ViewErrors) -> String {
    const SHOWN: usize = 10;
    let mut lines: Vec<_> =
        errors.first().iter().take(SHOWN).map(|error| format!("  [{}] {error}", error.code)).collect();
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

/// A value, after the one that it replaces if there is one.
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

/// Text that cannot move the cursor or recolour the terminal.
fn printable(text: &str) -> String {
    text.chars()
        .map(|character| {
            if character.is_control() { character.escape_debug().collect() } else { String::from(character) }
        })
        .collect()
}
