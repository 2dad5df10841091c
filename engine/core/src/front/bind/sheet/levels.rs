//! Binds the formulas of a sheet that have a value in each row, and resolves the names in all of them.

use std::collections::HashMap;

use tallyflow_operators::expr::{Comparison, Expr, Op};
use tallyflow_operators::value::Datum;

use super::formulas::Formulas;
use crate::data::Result;
use crate::front::bind::binder::Binder;
use crate::front::expression::{Parsed, Reference, type_operations};
use crate::front::text::Text;
use crate::logical::{Cell, ColumnId, Level, Window};

pub(super) struct Levels<'s, 'a> {
    pub binder: &'s mut Binder<'a>,
    pub formulas: &'s Formulas<'s>,
    pub blank_failures: bool,
    /// The column of each formula that has been bound.
    pub columns: Vec<Option<ColumnId>>,
    /// The results of the aggregates that each reduce calls, if it has `from` or `partitionBy`.
    pub results: HashMap<usize, Results>,
    /// The formula of each cell that reads only scalars. A total is worked out apart from the rows, and so takes a copy.
    pub of_scalars: HashMap<ColumnId, Expr>,
    /// The windows that have the present level's totals by partition. They come ahead of its cells.
    pub windows: Vec<Window>,
}

/// Where the rows have the results of some calls.
pub(super) struct Results {
    pub columns: Vec<ColumnId>,
    /// With `onError: null`, the counts of the rows in which their inputs fail.
    pub failures: Vec<ColumnId>,
}

impl<'s, 'a> Levels<'s, 'a> {
    pub fn new(binder: &'s mut Binder<'a>, formulas: &'s Formulas<'s>, blank_failures: bool) -> Self {
        Levels {
            binder,
            formulas,
            blank_failures,
            columns: vec![None; formulas.written.len()],
            results: HashMap::new(),
            of_scalars: HashMap::new(),
            windows: Vec::new(),
        }
    }

    /// The cells of a level.
    pub fn level(&mut self, number: usize) -> Result<Level> {
        let site = self.binder.site(None);
        let mut level =
            Level { cells: Vec::new(), inputs: Vec::new(), narrowed: Vec::new(), totals: None, site };
        for at in self.formulas.at_level(number, |formula| !formula.is_total()) {
            let name = self.formulas.name(at);
            self.binder.current.formula = Some(name.into());
            let expr = match self.results.remove(&at) {
                Some(results) => self.over_results(at, results)?,
                None => self.bind(&self.formulas.parsed[at])?,
            };
            let column = self.in_window(&expr, name, &level.cells);
            self.columns[at] = Some(column.unwrap_or_else(|| self.cell(expr, name, &mut level.cells)));
        }
        self.binder.current.formula = None;
        Ok(level)
    }

    /// Binds a reduce whose aggregates the rows have, so that it is a formula like any other.
    fn over_results(&mut self, at: usize, results: Results) -> Result<Expr> {
        let expr = self.with_results(at, results.columns)?;
        let has_failed = |count: ColumnId| {
            Expr::call(Op::Compare(Comparison::Greater), [Expr::Column(count), Expr::literal(Datum::Int(0))])
        };
        Ok(results
            .failures
            .into_iter()
            .fold(expr, |expr, count| Expr::call(Op::Case, [has_failed(count), Expr::null(), expr])))
    }

    /// A reduce, over the columns that have the results of its calls.
    pub fn with_results(&mut self, at: usize, results: Vec<ColumnId>) -> Result<Expr> {
        let mut results = results.into_iter();
        let mut expr = self.formulas.parsed[at].bind(|reference| match reference {
            Reference::Aggregate(_) => Ok(Expr::Column(results.next().expect("each call has a result"))),
            Reference::Name(name) => self.resolve(name),
            other => self.binder.beyond_the_row(other),
        })?;
        type_operations(&mut expr, &self.binder.columns);
        Ok(expr)
    }

    /// The column that has an expression's values, adding it to `cells` if need be. It belongs to the current formula.
    pub fn cell(&mut self, expr: Expr, label: &str, cells: &mut Vec<Cell>) -> ColumnId {
        if let Expr::Column(column) = expr {
            return column;
        }
        let columns = &mut self.binder.columns;
        let column = columns.add_for(label, &expr);
        let reads_any = expr.columns().next().is_some();
        columns.traits[column].is_scalar =
            reads_any && expr.columns().all(|read| columns.traits[read].is_scalar);

        if columns.traits[column].is_scalar || !reads_any {
            self.of_scalars.insert(column, expr.clone());
        }
        let formula = self.binder.current.formula.clone();
        cells.push(Cell { column, expr, site: self.binder.site(formula.as_deref()) });
        column
    }

    pub fn bind(&mut self, parsed: &Parsed) -> Result<Expr> {
        let expr = parsed.bind(|reference| match reference {
            Reference::Name(name) => self.resolve(name),
            other => self.binder.beyond_the_row(other),
        })?;
        Ok(self.binder.checked(expr, parsed))
    }

    /// A formula hides the input column of its name.
    pub fn resolve(&mut self, name: &Text) -> Result<Expr> {
        let found = match self.formulas.find(name) {
            Some(at) => self.columns[at],
            None => self.binder.heading().find(&name.value),
        };
        if let Some(column) = found {
            return Ok(Expr::Column(column));
        }
        let own = self.binder.current.formula.clone();
        let formulas = self.formulas.written.iter().map(|formula| &*formula.name.value);
        self.binder.unknown_column(name, formulas.filter(|name| Some(*name) != own.as_deref()))?;
        Ok(Expr::null())
    }
}
