//! A worksheet, as the text that saving it as CSV would give.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io::Cursor;

use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx};

use super::error::Problem;
use super::number::{MOST_PLACES, Mark};
use super::options::Options;
use super::rows::Rows;
use super::table::{Cells, Grid, Table};

/// The most columns that a worksheet can have.
const WIDEST: usize = 16_384;

/// The cells that are not empty, in order: each with its row and its column.
type Filled = Vec<(u32, usize, String)>;

#[derive(Clone)]
struct Sheet<'a> {
    cells: &'a Filled,
    width: usize,
    next: usize,
}

pub(super) fn read(bytes: &[u8], options: &Options, rows: &mut Rows<'_>) -> Result<(), Problem> {
    let mut book = Xlsx::new(Cursor::new(bytes)).map_err(damaged)?;
    let sheets = book.sheets_metadata().iter().filter(|sheet| {
        sheet.typ == SheetType::WorkSheet
            && (options.sheet.is_some() || sheet.visible == SheetVisible::Visible)
    });
    let names = Vec::from_iter(sheets.map(|sheet| sheet.name.clone()));
    let (mut cells, listed) = (Filled::new(), names.join("`, `"));
    if let Some(name) = &options.sheet {
        if !names.contains(name) {
            return Err(Problem::whole(format_args!("it has no sheet `{name}`, but has `{listed}`")));
        }
        cells = filled(&mut book, name, options, rows)?;
    } else {
        for (at, name) in names.iter().enumerate() {
            cells = filled(&mut book, name, options, rows)?;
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
    rows.count_rows();
    let width = cells.iter().map(|(_, column, _)| column + 1).max().unwrap_or(0);
    let mut sheet = Sheet { cells: &cells, width, next: 0 };
    let Some(mut table) = Table::start(&mut sheet, false, options, rows)? else { return Ok(()) };
    table.read(&sheet, options, rows).map(drop)
}

fn damaged(error: calamine::XlsxError) -> Problem {
    Problem::whole(format_args!("this is not an xlsx workbook, or is damaged: {error}"))
}

fn filled(
    book: &mut Xlsx<Cursor<&[u8]>>,
    sheet: &str,
    options: &Options,
    rows: &mut Rows<'_>,
) -> Result<Filled, Problem> {
    let mut valueless = HashSet::new();
    let (mut reader, mut cells) = (book.worksheet_cells_reader(sheet).map_err(damaged)?, Filled::new());
    while let Some(cell) = reader.next_cell().map_err(damaged)? {
        let ((row, column), text) = (cell.get_position(), text(cell.get_value(), options));
        if column as usize >= WIDEST {
            return Err(Problem::whole("this workbook is damaged, as it has a cell past the last column"));
        }
        valueless.extend((*cell.get_value() == DataRef::Empty).then_some((row, column)));
        cells.extend((!text.is_empty()).then_some((row, column as usize, text)));
    }
    drop(reader);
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
    cells.sort_by_key(|(row, column, _)| (*row, *column));
    Ok(cells)
}

fn text(cell: &DataRef<'_>, options: &Options) -> String {
    match cell {
        DataRef::Empty => String::new(),
        DataRef::Int(int) => int.to_string(),
        DataRef::Float(float) if options.decimal == Some(Mark::Comma) => shown(*float).replace('.', ","),
        DataRef::Float(float) => shown(*float),
        DataRef::Bool(truth) => truth.to_string(),
        DataRef::SharedString(text) => text.trim().into(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => text.trim().into(),
        DataRef::Error(error) => error.to_string(),
        DataRef::DateTime(time) if time.is_duration() || time.as_f64() < 1.0 => {
            let seconds = (time.as_f64().abs() * 86_400.0).round() as u64;
            let sign = if time.as_f64() < 0.0 { "-" } else { "" };
            format!("{sign}{:02}:{:02}:{:02}", seconds / 3_600, seconds / 60 % 60, seconds % 60)
        }
        DataRef::DateTime(time) => match time.to_ymd_hms_milli() {
            (year, month, day, 0, 0, 0, 0) => format!("{year:04}-{month:02}-{day:02}"),
            (year, month, day, hour, minute, second, milli) => {
                format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{milli:03}")
            }
        },
    }
}

/// A spreadsheet shows 15 digits, so to its user `0.1 + 0.2` is `0.3`. What is not short even then keeps every digit.
fn shown(float: f64) -> String {
    let rounded = format!("{float:.14e}").parse().unwrap_or(float).to_string();
    match rounded.split_once('.') {
        _ if float.abs() >= 1e15 => format!("{float:?}").trim_end_matches(".0").into(),
        Some((_, places)) if places.len() > MOST_PLACES => format!("{float:?}"),
        _ => rounded,
    }
}

impl<'a> Grid<'a> for Sheet<'a> {
    fn next(&mut self, cells: &mut Cells<'a>) -> Result<Option<u64>, Problem> {
        let Some((row, ..)) = self.cells.get(self.next) else { return Ok(None) };
        cells.clear();
        cells.resize(self.width, Cow::Borrowed(""));
        for (_, column, text) in self.cells[self.next..].iter().take_while(|cell| cell.0 == *row) {
            (cells[*column], self.next) = (Cow::Borrowed(&**text), self.next + 1);
        }
        Ok(Some(u64::from(*row) + 1))
    }

    fn progress(&self) -> (usize, usize) {
        (self.next, self.cells.len())
    }
}
