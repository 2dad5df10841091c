//! Adds the plainest steps to a relation, and starts relations that read no table.

use std::sync::Arc;

use tallyflow_operators::expr::{self, Expr, Function, Kind, Need};
use tallyflow_operators::ops::reduce::{Aggregate, AggregateFn, OnFault, Phase};
use tallyflow_operators::value::SortKey;

use super::binder::Binder;
use super::exprs::replaced;
use super::level::OrderKey;
use crate::logical::{
    ColumnId, Demand, FlatMap, Get, Holder, Op, Reduce, Rel, Shape, Step, ascending, total_order,
};

/// The most terms that an expression may come to have by taking in the formulas of the columns that it reads.
const LARGEST_INLINED: usize = 256;

impl Binder<'_> {
    pub fn push(&mut self, rel: &mut Rel, op: Op) {
        let formula = if let Op::Map(column, _) = &op { self.names.get(column).cloned() } else { None };
        let site = self.site(formula.as_deref());
        rel.steps.push(Step::new(op, site));
    }

    /// Moves some steps of another relation to the end of this one.
    pub fn append(&mut self, rel: &mut Rel, steps: impl IntoIterator<Item = Step>) {
        for mut step in steps {
            // A relation's sites are in the order of its steps. A domain's readers know it by its own.
            if !matches!(step.op, Op::Domain(_)) {
                self.sites.push(self.sites[step.site].clone());
                step.site = self.sites.len() - 1;
            }
            rel.steps.push(step);
        }
    }

    /// Rows that the plan itself provides.
    pub fn source(&mut self, holder: Holder, shape: Shape) -> Rel {
        let shape = Shape { holder, width: shape.columns.len(), ..shape };
        let site = self.site(None);
        Rel::of(Get::new("", Arc::new(shape), site, &mut self.columns))
    }

    /// One row, with no columns: what there is to say of no rows at all.
    pub fn one_row(&mut self) -> Rel {
        let mut shape = Shape::default();
        shape.heading.is_fixed = true;
        let mut rel = self.source(Holder::Nothing, shape);
        self.reduce(&mut rel, Vec::new(), Vec::new(), Vec::new());
        rel
    }

    /// A column of a relation that has an expression's values. It is computed, unless there is one.
    pub fn column_for(&mut self, rel: &mut Rel, value: Expr, name: Option<&str>) -> ColumnId {
        let value = self.join_subqueries(rel, &value);
        let column = match value {
            Expr::Column(column) if rel.brings(column) => return column,
            Expr::Column(outer) => self.copy_of(outer),
            _ => match computed(rel, &value) {
                Some(column) => return column,
                None => self.columns.add_for(name.unwrap_or("key"), &value),
            },
        };
        self.names.extend(name.map(|name| (column, name.into())));
        self.push(rel, Op::Map(column, value));
        column
    }

    /// A new column for the values of another, in other rows.
    pub fn copy_of(&mut self, column: ColumnId) -> ColumnId {
        let copy = self.columns.add_like(column);
        self.columns.traits[copy].is_scalar = false;
        self.names.extend(self.names.get(&column).cloned().map(|name| (copy, name)));
        copy
    }

    pub fn columns_for(&mut self, rel: &mut Rel, values: impl IntoIterator<Item = Expr>) -> Vec<ColumnId> {
        values.into_iter().map(|value| self.column_for(rel, value, None)).collect()
    }

    /// What an order's key sorts by, heeding any order that its column has of its own.
    pub fn sorted_value(&self, value: Expr) -> Expr {
        match value {
            Expr::Column(column) if let Some(order) = &self.columns.traits[column].order => {
                Expr::apply(order.clone(), [value])
            }
            _ => value,
        }
    }

    pub fn sort_keys(&mut self, rel: &mut Rel, keys: &[OrderKey]) -> Vec<SortKey> {
        let mut sorted = Vec::new();
        for &OrderKey { ref value, descending, nulls_first } in keys {
            let column = self.column_for(rel, self.sorted_value(value.clone()), None);
            sorted.push(SortKey { column, descending, nulls_first });
        }
        total_order(&sorted, &[])
    }

    /// A value, where it is as an operation needs it. Anywhere else it is an error.
    pub fn required(&self, value: Expr, need: Option<Need>, operation: &str) -> Expr {
        match need.filter(|need| !need.is_met_by(value.kind(self.columns.known()))) {
            Some(need) => Expr::apply(Function::Require(need, operation.into()), [value]),
            None => value,
        }
    }

    /// A new column for an aggregate's result.
    pub fn result_of(&mut self, function: &AggregateFn, input: Option<&Expr>) -> ColumnId {
        let [known, apparent] = [self.columns.known(), self.columns.apparently()]
            .map(|kinds| function.kind(input.map_or(Kind::INT, |input| input.kind(kinds))));
        let column = self.columns.add_both(function.name(), known, apparent);
        self.give_result_traits(column, Some(function), input);
        self.names.insert(column, function.name().into());
        column
    }

    /// Ends a relation with a Reduce, which gives each of some aggregates in its column. Returns the keys' new columns.
    pub fn reduce(
        &mut self,
        rel: &mut Rel,
        keys: Vec<ColumnId>,
        aggregates: Vec<(Aggregate, ColumnId)>,
        order: Vec<SortKey>,
    ) -> Vec<ColumnId> {
        let new_keys = Vec::from_iter(keys.iter().map(|key| self.copy_of(*key)));
        self.reduce_into(rel, keys, new_keys.clone(), aggregates, &order);
        new_keys
    }

    /// Likewise, when those columns have been chosen. An aggregate that follows the rows takes them in this `order`.
    pub fn reduce_into(
        &mut self,
        rel: &mut Rel,
        keys: Vec<ColumnId>,
        mut outputs: Vec<ColumnId>,
        aggregates: Vec<(Aggregate, ColumnId)>,
        order: &[SortKey],
    ) {
        let (aggregates, results): (Vec<_>, Vec<_>) = aggregates.into_iter().unzip();
        let mut sites = Vec::new();
        for aggregate in &aggregates {
            let site = self.site(Some(aggregate.function.name()));
            self.sites[site].phase = 1;
            self.sites[site].stands_in = true;
            sites.push(site);
        }
        let has_order = aggregates.iter().any(|aggregate| aggregate.function.follows_row_order());
        outputs.extend(results);
        let reduce = Reduce {
            order: if has_order { whole_order(rel, order) } else { Vec::new() },
            keys,
            aggregates,
            outputs,
            on_fault: OnFault::Blank(sites),
            phase: Phase::Only,
            demand: Demand::All,
            bucket: None,
            session: None,
        };
        self.push(rel, Op::Reduce(reduce));
    }

    /// An aggregate of a column, or of the rows, with a new column for its result.
    pub fn aggregate_of(&mut self, function: AggregateFn, column: Option<ColumnId>) -> (Aggregate, ColumnId) {
        let result = self.result_of(&function, column.map(Expr::Column).as_ref());
        (Aggregate { function, column, distinct: false }, result)
    }

    /// Gives a row for each element of a list, in a column. Returns that of its index.
    pub fn flatten(&mut self, rel: &mut Rel, list: Expr, element: ColumnId) -> ColumnId {
        let is_set = is_set(&list);
        let list = self.column_for(rel, list, None);
        let index =
            if is_set { self.columns.add_like(element) } else { self.columns.add("index", Kind::INT) };
        let abridged = self.columns.add("list", Kind::ANY);
        self.push(
            rel,
            Op::FlatMap(FlatMap { list, index, element, abridged, preserve_empty: false, is_set }),
        );
        index
    }
}

fn is_set(list: &Expr) -> bool {
    matches!(list, Expr::Call(expr::Op::Apply(Function::Hop(_)), _))
}

/// The total order of a relation's rows that some keys start.
pub(super) fn whole_order(rel: &Rel, keys: &[SortKey]) -> Vec<SortKey> {
    total_order(keys, &ascending(&rel.identity()))
}

/// Whether a relation is just [`Binder::one_row`].
pub(super) fn is_one_row(rel: &Rel) -> bool {
    rel.get.shape.holder == Holder::Nothing
        && matches!(&rel.steps[..], [Step { op: Op::Reduce(reduce), .. }] if reduce.outputs.is_empty())
}

/// Where a relation makes one group of all its rows, if only steps that `may_follow` do.
pub(super) fn lone_group(rel: &Rel, may_follow: impl Fn(&Op) -> bool) -> Option<usize> {
    let at = rel.steps.iter().rposition(|step| !may_follow(&step.op))?;
    matches!(&rel.steps[at].op, Op::Reduce(reduce) if reduce.keys.is_empty()).then_some(at)
}

/// The column in which a relation's rows have an expression's values already.
fn computed(rel: &Rel, value: &Expr) -> Option<ColumnId> {
    for step in rel.steps.iter().rev() {
        match &step.op {
            Op::Map(column, expr) if expr == value => return Some(*column),
            Op::Reduce(_) | Op::Union(_) | Op::Recursion(_) => break,
            Op::Join(join) if join.outer[1] => break,
            _ => {}
        }
    }
    None
}

/// Takes the computed columns off the end of a relation, and puts their formulas into the values that read them.
pub(super) fn inline_last_maps(rel: &mut Rel, values: &mut [Expr]) {
    while let Some(Step { op: Op::Map(column, formula), .. }) = rel.steps.last() {
        let inlined = Vec::from_iter(values.iter().map(|value| replaced(value, *column, formula)));
        if inlined.iter().any(|value| value.nodes().nth(LARGEST_INLINED).is_some()) {
            return;
        }
        values.clone_from_slice(&inlined);
        rel.steps.pop();
    }
}
