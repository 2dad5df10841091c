//! The rarer things about quotes in delimited text: backslashes, and stray quotes that happen to pair up.

use std::borrow::Cow;

use super::grid::Cells;
use super::infer::is_value;
use super::reading::is_missing;

/// Of the rows that a quoted cell may have swallowed, only so many cells are looked at, besides those of the last.
const MOST_CELLS: usize = 1 << 16;

/// Finds the next of the `wanted` bytes that no backslash escapes, or else the end.
pub(super) fn find_unescaped(bytes: &[u8], mut at: usize, wanted: &[u8]) -> usize {
    while at < bytes.len() && !wanted.contains(&bytes[at]) {
        at += if bytes[at] == b'\\' { 2 } else { 1 };
    }
    at.min(bytes.len())
}

/// Finds the next quote that is neither escaped nor doubled.
pub(super) fn find_closing(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at = find_unescaped(bytes, at, b"\"");
        match bytes[at..] {
            [] => return None,
            [_, b'"', ..] => at += 2,
            _ => return Some(at),
        }
    }
}

/// Replaces a cell's escapes with what they stand for. A backslash that starts no known escape is kept.
pub(super) fn unescape(cell: &str, delimiter: u8, is_quoted: bool) -> Cow<'_, str> {
    if cell == "\\N" && !is_quoted {
        return "".into();
    }
    if !cell.contains(['\\', '"']) {
        return cell.into();
    }
    let mut text = String::with_capacity(cell.len());
    let mut characters = cell.chars().peekable();
    while let Some(character) = characters.next() {
        let escaped = match (character, characters.peek().copied()) {
            ('"', Some('"')) if is_quoted => Some('"'),
            ('\\', Some('n')) => Some('\n'),
            ('\\', Some('r')) => Some('\r'),
            ('\\', Some('t')) => Some('\t'),
            ('\\', Some(next)) if "\\\"'\r\n".contains(next) || next == char::from(delimiter) => Some(next),
            _ => None,
        };
        if escaped.is_some() {
            characters.next();
        }
        text.push(escaped.unwrap_or(character));
    }
    text.into()
}

/// Whether a record is really several rows, which two stray quotes have joined:
///
/// ```text
/// 1,"Big Tom
/// 2,plain
/// 3,pipe 20"
/// ```
///
/// That is so if each of its lines would be a row of the same width, and those rows are alike.
pub(super) fn swallow_rows(cells: &Cells<'_>, delimiter: u8) -> bool {
    let Some(at) = cells.iter().position(|cell| cell.contains(['\r', '\n'])) else { return false };
    let lines = cells[at].split(['\r', '\n']).enumerate();
    let mut lines = lines.filter(|(number, line)| *number == 0 || !line.is_empty());
    // One cell too many is enough to show that a line is no row.
    let most = cells.len() + 1;
    let split = |(_, line)| Vec::from_iter(str::split(line, char::from(delimiter)).take(most).map(str::trim));
    let mut rows = Vec::from_iter(lines.by_ref().take(MOST_CELLS.div_ceil(most)).map(split));
    rows.extend(lines.last().map(split));

    // The cells on either side of the quoted one belong to its first line and to its last.
    let last = rows.len() - 1;
    rows[0].splice(..0, cells[..at].iter().map(|cell| &**cell));
    rows[last].extend(cells[at + 1..].iter().map(|cell| &**cell));
    if last == 0 || cells.len() == 1 || rows.iter().any(|row| row.len() != cells.len()) {
        return false;
    }

    // The second line of an address may have the right number of commas, but will not have a number for an id.
    let value_columns =
        Vec::from_iter((0..cells.len()).filter(|column| *column != at && is_value(&cells[*column])));
    let is_of_values =
        |column: &usize| rows.iter().all(|row| is_value(row[*column]) || is_missing(row[*column]));
    if !value_columns.is_empty() && value_columns.iter().all(is_of_values) {
        return true;
    }
    // Prose has a space after a comma, and rows seldom do.
    let mut after_delimiters = cells[at].split(char::from(delimiter)).skip(1);
    let is_prose = delimiter != b'\t' && after_delimiters.any(|after| after.starts_with(char::is_whitespace));
    !is_prose && (value_columns.is_empty() || rows.len() > 2)
}
