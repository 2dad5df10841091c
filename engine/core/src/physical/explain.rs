//! Plans in words.

use std::fmt;

use super::node::{Inlet, Node, NodeOp};
use super::plan::Plan;
use super::planner::{direction, list};
use crate::data::Code;
use crate::data::error::quoted_list;

/// A line for each node: its number, its kind, the nodes that it reads, and its note.
pub(super) fn lines(nodes: &[Node], notes: &[String]) -> String {
    let mut lines = String::new();
    for (id, (node, note)) in nodes.iter().zip(notes).enumerate() {
        let inputs: String = node.fed_by().iter().map(|input| format!(" #{input}")).collect();
        lines += &format!("  {:<19} {note}\n", format!("#{id} {}{inputs}", kind(&node.op)));
    }
    lines
}

fn kind(op: &NodeOp) -> &'static str {
    match op {
        NodeOp::Input(Inlet::Dataset(..) | Inlet::View(..), _) => "rows",
        NodeOp::Input(Inlet::Table { .. }, _) => "table",
        NodeOp::Input(Inlet::Scalars(..), _) => "scalars",
        NodeOp::Input(Inlet::Keys | Inlet::Everything, _) => "demand",
        NodeOp::Input(Inlet::Segment { .. }, _) | NodeOp::Index(_) | NodeOp::TableIndex(_) => "index",
        NodeOp::Input(Inlet::Frontier(_), _) => "frontier",
        NodeOp::Exchange(_) | NodeOp::Combine(_) => "exchange",
        NodeOp::Broadcast => "broadcast",
        NodeOp::Pair(_) | NodeOp::Identify(_) => "pair",
        NodeOp::WatermarkBuffer(..) => "buffer",
        NodeOp::ChangedPartners(_) => "changed",
        NodeOp::Fetch { .. } => "fetch",
        NodeOp::Remap(_) => "remap",
        NodeOp::Rejoin(_) => "rejoin",
        NodeOp::Join(_) | NodeOp::LookupJoin(_) | NodeOp::StreamAsOfJoin(_) => "join",
        NodeOp::StreamJoin(..) | NodeOp::ArrivalLookup(_) => "join",
        NodeOp::Input(Inlet::Nothing, _) => "nothing",
        NodeOp::Recursion(_) => "recursion",
        NodeOp::Keep(..) => "keep",
        NodeOp::Backlog(..) => "backlog",
        NodeOp::Alarm => "alarm",
        NodeOp::Gate(_) => "gate",
        NodeOp::Flatten(_) => "flatten",
        NodeOp::Union(_) => "union",
        NodeOp::Map(_) => "map",
        NodeOp::Reduce(_) | NodeOp::TumblingAggregate(..) | NodeOp::SessionAggregate(..) => "reduce",
        NodeOp::Take(..) | NodeOp::StreamTake(..) => "take",
        NodeOp::Window(_) | NodeOp::StreamWindow(..) => "window",
        NodeOp::Cells(_) => "cells",
        NodeOp::Threshold(_) => "threshold",
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shape = &self.shape;
        f.write_str(&self.lines)?;
        let columns =
            list(self.output.layout.columns.iter().map(|column| format!("{} {}", column.name, column.ty)));
        writeln!(
            f,
            "  columns:  {columns}{}",
            if shape.heading.is_fixed { "" } else { "; data may add more" }
        )?;
        let deferred = Vec::from_iter(shape.heading.names().filter(|name| self.defers(name)));
        if !deferred.is_empty() {
            writeln!(f, "  deferred: {}", quoted_list(&deferred, "and"))?;
        }
        writeln!(f, "  identity: {}", list(shape.heading.identity.iter().map(|slot| shape.describe(*slot))))?;
        let order = shape.heading.order.iter();
        let order = order.map(|key| shape.describe(key.column) + direction(key));
        writeln!(f, "  order:    {}", list(order))?;
        for mistake in &self.unresolved {
            let label = if mistake.error.code == Code::WrongType { "fails: " } else { "awaits:" };
            writeln!(f, "  {label}   {}", mistake.error)?;
        }
        for warning in &self.warnings {
            writeln!(f, "  warns:    {warning}")?;
        }
        Ok(())
    }
}
