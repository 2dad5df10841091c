//! Plans one level of a sheet's reduces.
//!
//! The Reduce's row is its aggregates, of which the first counts the rows, and then their faults.
//! The reduces are cells of that row, and the scalars are the earlier scalars and then those cells.

use tallyflow_operators::expr::{Comparison, Expr, Function, Kind, Kinds, Need, Op};
use tallyflow_operators::ops::cells::{CellsSpec, Formula};
use tallyflow_operators::ops::reduce::{Aggregate, AggregateFn, OnFault, ReduceSpec};
use tallyflow_operators::value::Datum;

use super::Planner;
use crate::data::Result;
use crate::data::error::quoted_list;
use crate::front::expression::{AggregateCall, Reference};
use crate::plan::aggregate::{aggregate_input, only_if, same_input};
use crate::plan::{Binding, INPUT, NodeOp, Slot};

const ROWS: usize = 0;

/// What a level's reduces ask of the layer under them.
pub(super) struct Reduces {
    aggregates: Vec<Aggregate>,
    /// Each formula, and what each of its calls comes to.
    formulas: Vec<(usize, Vec<Call>)>,
    /// Each input that has been added to the layer, with its slot and its `Call::failures`.
    inputs: Vec<(Expr, (Slot, Option<usize>))>,
}

/// Positions among the aggregates.
struct Call {
    result: usize,
    /// With `onError: null`, the count of the rows in which its input fails.
    failures: Option<usize>,
}

impl Reduces {
    fn position(&mut self, function: AggregateFn, column: Option<Slot>, distinct: bool) -> usize {
        let aggregate = Aggregate { function, column, distinct };
        self.aggregates.iter().position(|known| *known == aggregate).unwrap_or_else(|| {
            self.aggregates.push(aggregate);
            self.aggregates.len() - 1
        })
    }

    /// `expr`, unless there are no rows to hold it, or one of its aggregates has no result.
    fn guarded(&self, expr: Expr, calls: &[Call]) -> Expr {
        let compare = |at, comparison| {
            Expr::call(Op::Compare(comparison), [Expr::Column(at), Expr::literal(Datum::Int(0))])
        };
        let mut branches = vec![compare(ROWS, Comparison::Equal), Expr::null()];
        for call in calls {
            branches.extend(
                call.failures.into_iter().flat_map(|at| [compare(at, Comparison::Greater), Expr::null()]),
            );
            if self.aggregates[call.result].function.can_fail() {
                let fault = Expr::Column(self.aggregates.len() + call.result);
                let failed = Expr::apply(Function::Not, [Expr::apply(Function::IsNull, [fault.clone()])]);
                branches.extend([failed, Expr::apply(Function::Raise, [fault])]);
            }
        }
        branches.push(expr);
        Expr::call(Op::Case, branches)
    }
}

impl Planner<'_, '_> {
    /// Adds the inputs of these reduces' aggregates to the layer.
    pub(super) fn gather(&mut self, formulas: Vec<usize>) -> Result<Reduces> {
        let mut reduces = Reduces { aggregates: Vec::new(), formulas: Vec::new(), inputs: Vec::new() };
        reduces.position(AggregateFn::Count, None, false);
        for at in formulas {
            self.flow.current.formula = Some(self.formulas.name(at).into());
            let calls = self.formulas.parsed[at].aggregates().map(|call| self.call(call, at, &mut reduces));
            let calls = calls.collect::<Result<_>>()?;
            reduces.formulas.push((at, calls));
        }
        Ok(reduces)
    }

    fn call(&mut self, call: &AggregateCall, formula: usize, reduces: &mut Reduces) -> Result<Call> {
        let [argument, filter] =
            [&call.argument, &call.filter].map(|part| part.as_ref().map(|part| self.bind(part)));
        let Some(input) =
            aggregate_input(call, argument.transpose()?, filter.transpose()?, self.flow.shape.known())
        else {
            return Ok(Call { result: ROWS, failures: None });
        };
        let (column, failures) = match reduces.inputs.iter().find(|(known, _)| same_input(known, &input)) {
            Some((_, stored)) => *stored,
            None => {
                let stored = self.store_input(input.clone(), &call.written, formula, reduces);
                reduces.inputs.push((input, stored));
                stored
            }
        };
        Ok(Call { result: reduces.position(call.function.clone(), Some(column), call.distinct), failures })
    }

    fn store_input(
        &mut self,
        input: Expr,
        call: &str,
        formula: usize,
        reduces: &mut Reduces,
    ) -> (Slot, Option<usize>) {
        let site = self.flow.site(Some(self.formulas.name(formula)));
        let may_fail = input.hazards(self.flow.shape.known()).is_none_or(|hazards| !hazards.is_empty());
        let failures = (self.blank_failures && may_fail).then(|| {
            let failed = only_if(Expr::call(Op::Fails, [input.clone()]), Expr::literal(Datum::Bool(true)));
            let column = self.store(failed, &format!("failures of {call}"), site);
            reduces.position(AggregateFn::Count, Some(column), false)
        });
        let column = self.store(input.clone(), &format!("input of {call}"), site);
        // Only rows that pass the check leave this layer, so from here on the column itself has numbers.
        if let Expr::Call(Op::Apply(Function::Require(Need::Numbers, _)), checked) = &input
            && let [Expr::Column(slot)] = checked[..]
            && !self.blank_failures
            && self.flow.shape.kinds[slot] == Kind::ANY
        {
            self.flow.shape.kinds[slot] = Kind::Number;
            self.flow.shape.apparent[slot] = Need::Numbers.narrow(self.flow.shape.apparent[slot]);
            return (slot, None);
        }
        (column, failures)
    }

    /// Aggregates the layer, works out the reduces, and makes them scalars.
    pub(super) fn reduce(&mut self, reduces: Reduces) -> Result<()> {
        if reduces.formulas.is_empty() {
            return Ok(());
        }
        let shape = &self.flow.shape;
        let width = 2 * reduces.aggregates.len();
        // The Reduce's row has the results, their faults, and then the scalars so far.
        let row_of = |known: Kinds<'_>| {
            let result =
                |it: &Aggregate| it.function.kind(it.column.map_or(Kind::INT, |at| known.columns[at]));
            let mut kinds: Vec<Kind> = reduces.aggregates.iter().map(result).collect();
            kinds.resize(width, Kind::ANY);
            kinds.extend(known.scalars);
            kinds
        };
        let (mut kinds, mut apparent) = (row_of(shape.known()), row_of(shape.apparently()));

        let earlier = shape.scalars.len();
        let mut cells: Vec<_> =
            (0..earlier).map(|at| Formula { expr: Expr::Scalar(at), hazard: None, site: INPUT }).collect();
        for (at, calls) in &reduces.formulas {
            let mut results = calls.iter().map(|call| call.result);
            let expr = self.formulas.parsed[*at].bind(|reference| match reference {
                Reference::Aggregate(_) => Ok(Expr::Column(results.next().expect("each call was gathered"))),
                Reference::Name(name) => self.resolve(name).map(|scalar| match scalar {
                    Expr::Scalar(at) => Expr::Column(width + at),
                    other => other,
                }),
            })?;
            let (name, kind) = (self.formulas.name(*at), expr.kind(Kinds { columns: &kinds, scalars: &[] }));
            kinds.push(kind);
            self.flow.shape.scalars.push(kind);
            let apparent_kind = expr.kind(Kinds { columns: &apparent, scalars: &[] });
            apparent.push(apparent_kind);
            self.flow.shape.apparent_scalars.push(apparent_kind);
            self.columns[*at] =
                Some(Binding { name: name.into(), value: Expr::Scalar(cells.len()), site: INPUT });
            let site = self.flow.site(Some(name));
            let info = &mut self.flow.sites[site];
            (info.input, info.phase, info.stands_in) = (None, info.phase + 1, true);
            cells.push(Formula { expr: reduces.guarded(expr, calls), hazard: None, site });
        }

        let flow = &mut *self.flow;
        let names: Vec<&str> = reduces.formulas.iter().map(|(at, _)| self.formulas.name(*at)).collect();
        let (order, aggregates, site) =
            (flow.order_for(&reduces.aggregates), reduces.aggregates, flow.site(None));
        flow.current.phase += 2;
        let spec = ReduceSpec {
            keys: Vec::new(),
            keys_have_one_form: true,
            aggregates,
            order,
            only_grows: false,
            budget: self.budget,
            on_fault: OnFault::Append,
            site,
        };
        let totals =
            flow.node(NodeOp::Reduce(spec), [flow.rows], format!("{}: global", flow.current.describe()));
        let keep = (width..width + cells.len()).collect();
        let spec = CellsSpec {
            width,
            formulas: cells,
            keep,
            blank_failures: true,
            only_grows: false,
            site: flow.site(None),
        };
        let scalars = flow.cells_over(totals, spec, format!("works out {}", quoted_list(&names, "and")));
        let scalars = flow.node(NodeOp::Broadcast, [scalars], "to every worker, as scalars".into());
        flow.set_scalars(scalars);
        Ok(())
    }
}
