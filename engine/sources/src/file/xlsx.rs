//! A worksheet, as a grid that knows which of its cells are numbers, dates and truth values.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io::Cursor;

use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx};
use jiff::{SignedDuration, civil};
use tallyflow::Reservation;

use super::error::Problem;
use super::grid::{Cells, Grid};
use super::number::MOST_PLACES;
use super::options::Options;
use super::rows::Rows;
use super::table::Table;
use super::zip_parts;

/// The most columns that a worksheet can have.
const WIDEST: usize = 16_384;
/// About what the allocator adds to a cell's text, and what a set takes for a cell's position.
const OVERHEAD: usize = 24;

struct Cell {
    row: u32,
    column: usize,
    text: String,
    /// Whether it is a number, a date or a truth value.
    is_typed: bool,
}

/// The cells that are not empty, in order.
type Filled = Vec<Cell>;

#[derive(Clone)]
struct Sheet<'a> {
    cells: &'a [Cell],
    /// The cells of the row that was last read.
    row: &'a [Cell],
    width: usize,
    next: usize,
}

pub(super) fn read(bytes: &[u8], options: &Options, rows: &mut Rows<'_>) -> Result<(), Problem> {
    let for_parts = zip_parts::reserve(bytes, rows.budget)?;
    let mut for_cells = rows.budget.empty_reservation();
    let mut book = Xlsx::new(Cursor::new(bytes)).map_err(damaged)?;
    let sheets = book.sheets_metadata().iter().filter(|sheet| {
        sheet.typ == SheetType::WorkSheet
            && (options.sheet.is_some() || sheet.visible == SheetVisible::Visible)
    });
    let names = Vec::from_iter(sheets.map(|sheet| sheet.name.clone()));
    let listed = names.join("`, `");
    let mut cells = Filled::new();
    if let Some(name) = &options.sheet {
        if !names.contains(name) {
            return Err(Problem::whole(format_args!("it has no sheet `{name}`, but has `{listed}`")));
        }
        cells = filled(&mut book, name, &mut for_cells, rows)?;
    } else {
        for (at, name) in names.iter().enumerate() {
            cells = filled(&mut book, name, &mut for_cells, rows)?;
            if !cells.is_empty() {
                if at + 1 < names.len() {
                    rows.warn(
                        None,
                        format_args!(
                            "of the sheets `{listed}`, `{name}` is read; the option `sheet` chooses"
                        ),
                    );
                }
                break;
            }
        }
    }
    drop((book, for_parts));
    rows.count_rows();
    let width = cells.iter().map(|cell| cell.column + 1).max().unwrap_or(0);
    let mut sheet = Sheet { cells: &cells, row: &[], width, next: 0 };
    let Some(mut table) = Table::start(&mut sheet, false, options, rows)? else {
        rows.warn(None, "it is empty, so it gives no rows");
        return Ok(());
    };
    table.read(&sheet, options, rows).map(drop)
}

fn damaged(error: calamine::XlsxError) -> Problem {
    Problem::whole(format_args!("this is not an xlsx workbook, or is damaged: {error}"))
}

/// Reads the cells of a sheet that are not empty, and warns of formulas that have no saved value.
fn filled(
    book: &mut Xlsx<Cursor<&[u8]>>,
    sheet: &str,
    reservation: &mut Reservation,
    rows: &mut Rows<'_>,
) -> Result<Filled, Problem> {
    let epoch = if book.has_1904_epoch() { civil::date(1904, 1, 1) } else { civil::date(1899, 12, 30) };
    let mut cells = Filled::new();
    let mut valueless = HashSet::new();
    // Within a day of the epoch, a number may be a date or a time of day. The rest of its column says which.
    let mut near_epoch = Vec::new();
    let mut date_columns = HashSet::new();
    let mut scratch = rows.budget.empty_reservation();
    let mut reader = book.worksheet_cells_reader(sheet).map_err(damaged)?;
    while let Some(cell) = reader.next_cell().map_err(damaged)? {
        let (row, column) = cell.get_position();
        if column as usize >= WIDEST {
            return Err(Problem::whole("this workbook is damaged, as it has a cell past the last column"));
        }
        match cell.get_value() {
            DataRef::Empty => {
                scratch.grow(OVERHEAD)?;
                valueless.insert((row, column));
            }
            DataRef::DateTime(time) if time.is_duration() => {}
            DataRef::DateTime(time) if time.as_f64().abs() < 1.0 => {
                scratch.make_room(&mut near_epoch, 1)?;
                near_epoch.push((cells.len(), column, *time))
            }
            // A time of day may run past midnight.
            DataRef::DateTime(time) if !(1.0..2.0).contains(&time.as_f64()) => {
                _ = date_columns.insert(column)
            }
            _ => {}
        }
        let (text, is_typed) = text(cell.get_value(), epoch);
        if !text.is_empty() {
            // Each cell that has a shared string has a copy of it.
            reservation.grow(text.capacity() + OVERHEAD)?;
            reservation.make_room(&mut cells, 1)?;
            cells.push(Cell { row, column: column as usize, text, is_typed });
        }
    }
    drop(reader);
    for (at, column, time) in near_epoch {
        if date_columns.contains(&column) {
            cells[at].text = date(&time, epoch);
            cells[at].is_typed = true;
        }
    }
    // A script that writes a workbook does not work its formulas out.
    let mut reader = book.worksheet_cells_reader(sheet).map_err(damaged)?;
    while !valueless.is_empty()
        && let Some(cell) = reader.next_formula().map_err(damaged)?
    {
        if !cell.get_value().is_empty() && valueless.contains(&cell.get_position()) {
            let message = format!(
                "`={:.40}` and any formula like it has no saved value, and is read as null; open the workbook and save it",
                cell.get_value()
            );
            rows.warn(u64::from(cell.get_position().0) + 1, message);
            break;
        }
    }
    cells.sort_unstable_by_key(|cell| (cell.row, cell.column));
    Ok(cells)
}

/// A cell's text, and whether that spells a number, a date or a truth value which the cell holds.
fn text(cell: &DataRef<'_>, epoch: civil::Date) -> (String, bool) {
    match cell {
        DataRef::Empty => (String::new(), false),
        DataRef::Int(int) => (int.to_string(), true),
        DataRef::Float(float) => (shown(*float), true),
        DataRef::Bool(truth) => (truth.to_string(), true),
        DataRef::SharedString(text) => (text.trim().into(), false),
        DataRef::String(text) | DataRef::DurationIso(text) => (text.trim().into(), false),
        DataRef::DateTimeIso(text) => (text.trim().trim_end_matches("T00:00:00").into(), true),
        DataRef::Error(error) => (error.to_string(), false),
        DataRef::DateTime(time) if time.is_duration() || time.as_f64().abs() < 1.0 => {
            let seconds = (time.as_f64().abs() * 86_400.0).round() as u64;
            let sign = if time.as_f64() < 0.0 { "-" } else { "" };
            (format!("{sign}{:02}:{:02}:{:02}", seconds / 3_600, seconds / 60 % 60, seconds % 60), false)
        }
        DataRef::DateTime(time) => (date(time, epoch), true),
    }
}

/// Writes a count of days from the workbook's epoch in ISO 8601.
fn date(time: &ExcelDateTime, epoch: civil::Date) -> String {
    // The library knows of the leap day that Excel gives to 1900, but of no day before the epoch.
    if time.as_f64() < 1.0 {
        let since = SignedDuration::from_millis((time.as_f64() * 86_400_000.0).round() as i64);
        let clock = epoch.at(0, 0, 0, 0).saturating_add(since);
        return clock.to_string().trim_end_matches("T00:00:00").into();
    }
    match time.to_ymd_hms_milli() {
        (year, month, day, 0, 0, 0, 0) => format!("{year:04}-{month:02}-{day:02}"),
        (year, month, day, hour, minute, second, milli) => {
            format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{milli:03}")
        }
    }
}

/// Writes a number as a spreadsheet shows it, to 15 digits, so that `0.1 + 0.2` is `0.3`. One that is not
/// short even then keeps every digit.
fn shown(float: f64) -> String {
    let rounded = format!("{float:.14e}").parse().unwrap_or(float).to_string();
    match rounded.split_once('.') {
        _ if float.abs() >= 1e15 => format!("{float:?}").trim_end_matches(".0").into(),
        Some((_, places)) if places.len() > MOST_PLACES => format!("{float:?}"),
        _ => rounded,
    }
}

impl<'a> Grid<'a> for Sheet<'a> {
    const HAS_TYPES: bool = true;

    fn next(&mut self, cells: &mut Cells<'a>) -> Result<Option<u64>, Problem> {
        let rest = &self.cells[self.next..];
        let Some(first) = rest.first() else { return Ok(None) };
        let length = rest.iter().take_while(|cell| cell.row == first.row).count();
        self.row = &rest[..length];
        self.next += self.row.len();
        cells.clear();
        cells.resize(self.width, Cow::Borrowed(""));
        for cell in self.row {
            cells[cell.column] = Cow::Borrowed(&cell.text);
        }
        Ok(Some(u64::from(first.row) + 1))
    }

    fn is_typed(&self, column: usize) -> bool {
        self.row.binary_search_by_key(&column, |cell| cell.column).is_ok_and(|at| self.row[at].is_typed)
    }

    fn progress(&self) -> (usize, usize) {
        (self.next, self.cells.len())
    }
}
