//! Parses each form in which a document gives an expression: text, a column, a tree of tests, or an entry of `aggs`.

use tallyflow_operators::expr::{Expr, Function, Op};

use super::parsed::{AggregateCall, Parsed};
use super::prepare::prepared;
use super::references::parse_tree;
use super::tokens;
use crate::data::Result;
use crate::front::document::{Agg, Condition, Input};
use crate::front::language::Language;
use crate::front::text::Text;

impl Parsed {
    /// Parses an expression that may have aggregates in it.
    pub fn with_aggregates(text: &Text, language: &Language) -> Result<Parsed> {
        tokens::with_tree(text, &language.limits, |tree| parse_tree(tree, text, language, 0))
    }

    /// Parses an expression over one row.
    pub fn new(text: &Text, language: &Language) -> Result<Parsed> {
        Parsed::with_aggregates(text, language)?.without_aggregates(|call| {
            format!(
                "`{}` is an aggregate, which belongs in an `aggregate` stage or a sheet's `reduce`",
                call.written
            )
        })
    }

    pub fn input(input: &Input, language: &Language) -> Result<Parsed> {
        match input {
            Input::Field(name) => Ok(Parsed::name(name)),
            Input::Expr(text) => Parsed::new(text, language),
        }
    }

    pub fn condition(condition: &Condition, language: &Language) -> Result<Parsed> {
        let (op, parts) = match condition {
            Condition::Expr(text) => return Parsed::new(text, language),
            Condition::Test { field, op, values } => {
                let operands =
                    std::iter::once(Expr::Column(0)).chain(values.iter().cloned().map(Expr::Literal));
                let expr = prepared(op.clone(), operands.collect(), language)
                    .map_err(|error| error.at(&field.span))?;
                return Ok(Parsed { expr, ..Parsed::name(field) });
            }
            Condition::And(parts) => (Op::And, &parts[..]),
            Condition::Or(parts) => (Op::Or, &parts[..]),
            Condition::Not(part) => (Op::Apply(Function::Not), std::slice::from_ref(&**part)),
        };
        let operands = parts.iter().map(|part| Parsed::condition(part, language)).collect::<Result<_>>()?;
        Ok(Parsed::applying(op, operands))
    }
}

impl AggregateCall {
    /// An entry of `aggs`.
    pub fn parse(agg: &Agg, language: &Language) -> Result<AggregateCall> {
        let call = AggregateCall {
            function: language.aggregate(&agg.function)?,
            distinct: agg.distinct,
            argument: agg.input.as_ref().map(|input| Parsed::input(input, language)).transpose()?,
            filter: agg.filter.as_ref().map(|filter| Parsed::condition(filter, language)).transpose()?,
            written: agg.function.value.clone(),
            span: agg.function.span.clone(),
        };
        call.with_constants(&agg.constants)
    }
}
