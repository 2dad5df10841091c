//! Finds a table's header, below any title, and checks it against the dataset.

use super::column;
use super::error::Problem;
use super::grid::{Cells, Grid, filled, width};
use super::infer::is_value;
use super::options::Options;
use super::rows::Rows;
use super::target;

/// How many rows are looked at.
const SAMPLE: usize = 50;
/// Fewer are, if they have this many cells between them.
const SAMPLE_CELLS: usize = 1 << 17;

/// The row that names a table's columns.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Header {
    pub line: u64,
    /// The names as they are written. In a table with no header, there is an empty one for each column.
    pub names: Vec<String>,
    /// How many there are, up to the last that is not empty. With no header, all of them.
    pub width: usize,
    /// Whether rows above it were taken for a title.
    pub has_title: bool,
    /// How many of the first rows have a cell for each name, and no more.
    pub fitting_rows: usize,
}

impl Header {
    /// Finds the header, and leaves the grid just below it. An empty grid has none.
    pub fn find<'a>(grid: &mut impl Grid<'a>, options: &Options) -> Result<Option<Header>, Problem> {
        let mut rows = Vec::new();
        let mut ahead = grid.clone();
        let mut cells = Cells::new();
        let mut cell_count = 0;
        while rows.len() < SAMPLE && cell_count < SAMPLE_CELLS {
            match ahead.next(&mut cells) {
                Ok(Some(line)) if options.header_row.is_some_and(|header| line < header) => {
                    *grid = ahead.clone()
                }
                Ok(Some(line)) => {
                    cell_count += cells.len();
                    rows.push((line, cells.clone()));
                }
                Err(problem) if rows.is_empty() => return Err(problem),
                Ok(None) | Err(_) => break,
            }
        }
        let count_fitting = |rows: &[(u64, Cells<'_>)], columns: usize| {
            rows.iter().filter(|(_, cells)| cells.len() >= columns && width(cells) <= columns).count()
        };

        if options.header_row == Some(0) {
            // A line of one cell may be a title, so a longer one says how many columns there are.
            let model = rows.iter().find(|(_, cells)| cells.len() > 1).or(rows.first());
            let Some((line, cells)) = model else { return Ok(None) };
            let width = cells.len();
            column::check_count(width, *line)?;
            let names = vec![String::new(); width];
            let fitting_rows = count_fitting(&rows, width);
            return Ok(Some(Header { line: *line, names, width, has_title: false, fitting_rows }));
        }

        let at = if options.header_row.is_some() { 0 } else { below_title(&rows).unwrap_or(0) };
        let Some((line, names)) = rows.get(at) else { return Ok(None) };
        column::check_count(names.len(), *line)?;
        for _ in 0..=at {
            grid.next(&mut cells)?;
        }
        let is_of_header = |(_, cells): &&(u64, Cells<'_>)| cells.len() == names.len();
        let fitting_rows =
            count_fitting(&rows[at..], width(names)).max(rows[at..].iter().filter(is_of_header).count());
        Ok(Some(Header {
            line: *line,
            names: names.iter().map(|name| name.trim().to_owned()).collect(),
            width: width(names),
            has_title: at > 0,
            fitting_rows,
        }))
    }
}

/// Warns of what is odd about a header, and refuses one that lacks a column of a closed dataset.
pub(super) fn check(
    header: &Header,
    names: &[String],
    has_header: bool,
    rows: &mut Rows<'_>,
) -> Result<(), Problem> {
    let line = header.line;
    if header.has_title {
        rows.warn(line, "this is taken for the header, and what is above it for a title; the option `headerRow` settles it");
    }
    if let Some(value) = header.names.iter().find(|name| !is_name(name)) {
        let remedy = "if there is no header, set the option `headerRow` to 0";
        rows.warn(line, format_args!("`{value}` is taken for a column's name; {remedy}"));
    }
    let is_numbered = |at: usize| names[at] == target::numbered(at);
    if !has_header && !is_numbered(0) && is_numbered(names.len() - 1) {
        let first = &names[0];
        rows.warn(line, format_args!("it has more cells than the dataset has columns, so those are given to the first cells, from `{first}` on"));
    }

    let lacking = rows.target.lacking(names);
    if lacking.is_empty() {
        return Ok(());
    }
    let model = if has_header { "the header" } else { "this row" };
    let noun = if lacking.len() == 1 { "column" } else { "columns" };
    let message = format!("{model} lacks the declared {noun} `{}`", lacking.join("`, `"));
    if rows.target.declaration.is_some_and(|declaration| declaration.is_closed()) {
        let present = names.join("`, `");
        return Err(Problem::new(
            line,
            format_args!("{message}, and the dataset is closed; it has `{present:.500}`"),
        ));
    }
    rows.warn(line, format_args!("{message}, which will be null"));
    Ok(())
}

/// Whether a cell could be a column's name, as a year can and other values hardly do.
fn is_name(cell: &str) -> bool {
    !is_value(cell) || cell.parse().is_ok_and(|year: u16| (1900..2200).contains(&year))
}

/// Which row is the header, if those above it look like a title.
///
/// That is the first row to have a name for every column in use, or failing that for most of them.
fn below_title(rows: &[(u64, Cells<'_>)]) -> Option<usize> {
    // For each column, the last row that has something in it.
    let mut last_uses = Vec::new();
    for (at, (_, cells)) in rows.iter().enumerate() {
        last_uses.resize(last_uses.len().max(cells.len()), None);
        for (column, _) in filled(cells) {
            last_uses[column] = Some(at);
        }
    }
    let columns_in_use = |at: usize| last_uses.iter().filter(|last| **last >= Some(at)).count();
    let names_in = |at: usize| filled(&rows[at].1).count();
    let is_header = |at: &usize| {
        let (line, cells) = &rows[*at];
        let is_apart = *at > 0 && rows[at - 1].0 + 1 < *line;
        let columns = columns_in_use(*at);
        cells.iter().all(|cell| is_name(cell))
            && rows[..*at].iter().all(|(_, above)| is_title(above, columns, is_apart))
    };

    let is_complete = |at: &usize| {
        // An index, as pandas and R write one, has no name.
        let has_index = rows[*at].1[0].is_empty() && last_uses[0] >= Some(*at) && columns_in_use(*at) > 1;
        names_in(*at) + usize::from(has_index) == columns_in_use(*at)
    };
    // A first row may be complete only because it is as wide as the table, as `Made on,1 May` can be.
    let complete = (0..rows.len()).filter(is_complete).find(|at| *at > 0 || is_header(at));
    let mostly_complete = || (0..rows.len()).find(|at| 2 * names_in(*at) > columns_in_use(*at));
    complete.filter(is_header).or_else(|| mostly_complete().filter(is_header))
}

/// Whether a row could be part of the title of a table of so many columns. It `is_apart` if a blank line follows the title.
fn is_title(cells: &Cells<'_>, columns: usize, is_apart: bool) -> bool {
    let count = filled(cells).count();
    let is_remark =
        cells[0].starts_with('#') || cells.iter().any(|cell| cell.contains(':') || is_value(cell));
    count < columns && (2 * count <= columns || is_apart || is_remark)
}
