//! What the binder holds of a `select` while it binds its expressions: the names in reach, and the columns that it
//! has promised and has yet to fill.

use sqlparser::ast;
use tallyflow_operators::expr::Expr;
use tallyflow_operators::ops::reduce::AggregateFn;
use tallyflow_operators::ops::window::WindowFn;

use super::scope::{Field, Scope};
use crate::front::syntax::{folded, tables_of_body};
use crate::front::text::Span;
use crate::logical::{ColumnId, Rel};

#[derive(Default)]
pub(super) struct Level<'t> {
    pub scope: Scope,

    /// The clause or the call that is being bound, if no aggregate can stand there, and likewise no window function.
    pub bars_aggregates: Option<&'static str>,
    pub bars_windows: Option<&'static str>,
    pub named_windows: &'t [ast::NamedWindowDefinition],
    pub aggregates: Vec<AggregateCall>,
    /// Each call of `grouping`: its column, and its arguments.
    pub groupings: Vec<(ColumnId, Vec<Expr>)>,
    pub windows: Vec<WindowCall>,
    pub expansion: Option<Expansion>,
    /// Where it names each of its columns outside an aggregate, which must then be one of the group's.
    pub mentions: Vec<(ColumnId, Span)>,
}

impl Level<'_> {
    /// Whether a column is one of its aggregates or window functions.
    pub fn promises(&self, column: ColumnId) -> bool {
        self.aggregates.iter().any(|call| call.column == column)
            || self.groupings.iter().any(|(own, _)| *own == column)
            || self.windows.iter().flat_map(|call| &call.parts).any(|(own, _)| *own == column)
            || self.expansion.iter().flat_map(|call| &call.fields).any(|(field, _)| field.column == column)
    }
}

/// One column of a `select`.
pub(super) struct Item<'t> {
    pub name: String,
    pub value: Expr,
    /// As it is written, unless it comes from a `*`.
    pub tree: Option<&'t ast::Expr>,
}

pub(super) struct AggregateCall {
    pub function: AggregateFn,
    /// `None` counts rows.
    pub input: Option<Expr>,
    pub distinct: bool,
    pub column: ColumnId,
}

#[derive(Clone, PartialEq)]
pub(super) struct OrderKey {
    pub value: Expr,
    pub descending: bool,
    pub nulls_first: bool,
}

pub(super) struct WindowCall {
    pub partition: Vec<Expr>,
    pub order: Vec<OrderKey>,
    /// Each column that it adds.
    pub parts: Vec<(ColumnId, WindowPart)>,
}

pub(super) enum WindowPart {
    Function(WindowFn, Option<Expr>),
    /// It reads only the parts before it.
    Combined(Expr),
}

/// A function that gives a row for each element of a list.
pub(super) struct Expansion {
    pub list: Expr,
    pub element: ColumnId,
    /// The function's columns, and the value of each given that element.
    pub fields: Vec<(Field, Expr)>,
}

/// A subquery in an expression, where a column stands for it.
pub(super) enum Subquery {
    /// Whether it has any row.
    Exists(Rel),
    /// A value over its one row, which it always has.
    Row(Rel, Expr),
    /// A column of its one row, if it has that.
    Lookup(Rel, ColumnId),
    /// It has been joined to the rows, over which this is its value.
    Joined(Expr),
}

/// A table that `with` has named. It is bound anew wherever it is read.
#[derive(Clone)]
pub(super) struct CommonTable<'t> {
    pub name: String,
    pub written: &'t ast::Cte,
    pub is_recursive: bool,
    /// How many levels lie around its `with`.
    pub levels: usize,
    pub is_read: bool,
    /// While its own recursive part is being bound, the fields that its first part has given.
    pub last_round: Option<Vec<Field>>,
}

impl CommonTable<'_> {
    pub fn reads_itself(&self) -> bool {
        self.is_recursive && self.is_named_in(&self.written.query.body)
    }

    pub fn is_named_in(&self, body: &ast::SetExpr) -> bool {
        tables_of_body(body).into_iter().any(|name| folded(name) == self.name)
    }
}
