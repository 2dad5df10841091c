//! Turns `create table` and `create view` into the definitions that a document would have.

use crate::front::expression::is_wall_clock;
use sqlparser::ast::{self, ColumnOption, CreateTableOptions, TableConstraint};
use tallyflow_operators::value::Type;

use super::casts::{Target, target};
use super::refusals::{forbid, invalid, unsupported};
use crate::data::{Code, Error, Limits, Result};
use crate::front::document::{Definition, Pipeline, map_key, quoted};
use crate::front::syntax::{Sql, folded, place, place_of, table_name};
use crate::front::text::Text;

/// What to do if the name is taken by one of the same kind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum IfThere {
    Refuse,
    Keep,
    Replace,
}

#[derive(Clone, Debug)]
pub(crate) struct Dropping {
    pub names: Vec<Text>,
    /// Otherwise they are views.
    pub are_tables: bool,
    pub may_be_missing: bool,
    /// Whether the views that read them go too.
    pub takes_readers: bool,
}

fn word(name: &ast::Ident, sql: &Sql) -> Text {
    Text { value: folded(name), span: place(&sql.text, name.span) }
}

pub(super) fn name(written: &ast::ObjectName, sql: &Sql) -> Result<Text> {
    let refuse = || unsupported("a schema other than `public`").at(&place_of(&sql.text, written));
    Ok(word(table_name(written).ok_or_else(refuse)?, sql))
}

/// The columns of a key or an index.
pub(super) fn columns(written: &[ast::IndexColumn], sql: &Sql) -> Result<Vec<Text>> {
    let column = |written: &ast::IndexColumn| match &written.column.expr {
        ast::Expr::Identifier(name) => Ok(word(name, sql)),
        other => Err(unsupported("an expression in a key or an index").at(&place_of(&sql.text, other))),
    };
    written.iter().map(column).collect()
}

/// A closed dataset. With no primary key it is a bag.
pub(super) fn table(written: &ast::CreateTable, sql: &Sql, limits: &Limits) -> Result<Pipeline> {
    forbid([("create table … as", written.query.is_some()), ("temporary", written.temporary)])?;
    require_only_columns(written)?;
    let mut keys = Vec::new();
    let mut declared = Vec::new();
    for column in &written.columns {
        let name = word(&column.name, sql);
        let mut is_required = false;
        for option in &column.options {
            match &option.option {
                ColumnOption::Null => {}
                ColumnOption::Default(value) if value.to_string() == "NULL" => {}
                ColumnOption::NotNull => is_required = true,
                ColumnOption::PrimaryKey(_) => keys.push(vec![name.clone()]),
                other => return Err(unsupported_rule(other).at(&name.span)),
            }
        }
        let ty = column_type(&column.data_type).map_err(|error| error.at(&name.span))?;
        let mut options = String::from(if is_required { ", required: true" } else { "" });
        if is_wall_clock(&column.data_type) {
            options += ", wallClock: true";
        }
        let ty = if options.is_empty() { ty } else { format!("{{type: {ty}{options}}}") };
        declared.push(format!("{}: {ty}", map_key(&name.value)));
    }
    for constraint in &written.constraints {
        match constraint {
            TableConstraint::PrimaryKey(key) => keys.push(columns(&key.columns, sql)?),
            other => return Err(unsupported_rule(other).at(&place_of(&sql.text, other))),
        }
    }
    if let Some(second) = keys.get(1) {
        return Err(invalid("a table can have only one primary key").at(&second[0].span));
    }

    let name = name(&written.name, sql)?;
    let key = Vec::from_iter(keys.iter().flatten().map(|column| quoted(&column.value))).join(", ");
    let key = if keys.is_empty() { key } else { format!("key: [{key}], ") };
    let declaration = format!("{{{key}columns: {{{}}}, closed: true}}", declared.join(", "));
    // A place in that text would mean nothing to the statement's author.
    let pipeline = Pipeline::of_dataset(&name.value, &declaration, limits);
    let pipeline = pipeline.map_err(|error| Error::new(error.code(), error.message()).at(&name.span))?;
    Ok(Pipeline { document: sql.text.value.as_str().into(), ..pipeline })
}

/// The parser takes some fifty other clauses, which all show when the statement is printed again.
fn require_only_columns(written: &ast::CreateTable) -> Result<()> {
    let parts = written
        .columns
        .iter()
        .map(ToString::to_string)
        .chain(written.constraints.iter().map(ToString::to_string));
    let if_missing = if written.if_not_exists { "IF NOT EXISTS " } else { "" };
    let plain = format!("CREATE TABLE {if_missing}{} ({})", written.name, Vec::from_iter(parts).join(", "));
    let printed = written.to_string();
    if printed == plain {
        return Ok(());
    }
    let other = printed.strip_prefix(&plain).unwrap_or(&printed);
    Err(unsupported(format_args!("`{:.60}`", other.trim().to_lowercase())))
}

fn unsupported_rule(rule: &impl ToString) -> Error {
    let rule = rule.to_string().to_lowercase();
    Error::new(
        Code::Unsupported,
        format!("`{rule:.60}` is not supported; a table can have a `primary key` and `not null`"),
    )
}

/// A type as a document spells it.
fn column_type(written: &ast::DataType) -> Result<String> {
    // Like the length of text, the precision of a column's times is not enforced.
    if let ast::DataType::Timestamp(..) = written {
        return Ok(Type::Timestamp.to_string());
    }
    Ok(match target(written)? {
        Target::Plain(ty) => ty.to_string(),
        Target::Text(_) => Type::Text.to_string(),
        Target::Array(elements) => match target(elements)? {
            Target::Plain(ty) => format!("list({ty})"),
            Target::Text(_) => "list(text)".into(),
            Target::Numeric | Target::Array(_) => "list(any)".into(),
        },
        Target::Numeric => "numeric".into(),
    })
}

pub(super) fn view(written: &ast::CreateView, sql: &Sql, limits: &Limits) -> Result<Pipeline> {
    forbid([
        ("temporary", written.temporary),
        ("cluster by", !written.cluster_by.is_empty()),
        ("or alter", written.or_alter),
    ])?;
    let name = name(&written.name, sql)?;
    let mut query = sql.after_as()?;
    if !written.columns.is_empty() {
        let columns = Vec::from_iter(written.columns.iter().map(|column| column.name.to_string()));
        query.value = format!("select * from ({}\n) as named ({})", query.value, columns.join(", "));
    }
    let query = Sql { is_strict: true, ..Sql::of_view(&query, &sql.text.value, limits)? };
    let mut view = Definition::of_sql(name, query, false);
    match &written.options {
        CreateTableOptions::None => {}
        CreateTableOptions::With(options) => view = with_options(view, options, limits)?,
        other => return Err(unsupported(format_args!("`{:.60}`", other.to_string()))),
    }
    Ok(Pipeline::of_definition(&sql.text.value, view))
}

/// Gives a view the keys that a document would have beside its `sql`, as in `with (emit = 'final')`.
fn with_options(view: Definition, options: &[ast::SqlOption], limits: &Limits) -> Result<Definition> {
    const KEYS: [(&str, &str); 3] = [("emit", "emit"), ("start", "start"), ("on_error", "onError")];
    let mut text = view.text.strip_suffix('}').expect("a definition is a map").to_owned();
    for option in options {
        let ast::SqlOption::KeyValue { key, value } = option else {
            return Err(unsupported(format_args!("the option `{:.60}`", option.to_string())));
        };
        let key = key.to_string().to_lowercase();
        let known = KEYS.iter().find(|(name, _)| *name == key);
        let unknown = || Error::unknown(Code::UnknownKey, "option", &key, KEYS.map(|(name, _)| name));
        text +=
            &format!(", {}: {}", known.ok_or_else(unknown)?.1, quoted(value.to_string().trim_matches('\'')));
    }
    // A place in that text would mean nothing to the statement's author.
    let read = Pipeline::of_view(&view.name.value, &(text + "}"), limits);
    let read = read.map_err(|error| Error::new(error.code(), error.message()))?;
    let Definition { skips_errors, is_final, starts_now, text, .. } = Definition::clone(&read.views[0]);
    let starts_now = starts_now.map(|_| view.name.span.clone());
    Ok(Definition { skips_errors, is_final, starts_now, text, ..view })
}
