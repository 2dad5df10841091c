//! Binds the formulas of a sheet that have a value in each row, and resolves the names in all of them.

use tallyflow_operators::expr::Expr;

use super::formulas::Formulas;
use crate::data::Result;
use crate::front::bind::binder::Binder;
use crate::front::expression::Parsed;
use crate::front::text::Text;
use crate::logical::{Cell, ColumnId, Level};

pub(super) struct Levels<'s, 'a> {
    pub binder: &'s mut Binder<'a>,
    pub formulas: &'s Formulas<'s>,
    pub blank_failures: bool,
    /// The column of each formula that has been bound.
    pub columns: Vec<Option<ColumnId>>,
}

impl<'s, 'a> Levels<'s, 'a> {
    pub fn new(binder: &'s mut Binder<'a>, formulas: &'s Formulas<'s>, blank_failures: bool) -> Self {
        Levels { binder, formulas, blank_failures, columns: vec![None; formulas.written.len()] }
    }

    /// The cells of a level, and the totals of them, which are the next level's reduces.
    pub fn level(&mut self, number: usize) -> Result<Level> {
        let site = self.binder.site(None);
        let mut level =
            Level { cells: Vec::new(), inputs: Vec::new(), narrowed: Vec::new(), totals: None, site };
        for at in self.formulas.at_level(number, false) {
            let name = self.formulas.name(at);
            self.binder.current.formula = Some(name.into());
            let expr = self.bind(&self.formulas.parsed[at])?;
            self.columns[at] = Some(self.cell(expr, name, &mut level.cells));
        }
        self.add_totals(self.formulas.at_level(number + 1, true), &mut level)?;
        self.binder.current.formula = None;
        Ok(level)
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

        let formula = self.binder.current.formula.clone();
        cells.push(Cell { column, expr, site: self.binder.site(formula.as_deref()) });
        column
    }

    pub fn bind(&mut self, parsed: &Parsed) -> Result<Expr> {
        let expr = parsed.bind_names(|name| self.resolve(name))?;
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
