//! Turns a SQL syntax tree into an expression, and refuses the parts of SQL that the language lacks.

use sqlparser::ast::{self, AccessExpr, BinaryOperator, CastKind, InTarget, Subscript, UnaryOperator};
use tallyflow_operators::expr::{Arithmetic, Comparison, Expr, Function, Interval, Need, Op, Syntax};
use tallyflow_operators::value::{Datum, convert};

use super::prepare::prepared;
use super::{Parsed, Reference, tokens};
use crate::data::{Code, Error, Result, Type};
use crate::front::document::{Text, unknown_type};
use crate::front::language::Language;
use crate::front::number::number_literal;

/// Walks one syntax tree, and gathers the names and the aggregates that it refers to.
pub(super) struct Converter<'a> {
    pub text: &'a Text,
    pub language: &'a Language,
    pub depth: usize,
    references: Vec<Reference>,
}

impl<'a> Converter<'a> {
    pub fn new(text: &'a Text, language: &'a Language, depth: usize) -> Self {
        Converter { text, language, depth, references: Vec::new() }
    }

    pub fn finish(mut self, tree: ast::Expr) -> Result<Parsed> {
        let expr = self.convert(tree)?;
        Ok(Parsed { expr, references: self.references })
    }

    /// Notes a reference, and returns the column that stands for it.
    pub fn refer(&mut self, reference: Reference) -> Expr {
        self.references.push(reference);
        Expr::Column(self.references.len() - 1)
    }

    pub fn word(&self, word: ast::Ident) -> Text {
        Text { span: tokens::place(self.text, word.span), value: word.value }
    }

    pub fn unsupported(&self, what: impl std::fmt::Display) -> Error {
        let message = format!("`{:.60}` is not part of the expression language", what.to_string());
        Error::new(Code::Syntax, message).at(&self.text.span)
    }

    pub fn all(&mut self, trees: impl IntoIterator<Item = ast::Expr>) -> Result<Vec<Expr>> {
        trees.into_iter().map(|tree| self.convert(tree)).collect()
    }

    fn convert(&mut self, tree: ast::Expr) -> Result<Expr> {
        let depth = self.depth;
        let expr = self.descend().and_then(|()| self.node(tree));
        self.depth = depth;
        expr
    }

    /// Counts one more level, until the node being converted is done.
    fn descend(&mut self) -> Result<()> {
        if self.depth > self.language.limits.expression_depth {
            return Err(tokens::too_deep(self.text, &self.language.limits));
        }
        self.depth += 1;
        Ok(())
    }

    fn node(&mut self, tree: ast::Expr) -> Result<Expr> {
        use ast::Expr as Sql;
        let apply = Op::Apply;
        let (op, operands, negated) = match tree {
            Sql::Identifier(name) => return Ok(self.refer(Reference::Name(self.word(name)))),
            Sql::Nested(inner) => return self.convert(*inner),
            Sql::Value(value) => return self.literal("", value),
            Sql::TypedString(typed) => return self.typed_literal(typed),
            Sql::BinaryOp { .. } => return self.run_of_operators(tree),
            Sql::Function(call) => return self.call(call),
            Sql::CompoundIdentifier(mut names) => {
                let root = Sql::Identifier(names.remove(0));
                return self.path(root, names.into_iter().map(|name| AccessExpr::Dot(Sql::Identifier(name))));
            }
            Sql::CompoundFieldAccess { root, access_chain } => return self.path(*root, access_chain),
            Sql::UnaryOp { op, expr } => match (op, *expr) {
                (UnaryOperator::Minus, Sql::Value(value))
                    if matches!(value.value, ast::Value::Number(..)) =>
                {
                    return self.literal("-", value);
                }
                (UnaryOperator::Minus, operand) => (apply(Function::Negate), vec![operand], false),
                (UnaryOperator::Plus, operand) => {
                    (apply(Function::Require(Need::Numbers, "+".into())), vec![operand], false)
                }
                (UnaryOperator::Not, operand) => (apply(Function::Not), vec![operand], false),
                (op, _) => return Err(self.unsupported(op)),
            },
            Sql::IsNull(operand) => (apply(Function::IsNull), vec![*operand], false),
            Sql::IsNotNull(operand) => (apply(Function::IsNull), vec![*operand], true),
            Sql::IsDistinctFrom(left, right) => (apply(Function::IsDistinct), vec![*left, *right], false),
            Sql::IsNotDistinctFrom(left, right) => (apply(Function::IsDistinct), vec![*left, *right], true),
            Sql::Between { expr, negated, low, high } => (Op::Between, vec![*expr, *low, *high], negated),
            Sql::In { expr, target: InTarget::List(items), negated, .. } => {
                (Op::In, std::iter::once(*expr).chain(items).collect(), negated)
            }
            Sql::Like { negated, any: false, expr, pattern, escape_char: None } => {
                (apply(Function::Matches(Syntax::Like, None)), vec![*expr, *pattern], negated)
            }
            Sql::ILike { negated, any: false, expr, pattern, escape_char: None } => {
                (apply(Function::Matches(Syntax::ILike, None)), vec![*expr, *pattern], negated)
            }
            Sql::Cast { kind, expr, data_type, format: None } => {
                let cast = if kind == CastKind::TryCast { Function::TryCast } else { Function::Cast };
                (apply(cast(self.type_named(&data_type)?)), vec![*expr], false)
            }
            Sql::Case { operand, conditions, else_result, .. } => {
                let op = if operand.is_some() { Op::Switch } else { Op::Case };
                let branches = conditions.into_iter().flat_map(|branch| [branch.condition, branch.result]);
                let otherwise = else_result.map_or(Sql::value(ast::Value::Null), |result| *result);
                let subject = operand.map(|subject| *subject);
                let operands = subject.into_iter().chain(branches).chain([otherwise]).collect();
                (op, operands, false)
            }
            Sql::Interval(_) => {
                let message = "an interval can only follow a time, as in `ts + interval '1 day'`";
                return Err(Error::new(Code::Syntax, message).at(&self.text.span));
            }
            other => return Err(self.unsupported(other)),
        };
        let expr =
            prepared(op, self.all(operands)?, self.language).map_err(|error| error.at(&self.text.span))?;
        Ok(if negated { Expr::apply(Function::Not, [expr]) } else { expr })
    }

    /// Converts `a + b - c` from the left, without recursing down it, and keeps it one level deep.
    fn run_of_operators(&mut self, mut tree: ast::Expr) -> Result<Expr> {
        let mut steps = Vec::new();
        while let ast::Expr::BinaryOp { left, op, right } = tree {
            steps.push((op, bare_interval(*right)));
            tree = *left;
        }
        // `interval '1 day' + ts` is read as `ts + interval '1 day'`.
        if let (ast::Expr::Interval(_), Some((BinaryOperator::Plus, time))) = (&tree, steps.last_mut()) {
            std::mem::swap(&mut tree, time);
        }
        let mut left = self.convert(tree)?;
        for (at, (operator, right)) in steps.into_iter().rev().enumerate() {
            let (op, right) = match (operator, right) {
                (BinaryOperator::Plus, ast::Expr::Interval(interval)) => (self.shift(interval, false)?, None),
                (BinaryOperator::Minus, ast::Expr::Interval(interval)) => (self.shift(interval, true)?, None),
                (operator, right) => (self.operation(operator)?, Some(self.convert(right)?)),
            };
            // A step joins the call on its left if that is of the same kind, and otherwise wraps it.
            match (&mut left, op) {
                (Expr::Call(Op::Arithmetic(operators), operands), Op::Arithmetic(next)) => {
                    operators.extend(next);
                    operands.extend(right);
                }
                (Expr::Call(same, operands), op @ (Op::And | Op::Or | Op::Apply(Function::Append)))
                    if *same == op =>
                {
                    operands.extend(right);
                }
                (_, op) => {
                    if at > 0 {
                        self.descend()?;
                    }
                    left = Expr::Call(op, std::iter::once(left).chain(right).collect());
                }
            }
        }
        Ok(left)
    }

    fn operation(&self, operator: BinaryOperator) -> Result<Op> {
        let arithmetic = |operator| Op::Arithmetic(vec![operator]);
        Ok(match operator {
            BinaryOperator::Plus => arithmetic(Arithmetic::Add),
            BinaryOperator::Minus => arithmetic(Arithmetic::Subtract),
            BinaryOperator::Multiply => arithmetic(Arithmetic::Multiply),
            BinaryOperator::Divide => arithmetic(Arithmetic::Divide),
            BinaryOperator::Modulo => arithmetic(Arithmetic::Remainder),
            BinaryOperator::Eq => Op::Compare(Comparison::Equal),
            BinaryOperator::NotEq => Op::Compare(Comparison::NotEqual),
            BinaryOperator::Lt => Op::Compare(Comparison::Less),
            BinaryOperator::LtEq => Op::Compare(Comparison::LessOrEqual),
            BinaryOperator::Gt => Op::Compare(Comparison::Greater),
            BinaryOperator::GtEq => Op::Compare(Comparison::GreaterOrEqual),
            BinaryOperator::And => Op::And,
            BinaryOperator::Or => Op::Or,
            BinaryOperator::StringConcat => Op::Apply(Function::Append),
            other => return Err(self.unsupported(other)),
        })
    }

    fn shift(&self, written: ast::Interval, backwards: bool) -> Result<Op> {
        let (ast::Expr::Value(value), None) = (&*written.value, &written.last_field) else {
            return Err(self.unsupported(written));
        };
        let unit = written.leading_field.as_ref().map(ToString::to_string).unwrap_or_default();
        let amount = value.value.clone().into_string().unwrap_or_default();
        let interval = Interval::parse(&format!("{amount} {unit}")).map_err(|message| {
            Error::new(Code::InvalidParameter, message).at(&tokens::place(self.text, value.span))
        })?;
        Ok(Op::Apply(Function::Shift(if backwards { interval.reversed() } else { interval })))
    }

    /// Converts a path into a JSON value, such as `order.items[0]`.
    fn path(&mut self, root: ast::Expr, steps: impl IntoIterator<Item = AccessExpr>) -> Result<Expr> {
        let mut container = self.convert(root)?;
        for step in steps {
            self.descend()?;
            let step = match step {
                AccessExpr::Dot(ast::Expr::Identifier(name)) => Expr::literal(Datum::Text(&name.value)),
                AccessExpr::Subscript(Subscript::Index { index }) => self.convert(index)?,
                other => return Err(self.unsupported(other)),
            };
            container = Expr::apply(Function::Element, [container, step]);
        }
        Ok(container)
    }

    fn literal(&self, sign: &str, literal: ast::ValueWithSpan) -> Result<Expr> {
        Ok(Expr::literal(match &literal.value {
            ast::Value::Null => Datum::Null,
            ast::Value::Boolean(truth) => Datum::Bool(*truth),
            ast::Value::SingleQuotedString(text) => Datum::Text(text),
            ast::Value::Number(digits, false) => {
                number_literal(&format!("{sign}{digits}")).ok_or_else(|| {
                    let message =
                        format!("the number {digits:.60} fits neither a decimal of 38 digits nor a float");
                    Error::new(Code::InvalidParameter, message).at(&tokens::place(self.text, literal.span))
                })?
            }
            other => return Err(self.unsupported(other)),
        }))
    }

    /// Converts a literal that names its type, such as `date '2026-03-01'`.
    fn typed_literal(&self, literal: ast::TypedString) -> Result<Expr> {
        let ty = self.type_named(&literal.data_type)?;
        let text = literal.value.value.into_string().unwrap_or_default();
        let Some(datum) = convert::parse(&text, ty) else {
            let message = format!("`{text:.60}` is not a {ty}");
            return Err(Error::new(Code::InvalidParameter, message).at(&self.text.span));
        };
        Ok(Expr::literal(datum))
    }

    /// A document's name for a type, or SQL's.
    fn type_named(&self, written: &ast::DataType) -> Result<Type> {
        let written = written.to_string().to_lowercase();
        let (name, sizes) = written.trim_end_matches(')').split_once('(').unwrap_or((&written, ""));
        let ty = match name {
            "boolean" => Some(Type::Bool),
            "integer" | "bigint" => Some(Type::Int),
            "double" | "real" => Some(Type::Float),
            "varchar" | "string" if sizes.is_empty() => Some(Type::Text),
            "timestamptz" => Some(Type::Timestamp),
            // In SQL a lone size is the precision, and in a document it is the scale.
            "numeric" if !sizes.contains(',') => None,
            "decimal" | "numeric" => {
                Type::parse(&format!("decimal({})", sizes.rsplit(',').next().unwrap_or("")))
            }
            _ => Type::parse(&written).filter(|ty| *ty != Type::Any),
        };
        ty.ok_or_else(|| unknown_type(&written.replace("numeric", "decimal")).at(&self.text.span))
    }
}

/// An interval without the brackets around it, or else the tree as it is.
fn bare_interval(tree: ast::Expr) -> ast::Expr {
    match tree {
        ast::Expr::Nested(inner) if matches!(*inner, ast::Expr::Interval(_)) => *inner,
        other => other,
    }
}
