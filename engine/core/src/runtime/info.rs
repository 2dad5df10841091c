//! The datasets and views that an engine has.

use crate::data::{Column, Stale, StorageStats};
use crate::front::document;

/// What an engine has at one version. [`Engine::list`](crate::Engine::list) gives it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listing {
    /// The version.
    pub version: u64,
    /// The datasets, in the order in which they were first installed.
    pub datasets: Vec<DatasetInfo>,
    /// The views, likewise.
    pub views: Vec<ViewInfo>,
    /// What is on disk, if the engine is durable.
    pub storage: Option<StorageStats>,
}

/// An installed dataset.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DatasetInfo {
    /// Its name.
    pub name: String,
    /// Its declaration, without any `source`.
    pub definition: Definition,
    /// The declared columns, and then those that rows have brought, each with its declared or inferred type.
    pub columns: Vec<Column>,
    /// The columns of its key: none, if it is a bag.
    pub key: Vec<String>,
    /// The rows that it holds.
    pub rows: u64,
    /// The rows that it has dropped for their times.
    pub dropped: u64,
    /// Why it may differ from its source, if it may.
    pub stale: Option<Stale>,
}

/// An installed view.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ViewInfo {
    /// Its name.
    pub name: String,
    /// Its `from`, its `pipe` and the rest.
    pub definition: Definition,
    /// Its columns.
    pub columns: Vec<Column>,
    /// The datasets and views that it reads.
    pub inputs: Vec<String>,
    /// Whether it has `emit: final`.
    pub is_final: bool,
    /// How many evaluation errors fail it now.
    pub errors: u64,
    /// The datasets under it that may differ from their sources.
    pub stale: Vec<Stale>,
    /// What in it can never work on the declared types, and will fail it once a row gets there.
    pub warnings: Vec<String>,
    /// If it is being built, how far that has got, from 0 to 1. Until it is done, the rest is of any old definition.
    pub building: Option<f64>,
    /// Whether it has given up its state for want of memory. It then has one error, which names the stage.
    pub is_suspended: bool,
}

/// What was written for a dataset or a view, without its comments and its layout.
///
/// [`Pipeline::of_dataset`](crate::Pipeline::of_dataset) and [`Pipeline::of_view`](crate::Pipeline::of_view) read
/// either form back.
#[derive(Clone, Debug)]
pub struct Definition(pub(crate) String);

impl Definition {
    /// As one line of JSON.
    pub fn to_json(&self) -> String {
        document::to_json(&self.0)
    }

    /// As YAML, laid out for people to edit.
    pub fn to_yaml(&self) -> String {
        document::to_yaml(&self.0)
    }
}
