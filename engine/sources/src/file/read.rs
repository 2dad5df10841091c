//! Gives the rows of any format: all of them, or those that have been added at the end.

use super::content::Content;
use super::delimited::Records;
use super::error::Problem;
use super::json;
use super::options::Options;
use super::rows::Rows;
use super::table::{Grid, Table};

/// Where in the content the rows ended, and how they were read if they were text in cells.
pub(super) type Reached = (usize, Option<Table>);

/// If it `waits`, a last row that has not ended is left for later.
pub(super) fn all(
    content: &Content,
    waits: bool,
    options: &Options,
    rows: &mut Rows<'_>,
) -> Result<Reached, Problem> {
    match content {
        Content::Delimited(text, usual) => {
            let mut records = Records::new(text, *usual, options, waits);
            let Some(mut table) = start(&mut records, options, rows)? else { return Ok((0, None)) };
            let (end, _) = table.read(&records, options, rows)?.progress();
            Ok((end, Some(table)))
        }
        Content::Json(text) => Ok((json::read(text, 0, waits, rows)?, None)),
        Content::Xlsx(bytes) => guarded(|| xlsx(bytes, options, rows)).and(Ok((bytes.len(), None))),
        Content::Parquet(bytes) => guarded(|| parquet(bytes, rows)).and(Ok((bytes.len(), None))),
    }
}

/// Gives the rows that have ended since an earlier reading. If they show that the earlier rows should
/// have been read otherwise, and those `can_be_revised`, it gives none and returns `None`.
pub(super) fn rest(
    content: &Content,
    (from, earlier): (usize, Option<&Table>),
    can_be_revised: bool,
    options: &Options,
    rows: &mut Rows<'_>,
) -> Result<Option<Reached>, Problem> {
    let (text, usual) = match content {
        Content::Delimited(text, usual) => (text, *usual),
        Content::Json(text) => return Ok(Some((json::read(text, from, true, rows)?, None))),
        _ => return Ok(None),
    };
    let mut records = Records::new(text, usual, options, true);
    let Some(mut table) = start(&mut records, options, rows)? else {
        return Ok(Some((from, earlier.cloned())));
    };
    let mut later = records.clone();
    later.seek(from);
    let is_known = match earlier {
        Some(earlier) => table.resume(earlier),
        // After a restart.
        None => {
            let mut before = Records::new(&text[..from], usual, options, false);
            start(&mut before, options, rows)?.is_some_and(|mut earlier| {
                earlier.infer(before, usize::MAX, options).is_ok() && table.resume(&earlier)
            })
        }
    };
    // They were given with the first rows.
    rows.report.warnings.clear();
    if is_known && let Some(end) = table.insert(later.clone(), true, rows)? {
        return Ok(Some((end.progress().0, Some(table))));
    }
    if can_be_revised {
        return Ok(None);
    }
    table.infer(records, usize::MAX, options)?;
    Ok(Some((table.finish(later, rows)?.progress().0, Some(table))))
}

fn start(
    records: &mut Records<'_>,
    options: &Options,
    rows: &mut Rows<'_>,
) -> Result<Option<Table>, Problem> {
    Table::start(records, records.delimiter == b';', options, rows)
}

/// The libraries that read these formats panic at some kinds of damage.
fn guarded(read: impl FnOnce() -> Result<(), Problem>) -> Result<(), Problem> {
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(read));
    outcome.unwrap_or_else(|_| Err(Problem::whole("this file is damaged, or has a type that cannot be read")))
}

#[cfg(feature = "parquet")]
use super::parquet::read as parquet;
#[cfg(feature = "xlsx")]
use super::xlsx::read as xlsx;

#[cfg(not(feature = "xlsx"))]
fn xlsx(_bytes: &[u8], _options: &Options, _rows: &mut Rows<'_>) -> Result<(), Problem> {
    Err(Problem::whole("this build cannot read xlsx; it needs the feature `xlsx`"))
}

#[cfg(not(feature = "parquet"))]
fn parquet(_bytes: &[u8], _rows: &mut Rows<'_>) -> Result<(), Problem> {
    Err(Problem::whole("this build cannot read Parquet; it needs the feature `parquet`"))
}
