//! Turns the text of an expression into an [`Expr`] and the names that it reads.

mod call;
mod convert;
mod tokens;

use tallyflow_operators::expr::{Expr, Function, Op};
use tallyflow_operators::reduce::AggregateFn;
use tallyflow_operators::value::Datum;

pub(crate) use call::aggregate_named;

use crate::pipeline::{Condition, Input, Span, Text};
use crate::{Code, Decimal, Error, Limits, Result};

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
    pub fn with_aggregates(text: &Text, limits: &Limits) -> Result<Parsed> {
        tokens::with_tree(text, limits, |tree| convert::Converter::new(text, limits, 0).finish(tree))
    }

    /// Parses an expression over one row.
    pub fn new(text: &Text, limits: &Limits) -> Result<Parsed> {
        Parsed::with_aggregates(text, limits)?.without_aggregates(|call| {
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

    pub fn input(input: &Input, limits: &Limits) -> Result<Parsed> {
        match input {
            Input::Field(name) => Ok(Parsed::name(name)),
            Input::Expr(text) => Parsed::new(text, limits),
        }
    }

    pub fn condition(condition: &Condition, limits: &Limits) -> Result<Parsed> {
        let (op, parts) = match condition {
            Condition::Expr(text) => return Parsed::new(text, limits),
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
        let (mut operands, mut references) = (Vec::new(), Vec::new());
        for part in parts {
            let part = Parsed::condition(part, limits)?;
            operands.push(part.expr.substitute(&mut |at| Expr::Column(references.len() + at)));
            references.extend(part.references);
        }
        Ok(Parsed { expr: Expr::Call(op, operands), references })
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
    /// Refuses a call that lacks the argument that its function needs.
    pub fn checked(self) -> Result<AggregateCall> {
        if self.argument.is_none() && (self.function != AggregateFn::Count || self.distinct) {
            let message = format!("`{}` needs a column or an expression to aggregate", self.function.name());
            return Err(Error::new(Code::InvalidParameter, message).at(&self.span));
        }
        Ok(self)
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
