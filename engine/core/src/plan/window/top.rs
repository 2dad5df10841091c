//! Runs a rank that is filtered to the first few as a top-k.
//!
//! The first k rows of a partition have the same ranks among themselves as in the whole of it. So a
//! `take` goes ahead of the rank, which then numbers only those, and the filter stays as it is.

use tallyflow_operators::expr::{Comparison, Expr, Op};
use tallyflow_operators::ops::map::Action;
use tallyflow_operators::ops::take::TakeSpec;
use tallyflow_operators::ops::window::{Source, WindowColumn, WindowFn, WindowSpec};
use tallyflow_operators::value::Datum;

use crate::plan::Slot;
use crate::plan::flow::Flow;

impl Flow<'_> {
    /// Puts a top-k ahead of a waiting rank that a filter bounds, if that can hide no row's error.
    pub(in crate::plan) fn shortlist_for(&mut self, filter: &Expr) {
        if self.windows.is_empty()
            || !self.steps.iter().all(|step| self.is_safe(&step.expr, step.action == Action::Filter))
        {
            return;
        }
        // A rank is never null, so past its bound nothing after that test is evaluated.
        let tests = conjuncts(filter).into_iter().take_while(|test| self.is_safe(test, true));
        let found = tests.filter_map(bound).find_map(|(slot, limit)| {
            self.windows.iter().enumerate().find_map(|(node, waiting)| {
                let column = waiting
                    .spec
                    .columns
                    .iter()
                    .find(|column| column.slot == slot && self.can_move(column))?;
                let Source::Partition(function @ (WindowFn::RowNumber | WindowFn::Rank), _) = &column.source
                else {
                    return None;
                };
                Some((node, column.site, limit, *function == WindowFn::Rank))
            })
        });
        let Some((node, site, limit, keeps_ties)) = found else { return };

        let (moved, kept) =
            self.windows[node].spec.columns.iter().cloned().partition(|column| self.can_move(column));
        let ranks = self.windows[node].with(moved);
        self.windows[node].spec.columns = kept;
        self.windows.retain(|node| !node.spec.columns.is_empty());
        let earlier = Vec::from_iter(self.windows.iter().flat_map(|node| &node.spec.columns).cloned());
        self.hide(&ranks.spec.columns, &earlier);
        self.run_windows();

        let WindowSpec { partition, order, peers, identity, .. } = ranks.spec.clone();
        self.sites.push(self.sites[site].clone());
        let (ties, site) = (keeps_ties.then_some(peers), self.sites.len() - 1);
        self.take_node(TakeSpec {
            partition,
            order,
            ties,
            identity,
            skip: 0,
            limit,
            only_grows: false,
            site,
        });
        self.windows.push(ranks);
    }

    /// Whether a column is a rank that no waiting window reads.
    fn can_move(&self, column: &WindowColumn) -> bool {
        let reads_it = |spec: &WindowSpec| {
            spec.partition.iter().chain(&spec.order).any(|key| key.column == column.slot)
                || spec.columns.iter().any(|other| other.source.inputs().contains(&column.slot))
        };
        matches!(
            column.source,
            Source::Partition(WindowFn::RowNumber | WindowFn::Rank | WindowFn::DenseRank, _)
        ) && !self.windows.iter().any(|node| reads_it(&node.spec))
    }
}

fn conjuncts(condition: &Expr) -> Vec<&Expr> {
    match condition {
        Expr::Call(Op::And, parts) => parts.iter().flat_map(conjuncts).collect(),
        other => vec![other],
    }
}

/// The slot that a test compares with constants, and a whole number past which the test is false.
fn bound(test: &Expr) -> Option<(Slot, usize)> {
    use Comparison::*;
    let number = |constant: &Expr| constant.as_literal()?.as_float().filter(|number| !number.is_nan());
    let Expr::Call(op, operands) = test else { return None };
    let (slot, most) = match (op, &operands[..]) {
        (Op::Compare(Less), [Expr::Column(slot), end])
        | (Op::Compare(Greater), [end, Expr::Column(slot)]) => {
            (slot, number(end)? - f64::from(matches!(end.as_literal()?, Datum::Int(_))))
        }
        (Op::Compare(LessOrEqual | Equal), [Expr::Column(slot), end])
        | (Op::Compare(GreaterOrEqual | Equal), [end, Expr::Column(slot)])
        | (Op::Between, [Expr::Column(slot), _, end]) => (slot, number(end)?),
        (Op::In, [Expr::Column(slot), items @ ..]) => {
            (slot, items.iter().try_fold(0.0, |most: f64, item| Some(most.max(number(item)?)))?)
        }
        _ => return None,
    };
    Some((*slot, most as usize))
}
