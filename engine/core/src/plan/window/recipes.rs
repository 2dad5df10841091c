//! Builds each window function from those that the operator has, and expressions over them.

use tallyflow_operators::expr::{Arithmetic, Expr, Function, Kind, Need, Op};
use tallyflow_operators::ops::reduce::AggregateFn;
use tallyflow_operators::ops::window::{End, Frame, Source, WindowColumn, WindowFn};
use tallyflow_operators::value::{Datum, Row, convert};

use crate::data::{Code, Error, Result};
use crate::front::document::{Recipe, Window};
use crate::front::expression::{AggregateCall, Parsed};
use crate::plan::Slot;
use crate::plan::aggregate::same_input;
use crate::plan::flow::Flow;

pub(super) struct Planner<'p, 'a> {
    pub flow: &'p mut Flow<'a>,
    /// The waiting node that takes the columns.
    pub node: usize,
    pub window: &'p Window,
}

impl Planner<'_, '_> {
    /// The slots of a window's `field` and then its `base`, so far as it has them.
    pub fn inputs(flow: &mut Flow<'_>, window: &Window) -> Result<Vec<Slot>> {
        let keys = window.partition.len() + window.order.len();
        window.names().skip(keys).map(|name| flow.slot_of(name)).collect()
    }

    /// What the values of those must be.
    pub fn need(flow: &Flow<'_>, Window { recipe, function, .. }: &Window) -> Result<Option<Need>> {
        Ok(match recipe {
            Recipe::Plain(function) => function.needs(),
            Recipe::Delta { .. } | Recipe::Ewma(_) | Recipe::Share { .. } => Some(Need::Numbers),
            Recipe::Named { .. } if flow.language.window_function(&function.value).is_none() => {
                flow.language.window_aggregate(function)?.needs()
            }
            Recipe::Named { .. } | Recipe::PercentRank | Recipe::CumeDist => None,
        })
    }

    /// Adds the window's columns, and returns the slot of the last.
    pub fn plan(mut self, inputs: &[Slot]) -> Result<Slot> {
        use Arithmetic::{Divide, Subtract};
        self.flow.language.require_function(&self.window.function)?;
        if self.window.measures_numbers() {
            let key = self.flow.windows[self.node].spec.order[0].column;
            self.row(self.flow.required(key, Some(Need::Numbers), "range"));
        }
        let field = inputs.first().copied();
        let counts_rows = matches!(
            self.window.recipe,
            Recipe::Plain(WindowFn::RowNumber | WindowFn::Rank | WindowFn::DenseRank | WindowFn::Ntile(_))
                | Recipe::PercentRank
                | Recipe::CumeDist
                | Recipe::Named { .. }
        );
        if field.is_none() && !counts_rows {
            return Err(self.refuse(Code::MissingKey, "needs a column as its `field`"));
        }
        let value = match &self.window.recipe {
            Recipe::Plain(function) => self.function(function.clone(), field),
            Recipe::Named { frame, constants, distinct } => {
                let function = self.named(*frame, constants, *distinct)?;
                self.function(function, field)
            }
            Recipe::PercentRank => {
                let [before, others] = [self.function(WindowFn::Rank, None), self.count(Frame::WHOLE)]
                    .map(|count| combine(count, Subtract, Expr::literal(Datum::Int(1))));
                Expr::call(Op::Coalesce, [ratio(before, others), Expr::literal(Datum::Float(0.0))])
            }
            Recipe::CumeDist => {
                let so_far = self.count(Frame { preceding: End::Unbounded, following: End::Peers });
                combine(so_far, Divide, self.count(Frame::WHOLE))
            }
            Recipe::Delta { earlier, relative } => {
                let now = self.input(inputs[0], Some(Need::Numbers));
                let then = self.function(earlier.clone(), Some(now));
                let delta = combine(Expr::Column(now), Subtract, then.clone());
                if *relative { ratio(delta, then) } else { delta }
            }
            Recipe::Ewma(alpha) => {
                let is_gap = Expr::apply(Function::IsNull, [Expr::Column(inputs[0])]);
                Expr::call(Op::Case, [is_gap, Expr::null(), self.function(WindowFn::Smoothed(*alpha), field)])
            }
            Recipe::Share { cumulative, .. } => {
                let shares = inputs.iter().map(|input| self.share(*input, *cumulative));
                shares.reduce(ratio).expect("a share has a field")
            }
        };
        Ok(self.row(value))
    }

    fn named(&self, frame: Option<Frame>, constants: &[Expr], distinct: bool) -> Result<WindowFn> {
        let Window { function: name, field, order, .. } = self.window;
        let frame = frame.unwrap_or(Frame::WHOLE);
        if let Some(code) = self.flow.language.window_function(&name.value) {
            return match () {
                () if field.is_none() => Err(self.refuse(Code::MissingKey, "needs `field`")),
                () if order.is_empty() => Err(self.refuse(Code::MissingKey, "needs `orderBy`")),
                () if distinct || !constants.is_empty() => {
                    Err(self.refuse(Code::InvalidParameter, "takes no `args` or `distinct`"))
                }
                () => Ok(WindowFn::Hosted(code, frame)),
            };
        }
        let call = AggregateCall {
            function: self.flow.language.window_aggregate(name)?,
            distinct,
            argument: field.as_ref().map(Parsed::name),
            filter: None,
            written: name.value.clone(),
            span: name.span.clone(),
        };
        Ok(WindowFn::Aggregate(call.with_constants(constants)?.function, distinct, frame))
    }

    fn refuse(&self, code: Code, predicate: &str) -> Error {
        Error::new(code, format!("`{}` {predicate}", self.window.function.value))
            .at(&self.window.function.span)
    }

    fn count(&mut self, frame: Frame) -> Expr {
        self.function(WindowFn::Aggregate(AggregateFn::Count, false, frame), None)
    }

    fn share(&mut self, input: Slot, cumulative: bool) -> Expr {
        let input = self.input(input, Some(Need::Numbers));
        let mut sum = |frame| self.function(WindowFn::Aggregate(AggregateFn::Sum, false, frame), Some(input));
        let part = if cumulative { sum(Frame::RUNNING) } else { Expr::Column(input) };
        ratio(part, sum(Frame::WHOLE))
    }

    /// The slot of a column's values that meet a need. Any other is an error.
    fn input(&mut self, slot: Slot, need: Option<Need>) -> Slot {
        self.row(self.flow.required(slot, need, &self.window.function.value))
    }

    fn function(&mut self, mut function: WindowFn, input: Option<Slot>) -> Expr {
        let input = input.map(|slot| self.input(slot, function.needs()));
        let kind = input.map_or(Kind::INT, |slot| self.flow.shape.kinds[slot]);
        let apparent = input.map_or(Kind::INT, |slot| self.flow.shape.apparent[slot]);
        if let WindowFn::Offset(_, default) = &mut function {
            *default =
                Row::pack(convert::losslessly(default.get(0), apparent.type_of()).or(Some(default.get(0))));
        }
        Expr::Column(self.column(
            function.kind(kind),
            function.kind(apparent),
            Source::Partition(function, input),
        ))
    }

    /// The slot that holds an expression's value.
    fn row(&mut self, expr: Expr) -> Slot {
        match expr {
            Expr::Column(slot) => slot,
            _ => {
                let shape = &self.flow.shape;
                self.column(expr.kind(shape.known()), expr.kind(shape.apparently()), Source::Row(expr))
            }
        }
    }

    /// Adds a column to the node, unless that has one like it.
    fn column(&mut self, kind: Kind, apparent: Kind, source: Source) -> Slot {
        let (flow, name) = (&mut *self.flow, &self.window.name.value);
        let is_alike = |column: &&WindowColumn| match (&column.source, &source) {
            (Source::Row(one), Source::Row(other)) => same_input(one, other),
            (Source::Partition(one, input), Source::Partition(other, theirs)) => {
                one == other && input == theirs
            }
            _ => false,
        };
        if let Some(column) = flow.windows[self.node].spec.columns.iter().find(is_alike) {
            flow.outlet = column.site;
            return column.slot;
        }
        // Each is a phase of its own, since the null that one leaves may trip up the next.
        flow.current.phase += 1;
        let (slot, site) = (flow.shape.add_slot(name, kind), flow.site(Some(name)));
        flow.shape.apparent[slot] = apparent;
        (flow.outlet, flow.sites[site].stands_in) = (site, true);
        flow.windows[self.node].spec.columns.push(WindowColumn { slot, source, site });
        slot
    }
}

fn combine(left: Expr, operator: Arithmetic, right: Expr) -> Expr {
    Expr::call(Op::Arithmetic(vec![operator]), [left, right])
}

/// The quotient, or null over zero.
fn ratio(dividend: Expr, divisor: Expr) -> Expr {
    combine(
        dividend,
        Arithmetic::Divide,
        Expr::apply(Function::NullIf, [divisor, Expr::literal(Datum::Int(0))]),
    )
}
