//! Tells a section line, a footer or a disclaimer from a row that has only one cell, or has been damaged.

use tallyflow::Type;

use super::grid::{Cells, Grid, lone_cell};
use super::infer::{self, is_value};
use super::options::Options;
use super::target::Expectation;

/// The most lines that a footer under a column of text may have.
const MOST_FOOTER_LINES: usize = 50;
/// So many words are more than a name has.
const SENTENCE_WORDS: usize = 8;
/// How many parts of a cell are looked at, beyond one for each column.
const MOST_EXTRA_PARTS: usize = 1_000;

/// The one filled cell of a line.
pub(super) struct LoneCell<'c> {
    pub text: &'c str,
    /// How many columns the table has.
    pub columns: usize,
    /// Whether its line is the last, and lacks cells.
    pub may_be_cut_off: bool,
}

impl LoneCell<'_> {
    /// Whether it neither fits a column of numbers, dates or truth values, nor looks like data that is meant for one.
    pub fn is_remark(&self, ty: Type, expectation: Expectation, options: &Options) -> bool {
        if !infer::is_foreign(self.text, ty, expectation, options) || self.is_whole_row() {
            return false;
        }
        match expectation.or_inferred(ty) {
            Type::Date | Type::Timestamp => !self.is_damaged_date(),
            _ => !self.is_code(),
        }
    }

    /// Whether it is a row that is wrapped in quotes, or has another delimiter.
    fn is_whole_row(&self) -> bool {
        let most_parts = self.columns + MOST_EXTRA_PARTS;
        let is_split_by = |delimiter: char| {
            let parts = Vec::from_iter(self.text.split(delimiter).take(most_parts));
            let starts_with_value = is_value(parts[0].trim_matches('"'));
            // In prose, a space follows a comma.
            let is_tight = !parts.iter().any(|part| part.starts_with(' '));
            let has_value = parts.iter().any(|part| is_value(part));
            parts.len() >= self.columns && (starts_with_value || (is_tight && has_value))
        };
        let words = Vec::from_iter(self.text.split_whitespace().take(most_parts));
        let is_split_by_spaces = words.len() == self.columns
            && is_value(words[0])
            && words[1..].iter().any(|word| is_value(word))
            && !is_value(self.text);
        !is_count(self.text) && (is_split_by_spaces || [',', ';', '\t', '|'].into_iter().any(is_split_by))
    }

    /// Whether it is a damaged date, such as `2026-02-30`, or `2026-0` at the end of a file. Elsewhere
    /// `2026-01` heads a section.
    fn is_damaged_date(&self) -> bool {
        let text = self.text.trim();
        let has_words = text.contains(' ') && text.contains(char::is_alphabetic);
        let has_three_parts = text.split(['-', '/', '.']).count() >= 3;
        let is_compact = text.bytes().take_while(u8::is_ascii_digit).count() >= 8;
        starts_with_digit(text) && !has_words && (self.may_be_cut_off || has_three_parts || is_compact)
    }

    /// Whether it is a code or a measure, such as `A-7`, `2x` or `5 kg`. A date, a quarter or a financial
    /// year is not, as it may head a section.
    fn is_code(&self) -> bool {
        let text = self.text.trim();
        let is_one_word = !text.contains(' ')
            && text.starts_with(char::is_alphanumeric)
            && text.contains(|character: char| character.is_ascii_digit());
        let is_measure = starts_with_digit(text) && text.split(' ').skip(1).all(|unit| unit.len() <= 3);
        let is_period = text.starts_with("FY") || ["Q1", "Q2", "Q3", "Q4"].contains(&text);
        (is_one_word || is_measure) && !is_value(text) && !is_period
    }
}

/// Looks for a footer under a first column of text, which any text fits.
pub(super) struct Footer {
    /// The length of the column's longest cell, among those that are known to be of rows.
    longest: usize,
    has_begun: bool,
    /// The first line of prose that was taken for a row, if only lone cells have come since.
    pub doubtful_line: Option<u64>,
}

impl Footer {
    pub fn new(longest: usize) -> Footer {
        Footer { longest, has_begun: false, doubtful_line: None }
    }

    /// Whether a line is of the footer. It `is_padded` if it has its empty cells, and `below` is at the next line.
    pub fn takes<'a>(
        &mut self,
        cell: &LoneCell<'_>,
        is_padded: bool,
        line: u64,
        below: &impl Grid<'a>,
    ) -> bool {
        if cell.is_whole_row() {
            return false;
        }
        let text = cell.text.trim();
        // A padded line could well be a row, so it must be further from what the rows have.
        let is_unlike_rows = if is_padded {
            is_sentence(text) && self.longest > 0 && text.len() > 2 * self.longest
        } else {
            is_prose(text) && text.len() > self.longest
        };
        let is_summary = is_mark(text) || (!is_padded && is_count(text));
        if !self.has_begun && (is_unlike_rows || is_summary) {
            self.has_begun = has_no_more_rows(below.clone());
        }
        if !self.has_begun {
            self.longest = self.longest.max(text.len());
            if self.doubtful_line.is_none() && is_prose(text) {
                self.doubtful_line = Some(line);
            }
        }
        self.has_begun
    }
}

/// Whether the rest of a grid is only a few lines, of one cell each.
fn has_no_more_rows<'a>(mut grid: impl Grid<'a>) -> bool {
    let mut cells = Cells::new();
    for _ in 0..MOST_FOOTER_LINES {
        match grid.next(&mut cells) {
            Ok(None) => return true,
            Ok(Some(_)) if lone_cell(&cells).is_some() => {}
            _ => return false,
        }
    }
    false
}

/// Whether text is a count of rows, such as `3 rows`, `(1,200 records)` or `Count: 3`.
pub(super) fn is_count(text: &str) -> bool {
    const NOUNS: [&str; 9] =
        ["row", "record", "item", "line", "entry", "entries", "transaction", "order", "count"];
    let is_noun = |word: &str| {
        let word = word.trim_end_matches([':', 's', 'S']);
        NOUNS.iter().any(|noun| noun.trim_end_matches('s').eq_ignore_ascii_case(word))
    };
    let mut words = text.trim_matches(['(', ')']).split(' ');
    let (Some(first), Some(second)) = (words.next(), words.next()) else { return false };
    (is_noun(second) && is_value(first)) || (is_noun(first) && first.ends_with(':') && is_value(second))
}

/// Whether text is set between rules, as `***END OF FILE***` is.
fn is_mark(text: &str) -> bool {
    ["**", "==", "--", "##"].iter().any(|rule| text.starts_with(rule) && text.ends_with(rule))
}

fn is_sentence(text: &str) -> bool {
    let words = text.split_whitespace().count();
    words >= SENTENCE_WORDS || text.ends_with('。') || (text.ends_with('.') && small_words(text) >= 2)
}

/// Whether text reads as prose. `End of report` and `Source: our survey` do, and `Mary Jane Watson` does not.
fn is_prose(text: &str) -> bool {
    is_sentence(text)
        || text.contains(": ")
        || (text.split_whitespace().count() >= 3 && small_words(text) > 0)
}

/// How many words start with a small letter.
fn small_words(text: &str) -> usize {
    text.split_whitespace().filter(|word| word.starts_with(char::is_lowercase)).count()
}

fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_digit())
}
