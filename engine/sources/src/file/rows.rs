//! Where a file's rows go, and what is said about them on the way.

use serde::Serialize;
use tallyflow::source::Feed;
use tallyflow::{Budget, Load, Reservation, Transaction, Type, ValueRef};

use super::error::Problem;
use super::target::Target;

const MOST_WARNINGS: usize = 100;
/// How many of the rows that are passed over have a warning each. The others are counted.
const MOST_SKIP_WARNINGS: usize = 5;
/// About what it takes to infer a column's type, to read its cells and to name it in a transaction.
const COLUMN_BYTES: usize = 1 << 10;

/// A callback that is told how much has been read, out of how much, and may call the reading off.
pub(super) type Progress<'a> = &'a mut dyn FnMut(u64, u64) -> Result<(), Problem>;

/// Adds a file's rows to a transaction, and gathers the warnings and the bad rows.
pub(super) struct Rows<'a> {
    load: Load<'a>,
    file: &'a str,
    pub target: &'a Target<'a>,
    pub budget: &'a Budget,
    /// The memory of what is known about the file's columns.
    for_columns: Reservation,
    /// The memory of the report's bad rows.
    for_bad_rows: Reservation,
    progress: Progress<'a>,
    /// The feed that checks each row, if bad rows are skipped.
    checker: Option<&'a Feed<'a>>,
    columns: Vec<(String, Type)>,
    count: usize,
    /// The warnings about the first lines that were skipped as being no rows.
    skip_warnings: Vec<String>,
    /// How many lines were skipped.
    skipped_count: usize,
    /// The last line that was skipped.
    last_skipped: u64,
    repeated_headers: usize,
    report: Report,
}

/// Messages, each with its place.
#[derive(Default)]
pub(super) struct Report {
    pub warnings: Vec<String>,
    pub bad_rows: Vec<String>,
    /// The columns that were inferred to be text.
    pub text_columns: Vec<String>,
}

impl<'a> Rows<'a> {
    pub fn new(
        load: Load<'a>,
        file: &'a str,
        target: &'a Target<'a>,
        budget: &'a Budget,
        progress: Progress<'a>,
    ) -> Self {
        Rows {
            load,
            file,
            target,
            budget,
            for_columns: budget.empty_reservation(),
            for_bad_rows: budget.empty_reservation(),
            progress,
            checker: None,
            columns: Vec::new(),
            count: 0,
            skip_warnings: Vec::new(),
            skipped_count: 0,
            last_skipped: 0,
            repeated_headers: 0,
            report: Report::default(),
        }
    }

    pub fn checked_by(self, checker: Option<&'a Feed<'a>>) -> Self {
        Rows { checker, ..self }
    }

    #[cfg(any(feature = "parquet", feature = "xlsx"))]
    pub fn count_rows(&mut self) {
        self.load.count_rows();
    }

    pub fn skips_bad_rows(&self) -> bool {
        self.checker.is_some()
    }

    /// Reserves the memory for reading so many columns, whose names have so many bytes in all.
    pub fn reserve_columns(&mut self, count: usize, name_bytes: usize) -> Result<(), Problem> {
        // A name is copied for each of the places that look it up.
        Ok(self.for_columns.resize(count * COLUMN_BYTES + 8 * name_bytes)?)
    }

    pub fn column(&mut self, name: &str, ty: Type) {
        self.load.column(name, ty);
        self.columns.push((name.into(), ty));
    }

    /// Says that a line is no row, and `why`.
    pub fn skip(&mut self, line: u64, why: impl std::fmt::Display) {
        if self.skip_warnings.len() < MOST_SKIP_WARNINGS {
            let warning = Problem::new(line, format_args!("{why}, and is passed over"));
            self.skip_warnings.push(warning.in_file(self.file).to_string());
        }
        self.skipped_count += 1;
        self.last_skipped = line;
    }

    /// Says that a line repeats the header.
    pub fn skip_header(&mut self, line: u64) {
        self.skip(line, "this repeats the header");
        self.repeated_headers += 1;
    }

    /// Whether a total, a section line or a footer has been passed over.
    pub fn has_skipped_remarks(&self) -> bool {
        self.skipped_count > self.repeated_headers
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Forgets the warnings so far, which were given with a file's earlier rows.
    pub fn forget_warnings(&mut self) {
        self.report.warnings.clear();
    }

    pub fn into_report(mut self) -> Report {
        let more = self.skipped_count - self.skip_warnings.len();
        if more > 0 {
            let message =
                format!("{} lines in all are passed over, of which this is the last", self.skipped_count);
            self.skip_warnings.push(Problem::new(self.last_skipped, message).in_file(self.file).to_string());
        }
        self.report.warnings.append(&mut self.skip_warnings);
        let texts = self.columns.into_iter().filter(|(_, ty)| *ty == Type::Text);
        Report { text_columns: texts.map(|(name, _)| name).collect(), ..self.report }
    }

    pub fn warn(&mut self, line: impl Into<Option<u64>>, message: impl std::fmt::Display) {
        let warning = Problem::new(line, message).in_file(self.file).to_string();
        let warnings = &mut self.report.warnings;
        // A second pass meets the same things again.
        if warnings.len() < MOST_WARNINGS && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// Adds a row. `progress` is how much has been read, and out of how much.
    pub fn insert(
        &mut self,
        line: u64,
        row: impl Serialize,
        progress: (usize, usize),
    ) -> Result<(), Problem> {
        self.add(|load| load.insert(line, &row), progress)
    }

    /// Adds a row that is given as a value for each column.
    #[inline]
    pub fn push<'v>(
        &mut self,
        line: u64,
        values: impl Iterator<Item = ValueRef<'v>> + Clone,
        progress: (usize, usize),
    ) -> Result<(), Problem> {
        self.add(|load| load.push(line, values.clone()), progress)
    }

    #[inline]
    fn add(&mut self, add: impl Fn(&mut Load<'_>), (done, total): (usize, usize)) -> Result<(), Problem> {
        // To find out whether the row is bad, it is first tried in a transaction of its own.
        if let Some((feed, dataset)) = self.checker.zip(self.target.declaration) {
            let mut alone = Transaction::new();
            let mut load = alone.load(dataset.name(), self.file);
            for (name, _) in &self.columns {
                load.column(name, Type::Any);
            }
            add(&mut load);
            if let Err(refusal) = feed.check(alone) {
                return self.add_bad_row(refusal.to_string());
            }
        }
        add(&mut self.load);
        self.load.require_within_budget().map_err(Problem::placed)?;
        self.count += 1;
        if self.count.is_multiple_of(8_192) { (self.progress)(done as u64, total as u64) } else { Ok(()) }
    }

    /// Stops at a row that cannot be read, unless such rows are passed over.
    pub fn refuse(&mut self, problem: Problem) -> Result<(), Problem> {
        if self.checker.is_none() {
            return Err(problem);
        }
        self.add_bad_row(problem.in_file(self.file).to_string())
    }

    fn add_bad_row(&mut self, message: String) -> Result<(), Problem> {
        self.for_bad_rows.grow(2 * size_of::<String>() + message.capacity())?;
        self.report.bad_rows.push(message);
        Ok(())
    }

    /// Takes back all the rows, and what was said of single ones.
    pub fn discard(&mut self) {
        self.load.discard();
        self.columns.clear();
        self.count = 0;
        self.skip_warnings.clear();
        self.skipped_count = 0;
        self.repeated_headers = 0;
        self.report.bad_rows.clear();
        self.for_bad_rows = self.budget.empty_reservation();
    }
}
