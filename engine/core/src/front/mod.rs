//! From text to a logical plan. Nothing after this knows a column's name or its place in a document.

pub(crate) mod bind;
pub(crate) mod capabilities;
pub(crate) mod dependencies;
pub(crate) mod document;
pub(crate) mod expression;
pub(crate) mod extension;
pub(crate) mod language;
mod number;
pub(crate) mod sql;
pub(crate) mod syntax;
pub(crate) mod text;
