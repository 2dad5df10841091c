//! Turns a grid of text into rows.
//!
//! It guesses how to read each column from the first rows, and checks that as it goes. Only if a
//! later cell does not fit does it take back what it has given, look at every cell, and start again.

use std::borrow::Cow;

use tallyflow::{Type, Value, ValueRef};

use super::error::Problem;
use super::header::{Header, is_name, width};
use super::infer::{self, Evidence, Reading};
use super::options::Options;
use super::rows::Rows;

/// How many rows the guess is made from.
const SAMPLE: usize = 1_000;

pub(super) type Cells<'a> = Vec<Cow<'a, str>>;

/// Rows of cells. A clone goes on from the same place.
pub(super) trait Grid<'a>: Clone {
    /// Reads the next row that is not blank, and returns its line. After an error it can go on with the next.
    fn next(&mut self, cells: &mut Cells<'a>) -> Result<Option<u64>, Problem>;

    /// How much has been read, and out of how much.
    fn progress(&self) -> (usize, usize);
}

/// How a grid was read.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Table {
    header: Vec<String>,
    /// A column with no name must be empty, except for the first.
    names: Vec<String>,
    declared: Vec<Type>,
    readings: Vec<Reading>,
    has_semicolons: bool,
    /// What is odd about how the columns are read, each with a line.
    oddities: Vec<(u64, String)>,
}

impl Table {
    /// Reads the header, if there is one, and leaves the grid below it.
    pub fn start<'a>(
        grid: &mut impl Grid<'a>,
        has_semicolons: bool,
        options: &Options,
        rows: &mut Rows<'_>,
    ) -> Result<Option<Table>, Problem> {
        let Some(header) = Header::find(grid, options)? else { return Ok(None) };
        header.require_distinct()?;
        if header.has_title {
            rows.warn(header.line, "this is taken for the header, and what is above it for a title; the option `headerRow` settles it");
        }
        if let Some(value) = header.names.iter().find(|name| !is_name(name)) {
            rows.warn(
                header.line,
                format_args!("`{value}` is taken for a column's name; the first row must be a header"),
            );
        }
        let names = header.names.clone();
        let declared = names.iter().map(|name| rows.declared(name)).collect();
        Ok(Some(Table {
            header: header.names,
            names,
            declared,
            readings: Vec::new(),
            has_semicolons,
            oddities: Vec::new(),
        }))
    }

    /// Takes on the way in which the earlier rows of the same file were read, unless its header is no longer theirs.
    pub fn resume(&mut self, earlier: &Table) -> bool {
        let is_same = self.header == earlier.header;
        if is_same {
            self.clone_from(earlier);
        }
        is_same
    }

    /// Gives all of a grid's rows, and returns where it ends.
    pub fn read<'a, G: Grid<'a>>(
        &mut self,
        grid: &G,
        options: &Options,
        rows: &mut Rows<'_>,
    ) -> Result<G, Problem> {
        let mut end = None;
        if self.infer(grid.clone(), SAMPLE, options).is_ok() {
            end = self.insert(grid.clone(), true, rows)?;
        }
        let end = end.map_or_else(
            || self.infer(grid.clone(), usize::MAX, options).and_then(|()| self.finish(grid.clone(), rows)),
            Ok,
        )?;
        self.oddities.iter().for_each(|(line, oddity)| rows.warn(*line, oddity));
        Ok(end)
    }

    /// Gives the rows, leaving it to the dataset to take or refuse a cell that does not fit.
    pub fn finish<'a, G: Grid<'a>>(&self, grid: G, rows: &mut Rows<'_>) -> Result<G, Problem> {
        Ok(self.insert(grid, false, rows)?.expect("it gives up only on a guess"))
    }

    /// Works out how to read each column, from so many rows.
    pub fn infer<'a>(
        &mut self,
        mut grid: impl Grid<'a>,
        count: usize,
        options: &Options,
    ) -> Result<(), Problem> {
        let mut columns =
            Vec::from_iter(self.declared.iter().map(|declared| Evidence::new(*declared, options)));
        let mut cells = Cells::new();
        for _ in 0..count {
            match grid.next(&mut cells) {
                Ok(None) => break,
                Ok(Some(line)) if !self.is_header(&cells) => {
                    if self.names.first().is_some_and(String::is_empty) && !cells[0].is_empty() {
                        self.names[0] = "column1".into();
                    }
                    if self.flaw(&cells).is_none() {
                        columns.iter_mut().zip(&cells).for_each(|(column, cell)| column.see(cell, line));
                    }
                }
                // It is refused in its turn.
                _ => {}
            }
        }
        let oddities = columns.iter().zip(&self.names).filter_map(|(column, name)| {
            let (line, cell) = column.spoiler()?;
            Some((*line, format!("column `{name}` is mostly numbers or dates, but is text because of `{cell:.40}`; declare its type to settle it")))
        });
        self.oddities = oddities.collect();
        self.readings = infer::settle(&columns, &self.names, self.has_semicolons)?;
        Ok(())
    }

    /// Files that are put end to end repeat it.
    fn is_header(&self, cells: &Cells<'_>) -> bool {
        self.header.len() > 1
            && cells.len() >= self.header.len()
            && self.header.iter().zip(cells).all(|(name, cell)| name == cell)
    }

    fn flaw(&self, cells: &Cells<'_>) -> Option<String> {
        let (names, hint) =
            (self.names.len(), "if the header is on another line, set the option `headerRow`");
        if !(width(cells)..=cells.len()).contains(&names) {
            let count = if cells.len() < names { cells.len() } else { width(cells) };
            let hint = if count > 2 * names { format!("; {hint}") } else { String::new() };
            let cells = if names == 1 { "cell" } else { "cells" };
            return Some(format!("the header has {names} {cells}, but this row has {count}{hint}"));
        }
        let unnamed =
            self.names.iter().zip(cells).position(|(name, cell)| name.is_empty() && !cell.is_empty())?;
        Some(format!("column {} has no name in the header; {hint}", unnamed + 1))
    }

    /// Gives the rows, and returns where they end. If it `is_guessing`, it gives none if a cell does not fit.
    pub fn insert<'a, G: Grid<'a>>(
        &self,
        mut grid: G,
        is_guessing: bool,
        rows: &mut Rows<'_>,
    ) -> Result<Option<G>, Problem> {
        let named = Vec::from_iter((0..self.names.len()).filter(|at| !self.names[*at].is_empty()));
        for &at in &named {
            let is_inferred = self.declared[at] == Type::Any;
            rows.column(&self.names[at], if is_inferred { self.readings[at].ty() } else { Type::Any });
        }
        // A cell that has no value goes as its text. A declared column converts that, and words the refusal if it cannot.
        let (mut cells, mut values) = (Cells::new(), vec![None; self.names.len()]);
        // The line of the last row that is labelled as a total, and how many are.
        let (mut total, mut totals) = (None, 0);
        loop {
            let line = match grid.next(&mut cells) {
                Ok(None) => {
                    if total.is_some() && totals == 1 {
                        rows.warn(total, "this last row looks like a total, but is loaded like the others");
                    }
                    return Ok(Some(grid));
                }
                Ok(Some(line)) if self.is_header(&cells) => {
                    rows.warn(line, "this repeats the header, and is passed over");
                    continue;
                }
                Ok(Some(line)) if cells.len() == named.len() && cells.len() == self.names.len() => Ok(line),
                Ok(Some(line)) => self.flaw(&cells).map_or(Ok(line), |flaw| Err(Problem::new(line, flaw))),
                Err(problem) => Err(problem),
            };
            match line.and_then(|line| Ok((line, self.convert(&cells, &mut values, line)?))) {
                Ok((_, false)) if is_guessing => {
                    rows.discard();
                    return Ok(None);
                }
                Ok((line, _)) => {
                    let row = named
                        .iter()
                        .map(|at| values[*at].as_ref().map_or_else(|| (&*cells[*at]).into(), ValueRef::from));
                    rows.push(line, row, grid.progress())?;
                    total = is_total(&cells).then_some(line);
                    totals += usize::from(total.is_some());
                }
                Err(problem) => rows.refuse(problem)?,
            }
        }
    }

    /// Sets the value of each cell that is not to stay text, and returns whether all of them fit their readings.
    #[inline]
    fn convert(&self, cells: &Cells<'_>, values: &mut [Option<Value>], line: u64) -> Result<bool, Problem> {
        let mut fits = true;
        for (at, ((cell, reading), value)) in cells.iter().zip(&self.readings).zip(values).enumerate() {
            if *reading == Reading::Text && matches!(self.declared[at], Type::Any | Type::Text) {
                *value = cell.is_empty().then_some(Value::Null);
                continue;
            }
            if reading.read_usual(cell, value) {
                continue;
            }
            *value = match (cell.trim(), self.declared[at]) {
                // If nothing else turns up, it is a column of text.
                (bare, Type::Any)
                    if *reading == Reading::Blank && infer::is_missing(bare) && !cell.is_empty() =>
                {
                    *value = None;
                    continue;
                }
                (cell, _) if infer::is_missing(cell) => Some(Value::Null),
                (cell, Type::Json) => Some(Value::from_json(cell).map_err(|_| {
                    Problem::new(line, format_args!("column `{}`: `{cell:.60}` is not JSON", self.names[at]))
                })?),
                (cell, _) => reading.value(cell),
            };
            fits &= value.is_some() || *reading == Reading::Text;
        }
        Ok(fits)
    }
}

#[inline]
fn is_total(cells: &Cells<'_>) -> bool {
    let label =
        cells.iter().find(|cell| !cell.is_empty()).map_or("", |cell| cell.strip_suffix(':').unwrap_or(cell));
    label.starts_with(['T', 'G', 'S'])
        && ["total", "totals", "grand total", "sum"].iter().any(|word| label.eq_ignore_ascii_case(word))
}
