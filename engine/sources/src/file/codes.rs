//! Cells that are read as numbers or dates, but may have been meant as something else, such as a code.

use std::collections::HashMap;

use tallyflow::Type;

use super::grid::{Cells, Grid};
use super::number::{self, Mark};
use super::target::Expectation;

/// How many whole parts are remembered in a search for versions, which have few.
const MOST_WHOLE_PARTS: usize = 10_000;

/// Why a cell may not mean what it was read as.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Doubt {
    Exponent,
    Spaces,
    Date,
    Key,
    NoPercentSign,
    ClockChange,
}

impl Doubt {
    /// Words the warning, unless the column's declared type removes the doubt.
    pub fn warning(self, column: &str, cell: &str, expectation: Expectation) -> Option<String> {
        let remark = match self {
            Doubt::Exponent | Doubt::Spaces | Doubt::Date if expectation.is_declared => return None,
            Doubt::Exponent => {
                "is read as a number with an exponent; if it is a code, declare the column `text`"
            }
            Doubt::Spaces => "is read as one number; if it is a code, declare the column `text`",
            Doubt::Date => "is read as a date; if it is a code, declare the column `text`",
            Doubt::Key => {
                "is read as a number, so it is the same key as any other spelling of that; if it is a code, declare the column `text`"
            }
            Doubt::NoPercentSign => "is among percentages but has no `%`, so it is not divided by 100",
            Doubt::ClockChange => {
                "is a time that the zone's clocks skip or repeat, and is read by the offset from before they changed"
            }
        };
        Some(format!("column `{column}`: `{cell:.40}` {remark}"))
    }
}

/// Whether a cell is a code that looks like an exponent, such as `12E12`. A program that writes an exponent
/// gives it a sign, or the number a point.
pub(super) fn is_like_exponent(cell: &str) -> bool {
    cell.contains(['e', 'E']) && cell.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'e' | b'E'))
}

/// Whether a cell is three groups of three digits, as the telephone number `555 123 456` is.
pub(super) fn is_in_threes(cell: &str) -> bool {
    matches!(cell.as_bytes(), [b'0'..=b'9', _, _, b' ', _, _, _, b' ', b'0'..=b'9', _, b'0'..=b'9'])
}

/// Whether a date could be a code, such as the sort code `20-11-45` or the version `10.11.12`.
pub(super) fn is_like_date(cell: &str) -> bool {
    matches!(cell.as_bytes(), [_, _, b'-' | b'.', b'0'..=b'9', _, b'-' | b'.', _, _])
}

/// Whether a number is spelt otherwise than a column of this type would show it, as `3.10` is in a `decimal(1)`.
pub(super) fn is_respelt(cell: &str, ty: Type) -> bool {
    let short = number::short(cell, Some(Mark::Point)).or_else(|| number::short(cell, Some(Mark::Comma)));
    let Some((_, places)) = short else { return !cell.bytes().all(|byte| byte.is_ascii_digit()) };
    let scale = if let Type::Decimal(scale) = ty { scale } else { 0 };
    places < scale || (places > scale && cell.ends_with('0'))
}

/// How many places a column's decimals are written with. It is kept up for every cell, so it is cheap.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Places {
    fewest: u8,
    /// The most, among the cells that end in a zero.
    most_with_zero: u8,
}

impl Places {
    pub const NONE: Places = Places { fewest: u8::MAX, most_with_zero: 0 };

    #[inline(always)]
    pub fn observe(&mut self, cell: &str, places: u8) {
        self.fewest = self.fewest.min(places);
        self.most_with_zero = self.most_with_zero.max(places * u8::from(cell.ends_with('0')));
    }

    /// Whether the places vary as those of versions do. A program writes either the same number of places
    /// throughout, or no zeros at the end.
    pub fn are_uneven(self) -> bool {
        self.fewest < self.most_with_zero
    }
}

/// Looks through some columns of decimals for two cells such as `3.10` and `3.1`, or `3.10` and `3.9`.
/// For each column that has them, it gives the column, the later cell's line and the two cells.
pub(super) fn find_versions<'a>(
    mut grid: impl Grid<'a>,
    mut columns: Vec<(usize, Option<Mark>)>,
) -> Vec<(usize, u64, [String; 2])> {
    // By column and whole part, the first cell to have each number of places, with and without a last zero.
    let mut seen = HashMap::<(usize, i64), Vec<(i64, u8, String)>>::new();
    let mut found = Vec::new();
    let mut cells = Cells::new();
    while !columns.is_empty() {
        let line = match grid.next(&mut cells) {
            Ok(Some(line)) => line,
            Ok(None) => break,
            Err(_) => continue,
        };
        let found_before = found.len();
        for &(column, mark) in &columns {
            let Some(cell) = cells.get(column) else { continue };
            let Some((units, places)) = number::short(cell, mark) else { continue };
            let whole_part = (column, units / 10i64.pow(places.into()));
            if seen.len() == MOST_WHOLE_PARTS && !seen.contains_key(&whole_part) {
                continue;
            }
            let others = seen.entry(whole_part).or_default();
            let clashes = |(other_units, other_places, _): &&(i64, u8, String)| {
                are_versions((units, places), (*other_units, *other_places))
            };
            if let Some((.., other)) = others.iter().find(clashes) {
                found.push((column, line, [other.clone(), cell.to_string()]));
            } else if !others.iter().any(|other| form(other.0, other.1) == form(units, places)) {
                others.push((units, places, cell.to_string()));
            }
        }
        columns.retain(|(column, _)| found[found_before..].iter().all(|(done, ..)| done != column));
    }
    found
}

/// A number's places, whether it ends in a zero, and whether it is whole.
fn form(units: i64, places: u8) -> (u8, bool, bool) {
    (places, units % 10 == 0, units % 10i64.pow(places.into()) == 0)
}

/// Whether two numbers with the same whole part, each as units and places, are spelt as only codes would be.
fn are_versions(one: (i64, u8), other: (i64, u8)) -> bool {
    let (shorter, longer) = if one.1 < other.1 { (one, other) } else { (other, one) };
    let (places, ends_in_zero, is_whole) = form(longer.0, longer.1);
    // `3` beside `3.50` is how people write prices, but `3` and `3.0` would become one.
    shorter.1 < places && ends_in_zero && (shorter.1 > 0 || is_whole)
}
