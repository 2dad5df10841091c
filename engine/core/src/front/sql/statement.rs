//! A statement that has been parsed: what kind it is, and the plans of one that reads or writes rows.

use sqlparser::ast::{self, Statement};

use super::binder::{Binder, Shapes};
use super::definitions::{self, Dropping, IfThere};
use super::refusals::{forbid, unsupported};
use super::writes::Write;
use crate::data::{Limits, Result, Value};
use crate::front::document::Pipeline;
use crate::front::language::Language;
use crate::front::syntax::{Sql, write_after_with};
use crate::front::text::Text;
use crate::logical::Logical;

#[derive(Clone, Debug)]
pub(crate) struct Parsed {
    pub sql: Sql,
    pub action: Action,
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    Query,
    Explain,
    /// An `insert`, an `update` or a `delete`.
    Write,
    /// A table or a view, as the one thing in a pipeline.
    Create(Pipeline, IfThere),
    /// A table, and some of its columns.
    CreateIndex(Text, Vec<Text>),
    Drop(Dropping),
    Truncate(Vec<Text>),
}

/// The plans of a statement, over the tables as they were at one time.
pub(crate) struct Bound {
    /// Its result, or the rows that it is to write.
    pub rows: Logical,
    pub write: Option<Write>,
    /// As the binder [notes](Binder::equalities) them, in order and each once.
    pub equalities: Vec<(usize, Value)>,
}

impl Parsed {
    pub fn new(text: &str, params: &[Value], limits: &Limits) -> Result<Parsed> {
        let mut sql = Sql { params: params.to_vec(), is_strict: true, ..Sql::unread(text) };
        let action = sql.read(limits, |statement, sql| action_of(statement, sql, limits));
        let action = action.map_err(|error| error.located_in(text))?;
        sql.require_no_spare_values()?;
        Ok(Parsed { sql, action })
    }

    pub fn bind(&self, shapes: &Shapes, language: &Language) -> Result<Bound> {
        let bound = self.sql.with_tree(&language.limits, |statement| {
            let mut binder = Binder::new(&self.sql, shapes, language);
            let rows = binder.rows_of(statement)?;
            let write = Write::of(statement, &binder)?;
            let mut equalities = std::mem::take(&mut binder.equalities);
            equalities.sort_by_key(|(start, _)| *start);
            equalities.dedup_by_key(|(start, _)| *start);
            Ok(Bound { rows: binder.finish(rows)?, write, equalities })
        });
        bound.map_err(|error| error.located_in(&self.sql.text.value))
    }
}

fn action_of(statement: &Statement, sql: &Sql, limits: &Limits) -> Result<Action> {
    Ok(match statement {
        Statement::Query(_) if write_after_with(statement).is_some() => Action::Write,
        Statement::Query(_) => Action::Query,
        Statement::Insert(_) | Statement::Update(_) | Statement::Delete(_) => Action::Write,
        Statement::Explain { analyze, format, options, statement, .. } => {
            forbid([("explain analyze", *analyze), ("explain (…)", format.is_some() || options.is_some())])?;
            match **statement {
                Statement::Query(_) if write_after_with(statement).is_none() => Action::Explain,
                _ => return Err(unsupported("`explain` of anything but a query")),
            }
        }
        Statement::CreateTable(table) => {
            let if_there = if table.if_not_exists { IfThere::Keep } else { IfThere::Refuse };
            Action::Create(definitions::table(table, sql, limits)?, if_there)
        }
        Statement::CreateView(view) => {
            let if_there = match (view.or_replace, view.if_not_exists) {
                (true, _) => IfThere::Replace,
                (false, true) => IfThere::Keep,
                (false, false) => IfThere::Refuse,
            };
            Action::Create(definitions::view(view, sql, limits)?, if_there)
        }
        Statement::CreateIndex(index) => {
            forbid([("unique", index.unique), ("where", index.predicate.is_some())])?;
            Action::CreateIndex(
                definitions::name(&index.table_name, sql)?,
                definitions::columns(&index.columns, sql)?,
            )
        }
        Statement::Drop {
            object_type,
            if_exists,
            names,
            cascade,
            purge: false,
            temporary: false,
            table: None,
            ..
        } if let ast::ObjectType::Table | ast::ObjectType::View | ast::ObjectType::MaterializedView =
            object_type =>
        {
            Action::Drop(Dropping {
                names: names.iter().map(|name| definitions::name(name, sql)).collect::<Result<_>>()?,
                are_tables: matches!(object_type, ast::ObjectType::Table),
                may_be_missing: *if_exists,
                takes_readers: *cascade,
            })
        }
        Statement::Truncate(truncate) if truncate.partitions.is_none() => Action::Truncate(
            truncate
                .table_names
                .iter()
                .map(|table| definitions::name(&table.name, sql))
                .collect::<Result<_>>()?,
        ),
        _ => {
            let written = statement.to_string();
            let words = written
                .split_whitespace()
                .take_while(|word| word.chars().all(|letter| letter.is_ascii_uppercase()));
            return Err(unsupported(format_args!(
                "`{}`",
                Vec::from_iter(words.take(3)).join(" ").to_lowercase()
            )));
        }
    })
}
