//! Splits CSV and its kin into cells, and finds the delimiter.
//!
//! It is stricter than the `csv` crate, in which a stray quote swallows the rows up to the next one,
//! and it knows which cells were quoted, as only those keep their padding.

use std::borrow::Cow;

use super::column::{self, MOST_COLUMNS};
use super::error::{Lines, Problem};
use super::grid::{Cells, Grid};
use super::header::Header;
use super::options::Options;
use super::quotes;

/// A reader of the records in delimited text.
#[derive(Clone)]
pub(super) struct Records<'a> {
    text: &'a str,
    pub delimiter: u8,
    has_quotes: Option<bool>,
    has_backslashes: bool,
    offset: usize,
    line: u64,
    /// Whether a last row that has not ended is left for later.
    waits: bool,
}

impl<'a> Records<'a> {
    /// The records of a text, split in the way that makes the most sense of the first ones.
    pub fn new(text: &'a str, usual: u8, options: &Options, waits: bool) -> Self {
        let Options { has_quotes, has_backslashes, .. } = *options;
        let split =
            |delimiter| Records { text, delimiter, has_quotes, has_backslashes, offset: 0, line: 1, waits };
        // Excel's own way to name it.
        if let [b's', b'e', b'p', b'=', delimiter @ ..0x80, b'\r' | b'\n', ..] = *text.as_bytes() {
            let mut records = split(delimiter);
            records.skip_line();
            return records;
        }
        if let Some(delimiter) = options.delimiter {
            return split(delimiter);
        }
        // A delimiter scores by how many of the first rows fit its header, and then by the header's width.
        let score = |delimiter: u8| {
            let header = Header::find(&mut split(delimiter), options).ok()??;
            (header.width > 1).then_some((header.fitting_rows, header.width))
        };
        // The last wins a tie, and a comma is the likeliest to be mere text.
        let scored = b",|;\t".iter().filter_map(|delimiter| Some((score(*delimiter)?, *delimiter)));
        let best = scored.max_by_key(|(score, _)| *score);
        split(best.map_or(usual, |(_, delimiter)| delimiter))
    }

    /// Goes on to a place where a record starts.
    pub fn seek(&mut self, offset: usize) {
        if offset > self.offset {
            self.offset = offset;
            self.line = Lines::new(self.text.as_bytes()).at(offset);
        }
    }

    fn skip_line(&mut self) {
        let rest = &self.text.as_bytes()[self.offset..];
        self.end_line(self.offset + memchr::memchr2(b'\r', b'\n', rest).unwrap_or(rest.len()));
    }

    /// Moves past the line end that is at a place.
    fn end_line(&mut self, at: usize) {
        let rest = &self.text.as_bytes()[at..];
        self.offset = at + if rest.starts_with(b"\r\n") { 2 } else { rest.len().min(1) };
        self.line += 1;
    }

    /// Reads a record, and returns where it ends and whether it has a quoted cell or an escape.
    fn split(&self, cells: &mut Cells<'a>) -> Result<(usize, bool), Flaw> {
        if self.has_backslashes {
            return self.split_escaped(cells);
        }
        let bytes = self.text.as_bytes();
        let mut at = self.offset;
        let mut has_quotes = false;
        let end_from = |at: usize| cell_end(bytes, at, self.delimiter);
        cells.clear();
        loop {
            let mut end = end_from(at);
            let cell = trim(&self.text[at..end]);
            if cell.starts_with('"') && self.has_quotes != Some(false) {
                // The cell is a slice of the text, so their addresses give its offset.
                let start = cell.as_ptr().addr() - bytes.as_ptr().addr() + 1;
                let (cell, after) = self.unquote(start)?;
                end = end_from(after);
                has_quotes = true;
                if !trim(&self.text[after..end]).is_empty() {
                    return Err(Flaw::Trailing);
                }
                cells.push(cell);
            } else {
                cells.push(Cow::Borrowed(cell));
            }
            if bytes.get(end) != Some(&self.delimiter) {
                return Ok((end, has_quotes));
            }
            if cells.len() == MOST_COLUMNS {
                return Err(Flaw::TooWide);
            }
            at = end + 1;
        }
    }

    /// Reads a record as [`Records::split`] does, where a backslash escapes a quote, a delimiter or a line
    /// end.
    fn split_escaped(&self, cells: &mut Cells<'a>) -> Result<(usize, bool), Flaw> {
        let bytes = self.text.as_bytes();
        let cell_ends = [self.delimiter, b'\r', b'\n'];
        let mut at = self.offset;
        let mut has_quotes = false;
        cells.clear();
        loop {
            let mut end = quotes::find_unescaped(bytes, at, &cell_ends);
            let mut cell = trim(&self.text[at..end]);
            if cell.starts_with('"') && self.has_quotes != Some(false) {
                let start = cell.as_ptr().addr() - bytes.as_ptr().addr() + 1;
                let close = quotes::find_closing(bytes, start).ok_or(Flaw::Unclosed)?;
                end = cell_end(bytes, close + 1, self.delimiter);
                if !trim(&self.text[close + 1..end]).is_empty() {
                    return Err(Flaw::Trailing);
                }
                cell = &self.text[start..close];
                cells.push(quotes::unescape(cell, self.delimiter, true));
                has_quotes = true;
            } else {
                cells.push(quotes::unescape(cell, self.delimiter, false));
                has_quotes |= cell.contains('\\');
            }
            if bytes.get(end) != Some(&self.delimiter) {
                return Ok((end, has_quotes));
            }
            if cells.len() == MOST_COLUMNS {
                return Err(Flaw::TooWide);
            }
            at = end + 1;
        }
    }

    /// Whether the line that is about to be read has `\"` in it, and nothing says what that means.
    fn has_unread_escape(&self) -> bool {
        !self.has_backslashes
            && self.text[self.offset..].lines().next().is_some_and(|line| line.contains("\\\""))
    }

    /// The cell whose opening quote is just before `start`, and the place after its closing one.
    fn unquote(&self, start: usize) -> Result<(Cow<'a, str>, usize), Flaw> {
        let bytes = self.text.as_bytes();
        let mut at = start;
        let mut has_doubles = false;
        loop {
            at += memchr::memchr(b'"', &bytes[at..]).ok_or(Flaw::Unclosed)?;
            if bytes.get(at + 1) != Some(&b'"') {
                let cell = &self.text[start..at];
                let cell = if has_doubles { cell.replace("\"\"", "\"").into() } else { cell.into() };
                return Ok((cell, at + 1));
            }
            at += 2;
            has_doubles = true;
        }
    }
}

/// What is wrong with a record: a quote is never closed, text follows a closing one, or it has too many cells.
enum Flaw {
    Unclosed,
    Trailing,
    TooWide,
}

/// The place of the next delimiter or line end. It tries eight bytes at once, as cells are too short for `memchr` to pay.
#[inline(always)]
fn cell_end(bytes: &[u8], mut at: usize, delimiter: u8) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let ends = [delimiter, b'\n', b'\r'];
    while let Some(word) = bytes[at..].first_chunk().copied().map(u64::from_le_bytes) {
        // Subtracting one from a byte sets its top bit only if it is zero, up to the first that is.
        let zeros = |word: u64| word.wrapping_sub(ONES) & !word & (ONES << 7);
        match ends.iter().fold(0, |found, end| found | zeros(word ^ (ONES * u64::from(*end)))) {
            0 => at += 8,
            found => return at + found.trailing_zeros() as usize / 8,
        }
    }
    bytes[at..].iter().position(|byte| ends.contains(byte)).map_or(bytes.len(), |length| at + length)
}

#[inline]
fn trim(cell: &str) -> &str {
    let is_bare = |byte: Option<&u8>| byte.is_none_or(u8::is_ascii_graphic);
    if is_bare(cell.as_bytes().first()) && is_bare(cell.as_bytes().last()) { cell } else { cell.trim() }
}

impl<'a> Grid<'a> for Records<'a> {
    fn next(&mut self, cells: &mut Cells<'a>) -> Result<Option<u64>, Problem> {
        while self.offset < self.text.len() {
            let line = self.line;
            let cause = match self.split(cells) {
                Ok((end, _)) if self.waits && end == self.text.len() => break,
                Err(Flaw::Unclosed) if self.waits => break,
                Ok((end, has_quotes)) => {
                    let record = &self.text.as_bytes()[self.offset..end];
                    let has_line_ends = has_quotes && memchr::memchr2(b'\r', b'\n', record).is_some();
                    let more_lines = if has_line_ends { Lines::new(record).at(record.len()) - 1 } else { 0 };
                    if more_lines > 0
                        && self.has_quotes.is_none()
                        && quotes::swallow_rows(cells, self.delimiter)
                    {
                        self.skip_line();
                        return Err(Problem::new(
                            line,
                            format_args!(
                                "a quote in this row is not closed until line {}, and swallows what look like rows; set the option `quote` to `none` if quotes are plain text here, or to `double` if that is one cell",
                                line + more_lines
                            ),
                        ));
                    }
                    self.line += more_lines;
                    self.end_line(end);
                    // `""` alone is how a null is written in a file of one column, and `\N` is one in any file.
                    let is_nulls = has_quotes && (cells.len() == 1 || self.has_backslashes);
                    if is_nulls || cells.iter().any(|cell| !cell.is_empty()) {
                        return Ok(Some(line));
                    }
                    continue;
                }
                Err(Flaw::TooWide) => {
                    self.skip_line();
                    return Err(column::too_many(line));
                }
                Err(_) if self.has_unread_escape() => {
                    "a quoted cell in this row has `\\\"` in it; if that stands for a quote, set the option `escape` to `backslash`"
                }
                Err(Flaw::Unclosed) => "a quote in this row is never closed",
                Err(Flaw::Trailing) => {
                    "a quoted cell in this row has text after its closing quote; write a quote within it twice"
                }
            };
            self.skip_line();
            return Err(Problem::new(line, cause));
        }
        Ok(None)
    }

    fn progress(&self) -> (usize, usize) {
        (self.offset, self.text.len())
    }
}
