//! Finds a table's header, below any title.

use std::collections::HashSet;

use super::error::Problem;
use super::infer::is_value;
use super::options::Options;
use super::table::{Cells, Grid};

/// How many rows are looked at.
const SAMPLE: usize = 50;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Header {
    pub line: u64,
    /// Up to the last that is not empty.
    pub names: Vec<String>,
    /// Whether rows above it were taken for a title.
    pub has_title: bool,
    /// Whether the first rows have a cell for each name, and no more.
    pub fits_rows: bool,
}

impl Header {
    /// Leaves the grid just below it. An empty grid has none.
    pub fn find<'a>(grid: &mut impl Grid<'a>, options: &Options) -> Result<Option<Header>, Problem> {
        let (mut rows, mut ahead, mut cells) = (Vec::new(), grid.clone(), Cells::new());
        while rows.len() < SAMPLE {
            match ahead.next(&mut cells) {
                Ok(Some(line)) if options.header_row.is_some_and(|header| line < header) => {
                    *grid = ahead.clone()
                }
                Ok(Some(line)) => rows.push((line, cells.clone())),
                Err(problem) if rows.is_empty() => return Err(problem),
                Ok(None) | Err(_) => break,
            }
        }
        let at = if options.header_row.is_some() { 0 } else { below_title(&rows).unwrap_or(0) };
        let Some((line, names)) = rows.get(at) else { return Ok(None) };
        (0..=at).try_for_each(|_| grid.next(&mut cells).map(drop))?;
        let names = Vec::from_iter(names[..width(names)].iter().map(|name| name.trim().to_owned()));
        let fits_rows =
            rows[at..].iter().all(|(_, cells)| (width(cells)..=cells.len()).contains(&names.len()));
        Ok(Some(Header { line: *line, names, has_title: at > 0, fits_rows }))
    }

    pub fn require_distinct(&self) -> Result<(), Problem> {
        let mut seen = HashSet::new();
        match self.names.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
            Some(name) => Err(Problem::new(self.line, format_args!("two columns are called `{name}`"))),
            None => Ok(()),
        }
    }
}

/// Whether a cell could be a column's name, as a year can and other values hardly do.
pub(super) fn is_name(cell: &str) -> bool {
    !is_value(cell) || cell.parse().is_ok_and(|year: u16| (1900..2200).contains(&year))
}

/// How many cells a row has, up to its last that is not empty.
pub(super) fn width(cells: &Cells<'_>) -> usize {
    cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
}

/// The first row that has a name for every column in use, if those above it look like a title.
fn below_title(rows: &[(u64, Cells<'_>)]) -> Option<usize> {
    let is_filled = |cells: &Cells<'_>, column: usize| cells.get(column).is_some_and(|cell| !cell.is_empty());
    (0..rows.len()).find_map(|at| {
        let ((line, cells), below) = (&rows[at], &rows[at..]);
        let columns = 0..below.iter().map(|(_, cells)| width(cells)).max()?;
        let used =
            Vec::from_iter(columns.filter(|column| below.iter().any(|(_, cells)| is_filled(cells, *column))));
        // An index, as pandas and R write one, has no name.
        let is_complete =
            used.iter().all(|column| is_filled(cells, *column) || (*column == 0 && used.len() > 1));
        let is_title = |(above, cells): &(u64, Cells<'_>)| {
            let filled = cells.iter().filter(|cell| !cell.is_empty()).count();
            let is_apart = rows[at - 1].0 + 1 < *line && above < line;
            let is_remark =
                cells[0].starts_with('#') || cells.iter().any(|cell| cell.contains(':') || is_value(cell));
            filled < used.len() && (2 * filled <= used.len() || is_apart || is_remark)
        };
        let is_header = || cells.iter().all(|cell| is_name(cell)) && rows[..at].iter().all(is_title);
        // A first row may be complete only because it is as wide as the table, as `Made on,1 May` can be.
        (is_complete && (at > 0 || is_header())).then(|| is_header().then_some(at))
    })?
}
