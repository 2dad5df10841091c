//! Joins two relations on any tests. The equalities between them become keys.

use tallyflow_operators::expr::{Expr, Kind};
use tallyflow_operators::ops::join::Matched;

use super::binder::Binder;
use super::equalities::{as_column, equated_across, guard};
use super::exprs::all;
use super::refusals::unsupported;
use crate::data::Result;
use crate::logical::{ColumnId, Join, Op, Rel, ascending};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum JoinKind {
    Inner,
    Left,
    Full,
    /// A left join in which a row is known to have one match at most.
    Lookup,
    /// The left rows that have a match, and those that have none.
    Semi,
    Anti,
}

impl Binder<'_> {
    /// The tests must have no subquery, and the right side must not read the left.
    pub fn join(&mut self, left: &mut Rel, mut right: Rel, mut tests: Vec<Expr>, kind: JoinKind) {
        tests.sort_by_cached_key(|test| self.can_fail(test));
        let theirs = right.own_columns();
        let mut equalities = Vec::new();
        let mut others = Vec::new();
        for test in tests {
            if let Some(sides) = equated_across(&test, |column| theirs.contains(&column)) {
                equalities.push((sides, test));
            } else if kind == JoinKind::Full || !test.columns().all(|column| theirs.contains(&column)) {
                others.push(test);
            } else if self.can_fail(&test) {
                // It must not fail in a row that nothing would match.
                self.filter(&mut right, Vec::from_iter(guard(&test)));
                others.push(test);
            } else {
                self.push(&mut right, Op::Filter(test));
            }
        }

        // With just its own key, and in that order, a table or a group is read where it is.
        let identity = right.identity();
        let place = |value: &Expr| identity.iter().position(|column| Some(*column) == as_column(value));
        equalities.sort_by_key(|([_, value], _)| place(value).unwrap_or(usize::MAX));
        let is_unique =
            (0..identity.len()).all(|at| equalities.iter().any(|([_, value], _)| place(value) == Some(at)));
        // An aggregate changes with each of its rows. Were it tested after the join, each change would meet a whole group.
        let has_aggregates = right.steps.iter().any(|step| matches!(step.op, Op::Reduce(_)));
        let is_lookup = is_unique && kind == JoinKind::Inner;
        let mut keys = [Vec::new(), Vec::new()];
        for ([ours, theirs], test) in equalities {
            if is_lookup && !has_aggregates && place(&theirs) != Some(keys[1].len()) {
                others.insert(0, test);
                continue;
            }
            let pair = [self.column_for(left, ours, None), self.column_for(&mut right, theirs, None)];
            keys[0].push(self.key_to_meet(left, pair[0], pair[1]));
            keys[1].push(self.key_to_meet(&mut right, pair[1], pair[0]));
        }

        if is_lookup {
            self.join_by_keys(left, right, keys, None, kind);
            self.filter(left, others);
        } else {
            self.join_by_keys(left, right, keys, (!others.is_empty()).then(|| all(others)), kind);
        }
    }

    /// Neither side can have rows left out, so a subquery among the tests is joined to the side that it reads.
    pub fn full_join(&mut self, mut sides: [Rel; 2], tests: &[Expr]) -> Result<Rel> {
        self.start_clause("join");
        let own = sides.each_ref().map(Rel::own_columns);
        for column in tests.iter().flat_map(Expr::columns) {
            let reads = self.columns_read(&Expr::Column(column));
            let side = [0, 1].into_iter().find(|side| reads.is_disjoint(&own[1 - side]));
            let side = side.ok_or_else(|| {
                unsupported("a subquery that reads both sides of a full join, in its `on`,")
            })?;
            self.join_subqueries(&mut sides[side], &Expr::Column(column));
        }
        let [mut left, right] = sides;
        let tests = tests.iter().map(|test| self.join_subqueries(&mut left, test)).collect();
        self.join(&mut left, right, tests, JoinKind::Full);
        Ok(left)
    }

    pub fn key_to_meet(&mut self, rel: &mut Rel, ours: ColumnId, theirs: ColumnId) -> ColumnId {
        self.columns.key_to_meet(ours, theirs).map_or(ours, |key| self.column_for(rel, key, None))
    }

    pub fn join_by_keys(
        &mut self,
        left: &mut Rel,
        right: Rel,
        keys: [Vec<ColumnId>; 2],
        residual: Option<Expr>,
        kind: JoinKind,
    ) {
        use JoinKind::*;
        let outer = [matches!(kind, Left | Full | Lookup | Anti), kind == Full];
        let mut join = Join { residual, outer, ..Join::on(right, keys) };
        let has_one_match = kind == Lookup || (kind != Full && join.has_unique_right());
        join.matched = match kind {
            Semi => Matched::Alone,
            Anti => Matched::Nothing,
            _ if has_one_match && join.residual.is_none() => Matched::Last(ascending(&join.right.identity())),
            _ => Matched::Pairs,
        };
        if join.matched == Matched::Pairs {
            let is_padded =
                [outer[1] && !is_always_identified(left), outer[0] && !is_always_identified(&join.right)];
            join.presence =
                is_padded.map(|is_needed| is_needed.then(|| self.columns.add("presence", Kind::BOOL)));
        }
        self.push(left, Op::Join(join.into()));
    }
}

/// Whether no row is null in all of its identity, and so none can be taken for the padding of an outer join.
pub(super) fn is_always_identified(rel: &Rel) -> bool {
    rel.steps.iter().fold(rel.get.shape.heading.is_always_identified, |is_so_far, step| match &step.op {
        Op::Reduce(_) => false,
        Op::Union(_) | Op::Recursion(_) | Op::FlatMap(_) => true,
        Op::Join(join) => is_so_far || join.outer[1],
        _ => is_so_far,
    })
}
