//! Binds what is particular to a `lookup` with `asOf`: the moment of each side.

use tallyflow_operators::expr::{self, Expr, Function, Kind, Need, Zone};
use tallyflow_operators::ops::join::{self, Matched};
use tallyflow_operators::ops::window::End;
use tallyflow_operators::value::SortKey;

use super::binder::Binder;
use crate::data::{Code, Error, Result, Type};
use crate::front::document::AsOf;
use crate::front::text::Text;
use crate::logical::{ColumnId, Heading, Join, Op, Time, total_order};

/// The column of the right side's moment, and in a final view its time.
pub(super) struct RightMoment {
    column: ColumnId,
    stream: Option<Time>,
}

impl Binder<'_> {
    /// Gives the rows so far, which are the left side's, their moment.
    pub(super) fn left_moment(&mut self, as_of: &AsOf) -> Result<ColumnId> {
        let column = self.moment(&as_of.left, as_of.tolerance)?;
        if self.is_final() {
            self.time_of_moment(column, &as_of.left)?;
            self.unawaited = None;
        }
        Ok(column)
    }

    /// Gives the rows so far, which are the right side's, their filter and their moment.
    pub(super) fn right_moment(&mut self, as_of: &AsOf, filter: Option<Expr>) -> Result<RightMoment> {
        // Ahead of the index, so that no search passes over rows that fail it.
        if let Some(filter) = filter {
            self.push(Op::Filter(filter), None);
        }
        let column = self.moment(&as_of.right, as_of.tolerance)?;
        let mut stream = None;
        if self.is_final() {
            stream = Some(self.time_of_moment(column, &as_of.right)?);
        }
        Ok(RightMoment { column, stream })
    }

    /// Has a join match by moments, when the rows so far are its left side's.
    pub(super) fn match_as_of(
        &mut self,
        join: &mut Join,
        as_of: &AsOf,
        ours: ColumnId,
        theirs: RightMoment,
        right: &Heading,
    ) -> Result<()> {
        let columns = [ours, theirs.column];
        self.require_comparable([&as_of.left, &as_of.right], columns)?;
        let order = total_order(&[SortKey::ascending(theirs.column)], &right.order);
        join.matched = Matched::AsOf(join::AsOf { columns, tolerance: as_of.tolerance, order });
        join.stream = theirs.stream;
        Ok(())
    }

    fn time_of_moment(&self, column: ColumnId, name: &Text) -> Result<Time> {
        self.time_in(column).ok_or_else(|| {
            self.not_final(&format!(
                "needs the `time` of a dataset on each side of `asOf`, and `{}` is not one",
                name.value
            ))
        })
    }

    /// The column of a name's values as `asOf` compares them, with ISO text read as a time.
    fn moment(&mut self, name: &Text, tolerance: End) -> Result<ColumnId> {
        let column = self.column(name)?;
        let kind = self.columns.kinds[column];
        let value = Expr::Column(column);
        let time = Expr::apply(Function::Clock(Zone::default(), "tolerance".into()), [value.clone()]);
        let is_time = matches!(kind, Kind::Of(Type::Date | Type::Timestamp));
        let may_be_text = matches!(kind, Kind::ANY | Kind::Of(Type::Text));
        let refuse = |wanted| {
            let message = format!("`{}` is {}, but `tolerance` is {wanted}", name.value, kind.type_of());
            Err(Error::new(Code::WrongType, message).at(&name.span))
        };
        let moment = match tolerance {
            End::Number(_) if kind.is_number() || kind == Kind::ANY => {
                self.required(column, Some(Need::Numbers), "tolerance")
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
