//! How version 0.1.0 read the rows that it stored, which its position does not say.
//!
//! It took `$5`, a total's label and JSON's dates for text, loaded totals and footers, and kept a header's letter
//! case. The file is not loaded anew unasked, since that would lose whatever else has been written to its dataset.
//! So the rows that it gains must have the stored ones' types.

use super::amount::is_amount;
use super::content::Content;
use super::delimited::Records;
use super::grid::{Cells, Grid};
use super::header::Header;
use super::infer::is_value;
use super::json;
use super::number::{self, Mark};
use super::objects::Objects;
use super::options::Options;
use super::read;
use super::reading::is_missing;
use super::rows::Rows;
use super::table::Table;

/// Whether the first `length` bytes of the content now give fewer rows, or columns of other names.
pub(super) fn is_read_otherwise(
    content: &Content,
    length: usize,
    options: &Options,
    rows: &mut Rows<'_>,
) -> bool {
    let is_read = match content {
        Content::Json(_) => {
            text_columns(content, length, options, rows);
            return rows.target.has_respelt.get();
        }
        Content::Delimited(text, usual) => {
            let mut records = Records::new(&text.text[..length], *usual, options, false);
            let has_semicolons = records.delimiter == b';';
            match Table::start(&mut records, has_semicolons, options, rows) {
                Ok(Some(mut table)) => table.read(&records, options, rows).is_ok(),
                _ => false,
            }
        }
        Content::Xlsx(_) | Content::Parquet(_) => read::all(content, false, options, rows).is_ok(),
    };
    is_read && !rows.is_empty() && (rows.target.has_respelt.get() || rows.has_skipped_remarks())
}

/// Names the columns that version 0.1.0 stored as text, from the first `length` bytes of the content.
pub(super) fn text_columns(
    content: &Content,
    length: usize,
    options: &Options,
    rows: &mut Rows<'_>,
) -> Vec<String> {
    let columns = match content {
        Content::Delimited(text, usual) => {
            in_table(Records::new(&text.text[..length], *usual, options, false), options)
        }
        Content::Json(text) => in_objects(&text.text[..length], options, rows),
        Content::Xlsx(_) | Content::Parquet(_) => None,
    };
    columns.unwrap_or_default()
}

fn in_objects(text: &str, options: &Options, rows: &mut Rows<'_>) -> Option<Vec<String>> {
    let split = json::split(text, 0, true, rows).ok()?;
    let objects = Objects::infer(&split, options, rows).ok()?;
    Some(objects.into_time_columns())
}

fn in_table(mut records: Records<'_>, options: &Options) -> Option<Vec<String>> {
    let Header { mut names, width, .. } = Header::find(&mut records, options).ok()??;
    names.truncate(width);
    let mut are_text = vec![false; names.len()];
    let mut cells = Cells::new();
    while !matches!(records.next(&mut cells), Ok(None)) {
        let is_header = names.iter().zip(&cells).all(|(name, cell)| name == cell);
        if is_header || cells.len() < names.len() {
            continue;
        }
        for (is_text, cell) in are_text.iter_mut().zip(&cells) {
            *is_text = *is_text || made_text(cell.trim());
        }
    }
    Some(names.into_iter().zip(are_text).filter(|(_, is_text)| *is_text).map(|(name, _)| name).collect())
}

/// Whether this cell made version 0.1.0 take its column for text.
fn made_text(cell: &str) -> bool {
    if is_missing(cell) {
        return ["\\N", ".", "-", "–", "—"].contains(&cell);
    }
    let is_plain = [Mark::Point, Mark::Comma].into_iter().any(|mark| number::plain(cell, mark).is_some());
    let is_infinite = cell.to_lowercase().contains("inf");
    !is_value(cell) || (is_amount(cell) && !is_plain && !is_infinite)
}
