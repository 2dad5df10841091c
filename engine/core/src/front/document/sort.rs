//! Sort keys, as they are written.

use super::tree::Node;
use crate::data::{Code, Result};
use crate::front::text::Text;

pub(super) const KEYS: &[&str] = &["field", "dir", "nulls"];

#[derive(Clone, Debug)]
pub(crate) struct SortBy {
    pub field: Text,
    pub descending: bool,
    pub nulls_first: bool,
}

pub(super) fn sort_key(node: &Node) -> Result<SortBy> {
    if !node.is_map() {
        return Ok(SortBy { field: node.text()?, descending: false, nulls_first: false });
    }
    let fields = node.fields("a sort key", KEYS)?;
    let directions = [("asc", false), ("desc", true)];
    let descending =
        fields.optional("dir", |dir| dir.choice(Code::InvalidParameter, "direction", &directions))?;
    let places = [("last", false), ("first", true)];
    let nulls_first =
        fields.optional("nulls", |nulls| nulls.choice(Code::InvalidParameter, "place", &places))?;
    Ok(SortBy {
        field: fields.required("field", Node::text)?,
        descending: descending.unwrap_or(false),
        nulls_first: nulls_first.unwrap_or(false),
    })
}
