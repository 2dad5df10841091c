//! The functions that search text with a regular expression, and take PostgreSQL's flags.

use regex_automata::util::captures::Captures;
use serde::{Deserialize, Serialize};

use super::arguments::Arguments;
use super::{Kind, Pattern, Scratch, Syntax};
use crate::value::Datum;
use crate::value::fault::Fault;

/// What is done with the matches. Each takes the text and the pattern first, and may have flags last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "they are named as their functions are")]
pub enum Search {
    Like,
    Replace,
    Substr,
    /// The first group of the first match, or all of it if it has no groups.
    Substring,
    Count,
    Match,
    Split,
}

impl Search {
    pub(super) fn name(self) -> &'static str {
        use Search::*;
        match self {
            Like => "regexp_like",
            Replace => "regexp_replace",
            Substr => "regexp_substr",
            Substring => "substring",
            Count => "regexp_count",
            Match => "regexp_match",
            Split => "regexp_split_to_array",
        }
    }

    /// The position of its flags among its arguments.
    pub fn flags_at(self) -> usize {
        match self {
            Search::Replace | Search::Count => 3,
            Search::Substr => 4,
            _ => 2,
        }
    }

    /// Compiles a pattern under some flags, or says what is wrong with either.
    pub fn compile(self, pattern: &str, flags: &str) -> Result<Pattern, String> {
        // As in PostgreSQL, a dot matches a newline unless a flag says otherwise.
        let mut modes = String::from("(?s)");
        for flag in flags.chars() {
            modes += match flag {
                'g' if self == Search::Replace => "",
                'i' => "(?i)",
                'c' => "(?-i)",
                'n' | 'm' => "(?m-s)",
                's' => "(?s-m)",
                'x' => "(?x)",
                _ => return Err(format!("`{}` has no flag `{flag}`", self.name())),
            };
        }
        Pattern::new(Syntax::Regex, &(modes + pattern))
    }

    pub(super) fn kind(self) -> Kind {
        match self {
            Search::Like => Kind::BOOL,
            Search::Replace | Search::Substr | Search::Substring => Kind::TEXT,
            Search::Count => Kind::INT,
            Search::Match | Search::Split => Kind::JSON,
        }
    }

    pub(super) fn apply<'a>(
        self,
        arguments: Arguments<'a, '_>,
        compiled: Option<&Pattern>,
        scratch: &'a Scratch,
    ) -> Result<Datum<'a>, Fault> {
        let (text, pattern) = arguments.two_texts()?;
        let flags = arguments.optional(self.flags_at(), Arguments::text)?.unwrap_or("");
        let own;
        let regex = match compiled {
            Some(pattern) => pattern.regex(),
            None => {
                own = self.compile(pattern, flags).map_err(Fault::invalid)?;
                own.regex()
            }
        };
        let group =
            |found: &Captures, at| found.get_group(at).map_or(Datum::Null, |span| Datum::Text(&text[span]));
        match self {
            Search::Like => Ok(regex.is_match(text).into()),
            Search::Replace => {
                let most = if flags.contains('g') { usize::MAX } else { 1 };
                replace(text, regex.captures_iter(text).take(most), arguments.text(2)?, scratch)
            }
            Search::Substr => {
                let rest = from_start(arguments, text)?;
                let found = regex.find_iter(rest).nth(counted_from_one(arguments, 3)?);
                Ok(found.map_or(Datum::Null, |found| Datum::Text(&rest[found.range()])))
            }
            Search::Count => Ok(Datum::Int(regex.find_iter(from_start(arguments, text)?).count() as i64)),
            Search::Substring | Search::Match => {
                let Some(found) = regex.captures_iter(text).next() else { return Ok(Datum::Null) };
                let first = usize::from(found.group_len() > 1);
                if self == Search::Substring {
                    return Ok(group(&found, first));
                }
                scratch.list((first..found.group_len()).map(|at| group(&found, at)))
            }
            Search::Split => {
                let mut parts = Vec::new();
                let mut start = 0;
                for found in regex.find_iter(text) {
                    // An empty match splits nothing off at either end, nor just after another match.
                    if found.end() > start && found.start() < text.len() {
                        parts.push(&text[start..found.start()]);
                        start = found.end();
                    }
                }
                scratch.list(parts.into_iter().chain([&text[start..]]).map(Datum::Text))
            }
        }
    }
}

/// An optional argument that counts from 1, as a count from 0.
fn counted_from_one(arguments: Arguments<'_, '_>, at: usize) -> Result<usize, Fault> {
    match arguments.optional(at, Arguments::int)?.unwrap_or(1) {
        count @ 1.. => Ok(usize::try_from(count - 1).unwrap_or(usize::MAX)),
        count => Err(Fault::invalid(format!("`{}` counts from 1, not {count}", arguments.name))),
    }
}

/// The text from the character that the third argument names.
fn from_start<'t>(arguments: Arguments<'_, '_>, text: &'t str) -> Result<&'t str, Fault> {
    let start = text.char_indices().nth(counted_from_one(arguments, 2)?);
    Ok(start.map_or("", |(offset, _)| &text[offset..]))
}

/// In the `replacement`, `\1` to `\9` are groups, `\&` is the whole match, and `\\` is a backslash.
fn replace<'a>(
    text: &str,
    matches: impl Iterator<Item = Captures>,
    replacement: &str,
    scratch: &'a Scratch,
) -> Result<Datum<'a>, Fault> {
    let mut replaced = String::new();
    let mut copied = 0;
    for found in matches {
        let group = |at| found.get_group(at).map_or("", |span| &text[span]);
        let whole = found.get_group(0).expect("a match has a span");
        replaced += &text[copied..whole.start];
        copied = whole.end;
        let mut characters = replacement.chars();
        while let Some(character) = characters.next() {
            let escaped = if character == '\\' { characters.next() } else { None };
            match escaped {
                Some(digit @ '1'..='9') => replaced += group(digit as usize - '0' as usize),
                Some('&') => replaced += group(0),
                Some('\\') | None => replaced.push(character),
                Some(other) => replaced.extend([character, other]),
            }
            scratch.admit(replaced.len())?;
        }
    }
    scratch.text(&(replaced + &text[copied..]))
}
