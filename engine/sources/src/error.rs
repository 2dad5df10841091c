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
        let ends_line = |at: &usize| {
            self.text[*at] == b'\n' || (self.text[*at] == b'\r' && self.text.get(at + 1) != Some(&b'\n'))
        };
        self.line += (self.offset..offset).filter(ends_line).count() as u64;
        self.offset = offset;
        self.line
    }
}
