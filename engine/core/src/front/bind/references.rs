//! Binds what an expression reads that is not in its own row.

use tallyflow_operators::expr::{Expr, Kind};

use super::binder::Binder;
use crate::data::{CLOCK, Code, Error, Result};
use crate::front::expression::{Parsed, Reference};
use crate::front::text::{Span, Text};
use crate::logical::{Get, Op, clock_into};

/// Stands for `now()` among the rows' helpers.
const NOW: Expr = Expr::Scalar(0);

impl Binder<'_> {
    /// An expression that has no aggregates, with what `resolve` makes of each name.
    pub(super) fn bind_names(
        &mut self,
        parsed: &Parsed,
        mut resolve: impl FnMut(&mut Self, &Text) -> Result<Expr>,
    ) -> Result<Expr> {
        parsed.bind(|reference| match reference {
            Reference::Name(name) => resolve(self, name),
            other => self.beyond_the_row(other),
        })
    }

    /// The value of a reference that is no name or aggregate, outside a `carry`.
    pub(super) fn beyond_the_row(&mut self, reference: &Reference) -> Result<Expr> {
        match reference {
            Reference::Now(span) => self.now(span),
            Reference::Previous(Text { span, .. }) | Reference::IsFirst(span) => {
                let message = "`prev` reads the row before, and so belongs in a formula of a `carry` stage";
                Err(Error::new(Code::InvalidParameter, message).at(span))
            }
            Reference::Name(_) | Reference::Aggregate(_) => unreachable!("the caller has bound those"),
        }
    }

    /// Gives the rows so far the time of the clock, as a scalar.
    fn now(&mut self, span: &Span) -> Result<Expr> {
        if let Some((_, column)) = self.rows.helpers.iter().find(|(known, _)| *known == NOW) {
            return Ok(Expr::Column(*column));
        }
        if !self.has_clock {
            return Err(Error::new(Code::Syntax, "write `now()` with nothing before its brackets").at(span));
        }
        let column = self.columns.add("now", Kind::TIMESTAMP);
        let sites = [self.site(None), self.site(None)];
        let clock = Get::new(CLOCK, (self.shape_of)(CLOCK), sites[0], &mut self.columns);
        let scalars = clock_into(column, clock, sites[1], &mut self.columns);
        self.push(Op::Scalars(scalars.into()), None);
        self.note_that_rows_change();
        self.rows.helpers.push((NOW, column));
        Ok(Expr::Column(column))
    }

    /// Follows a step that may change a row after giving it out, as it never does in a final view.
    pub(super) fn note_that_rows_change(&mut self) {
        self.heading_mut().only_grows &= self.is_final;
    }
}
