//! Subqueries in expressions. Each becomes a test for a row, or a value over one row, and is then joined to the rows.

use std::collections::BTreeSet;

use sqlparser::ast;
use tallyflow_operators::expr::{self, Comparison, Expr, Function};
use tallyflow_operators::ops::join::Matched;
use tallyflow_operators::ops::reduce::AggregateFn;
use tallyflow_operators::value::fault::{Cause, Fault};

use super::aggregates::array_of;
use super::binder::Binder;
use super::equalities::{as_column, equated};
use super::exprs::{
    all, any, built_in, choose, compare, either, int, is_constant, is_null, is_positive, raise, truth, tuple,
};
use super::join::JoinKind;
use super::level::Subquery;
use super::refusals::{count_of_columns, invalid};
use super::scope::Rows;
use super::steps::{inline_last_maps, is_one_row, lone_group};
use crate::data::Result;
use crate::logical::{ColumnId, Op, Rel, Scalars, Step};

impl<'t> Binder<'t> {
    /// Binds a query within a clause, which then goes on.
    pub fn subquery(&mut self, query: &'t ast::Query) -> Result<Rows> {
        let clause = self.clause;
        let rows = self.query(query)?;
        self.clause = clause;
        Ok(rows)
    }

    fn subquery_of_one_column(&mut self, query: &'t ast::Query) -> Result<(Rows, ColumnId)> {
        let rows = self.subquery(query)?;
        match rows.columns()[..] {
            [column] => Ok((rows, column)),
            ref columns => Err(invalid(format!(
                "this subquery must give 1 column, not {}",
                count_of_columns(columns.len())
            ))),
        }
    }

    /// The column that stands for a subquery, whose values are like those of an expression.
    pub fn stand_in(&mut self, label: &str, like: &Expr, subquery: Subquery) -> Expr {
        let column = match like {
            Expr::Column(column) => self.copy_of(*column),
            _ => self.columns.add_for(label, like),
        };
        self.columns.labels[column] = label.into();
        self.subqueries.insert(column, subquery);
        Expr::Column(column)
    }

    /// Ends a relation with some aggregates of all its rows, and returns their results.
    pub fn totals<const N: usize>(
        &mut self,
        rel: &mut Rel,
        calls: [(AggregateFn, Option<ColumnId>); N],
    ) -> [ColumnId; N] {
        let aggregates = calls.map(|(function, column)| self.aggregate_of(function, column));
        let results = aggregates.each_ref().map(|(_, result)| *result);
        self.reduce(rel, Vec::new(), aggregates.into(), Vec::new());
        results
    }

    pub fn exists(&mut self, query: &'t ast::Query) -> Result<Expr> {
        let mut rel = self.subquery(query)?.rel;
        let leaves_some_row = |step: &mut Step| match &step.op {
            Op::TopK(top) => top.skip == 0 && top.limit > 0,
            op => matches!(op, Op::Map(..)),
        };
        while rel.steps.pop_if(leaves_some_row).is_some() {}
        Ok(self.stand_in("exists", &truth(true), Subquery::Exists(rel)))
    }

    pub fn scalar_subquery(&mut self, query: &'t ast::Query) -> Result<Expr> {
        let (Rows { mut rel, fields, .. }, column) = self.subquery_of_one_column(query)?;
        let outer = rel.outer_columns();
        let subquery = if lone_group(&rel, |op| matches!(op, Op::Map(..))).is_some() {
            let mut value = [Expr::Column(column)];
            inline_last_maps(&mut rel, &mut value);
            let [value] = value;
            Subquery::Row(rel, value)
        } else if !outer.is_empty() && has_one_row_at_most(&rel, &outer) {
            Subquery::Lookup(rel, column)
        } else {
            let [count, value] =
                self.totals(&mut rel, [(AggregateFn::Count, None), (AggregateFn::Min, Some(column))]);
            let fault =
                Fault::new(Cause::InvalidValue, "a subquery that is used as a value gives more than one row");
            let has_many = compare(Expr::Column(count), Comparison::Greater, int(1));
            Subquery::Row(rel, choose(has_many, raise(&fault), Expr::Column(value)))
        };
        Ok(self.stand_in(&fields[0].name, &Expr::Column(column), subquery))
    }

    /// `array(select …)`.
    pub fn array_subquery(&mut self, query: &'t ast::Query) -> Result<Expr> {
        let (Rows { mut rel, order, .. }, column) = self.subquery_of_one_column(query)?;
        let input = self.column_for(&mut rel, tuple([Expr::Column(column)]), None);
        let (aggregate, list) = self.aggregate_of(AggregateFn::List, Some(input));
        self.reduce(&mut rel, Vec::new(), vec![(aggregate, list)], order);
        let values =
            either(Expr::apply(Function::InOrder(Vec::new()), [Expr::Column(list)]), built_in("array", []));
        let value = array_of(values, self.columns.apparent[column]);
        Ok(self.stand_in("array", &value.clone(), Subquery::Row(rel, value)))
    }

    /// Whether a subquery has a row for which something holds of its comparison with a `subject`.
    pub fn has_match(
        &mut self,
        subject: Vec<Expr>,
        comparison: Comparison,
        query: &'t ast::Query,
        holds: fn(Expr) -> Expr,
    ) -> Result<Expr> {
        let rows = self.subquery(query)?;
        let values = Vec::from_iter(rows.columns().into_iter().map(Expr::Column));
        let mut test = [holds(self.compare_rows(subject, comparison, values)?)];
        let mut rel = rows.rel;
        inline_last_maps(&mut rel, &mut test);
        for part in test[0].conjuncts() {
            self.push(&mut rel, Op::Filter(part.clone()));
        }
        Ok(self.stand_in("exists", &truth(true), Subquery::Exists(rel)))
    }

    /// `x in (select …)` or `x < any (select …)`. Without a match, it is null if some comparison is.
    pub fn any_of_subquery(
        &mut self,
        subject: &'t ast::Expr,
        comparison: Comparison,
        query: &'t ast::Query,
    ) -> Result<Expr> {
        use AggregateFn::{Count, Max, Min};
        let or_null =
            |is_found: Expr, is_unknown: Expr| any(vec![is_found, all(vec![is_unknown, Expr::null()])]);
        let subject = self.row(subject)?;
        let [value] = &subject[..] else {
            let is_found = self.has_match(subject.clone(), comparison, query, |test| test)?;
            return Ok(or_null(is_found, self.has_match(subject, comparison, query, is_null)?));
        };
        let (Rows { mut rel, .. }, column) = self.subquery_of_one_column(query)?;
        let has_null = |rows, values| compare(Expr::Column(rows), Comparison::Greater, Expr::Column(values));
        if comparison == Comparison::Equal {
            let [rows, values] = self.totals(&mut rel, [(Count, None), (Count, Some(column))]);
            let is_unknown =
                any(vec![has_null(rows, values), all(vec![is_null(value.clone()), is_positive(rows)])]);
            let is_unknown = self.stand_in("in", &truth(true), Subquery::Row(rel, is_unknown));
            return Ok(or_null(self.has_match(subject, comparison, query, |test| test)?, is_unknown));
        }
        // Any other comparison holds for some value only if it does for the least or for the greatest.
        let calls = [(Count, None), (Count, Some(column)), (Min, Some(column)), (Max, Some(column))];
        let [rows, values, least, greatest] = self.totals(&mut rel, calls);
        let extremes = match comparison {
            Comparison::Less | Comparison::LessOrEqual => vec![greatest],
            Comparison::Greater | Comparison::GreaterOrEqual => vec![least],
            _ => vec![least, greatest],
        };
        let tests = extremes
            .into_iter()
            .map(|extreme| self.apply(expr::Op::Compare(comparison), [value.clone(), Expr::Column(extreme)]));
        let is_found = any(tests.collect::<Result<_>>()?);
        let test = choose(is_positive(rows), or_null(is_found, has_null(rows, values)), truth(false));
        Ok(self.stand_in("any", &truth(true), Subquery::Row(rel, test)))
    }

    /// The columns that an expression reads, with those that its subqueries read from outside in place of theirs.
    pub fn columns_read(&self, expr: &Expr) -> BTreeSet<ColumnId> {
        let mut read = BTreeSet::new();
        let mut pending = Vec::from_iter(expr.columns());
        while let Some(column) = pending.pop() {
            match self.subqueries.get(&column) {
                None => _ = read.insert(column),
                Some(Subquery::Joined(value)) => pending.extend(value.columns()),
                Some(Subquery::Exists(rel) | Subquery::Lookup(rel, _)) => pending.extend(rel.outer_columns()),
                Some(Subquery::Row(rel, value)) => {
                    pending.extend(rel.outer_columns());
                    pending.extend(value.columns().filter(|column| !rel.brings(*column)));
                }
            }
        }
        read
    }

    /// Joins an expression's subqueries to some rows, and returns it in the columns that those then have.
    pub fn join_subqueries(&mut self, rel: &mut Rel, expr: &Expr) -> Expr {
        expr.substitute(&mut |column| {
            let Some(subquery) = self.subqueries.remove(&column) else { return Expr::Column(column) };
            let value = self.join_subquery(rel, subquery);
            self.subqueries.insert(column, Subquery::Joined(value.clone()));
            value
        })
    }

    fn join_subquery(&mut self, rel: &mut Rel, subquery: Subquery) -> Expr {
        let (mut rows, value, kind) = match subquery {
            Subquery::Joined(value) => return value,
            Subquery::Lookup(rows, column) => (rows, Expr::Column(column), JoinKind::Lookup),
            Subquery::Row(rows, value) => (rows, value, JoinKind::Inner),
            Subquery::Exists(mut rows) => {
                let [count] = self.totals(&mut rows, [(AggregateFn::Count, None)]);
                (rows, is_positive(count), JoinKind::Inner)
            }
        };
        // What it is compared with may have subqueries too.
        rows.change_exprs(&mut |expr| self.join_subqueries(rel, expr));
        let value = self.join_subqueries(rel, &value);
        if is_one_row(&rows) {
            return value;
        }
        if kind == JoinKind::Lookup || !rows.outer_columns().is_empty() {
            self.join_lateral(rel, rows, kind);
            return value;
        }
        let own = rows.own_columns();
        let mut scalars = Scalars { right: rows, columns: Vec::new() };
        let value = self.over_scalars(&value, &own, &mut scalars);
        self.push(rel, Op::Scalars(scalars.into()));
        value
    }

    /// Makes scalars of the largest parts of a value that read only a subquery's `own` columns, and cannot fail. A row
    /// is then evaluated again only when one of those changes.
    fn over_scalars(&mut self, value: &Expr, own: &BTreeSet<ColumnId>, scalars: &mut Scalars) -> Expr {
        let is_own = !is_constant(value) && value.columns().all(|column| own.contains(&column));
        if is_own && !value.can_fail(self.columns.known()) {
            let theirs = self.column_for(&mut scalars.right, value.clone(), None);
            let ours = self.copy_of(theirs);
            self.columns.traits[ours].is_scalar = true;
            scalars.columns.push((ours, theirs));
            return Expr::Column(ours);
        }
        let Expr::Call(op, operands) = value else { return value.clone() };
        Expr::Call(
            op.clone(),
            operands.iter().map(|operand| self.over_scalars(operand, own, scalars)).collect(),
        )
    }
}

/// Whether a limit says so, or tests fix all of its identity for any one value of the `outer` columns.
fn has_one_row_at_most(rel: &Rel, outer: &BTreeSet<ColumnId>) -> bool {
    let mut loose = rel.identity();
    for step in rel.steps.iter().rev() {
        match &step.op {
            Op::TopK(top) if top.partition.is_empty() && top.ties.is_none() && top.limit <= 1 => return true,
            Op::Filter(test) => {
                for [one, other] in
                    equated(test).into_iter().flat_map(|[a, b]| [[a.clone(), b.clone()], [b, a]])
                {
                    if other.columns().all(|column| outer.contains(&column)) {
                        loose.retain(|column| Some(*column) != as_column(&one));
                    }
                }
            }
            Op::Map(..) | Op::Scalars(_) | Op::Domain(_) | Op::Window(_) | Op::TopK(_) => {}
            Op::Join(join) if !join.outer[1] && join.matched != Matched::Pairs => {}
            _ => break,
        }
    }
    loose.is_empty()
}
