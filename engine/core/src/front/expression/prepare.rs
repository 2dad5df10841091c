//! Does once, when a view is planned, the part of an operation that depends only on its constants.

use tallyflow_operators::expr::{Expr, Function, Op, Part, Pattern, Period, Search, Syntax, Zone};
use tallyflow_operators::value::{Datum, RowBuf, json};

use super::literal::array_literal;
use crate::data::{Code, Error, Result, Value};
use crate::front::language::Language;

fn refuse(message: String) -> Error {
    Error::new(Code::InvalidParameter, message)
}

fn text_of(operand: Option<&Expr>) -> Option<&str> {
    if let Datum::Text(text) = operand?.as_literal()? { Some(text) } else { None }
}

/// An operation whose constant pattern, unit, zone or JSON has been checked, and read once for all rows.
pub(super) fn prepared(op: Op, mut operands: Vec<Expr>, language: &Language) -> Result<Expr> {
    let Op::Apply(function) = op else { return Ok(Expr::Call(op, operands)) };
    let counted = |pattern: Result<Pattern, String>| {
        let pattern = pattern.map_err(refuse)?;
        language.count_pattern(pattern.bytes()).map(|()| Some(pattern))
    };
    let function = match (function, text_of(operands.first()), text_of(operands.get(1))) {
        (Function::Searches(Search::Like, _), ..) if operands.len() == 2 => {
            return prepared(Op::Apply(Function::Matches(Syntax::Regex, None)), operands, language);
        }
        (Function::Substr, _, Some(_)) if operands.len() == 2 => {
            return prepared(Op::Apply(Function::Searches(Search::Substring, None)), operands, language);
        }
        (Function::Matches(syntax, _), _, Some(pattern)) => {
            Function::Matches(syntax, counted(Pattern::new(syntax, pattern))?)
        }
        (Function::Searches(search, _), _, Some(pattern)) => {
            match operands.get(search.flags_at()).map_or(Some(""), |flags| text_of(Some(flags))) {
                Some(flags) => Function::Searches(search, counted(search.compile(pattern, flags))?),
                None => Function::Searches(search, None),
            }
        }
        (Function::ExtractNamed, Some(part), _) => {
            let part = Part::named(part).map_err(refuse)?;
            operands.remove(0);
            Function::Extract(part)
        }
        (Function::Native(native), ..) => {
            prepare_arguments(native.name(), &mut operands)?;
            Function::Native(native)
        }
        (other, ..) => other,
    };
    Ok(Expr::apply(function, operands))
}

fn prepare_arguments(function: &str, operands: &mut [Expr]) -> Result<()> {
    for (at, operand) in operands.iter_mut().enumerate() {
        let Some(text) = text_of(Some(operand)) else { continue };
        match (function, at) {
            ("date_trunc", 0) => _ = Period::named(text).map_err(refuse)?,
            ("date_part", 0) => _ = Part::named(text).map_err(refuse)?,
            ("timezone" | "at time zone", 0) | ("date_trunc", 2) if Zone::named(text).is_none() => {
                let known = Zone::names();
                return Err(Error::unknown(
                    Code::InvalidParameter,
                    "time zone",
                    text,
                    known.iter().map(String::as_str),
                ));
            }
            ("jsonb_set", 1) => read_as_list(operand)?,
            // Beside an array, it is one too.
            ("jsonb_contains", _)
                if text_of(Some(operand))
                    .is_some_and(|text| text.starts_with('{') && !text.contains(':')) => {}
            ("jsonb_contains" | "jsonb_concat", _) | ("jsonb_set", 2) => read_as_json(operand)?,
            ("jsonb_build_object" | "jsonb_build_array" | "jsonb_object_agg", _) => {}
            (_, 0) if function.starts_with("jsonb_") => read_as_json(operand)?,
            _ => {}
        }
    }
    Ok(())
}

/// Reads a constant text as the JSON that it spells.
fn read_as_json(operand: &mut Expr) -> Result<()> {
    let Some(text) = text_of(Some(operand)) else { return Ok(()) };
    let mut packed = RowBuf::default();
    json::pack(text, &mut packed).map_err(|cause| refuse(format!("`{text:.60}` is not JSON: {cause}")))?;
    *operand = Expr::Literal(packed.finish());
    Ok(())
}

/// Reads a constant text such as `{a,0}` as a list of texts.
pub(super) fn read_as_list(operand: &mut Expr) -> Result<()> {
    let Some(text) = text_of(Some(operand)) else { return Ok(()) };
    *operand = Expr::literal(Value::from_iter(array_literal(text)?.into_iter().map(Value::from)).datum());
    Ok(())
}
