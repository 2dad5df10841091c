//! One column of a file, while its cells are being turned into values.

use tallyflow::{Type, Value};

use super::amount::Amount;
use super::codes::{Doubt, Places};
use super::error::Problem;
use super::number::Mark;
use super::options::Options;
use super::reading::{Numbers, Reading, is_missing};
use super::rows::Rows;
use super::target::Expectation;

/// A file with more columns is refused at once. A dataset's own limit is far lower, unless it has been
/// raised.
pub(super) const MOST_COLUMNS: usize = 100_000;

/// Refuses a file that has been found, on this line, to have too many columns.
pub(super) fn check_count(columns: usize, line: u64) -> Result<(), Problem> {
    if columns > MOST_COLUMNS {
        return Err(too_many(line));
    }
    Ok(())
}

pub(super) fn too_many(line: u64) -> Problem {
    Problem::new(line, format_args!("a file can have at most {MOST_COLUMNS} columns"))
}

/// A column of a file: how its cells are read, and what has been noticed about them.
#[derive(Clone, Debug)]
pub(super) struct Column {
    pub name: String,
    /// Whether it is loaded. A column that has no name in the header is left out until a row has something in
    /// it.
    pub is_in_use: bool,
    pub expectation: Expectation,
    pub reading: Reading,
    /// The length of its longest cell, among the rows that the reading was inferred from.
    pub longest: usize,
    places: Places,
    /// The warning about the first cell that may not mean what it was read as, and its line.
    doubt: Option<(u64, String)>,
    /// Whether such a warning has been given. One is enough, however the file grows.
    pub is_warned_of: bool,
}

impl Column {
    pub fn new(name: String, is_in_use: bool, expectation: Expectation) -> Column {
        let reading = Reading::Blank;
        Column {
            name,
            is_in_use,
            expectation,
            reading,
            longest: 0,
            places: Places::NONE,
            doubt: None,
            is_warned_of: false,
        }
    }

    /// Changes how the cells are read, and forgets what was noted under the earlier reading.
    pub fn set_reading(&mut self, reading: Reading) {
        self.reading = reading;
        self.places = Places::NONE;
        self.doubt = None;
    }

    /// The type to tell the dataset of.
    pub fn inferred_type(&self) -> Type {
        if self.expectation.is_declared { Type::Any } else { self.reading.ty() }
    }

    pub fn takes_any_text(&self) -> bool {
        matches!(self.reading, Reading::Text | Reading::AsWritten | Reading::Mixed)
    }

    /// Sets a cell's value, or `None` if it is to go as its text, and returns whether it fits the reading.
    /// A cell that `is_typed` is a worksheet's own number, date or truth value.
    #[inline(always)]
    pub fn convert(
        &mut self,
        cell: &str,
        is_typed: bool,
        line: u64,
        value: &mut Option<Value>,
        options: &Options,
    ) -> bool {
        if matches!(self.reading, Reading::Text) {
            *value = cell.is_empty().then_some(Value::Null);
            return !is_typed || self.expectation.ty == Type::Text;
        }
        if !is_typed && self.reading.read_usual(cell, value, &mut self.places) {
            return true;
        }
        self.convert_unusual(cell, is_typed, line, value, options)
    }

    fn convert_unusual(
        &mut self,
        cell: &str,
        is_typed: bool,
        line: u64,
        value: &mut Option<Value>,
        options: &Options,
    ) -> bool {
        let bare = cell.trim();
        if is_missing(bare) {
            // If nothing else turns up, it is a column of text.
            let is_text = matches!(self.reading, Reading::Blank)
                && self.expectation.ty == Type::Any
                && !cell.is_empty();
            *value = if is_text { None } else { Some(Value::Null) };
            return self.is_in_use || cell.is_empty();
        }
        let mut doubt = None;
        *value = if is_typed {
            self.reading.typed_value(bare, options, &mut doubt)
        } else {
            self.reading.value(bare, options, &mut doubt)
        };
        self.note(doubt, bare, line);
        value.is_some() || matches!(self.reading, Reading::Mixed)
    }

    /// Keeps the warning for a doubtful cell, if it is the column's first.
    pub fn note(&mut self, doubt: Option<Doubt>, cell: &str, line: u64) {
        if let Some(doubt) = doubt
            && self.doubt.is_none()
            && !self.is_warned_of
        {
            self.doubt = doubt.warning(&self.name, cell, self.expectation).map(|warning| (line, warning));
        }
    }

    pub fn warn_of_doubt(&mut self, rows: &mut Rows<'_>) {
        if let Some((line, warning)) = self.doubt.take() {
            rows.warn(line, warning);
            self.is_warned_of = true;
        }
    }

    /// Whether it is worth searching for cells such as `3.10` and `3.1`.
    pub fn may_have_versions(&self) -> bool {
        !self.expectation.is_declared && !self.is_warned_of && self.places.are_uneven()
    }

    /// Says what is wrong with a cell of a declared column, in the cases that the dataset would explain less
    /// well.
    pub fn refusal(&self, cell: &str) -> Option<String> {
        let name = &self.name;
        let cell = cell.trim();
        match self.reading {
            Reading::Json if !is_missing(cell) && Value::from_json(cell).is_err() => {
                Some(format!("column `{name}`: `{cell:.60}` is not JSON"))
            }
            Reading::Number(Numbers { unit: Some(usual), mark, .. }) => {
                let unit = Amount::read(cell, mark.unwrap_or(Mark::Point))?.unit?;
                (unit != usual).then(|| {
                    format!("column `{name}`: `{cell:.60}` is in `{unit}`, but earlier cells are in `{usual}`; to keep both, declare the column `text`")
                })
            }
            _ => None,
        }
    }
}
