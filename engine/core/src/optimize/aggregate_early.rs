//! Aggregates one side of a join by its key, so that the join holds and matches a row for each key, and not every row.
//!
//! All the rows of a key have the same partners. So if nothing else of them is read but what is aggregated, they can go
//! through the join as one *partial*, which a later Reduce adds up as often as it is matched. A partial cannot fail and
//! is exact, so only that Reduce rounds or overflows, as before. Nothing between the two may be able to fail.
//!
//! ```text
//! orders                           orders
//! join customers              =>   partial of amount by customer
//! sum(amount) by region            join customers
//!                                  sum of the partials by region
//! ```
//!
//! A semi or an anti join reads nothing of its right side but the keys, so that side is likewise cut down to each key once.

use tallyflow_operators::expr::Kind;
use tallyflow_operators::ops::join::Matched;
use tallyflow_operators::ops::operator::Site;
use tallyflow_operators::ops::reduce::{Aggregate, OnFault, Phase};
use tallyflow_operators::value::Type;

use crate::logical::{ColumnId, Columns, Demand, Holder, Join, Logical, Op, Reduce, Rel, SiteInfo, Step};

/// The most steps that are looked through for a join.
const FURTHEST: usize = 32;

const LEFT: usize = 0;
const RIGHT: usize = 1;

pub(super) fn rewrite(view: &mut Logical) {
    view.rel.rewrite_each(&mut |rel| {
        for mut step in std::mem::take(&mut rel.steps) {
            if let Op::Reduce(reduce) = &mut step.op
                && let Some(split) = find_split(rel, reduce, &view.columns)
            {
                split.apply(rel, reduce, &mut view.columns, &mut view.sites);
            }
            if let Op::Join(join) = &mut step.op
                && step.waits.is_none()
                && needs_only_keys(join, rel)
            {
                keep_keys(join, step.site, &mut view.sites);
            }
            rel.steps.push(step);
        }
    });
}

/// Whether a join asks only which keys its right side has, and that may have one many times.
fn needs_only_keys(join: &Join, left: &Rel) -> bool {
    let keys = &join.keys[RIGHT];
    let is_plain = join.filter.is_none() && !join.tests_pairs() && !join.is_at_arrival() && !join.is_lazy();
    // A recursion's rounds have joins of their own.
    let is_in_round =
        left.gets().into_iter().chain(join.right.gets()).any(|get| get.shape.holder == Holder::LastRound);
    join.matched.only_chooses()
        && is_plain
        && !is_in_round
        && !keys.is_empty()
        && are_distinct(keys)
        && !join.has_unique_right()
}

/// Has a join's right side give each of its keys once.
fn keep_keys(join: &mut Join, site: Site, sites: &mut Vec<SiteInfo>) {
    let keys = join.keys[RIGHT].clone();
    let distinct = Reduce {
        outputs: keys.clone(),
        keys,
        aggregates: Vec::new(),
        order: Vec::new(),
        on_fault: OnFault::Append,
        phase: Phase::Only,
        demand: Demand::All,
        bucket: None,
        session: None,
    };
    join.right.steps.push(Step::new(Op::Reduce(distinct), site_in_join(site, sites)));
}

/// A site for a step that stands in for an index, and so is part of the join's stage.
fn site_in_join(join: Site, sites: &mut Vec<SiteInfo>) -> Site {
    sites.push(SiteInfo { input: None, regime: None, ..sites[join].clone() });
    sites.len() - 1
}

fn are_distinct(keys: &[ColumnId]) -> bool {
    keys.iter().enumerate().all(|(at, key)| !keys[..at].contains(key))
}

/// Where a partial can go.
struct Split {
    /// The step of the join, and its side.
    join: usize,
    side: usize,
    /// The later steps that compute the aggregates' inputs, from the last. They go ahead of the partial.
    inputs: Vec<usize>,
}

/// The earliest place for the partial of a Reduce that is to follow a relation's steps.
fn find_split(rel: &Rel, reduce: &Reduce, columns: &Columns) -> Option<Split> {
    let has_partials = reduce.aggregates.iter().all(Aggregate::has_partials);
    let waits = reduce.bucket.is_some() || reduce.session.is_some();
    if !has_partials || reduce.demand != Demand::All || reduce.phase != Phase::Only || waits {
        return None;
    }
    let passes_partials = |step: &&Step| match &step.op {
        op if op.can_fail(columns) => false,
        Op::Join(join) => !join.outer[RIGHT] && !join.is_at_arrival(),
        op => matches!(op, Op::Map(..) | Op::Filter(_)),
    };
    let passed = rel.steps.iter().rev().take(FURTHEST).take_while(passes_partials).count();
    let mut places = (rel.steps.len() - passed..rel.steps.len()).flat_map(|at| [(at, LEFT), (at, RIGHT)]);
    places.find_map(|(at, side)| split_at(rel, at, side, reduce))
}

/// The split at one side of a step, if that is a join, and the split is sound and leaves fewer rows.
fn split_at(rel: &Rel, at: usize, side: usize, reduce: &Reduce) -> Option<Split> {
    let Op::Join(join) = &rel.steps[at].op else { return None };
    if !has_rows_to_merge(rel, at, join, side) {
        return None;
    }
    let is_ours = |column: ColumnId| match side {
        LEFT => !rel.steps[at..].iter().any(|step| step.op.brings(column)),
        _ => join.right.brings(column),
    };

    let mut aggregated = Vec::from_iter(reduce.aggregates.iter().filter_map(|aggregate| aggregate.column));
    let mut computed = Vec::new();
    let mut inputs = Vec::new();
    let mut other_reads = reduce.keys.clone();
    for (later, step) in rel.steps.iter().enumerate().skip(at).rev() {
        match &step.op {
            Op::Map(column, expr) if aggregated.contains(column) => {
                aggregated.extend(expr.columns());
                computed.push(*column);
                inputs.push(later);
            }
            op => other_reads.extend(op.reads()),
        }
    }
    let goes_into_partial = |column: &ColumnId| is_ours(*column) || computed.contains(column);
    let is_lost = |column: &ColumnId| goes_into_partial(column) && !join.keys[side].contains(column);
    let is_sound = aggregated.iter().all(goes_into_partial) && !other_reads.iter().any(is_lost);
    is_sound.then_some(Split { join: at, side, inputs })
}

/// Whether a side of a join can have several rows for a key, of which each is matched as all the others are.
fn has_rows_to_merge(rel: &Rel, at: usize, join: &Join, side: usize) -> bool {
    let keys = &join.keys[side];
    if !are_distinct(keys) || matches!(join.matched, Matched::AsOf(_)) {
        return false;
    }
    match side {
        LEFT => !rel.identity_after(at).iter().all(|column| keys.contains(column)),
        // A left row with no match would have no partial to count it, and a filter's errors show single rows.
        _ => {
            let is_plain = join.matched == Matched::Pairs && !join.outer[LEFT] && join.filter.is_none();
            is_plain && !join.has_unique_right()
        }
    }
}

impl Split {
    fn apply(self, rel: &mut Rel, reduce: &mut Reduce, columns: &mut Columns, sites: &mut Vec<SiteInfo>) {
        let mut steps = Vec::from_iter(self.inputs.iter().map(|at| rel.steps.remove(*at)));
        steps.reverse();
        let Step { op: Op::Join(join), site, .. } = &mut rel.steps[self.join] else {
            unreachable!("a split is at a join")
        };

        let site = site_in_join(*site, sites);
        let partial = columns.add("partial", Kind::Of(Type::Json));
        let keys = join.keys[self.side].clone();
        let first = Reduce {
            outputs: keys.iter().copied().chain([partial]).collect(),
            keys,
            on_fault: OnFault::Append,
            phase: Phase::First,
            ..reduce.clone()
        };
        steps.push(Step::new(Op::Reduce(first), site));
        reduce.phase = Phase::Second(partial);
        match self.side {
            LEFT => _ = rel.steps.splice(self.join..self.join, steps),
            _ => join.right.steps.extend(steps),
        }
    }
}
