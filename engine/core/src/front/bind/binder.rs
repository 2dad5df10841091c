//! A logical plan under construction, and the ways to resolve a name in it and add a step to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use tallyflow_operators::expr::Expr;
use tallyflow_operators::ops::operator::Site;

use crate::data::{Code, Error, Name, Result};
use crate::front::document::Definition;
use crate::front::expression::{Parsed, type_operations};
use crate::front::language::Language;
use crate::front::text::{Span, Text};
use crate::logical::{
    Boundary, ColumnId, Columns, Get, Heading, INPUT, Lazy, Logical, Names, Op, Rel, Shape, SiteInfo,
    StageInfo, Step, Unresolved,
};

pub(super) struct Binder<'a> {
    pub language: &'a Language,
    pub shape_of: &'a dyn Fn(&str) -> Arc<Shape>,
    pub columns: Columns,
    pub sites: Vec<SiteInfo>,
    /// The rows so far.
    pub rows: Rows,
    /// The rows that wait while a stage's second input is bound, the outermost first.
    pub waiting: Vec<Rows>,
    /// The stage being bound, which new sites belong to, and its place in the document.
    pub current: SiteInfo,
    pub span: Span,
    pub stages: Vec<StageInfo>,
    /// How many stages there have been, with those of inline inputs and the levels of sheets.
    pub stage_count: usize,
    unresolved: Vec<Unresolved>,
    warnings: Vec<String>,
    pub names: Option<Names>,
    pub lazy: Option<Lazy>,
    /// `onError: skip`.
    pub skips_errors: bool,
    /// `emit: final`.
    pub is_final: bool,
    /// Whether the clock is among its inputs.
    pub has_clock: bool,
    /// For each list that has been flattened, the column that errors show in its place.
    pub abridged: BTreeMap<ColumnId, ColumnId>,
}

/// A relation, and what its author may say of it.
pub(super) struct Rows {
    pub rel: Rel,
    pub heading: Arc<Heading>,
    /// The inputs that the rows come from.
    pub under: Vec<Name>,
    /// The hidden columns that have been computed for keys, so that equal keys are the same column.
    pub helpers: Vec<(Expr, ColumnId)>,
}

impl Rows {
    /// The rows of a dataset or a view, whose columns are added to `columns`.
    pub fn of(source: &Text, shape: Arc<Shape>, site: Site, columns: &mut Columns) -> Result<Rows> {
        shape.require_rows(&source.value).map_err(|error| error.at(&source.span))?;
        let heading = Arc::new(shape.heading.mapped(|column| columns.len() + column));
        let get = Get::new(&source.value, shape, site, columns);
        Ok(Rows { under: vec![get.source.clone()], rel: Rel::of(get), heading, helpers: Vec::new() })
    }
}

impl<'a> Binder<'a> {
    pub fn new(
        view: &Definition,
        from: &Text,
        shape_of: &'a dyn Fn(&str) -> Arc<Shape>,
        language: &'a Language,
    ) -> Result<Self> {
        let mut columns = Columns::default();
        let rows = Rows::of(from, shape_of(&from.value), INPUT, &mut columns)?;
        let mut binder = Binder {
            language,
            shape_of,
            columns,
            sites: vec![SiteInfo::default()],
            rows,
            waiting: Vec::new(),
            current: SiteInfo { op: "from", tolerated: view.skips_errors, ..SiteInfo::default() },
            span: from.span.clone(),
            stages: Vec::new(),
            stage_count: 0,
            unresolved: Vec::new(),
            warnings: Vec::new(),
            names: Some(Names::default()),
            lazy: None,
            skips_errors: view.skips_errors,
            is_final: view.is_final,
            has_clock: view.clock.is_some(),
            abridged: BTreeMap::new(),
        };
        binder.start_rows();
        Ok(binder)
    }

    /// Takes up rows that are just as their source has them.
    pub fn start_rows(&mut self) {
        self.note_names();
        let Get { source, shape, .. } = &self.rows.rel.get;
        if !shape.is_dataset() {
            return;
        }
        if let Some(names) = &mut self.names {
            let is_read_twice = names.column_counts.iter().any(|(read, _)| read == source);
            names.column_counts.push((source.clone(), shape.heading.named.len()));
            // A new column would then be on both sides of a join, where it could clash with itself.
            if is_read_twice {
                self.names = None;
            }
        }
        // A view's rows have their order already.
        self.order_by_identity();
    }

    /// Notes that the rows are between two stages, if they only ever come, and so could be kept there.
    pub fn note_boundary(&mut self) {
        if !self.heading().only_grows {
            return;
        }
        let mut columns = Vec::from_iter(self.heading().columns());
        columns.extend(self.heading().named.iter().filter_map(|(_, column)| self.abridged.get(column)));
        columns.extend(self.rows.helpers.iter().map(|(_, column)| *column));
        let boundary = Boundary { first_site: self.sites.len(), first_column: self.columns.len(), columns };
        self.rows.rel.get.boundaries.push(boundary);
    }

    /// Adds the names that the rows have now to all that the view has had.
    pub fn note_names(&mut self) {
        if let Some(names) = &mut self.names {
            names.known.extend(self.rows.heading.named.iter().map(|(name, _)| name.clone()));
        }
    }

    pub fn heading(&self) -> &Heading {
        &self.rows.heading
    }

    /// The heading, to change. Sites that show it keep it as it was.
    pub fn heading_mut(&mut self) -> &mut Heading {
        Arc::make_mut(&mut self.rows.heading)
    }

    /// Has errors from here on show the rows as they are now.
    pub fn show_rows(&mut self) {
        self.show(Arc::clone(&self.rows.heading));
    }

    /// Has errors from here on show rows with this heading.
    pub fn show(&mut self, mut heading: Arc<Heading>) {
        if !self.abridged.is_empty() {
            for (_, column) in &mut Arc::make_mut(&mut heading).named {
                *column = *self.abridged.get(column).unwrap_or(column);
            }
        }
        self.current.input = Some(heading);
    }

    /// A new site in the current stage.
    pub fn site(&mut self, formula: Option<&str>) -> Site {
        let formula = formula.map(Into::into);
        let is_lasting = self.heading().never_retracts(self.is_final);
        self.sites.push(SiteInfo { formula, is_lasting, ..self.current.clone() });
        self.sites.len() - 1
    }

    /// Adds a step, at a new site.
    pub fn push(&mut self, op: Op, formula: Option<&str>) {
        let site = self.site(formula);
        self.rows.rel.steps.push(Step::new(op, site));
    }

    /// The column that has an expression's values, computing it if need be.
    pub fn column_for(&mut self, expr: Expr, name: &str) -> ColumnId {
        if let Expr::Column(column) = expr {
            return column;
        }
        let column = self.columns.add_for(name, &expr);
        self.push(Op::Map(column, expr), Some(name));
        column
    }

    /// As [`Binder::column_for`], but it is computed once however often it is asked for.
    pub fn helper_for(&mut self, expr: Expr, name: &str) -> ColumnId {
        if let Some((_, column)) = self.rows.helpers.iter().find(|(known, _)| *known == expr) {
            return *column;
        }
        let column = self.column_for(expr.clone(), name);
        self.rows.helpers.push((expr, column));
        column
    }

    /// The column of a name. One that an open input lacks may yet arrive, and until then is `None`.
    pub fn find(&mut self, name: &Text) -> Result<Option<ColumnId>> {
        let found = self.heading().find(&name.value);
        if found.is_none() {
            self.unknown_column(name, [])?;
        }
        Ok(found)
    }

    /// The value of a name, which is null until it has arrived.
    pub fn value_of(&mut self, name: &Text) -> Result<Expr> {
        Ok(self.find(name)?.map_or_else(Expr::null, Expr::Column))
    }

    /// The column of a name that is used as a key or an input. One that has yet to arrive has a column of nulls.
    pub fn column(&mut self, name: &Text) -> Result<ColumnId> {
        if let Some(column) = self.heading().find(&name.value) {
            return Ok(column);
        }
        if self.reads_as_expression(name) {
            let taker =
                if matches!(self.current.op, "aggregate" | "groupBy") { "keys" } else { self.current.op };
            let message = format!(
                "no column is called `{}`, and `{taker}` takes names, not expressions; `compute` it first",
                name.value
            );
            self.bad_name(Error::new(Code::UnknownColumn, message).at(&name.span))?;
        } else {
            self.unknown_column(name, [])?;
        }
        // Each name has nulls of its own, so that a plan has the form that it will have once they arrive.
        let stands_in = |(expr, column): &&(Expr, ColumnId)| {
            *expr == Expr::null() && *self.columns.labels[*column] == *name.value
        };
        if let Some((_, column)) = self.rows.helpers.iter().find(stands_in) {
            return Ok(*column);
        }
        let column = self.column_for(Expr::null(), &name.value);
        self.rows.helpers.push((Expr::null(), column));
        Ok(column)
    }

    /// Whether some text that is no column's name is an expression over those that are.
    fn reads_as_expression(&self, text: &Text) -> bool {
        let Ok(parsed) = Parsed::new(text, self.language) else { return false };
        let is_known = |name: &Text| self.heading().find(&name.value).is_some();
        parsed.as_name().is_none() && parsed.names().next().is_some() && parsed.names().all(is_known)
    }

    pub fn columns_of<'n>(&mut self, names: impl IntoIterator<Item = &'n Text>) -> Result<Vec<ColumnId>> {
        names.into_iter().map(|name| self.column(name)).collect()
    }

    /// The name of every column, as if the document had listed them.
    pub fn column_names(&self) -> Vec<Text> {
        self.heading().names().map(|name| Text { value: name.into(), span: 0..0 }).collect()
    }

    pub fn unknown_column<'n>(
        &mut self,
        name: &Text,
        also_known: impl IntoIterator<Item = &'n str>,
    ) -> Result<()> {
        let mut known: Vec<&str> = self.heading().names().collect();
        for other in also_known {
            known.push(other);
        }
        let error = Error::unknown(Code::UnknownColumn, "column", &name.value, known);
        self.bad_name(error.at(&name.span))
    }

    /// Refuses a name if the columns are fixed. Otherwise it is an evaluation error, and binding goes on.
    pub fn bad_name(&mut self, error: Error) -> Result<()> {
        if self.heading().is_fixed {
            return Err(error);
        }
        self.fail_with_data(&error);
        Ok(())
    }

    /// Makes a mistake an evaluation error of the current stage, for as long as any input so far has data.
    pub fn fail_with_data(&mut self, error: &Error) {
        self.fail_with_data_in(self.rows.under.clone(), error);
    }

    /// Likewise, for as long as any of some inputs has.
    pub fn fail_with_data_in(&mut self, under: Vec<Name>, error: &Error) {
        let error = self.current.error(error.code(), error.message());
        let mistake = Unresolved { error, under };
        if !self.unresolved.contains(&mistake) {
            self.unresolved.push(mistake);
        }
    }

    /// An expression over the current columns.
    pub fn bind(&mut self, parsed: &Parsed) -> Result<Expr> {
        let expr = self.bind_names(parsed, Binder::value_of)?;
        Ok(self.checked(expr, parsed))
    }

    /// Types the comparisons and the operators of an expression that was bound from `parsed`, and warns if it can only fail.
    pub fn checked(&mut self, mut expr: Expr, parsed: &Parsed) -> Expr {
        self.type_comparisons(&mut expr, &parsed.expr, parsed);
        type_operations(&mut expr, &self.columns);
        self.warn_if_hopeless(&expr);
        expr
    }

    pub fn warn_if_hopeless(&mut self, expr: &Expr) {
        let Some(fault) = expr.certain_fault(self.columns.known()) else { return };
        let warning =
            format!("{} can never work on values of these types: {}", self.current, fault.message());
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    pub fn finish(self) -> Logical {
        Logical {
            rel: self.rows.rel,
            output: self.rows.heading,
            columns: self.columns,
            sites: self.sites,
            stages: self.stages,
            unresolved: self.unresolved,
            warnings: self.warnings,
            names: self.names,
            lazy: self.lazy,
            timeline: None,
            reservoirs: Vec::new(),
        }
    }
}
