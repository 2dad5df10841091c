//! Why a file could not be read.

use std::fmt;

use tallyflow::Code;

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
    /// The engine's refusal, if the file is too large for its memory.
    refusal: Option<tallyflow::Error>,
    /// Whether the cause says where it is.
    is_placed: bool,
}

impl Problem {
    pub fn new(line: impl Into<Option<u64>>, cause: impl fmt::Display) -> Problem {
        Problem { line: line.into(), cause: cause.to_string(), refusal: None, is_placed: false }
    }

    /// Makes a problem that is of the whole file, and so has no line.
    pub fn whole(cause: impl fmt::Display) -> Problem {
        Problem::new(None, cause)
    }

    /// Makes a problem of a transaction's refusal, which names the file and the line itself.
    pub fn placed(refusal: tallyflow::Error) -> Problem {
        Problem { is_placed: true, ..refusal.into() }
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        2 * size_of::<Problem>() + self.cause.capacity()
    }

    pub fn in_file(self, file: &str) -> Error {
        Error { file: file.into(), problem: self }
    }
}

impl From<tallyflow::Error> for Problem {
    fn from(refusal: tallyflow::Error) -> Problem {
        Problem { refusal: Some(refusal.clone()), ..Problem::whole(refusal) }
    }
}

impl Error {
    /// [`Code::MemoryLimit`] if the file is too large for its [budget](tallyflow::Budget), and otherwise
    /// [`Code::InvalidChange`].
    pub fn code(&self) -> Code {
        self.problem.refusal.as_ref().map_or(Code::InvalidChange, tallyflow::Error::code)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.problem.line {
            _ if self.problem.is_placed => f.write_str(&self.problem.cause),
            Some(line) => write!(f, "{}, line {line}: {}", self.file, self.problem.cause),
            None => write!(f, "{}: {}", self.file, self.problem.cause),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.problem.refusal.as_ref()?)
    }
}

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
