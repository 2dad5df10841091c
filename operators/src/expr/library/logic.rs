//! Functions that choose among values.

use super::entry::{Entry, known};

pub(super) const FUNCTIONS: &[Entry] = &[
    known("coalesce", "x, …", "the first that is not null"),
    known("if", "test, then, else", "`then` if the test is true, and otherwise `else`"),
    known("nullif", "x, y", "null if they are equal, and otherwise `x`"),
    known("least", "x, …", "the least that is not null"),
    known("greatest", "x, …", "the greatest that is not null"),
];
