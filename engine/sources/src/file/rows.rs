//! Where a file's rows go, and what is said about them on the way.

use serde::Serialize;
use tallyflow::source::Feed;
use tallyflow::{Declaration, Load, Transaction, Type, ValueRef};

use super::error::Problem;

const MOST_WARNINGS: usize = 5;

/// Is told how much has been read, out of how much, and may call the reading off.
pub(super) type Progress<'a> = &'a mut dyn FnMut(u64, u64) -> Result<(), Problem>;

pub(super) struct Rows<'a> {
    load: Load<'a>,
    file: &'a str,
    declaration: Option<&'a Declaration>,
    progress: Progress<'a>,
    /// If bad rows are passed over, what tells them from the good.
    sieve: Option<&'a Feed<'a>>,
    columns: Vec<String>,
    count: usize,
    pub report: Report,
}

/// Messages, each with its place.
#[derive(Default)]
pub(super) struct Report {
    pub warnings: Vec<String>,
    pub bad_rows: Vec<String>,
}

impl<'a> Rows<'a> {
    pub fn new(
        load: Load<'a>,
        file: &'a str,
        declaration: Option<&'a Declaration>,
        progress: Progress<'a>,
    ) -> Self {
        Rows {
            load,
            file,
            declaration,
            progress,
            sieve: None,
            columns: Vec::new(),
            count: 0,
            report: Report::default(),
        }
    }

    pub fn sifted_by(self, sieve: Option<&'a Feed<'a>>) -> Self {
        Rows { sieve, ..self }
    }

    #[cfg(any(feature = "parquet", feature = "xlsx"))]
    pub fn count_rows(&mut self) {
        self.load.count_rows();
    }

    pub fn declared(&self, column: &str) -> Type {
        self.declaration.map_or(Type::Any, |declaration| declaration.column_type(column))
    }

    pub fn column(&mut self, name: &str, ty: Type) {
        self.load.column(name, ty);
        self.columns.push(name.into());
    }

    pub fn warn(&mut self, line: impl Into<Option<u64>>, message: impl std::fmt::Display) {
        let (warning, warnings) =
            (Problem::new(line, message).in_file(self.file).to_string(), &mut self.report.warnings);
        // A second pass meets the same things again.
        if warnings.len() < MOST_WARNINGS && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// `progress` is how much has been read, and out of how much.
    pub fn insert(
        &mut self,
        line: u64,
        row: impl Serialize,
        progress: (usize, usize),
    ) -> Result<(), Problem> {
        self.add(|load| load.insert(line, &row), progress)
    }

    /// Likewise, given a value for each column.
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
        if let Some((feed, dataset)) = self.sieve.zip(self.declaration) {
            let mut alone = Transaction::new();
            let mut load = alone.load(dataset.name(), self.file);
            self.columns.iter().for_each(|name| load.column(name, Type::Any));
            add(&mut load);
            if let Err(refusal) = feed.check(alone) {
                self.report.bad_rows.push(refusal.to_string());
                return Ok(());
            }
        }
        add(&mut self.load);
        self.count += 1;
        if self.count.is_multiple_of(8_192) { (self.progress)(done as u64, total as u64) } else { Ok(()) }
    }

    /// Stops at a row that cannot be read, unless such rows are passed over.
    pub fn refuse(&mut self, problem: Problem) -> Result<(), Problem> {
        if self.sieve.is_none() {
            return Err(problem);
        }
        self.report.bad_rows.push(problem.in_file(self.file).to_string());
        Ok(())
    }

    pub fn discard(&mut self) {
        self.load.discard();
        (self.columns, self.count, self.report.bad_rows) = Default::default();
    }
}
