//! Splits a condition into the tests that must all be true, and has a relation apply them.

use sqlparser::ast::{self, BinaryOperator, InTarget};
use tallyflow_operators::expr::{self, Comparison, Expr, Function, Kind};

use super::binder::Binder;
use super::equalities::as_column;
use super::exprs::{all, any, not, truth};
use super::join::JoinKind;
use super::level::Subquery;
use crate::data::{Code, Error, Result, Value};
use crate::front::syntax::place;
use crate::logical::{Op, Rel, spelt};

impl<'t> Binder<'t> {
    pub fn condition(&mut self, tree: &'t ast::Expr) -> Result<Expr> {
        let mut test = self.expr(tree)?;
        self.coerce(&mut test, &truth(true)).map_err(|error| self.locate(error, tree))?;
        match self.kind(&test) {
            Kind::BOOL | Kind::Null | Kind::ANY => Ok(test),
            kind => {
                let message = format!("a condition must be true or false, and this is {}", spelt(kind));
                Err(self.locate(Error::new(Code::WrongType, message), tree))
            }
        }
    }

    /// The tests of a `where`, an `on` or a `having`, in the order written.
    pub fn tests(&mut self, condition: Option<&'t ast::Expr>) -> Result<Vec<Expr>> {
        let mut tests = Vec::new();
        let mut pending = Vec::from_iter(condition);
        while let Some(tree) = pending.pop() {
            match tree {
                ast::Expr::Nested(inner) => pending.push(inner),
                ast::Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
                    pending.extend([&**right, left])
                }
                // Here null is as good as false, so the subquery's nulls need not be counted.
                ast::Expr::In { expr, target: InTarget::Subquery(query), negated: false, global: false } => {
                    let subject = self.row(expr)?;
                    let test = self.has_match(subject, Comparison::Equal, query, |test| test);
                    tests.push(test.map_err(|error| self.locate(error, tree))?);
                }
                _ => {
                    let mut test = self.condition(tree)?;
                    self.note_equality(tree, &mut test);
                    self.split(test, &mut tests);
                }
            }
        }
        Ok(tests)
    }

    /// Notes a test if it is that a column equals a constant. If each subscriber gives its own, it reads that instead.
    fn note_equality(&mut self, tree: &ast::Expr, test: &mut Expr) {
        let (
            ast::Expr::BinaryOp { left, right, .. },
            Expr::Call(expr::Op::Compare(Comparison::Equal), operands),
        ) = (tree, test)
        else {
            return;
        };
        let (column, constant, written) = match &mut operands[..] {
            [Expr::Column(column), constant] => (*column, constant, right),
            [constant, Expr::Column(column)] => (*column, constant, left),
            _ => return,
        };
        let (Some(value), Some(token)) = (constant.as_literal(), constant_token(written)) else { return };
        let start = place(&self.sql.text, token.span).start;
        if self.columns.has_one_key_for(column, value) {
            self.equalities.push((start, Value::owning(value)));
        }
        if self.sql.asked.contains(&start) {
            *constant = Expr::Column(
                *self.asked.entry(start).or_insert_with(|| self.columns.add("asked", Kind::ANY)),
            );
        }
    }

    fn split(&self, test: Expr, tests: &mut Vec<Expr>) {
        use expr::Op::{And, Apply, Or};
        let parts = match test {
            Expr::Call(And, parts) => parts,
            Expr::Call(Or, branches) => return self.split_branches(branches, tests),
            Expr::Call(Apply(Function::Not), mut operands) => match operands.remove(0) {
                Expr::Call(Or, branches) => branches.into_iter().map(not).collect(),
                Expr::Call(Apply(Function::Not), inner) => inner,
                other => return tests.push(not(other)),
            },
            _ if test == truth(true) => return,
            _ => return tests.push(test),
        };
        for part in parts {
            self.split(part, tests);
        }
    }

    /// Takes out of an `or` the tests that all its branches have, which may be the keys of a join.
    fn split_branches(&self, branches: Vec<Expr>, tests: &mut Vec<Expr>) {
        let parts = Vec::from_iter(branches.iter().map(Expr::conjuncts));
        let mut common = parts[0].clone();
        common.retain(|test| parts.iter().all(|branch| branch.contains(test)) && !self.can_fail(test));
        if common.is_empty() {
            return tests.push(any(branches));
        }
        tests.extend(common.iter().copied().cloned());
        let rest = |branch: &Vec<&Expr>| {
            Vec::from_iter(branch.iter().filter(|test| !common.contains(test)).copied().cloned())
        };
        let rests = Vec::from_iter(parts.iter().map(rest));
        if !rests.iter().any(Vec::is_empty) {
            tests.push(any(rests.into_iter().map(all).collect()));
        }
    }

    pub fn can_fail(&self, test: &Expr) -> bool {
        test.can_fail_as_condition(self.columns.known())
    }

    pub fn has_subquery(&self, expr: &Expr) -> bool {
        expr.columns().any(|column| self.subqueries.contains_key(&column))
    }

    /// Keeps the rows for which all of some tests are true. Those that cannot fail come first.
    pub fn filter(&mut self, rel: &mut Rel, mut tests: Vec<Expr>) {
        tests.sort_by_cached_key(|test| self.can_fail(test) || self.has_subquery(test));
        for test in tests {
            let (column, kind) = match &test {
                Expr::Column(column) => (Some(*column), JoinKind::Semi),
                Expr::Call(expr::Op::Apply(Function::Not), operands) => {
                    (as_column(&operands[0]), JoinKind::Anti)
                }
                _ => (None, JoinKind::Semi),
            };
            if let Some(Subquery::Exists(rows)) = column.and_then(|column| self.subqueries.get(&column)) {
                let mut rows = rows.clone();
                rows.change_exprs(&mut |expr| self.join_subqueries(rel, expr));
                self.join_lateral(rel, rows, kind);
                let known = Subquery::Joined(truth(kind == JoinKind::Semi));
                self.subqueries.extend(column.map(|column| (column, known)));
            } else {
                let test = self.join_subqueries(rel, &test);
                self.push(rel, Op::Filter(test));
            }
        }
    }
}

/// The one token that gives a constant its value.
fn constant_token(tree: &ast::Expr) -> Option<&ast::ValueWithSpan> {
    match tree {
        ast::Expr::Value(value) | ast::Expr::TypedString(ast::TypedString { value, .. }) => Some(value),
        ast::Expr::Nested(expr) | ast::Expr::Cast { expr, .. } | ast::Expr::UnaryOp { expr, .. } => {
            constant_token(expr)
        }
        _ => None,
    }
}
