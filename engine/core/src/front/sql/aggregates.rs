//! Builds each of SQL's aggregates from those that the operators have, for a group or for a window.

use sqlparser::ast::{self, DuplicateTreatment, FunctionArgumentClause, FunctionArguments};
use tallyflow_operators::expr::{Arithmetic, Expr, Function, Kind, Need, Op, TimeOp};
use tallyflow_operators::ops::reduce::AggregateFn;
use tallyflow_operators::value::{Datum, SortKey};

use super::binder::Binder;
use super::expression::narrowed;
use super::exprs::{built_in, int, is_null, not, only_if, truth, tuple};
use super::level::{AggregateCall, OrderKey};
use super::refusals::{invalid, unsupported};
use crate::data::{Code, Error, Result};
use crate::front::expression::plain_arguments;
use crate::front::text::Text;

/// Those that pipelines lack, or have under another name.
const OF_SQL: [&str; 12] = [
    "every",
    "any_value",
    "stddev_samp",
    "var_samp",
    "array_agg",
    "json_agg",
    "jsonb_agg",
    "json_object_agg",
    "jsonb_object_agg",
    "percentile_cont",
    "percentile_disc",
    "mode",
];

/// A call of an aggregate, whose parts have been bound.
pub(super) struct Call {
    name: String,
    arguments: Vec<Expr>,
    distinct: bool,
    filter: Option<Expr>,
    /// From its `order by`, or its `within group`.
    order: Vec<OrderKey>,
    is_within_group: bool,
}

/// Has an operator's aggregate computed over some input, with or without `distinct`, and gives its result.
pub(super) type Compute<'c, 't> = dyn FnMut(&mut Binder<'t>, AggregateFn, Option<Expr>, bool) -> Expr + 'c;

impl<'t> Binder<'t> {
    pub fn is_aggregate(&self, name: &str) -> bool {
        self.language.find_aggregate(name).is_some()
            || (OF_SQL.contains(&name) && !self.language.is_registered(name))
    }

    /// Binds an aggregate of a group. It belongs to the innermost query whose columns it reads.
    pub fn group_aggregate(&mut self, name: &Text, written: &'t ast::Function) -> Result<Expr> {
        let mentions = Vec::from_iter(self.levels.iter().map(|level| level.mentions.len()));
        let level = self.level();
        let bars =
            (level.bars_aggregates.replace("another aggregate"), level.bars_windows.replace("an aggregate"));
        let call = self.aggregate_call(name, written)?;
        (self.level().bars_aggregates, self.level().bars_windows) = bars;

        let has_grown = |at: &usize| self.levels[*at].mentions.len() > mentions[*at];
        let owner = (0..self.levels.len()).rfind(has_grown).unwrap_or(self.levels.len() - 1);
        self.levels[owner].mentions.truncate(mentions[owner]);
        if let Some(place) = self.levels[owner].bars_aggregates {
            let message = format!("`{}` is an aggregate, which cannot stand in {place}", name.value);
            return Err(Error::new(Code::MisplacedAggregate, message));
        }
        self.aggregate(call, &mut |binder, function, input, distinct| {
            let is_same = |known: &&AggregateCall| {
                known.function == function && known.input == input && known.distinct == distinct
            };
            if let Some(known) = binder.levels[owner].aggregates.iter().find(is_same) {
                return Expr::Column(known.column);
            }
            let column = binder.result_of(&function, input.as_ref());
            binder.levels[owner].aggregates.push(AggregateCall { function, input, distinct, column });
            Expr::Column(column)
        })
    }

    pub fn aggregate_call(&mut self, name: &Text, written: &'t ast::Function) -> Result<Call> {
        let refuse = || unsupported(format_args!("`{:.60}`", written.to_string()));
        let (FunctionArguments::List(list), Some(arguments)) =
            (&written.args, plain_arguments(written, true))
        else {
            return Err(refuse());
        };
        let order = match &list.clauses[..] {
            [] => &written.within_group,
            [FunctionArgumentClause::OrderBy(keys)] if written.within_group.is_empty() => keys,
            _ => return Err(refuse()),
        };
        let first = arguments.first().copied();
        let arguments = match arguments[..] {
            [ast::Expr::Tuple(values)] if name.value == "count" => vec![tuple(self.exprs(values)?)],
            _ => self.exprs(arguments)?,
        };
        let mut keys = Vec::new();
        for key in order {
            // A subquery that is written again is still the same one.
            let is_argument = first.is_some_and(|first| first.to_string() == key.expr.to_string());
            let value = if is_argument { arguments[0].clone() } else { self.expr(&key.expr)? };
            keys.push(self.order_key(key, value)?);
        }
        Ok(Call {
            name: name.value.clone(),
            arguments,
            distinct: list.duplicate_treatment == Some(DuplicateTreatment::Distinct),
            filter: written.filter.as_deref().map(|filter| self.condition(filter)).transpose()?,
            order: keys,
            is_within_group: !written.within_group.is_empty(),
        })
    }

    /// The value of a call, over the results that `compute` gives.
    pub fn aggregate(&mut self, call: Call, compute: &mut Compute<'_, 't>) -> Result<Expr> {
        let name = if self.language.is_registered(&call.name) { "" } else { &*call.name };
        let needs_group = matches!(name, "percentile_cont" | "percentile_disc" | "mode");
        if needs_group != call.is_within_group || (needs_group && call.order.len() > 1) {
            let what =
                if needs_group { "needs `within group (order by x)`" } else { "takes no `within group`" };
            return Err(invalid(format!("`{}` {what}", call.name)));
        }
        let mut parts = Parts { binder: self, compute, call: &call };
        match (name, &call.arguments[..]) {
            ("count", []) if !call.distinct => parts.of(AggregateFn::Count, None),
            ("sum" | "avg", [value]) if parts.binder.kind(value) == Kind::INTERVAL => {
                parts.of_intervals(value)
            }
            ("avg", [value]) => parts.of(AggregateFn::DecimalAvg, Some(value.clone())),
            ("every", [value]) => parts.of(AggregateFn::BoolAnd, Some(value.clone())),
            ("any_value", [value]) => parts.of(AggregateFn::Min, Some(value.clone())),
            ("stddev_samp", [value]) => parts.of(AggregateFn::Stddev, Some(value.clone())),
            ("var_samp", [value]) => parts.of(AggregateFn::Variance, Some(value.clone())),
            ("json_agg" | "jsonb_agg", [value]) => parts.in_order(value.clone(), None),
            ("array_agg", [value]) => {
                let list = parts.in_order(value.clone(), None)?;
                Ok(array_of(list, self.kind(value)))
            }
            ("json_object_agg" | "jsonb_object_agg", [key, value]) => {
                Ok(built_in("jsonb_object_agg", [parts.in_order(tuple([key.clone(), value.clone()]), None)?]))
            }
            ("string_agg", [value, separator]) if call.distinct || !call.order.is_empty() => {
                parts.binder.value_of(separator, "a separator")?;
                let text = parts.binder.required(value.clone(), Some(Need::Text), "string_agg");
                Ok(built_in("array_to_string", [parts.in_order(text, Some(value))?, separator.clone()]))
            }
            ("percentile_cont" | "percentile_disc", [fraction]) => parts.percentile(fraction),
            ("mode", []) => parts.pick_from_sorted("mode", None),
            (_, [value, constants @ ..]) if !OF_SQL.contains(&name) => {
                parts.as_in_pipelines(value, constants)
            }
            _ => Err(invalid(format!("`{}` cannot take {} arguments", call.name, call.arguments.len()))),
        }
    }
}

/// A list as an array, whose elements are of a kind.
pub(super) fn array_of(list: Expr, kind: Kind) -> Expr {
    built_in("::array", [list, Expr::literal(Datum::Text(&kind.type_of().to_string()))])
}

/// Makes up one call's value.
struct Parts<'p, 'c, 't> {
    binder: &'p mut Binder<'t>,
    compute: &'p mut Compute<'c, 't>,
    call: &'p Call,
}

impl Parts<'_, '_, '_> {
    /// An operator's aggregate of the rows that pass the call's filter.
    fn of(&mut self, function: AggregateFn, input: Option<Expr>) -> Result<Expr> {
        let mut input = input.map(|value| self.binder.required(value, function.needs(), &self.call.name));
        if let Some(Expr::Call(op @ Op::Apply(Function::Require(..)), operands)) = &input {
            self.binder.require_possible(op, operands)?;
        }
        if let Some(filter) = &self.call.filter {
            input = Some(only_if(filter.clone(), input.unwrap_or(truth(true))));
        }
        Ok((self.compute)(self.binder, function, input, self.call.distinct))
    }

    fn as_in_pipelines(&mut self, value: &Expr, constants: &[Expr]) -> Result<Expr> {
        let constants = constants.iter().map(|constant| self.binder.value_of(constant, "a second argument"));
        let constants = constants.collect::<Result<Vec<_>>>()?;
        let function = self.binder.language.find_aggregate(&self.call.name).expect("it is an aggregate");
        let function = function.with_constants(&Vec::from_iter(constants.iter().map(|row| row.get(0))));
        let function = function.map_err(invalid)?;
        if self.call.order.is_empty() || !function.follows_row_order() {
            return self.of(function, Some(value.clone()));
        }
        let list = self.in_order(value.clone(), Some(value))?;
        let picked = match function {
            AggregateFn::First => built_in("[]", [list, int(1)]),
            AggregateFn::Last => built_in("[]", [list.clone(), built_in("cardinality", [list])]),
            _ => return Ok(list),
        };
        Ok(narrowed(picked, self.binder.kind(value)))
    }

    /// A list of the values in the call's order, but for the rows in which something is null that `must_be_there`.
    fn in_order(&mut self, value: Expr, must_be_there: Option<&Expr>) -> Result<Expr> {
        let mut values = vec![value];
        let mut order = Vec::new();
        for &OrderKey { ref value, descending, nulls_first } in &self.call.order {
            if self.call.distinct && !self.call.arguments.contains(value) {
                return Err(invalid("with `distinct`, an aggregate can be ordered only by its arguments"));
            }
            order.push(SortKey { column: values.len(), descending, nulls_first });
            values.push(self.binder.sorted_value(value.clone()));
        }
        if self.call.distinct {
            order.push(SortKey::ascending(0));
        }
        let input = match must_be_there {
            Some(value) => only_if(not(is_null(value.clone())), tuple(values)),
            None => tuple(values),
        };
        Ok(Expr::apply(Function::InOrder(order), [self.of(AggregateFn::List, Some(input))?]))
    }

    fn percentile(&mut self, fraction: &Expr) -> Result<Expr> {
        let given = self.binder.value_of(fraction, "a fraction")?;
        let Some(part @ 0.0..=1.0) = given.get(0).as_float() else {
            return Err(invalid(format!("`{}` needs a number from 0 to 1", self.call.name)));
        };
        if self.call.name == "percentile_disc" {
            return self.pick_from_sorted("percentile_disc", Some(Expr::Literal(given)));
        }
        let OrderKey { value, descending, .. } = &self.call.order[0];
        self.of(AggregateFn::Percentile(if *descending { 1.0 - part } else { part }), Some(value.clone()))
    }

    /// The one of the values of its `within group` that a function picks.
    fn pick_from_sorted(&mut self, function: &str, argument: Option<Expr>) -> Result<Expr> {
        let value = &self.call.order[0].value;
        let list = self.in_order(value.clone(), Some(value))?;
        let picked = built_in(function, Vec::from_iter([list].into_iter().chain(argument)));
        Ok(narrowed(picked, self.binder.kind(value)))
    }

    /// Months, days and time are added up apart.
    fn of_intervals(&mut self, value: &Expr) -> Result<Expr> {
        if self.call.distinct {
            return Err(unsupported(format_args!("`{}(distinct …)` of intervals", self.call.name)));
        }
        let mut totals = Vec::new();
        for field in 0..3 {
            totals.push(
                self.of(AggregateFn::Sum, Some(built_in("interval field", [value.clone(), int(field)])))?,
            );
        }
        let sum = built_in("interval of fields", totals);
        if self.call.name == "sum" {
            return Ok(sum);
        }
        let count = self.of(AggregateFn::Count, Some(value.clone()))?;
        Ok(Expr::call(Op::Arithmetic(vec![Arithmetic::Time(TimeOp::Divide)]), [sum, count]))
    }
}
