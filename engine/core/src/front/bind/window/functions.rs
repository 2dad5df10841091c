//! Builds each window function from those that the operator has, and expressions over them.

use tallyflow_operators::expr::{Arithmetic, Expr, Function, Kind, Need, Op};
use tallyflow_operators::ops::reduce::AggregateFn;
use tallyflow_operators::ops::window::{End, Extent, Frame, FrameFn, Source, WindowColumn, WindowFn};
use tallyflow_operators::value::{Datum, Row, convert};

use crate::data::{Code, Error, Result};
use crate::front::bind::aggregate::same_input;
use crate::front::bind::binder::Binder;
use crate::front::document::{self, Calculation};
use crate::front::expression::{AggregateCall, Parsed};
use crate::logical::{self, ColumnId, Window};

/// Adds the columns of one `window` stage to its step.
pub(super) struct Functions<'f, 'a> {
    pub binder: &'f mut Binder<'a>,
    pub window: &'f mut Window,
    pub written: &'f document::Window,
}

/// What the values of a window's `field` and `base` must be.
pub(super) fn need(binder: &Binder<'_>, window: &document::Window) -> Result<Option<Need>> {
    Ok(match &window.calculation {
        Calculation::Plain(function) => function.needs(),
        Calculation::Delta { .. } | Calculation::Ewma(_) | Calculation::Share { .. } => Some(Need::Numbers),
        Calculation::Named { .. } if binder.language.window_function(&window.function.value).is_none() => {
            binder.language.window_aggregate(&window.function)?.needs()
        }
        Calculation::Named { .. } | Calculation::PercentRank | Calculation::CumeDist => None,
    })
}

impl Functions<'_, '_> {
    /// Adds the window's columns, and returns the last.
    pub fn bind(mut self, inputs: &[ColumnId]) -> Result<ColumnId> {
        use Arithmetic::Subtract;
        self.binder.language.require_function(&self.written.function)?;
        if self.written.measures_numbers() {
            let key = self.window.order[0].column;
            self.row(self.binder.required(key, Some(Need::Numbers), "range"));
        }
        let field = inputs.first().copied();
        let counts_rows = matches!(
            self.written.calculation,
            Calculation::Plain(
                WindowFn::RowNumber | WindowFn::Rank | WindowFn::DenseRank | WindowFn::Ntile(_)
            ) | Calculation::PercentRank
                | Calculation::CumeDist
                | Calculation::Named { .. }
        );
        if field.is_none() && !counts_rows {
            return Err(self.refuse(Code::MissingKey, "needs a column as its `field`"));
        }
        let value = match &self.written.calculation {
            Calculation::Plain(function) => self.function(function.clone(), field),
            Calculation::Named { frame, constants, distinct } => {
                let function = self.named(*frame, constants, *distinct)?;
                self.function(function, field)
            }
            Calculation::PercentRank => {
                let [before, others] = [self.function(WindowFn::Rank, None), self.count(Frame::WHOLE)]
                    .map(|count| combine(count, Subtract, Expr::literal(Datum::Float(1.0))));
                Expr::call(Op::Coalesce, [ratio(before, others), Expr::literal(Datum::Float(0.0))])
            }
            Calculation::CumeDist => {
                let so_far = self.count(Frame { preceding: End::Unbounded, following: End::Peers });
                ratio(so_far, self.count(Frame::WHOLE))
            }
            Calculation::Delta { earlier, relative } => {
                let now = self.input(inputs[0], Some(Need::Numbers));
                let then = self.function(earlier.clone(), Some(now));
                let delta = combine(Expr::Column(now), Subtract, then.clone());
                if *relative { ratio(delta, then) } else { delta }
            }
            Calculation::Ewma(alpha) => {
                let is_gap = Expr::apply(Function::IsNull, [Expr::Column(inputs[0])]);
                Expr::call(Op::Case, [is_gap, Expr::null(), self.function(WindowFn::Smoothed(*alpha), field)])
            }
            Calculation::Share { cumulative, .. } => {
                let shares = inputs.iter().map(|input| self.share(*input, *cumulative));
                shares.reduce(ratio).expect("a share has a field")
            }
        };
        Ok(self.row(value))
    }

    fn named(&self, frame: Option<Extent>, constants: &[Expr], distinct: bool) -> Result<WindowFn> {
        let document::Window { function: name, field, order, filter, .. } = self.written;
        let frame = frame.unwrap_or(Frame::WHOLE.into());
        if let Some(code) = self.binder.language.window_function(&name.value) {
            return match () {
                () if field.is_none() => Err(self.refuse(Code::MissingKey, "needs `field`")),
                () if order.is_empty() => Err(self.refuse(Code::MissingKey, "needs `orderBy`")),
                () if distinct || !constants.is_empty() || filter.is_some() => {
                    Err(self.refuse(Code::InvalidParameter, "takes no `args` or `distinct`, nor `where`"))
                }
                () => match frame.as_frame() {
                    Some(frame) => Ok(WindowFn::Hosted(code, frame)),
                    None => Err(self.refuse(
                        Code::InvalidParameter,
                        "takes only a frame of rows or a range around its row",
                    )),
                },
            };
        }
        let call = AggregateCall {
            function: self.binder.language.window_aggregate(name)?,
            distinct,
            argument: field.as_ref().map(Parsed::name),
            filter: None,
            written: name.value.clone(),
            span: name.span.clone(),
        };
        Ok(FrameFn::Aggregate(call.with_constants(constants)?.function, distinct).over(frame))
    }

    fn refuse(&self, code: Code, predicate: &str) -> Error {
        Error::new(code, format!("`{}` {predicate}", self.written.function.value))
            .at(&self.written.function.span)
    }

    fn count(&mut self, frame: Frame) -> Expr {
        self.function(WindowFn::Aggregate(AggregateFn::Count, false, frame), None)
    }

    fn share(&mut self, input: ColumnId, cumulative: bool) -> Expr {
        let input = self.input(input, Some(Need::Numbers));
        let mut sum = |frame| self.function(WindowFn::Aggregate(AggregateFn::Sum, false, frame), Some(input));
        let part = if cumulative { sum(Frame::RUNNING) } else { Expr::Column(input) };
        ratio(part, sum(Frame::WHOLE))
    }

    /// The column of another's values that meet a need. Any other is an error.
    fn input(&mut self, column: ColumnId, need: Option<Need>) -> ColumnId {
        self.row(self.binder.required(column, need, &self.written.function.value))
    }

    fn function(&mut self, mut function: WindowFn, input: Option<ColumnId>) -> Expr {
        let input = input.map(|column| self.input(column, function.needs()));
        let kind = input.map_or(Kind::INT, |column| self.binder.columns.kinds[column]);
        let apparent = input.map_or(Kind::INT, |column| self.binder.columns.apparent[column]);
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

    /// The column that has an expression's values.
    fn row(&mut self, expr: Expr) -> ColumnId {
        if let Expr::Column(column) = expr {
            return column;
        }
        let columns = &self.binder.columns;
        self.column(expr.kind(columns.known()), expr.kind(columns.apparently()), Source::Row(expr))
    }

    /// Adds a column to the window, unless there is one like it.
    fn column(&mut self, kind: Kind, apparent: Kind, source: Source) -> ColumnId {
        if let Some(column) = self.find_alike(&source) {
            return column;
        }
        let name = &self.written.name.value;
        // Each is a phase of its own, since the null that one leaves may trip up the next.
        self.binder.current.phase += 1;
        let site = self.binder.site(Some(name));
        self.binder.sites[site].stands_in = true;
        let column = self.binder.columns.add_both(name, kind, apparent);
        self.window.columns.push(WindowColumn { slot: column, source, site });
        column
    }

    /// A column with this source, in this window or in an earlier one that has the same keys and the same rows.
    fn find_alike(&self, source: &Source) -> Option<ColumnId> {
        let mut windows = vec![&*self.window];
        for step in self.binder.rows.rel.steps.iter().rev() {
            match &step.op {
                logical::Op::Window(earlier) if earlier.has_keys_of(self.window) => windows.push(earlier),
                logical::Op::Window(_) => {}
                logical::Op::Map(..) if !self.binder.skips_errors => {}
                _ => break,
            }
        }
        let is_alike = |column: &&WindowColumn| match (&column.source, source) {
            (Source::Row(one), Source::Row(other)) => same_input(one, other),
            (Source::Partition(one, ours), Source::Partition(other, theirs)) => {
                one == other && ours == theirs
            }
            _ => false,
        };
        windows.iter().flat_map(|window| &window.columns).find(is_alike).map(|column| column.slot)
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
