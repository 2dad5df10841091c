//! Binds a view that is written in SQL.

use std::sync::Arc;

use sqlparser::ast::{Distinct, SetExpr, Statement};
use tallyflow_operators::expr::Kind;

use super::binder::{Binder, Shapes};
use super::scope::Rows;
use crate::data::{Code, Error, Name, Result};
use crate::front::document::Definition;
use crate::front::language::Language;
use crate::front::syntax::Sql;
use crate::logical::{Holder, Logical, Shape, Unresolved};

/// The logical plan of a view, given the shape of whatever it reads.
pub(crate) fn bind(
    view: &Definition,
    sql: &Sql,
    shape_of: &dyn Fn(&str) -> Arc<Shape>,
    language: &Language,
) -> Result<Logical> {
    let shapes = Shapes::from_iter(
        view.inputs().into_iter().map(|input| (input.value.clone(), shape_of(&input.value))),
    );
    sql.with_tree(&language.limits, |statement| {
        let mut binder = Binder::new(sql, &shapes, language);
        binder.skips_errors = view.skips_errors;
        binder.is_final = view.is_final;
        match binder.rows_of(statement) {
            Ok(_) if view.is_final && has_order(statement) => Err(Error::new(
                Code::NotFinal,
                "a view with `emit: final` sends its rows in order of time, and can have no `order by`",
            )),
            Ok(rows) => binder.finish(rows),
            Err(error) if binder.may_come_right(&error) => {
                Binder::new(sql, &shapes, language).failing_with(error)
            }
            Err(error) => Err(error),
        }
    })
}

/// Whether a query asks for an order, other than to choose the rows of a `distinct on`.
fn has_order(statement: &Statement) -> bool {
    let Statement::Query(query) = statement else { return false };
    let chooses =
        matches!(&*query.body, SetExpr::Select(select) if matches!(select.distinct, Some(Distinct::On(_))));
    query.order_by.is_some() && !chooses
}

impl Binder<'_> {
    /// Whether a mistake may come of the columns that the data has brought so far, and so must fail the view and not
    /// the write. A view of a stream cannot do without its plan, which has the only copy of its state.
    fn may_come_right(&self, error: &Error) -> bool {
        let shapes = || self.shapes.values();
        let has_loose_types = shapes()
            .any(|shape| shape.columns.kinds.iter().any(|kind| [Kind::ANY, Kind::Number].contains(kind)));
        let is_open = shapes().any(|shape| !shape.heading.is_fixed);
        let is_blank = shapes().any(|shape| !shape.heading.is_fixed && shape.heading.named.is_empty());
        match error.code() {
            _ if self.is_final || shapes().any(|shape| shape.holder == Holder::Stream) => false,
            Code::InvalidParameter if self.language.is_installing() => {
                self.counts_on_open_columns && is_blank
            }
            _ if self.language.is_installing() => false,
            Code::WrongType => has_loose_types || is_open,
            _ => is_open,
        }
    }

    /// A plan with no rows, which is failed for as long as its inputs have any.
    fn failing_with(mut self, error: Error) -> Result<Logical> {
        let under = Vec::from_iter(self.sql.inputs.iter().map(|input| Name::from(&*input.value)));
        let rel = self.source(Holder::Nothing, Shape::default());
        let error = self.as_evaluation_error(error, rel.get.site);
        self.unresolved.push(Unresolved { error, under: under.clone() });
        self.finish(Rows { open: under, ..Rows::new(rel, Vec::new()) })
    }
}
