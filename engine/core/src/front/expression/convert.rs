//! Turns a syntax tree into an expression: all that means the same in a pipeline and in SQL.

use sqlparser::ast::{
    self, BinaryOperator, CeilFloorKind, DateTimeField, InTarget, TrimWhereField, UnaryOperator,
};
use tallyflow_operators::expr::{Expr, Function, Need, Op, Syntax};
use tallyflow_operators::value::Datum;

use super::literal;
use super::operators::{Operation, comparison, operation};
use super::prepare::{prepared, read_as_list};
use crate::data::{Error, Result};
use crate::front::language::Language;
use crate::front::syntax::{place_of, too_deep};
use crate::front::text::Text;

/// Where an expression stands: in a pipeline, or in SQL.
pub(in crate::front) trait Context<'t> {
    /// The value of a name, an aggregate, a cast or whatever else it has a meaning of its own for. That is so deep.
    fn resolve(&mut self, tree: &'t ast::Expr, depth: usize) -> Result<Option<Expr>>;

    /// Applies an operation to operands that have been converted.
    fn finish(&mut self, op: Op, operands: Vec<Expr>) -> Result<Expr>;

    /// Refuses what nobody has a meaning for.
    fn unsupported(&self, what: &str) -> Error;
}

/// Walks one syntax tree.
pub(in crate::front) struct Converter<'a, 't> {
    pub text: &'a Text,
    pub language: &'a Language,
    pub depth: usize,
    pub context: &'a mut dyn Context<'t>,
}

impl<'t> Converter<'_, 't> {
    pub fn convert(&mut self, tree: &'t ast::Expr) -> Result<Expr> {
        let depth = self.depth;
        let expr = self.descend().and_then(|()| match self.context.resolve(tree, self.depth)? {
            Some(resolved) => Ok(resolved),
            None => self.node(tree),
        });
        self.depth = depth;
        expr.map_err(|error| error.or_at(|| place_of(self.text, tree)))
    }

    pub(super) fn all(&mut self, trees: impl IntoIterator<Item = &'t ast::Expr>) -> Result<Vec<Expr>> {
        trees.into_iter().map(|tree| self.convert(tree)).collect()
    }

    pub(super) fn unsupported(&self, what: impl std::fmt::Display) -> Error {
        self.context.unsupported(&what.to_string())
    }

    /// Counts one more level, until the node being converted is done.
    fn descend(&mut self) -> Result<()> {
        if self.depth > self.language.limits.expression_depth {
            return Err(too_deep(self.text, &self.language.limits));
        }
        self.depth += 1;
        Ok(())
    }

    /// Applies an operation, with its constants prepared and as the context has it.
    pub fn apply(&mut self, op: Op, operands: Vec<Expr>) -> Result<Expr> {
        match prepared(op, operands, self.language)? {
            Expr::Call(op, operands) => self.context.finish(op, operands),
            other => Ok(other),
        }
    }

    fn apply_to(&mut self, op: Op, trees: impl IntoIterator<Item = &'t Box<ast::Expr>>) -> Result<Expr> {
        let operands = self.all(trees.into_iter().map(|tree| &**tree))?;
        self.apply(op, operands)
    }

    /// The operation of a function that has a syntax of its own.
    fn built_in(&self, name: &str) -> Result<Op> {
        self.language.require_function(&Text { value: name.into(), span: self.text.span.clone() })?;
        Ok(Op::built_in(name))
    }

    fn not_if(&mut self, is_negated: bool, test: Expr) -> Result<Expr> {
        if is_negated { self.apply(Op::Apply(Function::Not), vec![test]) } else { Ok(test) }
    }

    fn node(&mut self, tree: &'t ast::Expr) -> Result<Expr> {
        use ast::Expr as Sql;
        match tree {
            Sql::Nested(inner) => self.convert(inner),
            Sql::Value(value) => literal::value("", &value.value)?.ok_or_else(|| self.unsupported(value)),
            Sql::Interval(written) => literal::interval(written)?.ok_or_else(|| self.unsupported(written)),
            Sql::BinaryOp { .. } => self.run_of_operators(tree),
            Sql::UnaryOp { op, expr } => self.unary(op, expr),
            Sql::Function(call) => self.call(call),
            Sql::Case { operand, conditions, else_result, .. } => {
                let branches = conditions.iter().flat_map(|branch| [&branch.condition, &branch.result]);
                let mut operands =
                    self.all(operand.as_deref().into_iter().chain(branches).chain(else_result.as_deref()))?;
                if else_result.is_none() {
                    operands.push(Expr::null());
                }
                self.apply(if operand.is_some() { Op::Switch } else { Op::Case }, operands)
            }
            _ => match self.test(tree)? {
                Some((test, is_negated)) => self.not_if(is_negated, test),
                None => self.worded_call(tree),
            },
        }
    }

    fn unary(&mut self, op: &UnaryOperator, operand: &'t ast::Expr) -> Result<Expr> {
        let function = match (op, operand) {
            (UnaryOperator::Minus, ast::Expr::Value(value))
                if matches!(value.value, ast::Value::Number(..)) =>
            {
                return literal::value("-", &value.value)?.ok_or_else(|| self.unsupported(value));
            }
            (UnaryOperator::Minus, _) => Function::Negate,
            (UnaryOperator::Plus, _) => Function::Require(Need::Numbers, "+".into()),
            (UnaryOperator::Not, _) => Function::Not,
            _ => return Err(self.unsupported(op)),
        };
        let operand = self.convert(operand)?;
        self.apply(Op::Apply(function), vec![operand])
    }

    /// Converts a tree if it is a test that is written in words, and says whether that has a `not`.
    fn test(&mut self, tree: &'t ast::Expr) -> Result<Option<(Expr, bool)>> {
        use ast::Expr as Sql;
        let is_null = Op::Apply(Function::IsNull);
        let is_distinct = Op::Apply(Function::IsDistinct);
        Ok(Some(match tree {
            Sql::IsNull(operand) | Sql::IsUnknown(operand) => (self.apply_to(is_null, [operand])?, false),
            Sql::IsNotNull(operand) | Sql::IsNotUnknown(operand) => {
                (self.apply_to(is_null, [operand])?, true)
            }
            Sql::IsTrue(operand) => (self.is(operand, true)?, false),
            Sql::IsNotTrue(operand) => (self.is(operand, true)?, true),
            Sql::IsFalse(operand) => (self.is(operand, false)?, false),
            Sql::IsNotFalse(operand) => (self.is(operand, false)?, true),
            Sql::IsDistinctFrom(left, right) => (self.apply_to(is_distinct, [left, right])?, false),
            Sql::IsNotDistinctFrom(left, right) => (self.apply_to(is_distinct, [left, right])?, true),
            Sql::Between { expr, negated, low, high } => {
                (self.apply_to(Op::Between, [expr, low, high])?, *negated)
            }
            Sql::In { expr, target: InTarget::List(items), negated, global: false } => {
                let operands = self.all([&**expr].into_iter().chain(items))?;
                (self.apply(Op::In, operands)?, *negated)
            }
            Sql::Like { negated, any: false, expr, pattern, escape_char } => {
                (self.matches(Syntax::Like, expr, pattern, escape_char.as_deref())?, *negated)
            }
            Sql::ILike { negated, any: false, expr, pattern, escape_char } => {
                (self.matches(Syntax::ILike, expr, pattern, escape_char.as_deref())?, *negated)
            }
            Sql::Like { negated, any: true, expr, pattern, escape_char: None }
            | Sql::ILike { negated, any: true, expr, pattern, escape_char: None } => {
                let syntax = if matches!(tree, Sql::Like { .. }) { Syntax::Like } else { Syntax::ILike };
                (self.matches_any(syntax, expr, pattern, *negated)?, false)
            }
            Sql::SimilarTo { negated, expr, pattern, escape_char } => {
                (self.matches(Syntax::Similar, expr, pattern, escape_char.as_deref())?, *negated)
            }
            Sql::AnyOp { left, compare_op, right, .. } | Sql::AllOp { left, compare_op, right } => {
                // What holds for all fails for none.
                let is_all = matches!(tree, Sql::AllOp { .. });
                let written = comparison(compare_op).ok_or_else(|| self.unsupported(tree))?;
                let any = Function::Any(if is_all { written.negated() } else { written });
                (self.apply_to(Op::Apply(any), [left, right])?, is_all)
            }
            _ => return Ok(None),
        }))
    }

    /// `is true` or `is false`, which is never null.
    fn is(&mut self, operand: &'t ast::Expr, truth: bool) -> Result<Expr> {
        let operand = self.convert(operand)?;
        let test = self.not_if(!truth, operand)?;
        self.apply(Op::Case, vec![test, Expr::literal(true.into()), Expr::literal(false.into())])
    }

    fn matches(
        &mut self,
        syntax: Syntax,
        text: &'t ast::Expr,
        pattern: &'t ast::Expr,
        escape: Option<&'t ast::Expr>,
    ) -> Result<Expr> {
        let mut operands = self.all([text, pattern])?;
        if let Some(escape) = escape {
            let escape = self.convert(escape)?;
            operands[1] = literal::with_backslashes(&operands[1], &escape)?;
        }
        self.apply(Op::Apply(Function::Matches(syntax, None)), operands)
    }

    /// `like any (array[…])`.
    fn matches_any(
        &mut self,
        syntax: Syntax,
        text: &'t ast::Expr,
        patterns: &'t ast::Expr,
        is_negated: bool,
    ) -> Result<Expr> {
        let patterns = match patterns {
            ast::Expr::Nested(inner) => return self.matches_any(syntax, text, inner, is_negated),
            ast::Expr::Array(array) => &array.elem,
            _ => return Err(self.unsupported("like any, of anything but array[…]")),
        };
        let mut tests = Vec::new();
        for pattern in patterns {
            let test = self.matches(syntax, text, pattern, None)?;
            tests.push(self.not_if(is_negated, test)?);
        }
        self.apply(Op::Or, tests)
    }

    /// Converts a call that has words between its arguments, or a name that the parser knows.
    fn worded_call(&mut self, tree: &'t ast::Expr) -> Result<Expr> {
        use ast::Expr as Sql;
        const NO_FIELD: CeilFloorKind = CeilFloorKind::DateTimeField(DateTimeField::NoDateTime);
        match tree {
            Sql::Ceil { expr, field: NO_FIELD } => self.apply_to(self.built_in("ceil")?, [expr]),
            Sql::Floor { expr, field: NO_FIELD } => self.apply_to(self.built_in("floor")?, [expr]),
            Sql::Position { expr, r#in } => self.apply_to(self.built_in("strpos")?, [r#in, expr]),
            Sql::Extract { field, expr, .. } => {
                let part = Expr::literal(Datum::Text(field.to_string().trim_matches('\'')));
                let operands = vec![part, self.convert(expr)?];
                self.apply(self.built_in("extract")?, operands)
            }
            Sql::Substring { expr, substring_from, substring_for, .. } => {
                let mut operands = self.all(
                    [Some(&**expr), substring_from.as_deref(), substring_for.as_deref()]
                        .into_iter()
                        .flatten(),
                )?;
                if substring_from.is_none() {
                    operands.insert(1, Expr::literal(Datum::Int(1)));
                }
                self.apply(self.built_in("substr")?, operands)
            }
            Sql::Overlay { expr, overlay_what, overlay_from, overlay_for } => self.apply_to(
                self.built_in("overlay")?,
                [expr, overlay_what, overlay_from].into_iter().chain(overlay_for),
            ),
            Sql::Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    _ => "trim",
                };
                let characters = trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                match self.all([&**expr].into_iter().chain(characters))? {
                    operands if operands.len() <= 2 => self.apply(self.built_in(name)?, operands),
                    _ => Err(self.unsupported(tree)),
                }
            }
            Sql::AtTimeZone { timestamp, time_zone } => {
                let op = if has_no_zone(timestamp) {
                    Op::built_in("at time zone")
                } else {
                    self.built_in("timezone")?
                };
                self.apply_to(op, [time_zone, timestamp])
            }
            _ => Err(self.unsupported(tree)),
        }
    }

    /// Converts `a + b - c` from the left, without recursing down it, and keeps it one level deep.
    fn run_of_operators(&mut self, mut tree: &'t ast::Expr) -> Result<Expr> {
        let mut steps = Vec::new();
        // A comparison of rows is for the context to resolve.
        while let ast::Expr::BinaryOp { left, op, right } = tree
            && (steps.is_empty() || !matches!(**left, ast::Expr::Tuple(_)))
        {
            steps.push((op, &**right));
            tree = left;
        }
        let mut left = self.convert(tree)?;
        for (at, (operator, right)) in steps.into_iter().rev().enumerate() {
            let Operation { op, is_negated, is_mirrored } =
                operation(operator).ok_or_else(|| self.unsupported(operator))?;
            let mut operands = vec![left, self.convert(right)?];
            if matches!(operator, BinaryOperator::HashArrow | BinaryOperator::HashLongArrow) {
                read_as_list(&mut operands[1])?;
            }
            if is_mirrored {
                operands.reverse();
            }
            let applied =
                self.apply(op, operands).map_err(|error| error.or_at(|| place_of(self.text, right)))?;
            left = self.not_if(is_negated, applied)?;
            if !join_first_operand(&mut left) && at > 0 && left.as_literal().is_none() {
                self.descend()?;
            }
        }
        Ok(left)
    }
}

/// Makes one call of a call and its first operand, if they are of the same kind, and returns whether they are.
fn join_first_operand(call: &mut Expr) -> bool {
    let Expr::Call(op, operands) = call else { return false };
    let Some((Expr::Call(earlier_op, earlier), rest)) = operands.split_first_mut() else { return false };
    match (&mut *earlier_op, &*op) {
        (Op::Arithmetic(operators), Op::Arithmetic(next)) => operators.extend(next),
        (same, Op::And | Op::Or | Op::Apply(Function::Append)) if same == op => {}
        _ => return false,
    }
    earlier.extend(rest.iter_mut().map(|operand| std::mem::replace(operand, Expr::null())));
    *call = operands.swap_remove(0);
    true
}

/// Whether a tree says that it is a `timestamp`, which in SQL is what a clock shows and no instant.
pub(super) fn has_no_zone(tree: &ast::Expr) -> bool {
    match tree {
        ast::Expr::Nested(inner) => has_no_zone(inner),
        ast::Expr::Cast { data_type, .. } | ast::Expr::TypedString(ast::TypedString { data_type, .. }) => {
            literal::is_wall_clock(data_type)
        }
        _ => false,
    }
}
