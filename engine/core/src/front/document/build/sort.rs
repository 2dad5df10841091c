//! Sort keys, built in code.

use super::yaml::{joined, quoted};

/// A column to sort by. [`asc`] and [`desc`] make one.
#[derive(Clone, Debug)]
pub struct SortKey(String);

/// Smallest first, and nulls last.
pub fn asc(column: &str) -> SortKey {
    SortKey(quoted(column))
}

/// Greatest first, and nulls last.
pub fn desc(column: &str) -> SortKey {
    SortKey(format!("{{field: {}, dir: desc}}", quoted(column)))
}

pub(super) fn sort_keys(keys: impl IntoIterator<Item = SortKey>) -> String {
    format!("[{}]", joined(keys.into_iter().map(|key| key.0)))
}
