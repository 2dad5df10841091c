//! Patterns of every syntax, all compiled to regular expressions, which match in linear time.

use regex_automata::meta::Regex;
use serde::{Deserialize, Serialize};

/// How a pattern is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Syntax {
    /// `%` is any text, `_` any character, and `\` escapes the next one.
    Like,
    /// As `Like`, ignoring case.
    ILike,
    /// The `regex` crate's.
    Regex,
    /// As `Regex`, ignoring case.
    IRegex,
    /// SQL's `similar to`: a regular expression for the whole text, with `%` and `_` as in `Like`.
    Similar,
}

impl Syntax {
    pub(super) fn name(self) -> &'static str {
        ["like", "ilike", "regexp_like", "~*", "similar to"][self as usize]
    }
}

/// A compiled pattern.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Pattern {
    source: String,
    regex: Regex,
}

impl Pattern {
    /// Compiles a pattern, or says what is wrong with it.
    pub fn new(syntax: Syntax, pattern: &str) -> Result<Self, String> {
        Pattern::try_from(match syntax {
            Syntax::Like => format!("(?s)^{}$", translate_like(pattern)?),
            Syntax::ILike => format!("(?si)^{}$", translate_like(pattern)?),
            Syntax::Regex => pattern.into(),
            Syntax::IRegex => format!("(?i){pattern}"),
            Syntax::Similar => format!("(?s)^(?:{})$", translate_similar(pattern)),
        })
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        self.regex.memory_usage()
    }

    pub(super) fn regex(&self) -> &Regex {
        &self.regex
    }

    pub(super) fn matches(&self, text: &str) -> bool {
        self.regex.is_match(text)
    }
}

/// The regular expression for a `like` pattern: `a%b_` gives `a.*b.`.
fn translate_like(pattern: &str) -> Result<String, String> {
    let mut regex = String::new();
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        let literal = |character: char| regex_syntax::escape(character.encode_utf8(&mut [0; 4]));
        regex += &match character {
            '%' => ".*".into(),
            '_' => ".".into(),
            '\\' => literal(characters.next().ok_or("a `like` pattern cannot end with a lone backslash")?),
            _ => literal(character),
        };
    }
    Ok(regex)
}

/// The regular expression for a `similar to` pattern: `(a|b)%.` gives `(a|b).*\.`.
fn translate_similar(pattern: &str) -> String {
    let mut regex = String::new();
    let mut is_in_class = false;
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => regex.extend(['\\'].into_iter().chain(characters.next())),
            '[' | ']' => {
                is_in_class = character == '[';
                regex.push(character);
            }
            '%' if !is_in_class => regex += ".*",
            '_' if !is_in_class => regex.push('.'),
            '.' | '^' | '$' if !is_in_class => regex.extend(['\\', character]),
            _ => regex.push(character),
        }
    }
    regex
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        let regex = Regex::new(&source).map_err(|error| match error.syntax_error() {
            Some(mistake) => {
                // A syntax error draws the pattern over several lines, and gives the cause on the last.
                let drawn = mistake.to_string();
                format!(
                    "bad pattern: {}",
                    drawn.lines().last().unwrap_or_default().trim_start_matches("error: ")
                )
            }
            None => "bad pattern: it is too large once compiled".into(),
        })?;
        Ok(Pattern { source, regex })
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> String {
        pattern.source
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}
