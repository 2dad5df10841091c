//! Gives the rows of any format: all of them, or those that have been added at the end.

use super::buffer::Buffer;
use super::content::{Content, Text};
use super::delimited::Records;
use super::error::Problem;
use super::grid::Grid;
use super::json;
use super::objects::Objects;
use super::options::Options;
use super::rows::Rows;
use super::table::Table;

/// How a file's rows were read, which is how the rows that it gains are read too.
#[derive(Clone)]
pub(super) enum Layout {
    Table(Table),
    Objects(Objects),
}

/// Where in the content the rows ended, and how they were read if there is anything to say of that.
pub(super) type Reached = (usize, Option<Layout>);

/// What was read of a file before it grew.
pub(super) struct Earlier<'a> {
    pub length: usize,
    /// `None` after a restart.
    pub layout: Option<&'a Layout>,
    /// Whether its rows can be taken back and given again.
    pub can_be_revised: bool,
}

pub(super) fn warn_if_empty(content: &Content, rows: &mut Rows<'_>) {
    if content.bytes().trim_ascii().is_empty() {
        rows.warn(None, "it is empty, so it gives no rows");
    }
}

/// Gives all the rows. If `waits` is set, a last row that has not ended is left for later.
pub(super) fn all(
    content: &Content,
    waits: bool,
    options: &Options,
    rows: &mut Rows<'_>,
) -> Result<Reached, Problem> {
    if let Some(guess) = content.guess() {
        let name = guess.name();
        rows.warn(
            None,
            format_args!("it is not UTF-8, and is taken for {name}; the option `encoding` settles it"),
        );
    }
    match content {
        Content::Delimited(Text { text, .. }, usual) => {
            let mut records = Records::new(text, *usual, options, waits);
            let Some(mut table) = start(&mut records, options, rows)? else { return Ok((0, None)) };
            let (end, _) = table.read(&records, options, rows)?.progress();
            Ok((end, Some(Layout::Table(table))))
        }
        Content::Json(Text { text, .. }) => {
            let split = json::split(text, 0, waits, rows)?;
            if Objects::can_go_as_written(text, options, rows.target) {
                split.insert_as_written(rows)?;
                return Ok((split.end, None));
            }
            let mut objects = Objects::default();
            if !objects.insert(&split, true, options, rows)? {
                objects = Objects::infer(&split, options, rows)?;
                objects.insert(&split, false, options, rows)?;
            }
            Ok((split.end, Some(Layout::Objects(objects))))
        }
        Content::Xlsx(Buffer { bytes, .. }) => {
            guarded(|| xlsx(bytes, options, rows))?;
            Ok((bytes.len(), None))
        }
        Content::Parquet(Buffer { bytes, .. }) => {
            guarded(|| parquet(bytes, rows))?;
            Ok((bytes.len(), None))
        }
    }
}

/// Gives the rows that have ended since an earlier reading. If they show that the earlier rows should
/// have been read otherwise, and those can be revised, it gives none and returns `None`.
pub(super) fn rest(
    content: &Content,
    earlier: &Earlier<'_>,
    options: &Options,
    rows: &mut Rows<'_>,
) -> Result<Option<Reached>, Problem> {
    match content {
        Content::Delimited(text, usual) => rest_of_table(&text.text, *usual, earlier, options, rows),
        Content::Json(text) => rest_of_objects(&text.text, earlier, options, rows),
        Content::Xlsx(_) | Content::Parquet(_) => Ok(None),
    }
}

fn rest_of_table(
    text: &str,
    usual: u8,
    earlier: &Earlier<'_>,
    options: &Options,
    rows: &mut Rows<'_>,
) -> Result<Option<Reached>, Problem> {
    let mut records = Records::new(text, usual, options, true);
    let Some(mut table) = start(&mut records, options, rows)? else {
        return Ok(Some((earlier.length, earlier.layout.cloned())));
    };
    let mut later = records.clone();
    later.seek(earlier.length);
    let is_known = match earlier.layout {
        Some(Layout::Table(earlier)) => table.resume(earlier),
        _ => {
            // After a restart, the earlier rows are looked at again to learn how they were read.
            let mut before = Records::new(&text[..earlier.length], usual, options, false);
            match start(&mut before, options, rows)? {
                Some(mut earlier) => {
                    earlier.infer(&before, usize::MAX, options, rows.budget).is_ok() && table.resume(&earlier)
                }
                None => false,
            }
        }
    };
    rows.forget_warnings();
    if is_known && let Some(end) = table.insert(&records, later.clone(), true, options, rows)? {
        return Ok(Some((end.progress().0, Some(Layout::Table(table)))));
    }
    if earlier.can_be_revised {
        return Ok(None);
    }
    let end = table.infer_and_insert(&records, later, options, rows)?;
    Ok(Some((end.progress().0, Some(Layout::Table(table)))))
}

fn rest_of_objects(
    text: &str,
    earlier: &Earlier<'_>,
    options: &Options,
    rows: &mut Rows<'_>,
) -> Result<Option<Reached>, Problem> {
    let later = json::split(text, earlier.length, true, rows)?;
    if Objects::can_go_as_written(text, options, rows.target) {
        later.insert_as_written(rows)?;
        return Ok(Some((later.end, None)));
    }
    let known = match earlier.layout {
        Some(Layout::Objects(objects)) => Some(objects.clone()),
        _ => Objects::infer(&json::split(&text[..earlier.length], 0, true, rows)?, options, rows).ok(),
    };
    rows.forget_warnings();
    if let Some(mut objects) = known
        && objects.insert(&later, true, options, rows)?
    {
        return Ok(Some((later.end, Some(Layout::Objects(objects)))));
    }
    if earlier.can_be_revised {
        return Ok(None);
    }
    let mut objects = Objects::infer(&json::split(text, 0, true, rows)?, options, rows)?;
    objects.insert(&later, false, options, rows)?;
    Ok(Some((later.end, Some(Layout::Objects(objects)))))
}

fn start(
    records: &mut Records<'_>,
    options: &Options,
    rows: &mut Rows<'_>,
) -> Result<Option<Table>, Problem> {
    Table::start(records, records.delimiter == b';', options, rows)
}

/// Turns a panic into a problem. The libraries that read xlsx and Parquet panic at some kinds of damage.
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
