//! Binds a table of `with recursive` that reads itself: a first part, `union`, and a part that reads the last round.

use sqlparser::ast::{SetExpr, SetOperator};
use tallyflow_operators::expr::Kind;

use super::binder::Binder;
use super::level::CommonTable;
use super::refusals::{forbid, invalid, unsupported};
use super::scope::{Field, Rows};
use super::select::Ending;
use super::sets::keeps_copies;
use crate::data::Result;
use crate::logical::{Holder, Op, Recursion, Rel, Shape};

impl<'t> Binder<'t> {
    pub fn recursion(&mut self, table: &CommonTable<'t>) -> Result<Rows> {
        let query = &table.written.query;
        let rows = self.with_common_tables(query, |binder| {
            forbid([
                ("order by", query.order_by.is_some()),
                ("limit", query.limit_clause.is_some() || query.fetch.is_some()),
            ])?;
            match &*query.body {
                SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right }
                    if !table.is_named_in(left) =>
                {
                    binder.rounds(table, left, right, !keeps_copies(*set_quantifier)?)
                }
                _ => Err(invalid(
                    "it must be a query that does not read it, then `union`, and then one that does",
                )),
            }
        });
        rows.map_err(|error| match error.span() {
            Some(_) => error,
            None => error
                .about(format_args!("the recursive table `{}`", table.name))
                .at(&self.place(&table.written.alias.name)),
        })
    }

    fn rounds(
        &mut self,
        table: &CommonTable<'t>,
        first: &'t SetExpr,
        next: &'t SetExpr,
        is_distinct: bool,
    ) -> Result<Rows> {
        let mut start = self.body(first, &Ending::NONE)?;
        self.rename(&mut start.fields, &table.written.alias, !start.open.is_empty())?;
        let mut fields = Vec::from_iter(
            start
                .fields
                .iter()
                .map(|field| Field { name: field.name.clone(), column: self.copy_of(field.column) }),
        );

        // A round is first bound as if it gave the types that it starts from. If it does not, it relies on none.
        let mut round = self.round(table, &fields, next, &mut start)?;
        let pairs = || {
            start
                .fields
                .iter()
                .zip(&round.fields)
                .map(|(ours, theirs)| [Some(ours.column), Some(theirs.column)])
        };
        let outputs = Vec::from_iter(
            pairs().zip(&fields).map(|(sources, field)| self.columns.add_for_both(&field.name, sources)),
        );
        let has_widened = fields
            .iter()
            .zip(&outputs)
            .any(|(field, output)| self.columns.kinds[field.column] != self.columns.kinds[*output]);
        for (field, output) in fields.iter_mut().zip(&outputs) {
            field.column = *output;
            if has_widened {
                self.columns.kinds[*output] = Kind::ANY;
            }
        }
        if has_widened {
            round = self.round(table, &fields, next, &mut start)?;
        }
        require_steps_of_round(&round.rel)?;

        let number = self.columns.add("copy", Kind::INT);
        let recursion = Recursion {
            start: start.columns(),
            results: round.columns(),
            round: round.rel,
            is_distinct,
            outputs: [number].into_iter().chain(outputs).collect(),
        };
        self.start_clause("with recursive");
        self.push(&mut start.rel, Op::Recursion(recursion.into()));
        Ok(Rows { open: start.open, ..Rows::new(start.rel, fields) })
    }

    /// Binds the part that reads the last round, whose columns are like some fields.
    fn round(
        &mut self,
        table: &CommonTable<'t>,
        fields: &[Field],
        written: &'t SetExpr,
        start: &mut Rows,
    ) -> Result<Rows> {
        self.common_tables.push(CommonTable {
            last_round: Some(fields.to_vec()),
            is_read: true,
            ..table.clone()
        });
        let mut round = self.body(written, &Ending::NONE)?;
        self.common_tables.pop();
        self.match_columns("union", start, &mut round)?;
        Ok(round)
    }

    pub fn last_round(&mut self, fields: &[Field]) -> Rows {
        let mut shape = Shape::default();
        shape.columns.import(&self.columns, fields.iter().map(|field| field.column));
        shape.heading.identity = (0..fields.len()).collect();
        shape.heading.is_fixed = true;
        let rel = self.source(Holder::LastRound, shape);
        // The next column is for a key, should the recursion turn out to be run for each row of another query.
        self.columns.add("key", Kind::JSON);
        let fields = fields
            .iter()
            .zip(rel.get.columns())
            .map(|(field, column)| Field { name: field.name.clone(), column });
        let fields = fields.collect();
        Rows::new(rel, fields)
    }
}

/// Whether a relation reads the last round of a recursion that it is not itself the whole of.
fn reads_last_round(rel: &Rel) -> bool {
    let mut within = rel
        .steps
        .iter()
        .filter(|step| !matches!(step.op, Op::Recursion(_)))
        .filter_map(|step| step.op.right());
    rel.get.shape.holder == Holder::LastRound || within.any(reads_last_round)
}

/// Refuses a round in which a row's successors would depend on the other rows of that round.
fn require_steps_of_round(round: &Rel) -> Result<()> {
    const ELSEWHERE: &str = "reading it twice, in a subquery, or on the optional side of an outer join";
    if round.get.shape.holder != Holder::LastRound {
        return Err(unsupported(ELSEWHERE));
    }
    for step in &round.steps {
        let what = match &step.op {
            op if op.right().is_some_and(reads_last_round) && !matches!(op, Op::Recursion(_)) => {
                return Err(unsupported(ELSEWHERE));
            }
            Op::Map(..) | Op::Filter(_) | Op::FlatMap(_) | Op::Scalars(_) => continue,
            Op::Join(join) if !join.outer[1] => continue,
            Op::Join(_) => "a full join",
            Op::Reduce(_) => "an aggregate or `distinct`",
            Op::Window(_) | Op::Sheet(_) => "a window function",
            Op::TopK(_) => "a limit",
            Op::Domain(_) => "a subquery that is tied to its rows by more than equalities",
            _ => "a further set operation",
        };
        return Err(unsupported(format_args!("{what} in its recursive part")));
    }
    Ok(())
}
