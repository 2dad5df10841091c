//! Plans the `aggregate` stage.

use tallyflow_operators::expr::{Expr, Function, Kind, Kinds, Op};
use tallyflow_operators::ops::reduce::{Aggregate, OnFault, ReduceSpec};
use tallyflow_operators::value::{Datum, SortKey};

use super::flow::Flow;
use super::keyed::Askers;
use super::{Binding, Lazy, NodeOp, Shape, Slot, Traits};
use crate::data::Result;
use crate::data::error::quoted_list;
use crate::front::document::{Agg, Stage, Text};
use crate::front::expression::AggregateCall;

/// Why the aggregates of a stream are never lazy.
pub(super) const STREAMED: &str = "eager, since an index would hold every row of a stream";

impl Flow<'_> {
    /// It is lazy if it has `max_groups`, unless the `later` stages need every group anyway.
    pub(super) fn aggregate(
        &mut self,
        keys: &[Text],
        aggs: &[Agg],
        max_groups: Option<usize>,
        later: &[Stage],
    ) -> Result<()> {
        let calls = self.parse_aggs(aggs)?;
        self.begin(keys.iter().chain(calls.iter().flat_map(AggregateCall::names)));
        let slots = self.partition_keys(keys)?;
        let regime = match (max_groups, later.iter().find(|stage| !stage.takes_rows_singly())) {
            _ if self.is_final() => "final".into(),
            _ if keys.is_empty() => "global".into(),
            (None, _) => "eager".into(),
            _ if self.shape.only_grows => STREAMED.into(),
            (Some(_), Some(stage)) => format!("eager, since `{}` needs every group", stage.op),
            (Some(max_groups), None) => {
                self.gate(&slots, Askers::Readers);
                self.lazy = Some(Lazy { keys: keys.len(), max_groups });
                "lazy".into()
            }
        };
        self.reduce(keys.iter().zip(slots).collect(), aggs, &calls, regime)?;
        self.heed_intrinsic_orders();
        Ok(())
    }

    /// Adds a Reduce, whose output is the keys and then the aggregates.
    pub(super) fn reduce(
        &mut self,
        keys: Vec<(&Text, SortKey)>,
        aggs: &[Agg],
        calls: &[AggregateCall],
        regime: String,
    ) -> Result<()> {
        self.current.regime = Some(regime.clone());
        let grouped = Vec::from_iter(keys.iter().map(|(_, key)| *key));
        let bucket = self.is_final().then(|| self.closing_key(&grouped)).transpose()?;
        let mut output = Shape { fixed: true, only_grows: self.is_final(), ..Shape::default() };
        let mut add_column = |name: &str, [kind, apparent]: [Kind; 2], traits| {
            let slot = output.add_slot(name, kind);
            output.apparent[slot] = apparent;
            output.traits[slot] = traits;
            output.columns.push(Binding::of_slot(name, slot));
        };
        let mut key_slots = Vec::new();
        for &(key, SortKey { column: slot, .. }) in &keys {
            add_column(
                &key.value,
                [self.shape.kinds[slot], self.shape.apparent[slot]],
                self.shape.traits[slot].clone(),
            );
            key_slots.push(slot);
        }
        let (mut aggregates, mut computed) = (Vec::new(), Vec::<(Expr, Slot)>::new());
        for (agg, call) in aggs.iter().zip(calls) {
            self.current.formula = Some(agg.name.value.clone());
            let [argument, filter] =
                [&call.argument, &call.filter].map(|part| part.as_ref().map(|part| self.bind(part)));
            let input = aggregate_input(call, argument.transpose()?, filter.transpose()?, self.shape.known());
            let column =
                input.map(|input| match computed.iter().find(|(known, _)| same_input(known, &input)) {
                    Some((_, slot)) => *slot,
                    None => {
                        let slot = self.slot_for(input.clone(), &agg.name.value);
                        computed.push((input, slot));
                        slot
                    }
                });
            let result = |kinds: &Vec<Kind>| call.function.kind(column.map_or(Kind::INT, |slot| kinds[slot]));
            add_column(
                &agg.name.value,
                [&self.shape.kinds, &self.shape.apparent].map(result),
                Traits::default(),
            );
            aggregates.push(Aggregate { function: call.function.clone(), column, distinct: call.distinct });
        }
        output.identify_by_first(keys.len());

        let mut order = self.order_for(&aggregates);
        // Reduce reads its columns where they lie, so a node goes before it only if there are steps to run.
        self.run_windows();
        if !self.steps.is_empty() {
            let mut keep = Vec::new();
            let inputs = aggregates.iter_mut().flat_map(|aggregate| &mut aggregate.column);
            for slot in key_slots.iter_mut().chain(inputs).chain(order.iter_mut().map(|key| &mut key.column))
            {
                *slot = keep.iter().position(|kept| kept == slot).unwrap_or_else(|| {
                    keep.push(*slot);
                    keep.len() - 1
                });
            }
            self.map(keep);
        }

        let group = Shape { columns: output.columns[..keys.len()].to_vec(), ..output.clone() };
        self.current.input = (!keys.is_empty()).then(|| group.finish());
        self.current.formula = None;
        // A group's errors come after those of its rows.
        self.current.phase += 1;
        let only_grows = std::mem::replace(&mut self.shape, output).only_grows;
        self.outlet = self.site(None);
        let sites = aggs.iter().map(|agg| self.site(Some(&agg.name.value))).collect();
        let spec = ReduceSpec {
            keys: key_slots,
            keys_have_one_form: self.shape.kinds[..keys.len()].iter().all(|kind| kind.has_one_form()),
            aggregates,
            order,
            only_grows,
            budget: None,
            on_fault: if self.skips_errors { OnFault::Blank(sites) } else { OnFault::Report(sites) },
            site: self.outlet,
        };
        let mut note = format!("{}: {regime}", self.current.describe());
        if !keys.is_empty() {
            let kept = if bucket.is_some() { "grouped" } else { "arranged" };
            note += &format!(", {kept} by {}", quoted_list(&self.shape.labels[..keys.len()], "and"));
        }
        self.rows = match bucket {
            Some(bucket) => {
                let frontier = self.barrier(bucket, 0, None);
                self.node(NodeOp::TumblingAggregate(spec, bucket), [self.rows, frontier], note)
            }
            None => self.node(NodeOp::Reduce(spec), [self.rows], note),
        };
        Ok(())
    }

    /// The order of the rows, if any of these aggregates follows it.
    pub(super) fn order_for(&self, aggregates: &[Aggregate]) -> Vec<SortKey> {
        let is_needed = aggregates.iter().any(|aggregate| aggregate.function.follows_row_order());
        if is_needed { self.shape.order.clone() } else { Vec::new() }
    }

    pub(super) fn parse_aggs(&self, aggs: &[Agg]) -> Result<Vec<AggregateCall>> {
        aggs.iter().map(|agg| AggregateCall::parse(agg, self.language)).collect()
    }
}

/// What each row gives an aggregate: null where its filter does not hold, and an error in place of a
/// value that it cannot take. `None` if it counts every row.
pub(super) fn aggregate_input(
    call: &AggregateCall,
    argument: Option<Expr>,
    filter: Option<Expr>,
    known: Kinds<'_>,
) -> Option<Expr> {
    let argument = argument.map(|argument| {
        match call.function.needs().filter(|need| !need.is_met_by(argument.kind(known))) {
            Some(need) => Expr::apply(Function::Require(need, call.function.name().into()), [argument]),
            None => argument,
        }
    });
    match filter {
        Some(filter) => Some(only_if(filter, argument.unwrap_or_else(|| Expr::literal(Datum::Bool(true))))),
        None => argument,
    }
}

/// Whether two aggregates can share an input. The checks of their types may differ in the name that they blame.
pub(super) fn same_input(one: &Expr, other: &Expr) -> bool {
    match (one, other) {
        (Expr::Call(one, ours), Expr::Call(other, theirs)) => {
            let same_op = match (one, other) {
                (Op::Apply(Function::Require(one, _)), Op::Apply(Function::Require(other, _))) => {
                    one == other
                }
                _ => one == other,
            };
            same_op
                && ours.len() == theirs.len()
                && ours.iter().zip(theirs).all(|(ours, theirs)| same_input(ours, theirs))
        }
        _ => one == other,
    }
}

/// `value` where `condition` holds, and null elsewhere.
pub(super) fn only_if(condition: Expr, value: Expr) -> Expr {
    Expr::call(Op::Case, [condition, value, Expr::null()])
}
