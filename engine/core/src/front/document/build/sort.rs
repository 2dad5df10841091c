//! Sort keys, built in code.

use super::yaml::{joined, quoted};

/// A column to sort by. [`asc`] and [`desc`] make one.
#[derive(Clone, Debug)]
pub struct SortKey {
    column: String,
    /// Its other keys, each after a comma.
    options: String,
}

impl SortKey {
    /// Puts nulls ahead of all other values.
    #[must_use]
    pub fn nulls_first(self) -> SortKey {
        SortKey { options: self.options + ", nulls: first", ..self }
    }

    fn written(self) -> String {
        if self.options.is_empty() {
            self.column
        } else {
            format!("{{field: {}{}}}", self.column, self.options)
        }
    }
}

/// Smallest first, and nulls last.
pub fn asc(column: &str) -> SortKey {
    SortKey { column: quoted(column), options: String::new() }
}

/// Greatest first, and nulls last.
pub fn desc(column: &str) -> SortKey {
    SortKey { column: quoted(column), options: ", dir: desc".into() }
}

pub(super) fn sort_keys(keys: impl IntoIterator<Item = SortKey>) -> String {
    format!("[{}]", joined(keys.into_iter().map(SortKey::written)))
}
