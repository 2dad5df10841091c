//! SQL's ways to speak of time: the clock, and the table functions `tumble`, `hop`, `session` and `at_arrival`.

use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, Ident};
use tallyflow_operators::expr::{self, Arithmetic, Expr, Function, Hop, Kind, Period, TimeBucket, Zone};
use tallyflow_operators::ops::reduce::AggregateFn;
use tallyflow_operators::value::{Datum, Interval, SortKey, Type};

use super::binder::Binder;
use super::exprs::{built_in, is_null, not};
use super::level::Subquery;
use super::refusals::invalid;
use super::scope::{Field, Rows, Scope, Table};
use super::steps::whole_order;
use crate::data::{CLOCK, Code, Error, Result};
use crate::front::syntax::table_argument;
use crate::logical::{Carried, ColumnId, Holder, Op, Window, spelt};

impl<'t> Binder<'t> {
    /// The time of the clock, in the form that a word asks for.
    pub fn clock(&mut self, word: &str) -> Result<Expr> {
        let now = match self.sql.now {
            Some(time) => Expr::literal(Datum::Timestamp(time)),
            None if self.shapes.contains_key(CLOCK) => {
                let Rows { mut rel, fields, .. } = self.stored_rows(&Ident::new(CLOCK))?;
                let [time] =
                    self.totals(&mut rel, [(AggregateFn::Max, fields.last().map(|time| time.column))]);
                self.stand_in(word, &Expr::Column(time), Subquery::Row(rel, Expr::Column(time)))
            }
            None => return Err(Error::new(Code::Syntax, "write `now()` with nothing before its brackets")),
        };
        Ok(match word {
            "current_date" => self.folded(Expr::apply(Function::Cast(Type::Date), [now])),
            "localtimestamp" => built_in("::timestamp", [now]),
            _ => now,
        })
    }

    /// The rows of a function whose first argument is a table, and that table's name.
    pub fn function_of_table(
        &mut self,
        name: &str,
        written: &'t [FunctionArg],
    ) -> Result<(Rows, Option<&'t Ident>)> {
        let usage = match name {
            "tumble" => "tumble(table, time, length [, offset])",
            "hop" => "hop(table, time, step, length [, offset])",
            "session" => "session(table, time, gap [, key, …])",
            _ => "at_arrival(table)",
        };
        let misused = || invalid(format!("write `{usage}`"));
        let plain = written.iter().map(|argument| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value),
            _ => None,
        });
        let arguments = plain.collect::<Option<Vec<_>>>().ok_or_else(misused)?;
        let table = table_argument(written);
        let mut rows = match (table, arguments.first()) {
            (Some(table), _) => self.named_rows(table)?,
            (None, Some(ast::Expr::Subquery(query))) => self.subquery(query)?,
            _ => return Err(misused()),
        };
        match (name, &arguments[1..]) {
            ("at_arrival", []) => {
                rows.rel.get.at_arrival = true;
                self.name_key(&mut rows);
            }
            ("tumble", [time, length, offset @ ..]) if offset.len() < 2 => {
                self.tumble(&mut rows, time, length, offset.first().copied())?;
            }
            ("hop", [time, step, length, offset @ ..]) if offset.len() < 2 => {
                self.hop(&mut rows, time, [step, length], offset.first().copied())?;
            }
            ("session", [time, gap, keys @ ..]) => self.session(&mut rows, time, gap, keys)?,
            _ => return Err(misused()),
        }
        Ok((rows, table))
    }

    /// Lets a join name a table's key before any row has brought it, since one at arrival cannot be planned without.
    pub fn name_key(&self, rows: &mut Rows) {
        let table = &rows.rel.get;
        if table.shape.holder == Holder::KeyedDataset
            && table.shape.heading.named.is_empty()
            && rows.fields.is_empty()
        {
            let field = |column: ColumnId| Field { name: self.columns.labels[column].to_string(), column };
            rows.fields = table.identity().map(field).collect();
        }
    }

    fn tumble(
        &mut self,
        rows: &mut Rows,
        time: &'t ast::Expr,
        length: &'t ast::Expr,
        offset: Option<&'t ast::Expr>,
    ) -> Result<()> {
        let time = self.time_of(rows, time)?;
        let interval = self.interval(length)?;
        let period = Period::of(interval).ok_or_else(|| {
            self.locate(
                invalid("a window's length must be above zero, and not mix months with shorter units"),
                length,
            )
        })?;
        let buckets = self.starts_of_windows(period, offset)?;
        let start = Expr::apply(Function::TimeBucket(buckets), [Expr::Column(time)]);
        let start = self.column_for(&mut rows.rel, start, Some("window_start"));
        self.add_ends(rows, start, interval)
    }

    fn hop(
        &mut self,
        rows: &mut Rows,
        time: &'t ast::Expr,
        [step, length]: [&'t ast::Expr; 2],
        offset: Option<&'t ast::Expr>,
    ) -> Result<()> {
        let time = self.time_of(rows, time)?;
        let (step_micros, length_micros) = (self.duration(step)?, self.duration(length)?);
        if step_micros > length_micros {
            let message =
                "`hop` takes the step and then the length, and a longer step would leave rows in no window";
            return Err(self.locate(invalid(message), step));
        }
        let starts = self.starts_of_windows(Period::Micros(step_micros), offset)?;
        let windows = Hop::new(length_micros, starts).map_err(invalid)?;
        let start = self.columns.add("window_start", Kind::TIMESTAMP);
        self.flatten(&mut rows.rel, Expr::apply(Function::Hop(windows), [Expr::Column(time)]), start);
        let length = self.interval(length)?;
        self.add_ends(rows, start, length)
    }

    /// A session's end is known only to an aggregate of its rows, so this adds just its start.
    fn session(
        &mut self,
        rows: &mut Rows,
        time: &'t ast::Expr,
        gap: &'t ast::Expr,
        keys: &[&'t ast::Expr],
    ) -> Result<()> {
        let time = self.time_of(rows, time)?;
        let gap = self.duration(gap)?;
        let partition = keys.iter().map(|key| self.argument_column(rows, key)).collect::<Result<_>>()?;
        let site = self.site(Some("window_start"));
        let carried = Carried::session(time, gap, site, &mut self.columns);
        let start = carried.formulas[0].column;
        let order = whole_order(&rows.rel, &[SortKey::ascending(time)]);
        let columns = carried.into_columns(site, &mut self.columns);
        self.push(&mut rows.rel, Op::Window(Window { partition, order, peers: 1, columns }));
        add_field(rows, "window_start", start);
        Ok(())
    }

    fn add_ends(&mut self, rows: &mut Rows, start: ColumnId, length: Interval) -> Result<()> {
        let terms = [Expr::Column(start), Expr::literal(Datum::Interval(length))];
        let end = self.apply(expr::Op::Arithmetic(vec![Arithmetic::Add]), terms)?;
        let end = self.column_for(&mut rows.rel, end, Some("window_end"));
        add_field(rows, "window_start", start);
        add_field(rows, "window_end", end);
        Ok(())
    }

    /// The column of an argument that reads the function's table.
    fn argument_column(&mut self, rows: &mut Rows, tree: &'t ast::Expr) -> Result<ColumnId> {
        let table = Table { fields: rows.fields.clone(), open: rows.open.clone(), ..Table::default() };
        let value = self.within(&mut Scope::of(table), "`from`", |binder| binder.expr(tree))?;
        Ok(self.column_for(&mut rows.rel, value, None))
    }

    /// The column of the rows' times. A row that has none is in no window, and is left out.
    fn time_of(&mut self, rows: &mut Rows, tree: &'t ast::Expr) -> Result<ColumnId> {
        let mut column = self.argument_column(rows, tree)?;
        match (self.columns.kinds[column], self.columns.apparent[column]) {
            (_, Kind::Null | Kind::DATE | Kind::TIMESTAMP) => {}
            (Kind::ANY, _) => {
                let time =
                    Expr::apply(Function::Clock(Zone::default(), "a window".into()), [Expr::Column(column)]);
                column = self.column_for(&mut rows.rel, time, None);
            }
            (kind, _) => {
                let message = format!("a window needs a time, and this is {}", spelt(kind));
                return Err(self.locate(Error::new(Code::WrongType, message), tree));
            }
        }
        self.push(&mut rows.rel, Op::Filter(not(is_null(Expr::Column(column)))));
        Ok(column)
    }

    fn interval(&mut self, tree: &'t ast::Expr) -> Result<Interval> {
        let interval = match self.constant(tree, "a window's length")?.get(0) {
            Datum::Interval(interval) => Ok(interval),
            Datum::Text(text) => Interval::parse(text),
            _ => Err("this must be an interval, such as `interval '5 minutes'`".into()),
        };
        interval.map_err(|message| self.locate(invalid(message), tree))
    }

    /// A fixed interval above zero, in microseconds.
    fn duration(&mut self, tree: &'t ast::Expr) -> Result<i64> {
        let micros = self.interval(tree)?.fixed_micros().filter(|micros| *micros > 0);
        micros.ok_or_else(|| {
            self.locate(invalid("this interval must be above zero, with no months or years"), tree)
        })
    }

    fn starts_of_windows(&mut self, every: Period, offset: Option<&'t ast::Expr>) -> Result<TimeBucket> {
        let starts = TimeBucket::counted_from(every, 0);
        let Some(offset) = offset else { return Ok(starts) };
        starts.later_by(self.interval(offset)?).map_err(|message| self.locate(invalid(message), offset))
    }
}

/// Adds a field in place of any that has its name, as the windows of an earlier such function do.
fn add_field(rows: &mut Rows, name: &str, column: ColumnId) {
    rows.fields.retain(|field| field.name != name);
    rows.fields.push(Field { name: name.into(), column });
}
