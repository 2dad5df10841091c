//! Binds the `aggregate` stage, and the aggregates of `related`.

use std::sync::Arc;

use tallyflow_operators::expr::{self, Expr, Function, Kind};
use tallyflow_operators::ops::reduce::{Aggregate, OnFault, Phase};
use tallyflow_operators::value::{Datum, SortKey};

use super::binder::Binder;
use crate::data::Result;
use crate::front::document::{Agg, Stage};
use crate::front::expression::{AggregateCall, Parsed};
use crate::front::text::Text;
use crate::logical::{ColumnId, Demand, Heading, Lazy, Op, Reduce};

/// Why the aggregates of a stream are never lazy.
pub(super) const STREAMED: &str = "eager, since an index would hold every row of a stream";

/// The groups of a Reduce.
pub(super) struct Grouping<'a> {
    pub names: &'a [Text],
    pub keys: Vec<ColumnId>,
    pub demand: Demand,
    /// What the statistics call that demand.
    pub regime: String,
}

impl Binder<'_> {
    /// It is lazy if it has `max_groups`, unless the `later` stages need every group anyway.
    pub(super) fn aggregate(
        &mut self,
        names: &[Text],
        aggs: &[Agg],
        max_groups: Option<usize>,
        later: &[Stage],
    ) -> Result<()> {
        let calls = self.parse_aggs(aggs)?;
        let keys = self.columns_of(names)?;
        let mut demand = Demand::All;
        let regime = match (max_groups, later.iter().find(|stage| !stage.takes_rows_singly())) {
            _ if self.is_final => "final".into(),
            _ if keys.is_empty() => "global".into(),
            (None, _) => "eager".into(),
            _ if self.heading().only_grows => STREAMED.into(),
            _ if self.is_in_input() => "eager, since another stage reads every group".into(),
            (Some(_), Some(stage)) => format!("eager, since `{}` needs every group", stage.op),
            (Some(max_groups), None) => {
                demand = Demand::Readers;
                self.lazy = Some(Lazy { keys: keys.len(), max_groups });
                "lazy".into()
            }
        };
        self.reduce(Grouping { names, keys, demand, regime }, &names_of(aggs), &calls)?;
        self.order_by_identity();
        Ok(())
    }

    /// Adds a Reduce, whose columns are the keys and then the aggregates.
    pub(super) fn reduce(
        &mut self,
        grouping: Grouping<'_>,
        results: &[&Text],
        calls: &[AggregateCall],
    ) -> Result<()> {
        let Grouping { names, keys, demand, regime } = grouping;
        self.current.regime = Some(regime);

        let aggregates = self.aggregates(results, calls)?;
        let order = self.order_for(&aggregates);

        let mut heading = Heading { is_fixed: true, only_grows: self.is_final, ..Heading::default() };
        for (name, key) in names.iter().zip(&keys) {
            let column = self.columns.add_like(*key);
            self.columns.labels[column] = name.value.as_str().into();
            self.columns.traits[column].is_scalar = false;
            heading.named.push((name.value.as_str().into(), column));
            heading.identify_also_by(column);
        }
        // A group's errors show its key, and come after those of its rows.
        self.current.input = (!keys.is_empty()).then(|| Arc::new(heading.clone()));
        self.current.formula = None;
        self.current.phase += 1;
        for (name, aggregate) in results.iter().zip(&aggregates) {
            heading.named.push((name.value.as_str().into(), self.result_of(aggregate, &name.value)));
        }
        let outputs = heading.named.iter().map(|(_, column)| *column).collect();
        self.rows.heading = Arc::new(heading);
        self.rows.helpers.clear();

        let sites = results.iter().map(|name| self.site(Some(&name.value))).collect();
        let on_fault = if self.skips_errors { OnFault::Blank(sites) } else { OnFault::Report(sites) };
        let reduce = Reduce {
            keys,
            aggregates,
            outputs,
            order,
            on_fault,
            phase: Phase::Only,
            demand,
            bucket: None,
            session: None,
        };
        self.push(Op::Reduce(reduce), None);

        Ok(())
    }

    /// Binds each call, and computes its input. Calls with the same input share it.
    fn aggregates(&mut self, names: &[&Text], calls: &[AggregateCall]) -> Result<Vec<Aggregate>> {
        let mut aggregates = Vec::new();
        let mut inputs = Vec::<(Expr, ColumnId)>::new();
        for (name, call) in names.iter().zip(calls) {
            self.current.formula = Some(name.value.clone());
            let argument = self.bind_part(&call.argument)?;
            let filter = self.bind_part(&call.filter)?;
            let mut column = None;
            if let Some(input) = self.aggregate_input(call, argument, filter) {
                column = inputs.iter().find(|(known, _)| same_input(known, &input)).map(|(_, known)| *known);
                if column.is_none() {
                    let computed = self.column_for(input.clone(), &name.value);
                    inputs.push((input, computed));
                    column = Some(computed);
                }
            }
            aggregates.push(Aggregate { function: call.function.clone(), column, distinct: call.distinct });
        }
        Ok(aggregates)
    }

    fn bind_part(&mut self, part: &Option<Parsed>) -> Result<Option<Expr>> {
        part.as_ref().map(|part| self.bind(part)).transpose()
    }

    /// A new column for an aggregate's result.
    pub(super) fn result_of(&mut self, aggregate: &Aggregate, label: &str) -> ColumnId {
        let result =
            |kinds: &[Kind]| aggregate.function.kind(aggregate.column.map_or(Kind::INT, |at| kinds[at]));
        self.columns.add_both(label, result(&self.columns.kinds), result(&self.columns.apparent))
    }

    /// The order of the rows, if any of these aggregates follows it.
    pub(super) fn order_for(&self, aggregates: &[Aggregate]) -> Vec<SortKey> {
        let is_needed = aggregates.iter().any(|aggregate| aggregate.function.follows_row_order());
        if is_needed { self.heading().order.clone() } else { Vec::new() }
    }

    pub(super) fn parse_aggs(&self, aggs: &[Agg]) -> Result<Vec<AggregateCall>> {
        aggs.iter().map(|agg| AggregateCall::parse(agg, self.language)).collect()
    }

    /// What each row gives an aggregate: null where its filter does not hold, and an error in place of a
    /// value that it cannot take. `None` if it counts every row.
    pub(super) fn aggregate_input(
        &mut self,
        call: &AggregateCall,
        mut argument: Option<Expr>,
        filter: Option<Expr>,
    ) -> Option<Expr> {
        if let Some(need) = call.function.needs()
            && let Some(value) = argument.take_if(|value| !need.is_met_by(value.kind(self.columns.known())))
        {
            let required = Expr::apply(Function::Require(need, call.function.name().into()), [value]);
            self.warn_if_hopeless(&required);
            argument = Some(required);
        }
        match filter {
            Some(filter) => {
                Some(only_if(filter, argument.unwrap_or_else(|| Expr::literal(Datum::Bool(true)))))
            }
            None => argument,
        }
    }
}

pub(super) fn names_of(aggs: &[Agg]) -> Vec<&Text> {
    aggs.iter().map(|agg| &agg.name).collect()
}

/// Whether two aggregates can share an input. The checks of their types may differ in the name that they blame.
pub(super) fn same_input(one: &Expr, other: &Expr) -> bool {
    let (Expr::Call(our_op, ours), Expr::Call(their_op, theirs)) = (one, other) else { return one == other };
    let same_op = match (our_op, their_op) {
        (expr::Op::Apply(Function::Require(ours, _)), expr::Op::Apply(Function::Require(theirs, _))) => {
            ours == theirs
        }
        _ => our_op == their_op,
    };
    same_op
        && ours.len() == theirs.len()
        && ours.iter().zip(theirs).all(|(ours, theirs)| same_input(ours, theirs))
}

/// `value` where `condition` holds, and null elsewhere.
pub(super) fn only_if(condition: Expr, value: Expr) -> Expr {
    Expr::call(expr::Op::Case, [condition, value, Expr::null()])
}
