//! Tells a total or a subtotal from a row that is only called one, by adding up the rows above it.
//!
//! Nothing is added up until a row has such a label. A second reader then catches up with that row, keeping
//! running sums, and a copy of them at each place where a group of rows could start.

use std::borrow::Cow;
use std::collections::VecDeque;

use super::amount::{self, Amount};
use super::grid::{Cells, Grid, filled, lone_cell};
use super::labels::Label;
use super::number::{self, Mark};
use super::options::Options;
use super::reading::is_missing;
use super::remarks::is_count;

/// How many possible starts of a group are kept, besides the table's own.
const MOST_STARTS: usize = 1_000;
/// A wide table has fewer, so that they have no more than this many columns between them.
const MOST_SUMS: usize = 1 << 16;
/// Sums are kept in units of `10^-SCALE`.
const SCALE: u8 = 18;
const MARKS: [Mark; 2] = [Mark::Point, Mark::Comma];

/// A column, and the units of its number by each decimal mark that can read it.
type Figure = (usize, [Option<i128>; 2]);

/// Whether a row is data or a total.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    Row,
    Total,
    /// It is labelled as a total, but does not add up or may well be a row.
    Doubtful,
}

/// The sums of the rows so far.
#[derive(Clone, Default)]
struct Sums {
    rows: usize,
    /// For each column, by each decimal mark, since the file's own may not be known yet.
    columns: Vec<[Sum; 2]>,
}

#[derive(Clone, Copy, Default)]
struct Sum {
    units: i128,
    /// How many of the column's numbers could not be added.
    missed: usize,
    /// How many of them are not zero.
    terms: usize,
}

impl Sums {
    fn of(&self, column: usize, mark: usize) -> Sum {
        self.columns.get(column).map_or(Sum::default(), |sums| sums[mark])
    }
}

/// Rows that have the same cell in a column, or leave it empty below the first.
#[derive(Clone, Default)]
struct Run<'a> {
    cell: Cow<'a, str>,
    /// How many rows came before them.
    start: usize,
}

/// Judges the rows that are labelled as totals, by the running sums of a second reader.
pub(super) struct Totals<'a, 'o, G> {
    /// The second reader, which has read up to the last row that was judged.
    behind: G,
    options: &'o Options,
    line: u64,
    sums: Sums,
    /// The sums as they were at the top of the table, and after each total, section line and blank line.
    starts: VecDeque<Sums>,
    /// The last row that was added.
    above: Cells<'a>,
    /// The latest run in each column.
    runs: Vec<Run<'a>>,
    has_found_total: bool,
}

impl<'a, 'o, G: Grid<'a>> Totals<'a, 'o, G> {
    /// Starts with no sums. `top` must be about to read the table's first row.
    pub fn new(top: &G, options: &'o Options) -> Self {
        let starts = VecDeque::from([Sums::default()]);
        Totals {
            behind: top.clone(),
            options,
            line: 0,
            sums: Sums::default(),
            starts,
            above: Cells::new(),
            runs: Vec::new(),
            has_found_total: false,
        }
    }

    /// Judges the row on this line. The lines that it is asked about must only go up.
    pub fn judge(&mut self, line: u64, cells: &Cells<'_>) -> Verdict {
        if !cells.iter().any(|cell| Label::read(cell).is_some()) {
            return Verdict::Row;
        }
        let mut verdict = Verdict::Row;
        let mut cells = Cells::new();
        while self.line < line {
            match self.behind.next_with_nulls(&mut cells, &self.options.nulls) {
                Ok(Some(next)) => verdict = self.take(next, &mut cells),
                Ok(None) => break,
                Err(_) => {}
            }
        }
        verdict
    }

    /// Judges the next row, and adds it unless it is a total.
    fn take(&mut self, line: u64, cells: &mut Cells<'a>) -> Verdict {
        if line > self.line + 1 {
            self.mark_start();
        }
        self.line = line;
        let mut figures = Vec::new();
        for (column, cell) in filled(cells) {
            if let Some(by_mark) = figure(cell, self.behind.is_typed(column)) {
                figures.push((column, by_mark));
            }
        }
        if figures.is_empty() {
            // A section line, or a header that is repeated.
            if lone_cell(cells).is_some() || filled(cells).count() == cells.len() {
                self.mark_start();
            }
            self.extend_runs(cells);
            return Verdict::Row;
        }

        let mut verdict = Verdict::Row;
        let first_label = filled(cells).find_map(|(column, cell)| Some((column, Label::read(cell)?)));
        if let Some((column, label)) = first_label {
            // In `2026,Total,14.50`, the year names the group and is no sum.
            let names_group = |at: usize| at < column && self.above.get(at) == cells.get(at);
            let sums = Vec::from_iter(figures.iter().copied().filter(|(at, _)| !names_group(*at)));
            let group =
                [&sums, &figures].into_iter().find_map(|sums| Some((self.start_of_group(sums)?, sums)));
            if let Some((start, sums)) = group
                && self.is_total(cells, &label, sums, &self.starts[start])
            {
                self.has_found_total = true;
                self.starts.truncate(start + 1);
                self.mark_start();
                return Verdict::Total;
            }
            if group.is_some() || label.is_sure || label.rest.is_empty() || self.stands_out(cells, &label) {
                verdict = Verdict::Doubtful;
            }
        }

        self.extend_runs(cells);
        self.add(&figures);
        std::mem::swap(&mut self.above, cells);
        if verdict == Verdict::Doubtful {
            self.mark_start();
        }
        verdict
    }

    /// Whether a labelled row, which has the `sums` of the rows from `start` on, has them by more than chance.
    fn is_total(&self, cells: &Cells<'_>, label: &Label, sums: &[Figure], start: &Sums) -> bool {
        let mut has_group_name = false;
        for (column, cell) in filled(cells) {
            if sums.binary_search_by_key(&column, |(at, _)| *at).is_ok() || belongs_in_total(cell) {
                continue;
            }
            // Only a row has a date or a name of its own.
            if !self.runs.get(column).is_some_and(|run| run.cell == cell && run.start <= start.rows) {
                return false;
            }
            has_group_name = true;
        }
        if label.is_sure {
            return true;
        }

        let has_terms = |column: usize| {
            (0..2).any(|mark| self.sums.of(column, mark).terms > start.of(column, mark).terms)
        };
        let stands_out = self.stands_out(cells, label);
        if !sums.iter().any(|(column, _)| has_terms(*column)) {
            // Zeros add up whatever the row is.
            return stands_out && self.has_found_total;
        }
        // `Total` or `Total Wine` may be a shop, whose bill happens to equal the one above.
        let is_bare = label.rest.is_empty() && !has_group_name;
        self.sums.rows - start.rows > 1 || is_bare || stands_out || self.has_found_total
    }

    /// Whether a labelled row leaves out cells that the row above has, or its label ends with one of them.
    fn stands_out(&self, cells: &Cells<'_>, label: &Label) -> bool {
        filled(&self.above).any(|(column, above)| {
            let before_name = label.rest.strip_suffix(&above.to_lowercase());
            cells.get(column).is_none_or(|cell| cell.is_empty())
                || before_name.is_some_and(|words| words.is_empty() || words.ends_with(' '))
        })
    }

    fn extend_runs(&mut self, cells: &Cells<'a>) {
        if self.runs.len() < cells.len() {
            self.runs.resize(cells.len(), Run::default());
        }
        for (run, cell) in self.runs.iter_mut().zip(cells) {
            if !cell.is_empty() && run.cell != *cell {
                *run = Run { cell: cell.clone(), start: self.sums.rows };
            }
        }
    }

    fn add(&mut self, figures: &[Figure]) {
        self.sums.rows += 1;
        for (column, by_mark) in figures {
            if self.sums.columns.len() <= *column {
                self.sums.columns.resize(column + 1, Default::default());
            }
            for (sum, units) in self.sums.columns[*column].iter_mut().zip(by_mark) {
                sum.terms += usize::from(*units != Some(0));
                match units {
                    // Only differences are looked at, and those come out right even past an overflow.
                    Some(units) => sum.units = sum.units.wrapping_add(*units),
                    None => sum.missed += 1,
                }
            }
        }
    }

    /// Notes that a group of rows could start here.
    fn mark_start(&mut self) {
        if self.starts.back().is_some_and(|start| start.rows < self.sums.rows) {
            self.starts.push_back(self.sums.clone());
        }
        let most = (MOST_SUMS / self.sums.columns.len().max(1)).clamp(2, MOST_STARTS);
        while self.starts.len() > most {
            self.starts.remove(1);
        }
    }

    /// The latest start from which the rows add up to all these figures.
    fn start_of_group(&self, figures: &[Figure]) -> Option<usize> {
        self.starts.iter().rposition(|start| {
            let rows = self.sums.rows - start.rows;
            let is_sum = |column: usize, mark: usize, figure: i128| {
                let before = start.of(column, mark);
                let after = self.sums.of(column, mark);
                // A spreadsheet adds floats, so its total may be out in the last of their digits.
                let tolerance = figure.unsigned_abs() / 10u128.pow(13);
                before.missed == after.missed
                    && after.units.wrapping_sub(before.units).abs_diff(figure) <= tolerance
            };
            // A column of text has no sum, but may have the number of rows.
            let is_row_count = |column: usize, mark: usize, figure: i128| {
                self.sums.of(column, mark).terms == 0
                    && figure == rows as i128 * 10i128.pow(SCALE.into())
                    && self
                        .above
                        .get(column)
                        .is_some_and(|above| !above.is_empty() && !amount::is_amount(above))
            };
            let are_sums = |mark: usize| {
                figures.iter().all(|(column, by_mark)| {
                    by_mark[mark].is_some_and(|figure| {
                        is_sum(*column, mark, figure) || is_row_count(*column, mark, figure)
                    })
                })
            };
            rows > 0 && !figures.is_empty() && (are_sums(0) || are_sums(1))
        })
    }
}

/// If a cell is a number, its units by each decimal mark that can read it.
fn figure(cell: &str, is_typed: bool) -> Option<[Option<i128>; 2]> {
    let by_mark = MARKS.map(|mark| {
        let mark = if is_typed { Mark::Point } else { mark };
        if let Some((units, places)) = number::short(cell, Some(mark)) {
            return Some(i128::from(units) * 10i128.pow((SCALE - places).into()));
        }
        let number = Amount::read(cell.trim(), mark)?.number;
        match number::decimal(&number, SCALE) {
            Some(decimal) => Some(decimal.units()),
            None => {
                let float: f64 = number.parse().ok()?;
                (float.abs() < 1e20).then_some((float * 1e18) as i128)
            }
        }
    });
    (by_mark != [None, None] || amount::is_amount(cell)).then_some(by_mark)
}

/// Whether a cell that is no sum is one that a total may have, whatever the rows above it have.
fn belongs_in_total(cell: &str) -> bool {
    let is_all = cell.trim_matches(['(', ')']).eq_ignore_ascii_case("all");
    is_all
        || is_missing(cell)
        || is_count(cell)
        || amount::currency(cell).is_some()
        || Label::read(cell).is_some()
}
