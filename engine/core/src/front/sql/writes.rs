//! Binds `insert`, `update` and `delete`. Each is a query for the rows to change, and what to do with those.

use sqlparser::ast::{
    self, AssignmentTarget, ConflictTarget, FromTable, Ident, OnConflictAction, SetExpr, Statement,
};
use tallyflow_operators::expr::{Expr, Function, Kind};
use tallyflow_operators::value::Type;

use super::binder::Binder;
use super::exprs::{built_in, text_of};
use super::level::Item;
use super::refusals::{count_of_columns, forbid, invalid, unsupported};
use super::scope::{Field, Rows, Scope, Table, find, meant_by};
use super::sets::as_written;
use super::steps::whole_order;
use crate::data::{Code, Error, Result};
use crate::front::syntax::{folded, table_name, write_after_with};
use crate::logical::{Holder, Logical, Op, Rel, Shape, SqlType, TopK, never_equal, spelt};

/// What becomes of each row of a statement's query. That has the table's old values, unless it is an insert, and then
/// the new ones.
pub(crate) struct Write {
    pub verb: Verb,
    pub table: String,
    /// The table's columns, of which it has `old_width` so far, and the positions among them of the new values.
    pub columns: Vec<String>,
    pub old_width: usize,
    pub assigned: Vec<usize>,
    pub conflict: Conflict,
    /// Over a row of the table.
    pub returning: Option<Logical>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Verb {
    Insert,
    Update,
    Delete,
}

/// What an insert does with a key that is there.
pub(crate) enum Conflict {
    Refuse,
    Skip,
    /// The plan is over the old row and then the new, and gives a value for each of these positions.
    Update(Box<Logical>, Vec<usize>),
}

/// The table that a statement writes to.
struct Written<'t> {
    name: &'t Ident,
    alias: Option<&'t Ident>,
    shape: &'t Shape,
    /// Its columns, and then any that the statement adds to it.
    columns: Vec<String>,
}

impl Written<'_> {
    fn own_name(&self) -> String {
        folded(self.alias.unwrap_or(self.name))
    }

    /// The position of a column that is given a value.
    fn position(&mut self, column: &ast::ObjectName, taken: &[usize]) -> Result<usize> {
        let word = column.0[0].as_ident().filter(|_| column.0.len() == 1);
        let word = word.ok_or_else(|| invalid("a column that is set takes no table's name before it"))?;
        let fields = Vec::from_iter(
            self.columns.iter().zip(0..).map(|(name, column)| Field { name: name.clone(), column }),
        );
        match find(&fields, word)? {
            Some(field) if taken.contains(&field.column) => {
                Err(Error::new(Code::NameClash, format!("the column `{}` is given twice", field.name)))
            }
            Some(field) => Ok(field.column),
            None if self.shape.heading.is_fixed => {
                Err(Error::unknown(Code::UnknownColumn, "column", &word.value, self.shape.heading.names()))
            }
            None => {
                self.columns.push(folded(word));
                Ok(self.columns.len() - 1)
            }
        }
    }

    /// The kind that the column at a position is declared with.
    fn kind(&self, at: usize) -> Kind {
        self.shape.heading.named.get(at).map_or(Kind::ANY, |(_, slot)| self.shape.columns.kinds[*slot])
    }
}

impl Write {
    /// That of a statement whose rows a binder has bound, if it writes.
    pub(super) fn of<'t>(statement: &'t Statement, binder: &Binder<'t>) -> Result<Option<Write>> {
        let statement = write_after_with(statement).map_or(statement, |(_, write)| write);
        let fresh = || Binder::new(binder.sql, binder.shapes, binder.language);
        let Some(mut table) = binder.written_by(statement)? else { return Ok(None) };
        let mut conflict = Conflict::Refuse;
        let (verb, assigned, returning) = match statement {
            Statement::Insert(insert) => {
                let assigned = binder.inserted_columns(insert, &mut table)?;
                if let Some(clause) = &insert.on {
                    conflict = fresh().conflict(clause, &mut table)?;
                }
                (Verb::Insert, assigned, &insert.returning)
            }
            Statement::Update(update) => {
                (Verb::Update, binder.assignments(&update.assignments, &mut table)?.0, &update.returning)
            }
            Statement::Delete(delete) => (Verb::Delete, Vec::new(), &delete.returning),
            _ => unreachable!("no other statement writes to a table"),
        };
        Ok(Some(Write {
            verb,
            table: folded(table.name),
            old_width: table.shape.heading.named.len(),
            assigned,
            conflict,
            returning: returning.as_ref().map(|items| fresh().returning(items, &table)).transpose()?,
            columns: table.columns,
        }))
    }
}

impl<'t> Binder<'t> {
    /// The result of a query, or the rows that a statement is to write.
    pub fn rows_of(&mut self, statement: &'t Statement) -> Result<Rows> {
        if let Some((query, write)) = write_after_with(statement) {
            forbid([("order by", query.order_by.is_some()), ("limit", query.limit_clause.is_some())])?;
            return self.with_common_tables(query, |binder| binder.rows_of(write));
        }
        match (statement, self.written_by(statement)?) {
            (Statement::Query(query), _) => self.query(query),
            (Statement::Explain { statement, .. }, _) => self.rows_of(statement),
            (Statement::Insert(insert), Some(table)) => self.inserted_rows(insert, table),
            (Statement::Update(update), Some(table)) => {
                forbid([
                    ("order by", !update.order_by.is_empty()),
                    ("limit", update.limit.is_some()),
                    ("update or", update.or.is_some()),
                    ("output", update.output.is_some()),
                ])?;
                let others = match &update.from {
                    Some(ast::UpdateTableFromKind::AfterSet(others)) => &others[..],
                    Some(_) => return Err(unsupported("`from` before `set`")),
                    None => &[],
                };
                self.changed_rows(
                    table,
                    &update.table,
                    others,
                    update.selection.as_ref(),
                    &update.assignments,
                )
            }
            (Statement::Delete(delete), Some(table)) => {
                forbid([
                    ("order by", !delete.order_by.is_empty()),
                    ("limit", delete.limit.is_some()),
                    ("output", delete.output.is_some()),
                ])?;
                let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
                self.changed_rows(
                    table,
                    &from[0],
                    delete.using.as_deref().unwrap_or_default(),
                    delete.selection.as_ref(),
                    &[],
                )
            }
            _ => unreachable!("no other statement has rows"),
        }
    }

    fn written_by(&self, statement: &'t Statement) -> Result<Option<Written<'t>>> {
        let plain = |from: &'t [ast::TableWithJoins]| match from {
            [
                ast::TableWithJoins {
                    relation: ast::TableFactor::Table { name, alias, args: None, .. },
                    joins,
                },
            ] if joins.is_empty() && alias.as_ref().is_none_or(|alias| alias.columns.is_empty()) => {
                Some((name, alias.as_ref().map(|alias| &alias.name)))
            }
            _ => None,
        };
        let named = match statement {
            Statement::Insert(ast::Insert {
                table: ast::TableObject::TableName(name), table_alias, ..
            }) => Some((name, table_alias.as_ref().map(|alias| &alias.alias))),
            Statement::Insert(_) => None,
            Statement::Update(update) => plain(std::slice::from_ref(&update.table)),
            Statement::Delete(ast::Delete { from: FromTable::WithFromKeyword(from), tables, .. })
                if tables.is_empty() =>
            {
                plain(from)
            }
            Statement::Delete(_) => None,
            _ => return Ok(None),
        };
        let (name, alias) =
            named.ok_or_else(|| unsupported("writing to anything but one table, by its name,"))?;
        let name = table_name(name).ok_or_else(|| unsupported("a schema other than `public`"))?;
        if self.common_tables.iter().any(|table| table.name == folded(name)) {
            return Err(unsupported("a `with` query that has the name of the table that is written")
                .at(&self.place(name)));
        }
        let shape = &self.shapes[&folded(name)];
        if !shape.is_dataset() {
            let message = format!("`{}` is a view, and only a table can be changed", folded(name));
            return Err(Error::new(Code::InvalidChange, message).at(&self.place(name)));
        }
        Ok(Some(Written { name, alias, shape, columns: shape.heading.names().map(String::from).collect() }))
    }

    /// The positions of the columns that an insert lists, or else of all.
    fn inserted_columns(&self, insert: &ast::Insert, table: &mut Written<'t>) -> Result<Vec<usize>> {
        let mut assigned = Vec::new();
        for column in &insert.columns {
            assigned.push(table.position(column, &assigned).map_err(|error| self.locate(error, column))?);
        }
        Ok(if insert.columns.is_empty() { (0..table.columns.len()).collect() } else { assigned })
    }

    fn inserted_rows(&mut self, insert: &'t ast::Insert, mut table: Written<'t>) -> Result<Rows> {
        forbid([
            ("insert or", insert.or.is_some() || insert.ignore || insert.replace_into),
            ("overwrite", insert.overwrite),
            ("by name", insert.by_name),
            ("partition", insert.partitioned.is_some()),
            ("insert … set", !insert.assignments.is_empty()),
            ("output", insert.output.is_some()),
        ])?;
        let assigned = self.inserted_columns(insert, &mut table)?;
        let Some(source) = &insert.source else { return Ok(Rows::new(self.one_row(), Vec::new())) };
        let fit_row = |binder: &mut Self, values: Vec<Expr>| {
            if values.len() > assigned.len() || (values.len() < assigned.len() && !insert.columns.is_empty())
            {
                let message = format!(
                    "this gives {}, for {}",
                    count_of_columns(values.len()),
                    count_of_columns(assigned.len())
                );
                return Err(invalid(message).at(&binder.place(table.name)));
            }
            values
                .into_iter()
                .zip(&assigned)
                .map(|(value, at)| binder.assigned(value, &table, *at))
                .collect::<Result<Vec<_>>>()
        };
        let is_plain = source.with.is_none()
            && source.order_by.is_none()
            && source.limit_clause.is_none()
            && source.fetch.is_none();
        if let (SetExpr::Values(values), true) = (&*source.body, is_plain) {
            let rows = self.rows_of_values(values, Self::value_or_default)?;
            let rows = rows.into_iter().map(|row| fit_row(self, row)).collect::<Result<_>>()?;
            return Ok(self.table_of_values(rows));
        }
        let mut rows = self.query(source)?;
        let values =
            fit_row(self, rows.fields.iter().map(|field| as_written(&rows.rel, field.column)).collect())?;
        for (field, value) in rows.fields.iter_mut().zip(values) {
            field.column = self.column_for(&mut rows.rel, value, Some(&field.name));
        }
        Ok(rows)
    }

    /// No column has a default but null.
    fn value_or_default(&mut self, tree: &'t ast::Expr) -> Result<Expr> {
        match tree {
            ast::Expr::Identifier(word) if word.quote_style.is_none() && folded(word) == "default" => {
                Ok(Expr::null())
            }
            _ => self.expr(tree),
        }
    }

    /// A value as the column at a position is to have it. A number is rounded to the column's places.
    fn assigned(&mut self, mut value: Expr, table: &Written<'t>, at: usize) -> Result<Expr> {
        let wanted = table.kind(at);
        let about = |error: Error| error.about(format_args!("column `{}`", table.columns[at]));
        let declared = table
            .shape
            .heading
            .named
            .get(at)
            .and_then(|(_, slot)| table.shape.columns.traits[*slot].sql_type);
        if let Some(SqlType::Array(elements)) = declared {
            return self.assigned_array(value, elements).map_err(about);
        }
        if let Some(text) = text_of(&value) {
            // An array's own spelling is no JSON.
            value = match self.read_as(text, wanted) {
                Err(_) if wanted == Kind::JSON && text.starts_with('{') && !text.contains(':') => {
                    self.read_as_array(&mut value, Kind::ANY).map(|()| value)
                }
                read => read,
            }
            .map_err(about)?;
        }
        let kind = self.kind(&value);
        Ok(self.folded(match wanted {
            _ if kind == Kind::Null || value.kind(self.columns.known()) == wanted => value,
            Kind::TEXT => built_in("::text", [value]),
            _ if never_equal(kind, wanted) => {
                return Err(about(Error::new(
                    Code::WrongType,
                    format!("it is {}, but the value is {}", spelt(wanted), spelt(kind)),
                )));
            }
            Kind::Of(ty) if ![Type::Any, Type::Json].contains(&ty) => {
                Expr::apply(Function::Cast(ty), [value])
            }
            _ => value,
        }))
    }

    /// The position of each column that is set, and its value.
    fn assigned_array(&mut self, mut value: Expr, wanted: Kind) -> Result<Expr> {
        self.read_as_array(&mut value, wanted)?;
        match self.columns.sql_type(&value) {
            Some(SqlType::Array(given)) if never_equal(given, wanted) => {
                let message =
                    format!("its elements are {}, but the value's are {}", spelt(wanted), spelt(given));
                Err(Error::new(Code::WrongType, message))
            }
            _ => Ok(value),
        }
    }

    fn assignments(
        &self,
        written: &'t [ast::Assignment],
        table: &mut Written<'t>,
    ) -> Result<(Vec<usize>, Vec<&'t ast::Expr>)> {
        let mut positions = Vec::new();
        let mut trees = Vec::new();
        for ast::Assignment { target, value } in written {
            let (columns, values) = match (target, value) {
                (AssignmentTarget::ColumnName(column), _) => {
                    (std::slice::from_ref(column), std::slice::from_ref(value))
                }
                (AssignmentTarget::Tuple(columns), ast::Expr::Tuple(values))
                    if columns.len() == values.len() =>
                {
                    (&columns[..], &values[..])
                }
                _ => {
                    return Err(self.locate(
                        unsupported("setting a list of columns to anything but as many values"),
                        value,
                    ));
                }
            };
            for column in columns {
                positions
                    .push(table.position(column, &positions).map_err(|error| self.locate(error, column))?);
            }
            trees.extend(values);
        }
        Ok((positions, trees))
    }

    /// The new values of a `set`, as items, and their positions.
    fn new_values(
        &mut self,
        written: &'t [ast::Assignment],
        table: &mut Written<'t>,
    ) -> Result<(Vec<Item<'t>>, Vec<usize>)> {
        let (positions, trees) = self.assignments(written, table)?;
        let mut items = Vec::new();
        for (at, tree) in positions.iter().zip(trees) {
            let value = self.value_or_default(tree)?;
            let value = self.assigned(value, table, *at).map_err(|error| self.locate(error, tree))?;
            items.push(Item { name: table.columns[*at].clone(), value, tree: None });
        }
        Ok((items, positions))
    }

    /// The rows of an `update` or a `delete`. Each is there once, however many rows of the `others` match it.
    fn changed_rows(
        &mut self,
        mut table: Written<'t>,
        own: &'t ast::TableWithJoins,
        others: &'t [ast::TableWithJoins],
        condition: Option<&'t ast::Expr>,
        assignments: &'t [ast::Assignment],
    ) -> Result<Rows> {
        let (mut rel, mut scope, _) = self.rows_where([own].into_iter().chain(others), condition)?;
        let Table { mut fields, key, .. } = scope.tables[0].clone();
        if !others.is_empty() {
            let order = whole_order(&rel, &[]);
            self.push(&mut rel, Op::TopK(TopK { partition: key, order, ties: None, skip: 0, limit: 1 }));
        }
        self.start_clause("set");
        self.within(&mut scope, "`set`", |binder| {
            for Item { name, value, .. } in binder.new_values(assignments, &mut table)?.0 {
                fields.push(Field { column: binder.column_for(&mut rel, value, Some(&name)), name });
            }
            Ok(Rows::new(rel, fields))
        })
    }

    /// A source of one row that has a table's columns under each of some names, and the scope of those.
    fn row_of(&mut self, table: &Written<'t>, names: &[String]) -> Result<(Rel, Scope)> {
        let mut shape = Shape::default();
        for (at, name) in names.iter().flat_map(|_| table.columns.iter().enumerate()) {
            match table.shape.heading.named.get(at) {
                Some((_, slot)) => shape.columns.import(&table.shape.columns, [*slot]),
                None => _ = shape.columns.add(name, Kind::ANY),
            }
        }
        let rel = self.source(Holder::Nothing, shape);
        let mut columns = rel.get.columns();
        let mut scope = Scope::default();
        for name in names {
            let fields = table
                .columns
                .iter()
                .zip(&mut columns)
                .map(|(name, column)| Field { name: name.clone(), column });
            scope.extend(Scope::of(Table {
                name: Some(name.clone()),
                fields: fields.collect(),
                ..Table::default()
            }))?;
        }
        // A name by itself is that of the stored row.
        scope.fields.truncate(table.columns.len());
        Ok((rel, scope))
    }

    /// The plan of some items that must follow from one row, since they are in a `clause`.
    fn plan_of_row(mut self, mut rel: Rel, items: Vec<Item<'t>>, clause: &str) -> Result<Logical> {
        if !self.subqueries.is_empty() {
            return Err(unsupported(format_args!("a subquery in {clause}")));
        }
        let fields = self.compute_items(&mut rel, items);
        self.finish(Rows::new(rel, fields))
    }

    fn returning(mut self, written: &'t [ast::SelectItem], table: &Written<'t>) -> Result<Logical> {
        let (rel, mut scope) = self.row_of(table, &[table.own_name()])?;
        let items =
            self.within(&mut scope, "`returning`", |binder| binder.items(written, &mut Vec::new()))?;
        self.plan_of_row(rel, items, "`returning`")
    }

    fn conflict(mut self, clause: &'t ast::OnInsert, table: &mut Written<'t>) -> Result<Conflict> {
        let ast::OnInsert::OnConflict(ast::OnConflict { conflict_target, action }) = clause else {
            return Err(unsupported("`on duplicate key`"));
        };
        let key = Vec::from_iter(
            table.shape.heading.identity.iter().map(|slot| &*table.shape.columns.labels[*slot]),
        );
        let is_key = |columns: &[Ident]| {
            let is_named =
                |part: &&str| columns.iter().any(|word| !meant_by(word, std::iter::once(*part)).is_empty());
            table.shape.holder == Holder::KeyedDataset
                && columns.len() == key.len()
                && key.iter().all(is_named)
        };
        match conflict_target {
            None if matches!(action, OnConflictAction::DoNothing) => {}
            Some(ConflictTarget::Columns { columns, predicate: None }) if is_key(columns) => {}
            _ => {
                return Err(invalid(format!(
                    "`on conflict` must list the columns of the primary key of `{}`",
                    folded(table.name)
                )));
            }
        }
        let OnConflictAction::DoUpdate(update) = action else { return Ok(Conflict::Skip) };
        self.assignments(&update.assignments, table)?;
        let (mut rel, mut scope) = self.row_of(table, &[table.own_name(), "excluded".into()])?;
        let (tests, (items, positions)) = self.within(&mut scope, "`on conflict`", |binder| {
            Ok((binder.tests(update.selection.as_ref())?, binder.new_values(&update.assignments, table)?))
        })?;
        self.filter(&mut rel, tests);
        Ok(Conflict::Update(self.plan_of_row(rel, items, "`on conflict`")?.into(), positions))
    }
}
