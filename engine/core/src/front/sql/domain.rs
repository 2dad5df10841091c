//! Runs a relation once for each distinct value of the outer columns that it reads.
//!
//! Those values are its *domain*, each as one list. The relation is joined to that where it first needs one. From there
//! on its rows carry the list as a *key*, which every group, window, limit and join has before its own.
//!
//! ```text
//! u                          domain of (t.x)
//! filter u.v < t.x     =>    join u on v < x
//! top 1 by v                 top 1 by v for each key
//! ```

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use tallyflow_operators::expr::{Expr, Kind};
use tallyflow_operators::ops::join::Matched;
use tallyflow_operators::ops::reduce::AggregateFn;

use super::binder::Binder;
use super::exprs::{either, element, int};
use super::join::JoinKind;
use super::steps::is_one_row;
use crate::logical::{ColumnId, Holder, Op, Recursion, Reduce, Rel, Shape, Step, ascending};

pub(super) struct Domain {
    holder: Holder,
    /// The outer columns, in the order in which a key has them.
    order: Vec<ColumnId>,
    outer: BTreeSet<ColumnId>,
}

impl Domain {
    pub fn new(holder: Holder, order: Vec<ColumnId>) -> Domain {
        Domain { holder, outer: order.iter().copied().collect(), order }
    }
}

/// A relation whose rows have a key.
struct Keyed<'d> {
    rel: Rel,
    domain: &'d Domain,
    key: ColumnId,
    /// The outer columns that have been taken out of it, and where each now is.
    copies: HashMap<ColumnId, ColumnId>,
}

impl Keyed<'_> {
    fn move_key(&mut self, key: ColumnId) {
        if std::mem::replace(&mut self.key, key) != key {
            self.copies.clear();
        }
    }
}

impl Binder<'_> {
    /// The rows of a relation for every value in a domain, and the column of their key.
    pub fn for_each_value(&mut self, mut rel: Rel, domain: &Domain) -> (Rel, ColumnId) {
        let first =
            rel.steps.iter().position(|step| step.op.reads_any(&domain.outer)).unwrap_or(rel.steps.len());
        let mut later = rel.steps.split_off(first).into_iter().peekable();
        let mut keyed = self.values_of(domain);
        if !is_one_row(&rel) {
            let mut tests = Vec::new();
            while let Some(Step { op: Op::Filter(test), .. }) =
                later.next_if(|step| matches!(step.op, Op::Filter(_)))
            {
                tests.push(self.with_copies(&mut keyed, &test));
            }
            self.join(&mut keyed.rel, rel, tests, JoinKind::Inner);
        }
        for step in later {
            self.carry_key(&mut keyed, step);
        }
        (keyed.rel, keyed.key)
    }

    fn values_of<'d>(&mut self, domain: &'d Domain) -> Keyed<'d> {
        let mut shape = Shape::default();
        shape.heading.identify_also_by(shape.columns.add("key", Kind::JSON));
        shape.heading.is_fixed = true;
        shape.heading.is_always_identified = true;
        let mut rel = self.source(domain.holder, shape);
        let mut key = rel.get.first;
        // Several may ask for the same.
        if domain.holder == Holder::Askers {
            key = self.distinct_rows(&mut rel, &[key])[0];
        }
        Keyed { rel, domain, key, copies: HashMap::new() }
    }

    /// An expression with each outer column taken from the key.
    fn with_copies(&mut self, keyed: &mut Keyed<'_>, expr: &Expr) -> Expr {
        expr.substitute(&mut |column| {
            let Some(at) = keyed.domain.order.iter().position(|outer| *outer == column) else {
                return Expr::Column(column);
            };
            Expr::Column(*keyed.copies.entry(column).or_insert_with(|| {
                let copy = self.copy_of(column);
                self.push(&mut keyed.rel, Op::Map(copy, element(keyed.key, at)));
                copy
            }))
        })
    }

    /// Adds a step, so that it works on the rows of each key apart.
    fn carry_key(&mut self, keyed: &mut Keyed<'_>, mut step: Step) {
        if let Some(expr) = step.op.expr_mut() {
            *expr = self.with_copies(keyed, expr);
        }
        let domain = keyed.domain;
        let is_right_keyed = step.op.reads_any(&domain.outer);
        match &mut step.op {
            Op::Join(join) if is_right_keyed || join.outer[1] => {
                let ours = keyed.key;
                let theirs = self.key_in_place(&mut join.right, domain);
                join.keys[0].push(ours);
                join.keys[1].push(theirs);
                if let Matched::Last(order) = &mut join.matched {
                    *order = ascending(&join.right.identity());
                }
                let pads_left = join.outer[1];
                self.append(&mut keyed.rel, [step]);
                if pads_left {
                    let key = self.column_for(
                        &mut keyed.rel,
                        either(Expr::Column(ours), Expr::Column(theirs)),
                        None,
                    );
                    keyed.move_key(key);
                }
            }
            Op::Union(union) => {
                let sources = [Some(keyed.key), Some(self.key_in_place(&mut union.right, domain))];
                let key = self.columns.add_for_both("key", sources);
                union.columns.push((key, sources));
                self.identify_union(union, &keyed.rel);
                self.append(&mut keyed.rel, [step]);
                keyed.move_key(key);
            }
            Op::Recursion(recursion) => {
                let key = self.carry_through_rounds(recursion, keyed);
                self.append(&mut keyed.rel, [step]);
                keyed.move_key(key);
            }
            // A key that has no rows still has its one group.
            Op::Reduce(reduce) if reduce.keys.is_empty() => {
                let counts = self.set_counts_apart(reduce);
                let mut theirs = vec![keyed.key];
                self.append_for_each_key(&mut keyed.rel, step, &mut theirs);
                let groups = std::mem::replace(keyed, self.values_of(domain)).rel;
                self.join_by_keys(&mut keyed.rel, groups, [vec![keyed.key], theirs], None, JoinKind::Lookup);
                self.append(&mut keyed.rel, counts);
            }
            _ => {
                let mut keys = vec![keyed.key];
                self.append_for_each_key(&mut keyed.rel, step, &mut keys);
                keyed.move_key(keys[0]);
            }
        }
    }

    fn key_in_place(&mut self, rel: &mut Rel, domain: &Domain) -> ColumnId {
        let key;
        (*rel, key) =
            self.for_each_value(Rel { get: rel.get.clone(), steps: std::mem::take(&mut rel.steps) }, domain);
        key
    }

    /// Makes the key one more of a recursion's values, and returns its column among those that come out.
    fn carry_through_rounds(&mut self, recursion: &mut Recursion, start: &Keyed<'_>) -> ColumnId {
        // The column after those of a round's source has been kept free for this.
        let mut get = recursion.round.get.clone();
        let key = get.columns().end;
        let shape = Arc::make_mut(&mut get.shape);
        shape.columns.add("key", Kind::JSON);
        shape.width += 1;
        let mut round = Keyed { rel: Rel::of(get), domain: start.domain, key, copies: HashMap::new() };
        for step in std::mem::take(&mut recursion.round.steps) {
            self.carry_key(&mut round, step);
        }
        let output = self.columns.add("key", Kind::JSON);
        recursion.round = round.rel;
        recursion.start.push(start.key);
        recursion.results.push(round.key);
        recursion.outputs.push(output);
        output
    }

    /// Adds a step with one input that keeps the rows of different `keys` apart. A group moves them to new columns.
    pub fn append_for_each_key(&mut self, rel: &mut Rel, mut step: Step, keys: &mut Vec<ColumnId>) {
        match &mut step.op {
            Op::Reduce(reduce) => self.group_also_by(reduce, keys),
            Op::Window(window) => window.partition.extend(&*keys),
            Op::TopK(top) => top.partition.extend(&*keys),
            _ => {}
        }
        self.append(rel, [step]);
    }

    pub fn group_also_by(&mut self, reduce: &mut Reduce, keys: &mut Vec<ColumnId>) {
        let outputs = Vec::from_iter(keys.iter().map(|key| self.copy_of(*key)));
        reduce.outputs.splice(0..0, outputs.iter().copied());
        reduce.keys.splice(0..0, std::mem::replace(keys, outputs));
    }

    /// Moves the counts of a lone group to new columns. Returns the steps that fill the old ones, with 0 for no group.
    pub fn set_counts_apart(&mut self, reduce: &mut Reduce) -> Vec<Step> {
        let mut steps = Vec::new();
        for (aggregate, output) in reduce.aggregates.iter().zip(&mut reduce.outputs) {
            if aggregate.function == AggregateFn::Count {
                let count = self.copy_of(*output);
                let filled = Op::Map(std::mem::replace(output, count), either(Expr::Column(count), int(0)));
                steps.push(Step::new(filled, self.site(None)));
            }
        }
        steps
    }
}
