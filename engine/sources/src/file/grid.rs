//! Rows of cells, as delimited text and worksheets both have.

use std::borrow::Cow;

use super::error::Problem;

pub(super) type Cells<'a> = Vec<Cow<'a, str>>;

/// Rows of cells. A clone goes on from the same place.
pub(super) trait Grid<'a>: Clone {
    /// Whether each cell has a type of its own, so that text which looks like a number is still text.
    const HAS_TYPES: bool = false;

    /// Reads the next row that is not blank, and returns its line. After an error it can go on with the next.
    fn next(&mut self, cells: &mut Cells<'a>) -> Result<Option<u64>, Problem>;

    /// Whether a cell of the row last read is by its own type a number, a date or a truth value. Its text
    /// then has a decimal point, or is in ISO 8601.
    fn is_typed(&self, _column: usize) -> bool {
        false
    }

    /// How much has been read, and out of how much.
    fn progress(&self) -> (usize, usize);

    /// Reads a row as [`Grid::next`] does, but empties each cell that is one of the `nulls`.
    #[inline]
    fn next_with_nulls(&mut self, cells: &mut Cells<'a>, nulls: &[String]) -> Result<Option<u64>, Problem> {
        let line = self.next(cells)?;
        for null in nulls {
            for cell in cells.iter_mut().filter(|cell| *cell == null) {
                *cell = Cow::Borrowed("");
            }
        }
        Ok(line)
    }
}

/// How many cells a row has, up to its last that is not empty.
pub(super) fn width(cells: &Cells<'_>) -> usize {
    cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
}

/// The cells that are not empty, each with its column.
pub(super) fn filled<'c>(cells: &'c Cells<'_>) -> impl Iterator<Item = (usize, &'c str)> {
    cells.iter().map(|cell| &**cell).enumerate().filter(|(_, cell)| !cell.is_empty())
}

/// The column of a row's one filled cell, if it has just one.
pub(super) fn lone_cell(cells: &Cells<'_>) -> Option<usize> {
    let mut filled = filled(cells);
    let (column, _) = filled.next()?;
    filled.next().is_none().then_some(column)
}
