//! Turns a grid of text into rows.
//!
//! It guesses how to read each column from the first rows, and checks that as it goes. Only if a
//! later cell does not fit does it take back what it has given, look at every cell, and start again.

use tallyflow::{Budget, Type, Value, ValueRef};

use super::codes::{self, Doubt};
use super::column::Column;
use super::error::Problem;
use super::grid::{Cells, Grid, filled, lone_cell, width};
use super::header::{self, Header};
use super::infer::{Conventions, Evidence};
use super::labels;
use super::last_row::LastRow;
use super::options::Options;
use super::reading::{Numbers, Reading};
use super::remarks::{Footer, LoneCell};
use super::rows::Rows;
use super::totals::{Totals, Verdict};

/// How many rows the guess is made from.
const SAMPLE: usize = 1_000;
/// A file that grows is searched for versions each time, up to this size. Past it, only each time that it has doubled.
const SMALL: usize = 1 << 16;

/// How a grid was read.
#[derive(Clone, Debug)]
pub(super) struct Table {
    /// The header as it is written, up to its last name. It is empty if the table has none.
    header: Vec<String>,
    columns: Vec<Column>,
    /// The indexes of the columns that are in use, in order.
    in_use: Vec<usize>,
    has_semicolons: bool,
    /// What is odd about how the columns are read, perhaps with a line.
    warnings: Vec<(Option<u64>, String)>,
    /// How much of the grid there was when it was last searched for versions.
    searched: usize,
}

impl Table {
    /// Reads the header, if there is one, and leaves the grid below it.
    pub fn start<'a>(
        grid: &mut impl Grid<'a>,
        has_semicolons: bool,
        options: &Options,
        rows: &mut Rows<'_>,
    ) -> Result<Option<Table>, Problem> {
        let Some(mut header) = Header::find(grid, options)? else { return Ok(None) };
        rows.reserve_columns(header.names.len(), header.names.iter().map(String::len).sum())?;
        let has_header = options.header_row != Some(0);
        let names = if has_header {
            rows.target.names_for_header(&header.names, header.line)?
        } else {
            rows.target.names_by_position(header.width)
        };
        header::check(&header, &names, has_header, rows)?;

        let columns = names.into_iter().zip(&header.names).map(|(name, written)| {
            let expectation = rows.target.expectation(&name);
            let is_named = !has_header || !written.is_empty() || expectation.is_declared;
            Column::new(name, is_named, expectation)
        });
        let columns = Vec::from_iter(columns);
        let in_use = (0..columns.len()).filter(|at| columns[*at].is_in_use).collect();
        header.names.truncate(if has_header { header.width } else { 0 });
        Ok(Some(Table {
            header: header.names,
            columns,
            in_use,
            has_semicolons,
            warnings: Vec::new(),
            searched: 0,
        }))
    }

    /// Takes on the way in which the earlier rows of the same file were read, unless its header is no longer theirs.
    pub fn resume(&mut self, earlier: &Table) -> bool {
        let is_same = self.header == earlier.header && self.columns.len() == earlier.columns.len();
        if is_same {
            self.clone_from(earlier);
        }
        is_same
    }

    /// Gives all of a grid's rows, and returns where it ends.
    pub fn read<'a, G: Grid<'a>>(
        &mut self,
        top: &G,
        options: &Options,
        rows: &mut Rows<'_>,
    ) -> Result<G, Problem> {
        if self.infer(top, SAMPLE, options, rows.budget).is_ok()
            && let Some(end) = self.insert(top, top.clone(), true, options, rows)?
        {
            self.warn(rows);
            return Ok(end);
        }
        self.infer_and_insert(top, top.clone(), options, rows)
    }

    /// Looks at every row from the `top`, and gives those `from` a place on. The dataset is left to take or
    /// refuse a cell that does not fit.
    pub fn infer_and_insert<'a, G: Grid<'a>>(
        &mut self,
        top: &G,
        from: G,
        options: &Options,
        rows: &mut Rows<'_>,
    ) -> Result<G, Problem> {
        self.infer(top, usize::MAX, options, rows.budget)?;
        let end = self.insert(top, from, false, options, rows)?.expect("it gives up only on a guess");
        self.warn(rows);
        Ok(end)
    }

    fn warn(&self, rows: &mut Rows<'_>) {
        for (line, warning) in &self.warnings {
            rows.warn(*line, warning);
        }
    }

    /// Works out how to read each column, from so many rows.
    pub fn infer<'a, G: Grid<'a>>(
        &mut self,
        top: &G,
        count: usize,
        options: &Options,
        budget: &Budget,
    ) -> Result<(), Problem> {
        let evidence_for = |column: &Column| Evidence::new(column.expectation, G::HAS_TYPES, options);
        let mut evidence = Vec::from_iter(self.columns.iter().map(evidence_for));
        let mut totals = Totals::new(top, options);
        let mut lone_cells = Vec::new();
        let mut reservation = budget.empty_reservation();
        let mut grid = top.clone();
        let mut cells = Cells::new();
        for _ in 0..count {
            let line = match grid.next_with_nulls(&mut cells, &options.nulls) {
                Ok(Some(line)) => line,
                Ok(None) => break,
                // `insert` reports it.
                Err(_) => continue,
            };
            if self.is_header(&cells)
                || self.flaw(&cells).is_some()
                || totals.judge(line, &cells) == Verdict::Total
            {
                continue;
            }
            if let Some(at) = self.lone_cell(&cells) {
                reservation.make_room(&mut lone_cells, 1)?;
                lone_cells.push((line, at, cells[at].clone(), grid.is_typed(at)));
                continue;
            }
            for (at, cell) in filled(&cells) {
                evidence[at].observe(cell, grid.is_typed(at), line, options);
                self.columns[at].longest = self.columns[at].longest.max(cell.len());
                if !self.columns[at].is_in_use {
                    self.columns[at].is_in_use = true;
                    self.in_use.insert(self.in_use.partition_point(|other| *other < at), at);
                }
            }
        }

        // A cell that is alone in its row may be a footer, so the other rows say first what its column holds.
        let kinds = Vec::from_iter(evidence.iter().map(Evidence::kind));
        for (line, at, cell, is_typed) in lone_cells {
            let column = &self.columns[at];
            let lone = LoneCell { text: &cell, columns: self.in_use.len(), may_be_cut_off: false };
            if column.is_in_use && !lone.is_remark(kinds[at], column.expectation, options) {
                evidence[at].observe(&cell, is_typed, line, options);
            }
        }

        let conventions = Conventions::of(&evidence, self.has_semicolons);
        self.warnings.clear();
        for (column, evidence) in self.columns.iter_mut().zip(&evidence) {
            column.set_reading(evidence.reading(&column.name, &conventions)?);
            self.warnings.extend(evidence.warning(&column.name, column.reading));
        }
        Ok(())
    }

    /// Whether a row repeats the header, as happens in files that are put end to end.
    #[inline]
    fn is_header(&self, cells: &Cells<'_>) -> bool {
        self.header.len() > 1
            && cells.len() >= self.header.len()
            && self.header.iter().zip(cells).all(|(name, cell)| name == cell)
    }

    /// The column of a row's one filled cell, if the table has others for it to leave empty.
    fn lone_cell(&self, cells: &Cells<'_>) -> Option<usize> {
        lone_cell(cells).filter(|at| *at < self.columns.len() && self.in_use.len() > 1)
    }

    /// Why a row's cells do not line up with the columns, if they do not.
    fn flaw(&self, cells: &Cells<'_>) -> Option<String> {
        if cells.len() == self.columns.len() {
            return None;
        }
        // Empty cells at the end of the header or of a row do not count.
        let wanted = self.in_use.last().map_or(0, |last| last + 1);
        let count = if cells.len() < wanted { cells.len() } else { width(cells).max(wanted) };
        if count == wanted {
            return None;
        }
        let model = if self.header.is_empty() { "the first row" } else { "the header" };
        let noun = if wanted == 1 { "cell" } else { "cells" };
        let hint = if cells.iter().any(|cell| cell.contains('\n')) {
            "; a quote in it runs over several lines"
        } else if count > 2 * wanted {
            "; if the header is on another line, set the option `headerRow`"
        } else {
            ""
        };
        Some(format!("{model} has {wanted} {noun}, but this row has {count}{hint}"))
    }

    /// The text of a section line, a footer or a disclaimer, if the row that the grid has just read is one.
    fn remark<'a, 'c>(
        &self,
        grid: &impl Grid<'a>,
        cells: &'c Cells<'_>,
        line: u64,
        footer: &mut Footer,
        options: &Options,
    ) -> Option<&'c str> {
        let at = self.lone_cell(cells)?;
        let column = &self.columns[at];
        let is_padded = self.flaw(cells).is_none();
        let (done, size) = grid.progress();
        let cell = LoneCell {
            text: &cells[at],
            columns: self.in_use.len(),
            may_be_cut_off: !is_padded && done == size,
        };
        let is_remark = if at == self.in_use[0] && column.reading == Reading::Text {
            footer.takes(&cell, is_padded, line, grid)
        } else {
            !column.is_in_use || cell.is_remark(column.reading.ty(), column.expectation, options)
        };
        is_remark.then_some(cell.text)
    }

    /// Gives the rows from where `grid` is, and returns where they end. If it `is_guessing`, it gives none if a
    /// cell does not fit. `top` is at the table's first row.
    pub fn insert<'a, G: Grid<'a>>(
        &mut self,
        top: &G,
        mut grid: G,
        is_guessing: bool,
        options: &Options,
        rows: &mut Rows<'_>,
    ) -> Result<Option<G>, Problem> {
        let in_use = self.in_use.clone();
        for &at in &in_use {
            rows.column(&self.columns[at].name, self.columns[at].inferred_type());
        }
        // In any other column, a total's label is noticed as a cell that does not fit.
        let takes_any_text = |at: &usize| self.columns[*at].takes_any_text();
        let text_columns = Vec::from_iter(in_use.iter().copied().filter(takes_any_text));
        let mut totals = Totals::new(top, options);
        let mut doubtful_totals = Vec::new();
        let mut reservation = rows.budget.empty_reservation();
        let mut last_row = LastRow::new(&self.columns);
        let mut footer = Footer::new(in_use.first().map_or(0, |at| self.columns[*at].longest));
        let is_number_key = |at: &usize| rows.target.is_inferred_number_key(&self.columns[*at].name);
        let number_keys = Vec::from_iter(in_use.iter().copied().filter(is_number_key));
        let mut cells = Cells::new();
        // A cell that has no value goes as its text. A declared column converts that, and words the refusal if it cannot.
        let mut values = vec![None; self.columns.len()];
        loop {
            let line = match grid.next_with_nulls(&mut cells, &options.nulls) {
                Ok(Some(line)) => line,
                Ok(None) => break,
                Err(problem) => {
                    rows.refuse(problem)?;
                    continue;
                }
            };
            if self.is_header(&cells) {
                rows.skip_header(line);
                continue;
            }
            let is_whole = cells.len() == self.columns.len() || self.flaw(&cells).is_none();
            let fits = is_whole && self.convert(&grid, &cells, line, &mut values, options);

            let is_lone = self.lone_cell(&cells).is_some();
            if !is_lone {
                footer.doubtful_line = None;
            }
            // Only such a row can be a remark, a total or a bad row.
            if !fits || is_lone || text_columns.iter().any(|at| labels::may_be_label(&cells[*at])) {
                if let Some(remark) = self.remark(&grid, &cells, line, &mut footer, options) {
                    rows.skip(
                        line,
                        format_args!("`{remark:.60}` is alone in its row and does not fit its column"),
                    );
                    continue;
                }
                match totals.judge(line, &cells) {
                    Verdict::Total => {
                        rows.skip(line, "this is a total of the rows above it");
                        continue;
                    }
                    Verdict::Doubtful => {
                        reservation.make_room(&mut doubtful_totals, 1)?;
                        doubtful_totals.push(line);
                    }
                    Verdict::Row => {}
                }
                // The first rows may not have shown that a short row's one cell is out of place.
                let may_yet_fit = is_whole
                    || self.lone_cell(&cells).is_some_and(|at| self.columns[at].reading == Reading::Blank);
                if !fits && is_guessing && may_yet_fit {
                    rows.discard();
                    return Ok(None);
                }
                if !fits && let Some(cause) = self.flaw(&cells).or_else(|| self.refusal(&cells)) {
                    rows.refuse(Problem::new(line, cause))?;
                    continue;
                }
            }
            let row = in_use.iter().map(|at| match &values[*at] {
                Some(value) => ValueRef::from(value),
                None => ValueRef::from(&*cells[*at]),
            });
            rows.push(line, row, grid.progress())?;
            last_row.observe(line, &values);
            for &at in &number_keys {
                let column = &mut self.columns[at];
                if matches!(column.reading, Reading::Number(_))
                    && codes::is_respelt(&cells[at], column.expectation.ty)
                {
                    column.note(Some(Doubt::Key), &cells[at], line);
                }
            }
        }

        warn_of_totals(&doubtful_totals, &last_row, rows);
        if let Some(line) = footer.doubtful_line {
            rows.warn(line, "this looks like a footer, but could be a row, so it is loaded");
        }
        self.warn_of_codes(top, rows);
        Ok(Some(grid))
    }

    /// Sets the value of each cell that is not to stay text, and returns whether all of them fit their readings.
    #[inline]
    fn convert<'a>(
        &mut self,
        grid: &impl Grid<'a>,
        cells: &Cells<'_>,
        line: u64,
        values: &mut [Option<Value>],
        options: &Options,
    ) -> bool {
        let mut fits = true;
        for (at, ((cell, column), value)) in cells.iter().zip(&mut self.columns).zip(values).enumerate() {
            fits &= column.convert(cell, grid.is_typed(at), line, value, options);
        }
        fits
    }

    /// Says what is wrong with a row, in the cases that the dataset would explain less well.
    fn refusal(&self, cells: &Cells<'_>) -> Option<String> {
        self.columns.iter().zip(cells).find_map(|(column, cell)| column.refusal(cell))
    }

    /// Warns of the cells that were read as numbers or dates, but may be codes.
    fn warn_of_codes<'a, G: Grid<'a>>(&mut self, top: &G, rows: &mut Rows<'_>) {
        let mut uneven = Vec::new();
        for (at, column) in self.columns.iter_mut().enumerate() {
            column.warn_of_doubt(rows);
            if let Reading::Number(Numbers { ty: Type::Decimal(_), mark, .. }) = column.reading
                && column.may_have_versions()
            {
                uneven.push((at, mark));
            }
        }
        let (_, size) = top.progress();
        if uneven.is_empty() || (size > SMALL && size < 2 * self.searched) {
            return;
        }
        self.searched = size;
        for (at, line, [one, other]) in codes::find_versions(top.clone(), uneven) {
            let column = &mut self.columns[at];
            column.is_warned_of = true;
            let name = &column.name;
            rows.warn(line, format_args!(
                "column `{name}`: `{one}` and `{other}` are read as numbers, which loses how they are spelt; if they are codes, declare the column `text`"
            ));
        }
    }
}

/// Warns of the rows that were loaded, but may be totals. Those on the `doubtful` lines are labelled so.
fn warn_of_totals(doubtful: &[u64], last_row: &LastRow, rows: &mut Rows<'_>) {
    if let [first, others @ ..] = doubtful {
        let likewise =
            if others.is_empty() { String::new() } else { format!(", as are {} more", others.len()) };
        let message =
            "this row looks like a total, but is not plainly the sum of those above, so it is loaded";
        rows.warn(*first, format_args!("{message}{likewise}"));
    }
    if let Some(line) = last_row.line_if_total().filter(|line| doubtful.last() != Some(line)) {
        rows.warn(
            line,
            "this last row has the sums of those above, but no label such as `Total`, so it is loaded",
        );
    }
}
