//! Plans in words.

use std::fmt;

use tallyflow_operators::value::SortKey;

use super::{Inlet, NodeOp, Plan, Shape, SiteInfo};
use crate::data::error::quoted_list;

impl SiteInfo {
    pub(super) fn describe(&self) -> String {
        let formula = self.formula.as_ref().map(|formula| format!(" `{formula}`")).unwrap_or_default();
        format!("stage {} {}{formula}", self.stage, self.op)
    }
}

impl Shape {
    /// The column that shows a slot, or else what it was called before it was hidden.
    pub(super) fn describe_slot(&self, slot: usize) -> String {
        match self.columns.iter().find(|column| column.slot() == Some(slot)) {
            Some(column) => column.name.clone(),
            None => format!("{} (hidden)", self.labels[slot]),
        }
    }

    pub(super) fn describe_keys(&self, keys: &[SortKey]) -> String {
        list(
            keys.iter().map(|key| self.describe_slot(key.column) + if key.descending { " desc" } else { "" }),
        )
    }

    /// How an operator keeps its rows.
    pub(super) fn describe_order(&self, partition: &[SortKey], order: &[SortKey]) -> String {
        match partition {
            [] => format!("by {}", self.describe_keys(order)),
            _ => format!("for each {} by {}", self.describe_keys(partition), self.describe_keys(order)),
        }
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.reduce(|list, item| format!("{list}, {item}")).unwrap_or_else(|| "none".into())
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (id, (node, note)) in self.dataflow.nodes.iter().zip(&self.notes).enumerate() {
            let name = match &node.op {
                NodeOp::Input(Inlet::Rows(_)) => "rows",
                NodeOp::Input(Inlet::Scalars(..)) => "scalars",
                NodeOp::Input(Inlet::Keys | Inlet::Everything) => "demand",
                NodeOp::Input(Inlet::Index(..)) | NodeOp::Index(_) => "index",
                NodeOp::Input(Inlet::Frontier(_)) => "frontier",
                NodeOp::WatermarkBuffer(..) => "hold",
                NodeOp::Join(_) | NodeOp::StreamAsOfJoin(_) => "join",
                NodeOp::Gate(_) => "gate",
                NodeOp::Flatten(_) => "flatten",
                NodeOp::Union(_) => "union",
                NodeOp::Map(_) => "map",
                NodeOp::Reduce(_) | NodeOp::TumblingAggregate(..) => "reduce",
                NodeOp::Take(_) => "take",
                NodeOp::Window(_) | NodeOp::StreamWindow(_) => "window",
                NodeOp::Cells(_) => "cells",
                NodeOp::Broadcast => "broadcast",
            };
            let inputs: String = node.inputs.iter().map(|input| format!(" #{input}")).collect();
            writeln!(f, "  {:<20}{note}", format!("#{id} {name}{inputs}"))?;
        }
        let shape = &self.shape;
        let columns =
            list(self.output.layout.columns.iter().map(|column| format!("{} {}", column.name, column.ty)));
        writeln!(f, "  columns:  {columns}{}", if shape.fixed { "" } else { "; data may add more" })?;
        let deferred: Vec<_> = shape
            .columns
            .iter()
            .filter(|column| column.slot().is_none())
            .map(|column| &column.name)
            .collect();
        if !deferred.is_empty() {
            writeln!(f, "  deferred: {}", quoted_list(&deferred, "and"))?;
        }
        writeln!(f, "  identity: {}", list(shape.identity.iter().map(|slot| shape.describe_slot(*slot))))?;
        writeln!(f, "  order:    {}", shape.describe_keys(&shape.order))?;
        for mistake in &self.unresolved {
            let label =
                if mistake.error.code == crate::data::Code::WrongType { "fails: " } else { "awaits:" };
            writeln!(f, "  {label}   {}", mistake.error)?;
        }
        Ok(())
    }
}
