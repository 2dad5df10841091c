//! The types that sources give to columns that are not declared.

use serde::{Deserialize, Serialize};

use crate::data::Type;

/// The type that a source has given a column that is not declared. Values take it if they fit it.
///
/// It is part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Inferred {
    pub ty: Type,
    pub spread: Spread,
}

/// Which values a column may hold besides those of its inferred type, or of a narrower one.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub(crate) enum Spread {
    None,
    /// Numbers of any type and scale, which are kept as they are given.
    Numbers,
    Mixed,
}
