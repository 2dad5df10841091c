//! How far a run with `--dir` got in its `--changes`, so that one that stopped early is not repeated from the start.

use std::fmt;

use tallyflow::Value;

/// The producer under which progress is stored. Its position is a bookmark while an input is being applied,
/// and afterwards the number of the last line.
pub const PRODUCER: &str = "--changes";

/// The lines that have been read so far. Blank ones, and the spaces around a line, do not count.
#[derive(Clone, Copy, Default)]
pub struct Bookmark {
    /// The number of the last line.
    pub line: u64,
    /// How many lines there are.
    pub count: u64,
    /// The checksum of the first line.
    pub first: u32,
    /// The checksum of all the lines.
    pub all: u32,
}

impl Bookmark {
    /// Parses a stored position. Only a run that stopped early leaves a bookmark there.
    pub fn of(position: &Value) -> Option<Bookmark> {
        let Value::Text(text) = position else { return None };
        let [line, count, first, all] = Vec::from_iter(text.split(' '))[..] else { return None };
        Some(Bookmark {
            line: line.parse().ok()?,
            count: count.parse().ok()?,
            first: first.parse().ok()?,
            all: all.parse().ok()?,
        })
    }

    /// Moves the bookmark past a line.
    pub fn advance(&mut self, number: u64, line: &[u8]) {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        let mut hasher = crc32fast::Hasher::new_with_initial(self.all);
        hasher.update(line.trim_ascii());
        self.all = hasher.finalize();
        if self.count == 0 {
            self.first = self.all;
        }
        self.line = number;
        self.count += 1;
    }
}

impl fmt::Display for Bookmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} {}", self.line, self.count, self.first, self.all)
    }
}
