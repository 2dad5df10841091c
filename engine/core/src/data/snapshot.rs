//! The result of reading a view.

use serde::Deserialize;

use crate::data::{Column, Result, Row, Stale, ViewErrors};

/// A view's rows at one version, in order.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Snapshot {
    /// The version that they are as of.
    pub version: u64,
    /// The view's columns.
    pub columns: Vec<Column>,
    /// The rows.
    pub rows: Vec<Row>,
    /// The view's errors that have only left a row out or a cell null, under `onError: skip` or a sheet's `onError: null`.
    pub errors: ViewErrors,
    /// The datasets under the view that may differ from their sources.
    pub stale: Vec<Stale>,
}

impl Snapshot {
    /// Converts every row to a serde type.
    pub fn deserialize<'a, T: Deserialize<'a>>(&'a self) -> Result<Vec<T>> {
        self.rows.iter().map(Row::deserialize).collect()
    }
}
