//! What the names, the aggregates and the types in a pipeline's expression mean. Its names are resolved later.

use sqlparser::ast::{self, AccessExpr, CastKind, DuplicateTreatment, FunctionArguments, Subscript};
use tallyflow_operators::expr::{Expr, Function, Op};
use tallyflow_operators::value::{Datum, convert};

use super::call::plain_arguments;
use super::convert::{Context, Converter};
use super::literal::type_named;
use super::{AggregateCall, Parsed, Reference, tokens};
use crate::data::{Code, Error, Result};
use crate::front::language::Language;
use crate::front::syntax::{too_deep, word};
use crate::front::text::Text;

/// Converts a tree that is so deep within its text, and gathers what it refers to.
pub(super) fn parse_tree(tree: &ast::Expr, text: &Text, language: &Language, depth: usize) -> Result<Parsed> {
    let mut references = References { text, language, found: Vec::new() };
    let expr = references.convert(tree, depth)?;
    Ok(Parsed { expr, references: references.found })
}

struct References<'a> {
    text: &'a Text,
    language: &'a Language,
    found: Vec<Reference>,
}

impl Context<'_> for References<'_> {
    fn resolve(&mut self, tree: &ast::Expr, depth: usize) -> Result<Option<Expr>> {
        use ast::Expr as Sql;
        Ok(Some(match tree {
            Sql::Identifier(name) => self.name(name),
            Sql::CompoundIdentifier(names) => {
                self.require_shallow(depth + names.len() - 1)?;
                let root = self.name(&names[0]);
                names[1..]
                    .iter()
                    .fold(root, |object, name| element(object, Expr::literal(Datum::Text(&name.value))))
            }
            Sql::CompoundFieldAccess { root, access_chain } => self.path(root, access_chain, depth)?,
            Sql::Cast { kind, expr, data_type, format: None } => {
                let cast = if *kind == CastKind::TryCast { Function::TryCast } else { Function::Cast };
                let ty = type_named(data_type).map_err(|error| error.at(&self.text.span))?;
                Expr::apply(cast(ty), [self.convert(expr, depth)?])
            }
            Sql::TypedString(literal) => {
                let ty = type_named(&literal.data_type)?;
                let text = literal.value.value.clone().into_string().unwrap_or_default();
                let refuse = || Error::new(Code::InvalidParameter, format!("`{text:.60}` is not a {ty}"));
                Expr::literal(convert::parse(&text, ty).ok_or_else(refuse)?)
            }
            Sql::Function(call) => {
                return match self.beyond_the_row(call, depth)? {
                    Some(value) => Ok(Some(value)),
                    None => self.aggregate(call, depth),
                };
            }
            _ => return Ok(None),
        }))
    }

    fn finish(&mut self, op: Op, operands: Vec<Expr>) -> Result<Expr> {
        Ok(Expr::Call(op, operands))
    }

    fn unsupported(&self, what: &str) -> Error {
        Error::new(Code::Syntax, format!("`{what:.60}` is not part of the expression language"))
    }
}

impl References<'_> {
    fn convert(&mut self, tree: &ast::Expr, depth: usize) -> Result<Expr> {
        Converter { text: self.text, language: self.language, depth, context: self }.convert(tree)
    }

    fn require_shallow(&self, depth: usize) -> Result<()> {
        let limits = &self.language.limits;
        if depth > limits.expression_depth + 1 { Err(too_deep(self.text, limits)) } else { Ok(()) }
    }

    /// Notes a reference, and returns the column that stands for it.
    fn refer(&mut self, reference: Reference) -> Expr {
        self.found.push(reference);
        Expr::Column(self.found.len() - 1)
    }

    fn name(&mut self, name: &ast::Ident) -> Expr {
        self.refer(Reference::Name(word(self.text, name)))
    }

    /// Converts a path into a JSON value, such as `order.items[0]`.
    fn path(&mut self, root: &ast::Expr, steps: &[AccessExpr], depth: usize) -> Result<Expr> {
        self.require_shallow(depth + steps.len())?;
        let mut container = self.convert(root, depth)?;
        for (depth, step) in (depth + 1..).zip(steps) {
            let step = match step {
                AccessExpr::Dot(ast::Expr::Identifier(name)) => Expr::literal(Datum::Text(&name.value)),
                AccessExpr::Subscript(Subscript::Index { index }) => self.convert(index, depth)?,
                other => return Err(self.unsupported(&other.to_string())),
            };
            container = element(container, step);
        }
        Ok(container)
    }

    /// Converts a call, if it is of `now` or `prev`, and the host has no function of that name.
    fn beyond_the_row(&mut self, call: &ast::Function, depth: usize) -> Result<Option<Expr>> {
        let [name] = &call.name.0[..] else { return Ok(None) };
        let Some(name) = name.as_ident().map(|name| word(self.text, name)) else { return Ok(None) };
        let function = name.value.to_lowercase();
        if !matches!(&*function, "now" | "prev") || self.language.is_registered(&function) {
            return Ok(None);
        }
        let refuse = |usage: &str| Err(Error::new(Code::InvalidParameter, usage).at(&name.span));
        let arguments = plain_arguments(call, false).filter(|_| call.over.is_none() && call.filter.is_none());
        Ok(Some(match (&*function, arguments.as_deref()) {
            ("now", Some([])) => self.refer(Reference::Now(name.span)),
            ("now", _) => return refuse("`now()` takes no arguments"),
            (_, Some([ast::Expr::Identifier(column)])) => {
                self.refer(Reference::Previous(word(self.text, column)))
            }
            (_, Some([ast::Expr::Identifier(column), first])) => {
                let is_first = self.refer(Reference::IsFirst(name.span));
                let previous = self.refer(Reference::Previous(word(self.text, column)));
                Expr::call(Op::Case, [is_first, self.convert(first, depth)?, previous])
            }
            _ => {
                return refuse(
                    "`prev` takes the name of a column or a formula, and perhaps its value before the first row: `prev(name[, first])`",
                );
            }
        }))
    }

    /// Converts a call, if it is of an aggregate.
    fn aggregate(&mut self, call: &ast::Function, depth: usize) -> Result<Option<Expr>> {
        let ([name], FunctionArguments::List(list)) = (&call.name.0[..], &call.args) else { return Ok(None) };
        let Some(name) = name.as_ident().map(|name| word(self.text, name)) else { return Ok(None) };
        if self.language.is_window_function(&name.value) {
            return Err(tokens::window_function(&name.value, &name.span));
        }
        let Some(function) = self.language.find_aggregate(&name.value) else { return Ok(None) };
        self.language.require_function(&name)?;
        let is_plain = list.clauses.is_empty() && call.within_group.is_empty() && call.over.is_none();
        let Some(arguments) = plain_arguments(call, true).filter(|_| is_plain) else {
            return Err(self.unsupported(&call.to_string()));
        };
        let within = |tree: &ast::Expr| parse_tree(tree, self.text, self.language, depth)?.within_aggregate();
        let aggregate = AggregateCall {
            function,
            distinct: list.duplicate_treatment == Some(DuplicateTreatment::Distinct),
            argument: arguments.first().map(|argument| within(argument)).transpose()?,
            filter: call.filter.as_deref().map(within).transpose()?,
            written: format!("{}{}", call.name, call.args),
            span: name.span,
        };
        let constants = arguments.iter().skip(1).map(|constant| self.convert(constant, depth));
        let constants = constants.collect::<Result<Vec<_>>>()?;
        Ok(Some(self.refer(Reference::Aggregate(aggregate.with_constants(&constants)?.into()))))
    }
}

fn element(container: Expr, step: Expr) -> Expr {
    Expr::apply(Function::Element, [container, step])
}
