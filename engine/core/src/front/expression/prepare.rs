//! Does once, when a view is planned, the part of an operation that depends only on its constants.

use tallyflow_operators::expr::{Expr, Function, Op, Part, Pattern, Period};
use tallyflow_operators::value::Datum;

use crate::data::{Code, Error, Result};
use crate::front::language::Language;

/// An operation whose constant pattern or unit of time has been checked, and compiled once for all rows.
pub(super) fn prepared(op: Op, mut operands: Vec<Expr>, language: &Language) -> Result<Expr> {
    let constant = |at: usize| match operands.get(at)?.as_literal()? {
        Datum::Text(text) => Some(text),
        _ => None,
    };
    let refuse = |message| Error::new(Code::InvalidParameter, message);
    let function = match (&op, constant(0), constant(1)) {
        (Op::Apply(Function::Matches(syntax, _)), _, Some(pattern)) => {
            let pattern = Pattern::new(*syntax, pattern).map_err(refuse)?;
            language.count_pattern(pattern.bytes())?;
            Function::Matches(*syntax, Some(pattern))
        }
        (Op::Apply(Function::DateTrunc), Some(unit), _) => {
            Period::named(unit).map_err(refuse)?;
            Function::DateTrunc
        }
        (Op::Apply(Function::ExtractNamed), Some(part), _) => {
            let part = Part::named(part).map_err(refuse)?;
            operands.remove(0);
            Function::Extract(part)
        }
        _ => return Ok(Expr::Call(op, operands)),
    };
    Ok(Expr::apply(function, operands))
}
