//! Binds a `from` clause to a list of tables and the tests between them. Which is joined first is settled later.

use std::collections::HashSet;
use std::sync::Arc;

use sqlparser::ast::{self, Ident, JoinConstraint, JoinOperator, TableFactor};
use tallyflow_operators::expr::{self, Comparison, Expr, Kind};
use tallyflow_operators::value::SortKey;

use super::binder::Binder;
use super::exprs::either;

use super::join_order::{Input, Inputs};
use super::refusals::{count_of_columns, forbid, invalid, unsupported};
use super::scope::{Field, Rows, Scope, Table, find};
use crate::data::{Code, Error, Name, Result};
use crate::front::syntax::{folded, function_of_table, table_name};
use crate::logical::{ColumnId, Get, Op, Rel, SqlType, ascending};

#[derive(Default)]
pub(super) struct Tables {
    pub inputs: Inputs,
    pub scope: Scope,
    /// That of the first of them.
    pub order: Vec<SortKey>,
}

/// Which sides of a join are given out even without a match.
#[derive(Clone, Copy, PartialEq)]
enum Kept {
    Neither,
    Left,
    Right,
    Both,
}

impl<'t> Binder<'t> {
    /// The rows of a `from` and its `where`, their names, and any order that they have.
    pub fn rows_where(
        &mut self,
        items: impl IntoIterator<Item = &'t ast::TableWithJoins>,
        condition: Option<&'t ast::Expr>,
    ) -> Result<(Rel, Scope, Vec<SortKey>)> {
        self.start_clause("from");
        let mut all = Tables::default();
        for item in items {
            let next = self.joined(item, &[&all.scope])?;
            all.scope.extend(next.scope).map_err(|error| self.locate(error, &item.relation))?;
            if all.inputs.list.is_empty() {
                all.order = next.order;
            }
            all.inputs.extend(next.inputs);
        }
        if all.inputs.list.is_empty() {
            all.inputs = Inputs::of(self.one_row());
        }
        self.start_clause("where");
        let tests = self.within(&mut all.scope, "`where`", |binder| binder.tests(condition))?;
        all.inputs.tests.extend(tests);
        Ok((self.join_all(all.inputs), all.scope, all.order))
    }

    /// A table and those that are joined to it. What is `lateral` in them also sees the `earlier` ones.
    fn joined(&mut self, item: &'t ast::TableWithJoins, earlier: &[&Scope]) -> Result<Tables> {
        use JoinOperator::*;
        let mut left = self.factor(&item.relation, earlier)?;
        for join in &item.joins {
            let (kept, constraint) = match &join.join_operator {
                CrossJoin(JoinConstraint::None) => (Kept::Neither, None),
                Join(constraint) | Inner(constraint) => (Kept::Neither, Some(constraint)),
                Left(constraint) | LeftOuter(constraint) => (Kept::Left, Some(constraint)),
                Right(constraint) | RightOuter(constraint) => (Kept::Right, Some(constraint)),
                FullOuter(constraint) => (Kept::Both, Some(constraint)),
                _ => {
                    return Err(
                        self.locate(unsupported(format_args!("`{:.60}`", join.to_string())), &join.relation)
                    );
                }
            };
            let seen = if matches!(kept, Kept::Right | Kept::Both) {
                earlier
            } else {
                &[earlier, &[&left.scope]].concat()
            };
            let right = self.factor(&join.relation, seen)?;
            left = self
                .join_tables(left, right, kept, constraint)
                .map_err(|error| self.locate(error, &join.relation))?;
        }
        Ok(left)
    }

    fn join_tables(
        &mut self,
        left: Tables,
        right: Tables,
        kept: Kept,
        constraint: Option<&'t JoinConstraint>,
    ) -> Result<Tables> {
        let shared = self.shared_columns(constraint, [&left.scope, &right.scope])?;
        let Tables { mut inputs, mut scope, order } = left;
        scope.extend(right.scope)?;
        let mut tests = Vec::new();
        if let Some(JoinConstraint::On(condition)) = constraint {
            tests = self.within(&mut scope, "`on`", |binder| binder.tests(Some(condition)))?;
        }
        for (_, sides) in &shared {
            tests.push(self.apply(
                expr::Op::Compare(Comparison::Equal),
                sides.map(|side| side.map_or_else(Expr::null, Expr::Column)),
            )?);
        }

        match kept {
            Kept::Neither => {
                inputs.extend(right.inputs);
                inputs.tests.extend(tests);
            }
            Kept::Left => {
                inputs.list.push(Input { rel: self.join_all(right.inputs), optional_on: Some(tests) })
            }
            Kept::Right => {
                let optional = std::mem::replace(&mut inputs, right.inputs);
                inputs.list.push(Input { rel: self.join_all(optional), optional_on: Some(tests) });
            }
            Kept::Both => {
                let sides = [inputs, right.inputs].map(|side| self.join_all(side));
                inputs = Inputs::of(self.full_join(sides, &tests)?);
            }
        }

        // A column that both sides share comes first, and only once.
        let mut fields = Vec::new();
        for (name, sides) in shared {
            let [left, right] = sides.map(|side| side.map_or_else(Expr::null, Expr::Column));
            let value = match kept {
                Kept::Neither | Kept::Left => left,
                Kept::Right => right,
                Kept::Both => either(left, right),
            };
            let column = match value {
                Expr::Column(column) => column,
                value => self.column_for(&mut inputs.list[0].rel, value, Some(&name)),
            };
            for side in sides {
                scope
                    .fields
                    .retain(|field| Some(field.column) != side || !field.name.eq_ignore_ascii_case(&name));
            }
            fields.push(Field { name, column });
        }
        scope.fields.splice(0..0, fields);
        Ok(Tables { inputs, scope, order })
    }

    /// The name of each column of a `using` or a `natural` join, and where each side has it, if that has it yet.
    fn shared_columns(
        &mut self,
        constraint: Option<&JoinConstraint>,
        sides: [&Scope; 2],
    ) -> Result<Vec<(String, [Option<ColumnId>; 2])>> {
        let words = match constraint {
            None | Some(JoinConstraint::On(_)) => Vec::new(),
            Some(JoinConstraint::None) => {
                return Err(invalid("a join needs `on` or `using`, unless it is a `cross join`"));
            }
            Some(JoinConstraint::UsingAlias(..)) => return Err(unsupported("`using (…) as`")),
            Some(JoinConstraint::Using(names)) => {
                let words =
                    names.iter().map(|name| name.0[0].as_ident().filter(|_| name.0.len() == 1).cloned());
                words
                    .collect::<Option<_>>()
                    .ok_or_else(|| invalid("`using` takes the plain names of columns"))?
            }
            Some(JoinConstraint::Natural) => {
                let word_for = |field: &Field| {
                    let has = |is_same: fn(&str, &str) -> bool| {
                        sides[1].fields.iter().any(|other| is_same(&other.name, &field.name))
                    };
                    if has(str::eq) {
                        return Some(Ident::with_quote('"', &field.name));
                    }
                    has(str::eq_ignore_ascii_case).then(|| Ident::new(&field.name))
                };
                sides[0].fields.iter().filter_map(word_for).collect()
            }
        };
        let mut shared = Vec::new();
        for word in words {
            let mut name = None;
            let mut columns = [None, None];
            for (side, column) in sides.iter().zip(&mut columns) {
                if let Some(field) = find(&side.fields, &word)? {
                    name.get_or_insert_with(|| field.name.clone());
                    *column = Some(field.column);
                } else {
                    let known = side.fields.iter().map(|field| &*field.name);
                    let error = Error::unknown(Code::UnknownColumn, "column", &word.value, known);
                    self.await_column(error.at(&self.place(&word)), side.open())?;
                }
            }
            shared.push((name.unwrap_or_else(|| folded(&word)), columns));
        }
        Ok(shared)
    }

    fn factor(&mut self, factor: &'t TableFactor, earlier: &[&Scope]) -> Result<Tables> {
        self.grow().and_then(|()| self.tables_of(factor, earlier)).map_err(|error| self.locate(error, factor))
    }

    fn tables_of(&mut self, factor: &'t TableFactor, earlier: &[&Scope]) -> Result<Tables> {
        let (rows, name, alias) = match factor {
            TableFactor::Table {
                name,
                alias,
                args: None,
                with_hints,
                version,
                partitions,
                sample,
                with_ordinality,
                ..
            } => {
                forbid([
                    ("tablesample", sample.is_some()),
                    ("with (…)", !with_hints.is_empty()),
                    ("as of", version.is_some()),
                    ("partition", !partitions.is_empty()),
                    ("with ordinality", *with_ordinality),
                ])?;
                let word = table_name(name).ok_or_else(|| {
                    unsupported("a schema other than `public`, or a file's name without single quotes,")
                })?;
                let rows = if name.0.len() == 1 { self.named_rows(word)? } else { self.stored_rows(word)? };
                (rows, Some(own_name(word)), alias)
            }
            TableFactor::Table { name, alias, args: Some(call), with_ordinality, .. }
                if let Some(function) = function_of_table(name) =>
            {
                forbid([("with ordinality", *with_ordinality)])?;
                let (rows, table) = self.function_of_table(function, &call.args)?;
                (rows, table.map(own_name), alias)
            }
            TableFactor::Derived { lateral, subquery, alias, sample: None } => {
                let seen = if *lateral { earlier } else { &[] };
                (self.seeing(seen, |binder| binder.subquery(subquery))?, None, alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                return self.nested(table_with_joins, earlier);
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let Tables { inputs, scope, order } = self.nested(table_with_joins, earlier)?;
                (
                    Rows { rel: self.join_all(inputs), open: scope.open(), fields: scope.fields, order },
                    None,
                    alias,
                )
            }
            TableFactor::Table { alias, .. }
            | TableFactor::Function { alias, .. }
            | TableFactor::UNNEST { alias, .. } => {
                let (rows, name) =
                    self.seeing(earlier, |binder| binder.table_function(factor, alias.as_ref()))?;
                (rows, Some(name), alias)
            }
            _ => return Err(unsupported(format_args!("`{:.60}`", factor.to_string()))),
        };
        let Rows { mut rel, mut fields, order, open } = rows;
        // Two names for one column are two keys of a grouping set.
        let mut seen = HashSet::new();
        for field in fields.iter_mut().filter(|field| !seen.insert(field.column)) {
            let copy = self.columns.add_like(field.column);
            self.push(&mut rel, Op::Map(copy, Expr::Column(field.column)));
            field.column = copy;
        }
        if let Some(alias) = alias {
            self.rename(&mut fields, alias, !open.is_empty())?;
        }
        for field in &fields {
            self.names.entry(field.column).or_insert_with(|| field.name.as_str().into());
        }
        let is_table = rel.steps.is_empty() && rel.get.shape.is_dataset();
        let key = if is_table { rel.identity() } else { Vec::new() };
        let is_function = matches!(
            factor,
            TableFactor::Table { args: Some(_), .. }
                | TableFactor::Function { .. }
                | TableFactor::UNNEST { .. }
        );
        let is_value = is_function && fields.len() == 1 && !rel.get.at_arrival;
        let name = alias.as_ref().map(|alias| folded(&alias.name)).or(name);
        Ok(Tables {
            inputs: Inputs::of(rel),
            scope: Scope::of(Table { name, fields, key, is_value, open }),
            order,
        })
    }

    fn nested(&mut self, item: &'t ast::TableWithJoins, earlier: &[&Scope]) -> Result<Tables> {
        self.deeper(|binder| binder.joined(item, earlier))
    }

    /// Binds a table that may read the columns of some others.
    fn seeing<T>(&mut self, scopes: &[&Scope], bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if scopes.is_empty() {
            return bind(self);
        }
        let mut seen = Scope::default();
        for scope in scopes {
            seen.extend(Scope::clone(scope))?;
        }
        self.within(&mut seen, "`from`", bind)
    }

    /// Gives the first fields the names that an alias lists.
    pub fn rename(&mut self, fields: &mut [Field], alias: &ast::TableAlias, is_open: bool) -> Result<()> {
        forbid([("as t (column type)", alias.columns.iter().any(|column| column.data_type.is_some()))])?;
        self.counts_on_open_columns |= is_open && !alias.columns.is_empty();
        if alias.columns.len() > fields.len() {
            let message = format!(
                "`{}` has {}, but names {}",
                alias.name.value,
                count_of_columns(fields.len()),
                alias.columns.len()
            );
            return Err(invalid(message).at(&self.place(&alias.name)));
        }
        for (field, column) in fields.iter_mut().zip(&alias.columns) {
            field.name = folded(&column.name);
        }
        Ok(())
    }

    /// The rows of a dataset or a view.
    pub fn stored_rows(&mut self, word: &Ident) -> Result<Rows> {
        let name = folded(word);
        let shape = self.shapes.get(&name).ok_or_else(|| unsupported("a subquery in this place"))?;
        shape.require_rows(&name)?;
        let site = self.site(None);
        let get = Get::new(&name, Arc::clone(shape), site, &mut self.columns);
        for column in get.columns() {
            // It has been widened from ints, of which some are still there.
            if self.columns.apparent[column] == Kind::Number && self.columns.traits[column].usual.is_some() {
                self.columns.traits[column].sql_type = Some(SqlType::Numeric);
            }
        }
        let heading = shape.heading.mapped(|column| get.first + column);
        let field = |(name, column): &(Name, ColumnId)| Field { name: name.to_string(), column: *column };
        let mut rows = Rows {
            fields: heading.named.iter().map(field).collect(),
            order: if heading.order == ascending(&heading.identity) { Vec::new() } else { heading.order },
            open: Vec::from_iter((!heading.is_fixed).then(|| get.source.clone())),
            rel: Rel::of(get),
        };
        if self.is_final {
            self.name_key(&mut rows);
        }
        Ok(rows)
    }
}

/// What a table is called if it has no alias. A file goes by its name without its folder or its ending.
fn own_name(word: &Ident) -> String {
    let stem = std::path::Path::new(&word.value).file_stem().filter(|_| word.quote_style == Some('\''));
    stem.map_or_else(|| folded(word), |stem| stem.to_string_lossy().to_lowercase())
}
