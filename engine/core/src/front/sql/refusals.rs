//! The wording of refusals that many clauses share.

use std::fmt::Display;

use crate::data::{Code, Error, Result};

pub(super) fn unsupported(what: impl Display) -> Error {
    Error::new(Code::Unsupported, format!("{what} is not supported"))
}

pub(super) fn invalid(message: impl Into<String>) -> Error {
    Error::new(Code::InvalidParameter, message)
}

/// Refuses the first of some clauses that is there. The parser takes those of many dialects.
pub(super) fn forbid<const N: usize>(clauses: [(&str, bool); N]) -> Result<()> {
    match clauses.into_iter().find(|(_, is_there)| *is_there) {
        Some((clause, _)) => Err(unsupported(format_args!("`{clause}`"))),
        None => Ok(()),
    }
}

/// As in "1 column" or "2 columns".
pub(super) fn count_of_columns(count: usize) -> String {
    format!("{count} column{}", if count == 1 { "" } else { "s" })
}
