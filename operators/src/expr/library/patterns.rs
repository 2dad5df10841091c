//! Functions that take a regular expression.

use super::entry::{Entry, known};

pub(super) const FUNCTIONS: &[Entry] = &[
    known("regexp_like", "s, pattern[, flags]", "whether the pattern matches anywhere. Also `s ~ pattern`"),
    known(
        "regexp_replace",
        "s, pattern, replacement[, flags]",
        "the text with the first match replaced, or with the flag `g` each. `\\1` is a group, and `\\&` the match",
    ),
    known("regexp_substr", "s, pattern[, from, n, flags]", "the first match, or the `n`th from a position"),
    known("regexp_count", "s, pattern[, from, flags]", "the number of matches"),
    known("regexp_match", "s, pattern[, flags]", "a list of the first match's groups"),
    known("regexp_split_to_array", "s, pattern[, flags]", "a list of the parts between the matches"),
];
