//! Binds the moment of each side of a join that has `asOf` or `within`.

use tallyflow_operators::expr::{self, Arithmetic, Comparison, Expr, Function, Kind, Need, Zone};
use tallyflow_operators::ops::join::{self, Matched};
use tallyflow_operators::ops::window::End;
use tallyflow_operators::value::SortKey;

use super::binder::Binder;
use crate::data::{Code, Error, Result, Type};
use crate::front::document::{AsOf, Nearness};
use crate::front::expression::type_operations;
use crate::front::text::Text;
use crate::logical::{ColumnId, Heading, Join, total_order};

impl Binder<'_> {
    /// Has a join match by moments, when the rows so far are its left side's.
    pub(super) fn match_as_of(
        &mut self,
        join: &mut Join,
        as_of: &AsOf,
        columns: [ColumnId; 2],
        right: &Heading,
    ) -> Result<()> {
        self.require_comparable([&as_of.left, &as_of.right], columns)?;
        let order = total_order(&[SortKey::ascending(columns[1])], &right.order);
        join.matched = Matched::AsOf(join::AsOf { columns, tolerance: as_of.tolerance, order });

        Ok(())
    }

    /// The tests that a pair's moments are as near as `within` says.
    pub(super) fn tests_of_nearness(
        &mut self,
        within: &Nearness,
        columns: [ColumnId; 2],
    ) -> Result<Vec<Expr>> {
        self.require_comparable([&within.left, &within.right], columns)?;
        let [left, right] = columns.map(Expr::Column);
        let ends = [
            (Comparison::GreaterOrEqual, Arithmetic::Subtract, &within.before),
            (Comparison::LessOrEqual, Arithmetic::Add, &within.after),
        ];
        let tests = ends.map(|(comparison, operator, size)| {
            let mut end = match size {
                Some(size) => Expr::call(
                    expr::Op::Arithmetic(vec![operator]),
                    [left.clone(), Expr::Literal(size.clone())],
                ),
                None => left.clone(),
            };
            type_operations(&mut end, &self.columns);
            Expr::call(expr::Op::Compare(comparison), [right.clone(), end])
        });
        Ok(tests.into())
    }

    /// The column of a name's values as a join compares them, with ISO text read as a time. Under some `key`, they are
    /// measured by a `tolerance`.
    pub(super) fn moment(&mut self, name: &Text, tolerance: End, key: &str) -> Result<ColumnId> {
        let column = self.column(name)?;
        let kind = self.columns.kinds[column];
        let value = Expr::Column(column);
        let time = Expr::apply(Function::Clock(Zone::default(), key.into()), [value.clone()]);
        let is_time = matches!(kind, Kind::Of(Type::Date | Type::Timestamp));
        let may_be_text = matches!(kind, Kind::ANY | Kind::Of(Type::Text));
        let refuse = |wanted| {
            let message = format!("`{}` is {}, but `{key}` is {wanted}", name.value, kind.type_of());
            Err(Error::new(Code::WrongType, message).at(&name.span))
        };
        let moment = match tolerance {
            End::Number(_) if kind.is_number() || kind == Kind::ANY => {
                self.required(column, Some(Need::Numbers), key)
            }
            End::Number(_) => return refuse("a number; a time needs a duration such as `1h`"),
            End::Micros(_) if may_be_text => time,
            End::Micros(_) if !is_time && kind != Kind::Null => {
                return refuse("a duration, which needs a time");
            }
            _ if may_be_text => Expr::call(expr::Op::Coalesce, [Expr::call(expr::Op::OrNull, [time]), value]),
            _ => value,
        };
        let moment = self.column_for(moment, &name.value);
        // A number passes through unchanged, whatever the expression says.
        if self.columns.apparent[column].is_number() {
            self.columns.apparent[moment] = self.columns.apparent[column];
        }
        Ok(moment)
    }
}
