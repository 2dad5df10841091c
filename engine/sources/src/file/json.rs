//! JSON and JSON Lines. Rows go to the engine as text, so that their numbers keep every digit.

use serde_json::value::RawValue;

use super::error::{Lines, Problem};
use super::rows::Rows;

/// Gives the rows from a place on, and returns where they end. If it `waits`, a last row that has not ended is left for later.
pub(super) fn read(text: &str, mut from: usize, waits: bool, rows: &mut Rows<'_>) -> Result<usize, Problem> {
    let mut lines = Lines::new(text.as_bytes());
    let mut insert = |row: &RawValue, rows: &mut Rows<'_>| {
        let offset = row.get().as_ptr().addr() - text.as_ptr().addr();
        match (lines.at(offset), row.get().starts_with('{')) {
            (line, true) => rows.insert(line, row, (offset, text.len())),
            (line, false) => rows
                .refuse(Problem::new(line, format_args!("a row must be an object, not `{:.40}`", row.get()))),
        }
    };
    if text.trim_start().starts_with('[') {
        let list = serde_json::from_str::<Vec<&RawValue>>(text).map_err(|error| malformed(&error, 1))?;
        return list.into_iter().try_for_each(|row| insert(row, rows)).and(Ok(text.len()));
    }
    let mut places = Lines::new(text.as_bytes());
    loop {
        let mut values = serde_json::Deserializer::from_str(&text[from..]).into_iter();
        let error = loop {
            match values.next() {
                Some(Ok(row)) => insert(row, rows)?,
                Some(Err(error)) => break error,
                None => return Ok(text.len()),
            }
        };
        let start = from + values.byte_offset();
        let line_end = text[start..].find('\n').map(|length| start + length + 1);
        if waits && (error.is_eof() || line_end.is_none()) {
            return Ok(start);
        }
        rows.refuse(malformed(&error, places.at(from)))?;
        from = line_end.unwrap_or(text.len());
    }
}

/// `first` is the line on which the text that was being read starts.
fn malformed(error: &serde_json::Error, first: u64) -> Problem {
    let message = error.to_string();
    let cause = message.trim_end_matches(&format!(" at line {} column {}", error.line(), error.column()));
    Problem::new(
        first + error.line() as u64 - 1,
        format_args!("not JSON: {cause} at column {}", error.column()),
    )
}
