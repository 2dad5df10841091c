//! A view's rows as others get them: the shape that views built on it read, and how a reader's rows are finished.

use std::sync::Arc;

use serde::Serialize;
use tallyflow_operators::expr::Expr;
use tallyflow_operators::ops::operator::Site;
use tallyflow_operators::value::SortKey;

use super::frame::Frame;
use super::ranks::Ranking;
use crate::data::Column;
use crate::data::row::Layout;
use crate::logical::{ColumnId, Columns, Heading, Shape, Slot, ascending};

/// How a stored row becomes the row that a reader sees.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Finish {
    /// The order of the stored rows, and how many slots they have.
    pub order: Vec<SortKey>,
    pub width: usize,
    /// The windows that fill in some of those, before anything else is done.
    pub rankings: Vec<Ranking>,
    /// The cells that take the slots after those, and the scalars that they read.
    pub deferred: Vec<(Expr, Site)>,
    pub scalar_set: Option<usize>,
    pub scalar_count: usize,
    /// The slots that are kept, if there are any such cells.
    pub keep: Vec<Slot>,
    /// The finished rows.
    pub layout: Arc<Layout>,
}

impl Finish {
    /// Whether a slot is one that a window leaves null.
    pub fn is_ranked(&self, slot: Slot) -> bool {
        self.rankings.iter().flat_map(|ranking| &ranking.cells).any(|(_, ours)| *ours == slot)
    }
}

/// The shape of a frame's rows under a heading, and how to finish them. The heading's order must be stored.
pub(super) fn output(heading: &Heading, frame: &Frame, columns: &Columns) -> (Shape, Finish) {
    let mut deferred = Vec::from_iter(heading.columns().filter(|column| frame.deferred(*column).is_some()));
    deferred.sort_unstable();
    deferred.dedup();
    let position = |column: ColumnId| match deferred.binary_search(&column) {
        Ok(at) => frame.width() + at,
        Err(_) => frame.slot(column),
    };
    let cells = deferred.iter().filter_map(|column| frame.deferred(*column));
    let cells = Vec::from_iter(cells.map(|cell| (frame.in_slots(&cell.expr), cell.site)));

    let mut shape = Shape { heading: heading.mapped(position), width: frame.width(), ..Shape::default() };
    shape.columns.import(columns, frame.stored.iter().chain(&deferred).copied());
    if !cells.is_empty() {
        shape.deferred = cells.iter().map(|(expr, _)| expr.clone()).collect();
        shape.scalars.clone_from(&frame.scalars);
        shape.scalar_set = frame.scalar_set;
    }

    // A row with cells to evaluate is packed anew, and then has only what is shown and its order.
    let mut keep = Vec::from_iter(shape.heading.columns());
    keep.sort_unstable();
    keep.dedup();
    let layout = if cells.is_empty() {
        layout(&shape.heading, &shape.columns, shape.width)
    } else {
        let mut kept = Columns::default();
        kept.import(&shape.columns, keep.iter().copied());
        layout(&shape.heading.mapped(|slot| keep.partition_point(|kept| *kept < slot)), &kept, keep.len())
    };
    let finish = Finish {
        order: shape.heading.order.clone(),
        width: shape.width,
        rankings: frame.rankings_for(heading),
        deferred: cells,
        scalar_set: shape.scalar_set,
        scalar_count: shape.scalars.len(),
        keep,
        layout: Arc::new(layout),
    };
    (shape, finish)
}

/// The layout of rows with so many slots, in which each column of a heading is the slot with its number.
pub(crate) fn layout(heading: &Heading, columns: &Columns, width: usize) -> Layout {
    let mut layout = Layout {
        shown: vec![false; width],
        identity: ascending(&heading.identity),
        order: heading.order.clone(),
        ..Layout::default()
    };
    let shown = &heading.named[..heading.named.len() - usize::from(heading.is_asked)];
    for (name, slot) in shown {
        layout.columns.push(Column { name: name.to_string(), ty: columns.apparent[*slot].type_of() });
        layout.slots.push(*slot);
        layout.orders.push(columns.traits[*slot].order.clone());
        layout.epoch_places.push(columns.traits[*slot].epoch_places);
        layout.shown[*slot] = true;
    }
    let name_of = |slot: &Slot| shown.iter().find(|(_, own)| own == slot).map(|(name, _)| name.to_string());
    layout.key = heading.identity[usize::from(heading.is_asked)..].iter().map(name_of).collect();
    layout
}
