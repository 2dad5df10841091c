//! Why a file could not be read.

use std::fmt;

/// A file cannot be read, or is not what its format says. The message names the file, the line and the cause.
#[derive(Clone, Debug)]
pub struct Error {
    file: String,
    problem: Problem,
}

/// What is wrong with a file, by a reader that does not know its name.
#[derive(Clone, Debug)]
pub(crate) struct Problem {
    line: Option<u64>,
    cause: String,
}

impl Problem {
    pub fn new(line: impl Into<Option<u64>>, cause: impl fmt::Display) -> Problem {
        Problem { line: line.into(), cause: cause.to_string() }
    }

    /// Makes a problem that is of the whole file, and so has no line.
    pub fn whole(cause: impl fmt::Display) -> Problem {
        Problem::new(None, cause)
    }

    pub fn in_file(self, file: &str) -> Error {
        Error { file: file.into(), problem: self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.problem.line {
            Some(line) => write!(f, "{}, line {line}: {}", self.file, self.problem.cause),
            None => write!(f, "{}: {}", self.file, self.problem.cause),
        }
    }
}

impl std::error::Error for Error {}

/// Counts lines through a text, for places that only move forward.
pub(crate) struct Lines<'a> {
    text: &'a [u8],
    offset: usize,
    line: u64,
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Lines { text, offset: 0, line: 1 }
    }

    /// The line that has the byte at `offset`.
    pub fn at(&mut self, offset: usize) -> u64 {
        let passed = &self.text[self.offset..offset];
        let bare_returns = memchr::memchr_iter(b'\r', passed)
            .filter(|at| self.text.get(self.offset + at + 1) != Some(&b'\n'));
        self.line += (memchr::memchr_iter(b'\n', passed).count() + bare_returns.count()) as u64;
        self.offset = offset;
        self.line
    }
}
