//! What follows from a plan: the columns that each step reads and adds, whether it can fail, and what identifies its rows.
//!
//! Rewrites ask these, and keep no notes of their own, so that none can go stale.

use tallyflow_operators::ops::join::Matched;
use tallyflow_operators::ops::operator::Site;
use tallyflow_operators::ops::reduce::Phase;
use tallyflow_operators::ops::window::{Source, WindowColumn, WindowFn};

use super::columns::{ColumnId, Columns};
use super::heading::ids;
use super::rel::{Demand, Join, Op, Rel, Step, Window};

impl Op {
    /// The columns that it reads, of either input or its own, with repeats.
    pub fn reads(&self) -> Vec<ColumnId> {
        let mut reads = Vec::new();
        match self {
            Op::Map(_, expr) | Op::Filter(expr) => reads.extend(expr.columns()),
            Op::Threshold(threshold) => reads.extend(threshold.condition.columns()),
            Op::FlatMap(flat_map) => reads.push(flat_map.list),
            Op::Buffer(column) | Op::Domain(column) => reads.push(*column),
            Op::Scalars(scalars) => reads.extend(scalars.columns.iter().map(|(_, theirs)| *theirs)),
            Op::Recursion(recursion) => reads.extend(recursion.start.iter().chain(&recursion.results)),
            Op::Keep => {}
            Op::Identify(identity) => reads.extend(identity),
            Op::Fence(fence) => reads.extend(&fence.columns),
            Op::Join(join) => {
                reads.extend(join.keys.concat());
                reads.extend(join.band.0.iter().flat_map(|test| test.columns));
                reads.extend(join.within.iter().flat_map(|(within, _)| within.times));
                reads.extend(
                    join.filter.iter().chain(&join.residual).flat_map(|condition| condition.columns()),
                );
                match &join.matched {
                    Matched::Last(order) => reads.extend(ids(order)),
                    Matched::AsOf(as_of) => reads.extend(ids(&as_of.order).chain(as_of.columns)),
                    Matched::Pairs | Matched::Alone | Matched::Nothing => {}
                }
            }
            Op::Reduce(reduce) => {
                reads
                    .extend(reduce.keys.iter().chain(reduce.session.as_ref().map(|sessions| &sessions.time)));
                match reduce.phase {
                    Phase::Second(partial) => reads.push(partial),
                    _ => reads.extend(reduce.aggregates.iter().filter_map(|aggregate| aggregate.column)),
                }
                reads.extend(ids(&reduce.order));
            }
            Op::Window(window) => reads.extend(reads_of_window(window)),
            Op::TopK(top) => reads.extend(top.partition.iter().copied().chain(ids(&top.order))),
            Op::Union(union) => reads.extend(union.columns.iter().flat_map(|(_, sides)| sides).flatten()),
            Op::Sheet(sheet) => {
                reads.extend(sheet.cells().flat_map(|cell| cell.expr.columns()));
                for totals in sheet.totals() {
                    reads.extend(totals.aggregates.iter().filter_map(|aggregate| aggregate.column));
                    reads.extend(ids(&totals.order));
                }
            }
        }
        reads
    }

    /// The columns that it makes, not counting those that a second input brings.
    pub fn adds(&self) -> Vec<ColumnId> {
        match self {
            Op::Filter(_) | Op::Threshold(_) | Op::TopK(_) | Op::Buffer(_) | Op::Keep | Op::Fence(_) => {
                Vec::new()
            }
            Op::Domain(_) | Op::Identify(_) => Vec::new(),
            Op::Scalars(scalars) => scalars.columns.iter().map(|(ours, _)| *ours).collect(),
            Op::Recursion(recursion) => recursion.outputs.clone(),
            Op::Map(column, _) => vec![*column],
            Op::FlatMap(flat_map) => vec![flat_map.index, flat_map.element, flat_map.abridged],
            Op::Join(join) => {
                join.presence.into_iter().flatten().chain(join.within.map(|(_, due)| due)).collect()
            }
            Op::Reduce(reduce) => reduce.outputs.clone(),
            Op::Window(window) => window.columns.iter().map(|column| column.slot).collect(),
            Op::Union(union) => union.columns.iter().map(|(column, _)| *column).chain([union.side]).collect(),
            Op::Sheet(sheet) => {
                let narrowed = sheet.levels.iter().flat_map(|level| &level.narrowed).map(|(new, _)| *new);
                sheet.cells().map(|cell| cell.column).chain(narrowed).collect()
            }
        }
    }

    /// Whether a column comes from it, or from its second input.
    pub fn brings(&self, column: ColumnId) -> bool {
        self.adds().contains(&column) || self.right().is_some_and(|right| right.brings(column))
    }

    /// Whether what it makes of a row follows from that row alone.
    pub fn works_row_by_row(&self) -> bool {
        match self {
            Op::Map(..) | Op::Filter(_) | Op::FlatMap(_) => true,
            Op::Sheet(sheet) => sheet.totals().next().is_none(),
            Op::Join(join) => join.is_at_arrival(),
            _ => false,
        }
    }

    /// Whether it is there to choose among its rows.
    pub fn leaves_rows_out(&self) -> bool {
        match self {
            Op::Filter(_) | Op::Threshold(_) | Op::TopK(_) => true,
            Op::Join(join) => !join.outer[0] && join.is_filtered(),
            _ => false,
        }
    }

    /// Whether the view's errors may depend on which rows reach it. It errs towards yes.
    pub fn can_fail(&self, columns: &Columns) -> bool {
        match self {
            Op::Map(_, expr) => expr.can_fail(columns.known()),
            Op::Filter(condition) => condition.can_fail_as_condition(columns.known()),
            Op::Threshold(threshold) => threshold.condition.can_fail_as_condition(columns.known()),
            Op::FlatMap(_) | Op::Sheet(_) | Op::Recursion(_) => true,
            Op::Scalars(_) | Op::Domain(_) | Op::Identify(_) => false,
            // Its right side fails or not whatever the left has, unless the left asks for its groups.
            Op::Join(join) => {
                join.residual_can_fail(columns) || (join.is_lazy() && join.right.can_fail(columns))
            }
            Op::Reduce(reduce) if reduce.phase == Phase::First => false,
            Op::Reduce(reduce) => reduce.aggregates.iter().any(|aggregate| aggregate.function.can_fail()),
            Op::Window(window) => window.columns.iter().any(|column| columns.can_fail_in_window(column)),
            Op::TopK(_) | Op::Union(_) | Op::Buffer(_) | Op::Keep | Op::Fence(_) => false,
        }
    }
}

impl Columns {
    pub fn can_fail_in_window(&self, column: &WindowColumn) -> bool {
        use WindowFn::*;
        match &column.source {
            Source::Row(expr) => expr.can_fail(self.known()),
            Source::Partition(function @ (Aggregate(..) | Irregular(..)), _) => {
                function.aggregate().is_some_and(|(function, _)| function.can_fail())
            }
            Source::Partition(RowNumber | Rank | DenseRank | Ntile(_), _) => false,
            Source::Partition(Offset(..) | Nth(..) | Last(_) | Carried(_), _) => false,
            Source::Partition(Earlier(_) | Weighted(..) | Smoothed(_) | Hosted(..), _) => true,
        }
    }
}

/// The columns of a window's keys, and the inputs of its functions.
fn reads_of_window(window: &Window) -> impl Iterator<Item = ColumnId> {
    let inputs = window.columns.iter().flat_map(|column| column.source.inputs());
    window.partition.iter().copied().chain(ids(&window.order)).chain(inputs)
}

impl Rel {
    /// Whether a column comes from its source or from one of its steps.
    pub fn brings(&self, column: ColumnId) -> bool {
        self.get.columns().contains(&column) || self.steps.iter().any(|step| step.op.brings(column))
    }

    pub fn can_fail(&self, columns: &Columns) -> bool {
        self.steps.iter().any(|step| step.op.can_fail(columns))
    }

    /// Whether it leaves out some of its source's rows.
    pub fn is_filtered(&self) -> bool {
        self.steps.iter().any(|step| step.op.leaves_rows_out())
    }

    /// If it has a lazy Reduce: the step before which that one's gate goes, its keys, and its site.
    ///
    /// The gate goes ahead of all the row-by-row steps that do not make the key, so that it can share its input's index.
    pub fn gate(&self) -> Option<(usize, &[ColumnId], Site)> {
        let (at, reduce) = self.steps.iter().enumerate().find_map(|(at, step)| match &step.op {
            Op::Reduce(reduce) if reduce.demand != Demand::All => Some((at, reduce)),
            _ => None,
        })?;
        let can_follow = |step: &&Step| match &step.op {
            Op::Map(column, _) => !reduce.keys.contains(column),
            op => matches!(op, Op::Filter(_)),
        };
        let following = self.steps[..at].iter().rev().take_while(can_follow).count();
        Some((at - following, &reduce.keys, self.steps[at].site))
    }

    /// Columns in which no two of its rows agree.
    pub fn identity(&self) -> Vec<ColumnId> {
        self.identity_after(self.steps.len())
    }

    /// The same after so many of its steps.
    pub fn identity_after(&self, steps: usize) -> Vec<ColumnId> {
        let mut identity: Vec<ColumnId> = self.get.identity().collect();
        for step in &self.steps[..steps] {
            match &step.op {
                Op::FlatMap(flat_map) => identity.push(flat_map.index),
                Op::Join(join) if join.matched == Matched::Pairs => {
                    identity.extend(join.right.identity());
                    identity.extend(join.presence.into_iter().flatten());
                }
                Op::Reduce(reduce) => identity = reduce.outputs[..reduce.keys.len()].to_vec(),
                Op::Union(union) => identity.clone_from(&union.identity),
                Op::Identify(columns) => identity.clone_from(columns),
                Op::Recursion(recursion) => identity.clone_from(&recursion.outputs),
                _ => {}
            }
        }
        identity
    }
}

impl Join {
    /// Whether the left side's rows say which of the right side's groups are folded.
    pub fn is_lazy(&self) -> bool {
        let last = self.right.steps.last().map(|step| &step.op);
        matches!(last, Some(Op::Reduce(reduce)) if reduce.demand == Demand::Parents)
    }

    /// Whether each left row keeps the match that it had as it arrived.
    pub fn is_at_arrival(&self) -> bool {
        self.right.get.at_arrival
    }

    /// Whether rows with equal keys may yet not match.
    pub fn tests_pairs(&self) -> bool {
        self.residual.is_some() || !self.band.0.is_empty()
    }

    /// Whether no two right rows have the same key.
    pub fn has_unique_right(&self) -> bool {
        self.right.identity().iter().all(|column| self.keys[1].contains(column))
    }

    /// Whether a left row gives at most one row.
    pub fn never_multiplies(&self) -> bool {
        self.matched != Matched::Pairs || self.has_unique_right()
    }

    /// Whether some of the right side's rows are left out before they can match.
    pub fn is_filtered(&self) -> bool {
        self.filter.is_some() || self.right.is_filtered()
    }

    pub fn residual_can_fail(&self, columns: &Columns) -> bool {
        self.residual.as_ref().is_some_and(|residual| residual.can_fail_as_condition(columns.known()))
    }

    pub fn filter_can_fail(&self, columns: &Columns) -> bool {
        self.filter.as_ref().is_some_and(|filter| filter.can_fail_as_condition(columns.known()))
    }
}
