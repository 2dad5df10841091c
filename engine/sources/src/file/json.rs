//! Splits JSON and JSON Lines into rows. They go to the engine as text, so that their numbers keep every digit.

use std::fmt;

use serde::de::{Deserializer, SeqAccess, Visitor};
use serde_json::value::RawValue;
use tallyflow::Reservation;

use super::error::{Lines, Problem};
use super::rows::Rows;

/// The rows of a text, from some place on.
pub(super) struct Split<'a> {
    /// The objects, each with its line.
    pub objects: Vec<(u64, &'a RawValue)>,
    /// What is wrong with the others, if bad rows are passed over.
    problems: Vec<Problem>,
    /// Where in the text they end.
    pub end: usize,
    reservation: Reservation,
}

impl Split<'_> {
    pub fn insert_as_written(&self, rows: &mut Rows<'_>) -> Result<(), Problem> {
        for (at, (line, object)) in self.objects.iter().enumerate() {
            rows.insert(*line, object, (at, self.objects.len()))?;
        }
        self.report_bad_rows(rows)
    }

    pub fn report_bad_rows(&self, rows: &mut Rows<'_>) -> Result<(), Problem> {
        self.problems.iter().try_for_each(|problem| rows.refuse(problem.clone()))
    }
}

/// Splits a text into rows, starting at the offset `from`. If `waits` is set, a last row that has not ended
/// is left for later.
pub(super) fn split<'a>(
    text: &'a str,
    mut from: usize,
    waits: bool,
    rows: &Rows<'_>,
) -> Result<Split<'a>, Problem> {
    let reservation = rows.budget.empty_reservation();
    let mut split = Split { objects: Vec::new(), problems: Vec::new(), end: text.len(), reservation };
    let refuse = |problem: Problem, split: &mut Split<'a>| {
        if !rows.skips_bad_rows() {
            return Err(problem);
        }
        split.reservation.grow(problem.bytes())?;
        split.problems.push(problem);
        Ok(())
    };
    let mut lines = Lines::new(text.as_bytes());
    let mut add = |row: &'a RawValue, split: &mut Split<'a>| {
        // The row is a slice of the text, so their addresses give its offset.
        let offset = row.get().as_ptr().addr() - text.as_ptr().addr();
        let line = lines.at(offset);
        if !row.get().starts_with('{') {
            return refuse(
                Problem::new(line, format_args!("a row must be an object, not `{:.40}`", row.get())),
                split,
            );
        }
        split.reservation.make_room(&mut split.objects, 1)?;
        split.objects.push((line, row));
        Ok(())
    };

    if text.trim_start().starts_with('[') {
        let mut reader = serde_json::Deserializer::from_str(text);
        let added = reader.deserialize_seq(EachItem(|row| add(row, &mut split)));
        let added = added.and_then(|added| reader.end().map(|()| added));
        added.map_err(|error| malformed(&error, text, 1))??;
        return Ok(split);
    }
    // After a malformed value, the reading starts again on the next line.
    let mut places = Lines::new(text.as_bytes());
    loop {
        let mut values = serde_json::Deserializer::from_str(&text[from..]).into_iter();
        let error = loop {
            match values.next() {
                Some(Ok(row)) => add(row, &mut split)?,
                Some(Err(error)) => break error,
                None => return Ok(split),
            }
        };
        let start = from + values.byte_offset();
        let line_end = text[start..].find('\n').map(|length| start + length + 1);
        if waits && (error.is_eof() || line_end.is_none()) {
            return Ok(Split { end: start, ..split });
        }
        refuse(malformed(&error, &text[from..], places.at(from)), &mut split)?;
        from = line_end.unwrap_or(text.len());
    }
}

/// Calls a function with each item of a list as it is read, and gives that function's first problem.
struct EachItem<F>(F);

impl<'a, F: FnMut(&'a RawValue) -> Result<(), Problem>> Visitor<'a> for EachItem<F> {
    type Value = Result<(), Problem>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut outcome = Ok(());
        // The list is read to its end even after a problem, since a mistake in its syntax would explain more.
        while let Some(item) = list.next_element()? {
            if outcome.is_ok() {
                outcome = (self.0)(item);
            }
        }
        Ok(outcome)
    }
}

/// Words a syntax error. `first` is the line on which the `text` that was being read starts.
fn malformed(error: &serde_json::Error, text: &str, first: u64) -> Problem {
    let message = error.to_string();
    let cause = message.trim_end_matches(&format!(" at line {} column {}", error.line(), error.column()));
    let line = text.split('\n').nth(error.line().saturating_sub(1)).unwrap_or_default();
    let hint = match line.get(error.column().saturating_sub(1)..).unwrap_or_default() {
        // Python writes these unless it is told not to.
        rest if rest.starts_with("NaN") => "; JSON has no `NaN`, so write `null`",
        rest if rest.starts_with("Infinity") => {
            "; JSON has no `Infinity`, so write `null` or put it in quotes"
        }
        rest if rest.starts_with(['/', '#']) => "; JSON has no comments",
        rest if rest.starts_with("```") => "; take out the Markdown fence",
        _ => "",
    };
    Problem::new(
        first + error.line() as u64 - 1,
        format_args!("not JSON: {cause} at column {}{hint}", error.column()),
    )
}
