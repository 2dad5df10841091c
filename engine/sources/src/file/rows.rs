//! Where a file's rows go, and what is said about them on the way.

use serde::Serialize;
use tallyflow::source::Feed;
use tallyflow::{Load, Transaction, Type, ValueRef};

use super::error::Problem;
use super::target::Target;

const MOST_WARNINGS: usize = 100;
/// How many of the rows that are passed over have a warning each. The others are counted.
const MOST_PASSED: usize = 5;

/// Is told how much has been read, out of how much, and may call the reading off.
pub(super) type Progress<'a> = &'a mut dyn FnMut(u64, u64) -> Result<(), Problem>;

pub(super) struct Rows<'a> {
    load: Load<'a>,
    file: &'a str,
    pub target: &'a Target<'a>,
    progress: Progress<'a>,
    /// If bad rows are passed over, what tells them from the good.
    sieve: Option<&'a Feed<'a>>,
    columns: Vec<(String, Type)>,
    count: usize,
    /// The warnings about rows that were passed over, how many such rows there are, and the line of the last.
    passed: Vec<String>,
    passed_count: usize,
    last_passed: u64,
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
    pub fn new(load: Load<'a>, file: &'a str, target: &'a Target<'a>, progress: Progress<'a>) -> Self {
        Rows {
            load,
            file,
            target,
            progress,
            sieve: None,
            columns: Vec::new(),
            count: 0,
            passed: Vec::new(),
            passed_count: 0,
            last_passed: 0,
            repeated_headers: 0,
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

    pub fn skips_bad_rows(&self) -> bool {
        self.sieve.is_some()
    }

    pub fn column(&mut self, name: &str, ty: Type) {
        self.load.column(name, ty);
        self.columns.push((name.into(), ty));
    }

    /// Says that a line is no row, and `why`.
    pub fn pass_over(&mut self, line: u64, why: impl std::fmt::Display) {
        if self.passed.len() < MOST_PASSED {
            let warning = Problem::new(line, format_args!("{why}, and is passed over"));
            self.passed.push(warning.in_file(self.file).to_string());
        }
        self.passed_count += 1;
        self.last_passed = line;
    }

    /// Says that a line repeats the header.
    pub fn pass_over_header(&mut self, line: u64) {
        self.pass_over(line, "this repeats the header");
        self.repeated_headers += 1;
    }

    /// Whether a total, a section line or a footer has been passed over.
    pub fn has_passed_over_remarks(&self) -> bool {
        self.passed_count > self.repeated_headers
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Forgets the warnings so far, which were given with a file's earlier rows.
    pub fn forget_warnings(&mut self) {
        self.report.warnings.clear();
    }

    pub fn into_report(mut self) -> Report {
        let more = self.passed_count - self.passed.len();
        if more > 0 {
            let message =
                format!("{} lines in all are passed over, of which this is the last", self.passed_count);
            self.passed.push(Problem::new(self.last_passed, message).in_file(self.file).to_string());
        }
        self.report.warnings.append(&mut self.passed);
        let texts = self.columns.into_iter().filter(|(_, ty)| *ty == Type::Text);
        Report { text_columns: texts.map(|(name, _)| name).collect(), ..self.report }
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
        if let Some((feed, dataset)) = self.sieve.zip(self.target.declaration) {
            let mut alone = Transaction::new();
            let mut load = alone.load(dataset.name(), self.file);
            for (name, _) in &self.columns {
                load.column(name, Type::Any);
            }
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

    /// Takes back all the rows, and what was said of single ones.
    pub fn discard(&mut self) {
        self.load.discard();
        self.columns.clear();
        self.count = 0;
        self.passed.clear();
        self.passed_count = 0;
        self.repeated_headers = 0;
        self.report.bad_rows.clear();
    }
}
