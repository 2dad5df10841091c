//! Constants and the names of types, as they are written.

use sqlparser::ast;
use tallyflow_operators::expr::Expr;
use tallyflow_operators::value::{Datum, Interval};

use crate::data::{Code, Error, Result, Type};
use crate::front::document::unknown_type;
use crate::front::number::number_literal;

fn refuse(message: impl Into<String>) -> Error {
    Error::new(Code::InvalidParameter, message)
}

/// A constant, if it is of a form that there is. A number has a `sign` before it.
pub(super) fn value(sign: &str, literal: &ast::Value) -> Result<Option<Expr>> {
    use ast::Value::*;
    Ok(Some(Expr::literal(match literal {
        Null => Datum::Null,
        Boolean(truth) => Datum::Bool(*truth),
        SingleQuotedString(text) | EscapedStringLiteral(text) | UnicodeStringLiteral(text) => {
            Datum::Text(text)
        }
        DollarQuotedString(text) => Datum::Text(&text.value),
        Number(digits, false) => {
            number_literal(&format!("{sign}{}", digits.replace('_', ""))).ok_or_else(|| {
                refuse(format!("the number {digits:.60} fits neither a decimal of 38 digits nor a float"))
            })?
        }
        _ => return Ok(None),
    })))
}

/// `interval '2 days'` or `interval '2' day`.
pub(super) fn interval(written: &ast::Interval) -> Result<Option<Expr>> {
    let (ast::Expr::Value(value), None) = (&*written.value, &written.last_field) else { return Ok(None) };
    let unit = written.leading_field.as_ref().map(ToString::to_string).unwrap_or_default();
    let amount = value.value.clone().into_string().unwrap_or_default();
    let interval = Interval::parse(&format!("{amount} {unit}")).map_err(refuse)?;
    Ok(Some(Expr::literal(Datum::Interval(interval))))
}

/// A constant pattern that has its own `escape` character, with a backslash in place of that.
pub(super) fn with_backslashes(pattern: &Expr, escape: &Expr) -> Result<Expr> {
    let (Some(Datum::Text(pattern)), Some(Datum::Text(escape))) = (pattern.as_literal(), escape.as_literal())
    else {
        return Err(refuse("with `escape`, both the pattern and that character must be constants"));
    };
    if escape.chars().count() > 1 {
        return Err(refuse("`escape` takes one character"));
    }
    let mut rewritten = String::new();
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        match character {
            _ if escape.contains(character) => rewritten.extend(['\\'].into_iter().chain(characters.next())),
            '\\' => rewritten += r"\\",
            _ => rewritten.push(character),
        }
    }
    Ok(Expr::literal(Datum::Text(&rewritten)))
}

/// The elements of an array as PostgreSQL spells it: `{a,"b c",NULL}`.
pub(in crate::front) fn array_literal(text: &str) -> Result<Vec<Option<String>>> {
    let malformed = || refuse(format!("`{text:.60}` is not an array such as '{{a,b}}'; write `array[…]`"));
    let inner =
        text.trim().strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).ok_or_else(malformed)?;
    let mut rest = inner.trim_start();
    let mut elements = Vec::new();
    while !rest.is_empty() {
        let element;
        (element, rest) = match rest.strip_prefix('"') {
            Some(quoted) => {
                quoted_element(quoted).map(|(element, rest)| (Some(element), rest)).ok_or_else(malformed)?
            }
            None => {
                let (bare, rest) = rest.split_at(rest.find([',', '{', '}', '"', '\\']).unwrap_or(rest.len()));
                ((!bare.trim().eq_ignore_ascii_case("null")).then(|| bare.trim().to_owned()), rest)
            }
        };
        elements.push(element);
        rest = rest.trim_start();
        if !rest.is_empty() {
            rest = rest.strip_prefix(',').ok_or_else(malformed)?.trim_start();
        }
    }
    Ok(elements)
}

/// The text up to a closing quote, and what follows that.
fn quoted_element(text: &str) -> Option<(String, &str)> {
    let mut element = String::new();
    let mut characters = text.chars();
    loop {
        match characters.next()? {
            '"' => return Some((element, characters.as_str())),
            '\\' => element.push(characters.next()?),
            other => element.push(other),
        }
    }
}

/// A document's name for a type, or SQL's.
pub(in crate::front) fn type_named(written: &ast::DataType) -> Result<Type> {
    let written = written.to_string().to_lowercase();
    let (name, sizes) = written.trim_end_matches(')').split_once('(').unwrap_or((&written, ""));
    let ty = match name {
        "boolean" => Some(Type::Bool),
        "integer" | "bigint" | "smallint" | "int2" | "int4" | "int8" => Some(Type::Int),
        "double" | "double precision" | "real" | "float4" | "float8" => Some(Type::Float),
        "varchar" | "character varying" | "string" if sizes.is_empty() => Some(Type::Text),
        "timestamptz" | "timestamp with time zone" | "timestamp without time zone" => Some(Type::Timestamp),
        "jsonb" => Some(Type::Json),
        // In SQL a lone size is the precision, and in a document it is the scale.
        "numeric" if !sizes.contains(',') => None,
        "decimal" | "numeric" => Type::parse(&format!("decimal({})", sizes.rsplit(',').next().unwrap_or(""))),
        _ => Type::parse(&written).filter(|ty| *ty != Type::Any),
    };
    ty.ok_or_else(|| unknown_type(&written.replace("numeric", "decimal")))
}

/// Whether a type is SQL's `timestamp` with no zone.
pub(in crate::front) fn is_wall_clock(written: &ast::DataType) -> bool {
    matches!(
        written,
        ast::DataType::Timestamp(_, ast::TimezoneInfo::None | ast::TimezoneInfo::WithoutTimeZone)
    )
}
