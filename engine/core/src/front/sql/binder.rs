//! A plan under construction, and the clause that is being bound.

use std::collections::HashMap;
use std::sync::Arc;

use sqlparser::ast::{self, Spanned};
use tallyflow_operators::expr::{Expr, Kind};
use tallyflow_operators::ops::operator::Site;

use super::level::{CommonTable, Level, Subquery};
use super::scope::Scope;
use crate::data::{Error, Name, Result, Value};
use crate::front::language::Language;
use crate::front::syntax::{Sql, place, place_of, too_deep};
use crate::front::text::Span;
use crate::logical::{ColumnId, Columns, Shape, SiteInfo, Unresolved};

pub(crate) type Shapes = HashMap<String, Arc<Shape>>;

/// It borrows from the syntax tree for `'t`.
pub(super) struct Binder<'t> {
    pub language: &'t Language,
    pub sql: &'t Sql,
    pub shapes: &'t Shapes,
    pub columns: Columns,
    pub sites: Vec<SiteInfo>,
    /// Each clause that has steps is a stage.
    pub stages: Vec<&'static str>,
    pub clause: Clause,
    /// `onError: skip`.
    pub skips_errors: bool,
    /// `emit: final`.
    pub is_final: bool,

    /// The `select`s around the present place, the outermost first.
    pub levels: Vec<Level<'t>>,
    pub common_tables: Vec<CommonTable<'t>>,
    pub subqueries: HashMap<ColumnId, Subquery>,
    /// What the query calls each column that it has a name for.
    pub names: HashMap<ColumnId, Name>,
    pub unresolved: Vec<Unresolved>,
    /// Whether it has taken all the columns of a table that may gain some.
    pub counts_on_open_columns: bool,
    /// The constants that a `where` says a column equals: where each is written, and its value in that column's type.
    pub equalities: Vec<(usize, Value)>,
    /// The column that stands for each of those that is [asked](Sql::asked) for.
    pub asked: HashMap<usize, ColumnId>,
    /// How deeply the present place is nested, and how many queries and tables there have been.
    pub depth: usize,
    size: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Clause {
    op: &'static str,
    /// It has a number from its first site on.
    stage: Option<usize>,
}

impl<'t> Binder<'t> {
    pub fn new(sql: &'t Sql, shapes: &'t Shapes, language: &'t Language) -> Self {
        Binder {
            language,
            sql,
            shapes,
            columns: Columns::default(),
            sites: vec![SiteInfo::default()],
            stages: Vec::new(),
            clause: Clause { op: "select", stage: None },
            skips_errors: false,
            is_final: false,

            levels: Vec::new(),
            common_tables: Vec::new(),
            subqueries: HashMap::new(),
            names: HashMap::new(),
            unresolved: Vec::new(),
            counts_on_open_columns: false,
            equalities: Vec::new(),
            asked: HashMap::new(),
            depth: 0,
            size: 0,
        }
    }

    /// Has the steps from here on belong to a new stage.
    pub fn start_clause(&mut self, op: &'static str) {
        self.clause = Clause { op, stage: None };
    }

    /// A new site in the current clause.
    pub fn site(&mut self, formula: Option<&str>) -> Site {
        let Clause { op, stage } = &mut self.clause;
        let stage = *stage.get_or_insert_with(|| {
            self.stages.push(op);
            self.stages.len()
        });
        let formula = formula.map(Into::into);
        self.sites.push(SiteInfo { stage, op, formula, tolerated: self.skips_errors, ..SiteInfo::default() });
        self.sites.len() - 1
    }

    /// Counts one more query or table, and refuses a new view that has too many.
    pub fn grow(&mut self) -> Result<()> {
        self.size += 1;
        let most = self.language.limits.stages;
        if self.size > most && self.language.is_installing() {
            return Err(Error::limit("the number of queries and tables", "stages", most));
        }
        Ok(())
    }

    /// Binds what lies one level further in.
    pub fn deeper<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth > self.language.limits.expression_depth {
            return Err(too_deep(&self.sql.text, &self.language.limits));
        }
        self.depth += 1;
        let bound = bind(self)?;
        self.depth -= 1;
        Ok(bound)
    }

    pub fn require_few_columns(&self, count: usize) -> Result<()> {
        let most = self.language.limits.columns;
        if count > most { Err(Error::limit("the number of columns", "columns", most)) } else { Ok(()) }
    }

    /// The innermost `select`.
    pub fn level(&mut self) -> &mut Level<'t> {
        self.levels.last_mut().expect("an expression is bound within a level")
    }

    /// Binds some expressions of a clause that sees a scope, and that can have no aggregate or window function.
    pub fn within<T>(
        &mut self,
        scope: &mut Scope,
        clause: &'static str,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.levels.push(Level {
            scope: std::mem::take(scope),
            bars_aggregates: Some(clause),
            bars_windows: Some(clause),
            ..Level::default()
        });
        let bound = bind(self)?;
        *scope = self.levels.pop().expect("it was pushed").scope;
        Ok(bound)
    }

    /// The kind of an expression's values, going by inferred types too.
    pub fn kind(&self, expr: &Expr) -> Kind {
        expr.kind(self.columns.apparently())
    }

    pub fn place(&self, word: &ast::Ident) -> Span {
        place(&self.sql.text, word.span)
    }

    /// Has an error point at a part of the statement, unless it points somewhere already.
    pub fn locate(&self, error: Error, part: &impl Spanned) -> Error {
        error.or_at(|| place_of(&self.sql.text, part))
    }
}
