//! Binds `union`, `intersect` and `except`. The last two count each row's copies on each side of a union.

use indexmap::IndexSet;
use sqlparser::ast::{SetExpr, SetOperator, SetQuantifier};
use tallyflow_operators::expr::{self, Arithmetic, Comparison, Expr, Function, Kind};
use tallyflow_operators::ops::reduce::{Aggregate, AggregateFn};

use super::binder::Binder;
use super::exprs::{all, built_in, compare, int, is_positive};
use super::refusals::{count_of_columns, invalid, unsupported};
use super::scope::{Field, Rows};
use super::select::Ending;
use crate::data::Result;
use crate::logical::{ColumnId, Op, Rel, Traits, Union};

impl<'t> Binder<'t> {
    /// Binds a run of them from the left, without recursing down it.
    pub fn set_operations(&mut self, mut body: &'t SetExpr) -> Result<Rows> {
        let mut operations = Vec::new();
        while let SetExpr::SetOperation { left, op, set_quantifier, right } = body {
            operations.push((*op, *set_quantifier, &**right));
            body = left;
        }
        let mut left = self.body(body, &Ending::NONE)?;
        for (op, quantifier, written) in operations.into_iter().rev() {
            self.grow()?;
            let right = self.deeper(|binder| binder.body(written, &Ending::NONE))?;
            left = self
                .set_operation(left, op, quantifier, right)
                .map_err(|error| self.locate(error, written))?;
        }
        Ok(left)
    }

    fn set_operation(
        &mut self,
        mut left: Rows,
        op: SetOperator,
        quantifier: SetQuantifier,
        mut right: Rows,
    ) -> Result<Rows> {
        let name = match op {
            SetOperator::Union => "union",
            SetOperator::Intersect => "intersect",
            SetOperator::Except => "except",
            SetOperator::Minus => return Err(unsupported("`minus`")),
        };
        let keeps_copies = keeps_copies(quantifier)?;
        self.start_clause(name);
        self.match_columns(name, &mut left, &mut right)?;
        let sources =
            std::iter::zip(left.columns(), right.columns()).map(|(ours, theirs)| [Some(ours), Some(theirs)]);
        let mut rel = left.rel;
        let (side, mut columns) = self.union_all(&mut rel, right.rel, sources.collect());
        if name != "union" {
            columns = self.compare_sides(&mut rel, &columns, side, name == "intersect", keeps_copies);
        } else if !keeps_copies {
            columns = self.distinct_rows(&mut rel, &columns);
        }
        let fields = left.fields.into_iter().zip(columns).map(|(field, column)| Field { column, ..field });
        Ok(Rows { open: left.open, ..Rows::new(rel, fields.collect()) })
    }

    /// Gives the columns of two sides the types that suit both.
    pub fn match_columns(&mut self, operation: &str, left: &mut Rows, right: &mut Rows) -> Result<()> {
        if left.fields.len() != right.fields.len() {
            let [ours, theirs] = [left, right].map(|side| count_of_columns(side.fields.len()));
            return Err(invalid(format!(
                "the sides of `{operation}` must have as many columns, but one has {ours} and this has {theirs}"
            )));
        }
        for (ours, theirs) in left.fields.iter_mut().zip(&mut right.fields) {
            let written = [as_written(&left.rel, ours.column), as_written(&right.rel, theirs.column)];
            let mut unified = written.clone();
            self.unify(unified.iter_mut().collect())?;
            for (((field, rel), old), new) in
                [(ours, &mut left.rel), (theirs, &mut right.rel)].into_iter().zip(written).zip(unified)
            {
                if new != old {
                    field.column = self.column_for(rel, new, Some(&field.name));
                }
            }
        }
        Ok(())
    }

    /// Follows some rows with others. Returns the column that tells the sides apart, and one for each pair of sources.
    pub fn union_all(
        &mut self,
        left: &mut Rel,
        right: Rel,
        sources: Vec<[Option<ColumnId>; 2]>,
    ) -> (ColumnId, Vec<ColumnId>) {
        let side = self.columns.add("side", Kind::INT);
        let mut union = Union { right, side, columns: Vec::new(), identity: Vec::new() };
        for sources in sources {
            let label = sources[0].map(|ours| self.columns.labels[ours].clone()).unwrap_or_default();
            union.columns.push((self.columns.add_for_both(&label, sources), sources));
        }
        let columns = union.columns.iter().map(|(column, _)| *column).collect();
        self.identify_union(&mut union, left);
        self.push(left, Op::Union(union.into()));
        (side, columns)
    }

    /// Gives a union columns for the identity of either side, which the two share.
    pub fn identify_union(&mut self, union: &mut Union, left: &Rel) {
        let sides = [left.identity(), union.right.identity()];
        union.identity = vec![union.side];
        for at in 0..sides[0].len().max(sides[1].len()) {
            let sources = sides.each_ref().map(|identity| identity.get(at).copied());
            let column = self.columns.add_for_both("identity", sources);
            self.columns.traits[column] = Traits::default();
            union.columns.push((column, sources));
            union.identity.push(column);
        }
    }

    /// Gives one row for each value of some columns, and returns where those then are.
    pub fn distinct_rows(&mut self, rel: &mut Rel, columns: &[ColumnId]) -> Vec<ColumnId> {
        self.count_rows_by(rel, columns, Vec::new())
    }

    fn count_rows_by(
        &mut self,
        rel: &mut Rel,
        columns: &[ColumnId],
        counts: Vec<(Aggregate, ColumnId)>,
    ) -> Vec<ColumnId> {
        let mut keys = IndexSet::<ColumnId>::from_iter(columns.iter().copied());
        // With no key at all, there would be a group even of no rows.
        if keys.is_empty() {
            keys.insert(self.column_for(rel, int(0), None));
        }
        let outputs = self.reduce(rel, keys.iter().copied().collect(), counts, Vec::new());
        columns.iter().filter_map(|column| Some(outputs[keys.get_index_of(column)?])).collect()
    }

    fn compare_sides(
        &mut self,
        rel: &mut Rel,
        columns: &[ColumnId],
        side: ColumnId,
        wants_both: bool,
        keeps_copies: bool,
    ) -> Vec<ColumnId> {
        let counts = [1, 0].map(|other| {
            let is_ours =
                self.column_for(rel, Expr::apply(Function::NullIf, [Expr::Column(side), int(other)]), None);
            self.aggregate_of(AggregateFn::Count, Some(is_ours))
        });
        let [left, right] = counts.each_ref().map(|(_, count)| *count);
        let columns = self.count_rows_by(rel, columns, counts.into());
        let both = [left, right].map(Expr::Column);
        if keeps_copies {
            let op = if wants_both {
                expr::Op::Apply(Function::Least)
            } else {
                expr::Op::Arithmetic(vec![Arithmetic::Subtract])
            };
            let copy = self.columns.add("copy", Kind::INT);
            self.flatten(rel, built_in("generate_series", [int(1), Expr::call(op, both)]), copy);
        } else {
            let on_the_right = compare(
                Expr::Column(right),
                if wants_both { Comparison::Greater } else { Comparison::Equal },
                int(0),
            );
            self.push(rel, Op::Filter(all(vec![is_positive(left), on_the_right])));
        }
        columns
    }
}

pub(super) fn keeps_copies(quantifier: SetQuantifier) -> Result<bool> {
    match quantifier {
        SetQuantifier::All => Ok(true),
        SetQuantifier::Distinct | SetQuantifier::None => Ok(false),
        _ => Err(unsupported("`by name`")),
    }
}

/// A column, or the constant that a query's last steps give it, which may yet take another type.
pub(super) fn as_written(rel: &Rel, column: ColumnId) -> Expr {
    let mut maps = rel
        .steps
        .iter()
        .rev()
        .map_while(|step| if let Op::Map(own, value) = &step.op { Some((own, value)) } else { None });
    let constant = maps.find(|(own, value)| **own == column && value.as_literal().is_some());
    constant.map_or(Expr::Column(column), |(_, value)| value.clone())
}
