//! Tables that are made of values: `values`, and the functions that give a row for each element of a list.

use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, TableFactor};
use tallyflow_operators::expr::{self, Arithmetic, Expr, Kind};

use super::binder::Binder;
use super::exprs::{built_in, element, int, text_of, tuple};
use super::level::Expansion;
use super::refusals::{count_of_columns, forbid, invalid, unsupported};
use super::scope::{Field, Rows, Scope};
use crate::data::{Code, Error, Result};
use crate::front::syntax::{folded, place};
use crate::front::text::Text;
use crate::logical::{ColumnId, Op, Rel, SqlType};

const SET_RETURNING: [&str; 14] = [
    "generate_series",
    "unnest",
    "string_to_table",
    "regexp_split_to_table",
    "jsonb_array_elements",
    "jsonb_array_elements_text",
    "jsonb_each",
    "jsonb_each_text",
    "jsonb_object_keys",
    "json_array_elements",
    "json_array_elements_text",
    "json_each",
    "json_each_text",
    "json_object_keys",
];

pub(super) fn is_set_returning(name: &str) -> bool {
    SET_RETURNING.contains(&name)
}

impl<'t> Binder<'t> {
    pub fn values(&mut self, written: &'t ast::Values) -> Result<Rows> {
        self.start_clause("values");
        let mut rows = self.rows_of_values(written, Self::expr)?;
        for at in 0..rows[0].len() {
            self.unify(rows.iter_mut().map(|row| &mut row[at]).collect())?;
        }
        Ok(self.table_of_values(rows))
    }

    /// The values of each row, of which all have as many.
    pub fn rows_of_values(
        &mut self,
        written: &'t ast::Values,
        bind: fn(&mut Self, &'t ast::Expr) -> Result<Expr>,
    ) -> Result<Vec<Vec<Expr>>> {
        let width = written.rows[0].content.len();
        self.require_few_columns(width)?;
        if let Some(other) = written.rows.iter().find(|row| row.content.len() != width) {
            let message =
                format!("this row has {}, and the first has {width}", count_of_columns(other.content.len()));
            return Err(invalid(message).at(&place(&self.sql.text, other.opening_token.0.span)));
        }
        self.within(&mut Scope::default(), "`values`", |binder| {
            written
                .rows
                .iter()
                .map(|row| row.content.iter().map(|tree| bind(binder, tree)).collect())
                .collect()
        })
    }

    pub fn table_of_values(&mut self, mut rows: Vec<Vec<Expr>>) -> Rows {
        let mut rel = self.one_row();
        let field = |at: usize, column| Field { name: format!("column{}", at + 1), column };
        if rows.len() == 1 {
            let columns = self.columns_for(&mut rel, rows.remove(0));
            return Rows::new(
                rel,
                columns.into_iter().enumerate().map(|(at, column)| field(at, column)).collect(),
            );
        }
        let mut fields = Vec::new();
        for at in 0..rows[0].len() {
            let any_of_them =
                Expr::call(expr::Op::Coalesce, Vec::from_iter(rows.iter().map(|row| row[at].clone())));
            fields.push(field(at, self.columns.add_for("value", &any_of_them)));
        }
        let row = self.columns.add("row", Kind::JSON);
        let list = self.folded(tuple(rows.into_iter().map(tuple)));
        self.flatten(&mut rel, list, row);
        for (at, field) in fields.iter().enumerate() {
            self.push(&mut rel, Op::Map(field.column, element(row, at)));
        }
        Rows::new(rel, fields)
    }

    /// The rows of a function in a `from`, and its name.
    pub fn table_function(
        &mut self,
        factor: &'t TableFactor,
        alias: Option<&ast::TableAlias>,
    ) -> Result<(Rows, String)> {
        let plain = |arguments: &'t [FunctionArg]| {
            let plain = arguments.iter().map(|argument| match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Ok(value),
                _ => Err(unsupported(format_args!("the argument `{:.60}`", argument.to_string()))),
            });
            plain.collect::<Result<Vec<_>>>()
        };
        let (name, arguments, is_numbered) = match factor {
            TableFactor::Table {
                name,
                args: Some(ast::TableFunctionArgs { args, .. }),
                with_ordinality,
                ..
            }
            | TableFactor::Function { name, args, with_ordinality, .. } => {
                (self.function_name(name)?.value, plain(args)?, *with_ordinality)
            }
            TableFactor::UNNEST { array_exprs, with_offset, with_ordinality, .. } => {
                forbid([("with offset", *with_offset)])?;
                ("unnest".into(), array_exprs.iter().collect(), *with_ordinality)
            }
            _ => unreachable!("the caller has found a function"),
        };
        let mut expansion = self.expansion(&name, arguments)?;
        // Its one column goes by the name of the table, unless it has a name of its own.
        if let ([(field, _)], Some(alias)) = (&mut expansion.fields[..], alias)
            && field.name == name
        {
            field.name = folded(&alias.name);
        }
        let mut fields = Vec::from_iter(expansion.fields.iter().map(|(field, _)| field.clone()));
        let mut rel = self.one_row();
        let index = self.expand(&mut rel, expansion);
        if is_numbered {
            let number =
                Expr::call(expr::Op::Arithmetic(vec![Arithmetic::Add]), [Expr::Column(index), int(1)]);
            fields.push(Field { name: "ordinality".into(), column: self.column_for(&mut rel, number, None) });
        }
        Ok((Rows::new(rel, fields), name))
    }

    /// Binds such a function among the items of a `select`.
    pub fn expansion_call(&mut self, name: &Text, arguments: Vec<&'t ast::Expr>) -> Result<Expr> {
        if let Some(place) = self.level().bars_windows {
            return Err(invalid(format!("`{}` gives many rows, and so cannot stand in {place}", name.value)));
        }
        let expansion = self.expansion(&name.value, arguments)?;
        let ([(field, _)], None) = (&expansion.fields[..], &self.level().expansion) else {
            let what = "a second column of functions that give many rows";
            return Err(Error::new(
                Code::Unsupported,
                format!("{what} is not supported here; call them in `from`"),
            ));
        };
        let value = Expr::Column(field.column);
        self.level().expansion = Some(expansion);
        Ok(value)
    }

    /// Adds the steps of such a function, and returns the column of each row's index.
    pub fn expand(&mut self, rel: &mut Rel, Expansion { list, element, fields }: Expansion) -> ColumnId {
        let index = self.flatten(rel, list, element);
        for (field, value) in fields {
            self.push(rel, Op::Map(field.column, value));
        }
        index
    }

    fn expansion(&mut self, name: &str, arguments: Vec<&'t ast::Expr>) -> Result<Expansion> {
        if !is_set_returning(name) {
            return Err(Error::unknown(Code::UnknownFunction, "table function", name, SET_RETURNING));
        }
        let mut arguments = self.exprs(arguments)?;
        let item = self.columns.add("element", Kind::ANY);
        let itself = Expr::Column(item);
        let as_text = |path: &[Expr]| {
            built_in("jsonb_extract_path_text", [&[tuple([itself.clone()]), int(0)], path].concat())
        };
        let text = (Kind::TEXT, None);
        let json = (Kind::ANY, Some(SqlType::Jsonb));
        let family = name.replace("json_", "jsonb_");
        if let (true, Some(first)) =
            (family.starts_with("jsonb_"), arguments.first_mut().filter(|first| text_of(first).is_some()))
        {
            *first = built_in("::jsonb", [first.clone()]);
        }
        let (list, columns) = match (&*family, arguments.len()) {
            ("generate_series", 2 | 3) => {
                let kind = self.series_kind(&mut arguments)?;
                (built_in(name, arguments), vec![(name, itself, (kind, None))])
            }
            ("unnest", 1) => {
                self.read_as_array(&mut arguments[0], Kind::ANY)?;
                let kind = match self.columns.sql_type(&arguments[0]) {
                    Some(SqlType::Array(kind)) => kind,
                    _ => Kind::ANY,
                };
                (built_in("::array", arguments), vec![(name, itself, (kind, None))])
            }
            ("string_to_table", 2) => (built_in("string_to_array", arguments), vec![(name, itself, text)]),
            ("regexp_split_to_table", 2 | 3) => (
                self.apply(expr::Op::built_in("regexp_split_to_array"), arguments)?,
                vec![(name, itself, text)],
            ),
            ("jsonb_array_elements", 1) => (built_in("::array", arguments), vec![("value", itself, json)]),
            ("jsonb_array_elements_text", 1) => {
                (built_in("::array", arguments), vec![("value", as_text(&[]), text)])
            }
            ("jsonb_object_keys", 1) => {
                (built_in("jsonb_each", arguments), vec![(name, element(item, 0), text)])
            }
            ("jsonb_each" | "jsonb_each_text", 1) => {
                let value = if family == "jsonb_each" {
                    ("value", element(item, 1), json)
                } else {
                    ("value", as_text(&[int(1)]), text)
                };
                (built_in("jsonb_each", arguments), vec![("key", element(item, 0), text), value])
            }
            (_, count) => return Err(unsupported(format_args!("`{name}` with {count} arguments"))),
        };
        let mut fields = Vec::new();
        for (name, value, (kind, sql_type)) in columns {
            // What is said of an array's elements may rest on inferred types, which operators must not rely on.
            let column = self.columns.add_both(name, if family == "unnest" { Kind::ANY } else { kind }, kind);
            self.columns.traits[column].sql_type =
                sql_type.or((kind == Kind::Number).then_some(SqlType::Numeric));
            fields.push((Field { name: name.into(), column }, value));
        }
        Ok(Expansion { list, element: item, fields })
    }

    /// Types the arguments of `generate_series`, and returns the kind of its values.
    fn series_kind(&mut self, arguments: &mut [Expr]) -> Result<Kind> {
        let (ends, step) = arguments.split_at_mut(2);
        self.unify(ends.iter_mut().collect())?;
        if [Kind::DATE, Kind::TIMESTAMP].contains(&self.kind(&ends[0])) {
            return Ok(Kind::TIMESTAMP);
        }
        let kinds =
            Vec::from_iter(ends.iter().chain(&*step).map(|argument| argument.kind(self.columns.known())));
        Ok(match () {
            () if kinds.iter().all(|kind| *kind == Kind::INT) => Kind::INT,
            () if kinds.iter().all(|kind| kind.is_number()) => Kind::Number,
            () => Kind::ANY,
        })
    }
}
