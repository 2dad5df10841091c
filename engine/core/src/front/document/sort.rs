//! Sort keys, as they are written.

use super::tree::{Node, Text};
use crate::data::{Code, Result};

/// Reads a sort key as its column, and whether it descends.
pub(super) fn sort_key(node: &Node) -> Result<(Text, bool)> {
    if !node.is_map() {
        return Ok((node.text()?, false));
    }
    let fields = node.fields("a sort key", &["field", "dir"])?;
    let directions = [("asc", false), ("desc", true)];
    let descending =
        fields.optional("dir", |dir| dir.choice(Code::InvalidParameter, "direction", &directions))?;
    Ok((fields.required("field", Node::text)?, descending.unwrap_or(false)))
}
