//! Binds one level of a sheet's reduces: the aggregates that they call, and the formulas over those.

use tallyflow_operators::expr::{Comparison, Expr, Function, Kind, Need, Op};
use tallyflow_operators::ops::reduce::{Aggregate, AggregateFn};
use tallyflow_operators::value::Datum;

use super::levels::Levels;
use crate::data::{Error, Result};
use crate::front::bind::aggregate::{only_if, same_input};
use crate::front::expression::AggregateCall;
use crate::logical::{Cell, ColumnId, Level, Totals};

/// The first aggregate of each level counts its rows.
const ROWS: usize = 0;

/// The aggregates that a level's reduces call, each once.
#[derive(Default)]
pub(super) struct Gathered {
    pub aggregates: Vec<Aggregate>,
    inputs: Vec<(Expr, Argument)>,
}

/// What the rows give to some aggregates.
#[derive(Clone, Copy)]
struct Argument {
    column: ColumnId,
    /// With `onError: null`, the aggregate that counts the rows in which it fails.
    failures: Option<usize>,
}

/// One call of an aggregate, as positions among those gathered.
pub(super) struct Call {
    pub result: usize,
    pub failures: Option<usize>,
}

impl Gathered {
    pub fn position(&mut self, function: AggregateFn, column: Option<ColumnId>, distinct: bool) -> usize {
        let aggregate = Aggregate { function, column, distinct };
        if let Some(at) = self.aggregates.iter().position(|known| *known == aggregate) {
            return at;
        }
        self.aggregates.push(aggregate);
        self.aggregates.len() - 1
    }
}

impl Levels<'_, '_> {
    /// Gives a level the totals for these reduces, and the inputs that those need of its rows.
    pub(super) fn add_totals(&mut self, reduces: Vec<usize>, level: &mut Level) -> Result<()> {
        if reduces.is_empty() {
            return Ok(());
        }
        let mut gathered = Gathered::default();
        gathered.position(AggregateFn::Count, None, false);
        let mut calls = Vec::new();
        for at in &reduces {
            self.binder.current.formula = Some(self.formulas.name(*at).into());
            let mut own = Vec::new();
            for call in self.formulas.parsed[*at].aggregates() {
                own.push(self.gather(call, &mut gathered, level)?);
            }
            calls.push(own);
        }
        self.use_narrowed(level);

        self.binder.current.formula = None;
        let aggregates = gathered.aggregates;
        let mut totals = Totals {
            order: self.binder.order_for(&aggregates),
            results: aggregates.iter().map(|aggregate| self.binder.result_of(aggregate, "result")).collect(),
            faults: aggregates.iter().map(|_| self.binder.columns.add("fault", Kind::ANY)).collect(),
            aggregates,
            formulas: Vec::new(),
            calls: calls.iter().map(|calls| calls.iter().map(|call| call.result).collect()).collect(),
            site: self.binder.site(None),
        };
        for (at, calls) in reduces.into_iter().zip(calls) {
            let formula = self.total(at, &calls, &totals)?;
            totals.formulas.push(formula);
        }
        // The totals' errors come after those of this level's rows, and before the next level's.
        self.binder.current.phase += 2;
        level.totals = Some(totals);
        Ok(())
    }

    pub(super) fn gather(
        &mut self,
        call: &AggregateCall,
        gathered: &mut Gathered,
        level: &mut Level,
    ) -> Result<Call> {
        let argument = call.argument.as_ref().map(|argument| self.bind(argument)).transpose()?;
        let filter = call.filter.as_ref().map(|filter| self.bind(filter)).transpose()?;
        let Some(expr) = self.binder.aggregate_input(call, argument, filter) else {
            return Ok(Call { result: gathered.position(AggregateFn::Count, None, false), failures: None });
        };
        let input = match gathered.inputs.iter().find(|(known, _)| same_input(known, &expr)) {
            Some((_, input)) => *input,
            None => {
                let input = self.add_input(&expr, &call.written, gathered, level);
                gathered.inputs.push((expr, input));
                input
            }
        };
        let result = gathered.position(call.function.clone(), Some(input.column), call.distinct);
        Ok(Call { result, failures: input.failures })
    }

    fn add_input(&mut self, expr: &Expr, call: &str, gathered: &mut Gathered, level: &mut Level) -> Argument {
        let mut failures = None;
        if self.blank_failures && expr.can_fail(self.binder.columns.known()) {
            let failed = only_if(Expr::call(Op::Fails, [expr.clone()]), Expr::literal(Datum::Bool(true)));
            let column = self.cell(failed, &format!("failures of {call}"), &mut level.inputs);
            failures = Some(gathered.position(AggregateFn::Count, Some(column), false));
        }
        let column = self.cell(expr.clone(), &format!("input of {call}"), &mut level.inputs);

        // Only rows that pass this check leave the level, so from there on the checked column has numbers.
        if let Expr::Call(Op::Apply(Function::Require(Need::Numbers, _)), checked) = expr
            && let [Expr::Column(old)] = checked[..]
            && !self.blank_failures
            && self.binder.columns.kinds[old] == Kind::ANY
        {
            let columns = &mut self.binder.columns;
            let new = columns.add_like(old);
            columns.kinds[new] = Kind::Number;
            columns.apparent[new] = Need::Numbers.narrow(columns.apparent[old]);
            level.narrowed.push((new, old));
            return Argument { column: new, failures: None };
        }
        Argument { column, failures }
    }

    /// Has the names of the columns that a level has narrowed mean the narrowed ones from now on.
    pub(super) fn use_narrowed(&mut self, level: &Level) {
        for &(new, old) in &level.narrowed {
            let inputs = self.binder.heading_mut().named.iter_mut().map(|(_, column)| column);
            for column in inputs.chain(self.columns.iter_mut().flatten()) {
                if *column == old {
                    *column = new;
                }
            }
        }
    }

    /// Binds a reduce, whose `calls` have been gathered.
    fn total(&mut self, at: usize, calls: &[Call], totals: &Totals) -> Result<Cell> {
        let mut expr =
            self.with_results(at, calls.iter().map(|call| totals.results[call.result]).collect())?;
        while expr.columns().any(|column| self.of_scalars.contains_key(&column)) {
            expr = expr.substitute(&mut |column| {
                self.of_scalars.get(&column).cloned().unwrap_or(Expr::Column(column))
            });
            if expr.nodes().nth(self.binder.language.limits.expression_tokens).is_some() {
                let what =
                    "the length of a reduce, with those that it reads from other datasets written out,";
                return Err(Error::limit(
                    what,
                    "expression_tokens",
                    self.binder.language.limits.expression_tokens,
                )
                .at(&self.formulas.written[at].name.span));
            }
        }
        let name = self.formulas.name(at);
        let column = self.binder.columns.add_for(name, &expr);
        self.binder.columns.traits[column].is_scalar = true;
        self.columns[at] = Some(column);

        let site = self.binder.site(Some(name));
        let info = &mut self.binder.sites[site];
        info.input = None;
        info.phase += 1;
        info.stands_in = true;
        Ok(Cell { column, expr: guarded(expr, calls, totals), site })
    }
}

/// `expr`, unless there are no rows to hold it, or one of its aggregates has no result.
fn guarded(expr: Expr, calls: &[Call], totals: &Totals) -> Expr {
    let compare_with_zero = |at: usize, comparison| {
        Expr::call(Op::Compare(comparison), [Expr::Column(totals.results[at]), Expr::literal(Datum::Int(0))])
    };
    let mut branches = vec![compare_with_zero(ROWS, Comparison::Equal), Expr::null()];
    for call in calls {
        if let Some(failures) = call.failures {
            branches.extend([compare_with_zero(failures, Comparison::Greater), Expr::null()]);
        }
        if totals.aggregates[call.result].function.can_fail() {
            let fault = Expr::Column(totals.faults[call.result]);
            let failed = Expr::apply(Function::Not, [Expr::apply(Function::IsNull, [fault.clone()])]);
            branches.extend([failed, Expr::apply(Function::Raise, [fault])]);
        }
    }
    branches.push(expr);
    Expr::call(Op::Case, branches)
}
