//! Turns the text of an expression into an [`Expr`] and the names that it reads.

mod call;
mod convert;
mod tokens;

use tallyflow_operators::expr::{Expr, Function, Op};
use tallyflow_operators::reduce::AggregateFn;
use tallyflow_operators::value::{Datum, Row};

pub(crate) use call::is_reserved;
pub(crate) use tokens::too_deep;

use crate::extend::Language;
use crate::pipeline::{Agg, Condition, Input, Span, Text};
use crate::{Code, Decimal, Error, Result};

/// An expression whose names are not yet resolved.
#[derive(Clone, Debug)]
pub(crate) struct Parsed {
    /// Each of its columns is a position in `references`.
    pub expr: Expr,
    pub references: Vec<Reference>,
}

#[derive(Clone, Debug)]
pub(crate) enum Reference {
    Name(Text),
    Aggregate(Box<AggregateCall>),
}

#[derive(Clone, Debug)]
pub(crate) struct AggregateCall {
    pub function: AggregateFn,
    pub distinct: bool,
    /// `None` counts rows.
    pub argument: Option<Parsed>,
    pub filter: Option<Parsed>,
    /// The call as it would be written.
    pub written: String,
    pub span: Span,
}

impl Parsed {
    /// Parses an expression that may have aggregates in it.
    pub fn with_aggregates(text: &Text, language: &Language) -> Result<Parsed> {
        tokens::with_tree(text, &language.limits, |tree| {
            convert::Converter::new(text, language, 0).finish(tree)
        })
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

    /// Just the value of a column.
    pub fn name(name: &Text) -> Parsed {
        Parsed { expr: Expr::Column(0), references: vec![Reference::Name(name.clone())] }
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
                let expr =
                    call::prepared(op.clone(), operands.collect()).map_err(|error| error.at(&field.span))?;
                return Ok(Parsed { expr, ..Parsed::name(field) });
            }
            Condition::And(parts) => (Op::And, &parts[..]),
            Condition::Or(parts) => (Op::Or, &parts[..]),
            Condition::Not(part) => (Op::Apply(Function::Not), std::slice::from_ref(&**part)),
        };
        Ok(Parsed::applying(
            op,
            parts.iter().map(|part| Parsed::condition(part, language)).collect::<Result<_>>()?,
        ))
    }

    /// Just the value of an aggregate.
    pub fn aggregate(call: AggregateCall) -> Parsed {
        Parsed { expr: Expr::Column(0), references: vec![Reference::Aggregate(call.into())] }
    }

    /// An operation on expressions that were parsed apart.
    pub fn applying(op: Op, parts: Vec<Parsed>) -> Parsed {
        let (mut operands, mut references) = (Vec::new(), Vec::new());
        for part in parts {
            operands.push(part.expr.substitute(&mut |at| Expr::Column(references.len() + at)));
            references.extend(part.references);
        }
        Parsed { expr: Expr::Call(op, operands), references }
    }

    /// The same, with a constant in place of each aggregate in turn.
    pub fn with_results(self, results: &[Row]) -> Parsed {
        let (mut results, mut references) = (results.iter().cloned(), Vec::new());
        let leaves = Vec::from_iter(self.references.into_iter().map(|reference| match reference {
            Reference::Aggregate(_) => Expr::Literal(results.next().unwrap_or_default()),
            name => {
                references.push(name);
                Expr::Column(references.len() - 1)
            }
        }));
        Parsed { expr: self.expr.substitute(&mut |at| leaves[at].clone()), references }
    }

    /// Makes it fit to be an aggregate's input.
    pub fn within_aggregate(self) -> Result<Parsed> {
        self.without_aggregates(|inner| {
            format!(
                "`{}` is inside another aggregate; give it a `reduce` of its own, and use that name",
                inner.written
            )
        })
    }

    /// Refuses an aggregate, in the words that `message` gives.
    pub fn without_aggregates(self, message: impl FnOnce(&AggregateCall) -> String) -> Result<Parsed> {
        let refusal = self
            .aggregates()
            .next()
            .map(|call| Error::new(Code::MisplacedAggregate, message(call)).at(&call.span));
        refusal.map_or(Ok(self), Err)
    }

    /// The name, if that is all that it is.
    pub fn as_name(&self) -> Option<&Text> {
        self.names().next().filter(|_| matches!(self.expr, Expr::Column(_)))
    }

    /// The names that it reads outside any aggregate.
    pub fn names(&self) -> impl Iterator<Item = &Text> {
        self.references
            .iter()
            .filter_map(|reference| if let Reference::Name(name) = reference { Some(name) } else { None })
    }

    pub fn aggregates(&self) -> impl Iterator<Item = &AggregateCall> {
        self.references.iter().filter_map(|reference| match reference {
            Reference::Aggregate(call) => Some(&**call),
            Reference::Name(_) => None,
        })
    }

    /// The expression, with each reference replaced by what `resolve` makes of it.
    pub fn bind(&self, resolve: impl FnMut(&Reference) -> Result<Expr>) -> Result<Expr> {
        let values = self.references.iter().map(resolve).collect::<Result<Vec<_>>>()?;
        Ok(self.expr.substitute(&mut |at| values[at].clone()))
    }

    /// As [`Parsed::bind`], for an expression that has no aggregates.
    pub fn bind_names(&self, mut resolve: impl FnMut(&Text) -> Result<Expr>) -> Result<Expr> {
        self.bind(|reference| match reference {
            Reference::Name(name) => resolve(name),
            Reference::Aggregate(_) => unreachable!("aggregates were refused when it was parsed"),
        })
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

    /// Gives the function the constants that follow its input. Refuses a call that lacks any of these.
    pub fn with_constants(self, constants: &[Expr]) -> Result<AggregateCall> {
        let refuse = |message| Error::new(Code::InvalidParameter, message).at(&self.span);
        if self.argument.is_none() && (self.function != AggregateFn::Count || self.distinct) {
            return Err(refuse(format!(
                "`{}` needs a column or an expression to aggregate",
                self.function.name()
            )));
        }
        let constants: Vec<_> =
            constants.iter().map(|constant| constant.as_literal().unwrap_or(Datum::Null)).collect();
        let function = self.function.with_constants(&constants).map_err(refuse)?;
        Ok(AggregateCall { function, ..self })
    }

    /// The names that it reads.
    pub fn names(&self) -> impl Iterator<Item = &Text> {
        self.argument.iter().chain(&self.filter).flat_map(Parsed::names)
    }
}

/// A number with an exponent is a float, and one with a point or past 64 bits a decimal.
pub(crate) fn number_literal(text: &str) -> Option<Datum<'static>> {
    if text.contains(['e', 'E']) {
        return text.parse().ok().filter(|float: &f64| float.is_finite()).map(Datum::Float);
    }
    text.parse().ok().map(Datum::Int).or_else(|| Decimal::parse(text).map(Datum::Decimal))
}
