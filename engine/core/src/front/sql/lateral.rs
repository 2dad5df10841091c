//! Joins a relation that reads the rows which it is joined to: a `lateral` table, or a correlated subquery.
//!
//! It takes the first of these ways that is open:
//!
//! 1. Its tests of the outer row can wait until its end. They are then the join's.
//! 2. They are all equalities. It is then run once, with its side of those added to the keys of each group, window
//!    and limit after them.
//! 3. It is run for each distinct value of the outer columns, as [`domain`](super::domain) says.
//!
//! ```text
//! t, lateral (u                        t
//!             filter u.k = t.k    =>   join (u
//!             top 2 by v)                    top 2 by v for each k) on k
//! ```

use std::collections::BTreeSet;

use tallyflow_operators::expr::Expr;

use super::binder::Binder;
use super::domain::Domain;
use super::equalities::equated_across;
use super::exprs::tuple;
use super::join::JoinKind;
use super::steps::{is_one_row, lone_group};
use crate::logical::{ColumnId, Demand, Holder, Op, Rel, Step};

/// A relation whose tests of the outer row have been taken out.
struct Split {
    /// The steps that can go before those tests, and the steps that cannot.
    before: Rel,
    tests: Vec<Expr>,
    after: Vec<Step>,
}

/// A relation that reads no outer row, and its keys beside the outer rows'.
struct Keyed {
    right: Rel,
    keys: [Vec<ColumnId>; 2],
    /// Whether it must be evaluated only for the keys that the outer rows have.
    must_be_gated: bool,
    can_be_gated: bool,
}

impl Binder<'_> {
    pub fn join_lateral(&mut self, left: &mut Rel, mut right: Rel, kind: JoinKind) {
        let outer = right.outer_columns();
        if outer.is_empty() {
            return self.join(left, right, Vec::new(), kind);
        }
        // After one group of all its rows there is one row, so the steps that follow can be the left side's.
        let can_move = |op: &Op| match op {
            Op::Map(..) => kind != JoinKind::Anti,
            Op::Filter(_) => matches!(kind, JoinKind::Inner | JoinKind::Semi),
            op => matches!(op, Op::FlatMap(_)) && kind == JoinKind::Inner,
        };
        if let Some(at) = lone_group(&right, can_move).filter(|_| kind != JoinKind::Anti) {
            let rest = right.steps.split_off(at + 1);
            self.look_up_group(left, right);
            return self.append(left, rest);
        }

        let split = self.split_off_tests(right.clone(), &outer);
        let can_follow = kind == JoinKind::Inner && split.after.iter().all(|step| can_move(&step.op));
        if split.after.is_empty() || can_follow {
            self.join(left, split.before, split.tests, kind);
            return self.append(left, split.after);
        }
        let Keyed { right, keys, .. } = match self.by_equalities(left, split, &outer, false) {
            Some(keyed) => keyed,
            None => self.by_domain(left, right, outer),
        };
        self.join_by_keys(left, right, keys, None, kind);
    }

    /// Gives each left row the one group that a relation ends with.
    fn look_up_group(&mut self, left: &mut Rel, mut right: Rel) {
        let outer = right.outer_columns();
        if outer.is_empty() {
            if !is_one_row(&right) {
                self.join(left, right, Vec::new(), JoinKind::Inner);
            }
            return;
        }
        let mut group = right.steps.pop().expect("it ends with a group");
        let can_be_lazy = left.get.shape.holder != Holder::LastRound
            && right.gets().iter().all(|get| !get.shape.heading.only_grows);
        let split = self.split_off_tests(right.clone(), &outer);
        let Keyed { mut right, mut keys, must_be_gated, can_be_gated } =
            match self.by_equalities(left, split, &outer, can_be_lazy) {
                Some(keyed) => keyed,
                None => self.by_domain(left, right, outer),
            };
        let Op::Reduce(reduce) = &mut group.op else { unreachable!("it ends with a group") };
        let is_paged = left.steps.iter().any(|step| matches!(step.op, Op::TopK(_)));
        if must_be_gated || (can_be_gated && is_paged) {
            reduce.demand = Demand::Parents;
            self.sites[group.site].regime = Some("lazy".into());
        }
        let counts = self.set_counts_apart(reduce);
        self.group_also_by(reduce, &mut keys[1]);
        self.append(&mut right, [group]);
        self.join_by_keys(left, right, keys, None, JoinKind::Lookup);
        self.append(left, counts);
    }

    fn split_off_tests(&mut self, mut rel: Rel, outer: &BTreeSet<ColumnId>) -> Split {
        let first = rel.steps.iter().position(|step| step.op.reads_any(outer)).unwrap_or(rel.steps.len());
        let mut later = rel.steps.split_off(first).into_iter().peekable();
        let mut tests = Vec::new();
        while let Some(Step { op, .. }) = later.peek() {
            let is_harmless = !op.reads_any(outer) && !op.can_fail(&self.columns);
            match op {
                Op::Map(..) | Op::Filter(_) | Op::Scalars(_) if is_harmless => rel.steps.extend(later.next()),
                Op::Join(join) if is_harmless && !join.outer[1] => rel.steps.extend(later.next()),
                Op::Filter(test) => {
                    tests.push(test.clone());
                    later.next();
                }
                _ => break,
            }
        }
        Split { before: rel, tests, after: later.collect() }
    }

    /// The second way, if it is open. Rows that no outer row matches go through all the steps, and must not fail
    /// there, unless the group that is to follow `can_be_lazy`.
    fn by_equalities(
        &mut self,
        left: &mut Rel,
        Split { before: mut right, tests, after }: Split,
        outer: &BTreeSet<ColumnId>,
        can_be_lazy: bool,
    ) -> Option<Keyed> {
        let (correlated, others): (Vec<_>, Vec<_>) =
            tests.into_iter().partition(|test| test.columns().any(|column| outer.contains(&column)));
        let pairs = correlated.iter().map(|test| equated_across(test, |column| !outer.contains(&column)));
        let pairs = pairs.collect::<Option<Vec<_>>>()?;
        let takes_keys = |step: &Step| match &step.op {
            op if op.reads_any(outer) => false,
            Op::Reduce(reduce) => !reduce.keys.is_empty(),
            Op::Join(join) => !join.outer[1],
            op => !matches!(op, Op::Union(_) | Op::Recursion(_)),
        };
        let can_be_gated =
            can_be_lazy && after.iter().all(|step| matches!(step.op, Op::Map(..) | Op::Filter(_)));
        let must_be_gated = !others.is_empty() || after.iter().any(|step| step.op.can_fail(&self.columns));
        // A recursion's round has no other way.
        let must_be_gated = must_be_gated && left.get.shape.holder != Holder::LastRound;
        if pairs.is_empty() || !after.iter().all(takes_keys) || (must_be_gated && !can_be_gated) {
            return None;
        }

        let mut keys = [Vec::new(), Vec::new()];
        for [ours, theirs] in pairs {
            let pair = [self.column_for(left, ours, None), self.column_for(&mut right, theirs, None)];
            keys[0].push(self.key_to_meet(left, pair[0], pair[1]));
            keys[1].push(self.key_to_meet(&mut right, pair[1], pair[0]));
        }
        self.filter(&mut right, others);
        for step in after {
            self.append_for_each_key(&mut right, step, &mut keys[1]);
        }
        Some(Keyed { right, keys, must_be_gated, can_be_gated })
    }

    fn by_domain(&mut self, left: &mut Rel, right: Rel, outer: BTreeSet<ColumnId>) -> Keyed {
        let ours = self.column_for(left, tuple(outer.iter().copied().map(Expr::Column)), None);
        let site = self.site(None);
        left.steps.push(Step::new(Op::Domain(ours), site));
        let (right, theirs) =
            self.for_each_value(right, &Domain::new(Holder::Domain(site), Vec::from_iter(outer)));
        Keyed { right, keys: [vec![ours], vec![theirs]], must_be_gated: false, can_be_gated: false }
    }
}
