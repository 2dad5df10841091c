//! Binds window functions, and adds the steps that compute them.

use sqlparser::ast::{self, WindowType};
use tallyflow_operators::expr::{self, Arithmetic, Expr, Function, Kind};
use tallyflow_operators::ops::reduce::{Aggregate, AggregateFn};
use tallyflow_operators::ops::window::{End, Extent, Frame, FrameFn, Source, WindowColumn, WindowFn};
use tallyflow_operators::value::{Datum, Row, SortKey};

use super::binder::Binder;
use super::exprs::{choose, either, int, is_null, truth};
use super::level::{WindowCall, WindowPart};
use super::refusals::{invalid, unsupported};
use super::steps::whole_order;
use crate::data::{Code, Error, Result};
use crate::front::expression::plain_arguments;
use crate::front::text::Text;
use crate::logical::{Cell, Level, Op, Rel, Sheet, Totals, Window};

const FUNCTIONS: [&str; 11] = [
    "row_number",
    "rank",
    "dense_rank",
    "percent_rank",
    "cume_dist",
    "ntile",
    "lag",
    "lead",
    "first_value",
    "last_value",
    "nth_value",
];

impl<'t> Binder<'t> {
    pub fn is_window_function(&self, name: &str) -> bool {
        self.language.window_function(name).is_some()
            || (FUNCTIONS.contains(&name) && !self.language.is_registered(name))
    }

    pub fn window_call(
        &mut self,
        name: &Text,
        written: &'t ast::Function,
        over: &'t WindowType,
    ) -> Result<Expr> {
        if let Some(place) = self.level().bars_windows.replace("another window function") {
            let message = format!("`{}` is a window function, which cannot stand in {place}", name.value);
            return Err(Error::new(Code::MisplacedAggregate, message));
        }
        let (mut call, extent) = self.window(over)?;
        let value = if self.is_aggregate(&name.value) {
            let aggregate = self.aggregate_call(name, written)?;
            self.aggregate(aggregate, &mut |binder, function, input, distinct| {
                binder.add_part(&mut call, FrameFn::Aggregate(function, distinct).over(extent), input)
            })?
        } else if self.is_window_function(&name.value) {
            let is_plain = matches!(&written.args, ast::FunctionArguments::List(list) if list.clauses.is_empty() && list.duplicate_treatment.is_none());
            let arguments = plain_arguments(written, false)
                .filter(|_| is_plain && written.filter.is_none() && written.within_group.is_empty());
            let arguments =
                arguments.ok_or_else(|| unsupported(format_args!("`{:.60}`", written.to_string())))?;
            self.window_function(&name.value, &arguments, &mut call, extent)?
        } else {
            let known = FUNCTIONS.into_iter().chain(["count", "sum", "avg", "min", "max"]);
            return Err(Error::unknown(Code::UnknownFunction, "window function", &name.value, known));
        };
        self.level().bars_windows = None;
        self.level().windows.push(call);
        Ok(value)
    }

    fn add_part(&mut self, call: &mut WindowCall, function: WindowFn, input: Option<Expr>) -> Expr {
        let [known, apparent] = [self.columns.known(), self.columns.apparently()]
            .map(|kinds| function.kind(input.as_ref().map_or(Kind::INT, |input| input.kind(kinds))));
        let label = function.aggregate().map_or("window", |(function, _)| function.name());
        let column = self.columns.add_both(label, known, apparent);
        self.give_result_traits(column, function.aggregate().map(|(function, _)| function), input.as_ref());
        call.parts.push((column, WindowPart::Function(function, input)));
        Expr::Column(column)
    }

    fn window_function(
        &mut self,
        name: &str,
        arguments: &[&'t ast::Expr],
        call: &mut WindowCall,
        extent: Extent,
    ) -> Result<Expr> {
        let positive = |binder: &mut Self, tree, what| {
            binder
                .count(tree, what)?
                .filter(|count| *count > 0)
                .ok_or_else(|| invalid(format!("{what} must be 1 or more")))
        };
        let (function, input) = match (self.language.window_function(name), name, arguments) {
            (Some(code), _, [input]) => {
                let frame = extent
                    .as_frame()
                    .ok_or_else(|| unsupported(format_args!("such a frame for `{name}`")))?;
                (WindowFn::Hosted(code, frame), Some(input))
            }
            (None, "row_number", []) => (WindowFn::RowNumber, None),
            (None, "rank", []) => (WindowFn::Rank, None),
            (None, "dense_rank", []) => (WindowFn::DenseRank, None),
            (None, "percent_rank" | "cume_dist", []) => return Ok(self.share_of_rows(name, call)),
            (None, "ntile", [count]) => (WindowFn::Ntile(positive(self, count, "a number of tiles")?), None),
            (None, "lag" | "lead", [_, rest @ ..]) if rest.len() <= 2 => {
                return self.offset(name, arguments, call);
            }
            (None, "first_value", [input]) => (FrameFn::Nth(0).over(extent), Some(input)),
            (None, "last_value", [input]) => (FrameFn::Last.over(extent), Some(input)),
            (None, "nth_value", [input, place]) => {
                (FrameFn::Nth(positive(self, place, "a place in a frame")? - 1).over(extent), Some(input))
            }
            _ => return Err(invalid(format!("`{name}` cannot take {} arguments", arguments.len()))),
        };
        let input = input.map(|input| self.expr(input)).transpose()?;
        Ok(self.add_part(call, function, input))
    }

    /// `percent_rank` or `cume_dist`. It is one of the window's own columns, so that it can be deferred with them.
    fn share_of_rows(&mut self, name: &str, call: &mut WindowCall) -> Expr {
        let count = |frame| WindowFn::Aggregate(AggregateFn::Count, false, frame);
        let combine = |left, operator, right| Expr::call(expr::Op::Arithmetic(vec![operator]), [left, right]);
        let ratio =
            |part, whole| combine(part, Arithmetic::Divide, Expr::apply(Function::NullIf, [whole, int(0)]));
        let all = self.add_part(call, count(Frame::WHOLE), None);
        let value = if name == "cume_dist" {
            ratio(
                self.add_part(call, count(Frame { preceding: End::Unbounded, following: End::Peers }), None),
                all,
            )
        } else {
            let [before, others] = [self.add_part(call, WindowFn::Rank, None), all]
                .map(|count| combine(count, Arithmetic::Subtract, Expr::literal(Datum::Float(1.0))));
            either(ratio(before, others), Expr::literal(Datum::Float(0.0)))
        };
        let column = self.columns.add_for(name, &value);
        call.parts.push((column, WindowPart::Combined(value)));
        Expr::Column(column)
    }

    /// `lag` or `lead`.
    fn offset(&mut self, name: &str, arguments: &[&'t ast::Expr], call: &mut WindowCall) -> Result<Expr> {
        let mut input = self.expr(arguments[0])?;
        let rows = match arguments.get(1).map(|rows| self.constant(rows, "an offset")).transpose()? {
            None => 1,
            Some(rows) => match rows.get(0) {
                Datum::Int(rows) => rows.clamp(-(1 << 40), 1 << 40) as isize,
                Datum::Null => return Ok(Expr::null()),
                _ => {
                    return Err(Error::new(
                        Code::WrongType,
                        format!("the offset of `{name}` must be an int"),
                    ));
                }
            },
        };
        let ahead = if name == "lead" { rows } else { -rows };
        let mut default = arguments.get(2).map_or(Ok(Expr::null()), |default| self.expr(default))?;
        self.unify(vec![&mut input, &mut default])?;
        if ahead == 0 {
            return Ok(input);
        }
        if let Expr::Literal(default) = default {
            return Ok(self.add_part(call, WindowFn::Offset(ahead, default), Some(input)));
        }
        let [is_there, value] = [truth(true), input]
            .map(|input| self.add_part(call, WindowFn::Offset(ahead, Row::default()), Some(input)));
        Ok(choose(is_there, value, default))
    }

    /// Adds the steps of some calls, over rows that come in an order.
    pub fn compute_windows(&mut self, rel: &mut Rel, calls: Vec<WindowCall>, order: &[SortKey]) {
        self.start_clause("window");
        // All their inputs come first, so that windows with the same keys can be one step.
        let mut windows = Vec::new();
        for WindowCall { partition, order: keys, parts } in calls {
            let partition = self.columns_for(rel, partition);
            let keys = self.sort_keys(rel, &keys);
            let mut columns = Vec::new();
            for (slot, part) in parts {
                let source = match part {
                    WindowPart::Combined(value) => Source::Row(value),
                    WindowPart::Function(function, input) => {
                        Source::Partition(function, input.map(|input| self.column_for(rel, input, None)))
                    }
                };
                let site = self.site(Some(&self.columns.labels[slot].clone()));
                self.sites[site].stands_in = true;
                columns.push(WindowColumn { slot, source, site });
            }
            windows.push((partition, keys, columns));
        }
        let mut totals = Vec::new();
        for (partition, keys, mut columns) in windows {
            if partition.is_empty() && keys.is_empty() && self.can_have_sheets() {
                totals.extend(columns.extract_if(.., |column| as_total(column).is_some()));
            }
            if !columns.is_empty() {
                let order = whole_order(rel, &[&keys[..], order].concat());
                self.push(rel, Op::Window(Window { partition, order, peers: keys.len(), columns }));
            }
        }
        if !totals.is_empty() {
            self.add_totals(rel, &totals);
        }
    }

    /// Whether the present `select` is run just once, and not for each row or subscriber of another.
    pub fn can_have_sheets(&self) -> bool {
        self.levels.len() == 1 && self.sql.asked.is_empty()
    }

    /// Computes some aggregates of all the rows as a sheet's totals, which no row need store.
    fn add_totals(&mut self, rel: &mut Rel, columns: &[WindowColumn]) {
        let site = self.site(None);
        let mut totals = Totals {
            aggregates: Vec::new(),
            order: Vec::new(),
            results: Vec::new(),
            faults: Vec::new(),
            formulas: Vec::new(),
            calls: Vec::new(),
            site,
        };
        for column in columns {
            let [result, fault] = [self.columns.add_like(column.slot), self.columns.add("fault", Kind::ANY)];
            let expr = choose(
                is_null(Expr::Column(fault)),
                Expr::Column(result),
                Expr::apply(Function::Raise, [Expr::Column(fault)]),
            );
            self.columns.traits[column.slot].is_scalar = true;
            totals.calls.push(vec![totals.aggregates.len()]);
            totals.aggregates.extend(as_total(column));
            totals.results.push(result);
            totals.faults.push(fault);
            totals.formulas.push(Cell { column: column.slot, expr, site: column.site });
        }
        self.add_sheet(rel, Vec::new(), Some(totals));
    }

    pub fn add_sheet(&mut self, rel: &mut Rel, cells: Vec<Cell>, totals: Option<Totals>) {
        let level = Level { cells, inputs: Vec::new(), narrowed: Vec::new(), totals, site: self.site(None) };
        self.push(
            rel,
            Op::Sheet(Sheet { levels: vec![level], blank_failures: self.skips_errors, budget: None }),
        );
    }
}

/// The aggregate that a window's column is, if that is of its whole partition in any order.
fn as_total(column: &WindowColumn) -> Option<Aggregate> {
    let Source::Partition(WindowFn::Aggregate(function, distinct, Frame::WHOLE), input) = &column.source
    else {
        return None;
    };
    (!function.follows_row_order()).then(|| Aggregate {
        function: function.clone(),
        column: *input,
        distinct: *distinct,
    })
}
