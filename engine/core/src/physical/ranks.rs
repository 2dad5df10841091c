//! Decides which window columns are deferred, and says how to fill them in wherever they are seen.
//!
//! Such a column has its slot like any other, but is null there. Its rows carry the window's keys for as long as it is
//! live, and by those the coordinator asks the window for its cells.

use std::collections::BTreeSet;

use serde::Serialize;
use tallyflow_operators::expr::{Expr, Kinds};
use tallyflow_operators::ops::operator::Site;
use tallyflow_operators::ops::window::{Frame, Source, WindowFn, WindowPlace};
use tallyflow_operators::value::{Datum, Datums, KeyBuf, Row, RowBuf, SortKey};

use crate::logical::{ColumnId, Columns, Heading, Holder, Op, Rel, Slot, Window, ids};

/// The most rows that subscribers may watch of a view that defers ranks. Each is evaluated apart, which is slower than
/// storing them all once a change reaches more of these than of the others.
const MOST_WATCHED: usize = 4_096;

/// Every page must be asked whether a change reaches it, which costs as much as watching this many rows.
const LEAST_PAGE: usize = 16;

/// How much of a view its subscribers watch.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Watched {
    pub pages: usize,
    /// The most rows that those can have between them.
    pub rows: usize,
}

impl Watched {
    /// As by another view.
    pub const ALL: Watched = Watched { pages: usize::MAX, rows: usize::MAX };

    /// With one more page of at most so many rows.
    pub fn and_page(self, rows: usize) -> Watched {
        Watched { pages: self.pages.saturating_add(1), rows: self.rows.saturating_add(rows) }
    }

    /// Whether it is little enough for a view that can have at most so many rows to defer its ranks.
    pub fn is_little(self, most_rows: usize) -> bool {
        let rows = self.rows.min(self.pages.saturating_mul(most_rows));
        rows.max(self.pages.saturating_mul(LEAST_PAGE)) <= MOST_WATCHED
    }
}

/// Where some rows have the keys and the deferred columns of one window.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Ranking {
    /// The site of the window's first deferred column, by which the workers know it.
    pub window: Site,
    pub partition: Vec<SortKey>,
    pub order: Vec<SortKey>,
    /// Each column's slot in the window's own rows, and where it is in these.
    pub cells: Vec<(Slot, Slot)>,
}

impl Ranking {
    /// Where a row is in the window.
    pub fn place(&self, row: &Row, keys: &mut KeyBuf) -> WindowPlace {
        (keys.position(row, &self.partition), keys.position(row, &self.order))
    }

    /// A row with the cells that the window has `filled` in its own form of that row.
    pub fn fill(&self, row: &Row, filled: &Row, packer: &mut RowBuf) -> Row {
        let mut values = Datums::from_iter(row.datums());
        let mut cells = filled.reader();
        for (theirs, ours) in &self.cells {
            values.resize(values.len().max(ours + 1), Datum::Null);
            values[*ours] = cells.get(*theirs);
        }
        packer.pack(values)
    }
}

/// The most rows that a relation can have, as far as a limit says.
pub(super) fn most_rows(rel: &Rel) -> usize {
    let mut most = usize::MAX;
    for step in &rel.steps {
        match &step.op {
            Op::TopK(top) if top.partition.is_empty() && top.ties.is_none() => most = most.min(top.limit),
            Op::Join(join) if join.outer[1] || !join.never_multiplies() => most = usize::MAX,
            Op::FlatMap(_) | Op::Union(_) | Op::Recursion(_) => most = usize::MAX,
            _ => {}
        }
    }
    most
}

/// The window columns of a view that are only shown, and so can be deferred. Reads have `matched` some names.
pub(super) fn deferrable(
    rel: &Rel,
    output: &Heading,
    matched: &[String],
    columns: &Columns,
) -> BTreeSet<ColumnId> {
    let mut deferred = BTreeSet::new();
    // To store them after all, the view is built again, which one in a one-off run cannot be.
    if rel.gets().iter().any(|get| get.shape.holder == Holder::ReadOnce) {
        return deferred;
    }
    let mut read =
        BTreeSet::from_iter(ids(&output.order).chain(matched.iter().filter_map(|name| output.find(name))));
    for step in rel.steps.iter().rev() {
        match &step.op {
            // Past these, a row is no longer one of the window's.
            Op::Reduce(_) | Op::Union(_) | Op::Recursion(_) => break,
            Op::Join(join) if join.outer[1] => break,
            Op::Window(window) => deferred.extend(deferrable_in(window, &mut read, columns)),
            Op::Sheet(sheet) => {
                read.extend(sheet.levels.iter().flat_map(|level| &level.narrowed).map(|(_, old)| *old));
                read.extend(step.op.reads());
            }
            op => read.extend(op.reads()),
        }
    }
    deferred
}

/// Those of a window's columns that can be deferred, given what later steps `read`. It adds what the window must be given.
fn deferrable_in(window: &Window, read: &mut BTreeSet<ColumnId>, columns: &Columns) -> Vec<ColumnId> {
    read.extend(window.partition.iter().copied().chain(ids(&window.order)));
    let totals = totals_of(window);
    // Last to first, since a column is read only by those after it.
    let mut unread = Vec::new();
    for column in window.columns.iter().rev() {
        let is_deferrable = match &column.source {
            _ if read.contains(&column.slot) => false,
            Source::Row(expr) => hazards_of(expr, &totals, columns).is_some(),
            Source::Partition(function, _) => function.can_be_deferred(),
        };
        // An expression that is deferred can read the window's own deferred cells, and no other column can.
        let can_be_deferred_too = |input: &ColumnId| {
            let is_own = window.columns.iter().any(|earlier| earlier.slot == *input);
            is_deferrable && is_own && matches!(column.source, Source::Row(_))
        };
        read.extend(column.source.inputs().into_iter().filter(|input| !can_be_deferred_too(input)));
        if is_deferrable {
            unread.push(column);
        }
    }

    // First to last, since an expression is worth deferring only if one of its inputs is deferred.
    let mut deferred = Vec::new();
    for column in unread.into_iter().rev() {
        let is_worth_it = match &column.source {
            Source::Row(expr) => expr.columns().any(|input| deferred.contains(&input)),
            Source::Partition(..) => true,
        };
        if is_worth_it {
            deferred.push(column.slot);
        }
    }
    deferred
}

/// The columns of a window that have one value for a whole partition.
fn totals_of(window: &Window) -> Vec<ColumnId> {
    let mut totals = Vec::new();
    for column in &window.columns {
        let is_total = match &column.source {
            Source::Row(expr) => expr.columns().all(|read| totals.contains(&read)),
            Source::Partition(function, _) => matches!(function, WindowFn::Aggregate(.., Frame::WHOLE)),
        };
        totals.extend(is_total.then_some(column.slot));
    }
    totals
}

/// Conditions on some `totals`, of which one is true whenever an expression fails. `None` if that may depend on the row.
fn hazards_of(expr: &Expr, totals: &[ColumnId], columns: &Columns) -> Option<Vec<Expr>> {
    if !expr.can_fail(columns.known()) {
        return Some(Vec::new());
    }
    let as_scalar = |read: ColumnId| totals.iter().position(|total| *total == read).map(Expr::Scalar);
    let over_scalars = expr.substitute(&mut |read| as_scalar(read).unwrap_or(Expr::Column(read)));
    let kinds = Vec::from_iter(totals.iter().map(|total| columns.kinds[*total]));
    let hazards = over_scalars
        .hazards(Kinds { columns: &columns.kinds, scalars: &kinds })
        .filter(|_| !expr.calls_host())?;
    Some(hazards.iter().map(|hazard| hazard.with_scalars_in(totals)).collect())
}

/// Those of all the expressions of a window that are `deferred`.
pub(super) fn hazards(window: &Window, deferred: &BTreeSet<ColumnId>, columns: &Columns) -> Vec<Expr> {
    let totals = totals_of(window);
    let expressions = window.columns.iter().filter_map(|column| match &column.source {
        Source::Row(expr) if deferred.contains(&column.slot) => hazards_of(expr, &totals, columns),
        _ => None,
    });
    expressions.flatten().collect()
}
