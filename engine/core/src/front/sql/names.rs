//! What a name means: a column of the nearest query that has it, or a table's whole row.

use indexmap::IndexSet;
use sqlparser::ast::{self, Ident};
use tallyflow_operators::expr::Expr;
use tallyflow_operators::ops::operator::Site;
use tallyflow_operators::value::Datum;

use super::binder::Binder;
use super::exprs::{all, built_in, choose, is_null};
use super::refusals::unsupported;
use super::scope::{Field, Table, find};
use crate::data::{Code, Error, EvalError, Name, Result};
use crate::front::syntax::folded;
use crate::logical::Unresolved;

impl Binder<'_> {
    /// The value of `column` or `table.column`.
    pub fn name(&mut self, path: &[&Ident]) -> Result<Expr> {
        let (table, word) = split(path)?;
        let place = self.place(word);
        if let Some((level, field)) =
            self.field(table, word).map_err(|error| error.or_at(|| place.clone()))?
        {
            self.levels[level].mentions.push((field.column, place));
            return Ok(Expr::Column(field.column));
        }
        if table.is_none() && self.table_named(word).is_ok() {
            return self.whole_row(word);
        }
        let tables = match table {
            Some(table) => vec![self.table_named(table)?],
            None => self.levels.iter().rev().flat_map(|level| &level.scope.tables).collect(),
        };
        let open = Vec::from_iter(tables.iter().flat_map(|table| table.open.iter().cloned()));
        let fields = tables.iter().flat_map(|table| &table.fields);
        let known = IndexSet::<&str>::from_iter(fields.map(|field| &*field.name));
        let error = Error::unknown(Code::UnknownColumn, "column", &word.value, known).at(&place);
        let error = match word.quote_style {
            Some('"') if table.is_none() && !error.message().contains("did you mean") => {
                error.about("text goes in single quotes, and a name in double ones")
            }
            _ => error,
        };
        self.await_column(error, open)
    }

    /// The field that a name means, and the level that has it.
    pub fn field(&self, table: Option<&Ident>, word: &Ident) -> Result<Option<(usize, Field)>> {
        for (at, level) in self.levels.iter().enumerate().rev() {
            let found = match table.map(|table| level.scope.table(&folded(table))) {
                Some(Some(table)) => return Ok(find(&table.fields, word)?.map(|field| (at, field.clone()))),
                Some(None) => None,
                None => find(&level.scope.fields, word)?,
            };
            if let Some(field) = found {
                return Ok(Some((at, field.clone())));
            }
        }
        Ok(None)
    }

    pub fn table_named(&self, name: &Ident) -> Result<&Table> {
        let scopes = || self.levels.iter().rev().map(|level| &level.scope);
        scopes().find_map(|scope| scope.table(&folded(name))).ok_or_else(|| {
            let known = scopes().flat_map(|scope| &scope.tables).filter_map(|table| table.name.as_deref());
            Error::unknown(Code::UnknownDataset, "table", &name.value, known).at(&self.place(name))
        })
    }

    /// A table's row as an object, as in `jsonb_agg(t)`.
    fn whole_row(&self, name: &Ident) -> Result<Expr> {
        let table = self.table_named(name)?;
        if table.is_value {
            return Ok(Expr::Column(table.fields[0].column));
        }
        let fields = table.fields.iter();
        let entries =
            fields.flat_map(|field| [Expr::literal(Datum::Text(&field.name)), Expr::Column(field.column)]);
        // That is what an outer join pads a row with.
        let is_absent = all(table.fields.iter().map(|field| is_null(Expr::Column(field.column))).collect());
        Ok(choose(is_absent, Expr::null(), built_in("jsonb_build_object", Vec::from_iter(entries))))
    }

    /// Refuses an unknown column, unless some `open` inputs may yet have it. Then it is null, and an evaluation error
    /// for as long as they have rows.
    pub fn await_column(&mut self, error: Error, mut open: Vec<Name>) -> Result<Expr> {
        // One that has yet to say what its columns are may well have it.
        let is_blank = |input: &Name| self.shapes[&**input].heading.named.is_empty();
        if open.iter().any(is_blank) || (self.sql.is_strict && self.language.is_installing()) {
            open.retain(is_blank);
        }
        if open.is_empty() {
            return Err(error);
        }
        let site = self.site(None);
        let mistake = Unresolved { error: self.as_evaluation_error(error, site), under: open };
        if !self.unresolved.contains(&mistake) {
            self.unresolved.push(mistake);
        }
        Ok(Expr::null())
    }

    /// A mistake as an error at a site. It says where it is in the query, since it can point at no document.
    pub fn as_evaluation_error(&self, error: Error, site: Site) -> EvalError {
        let message = match error.clone().located_in(&self.sql.text.value).line_and_column() {
            Some((line, column)) => format!("line {line}, column {column} of the query: {}", error.message()),
            None => error.message().into(),
        };
        self.sites[site].error(error.code(), &message)
    }

    /// What PostgreSQL calls the column of an expression that has no `as`, given its value.
    pub fn name_for(&self, tree: &ast::Expr, value: &Expr) -> Option<String> {
        use ast::Expr::*;
        let of_field = |path: &[&Ident]| {
            let (table, word) = split(path).ok()?;
            Some(self.field(table, word).ok().flatten().map_or_else(|| folded(word), |(_, field)| field.name))
        };
        Some(match tree {
            Identifier(word) => of_field(&[word])?,
            CompoundIdentifier(path) => of_field(&Vec::from_iter(path))?,
            Nested(inner) | Collate { expr: inner, .. } => self.name_for(inner, value)?,
            CompoundFieldAccess { root, access_chain } => match access_chain.first() {
                Some(ast::AccessExpr::Dot(column)) => self.name_for(column, value)?,
                _ => self.name_for(root, value)?,
            },
            Cast { expr, data_type, .. } => {
                self.name_for(expr, value).unwrap_or_else(|| type_name(data_type))
            }
            TypedString(literal) => type_name(&literal.data_type),
            Function(call) => folded(call.name.0.last()?.as_ident()?),
            Subquery(_) => self.columns.labels[value.columns().next()?].to_string(),
            Exists { negated: false, .. } => "exists".into(),
            Case { .. } => "case".into(),
            Array(_) => "array".into(),
            Interval(_) => "interval".into(),
            Extract { .. } => "extract".into(),
            Ceil { .. } => "ceil".into(),
            Floor { .. } => "floor".into(),
            Position { .. } => "position".into(),
            Substring { shorthand, .. } => if *shorthand { "substr" } else { "substring" }.into(),
            Overlay { .. } => "overlay".into(),
            Trim { .. } => "btrim".into(),
            AtTimeZone { .. } => "timezone".into(),
            _ => return None,
        })
    }
}

/// The table, if it is given, and the column.
fn split<'p>(path: &[&'p Ident]) -> Result<(Option<&'p Ident>, &'p Ident)> {
    match *path {
        [column] => Ok((None, column)),
        [table, column] => Ok((Some(table), column)),
        [schema, table, column] if folded(schema) == "public" => Ok((Some(table), column)),
        _ => Err(unsupported("a name of more parts than `table.column`")),
    }
}

fn type_name(written: &ast::DataType) -> String {
    let written = written.to_string().to_lowercase();
    let name = match written.split(['(', '[']).next().unwrap_or_default() {
        "int" | "integer" => "int4",
        "bigint" => "int8",
        "boolean" => "bool",
        "decimal" => "numeric",
        "float" | "double precision" => "float8",
        other => other,
    };
    name.into()
}
