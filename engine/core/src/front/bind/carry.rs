//! Binds the `carry` stage, whose formulas read the row before.

use std::collections::HashMap;

use tallyflow_operators::expr::{self, Arithmetic, Expr, Kind};
use tallyflow_operators::value::SortKey;

use super::binder::Binder;
use crate::data::{Code, Error, Result};
use crate::front::dependencies::dependency_order;
use crate::front::document::Carry;
use crate::front::expression::{Parsed, Reference, type_operations};
use crate::front::text::Text;
use crate::logical::{Carried, Cell, ColumnId, Op, Step, Window, total_order};

impl Binder<'_> {
    pub(super) fn carry(&mut self, written: &Carry) -> Result<()> {
        let partition = self.columns_of(&written.partition)?;
        let keys = self.sort_keys(&written.order)?;
        let keys = self.intrinsic(&keys);

        let names = Vec::from_iter(written.formulas.iter().map(|(name, _)| name));
        let parse = |(name, text): &(Text, Text)| {
            Parsed::new(text, self.language)
                .map_err(|error| error.about(format_args!("formula `{}`", name.value)))
        };
        let parsed = written.formulas.iter().map(parse).collect::<Result<Vec<_>>>()?;
        let positions = HashMap::<&str, usize>::from_iter(names.iter().map(|name| &*name.value).zip(0..));
        let position = |name: &Text| positions.get(&*name.value).copied();
        let reads = Vec::<Vec<usize>>::from_iter(
            parsed.iter().map(|formula| formula.names().filter_map(position).collect()),
        );
        if let Some(at) = (0..names.len()).find(|at| reads[*at].contains(at)) {
            let message = format!(
                "formula `{0}` reads itself; write `prev({0})` for the row before, and to read a column of that name, give the formula another",
                names[at].value
            );
            return Err(Error::new(Code::Cycle, message).at(&names[at].span));
        }
        let order = dependency_order(&names, "formulas", &reads)?;

        let columns = Vec::from_iter(names.iter().map(|name| self.columns.add(&name.value, Kind::Null)));
        // A formula hides the input column of its name.
        let column_of = |binder: &mut Self, name: &Text| -> Result<Option<ColumnId>> {
            let found = position(name).map(|at| columns[at]).or(binder.heading().find(&name.value));
            if found.is_none() {
                binder.unknown_column(name, names.iter().map(|name| &*name.value))?;
            }
            Ok(found)
        };
        let mut carried = Carried::new(&mut self.columns);
        let mut exprs = Vec::new();
        for at in &order {
            self.current.formula = Some(names[*at].value.clone());
            exprs.push(parsed[*at].bind(|reference| {
                match reference {
                    Reference::Name(name) => Ok(column_of(self, name)?.map_or_else(Expr::null, Expr::Column)),
                    Reference::Previous(name) => Ok(column_of(self, name)?
                        .map_or_else(Expr::null, |column| carried.previous(column, &mut self.columns))),
                    Reference::IsFirst(_) => Ok(Expr::Column(carried.is_first)),
                    other => self.beyond_the_row(other),
                }
            })?);
        }
        self.widen_kinds(&Vec::from_iter(order.iter().map(|at| columns[*at])), &exprs, &carried);

        self.note_that_rows_change();
        for (at, expr) in order.into_iter().zip(exprs) {
            self.current.formula = Some(names[at].value.clone());
            // Each is a phase of its own, since the null that one leaves may trip up the next.
            self.current.phase += 1;
            let site = self.site(Some(&names[at].value));
            self.sites[site].stands_in = true;
            let mut expr = self.checked(expr, &parsed[at]);
            round_to_fit(&mut expr);
            carried.formulas.push(Cell { column: columns[at], expr, site });
        }
        self.push_carried(carried, partition, &keys);
        for (name, column) in names.into_iter().zip(columns) {
            self.heading_mut().set(&name.value, column);
        }
        Ok(())
    }

    /// Widens the kinds of some formulas' columns until they hold whatever those make of their own values in the row before.
    fn widen_kinds(&mut self, columns: &[ColumnId], exprs: &[Expr], carried: &Carried) {
        let mut has_widened = true;
        while std::mem::take(&mut has_widened) {
            for (&column, expr) in columns.iter().zip(exprs) {
                let mut expr = expr.clone();
                type_operations(&mut expr, &self.columns);
                round_to_fit(&mut expr);
                let old = [self.columns.kinds[column], self.columns.apparent[column]];
                let new = [
                    old[0].or(expr.kind(self.columns.known())),
                    old[1].or(expr.kind(self.columns.apparently())),
                ];
                has_widened |= new != old;
                [self.columns.kinds[column], self.columns.apparent[column]] = new;
            }
            for &(column, stand_in) in &carried.previous {
                self.columns.kinds[stand_in] = self.columns.kinds[column];
                self.columns.apparent[stand_in] = self.columns.apparent[column];
            }
        }
    }

    /// Adds the window that evaluates some formulas along each partition, in the order that `keys` start.
    pub(super) fn push_carried(&mut self, carried: Carried, partition: Vec<ColumnId>, keys: &[SortKey]) {
        self.note_that_rows_change();
        let site = self.site(None);
        let order = total_order(keys, &self.heading().order);
        let columns = carried.into_columns(site, &mut self.columns);
        self.rows
            .rel
            .steps
            .push(Step::new(Op::Window(Window { partition, order, peers: keys.len(), columns }), site));
    }
}

/// A decimal that is multiplied in each row gains places in each, so its last ones are rounded away before it overflows.
fn round_to_fit(expr: &mut Expr) {
    let Expr::Call(op, operands) = expr else { return };
    operands.iter_mut().for_each(round_to_fit);
    let expr::Op::Arithmetic(operators) = op else { return };
    for operator in operators {
        *operator = match *operator {
            Arithmetic::Add => Arithmetic::AddToFit,
            Arithmetic::Subtract => Arithmetic::SubtractToFit,
            Arithmetic::Multiply => Arithmetic::MultiplyToFit,
            other => other,
        };
    }
}
