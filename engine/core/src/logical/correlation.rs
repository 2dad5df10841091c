//! The columns that a subquery reads from the queries around it. They stand only in expressions.

use std::collections::BTreeSet;

use tallyflow_operators::expr::Expr;

use super::columns::ColumnId;
use super::rel::{Op, Rel};

impl Op {
    /// The expression in it that can have such a column.
    pub fn expr_mut(&mut self) -> Option<&mut Expr> {
        match self {
            Op::Map(_, expr) | Op::Filter(expr) => Some(expr),
            Op::Join(join) => join.residual.as_mut(),
            _ => None,
        }
    }

    /// Whether it reads any of some columns, or its second input does.
    pub fn reads_any(&self, columns: &BTreeSet<ColumnId>) -> bool {
        self.reads().iter().any(|column| columns.contains(column))
            || self.right().is_some_and(|right| right.steps.iter().any(|step| step.op.reads_any(columns)))
    }
}

impl Rel {
    /// Has `visit` look at each of its steps, and those of the relations within it.
    pub fn visit(&self, visit: &mut impl FnMut(&Op)) {
        for step in &self.steps {
            visit(&step.op);
            if let Some(right) = step.op.right() {
                right.visit(visit);
            }
        }
    }

    /// All the columns that it [brings](Rel::brings).
    pub fn own_columns(&self) -> BTreeSet<ColumnId> {
        let mut own = BTreeSet::from_iter(self.gets().into_iter().flat_map(|get| get.columns()));
        self.visit(&mut |op| own.extend(op.adds()));
        own
    }

    /// Those that it reads and does not bring.
    pub fn outer_columns(&self) -> BTreeSet<ColumnId> {
        let own = self.own_columns();
        let mut outer = BTreeSet::new();
        self.visit(&mut |op| {
            if matches!(op, Op::Map(..) | Op::Filter(_) | Op::Join(_)) {
                outer.extend(op.reads().into_iter().filter(|column| !own.contains(column)));
            }
        });
        outer
    }

    /// Has `change` replace each expression that can read those.
    pub fn change_exprs(&mut self, change: &mut impl FnMut(&Expr) -> Expr) {
        self.rewrite_each(&mut |rel| {
            for expr in rel.steps.iter_mut().filter_map(|step| step.op.expr_mut()) {
                *expr = change(expr);
            }
        });
    }
}
