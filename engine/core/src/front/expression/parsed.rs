//! An expression that has been parsed, and the names and aggregates that it reads.

use tallyflow_operators::expr::{Expr, Function, Op};
use tallyflow_operators::ops::reduce::AggregateFn;
use tallyflow_operators::value::{Datum, Row};

use crate::data::{Code, Error, Result};
use crate::front::text::{Span, Text};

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
    /// The value of a name in the row before.
    Previous(Text),
    /// Whether there is no row before.
    IsFirst(Span),
    Now(Span),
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
    /// Just the value of a column.
    pub fn name(name: &Text) -> Parsed {
        Parsed { expr: Expr::Column(0), references: vec![Reference::Name(name.clone())] }
    }

    /// Just the value of an aggregate.
    pub fn aggregate(call: AggregateCall) -> Parsed {
        Parsed { expr: Expr::Column(0), references: vec![Reference::Aggregate(call.into())] }
    }

    /// An operation on expressions that were parsed apart.
    pub fn applying(op: Op, parts: Vec<Parsed>) -> Parsed {
        let mut operands = Vec::new();
        let mut references = Vec::new();
        for part in parts {
            // Each part's references go after those of the parts before it.
            operands.push(part.expr.substitute(&mut |at| Expr::Column(references.len() + at)));
            references.extend(part.references);
        }
        Parsed { expr: Expr::Call(op, operands), references }
    }

    /// The same, with a constant in place of each aggregate in turn.
    pub fn with_results(self, results: &[Row]) -> Parsed {
        let mut results = results.iter().cloned();
        let mut references = Vec::new();
        // What takes the place of each old reference.
        let mut leaves = Vec::with_capacity(self.references.len());
        for reference in self.references {
            match reference {
                Reference::Aggregate(_) => leaves.push(Expr::Literal(results.next().unwrap_or_default())),
                name => {
                    leaves.push(Expr::Column(references.len()));
                    references.push(name);
                }
            }
        }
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
        if let Some(call) = self.aggregates().next() {
            return Err(Error::new(Code::MisplacedAggregate, message(call)).at(&call.span));
        }
        Ok(self)
    }

    /// The name, if that is all that it is.
    pub fn as_name(&self) -> Option<&Text> {
        if matches!(self.expr, Expr::Column(_)) { self.names().next() } else { None }
    }

    /// The name that a part of its expression is, if that is all that the part is.
    pub fn name_of(&self, part: &Expr) -> Option<&Text> {
        let Expr::Column(at) = part else { return None };
        if let Reference::Name(name) = &self.references[*at] { Some(name) } else { None }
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
            _ => None,
        })
    }

    /// The expression, with each reference replaced by what `resolve` makes of it.
    pub fn bind(&self, resolve: impl FnMut(&Reference) -> Result<Expr>) -> Result<Expr> {
        let values = self.references.iter().map(resolve).collect::<Result<Vec<_>>>()?;
        Ok(self.expr.substitute(&mut |at| values[at].clone()))
    }

    /// The same, with a name of its own for each path that starts with one of some words, as `left.x` does.
    pub fn with_qualified_names(mut self, words: &[&str]) -> Parsed {
        let mut expr = std::mem::replace(&mut self.expr, Expr::null());
        self.qualify(&mut expr, words);
        Parsed { expr, ..self }
    }

    fn qualify(&mut self, part: &mut Expr, words: &[&str]) {
        let Expr::Call(op, operands) = part else { return };
        if let (Op::Apply(Function::Element), [Expr::Column(at), member]) = (&op, &operands[..])
            && let Reference::Name(name) = &mut self.references[*at]
            && let Some(Datum::Text(member)) = member.as_literal()
            && words.contains(&&*name.value)
        {
            name.value = format!("{}.{member}", name.value);
            *part = Expr::Column(*at);
            return;
        }
        for operand in operands {
            self.qualify(operand, words);
        }
    }
}

impl AggregateCall {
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
