//! The columns by which rows are ordered, grouped or matched.

use serde::{Deserialize, Serialize};

/// One column of a row order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SortKey {
    /// The position in the row.
    pub column: usize,
    /// Whether greater values come first.
    pub descending: bool,
    /// Whether nulls come first, in either direction.
    pub nulls_first: bool,
}

impl SortKey {
    /// Smallest first, and nulls last.
    pub fn ascending(column: usize) -> Self {
        SortKey { column, descending: false, nulls_first: false }
    }
}
