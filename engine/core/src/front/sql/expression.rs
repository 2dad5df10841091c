//! The parts of an expression that only SQL has. The rest is converted as a pipeline's is.

use sqlparser::ast::{self, AccessExpr, Ident, InTarget, Subscript};
use tallyflow_operators::expr::{Comparison, Expr, Function, Kind, Op};
use tallyflow_operators::value::{Datum, Row, Type};

use super::binder::Binder;
use super::exprs::{all, any, built_in, choose, int, is_constant, is_null, not, truth};
use super::level::OrderKey;
use super::refusals::{count_of_columns, invalid, unsupported};
use super::scope::Scope;
use crate::data::{Code, Error, Result};
use crate::front::expression::{Context, Converter, comparison, plain_arguments};
use crate::front::syntax::{folded, too_deep};
use crate::logical::SqlType;

impl<'t> Context<'t> for Binder<'t> {
    fn resolve(&mut self, tree: &'t ast::Expr, depth: usize) -> Result<Option<Expr>> {
        let outer = std::mem::replace(&mut self.depth, depth);
        let value = self.own_meaning(tree);
        self.depth = outer;
        value
    }

    fn finish(&mut self, op: Op, operands: Vec<Expr>) -> Result<Expr> {
        self.typed(op, operands)
    }

    fn unsupported(&self, what: &str) -> Error {
        unsupported(format_args!("`{what:.60}`"))
    }
}

impl<'t> Binder<'t> {
    fn converter(&mut self) -> Converter<'_, 't> {
        Converter { text: &self.sql.text, language: self.language, depth: self.depth, context: self }
    }

    pub fn expr(&mut self, tree: &'t ast::Expr) -> Result<Expr> {
        self.converter().convert(tree)
    }

    pub fn exprs(&mut self, trees: impl IntoIterator<Item = &'t ast::Expr>) -> Result<Vec<Expr>> {
        trees.into_iter().map(|tree| self.expr(tree)).collect()
    }

    pub fn apply(&mut self, op: Op, operands: impl Into<Vec<Expr>>) -> Result<Expr> {
        self.converter().apply(op, operands.into())
    }

    /// The value of an expression that must read nothing, since it is `what`.
    pub fn constant(&mut self, tree: &'t ast::Expr, what: &'static str) -> Result<Row> {
        let value = self.within(&mut Scope::default(), what, |binder| binder.expr(tree))?;
        self.value_of(&value, what).map_err(|error| self.locate(error, tree))
    }

    pub fn value_of(&self, value: &Expr, what: &str) -> Result<Row> {
        if !is_constant(value) {
            return Err(unsupported(format_args!("{what} that is not a constant")));
        }
        match value.folded(self.language.limits.row_bytes) {
            Ok(folded) => Ok(Row::pack(folded.as_literal())),
            Err(fault) => Err(Error::new(Code::of(fault.cause()), fault.message())),
        }
    }

    /// A constant that counts rows, unless it is null.
    pub fn count(&mut self, tree: &'t ast::Expr, what: &'static str) -> Result<Option<usize>> {
        let value = Expr::Literal(self.constant(tree, what)?);
        let whole = self.value_of(&Expr::apply(Function::Cast(Type::Int), [value]), what);
        match whole.map_err(|error| self.locate(error, tree))?.get(0) {
            Datum::Null => Ok(None),
            Datum::Int(count @ 0..) => Ok(Some(count as usize)),
            _ => Err(self.locate(invalid(format!("{what} must not be negative")), tree)),
        }
    }

    /// A key of an `order by`, given its value. Nulls are the greatest.
    pub fn order_key(&self, written: &ast::OrderByExpr, value: Expr) -> Result<OrderKey> {
        let descending = match written.options.sort {
            None | Some(ast::OrderBySort::Asc) if written.with_fill.is_none() => false,
            Some(ast::OrderBySort::Desc) if written.with_fill.is_none() => true,
            _ => return Err(self.locate(unsupported(format_args!("`order by {written}`")), &written.expr)),
        };
        Ok(OrderKey { value, descending, nulls_first: written.options.nulls_first.unwrap_or(descending) })
    }

    pub fn order_keys(&mut self, written: &'t [ast::OrderByExpr]) -> Result<Vec<OrderKey>> {
        let mut keys = Vec::new();
        for key in written {
            let value = self.expr(&key.expr)?;
            keys.push(self.order_key(key, value)?);
        }
        Ok(keys)
    }

    fn own_meaning(&mut self, tree: &'t ast::Expr) -> Result<Option<Expr>> {
        use ast::Expr as Sql;
        let not_if = |is_negated: bool, test| if is_negated { not(test) } else { test };
        Ok(Some(match tree {
            Sql::Identifier(word) => self.name(&[word])?,
            Sql::CompoundIdentifier(path) => self.name(&Vec::from_iter(path))?,
            Sql::CompoundFieldAccess { root, access_chain } => self.subscripts(root, access_chain)?,
            Sql::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(name), .. }) => {
                Expr::literal(self.sql.parameter(name)?.datum())
            }
            Sql::Cast { kind, expr, data_type, format: None } => {
                let value = self.expr(expr)?;
                let cast = self.cast(value, data_type)?;
                if matches!(kind, ast::CastKind::TryCast) { Expr::call(Op::OrNull, [cast]) } else { cast }
            }
            Sql::TypedString(literal) => {
                let text = literal.value.value.clone().into_string().unwrap_or_default();
                self.cast(Expr::literal(Datum::Text(&text)), &literal.data_type)?
            }
            // Text is ordered by its bytes anyway.
            Sql::Collate { expr, collation } if matches!(&*collation.to_string(), "\"C\"" | "\"POSIX\"") => {
                self.expr(expr)?
            }
            Sql::Array(array) => {
                let elements = self.exprs(&array.elem)?;
                self.apply(Op::built_in("array"), elements)?
            }
            Sql::Function(call) => return self.call(call),
            Sql::Subquery(query) => self.scalar_subquery(query)?,
            Sql::Exists { subquery, negated } => not_if(*negated, self.exists(subquery)?),
            Sql::In { expr, target: InTarget::Subquery(query), negated, global: false } => {
                not_if(*negated, self.any_of_subquery(expr, Comparison::Equal, query)?)
            }
            Sql::AnyOp { left, compare_op, right, .. } | Sql::AllOp { left, compare_op, right }
                if let (Some(written), Sql::Subquery(query)) = (comparison(compare_op), &**right) =>
            {
                // What holds for all fails for none.
                let is_all = matches!(tree, Sql::AllOp { .. });
                not_if(
                    is_all,
                    self.any_of_subquery(left, if is_all { written.negated() } else { written }, query)?,
                )
            }
            _ => return self.test_of_rows(tree),
        }))
    }

    /// Binds `list[1]`, `list[2:3]` or `t.object['name']`.
    fn subscripts(&mut self, root: &'t ast::Expr, mut steps: &'t [AccessExpr]) -> Result<Expr> {
        let mut value = match (root, steps) {
            (ast::Expr::Identifier(table), [AccessExpr::Dot(ast::Expr::Identifier(column)), rest @ ..]) => {
                steps = rest;
                self.name(&[table, column])?
            }
            _ => self.expr(root)?,
        };
        let limits = &self.language.limits;
        if self.depth + steps.len() > limits.expression_depth {
            return Err(too_deep(&self.sql.text, limits));
        }
        for step in steps {
            value = match step {
                AccessExpr::Subscript(Subscript::Index { index }) => match self.columns.sql_type(&value) {
                    Some(SqlType::Array(kind)) => narrowed(built_in("[]", [value, self.expr(index)?]), kind),
                    _ => self.part_of_json(value, index)?,
                },
                AccessExpr::Subscript(Subscript::Slice { lower_bound, upper_bound, stride: None }) => {
                    let first = lower_bound.as_ref().map_or(Ok(int(1)), |bound| self.expr(bound))?;
                    let last =
                        upper_bound.as_ref().map_or(Ok(int(i64::MAX as usize)), |bound| self.expr(bound))?;
                    built_in("[:]", [value, first, last])
                }
                other => return Err(unsupported(format_args!("`{:.60}`", other.to_string()))),
            };
        }
        Ok(value)
    }

    /// JSON's indexes count from 0 and an array's from 1, so a list that may be either takes none.
    fn part_of_json(&mut self, value: Expr, step: &'t ast::Expr) -> Result<Expr> {
        let step = self.expr(step)?;
        let is_json = value.kind(self.columns.known()) == Kind::JSON
            || self.columns.sql_type(&value) == Some(SqlType::Jsonb);
        if !is_json && self.kind(&step) != Kind::TEXT {
            return Err(invalid(
                "this is not declared to be an array or JSON; write `(x::text[])[1]` to count from 1, or `x -> 0` to count from 0",
            ));
        }
        self.apply(Op::built_in("jsonb_extract_path"), [value, step])
    }

    /// The values of `(a, b)`, or the one value of anything else.
    pub fn row(&mut self, tree: &'t ast::Expr) -> Result<Vec<Expr>> {
        self.exprs(items_of_row(tree).unwrap_or(vec![tree]))
    }

    /// Binds a tree if it is a test of rows, such as `(a, b) < (1, 2)`.
    fn test_of_rows(&mut self, tree: &'t ast::Expr) -> Result<Option<Expr>> {
        use ast::Expr as Sql;
        let is_row = |tree| items_of_row(tree).is_some();
        Ok(Some(match tree {
            Sql::BinaryOp { left, op, right }
                if is_row(left)
                    && let Some(comparison) = comparison(op) =>
            {
                let [left, right] = [self.row(left)?, self.row(right)?];
                self.compare_rows(left, comparison, right)?
            }
            Sql::In { expr, target: InTarget::List(items), negated, .. } if is_row(expr) => {
                let subject = self.row(expr)?;
                let mut tests = Vec::new();
                for item in items {
                    let item = self.row(item)?;
                    tests.push(self.compare_rows(subject.clone(), Comparison::Equal, item)?);
                }
                if *negated { not(any(tests)) } else { any(tests) }
            }
            Sql::IsDistinctFrom(left, right) | Sql::IsNotDistinctFrom(left, right) if is_row(left) => {
                let [left, right] = [self.row(left)?, self.row(right)?];
                let differs = any(self.pairwise(left, &Op::Apply(Function::IsDistinct), right)?);
                if matches!(tree, Sql::IsDistinctFrom(..)) { differs } else { not(differs) }
            }
            Sql::IsNull(row) if is_row(row) => all(self.row(row)?.into_iter().map(is_null).collect()),
            Sql::IsNotNull(row) if is_row(row) => not(any(self.row(row)?.into_iter().map(is_null).collect())),
            _ => return Ok(None),
        }))
    }

    fn pairwise(&mut self, left: Vec<Expr>, op: &Op, right: Vec<Expr>) -> Result<Vec<Expr>> {
        if left.len() != right.len() || left.is_empty() {
            let [left, right] = [left.len(), right.len()].map(count_of_columns);
            return Err(invalid(format!("a row of {left} cannot be compared with one of {right}")));
        }
        std::iter::zip(left, right).map(|(left, right)| self.apply(op.clone(), [left, right])).collect()
    }

    pub fn compare_rows(
        &mut self,
        left: Vec<Expr>,
        comparison: Comparison,
        right: Vec<Expr>,
    ) -> Result<Expr> {
        let mut tests = self.pairwise(left.clone(), &Op::Compare(comparison), right.clone())?;
        match comparison {
            Comparison::Equal => return Ok(all(tests)),
            Comparison::NotEqual => return Ok(any(tests)),
            _ => {}
        }
        // The first pair that is not equal decides.
        let last = tests.pop().expect("a row has some value");
        let mut branches = Vec::new();
        for (equal, test) in
            std::iter::zip(self.pairwise(left, &Op::Compare(Comparison::Equal), right)?, tests)
        {
            branches.extend([choose(equal, truth(false), truth(true)), test]);
        }
        branches.push(last);
        Ok(Expr::call(Op::Case, branches))
    }
}

/// An element of a list, with the type that all those are known to have.
pub(super) fn narrowed(element: Expr, kind: Kind) -> Expr {
    match kind {
        Kind::Of(ty) if kind != Kind::ANY => Expr::apply(Function::TryCast(ty), [element]),
        _ => element,
    }
}

fn items_of_row(tree: &ast::Expr) -> Option<Vec<&ast::Expr>> {
    let is_row = |name: &Ident| folded(name) == "row";
    match tree {
        ast::Expr::Tuple(items) => Some(items.iter().collect()),
        ast::Expr::Function(call) if call.name.0[0].as_ident().is_some_and(is_row) => {
            plain_arguments(call, false)
        }
        _ => None,
    }
}
